//! Reads the keys of a source that say how a verified body is decoded, unwrapped, split, kept and answered.

use encoding_rs::{Encoding, UTF_8};
use hyper::Method;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, USER_AGENT};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::calls::DEFAULT_MAX_BODY;
use super::fields::conditions;
use super::keys;
use super::signature::Verification;
use super::table::{Result, Table, Value};
use crate::json::RedactedPlace;
use crate::json::{Pointer, Redaction, WILDCARD};
use crate::provider::signature::{KeyForm, Location, SchemeKind, SigningKey};
use crate::provider::{
    BodyDecoder, BodyFormat, FixedAnswer, Handshake, IngressResponse, QueryHandshake, TOKEN_FORM, Unwrap,
    WithoutTask, Wrapping, is_credential,
};

pub fn methods(source: &Table) -> Result<Vec<Method>> {
    let method = |value: &Value| {
        let known = [Method::POST, Method::GET, Method::PUT, Method::PATCH];
        value.parsed(|text| {
            known
                .into_iter()
                .find(|method| method.as_str().eq_ignore_ascii_case(text))
                .ok_or("may hold POST, GET, PUT and PATCH")
        })
    };
    source.or("methods", vec![Method::POST], |value| match value.list(method)? {
        none if none.is_empty() => Err(value.error("is empty; name a method")),
        methods => Ok(methods),
    })
}

