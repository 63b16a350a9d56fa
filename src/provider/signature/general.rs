//! The schemes whose signed text is a template: HMAC, plain digests, RSA, ECDSA and Ed25519.

use std::borrow::Cow;

use super::check::{Check, Result, Verified, parse_timestamp};
use super::scheme::{Location, Scheme, SchemeKind};
use super::secret::{Algorithm, Encoding, SigningKey, is_among};
use super::template::Piece;
use crate::domain::sha256;
use crate::json::{Document, Item, split};
use crate::provider::error::ReceiveError;
use smallvec::SmallVec;

/// What a template is filled with, besides the request.
#[derive(Clone, Copy, Default)]
pub struct TemplateValues<'a> {
    pub id: &'a str,
    pub timestamp: &'a str,
    pub url: &'a str,
    pub secret: &'a [u8],
    pub fields: Option<&'a Item<'a>>,
}

pub(super) fn verify<'a>(scheme: &Scheme, check: &Check<'a>) -> Result<Verified<'a>> {
    if !scheme.reads_fields() {
        return verify_one(scheme, check, None);
    }
    let fields = check.fields()?;
    let document = fields.document();
    if !scheme.signs_each_item {
        return verify_one(scheme, check, Some(&document.root().into()));
    }
    // Splitting copies each item's parents, which a request without any right signature must not bring about.
    verify_one(scheme, check, Some(&Item::locate(document.root(), check.item_pointers)))?;
    let items = split(document.root(), check.item_pointers)
        .map_err(|error| ReceiveError::TooLarge(error.to_string()))?;
    // A batch without items has nothing that is signed.
    let mut verified = Err(ReceiveError::Wrong);
    for text in &items {
        let document = Document::parse(text.as_bytes()).or(Err(ReceiveError::Wrong))?;
        verified = Ok(verify_one(scheme, check, Some(&Item::locate(document.root(), check.item_pointers)))?);
    }
    verified
}

fn verify_one<'a>(scheme: &Scheme, check: &Check<'a>, fields: Option<&Item>) -> Result<Verified<'a>> {
    let proof = check.find(&scheme.proof, fields)?;
    let offered = proof.signatures(scheme)?;
    let id = scheme.signed.has(&Piece::Id).then(|| check.find(&scheme.id, fields)).transpose()?;
    let is_timed = scheme.signed.has(&Piece::Timestamp);
    let own_place = (is_timed && !scheme.timestamp.is_empty())
        .then(|| check.find(&scheme.timestamp, fields))
        .transpose()?;
    let (timestamp, at) = match &own_place {
        Some(found) => (found.first(), found.at),
        None => (
            proof
                .entries(scheme)
                .find_map(|entry| entry.strip_prefix(&scheme.timestamp_prefix))
                .unwrap_or(""),
            proof.at,
        ),
    };
    let signed_at = is_timed.then(|| parse_timestamp(timestamp, at)).transpose()?;

    let id = id.as_ref().map(|id| id.first());
    let urls: SmallVec<[_; 1]> =
        if scheme.signed.has(&Piece::Url) { check.urls().into() } else { [String::new()].into() };
    let candidates = urls.iter().map(|url| TemplateValues {
        id: id.unwrap_or_default(),
        timestamp,
        url,
        secret: &[],
        fields,
    });
    let mut matched = Err(ReceiveError::Wrong);
    for values in candidates {
        matched = match_key(scheme, check, values, &offered);
        if !matches!(matched, Err(ReceiveError::Wrong)) {
            break;
        }
    }
    let secret = matched?;
    signed_at.map_or(Ok(()), |at| check.check_time(at))?;
    if !scheme.account.is_empty() {
        check.check_account(Some(check.find(&scheme.account, fields)?.first()))?;
    }
    Ok(Verified { secret, id: id.map(String::from), ..Verified::default() })
}

/// This gives the secret that matched, or `None` if a public key did.
fn match_key<'a>(
    scheme: &Scheme,
    check: &Check<'a>,
    values: TemplateValues,
    offered: &[Vec<u8>],
) -> Result<Option<&'a SigningKey>> {
    if !scheme.kind.key_types().is_empty() {
        let is_signed =
            check.is_signed(scheme, values.fields, &message(scheme, check, values)?.concat(), offered)?;
        return if is_signed { Ok(None) } else { Err(ReceiveError::Wrong) };
    }
    // A signature's length tells which of the listed algorithms it can be.
    let algorithms = scheme
        .algorithms
        .iter()
        .filter(|algorithm| offered.iter().any(|one| one.len() == algorithm.output_bytes()));
    for algorithm in algorithms {
        for secret in &check.credentials.secrets {
            if is_among(&sign_with_secret(scheme, check, values, secret, *algorithm)?, offered) {
                return Ok(Some(secret));
            }
        }
    }
    Err(ReceiveError::Wrong)
}

pub fn sign_with_secret(
    scheme: &Scheme,
    check: &Check,
    values: TemplateValues,
    secret: &SigningKey,
    algorithm: Algorithm,
) -> Result<Vec<u8>> {
    let message = message(scheme, check, TemplateValues { secret: secret.expose(), ..values })?;
    Ok(if scheme.kind == SchemeKind::Digest {
        algorithm.digest(&message)
    } else {
        secret.mac(algorithm, &message)
    })
}

/// The signed text, in parts.
pub fn message<'a>(
    scheme: &'a Scheme,
    check: &Check<'a>,
    values: TemplateValues<'a>,
) -> Result<SmallVec<[Cow<'a, [u8]>; 8]>> {
    let body: &[u8] = check.content;
    let owned = |text: String| Cow::Owned(text.into_bytes());
    let found = |at: Location| check.find(&[at], None).map(|found| owned(found.first().into()));
    let bytes = |piece: &'a Piece| {
        Ok(match piece {
            Piece::Text(text) => text.as_bytes().into(),
            Piece::Id => values.id.as_bytes().into(),
            Piece::Timestamp => values.timestamp.as_bytes().into(),
            Piece::Url => values.url.as_bytes().into(),
            Piece::Secret => values.secret.into(),
            Piece::Account => check.credentials.account.as_deref().unwrap_or_default().as_bytes().into(),
            Piece::Body => body.into(),
            Piece::InflatedBody => {
                check.decoder.inflate(body)?.map_or(body.into(), |inflated| Cow::Owned(inflated.into()))
            }
            Piece::BodySha256 => owned(hex::encode(sha256(body))),
            Piece::BodyCrc32 => owned(crc32fast::hash(body).to_string()),
            Piece::BodyBase64 => owned(Encoding::Base64.encode(body)),
            Piece::Header(name) => found(Location::Header(name.clone()))?,
            Piece::Query(name) => found(Location::Query(name.clone()))?,
            Piece::Field(path) => match values.fields.and_then(|item| path.find(item)) {
                Some(value) if value.is_object() || value.is_array() => return Err(ReceiveError::Wrong),
                Some(value) => value.string().unwrap_or(value.text().as_bytes().into()),
                None => Cow::default(),
            },
        })
    };
    scheme.signed.0.iter().map(bytes).collect()
}
