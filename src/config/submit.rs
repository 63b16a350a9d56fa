//! Reads a source's `submit` table.

use hyper::Method;
use std::time::Duration;

use super::calls::{CallTable, has_path, is_gateway, refuse_times, retry};
use super::fields::field;
use super::keys;
use super::signature::Verification;
use super::table::{Result, Table, Value, suggest};
use crate::domain::Retry;
use crate::domain::policy::Submitting;
use crate::json::Pointer;
use crate::provider::form::FormArrays;
use crate::provider::signature::{Location, SchemeKind};
use crate::provider::{BodyFormat, CallbackPlace, CallbackUrl, Field, Placeholder, Submit, UrlTemplate};

const RETRY: Retry = Retry {
    attempts: 3,
    base: Duration::from_millis(500),
    cap: Duration::from_secs(30),
    budget: Duration::from_secs(120),
};
const KEY_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Reads the `submit` of a source, or with `of_kind` that of one of its kinds, which lies over the source's.
///
/// A preset's own table never turns submitting on. A full `url` may be someone's gateway, so it inherits nothing from
/// a preset or from `query`.
pub fn submit(
    name: &str,
    source: &Table,
    of_kind: Option<Table>,
    verification: &Verification,
    warnings: &mut Vec<String>,
) -> Result<Option<(Submit, Submitting)>> {
    let of_source = source.table("submit")?.only(keys::SUBMIT)?;
    let own = of_kind.clone().unwrap_or(of_source.clone()).only(keys::SUBMIT)?;
    if !own.is_own() {
        return Ok(None);
    }
    let mut table = if of_kind.is_some() { own.clone().before(&of_source) } else { of_source };
    let url = table.required("url")?.secret()?;
    let query = source.table("query")?;
    let is_provider = has_path(&table) && !is_gateway(&table, &query)?;
    if !is_provider {
        if table.has_preset() && table.get("provider_paths").is_none() {
            warnings.push(format!(
                "the `submit.url` of `{name}` is a full URL, so nothing of its preset's `submit` applies; \
                 to call the provider itself, give only the path, and `base_url` if its host differs"
            ));
        }
        table = table.own_only();
    }
    // A call to the provider is signed as its queries are. Defaults fit only the URL that they were written for.
    let auth =
        if is_provider { table.table("auth")?.before(&query.table("auth")?) } else { table.table("auth")? };
    let with_defaults = if is_provider && own.get("url").is_some() { &own } else { &table };
    let calls = CallTable { table: table.clone(), query, source: source.clone(), refuse };
    let kinds = source.table("kinds")?.keys();
    let kind = |text: &str| {
        if kinds.contains(&text) {
            Ok(text.to_owned())
        } else {
            Err(format!("names an unknown kind; {}", suggest(text, &kinds)))
        }
    };
    let submit = Submit {
        endpoint: calls.endpoint(Method::POST, &table, auth)?,
        encoding: table.or("encoding", BodyFormat::Json, Value::word)?,
        form_arrays: table.or("form_arrays", FormArrays::Indexed, Value::word)?,
        defaults: defaults(&with_defaults.table("defaults")?)?,
        callback_url: callback_url(name, &table, verification, warnings)?,
        idempotency_header: table.optional("idempotency_header", Value::header)?,
        key_affixes: table.or("idempotency_key", Default::default(), |value| {
            value.parsed(|text| key_affixes(text, name))
        })?,
        kind: table.optional("kind", |value| value.parsed(kind))?,
        task_id: table.or("task_id", Field::at("/taskId"), field)?,
        task_id_param: table.or("task_id_param", Field::default(), field)?,
        answer_fields: table.list("answer_fields", Value::pointer)?,
        reads_status: table.or("read_status", false, Value::flag)?,
        refusal_task_id: refusal_task_id(&table, &url)?,
        lookup_url: table.optional("lookup_url", |value| calls.url(value))?,
    };
    let key_lifetime = table.or("key_lifetime", KEY_LIFETIME, Value::duration)?;
    // A provider makes no second task under an id that its caller has chosen, so that id serves as the key.
    let is_repeatable = submit.idempotency_header.is_some() || !submit.task_id_param.is_unset();
    let submitting = Submitting {
        key_lifetime: is_repeatable.then_some(key_lifetime),
        keeps_answer: !submit.answer_fields.is_empty(),
        has_lookup: submit.lookup_url.is_some(),
        timeout: submit.endpoint.timeout,
        retry: retry(&table, RETRY)?,
    };
    Ok(Some((submit, submitting)))
}

