//! The outbox and the summary, as an operator sees them.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::{AttemptView, Weighed};
use crate::domain::{Attempt, ConflictKind, End, Notification, Time, Topic, named};
use crate::engine::ids;
use crate::store::{Durability, Key};

named! {
    pub enum NotificationState {
        Pending = "pending",
        Dead = "dead",
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Notification)]
pub struct NotificationView {
    /// Its `webhook-id`.
    pub id: String,
    pub r#type: Topic,
    pub state: NotificationState,
    /// The client's name, or `[alerts]`.
    pub client: String,
    pub source: String,
    /// The id of the task, request, event or conflict that it is about.
    pub subject: String,
    /// Failed attempts since its creation or its last retry by an operator.
    pub attempts: u32,
    pub last_attempts: Vec<AttemptView>,
    pub last_error: Option<String>,
    pub created_at: Time,
    pub next_attempt_at: Option<Time>,
}

impl NotificationView {
    pub fn new(key: Key, notification: &Notification) -> Self {
        Self {
            id: ids::notification(key),
            r#type: notification.topic,
            state: if notification.is_dead() { NotificationState::Dead } else { NotificationState::Pending },
            client: notification.recipient.to_string(),
            source: notification.source.clone(),
            subject: notification.subject.clone(),
            attempts: notification.attempts,
            last_attempts: notification.recent.iter().map(AttemptView::new).collect(),
            last_error: notification.recent.last().map(describe),
            created_at: notification.created_at,
            next_attempt_at: notification.due,
        }
    }
}

impl Weighed for NotificationView {}

fn describe(attempt: &Attempt) -> String {
    match (attempt.status, attempt.end) {
        (Some(status), _) => format!("the endpoint answered {status}"),
        (None, End::NotConnected) => "no connection to the endpoint".into(),
        (None, End::Timeout) => "the endpoint did not answer in time".into(),
        (None, _) => "the endpoint closed the connection without an answer".into(),
    }
}

#[derive(Serialize, ToSchema)]
pub struct Summary {
    /// The time on the store's clock.
    pub at: Time,
    pub conflicts: ConflictCounts,
    pub notifications: Backlog,
    pub breakers: Breakers,
    pub store: Durability,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConflictCounts {
    pub open: u64,
    pub oldest_at: Option<Time>,
    pub by_kind: BTreeMap<ConflictKind, u64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backlog {
    pub pending: u64,
    pub dead: u64,
    /// When the oldest pending one was created.
    pub oldest_at: Option<Time>,
    /// The pending ones.
    pub by_client: BTreeMap<String, u64>,
}

/// The circuit breakers of the instance that answers.
#[derive(Serialize, ToSchema)]
pub struct Breakers {
    pub clients: BTreeMap<String, BreakerState>,
    pub sources: BTreeMap<String, BreakerState>,
}

named! {
    pub enum BreakerState {
        Closed = "closed",
        Open = "open",
    }
}
