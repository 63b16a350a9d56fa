//! Reads the `query` and `cancel` tables of a source or of one of its kinds.

use std::time::Duration;

use hyper::Method;

use super::calls::{CallTable, has_path, is_gateway, refuse_times, retry};
use super::fields::field;
use super::keys;
use super::table::{Result, Table, Value};
use crate::domain::Retry;
use crate::domain::policy::{Cancelling, Polling};
use crate::provider::{AnswerFields, CancelCall, Field, Query};

const CANCEL_RETRY: Retry = Retry {
    attempts: 20,
    base: Duration::from_secs(1),
    cap: Duration::from_secs(60),
    budget: Duration::from_secs(600),
};

/// The `query` table, without a preset's keys where those do not fit the user's URL.
pub fn query_table<'a>(parent: &Table<'a>) -> Result<Table<'a>> {
    let table = parent.table("query")?.only(keys::QUERY)?;
    Ok(if is_gateway(&table, &table)? { table.own_only() } else { table })
}

/// Whether there is a URL that can be called. A preset's cannot if it needs a signature, and the user gave no key.
pub fn has_usable_url(query: &Table) -> bool {
    query.has_own("url")
        || (query.get("url").is_some() && (query.get("auth").is_none() || query.has_own("auth")))
}

pub fn answer_fields(query: &Table) -> Result<AnswerFields> {
    let expires_at = query.get("expires_at").filter(|place| place.is_own() || has_path(query));
    Ok(AnswerFields {
        status: query.or("status", Field::at("/status"), field)?,
        result: query.or("result", Field::at("/result"), field)?,
        error: query.or("error", Field::at("/error"), field)?,
        expires_at: expires_at.as_ref().map(field).transpose()?.unwrap_or_default(),
    })
}

/// Whether the user has switched queries on. A preset's own table does not, and neither does `lag` alone.
pub fn is_queried(query: &Table) -> bool {
    query.is_own_beyond("lag")
}

pub fn query(parent: &Table) -> Result<(Query, Polling)> {
    let table = query_table(parent)?;
    let calls = CallTable {
        table: table.clone(),
        query: table.clone(),
        source: parent.clone(),
        refuse: refuse_times,
    };
    // A preset's `failure_url` belongs to the preset's `url`.
    let failure_url = table.get("failure_url").filter(|url| url.is_own() || !table.has_own("url"));
    let query = Query {
        endpoint: calls.endpoint(Method::GET, &table, table.table("auth")?)?,
        failure_url: failure_url.map(|url| calls.url(&url)).transpose()?,
    };
    let interval = table.or("interval", Duration::from_secs(30), Value::duration)?;
    let polling = Polling {
        interval,
        max_interval: table.or("max_interval", Duration::from_secs(600).max(interval), Value::duration)?,
        timeout: query.endpoint.timeout,
        fetch_result: table.or("fetch_result", false, Value::flag)?,
        // Without a place for the error in a callback, only a query can explain a failure.
        fetch_error: table.or("fetch_error", parent.table("fields")?.get("error").is_none(), Value::flag)?,
    };
    Ok((query, polling))
}

/// A preset's own table never turns cancelling on. A full `url` may be anyone's host, so it inherits nothing.
pub fn cancel(parent: &Table) -> Result<Option<(CancelCall, Cancelling)>> {
    let mut table = parent.table("cancel")?.only(keys::CANCEL)?;
    if !table.is_own() || table.get("url").is_none() {
        return Ok(None);
    }
    let query = parent.table("query")?;
    let credentials = if !has_path(&table) {
        table = table.own_only().down_to("url");
        table.clone()
    } else if table.has_own("oauth2")
        || table.table("headers")?.keys().iter().any(|name| name.eq_ignore_ascii_case("authorization"))
    {
        table.clone()
    } else {
        table.clone().before(&query)
    };
    let calls = CallTable { table: table.clone(), query, source: parent.clone(), refuse: refuse_times };
    let call = CancelCall {
        endpoint: calls.endpoint(Method::POST, &credentials, credentials.table("auth")?)?,
        refusal: table.or("refusal", Field::default(), field)?,
    };
    let cancelling = Cancelling { timeout: call.endpoint.timeout, retry: retry(&table, CANCEL_RETRY)? };
    Ok(Some((call, cancelling)))
}