pub fn decoder(source: &Table) -> Result<BodyDecoder> {
    let charset = |label: &str| {
        let found = Encoding::for_label(label.as_bytes()).filter(|charset| charset.is_ascii_compatible());
        found.ok_or(r#"must name a charset of forms, such as "utf-8" or "gbk""#)
    };
    Ok(BodyDecoder {
        format: source.or("body", BodyFormat::Json, Value::word)?,
        form_field: source.optional("form_field", Value::text)?,
        charset: source.or("charset", UTF_8, |value| value.parsed(charset))?,
        charset_field: source.optional("charset_field", Value::text)?.filter(|name| !name.is_empty()),
        max_body: source.or("max_body", DEFAULT_MAX_BODY, Value::size)?,
    })
}

pub fn unwrap(source: &Table) -> Result<Option<Unwrap>> {
    let table = source.table("unwrap")?.only(keys::UNWRAP)?;
    if !table.exists() {
        return Ok(None);
    }
    let cipher = table.optional("cipher", Value::word)?;
    let unwrap = Unwrap {
        field: table.required("field")?.pointer()?,
        wrapping: table.or(
            "encoding",
            if cipher.is_some() { Wrapping::Base64 } else { Wrapping::Text },
            Value::word,
        )?,
        cipher,
        nonce: table.optional("nonce", Value::pointer)?,
        associated_data: table.optional("associated_data", Value::pointer)?,
        keeps_envelope: table.or("keep_envelope", true, Value::flag)?,
    };
    if cipher == Some(crate::provider::Cipher::AesGcm) {
        table.required("nonce")?;
    }
    Ok(Some(unwrap))
}

/// Where the events lie once the body has been unwrapped.
pub fn item_pointers(source: &Table, unwrap: Option<&Unwrap>) -> Result<Vec<Pointer>> {
    // A position counts as `*` too, or the array's other items would be dropped.
    let any_position =
        |step: &'_ str| if step.parse::<usize>().is_ok() { WILDCARD.into() } else { step.to_owned() };
    let split = |value: &Value| {
        let pointer = Pointer::parse(
            &value.pointer()?.text().split('/').map(any_position).collect::<Vec<_>>().join("/"),
        );
        let pointer = pointer.filter(|pointer| pointer.steps().iter().any(|step| step == WILDCARD));
        pointer.ok_or_else(|| value.error(r#"needs a `*` for the items of an array, as in "/events/*""#))
    };
    let splits = source.list("split", split)?;
    Ok(match unwrap.filter(|unwrap| unwrap.keeps_envelope) {
        Some(unwrap) if splits.is_empty() => vec![unwrap.field.clone()],
        Some(unwrap) => splits.iter().map(|split| unwrap.field.join(split)).collect(),
        None => splits,
    })
}

/// The user's `redact` replaces the preset's. Tokens, and proofs that could be used again, go whatever it says.
pub fn redaction(
    source: &Table,
    signature: &Table,
    verification: &Verification,
    items: &[Pointer],
) -> Result<Redaction> {
    let mut redaction = Redaction { token_form: Some(TOKEN_FORM), ..Redaction::default() };
    for list in source.get("redact").into_iter().chain(signature.all("redact")) {
        list.list(|entry| {
            if entry.is_table() {
                let table = entry.table()?.only(keys::REDACT)?;
                let unless = conditions(&table.table("unless")?)?
                    .0
                    .into_iter()
                    .map(|(path, words)| (path.pointer, words));
                redaction
                    .places
                    .push(RedactedPlace { at: table.required("at")?.pointer()?, unless: unless.collect() });
            } else if entry.text()?.starts_with('/') {
                redaction.places.push(entry.pointer()?.into());
            } else {
                redaction.names.push(entry.text()?);
            }
            Ok(())
        })?;
    }
    for scheme in &verification.schemes {
        let in_fields = scheme
            .proof
            .iter()
            .filter_map(|at| if let Location::Field(path) = at { Some(path.pointer.clone()) } else { None });
        redaction.places.extend(in_fields.filter(|_| !scheme.covers_body()).map(RedactedPlace::from));
        if matches!(scheme.kind, SchemeKind::Token | SchemeKind::Basic | SchemeKind::Feishu) {
            for token in verification.credentials.secrets.iter().map(SigningKey::expose_written) {
                redaction.tokens.extend([
                    token.into(),
                    utf8_percent_encode(token, NON_ALPHANUMERIC).to_string(),
                    form_urlencoded::byte_serialize(token.as_bytes()).collect(),
                ]);
            }
        }
    }
    redaction.tokens.dedup();
    let from_items: Vec<_> = items
        .iter()
        .flat_map(|item| {
            redaction.places.iter().map(|place| RedactedPlace { at: item.join(&place.at), ..place.clone() })
        })
        .collect();
    redaction.places.extend(from_items);
    Ok(redaction)
}

/// The headers to keep, and those that the user asked for but that must not be kept.
pub fn journal_headers(
    source: &Table,
    verification: &Verification,
) -> Result<(Vec<HeaderName>, Vec<HeaderName>)> {
    let header = |at: &Location| if let Location::Header(name) = at { Some(name.clone()) } else { None };
    let schemes = verification.schemes.iter();
    let reusable: Vec<_> = schemes
        .clone()
        .filter(|scheme| !scheme.covers_body())
        .flat_map(|scheme| &scheme.proof)
        .filter_map(header)
        .collect();
    let is_secret = |name: &HeaderName| is_credential(name) || reusable.contains(name);
    let (refused, wanted): (Vec<_>, Vec<_>) =
        source.list("journal_headers", Value::header)?.into_iter().partition(is_secret);
    let own = schemes
        .flat_map(|scheme| [&scheme.proof, &scheme.timestamp, &scheme.id])
        .flatten()
        .filter_map(header);
    let mut kept = vec![CONTENT_TYPE, USER_AGENT];
    for name in own.chain(wanted) {
        if !is_secret(&name) && !kept.contains(&name) {
            kept.push(name);
        }
    }
    Ok((kept, refused))
}

pub fn without_task(source: &Table, has_tasks: bool) -> Result<WithoutTask> {
    source.or("task_required", WithoutTask::Accept, |value| match (value.flag(), value.text().as_deref()) {
        (Ok(true), _) => Ok(WithoutTask::Refuse),
        (Ok(false), _) => Ok(WithoutTask::Accept),
        (_, Ok("queue")) => Ok(if has_tasks { WithoutTask::Queue } else { WithoutTask::Accept }),
        _ => Err(value.error(r#"must be true, false or "queue""#)),
    })
}

pub fn answer(source: &Table) -> Result<Option<FixedAnswer>> {
    let table = source.table("answer")?.only(keys::ANSWER)?.first_with(keys::ANSWER);
    if !table.exists() {
        return Ok(None);
    }
    let content_type =
        |value: &Value| value.parsed(|text| HeaderValue::from_str(text).or(Err("must be one line of text")));
    let answer = IngressResponse {
        body: table.required("body")?.parsed(|text| {
            if text.contains("{/") {
                Err("is sent as it is, so it cannot hold a field such as {/id}")
            } else {
                Ok(text.to_owned().into())
            }
        })?,
        content_type: table.or("content_type", HeaderValue::from_static("text/plain"), content_type)?,
    };
    Ok(Some(FixedAnswer { answer, events: table.list("events", Value::text)? }))
}

pub fn handshakes(source: &Table) -> Result<(Option<Handshake>, Option<QueryHandshake>)> {
    let table = source.table("handshake")?.only(keys::HANDSHAKE)?;
    if let Some(challenge_parameter) = table.optional("challenge_query", Value::text)? {
        let tokens =
            source.required("verify_token")?.credentials(|token| SigningKey::new(token, KeyForm::Text))?;
        let token_parameter = table.required("token_query")?.text()?;
        return Ok((None, Some(QueryHandshake { token_parameter, challenge_parameter, tokens })));
    } else if !table.exists() {
        return Ok((None, None));
    }
    let members = |key| {
        table.table(key)?.entries().map(|(name, at)| Ok((name.into(), at.pointer()?))).collect::<Result<_>>()
    };
    let when = conditions(&table.table("when")?)?;
    let event = if when.0.is_empty() && !table.table("echo")?.exists() {
        Some(table.required("event")?.text()?)
    } else {
        table.optional("event", Value::text)?
    };
    Ok((Some(Handshake { event, when, echo: members("echo")?, sign: members("sign")? }), None))
}
