//! Reads a source's `signature` table, and the keys and account that it needs.

use hyper::header::AUTHORIZATION;

use super::fields::{conditions, field, path};
use super::keys;
use super::table::{Result, Table, Value};
use crate::domain::Named;
use crate::provider::signature::{
    Algorithm, Credentials, Encoding, KeyAddress, KeyForm, Location, Piece, PublicKey, Scheme, SchemeKind,
    SigningKey, Template,
};
use crate::provider::{Field, UrlTemplate};

const AES_KEY_BYTES: [usize; 2] = [16, 32];

pub struct Verification {
    pub schemes: Vec<Scheme>,
    pub credentials: Credentials,
    pub account_field: Field,
}

/// The `signature` table. A preset's says nothing about another scheme, so it gives way as a whole.
pub fn table<'a>(source: &Table<'a>) -> Result<Table<'a>> {
    let table = source.table("signature")?.only(keys::SIGNATURE)?;
    let of_preset =
        table.all("scheme").find(|value| !value.is_own()).map(|value| value.word()).transpose()?;
    let kind = table.or("scheme", SchemeKind::Hmac, Value::word)?;
    let is_related = kind == of_preset.unwrap_or(SchemeKind::Hmac)
        || [kind, of_preset.unwrap_or(SchemeKind::Hmac)]
            .iter()
            .all(|kind| matches!(kind, SchemeKind::Hmac | SchemeKind::Twilio));
    Ok(if is_related { table } else { table.own_only() })
}

/// A preset that is polled only takes callbacks once the user gives it `secrets`.
fn takes_callbacks(source: &Table) -> Result<bool> {
    let is_stated = source.or("callbacks", true, Value::flag)?;
    Ok(is_stated || (!source.has_own("callbacks") && source.has_own("secrets")))
}

pub fn verification(name: &str, signature: &Table, source: &Table) -> Result<Verification> {
    if !takes_callbacks(source)? {
        if let Some(secrets) = source.get("secrets") {
            return Err(secrets.error("is of no use to a source without callbacks; remove it"));
        }
        return Ok(Verification {
            schemes: Vec::new(),
            credentials: Credentials::default(),
            account_field: Field::default(),
        });
    } else if source.get("callbacks").is_some_and(|flag| !flag.is_own()) && !signature.exists() {
        return Err(source
            .required("secrets")?
            .error("is of no use, since this provider sends no callbacks; remove it"));
    }
    let alternative = Some(signature.table("or")?.only(keys::SIGNATURE)?).filter(Table::exists);
    let tables = [Some(signature.clone()), alternative.map(|table| table.before(signature))];
    let mut schemes =
        tables.iter().flatten().map(|table| scheme(table, source)).collect::<Result<Vec<_>>>()?;
    let credentials = credentials(name, signature, source, &schemes)?;

    // A scheme for which the config has no key is left out, as long as another remains.
    let KeyAddress { fixed, named_at, .. } = &credentials.key_address;
    let is_unfilled = |key| source.get(key).is_some_and(|value| value.is_unfilled());
    let has_secrets = !credentials.secrets.is_empty() || is_unfilled("secrets");
    let has_public_keys = !credentials.public_keys.is_empty()
        || is_unfilled("public_keys")
        || fixed.is_some()
        || !named_at.is_empty();
    let needed = if schemes.iter().all(|scheme| !scheme.kind.key_types().is_empty()) {
        "public_keys"
    } else {
        "secrets"
    };
    schemes.retain(|scheme| if scheme.kind.key_types().is_empty() { has_secrets } else { has_public_keys });
    if schemes.is_empty() {
        return Err(source.required(needed)?.error(format_args!(
            "is empty; add the provider's {}",
            if needed == "secrets" { "signing secret" } else { "public key" }
        )));
    }

    let account_field = signature.or("account_field", Field::default(), field)?;
    let needs_url = |scheme: &Scheme| {
        matches!(scheme.kind, SchemeKind::Twilio | SchemeKind::Jwt) || scheme.signed.has(&Piece::Url)
    };
    if credentials.public_urls.is_empty() && schemes.iter().any(needs_url) {
        return Err(source.error("needs `public_url`: the full URL of its hook, as the provider calls it"));
    }
    let verification = Verification { schemes, credentials, account_field };
    if verification.credentials.account.is_none() && verification.checks_account() {
        return Err(source
            .error("needs `account`, since the provider's other customers get callbacks with the same key"));
    }
    Ok(verification)
}

