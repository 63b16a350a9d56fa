//! Reads a source's `catch_up` table.

use hyper::Method;
use std::time::Duration;

use super::calls::CallTable;
use super::fields::field;
use super::keys;
use super::table::{Result, Table, Value};
use crate::domain::catch_up::CatchingUp;
use crate::provider::{EventList, Paging, Placeholder, Values};

const OVERLAP: Duration = Duration::from_secs(600);

/// Catch-up is on only if the user's config has this table. A preset's table only supplies its defaults.
pub fn catch_up(source: &Table) -> Result<Option<(EventList, CatchingUp)>> {
    let table = source.table("catch_up")?.only(keys::CATCH_UP)?;
    if !table.is_own() {
        return Ok(None);
    }
    let query = source.table("query")?;
    let has_credentials = table.has_own("headers") || table.has_own("oauth2") || table.has_own("auth");
    let credentials = if has_credentials { &table } else { &query };
    let auth = Some(credentials.table("auth")?).filter(Table::is_own).unwrap_or(table.table("auth")?);
    // `{owner}` is let through here, because a header that is only `{owner}` is left out when there is none.
    let refuse = |placeholder: &Placeholder| {
        let why = "is used by `catch_up`, which is about no task and has only {since} and {until}; \
                   give `catch_up` its own `url` and `headers`";
        (!placeholder.is_time() && *placeholder != Placeholder::Owner).then_some(why)
    };
    let list = EventList {
        endpoint: CallTable { table: table.clone(), query: query.clone(), source: source.clone(), refuse }
            .endpoint(Method::GET, credentials, auth)?,
        items: table.required("items")?.pointer()?,
        time: field(&table.required("time")?)?,
        events: table.list("events", Value::text)?,
        has_more: table.optional("has_more", Value::pointer)?,
        paging: paging(&table)?,
    };
    // Building one call finds an `{owner}` in any other place.
    let any_run = Values { window: Some(Default::default()), ..Values::default() };
    if let Err(why) = list.endpoint.call(any_run) {
        return Err(table.error(format!("is about no task, but {why}; give it its own `url` and `headers`")));
    }
    let settings = CatchingUp {
        every: table.optional("every", Value::duration)?,
        overlap: table.or("overlap", OVERLAP, Value::duration)?,
        timeout: list.endpoint.timeout,
        page_gap: Duration::from_secs_f64(1.0 / super::calls::rate(source)?),
    };
    Ok(Some((list, settings)))
}

fn paging(table: &Table) -> Result<Paging> {
    let chosen = table.first_with(&["next_url", "next_cursor", "last_event_cursor"]);
    let at = |key| chosen.optional(key, Value::pointer);
    let parameter = || table.required("cursor_query")?.text();
    match (at("next_url")?, at("next_cursor")?, at("last_event_cursor")?) {
        (Some(link), None, None) => Ok(Paging::Link(link)),
        (None, Some(in_page), None) => Ok(Paging::Cursor { parameter: parameter()?, in_page }),
        (None, None, Some(in_event)) => Ok(Paging::LastEvent { parameter: parameter()?, in_event }),
        _ => Err(table.error("needs exactly one of `next_url`, `next_cursor` and `last_event_cursor`")),
    }
}
