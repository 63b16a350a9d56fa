//! The story of one task, put together from its own record and those that belong to it.

use serde::Serialize;
use utoipa::ToSchema;

use super::ids;
use super::task::text_of;
use super::words::api_words;
use crate::domain::task::{CancelState, DeadlineState, RegistrationStatus};
use crate::domain::{Action, Conflict, ConflictKind, Named, Origin, Record, Task, Time, Topic, Via, named};
use crate::store::Key;

named! {
    /// What happened. Things that happened in the same millisecond are in this order.
    pub enum Happening {
        Submitted = "submitted",
        Registered = "registered",
        Callback = "callback",
        Query = "query",
        Cancel = "cancel",
        Deadline = "deadline",
        ConflictOpened = "conflict_opened",
        ConflictResolved = "conflict_resolved",
        Notification = "notification",
        Erased = "erased",
    }
}
api_words!(Happening);

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    pub items: Vec<TimelineItem>,
    /// The `cursor` of the next page; null at the end.
    #[schema(required)]
    pub next: Option<String>,
    /// How many entries gave way to a cap.
    pub dropped: u32,
    /// When details last expired; null if none have.
    pub details_expired_at: Option<Time>,
}

#[derive(Serialize, ToSchema)]
pub struct TimelineItem {
    pub at: Time,
    pub what: Happening,
    #[serde(flatten)]
    pub details: TimelineDetails,
}

/// Each item has those of these fields that apply to it.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TimelineDetails {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conflict_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notification_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The client that registered or submitted it, or that is notified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#type: Option<Topic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<ConflictKind>,
    /// The state that was reported or set, or that of the request or notification now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<&'static str>,
    /// The provider's time of the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occurred_at: Option<Time>,
    /// When the client was first told, whatever has been replayed since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivered_at: Option<Time>,
    /// What was decided, by an operator or by `system`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The whole timeline, oldest first, of the task that these records belong to.
pub fn timeline<'a>(records: impl Iterator<Item = (Key, &'a Record)>) -> Timeline {
    let mut timeline = Timeline { items: Vec::new(), next: None, dropped: 0, details_expired_at: None };
    for (key, record) in records {
        timeline.dropped += record.journal().dropped + record.task().map_or(0, |task| task.history.dropped);
        timeline.dropped += record.conflicts().map_or(0, |conflicts| conflicts.dropped());
        if let Some(task) = record.task() {
            let is_shrunk = task.status == RegistrationStatus::Shrunk;
            timeline.details_expired_at =
                record.journal().expired_at.or(task.settled_at().filter(|_| is_shrunk));
            timeline.add_task(record, task);
        }
        if let Some(request) = record.request() {
            let details = TimelineDetails {
                request_id: Some(request.id.to_string()),
                client: Some(request.registration.client.to_string()),
                state: Some(request.state.name()),
                ..Default::default()
            };
            timeline.add(request.created_at, Happening::Submitted, details);
        }
        record
            .conflicts()
            .iter()
            .flat_map(|conflicts| &conflicts.all)
            .for_each(|conflict| timeline.add_conflict(key, conflict));
        timeline.add_journal(key, record);
    }
    timeline.items.sort_by_key(|item| (item.at, item.what));
    timeline
}

impl Timeline {
    fn add(&mut self, at: Time, what: Happening, details: TimelineDetails) {
        self.items.push(TimelineItem { at, what, details });
    }