impl Verification {
    pub fn checks_account(&self) -> bool {
        let checks = |scheme: &Scheme| {
            matches!(scheme.kind, SchemeKind::Sns | SchemeKind::Dingtalk)
                || scheme.signed.has(&Piece::Account)
                || scheme.account_claim.is_some()
                || !scheme.account.is_empty()
        };
        !self.account_field.is_unset() || self.schemes.iter().any(checks)
    }
}

fn scheme(table: &Table, source: &Table) -> Result<Scheme> {
    let kind = table.or("scheme", SchemeKind::Hmac, Value::word)?;
    let mut proof = places(table, ["header", "query", "field"])?;
    if proof.is_empty() && matches!(kind, SchemeKind::Basic | SchemeKind::Jwt) {
        proof.push(Location::Header(AUTHORIZATION));
    }
    let any_prefix =
        if kind == SchemeKind::Token { vec![String::new(), "Bearer ".into()] } else { vec![String::new()] };
    let scheme = Scheme {
        kind,
        proof,
        timestamp: places(table, ["timestamp_header", "timestamp_query", "timestamp_field"])?,
        id: table.list("id_header", |value| value.header().map(Location::Header))?,
        account: table.list("account_header", |value| value.header().map(Location::Header))?,
        separator: table.optional("separator", Value::text)?.filter(|separator| !separator.is_empty()),
        prefixes: table.or("prefix", any_prefix, |value| value.list(Value::text))?,
        timestamp_prefix: table.or("timestamp_prefix", String::new(), Value::text)?,
        signed: if kind.has_template() { template(table, source, kind)? } else { Template::default() },
        algorithms: table
            .or("algorithm", vec![Algorithm::Sha256], |value| value.list(|one| algorithm(one, kind)))?,
        encoding: table.or("encoding", Encoding::Hex, Value::word)?,
        signs_each_item: table.or("each_item", false, Value::flag)?,
        claims: conditions(&table.table("claims")?)?,
        account_claim: table.optional("account_claim", path)?.filter(|_| kind == SchemeKind::Jwt),
    };
    check_scheme(&scheme, table).map(|()| scheme)
}

/// The keys are those for a header, a query parameter and a field. A layer that has any replaces all of the next.
fn places(table: &Table, keys: [&str; 3]) -> Result<Vec<Location>> {
    let table = table.first_with(&keys);
    let mut places = table.list(keys[1], |value| value.text().map(Location::Query))?;
    places.extend(table.list(keys[0], |value| value.header().map(Location::Header))?);
    places.extend(table.list(keys[2], |value| path(value).map(Location::Field))?);
    Ok(places)
}

fn algorithm(value: &Value, kind: SchemeKind) -> Result<Algorithm> {
    match (value.word()?, kind) {
        (Algorithm::Sha256, _) => Ok(Algorithm::Sha256),
        (_, SchemeKind::Ecdsa) => Err(value.error("must be sha256, for P-256")),
        (Algorithm::Md5, kind) if kind != SchemeKind::Digest => {
            Err(value.error("can be md5 only with `scheme = \"digest\"`"))
        }
        (algorithm, _) => Ok(algorithm),
    }
}

