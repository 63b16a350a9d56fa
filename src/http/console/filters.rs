//! Reads the filter of each list from its fields. A bulk action takes the same fields as its list.

use super::fields::FormFields;
use crate::domain::Time;
use crate::http::extract::{names_of, read_filter};
use crate::http::problem::Problem;
use crate::service::filters::{Filter, NotificationFilter, Order, Paging, StateFilter};

/// Every field that narrows a list, other than its times.
const NAMES: [&str; 14] = [
    "state",
    "kind",
    "type",
    "outcome",
    "origin",
    "source",
    "client",
    "taskId",
    "eventId",
    "eventType",
    "q",
    "id",
    "text",
    "template",
];
pub const WINDOW: [&str; 2] = ["since", "until"];
pub const DELIVERY: [&str; 2] = ["deliveredSince", "deliveredUntil"];
pub const TIMES: [&str; 4] = [DELIVERY[0], DELIVERY[1], WINDOW[0], WINDOW[1]];

pub fn all_names() -> impl Iterator<Item = &'static str> {
    NAMES.into_iter().chain(TIMES)
}

/// The list is in `order`. Its times are read as people type them.
pub fn read<F: Filter>(fields: &FormFields, order: Order, now: Time) -> Result<F, Problem> {
    let mut pairs = vec![("order".to_owned(), order.to_string())];
    for name in names_of::<F>() {
        let value = match name.as_str() {
            time if TIMES.contains(&time) => fields.time(&name, now)?.map(|time| time.to_string()),
            _ => fields.owned(&name).filter(|_| NAMES.contains(&name.as_str())),
        };
        pairs.extend(value.map(|value| (name, value)));
    }
    read_filter(pairs.into_iter())
        .map_err(|error| Problem::invalid(format!("`{}` {}", error.path(), error.inner())))
}

/// The console shows notifications of every state, unless one is chosen.
pub fn notifications(fields: &FormFields, order: Order, now: Time) -> Result<NotificationFilter, Problem> {
    let filter: NotificationFilter = read(fields, order, now)?;
    Ok(NotificationFilter { state: filter.state.or(Some(StateFilter::All)), ..filter })
}

pub fn paging(fields: &FormFields) -> Paging {
    Paging { limit: None, cursor: fields.owned("cursor") }
}
