//! A signed JSON Web Token. It proves who sent the request, but covers nothing of the body.

use super::check::{Check, Result, Verified, member};
use super::public_key::KeyType;
use super::scheme::Scheme;
use super::secret::{Algorithm, Encoding};
use crate::domain::Time;
use crate::json::{Item, Json, Pointer, Value};
use crate::provider::error::ReceiveError;

/// The `alg` of a token that such a key has signed with this hash.
pub fn algorithm_name(key_type: KeyType, algorithm: Algorithm) -> Option<&'static str> {
    match (key_type, algorithm) {
        (KeyType::Rsa, Algorithm::Sha256) => Some("RS256"),
        (KeyType::Rsa, Algorithm::Sha384) => Some("RS384"),
        (KeyType::Rsa, Algorithm::Sha512) => Some("RS512"),
        (KeyType::P256, Algorithm::Sha256) => Some("ES256"),
        (KeyType::Ed25519, _) => Some("EdDSA"),
        _ => None,
    }
}

pub(super) fn verify<'a>(scheme: &Scheme, check: &Check<'a>) -> Result<Verified<'a>> {
    let found = check.find(&scheme.proof, None)?;
    let token = found.first().rsplit(' ').next().unwrap_or_default();
    let (signed, header, claims, signature) =
        parse(token).ok_or_else(|| ReceiveError::Malformed(found.at.to_string(), "JWT"))?;
    let header = header.document();
    // A token names in `crit` the extensions that have to be understood, and none is.
    if header.root().members().any(|member| *member.name == *b"crit") {
        return Err(ReceiveError::Malformed(found.at.to_string(), "JWT without a `crit` header"));
    }
    let (stated, key_id) = (member(header.root(), "alg"), member(header.root(), "kid"));

    let mut keys = check.public_keys(scheme, None)?;
    keys.retain(|key| key.id.is_none() || key_id.is_none() || key.id == key_id);
    if keys.is_empty() {
        return Err(ReceiveError::UnknownKey);
    }
    // The key and the config decide the algorithm. The token's `alg` only has to agree.
    let is_signed = keys.iter().any(|key| {
        let mut agreed = scheme
            .algorithms
            .iter()
            .filter(|one| stated.is_some() && algorithm_name(key.key_type, **one) == stated.as_deref());
        agreed.any(|algorithm| key.verifies(*algorithm, signed.as_bytes(), &signature))
    });
    if !is_signed {
        return Err(ReceiveError::Wrong);
    }
    check_claims(scheme, check, claims.document().root())?;
    Ok(Verified::default())
}

/// The signed part, the header, the claims and the signature.
fn parse(token: &str) -> Option<(&str, Json, Json, Vec<u8>)> {
    let json = |part| {
        Json::parse(Encoding::Base64Url.decode(part)?)
            .ok()
            .filter(|json| !json.document().root().repeats_a_name())
    };
    let (signed, signature) = token.rsplit_once('.')?;
    let (header, claims) = signed.split_once('.')?;
    Some((signed, json(header)?, json(claims)?, Encoding::Base64Url.decode_exactly(signature)?))
}

fn check_claims(scheme: &Scheme, check: &Check, claims: Value) -> Result<()> {
    let item = Item::from(claims);
    if let Some((path, _)) = scheme.claims.checks(&item).find(|(_, holds)| !holds) {
        return Err(ReceiveError::Claim(path.pointer.steps().concat()));
    }
    let time = |name| {
        let seconds: f64 = claims.find(&Pointer::parse(name)?)?.text().parse().ok()?;
        Some(Time::from_millis((seconds * 1000.0) as u64))
    };
    // A token with an expiry may be used until then. Any other has to be fresh.
    match (time("/exp"), time("/nbf").or(time("/iat"))) {
        (Some(expiry), start) => {
            check.check_time(expiry.min(check.now))?;
            check.check_time(start.unwrap_or(check.now).max(check.now))?;
        }
        (None, Some(start)) => check.check_time(start)?,
        (None, None) => return Err(ReceiveError::Claim("exp".into())),
    }
    if let Some(path) = &scheme.account_claim {
        check.check_account(path.find(&item).and_then(Value::scalar).as_deref())?;
    }
    let audience = Pointer::parse("/aud").and_then(|at| claims.find(&at)).unwrap_or(Value::NULL);
    let urls = check.urls();
    let is_for_us =
        audience.items().chain([audience]).filter_map(Value::scalar).any(|named| urls.contains(&named));
    if is_for_us { Ok(()) } else { Err(ReceiveError::Claim("aud".into())) }
}