fn template(table: &Table, source: &Table, kind: SchemeKind) -> Result<Template> {
    let value = table.required("signed")?;
    let template = value.parsed(Template::parse)?;
    let has_content = template.covers_body() || template.has_fields() || template.has(&Piece::BodyCrc32);
    if kind == SchemeKind::Digest && !template.has(&Piece::Secret) {
        Err(value.error("must hold {secret}, or anyone could compute the digest"))
    } else if !has_content && !source.has_own("confirm") {
        Err(value.error(
            "must hold {body}, or anyone could change it; if the provider signs nothing of it, set `confirm`",
        ))
    } else {
        Ok(template)
    }
}

fn check_scheme(scheme: &Scheme, table: &Table) -> Result<()> {
    let signs = |piece| scheme.signed.has(&piece);
    let has_own_time = matches!(scheme.kind, SchemeKind::Sns | SchemeKind::Feishu | SchemeKind::Dingtalk);
    let signs_account = scheme
        .account
        .iter()
        .all(|at| matches!(at, Location::Header(name) if signs(Piece::Header(name.clone()))));
    let timed = ["timestamp_header", "timestamp_prefix", "timestamp_query", "timestamp_field"]
        .map(|key| (key, has_own_time || signs(Piece::Timestamp), "{timestamp}"));
    for (key, is_signed, name) in
        [("id_header", signs(Piece::Id), "{id}"), ("account_header", signs_account, "{header.NAME}")]
            .into_iter()
            .chain(timed)
    {
        if let Some(value) = table.get(key).filter(|value| value.is_own() && !is_signed) {
            return Err(
                value.error(format_args!("cannot be trusted unless it is signed; put {name} in `signed`"))
            );
        }
    }
    let lacks_timestamp =
        scheme.timestamp.is_empty() && (scheme.timestamp_prefix.is_empty() || scheme.separator.is_none());
    let mistake = if lacks_timestamp && (signs(Piece::Timestamp) || has_own_time) {
        "signs a {timestamp}, so it needs `timestamp_header`, or `timestamp_prefix` and `separator`"
    } else if signs(Piece::Id) && scheme.id.is_empty() {
        "signs an {id}, so it needs `id_header`"
    } else if scheme.proof.is_empty() && scheme.kind != SchemeKind::Alipay {
        "needs the key `header`, or `query` or `field`, to say where the proof lies"
    } else if scheme.prefixes.is_empty() || scheme.algorithms.is_empty() {
        "needs at least one `algorithm`, and one `prefix`, which may be \"\""
    } else {
        return Ok(());
    };
    Err(table.error(mistake))
}

fn credentials(name: &str, signature: &Table, source: &Table, schemes: &[Scheme]) -> Result<Credentials> {
    let key_form = signature.or("key_form", KeyForm::Text, Value::word)?;
    let account = source.optional("account", Value::id)?.filter(|text| !text.is_empty());
    let types: Vec<_> = schemes.iter().flat_map(|scheme| scheme.kind.key_types()).collect();
    let public_keys = |text: &str| {
        let keys = PublicKey::parse_all(text).map_err(|why| why.to_string())?;
        match (keys.iter().find(|key| !types.contains(&&key.key_type)), types.first()) {
            (None, _) => Ok(keys),
            (Some(key), Some(wanted)) => {
                Err(format!("is an {} key, but the provider signs with {wanted}", key.key_type))
            }
            (Some(_), None) => Err("is of no use, since this source signs with `secrets`".into()),
        }
    };
    Ok(Credentials {
        secrets: source.or("secrets", Vec::new(), |value| {
            value.credentials(|secret| SigningKey::new(secret, key_form))
        })?,
        decrypt_keys: decrypt_keys(source, schemes)?,
        public_keys: source.or("public_keys", Vec::new(), |value| value.credentials(public_keys))?.concat(),
        key_address: key_address(signature, source, account.as_deref())?,
        public_urls: source
            .optional("public_url", |value| {
                value.parsed_secret(|url| public_urls(&url.replace("{source}", name)))
            })?
            .map(Vec::from)
            .unwrap_or_default(),
        account,
    })
}

