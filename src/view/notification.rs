//! Notifications, as operators and pulling workers see them.

use serde::Serialize;
use std::borrow::Cow;
use utoipa::ToSchema;

use super::task::{AttemptView, text_of};
use super::words::api_words;
use super::{conflict, ids};
use crate::domain::TaskId;
use crate::domain::message::Content;
use crate::domain::notification::{DeliveryState, FailedAttempt, FailureCause, NotificationState};
use crate::domain::{End, Message, Notification, Record, State, Time, Topic, named};
use crate::json::Json;
use crate::store::Key;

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
    /// The task that it belongs to, if any.
    pub task_id: Option<String>,
    /// Failed attempts since its creation or its last retry by an operator.
    pub attempts: u32,
    pub last_attempts: Vec<AttemptView>,
    pub last_error: Option<String>,
    pub created_at: Time,
    pub next_attempt_at: Option<Time>,
    pub delivered_at: Option<Time>,
    /// When the client was first told, whatever has been replayed since.
    pub first_delivered_at: Option<Time>,
    /// The state that it tells of, if it is about a task.
    #[serde(skip)]
    pub says: Option<State>,
    /// How often it has been replayed.
    pub replay: u32,
    /// What is sent. Lists leave it out, and it is null once erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Json>)]
    pub body: Option<Json>,
}

/// A notification that is leased to a pulling worker.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Pulled)]
pub struct PulledView {
    /// What a push would carry as its `webhook-id`.
    pub id: String,
    /// What `ack`, `nack` and `extend` take.
    pub receipt: String,
    /// Counts from 1.
    pub attempt: u32,
    /// How often it has been replayed.
    pub replay: u32,
    pub leased_until: Time,
    /// The trace to continue, as in the headers of a push.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<String>,
    /// The `{type, timestamp, data}` that a push would carry.
    pub body: Json,
}

named! {
    pub enum ReceiptOutcome {
        Done = "done",
        LeaseLost = "lease_lost",
    }
}
api_words!(ReceiptOutcome);

#[derive(Serialize, ToSchema)]
#[schema(as = Receipt)]
pub struct ReceiptView {
    pub receipt: String,
    pub outcome: ReceiptOutcome,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Replayed)]
pub struct ReplayedView {
    /// The `webhook-id` under which it is sent.
    pub id: String,
    /// The id of the task, request, event or conflict that it is about.
    pub subject: String,
    /// The notification as it was. What the client was never given counts as unsent.
    #[serde(skip)]
    pub original: Box<NotificationView>,
    #[serde(skip)]
    pub is_stored: bool,
}

/// The id of the task, request, event or conflict that a message is about.
pub fn subject_of<'a>(key: Key, record: &'a Record, message: &'a Message) -> Cow<'a, str> {
    match &message.content {
        Content::Task(_) => record.task_id().map_or("", TaskId::as_str).into(),
        Content::Request(request) => request.id.as_str().into(),
        Content::Event(event) => event.id.as_str().into(),
        Content::Conflict(snapshot) => conflict::id_of(key, snapshot).into(),
        Content::Rendered(rendered) => rendered.subject.as_str().into(),
    }
}

impl NotificationView {
    /// The body is left out.
    pub fn new(key: Key, record: &Record, message: &Message, notification: &Notification) -> Self {
        let attempt = |failure: &FailedAttempt| AttemptView {
            answer: failure.answer.clone(),
            ..AttemptView::new(&failure.attempt)
        };
        Self {
            id: ids::notification(key, notification.id),
            r#type: message.topic,
            state: notification.public_state(),
            client: notification.recipient.to_string(),
            source: record.source().to_string(),
            subject: subject_of(key, record, message).into(),
            task_id: text_of(record.owning_task_id()),
            attempts: notification.attempts,
            last_attempts: notification.failures.iter().map(attempt).collect(),
            last_error: notification.failures.last().map(describe),
            created_at: message.at,
            next_attempt_at: notification.due(),
            delivered_at: if let DeliveryState::Delivered(at) = notification.state { Some(at) } else { None },
            first_delivered_at: message.first_delivered_to(&notification.recipient),
            says: if let Content::Task(task) = &message.content { Some(task.state) } else { None },
            replay: notification.replay,
            body: None,
        }
    }
}

fn describe(FailedAttempt { attempt, cause, answer }: &FailedAttempt) -> String {
    match (cause, attempt.status, attempt.end) {
        (FailureCause::Nack, ..) => {
            format!("a worker gave it back: {}", answer.as_deref().unwrap_or("no reason was given"))
        }
        (FailureCause::LeaseExpired, ..) => "a worker's lease ran out".into(),
        (FailureCause::Unreadable, ..) => "its stored content could not be read".into(),
        (_, Some(status), _) => format!("the endpoint answered {status}"),
        (_, None, End::NotConnected) => "no connection to the endpoint".into(),
        (_, None, End::Timeout) => "the endpoint did not answer in time".into(),
        (_, None, _) => "the endpoint closed the connection without an answer".into(),
    }
}
