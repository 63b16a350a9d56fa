//! Stored callbacks, as an operator sees them.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::ids;
use super::task::text_of;
use crate::domain::Outcome;
use crate::domain::journal::CallbackEntry;
use crate::domain::{BodyForm, Origin, Record, Time};
use crate::store::Key;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Callback)]
pub struct CallbackView {
    pub id: String,
    pub source: String,
    pub at: Time,
    pub event_id: Option<String>,
    pub event_type: Option<String>,
    pub task_id: Option<String>,
    pub outcome: Outcome,
    /// Why it was ignored or unreadable.
    pub reason: Option<String>,
    pub conflict_id: Option<String>,
    /// The number of bytes that arrived.
    pub size: u64,
    /// `catch_up` for an event that was read from the provider's list.
    pub origin: Origin,
}

#[derive(Serialize, ToSchema)]
pub struct CallbackDetails {
    #[serde(flatten)]
    pub callback: CallbackView,
    pub method: String,
    /// The stored headers, by their names in lower case.
    pub headers: BTreeMap<String, String>,
    /// Whether the stored body is the bytes that arrived.
    pub exact: bool,
    /// The hexadecimal SHA-256 of the bytes that arrived.
    pub sha256: String,
    /// Null if it is not UTF-8, is not kept, or could not be redacted.
    pub body: Option<String>,
}

/// What came of running a stored callback again.
#[derive(Serialize, ToSchema)]
#[schema(as = Rerun)]
pub struct RerunView {
    pub id: String,
    /// The id of its task, or else of its event.
    pub about: Option<String>,
    pub outcome: Outcome,
    #[serde(skip)]
    pub callback: CallbackView,
    /// This is `None` for a callback that had decided something before.
    #[serde(skip)]
    pub rerun: Option<crate::domain::record::Rerun>,
}

impl CallbackView {
    pub fn new(key: Key, record: &Record, entry: &CallbackEntry) -> Self {
        Self {
            id: ids::callback(key, entry.id),
            source: record.source().to_string(),
            at: entry.at,
            event_id: text_of(entry.event_id.as_ref()),
            event_type: entry.event_type.clone(),
            task_id: text_of(record.task_id()),
            outcome: entry.outcome,
            reason: if entry.can_be_rerun() { entry.reason.clone() } else { None },
            conflict_id: entry.conflict.map(|id| ids::conflict(key, id)),
            size: entry.arrival.size,
            origin: entry.arrival.origin,
        }
    }
}

impl CallbackDetails {
    pub fn new(key: Key, record: &Record, entry: &CallbackEntry, body: Option<&[u8]>) -> Self {
        let arrival = &entry.arrival;
        Self {
            callback: CallbackView::new(key, record, entry),
            method: arrival.method.to_string(),
            headers: arrival
                .headers
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
            exact: arrival.form == BodyForm::Exact && body.is_some(),
            sha256: hex::encode(arrival.sha256),
            body: body.and_then(|body| String::from_utf8(body.into()).ok()),
        }
    }
}