fn decrypt_keys(source: &Table, schemes: &[Scheme]) -> Result<Vec<SigningKey>> {
    let unwrap = source.table("unwrap")?;
    let (form, are_needed) = match schemes.first().map(|scheme| scheme.kind) {
        Some(SchemeKind::Feishu) => (KeyForm::Sha256, false),
        Some(SchemeKind::Dingtalk) => (KeyForm::Base64, true),
        _ if unwrap.get("cipher").is_some() => (unwrap.or("key_form", KeyForm::Text, Value::word)?, true),
        _ => {
            return source
                .list("decrypt_keys", |value| Err(value.error("is of no use without `unwrap.cipher`")));
        }
    };
    let key = |secret: &str| match SigningKey::new(secret, form)
        .or(Err(format!("must be {}", form.name())))?
    {
        key if AES_KEY_BYTES.contains(&key.expose().len()) => Ok(key),
        key => {
            Err(format!("gives a key of {} bytes, but AES needs 32 or 16; copy it again", key.expose().len()))
        }
    };
    let keys = source.or("decrypt_keys", Vec::new(), |value| value.credentials(key))?;
    if keys.is_empty() && are_needed && !source.get("decrypt_keys").is_some_and(|value| value.is_unfilled()) {
        Err(source.error("needs `decrypt_keys`, since the provider encrypts its events"))
    } else {
        Ok(keys)
    }
}

fn key_address(signature: &Table, source: &Table, account: Option<&str>) -> Result<KeyAddress> {
    let fixed = UrlTemplate::parse_fixed;
    let named_at = places(signature, ["certificate_header", "", "certificate_field"])?;
    let start = |value: &Value| {
        let mut text = value.text()?;
        if let (true, Some(account)) = (text.contains("{aws}"), account) {
            if let Some(value) = source.get("account").filter(|value| value.value_name().is_some()) {
                return Err(value.error(
                    "cannot be a `value` here, because its region would choose the host of the certificates",
                ));
            }
            let host = aws_host(account).ok_or_else(|| {
                source.error("needs the topic's ARN as its `account`, as in arn:aws:sns:REGION:NUMBER:NAME")
            })?;
            text = text.replace("{aws}", &host);
        }
        let is_folder = text
            .strip_prefix("https://")
            .is_some_and(|rest| rest.len() > 1 && rest.ends_with('/') && !rest.contains('@'));
        if is_folder {
            Ok(text)
        } else {
            Err(value.error("must hold addresses that begin with https:// and end in a slash"))
        }
    };
    let allowed = signature.list("certificate_urls", start)?;
    if !named_at.is_empty() && allowed.is_empty() {
        return Err(signature.error("lets a request name its certificate, so it needs `certificate_urls`"));
    }
    Ok(KeyAddress {
        fixed: source.optional("keys_url", |value| value.parsed_secret(fixed))?,
        named_at,
        allowed,
    })
}

/// The region and domain of the services that hold a resource. A pattern for any region would admit S3 buckets too.
fn aws_host(arn: &str) -> Option<String> {
    let ["arn", partition, _, region, _, _] = arn.split(':').collect::<Vec<_>>()[..] else { return None };
    let is_region = !region.is_empty()
        && region.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    is_region.then(|| format!("{region}.amazonaws.com{}", if partition == "aws-cn" { ".cn" } else { "" }))
}

/// A provider may sign the URL now with its port and now without. The first is as it was written.
fn public_urls(text: &str) -> std::result::Result<[String; 2], &'static str> {
    const FORM: &str = "must be the hook's full http(s) URL, without a query or fragment";
    let url = url::Url::parse(text)
        .ok()
        .filter(|url| url.query().is_none() && url.fragment().is_none())
        .ok_or(FORM)?;
    let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or(FORM)?;
    let (bare, with_port) = (format!("://{host}"), format!("://{host}:{port}"));
    let other = if text.contains(&with_port) {
        text.replacen(&with_port, &bare, 1)
    } else {
        text.replacen(&bare, &with_port, 1)
    };
    Ok([text.into(), other])
}