fn refuse(placeholder: &Placeholder) -> Option<&'static str> {
    if placeholder.is_task_id() {
        return Some("cannot hold {taskId}, which is not known yet; use {requestId}");
    }
    refuse_times(placeholder)
}

fn key_affixes(template: &str, source: &str) -> std::result::Result<(String, String), &'static str> {
    let template = template.replace("{source}", source);
    let affixes = template
        .split_once("{requestId}")
        .filter(|(before, after)| !before.contains('{') && !after.contains('{'));
    let (before, after) = affixes.ok_or("must hold {requestId} once, and may hold {source}")?;
    Ok((before.into(), after.into()))
}

fn defaults(table: &Table) -> Result<Vec<(Pointer, crate::json::Json)>> {
    let one = |(key, value): (&str, Value)| {
        let pointer = Pointer::parse(key).filter(|pointer| !pointer.steps().is_empty());
        Ok((
            pointer.ok_or_else(|| value.error(r#"needs a JSON pointer as its key, such as "/ref""#))?,
            value.json()?,
        ))
    };
    table.entries().map(one).collect()
}

/// Other calls can name the same object in a refusal without having created it, so a preset names the path too.
fn refusal_task_id(table: &Table, url: &str) -> Result<Field> {
    let table = table.first_with(&["refusal_task_id", "refusal_paths"]);
    let paths = table.list("refusal_paths", Value::text)?;
    let path = url.trim().split('?').next().unwrap_or_default().trim_end_matches('/');
    let applies = paths.is_empty() || paths.iter().any(|listed| path.ends_with(listed));
    if applies { table.or("refusal_task_id", Field::default(), field) } else { Ok(Field::default()) }
}

fn callback_url(
    name: &str,
    table: &Table,
    verification: &Verification,
    warnings: &mut Vec<String>,
) -> Result<Option<CallbackUrl>> {
    let Some(value) = table.get("callback_url").filter(|value| !matches!(value.flag(), Ok(false))) else {
        return Ok(None);
    };
    if verification.schemes.is_empty() {
        return if value.is_own() {
            Err(value.error("is of no use to a source without callbacks; remove it"))
        } else {
            Ok(None)
        };
    }
    let place = if value.is_table() {
        CallbackPlace::Query(value.table()?.only(keys::CALLBACK_URL)?.required("query")?.text()?)
    } else {
        let pointer = Some(value.pointer()?).filter(|pointer| !pointer.steps().is_empty());
        CallbackPlace::Params(
            pointer.ok_or_else(|| value.error(r#"must point into `params`, as "/webhook" does"#))?,
        )
    };
    let credentials = &verification.credentials;
    let Some(public_url) = credentials.public_urls.first() else {
        if value.is_own() {
            return Err(value.error("needs the source's `public_url`: the full URL of its hook"));
        }
        warnings.push(format!(
            "`{name}` has no `public_url`, so its submissions ask for no callback, and one whose answer is lost stays \
             `unknown`; add `public_url`, or accept that with `submit.callback_url = false`"
        ));
        return Ok(None);
    };
    let by_token = verification.schemes.iter().filter(|scheme| scheme.kind == SchemeKind::Token);
    let source_token = by_token.flat_map(|scheme| scheme.proof.iter().map(move |at| (scheme, at))).find_map(
        |(scheme, at)| {
            let Location::Query(parameter) = at else { return None };
            let prefix = scheme.prefixes.first().map_or("", String::as_str);
            Some((parameter.clone(), [prefix, credentials.secrets.first()?.expose_written()].concat().into()))
        },
    );
    let public_url = UrlTemplate::parse_fixed(public_url)
        .map_err(|why| value.error(format_args!("needs a `public_url` that {why}")))?;
    Ok(Some(CallbackUrl { place, public_url, source_token }))
}