    fn add_task(&mut self, record: &Record, task: &Task) {
        if let Some(client) = task.client() {
            let at =
                if let RegistrationStatus::Registered { at } = task.status { at } else { task.created_at };
            let action = (task.status == RegistrationStatus::Adopted).then_some(Action::Adopt.name());
            self.add(
                at,
                Happening::Registered,
                TimelineDetails { client: Some(client.to_string()), action, ..Default::default() },
            );
        }
        if task.deadline == DeadlineState::Dismissed {
            let told = record.journal().messages.iter().rfind(|message| message.topic == Topic::TaskUnknown);
            told.into_iter()
                .for_each(|message| self.add(message.at, Happening::Deadline, TimelineDetails::default()));
        }
        // Format 1 kept no callbacks, but its history and parked events still tell of them.
        let is_in_journal =
            |event_id| record.journal().callbacks.iter().any(|entry| entry.event_id.as_ref() == event_id);
        for parked in task
            .parked
            .iter()
            .map(|parked| &parked.observation)
            .filter(|event| !is_in_journal(event.event_id.as_ref()))
        {
            let details = TimelineDetails {
                event_id: text_of(parked.event_id.as_ref()),
                state: Some(parked.state.name()),
                outcome: Some("parked"),
                occurred_at: parked.timing.occurred_at,
                ..Default::default()
            };
            self.add(parked.at, Happening::Callback, details);
        }
        for entry in &task.history.entries {
            let details = TimelineDetails {
                state: Some(entry.state.name()),
                outcome: Some(entry.outcome.name()),
                occurred_at: entry.occurred_at,
                ..Default::default()
            };
            let closed_conflict = || {
                let mut resolutions =
                    task.conflicts.all.iter().filter_map(|conflict| conflict.resolution.as_ref());
                resolutions
                    .any(|resolution| resolution.at == entry.at && Some(&resolution.by) == entry.by.as_ref())
            };
            match entry.via {
                Via::Query => self.add(entry.at, Happening::Query, details),
                Via::Callback if !is_in_journal(entry.event_id.as_ref()) => {
                    self.add(
                        entry.at,
                        Happening::Callback,
                        TimelineDetails { event_id: text_of(entry.event_id.as_ref()), ..details },
                    );
                }
                Via::Operator if !closed_conflict() => {
                    let decision = TimelineDetails {
                        action: Some(Action::Set.name()),
                        by: entry.by.clone(),
                        note: entry.note.clone(),
                        ..details
                    };
                    self.add(entry.at, Happening::ConflictResolved, decision);
                }
                Via::Callback | Via::Operator => {}
            }
        }
        if let Some(cancel) = &task.cancel {
            let wish = TimelineDetails {
                state: Some(CancelState::Requested.name()),
                by: Some(cancel.by.clone()),
                ..Default::default()
            };
            self.add(cancel.requested_at, Happening::Cancel, wish);
            if let Some(at) = cancel.ended_at {
                let answer = TimelineDetails {
                    state: Some(cancel.state.name()),
                    note: cancel.error.clone(),
                    ..Default::default()
                };
                self.add(at, Happening::Cancel, answer);
            }
        }
        if let Some(erasure) = task.erasure.clone() {
            self.add(
                erasure.at,
                Happening::Erased,
                TimelineDetails { by: Some(erasure.by), note: erasure.note, ..Default::default() },
            );
        }
    }

    fn add_conflict(&mut self, key: Key, conflict: &Conflict) {
        let details = || TimelineDetails {
            conflict_id: Some(ids::conflict(key, conflict.id)),
            kind: Some(conflict.kind),
            ..Default::default()
        };
        if conflict.kind == ConflictKind::Deadline {
            self.add(conflict.opened_at, Happening::Deadline, details());
        }
        // An operator's `set` is recorded as a conflict that was never open.
        if conflict.incoming.as_ref().is_none_or(|incoming| incoming.via != Via::Operator) {
            self.add(conflict.opened_at, Happening::ConflictOpened, details());
        }
        if let Some(resolution) = conflict.resolution.clone() {
            let decision = TimelineDetails {
                action: Some(resolution.action.name()),
                by: Some(resolution.by),
                note: resolution.note,
                ..details()
            };
            self.add(resolution.at, Happening::ConflictResolved, decision);
        }
    }

    fn add_journal(&mut self, key: Key, record: &Record) {
        let history = record.task().map_or(&[][..], |task| &task.history.entries);
        for entry in record.journal().callbacks.iter().filter(|entry| !entry.has_moved) {
            // A callback that was run again was applied later than it arrived.
            let applied =
                history.iter().find(|applied| applied.at >= entry.at && applied.event_id == entry.event_id);
            let details = TimelineDetails {
                callback_id: Some(ids::callback(key, entry.id)),
                conflict_id: entry.conflict.map(|id| ids::conflict(key, id)),
                event_id: text_of(entry.event_id.as_ref()),
                event_type: entry.event_type.clone(),
                origin: Some(entry.arrival.origin),
                state: applied.map(|applied| applied.state.name()),
                occurred_at: applied.and_then(|applied| applied.occurred_at),
                outcome: Some(entry.outcome.name()),
                ..Default::default()
            };
            self.add(entry.at, Happening::Callback, details);
        }
        for (message, notification) in record.journal().notifications() {
            let details = TimelineDetails {
                notification_id: Some(ids::notification(key, notification.id)),
                r#type: Some(message.topic),
                client: Some(notification.recipient.to_string()),
                state: Some(notification.public_state().name()),
                delivered_at: notification.first_delivered_at(),
                ..Default::default()
            };
            self.add(message.at, Happening::Notification, details);
        }
        for action in &record.journal().actions {
            let details = TimelineDetails {
                notification_id: Some(ids::notification(key, action.notification)),
                client: Some(action.recipient.to_string()),
                action: Some(action.action.name()),
                by: Some(action.by.clone()),
                ..Default::default()
            };
            self.add(action.at, Happening::Notification, details);
        }
    }
}
