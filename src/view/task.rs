//! Tasks and requests, as a client sees them.

use serde::Serialize;
use utoipa::ToSchema;

use super::ids;
use super::words::{AcceptedOutcome, api_words};
use crate::domain::snapshot::{RequestSnapshot, RequestState, TaskSnapshot};
use crate::domain::task::{CancelState, HistoryEntry};
use crate::domain::{Attempt, End, EventId, Outcome, Record, State, TaskId, Time, Via};
use crate::json::Json;
use crate::schema::{BadRecord, Contents};
use crate::store::Key;

/// The answer to a callback or an observation.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ack {
    #[schema(value_type = AcceptedOutcome)]
    pub outcome: Outcome,
    #[schema(value_type = Option<String>)]
    pub event_id: Option<EventId>,
    #[schema(value_type = Option<String>)]
    pub task_id: Option<TaskId>,
    /// The task's state afterwards; null if it is not registered.
    pub state: Option<State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conflict_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Task)]
pub struct TaskView {
    pub source: String,
    pub task_id: String,
    pub kind: Option<String>,
    pub client: String,
    pub owner: Option<String>,
    pub request_id: Option<String>,
    /// The application's own id, such as an order number.
    pub reference: Option<String>,
    #[schema(value_type = Json)]
    pub metadata: Option<Json>,
    pub state: State,
    /// The source's own word for the state.
    pub provider_status: Option<String>,
    #[schema(value_type = Json)]
    pub result: Option<Json>,
    #[schema(value_type = Json)]
    pub error: Option<Json>,
    /// What the provider last reported about an open task, if a client has `progress`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<ProgressView>,
    /// 0 while open, 1 once settled, and one more with each correction.
    pub revision: u32,
    pub settled_by: Option<Via>,
    pub created_at: Time,
    pub settled_at: Option<Time>,
    /// The provider's time of the latest event that reported its outcome.
    pub occurred_at: Option<Time>,
    /// The client that reported its outcome, if one did.
    pub reported_by: Option<String>,
    /// Another task that its events concern, such as the payment behind a refund.
    pub related_id: Option<String>,
    /// What a success has to show.
    #[schema(value_type = Json)]
    pub expect: Option<Json>,
    /// Changes whenever something that a decision rests on does. Notifications leave it out.
    pub etag: String,
    /// The ids of its open conflicts.
    pub conflicts: Vec<String>,
    /// False once its client has stopped tracking it.
    pub tracked: bool,
    /// How far a wish to cancel it has come; null if there is none. Notifications leave it out.
    pub cancel: Option<CancelView>,
    #[serde(skip)]
    pub can_be_cancelled: bool,
    /// Oldest first. Notifications leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<HistoryView>>,
    /// Something that the caller may not expect: why an open task cannot be queried, or an effect of a `set`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Cancel)]
pub struct CancelView {
    pub state: CancelState,
    /// What went wrong in the latest call to the provider.
    pub error: Option<String>,
}

api_words!(CancelState);

#[derive(Serialize, ToSchema)]
#[schema(as = Progress)]
pub struct ProgressView {
    /// Rises by one with each change.
    pub sequence: u32,
    #[schema(value_type = Json)]
    pub result: Option<Json>,
    #[schema(value_type = Json)]
    pub error: Option<Json>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = HistoryEntry)]
pub struct HistoryView {
    pub at: Time,
    pub via: Via,
    pub event_id: Option<String>,
    pub state: State,
    #[schema(value_type = AcceptedOutcome)]
    pub outcome: Outcome,
    /// The provider's time of the event.
    pub occurred_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported_by: Option<String>,
    /// The operator, for a decision of theirs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The answer to an erasure.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Erased)]
pub struct ErasedView {
    pub source: String,
    pub task_id: String,
    /// The task's state, which stays; null if it is not registered.
    pub state: Option<State>,
    pub revision: u32,
    pub erased_at: Time,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Request)]
pub struct RequestView {
    pub source: String,
    pub request_id: String,
    pub state: RequestState,
    /// Rises with each change of state.
    pub revision: u32,
    pub task_id: Option<String>,
    /// Why it is `rejected` or `unknown`: a `message`, and the `body` of a provider's refusal.
    #[schema(value_type = Json)]
    pub error: Option<RequestErrorView>,
    pub reference: Option<String>,
    #[schema(value_type = Json)]
    pub metadata: Option<Json>,
    #[schema(value_type = Json)]
    pub expect: Option<Json>,
    #[serde(skip)]
    pub erasure: Option<crate::domain::task::Erasure>,
    pub attempts: Vec<AttemptView>,
    /// The parts of the provider's answer that `submit.answer_fields` names, until the task settles.
    /// Only the request's own client gets this field.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Json>)]
    pub answer: Option<Option<Json>>,
}

#[derive(Serialize)]
pub struct RequestErrorView {
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Json>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Attempt)]
pub struct AttemptView {
    pub at: Time,
    pub http_status: Option<u16>,
    pub end: End,
    /// For a notification: the first 512 bytes of the endpoint's answer, or the reason of a `nack`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
}

/// The text of an id that may be absent.
pub(super) fn text_of(id: Option<&impl ToString>) -> Option<String> {
    id.map(ToString::to_string)
}

pub(super) fn expectation_of(record: &Record) -> Option<Json> {
    Some(record.registration()?.expect.as_ref()?.json().clone())
}

impl TaskView {
    /// The history is left out.
    pub fn new(
        key: Key,
        record: &Record,
        task: TaskSnapshot,
        contents: &Contents,
    ) -> Result<Self, BadRecord> {
        let progress = task.progress.map(|progress| {
            Ok(ProgressView {
                sequence: progress.sequence,
                result: contents.json(progress.result)?,
                error: contents.json(progress.error)?,
            })
        });
        Ok(Self {
            source: record.source().to_string(),
            task_id: text_of(record.task_id()).unwrap_or_default(),
            kind: task.kind,
            client: task.client.to_string(),
            owner: task.owner,
            request_id: text_of(task.request_id.as_ref()),
            reference: task.reference,
            metadata: contents.json(task.metadata)?,
            state: task.state,
            provider_status: task.provider_status.map(String::from),
            result: contents.json(task.result)?,
            error: contents.json(task.error)?,
            progress: progress.transpose()?,
            revision: task.revision,
            settled_by: task.settled_by,
            created_at: task.created_at,
            settled_at: task.settled_at,
            occurred_at: task.occurred_at,
            reported_by: text_of(task.reported_by.as_ref()),
            related_id: text_of(task.related_id.as_ref()),
            expect: expectation_of(record),
            etag: record.etag(),
            conflicts: task.open_conflicts.iter().map(|id| ids::conflict(key, *id)).collect(),
            tracked: task.tracked,
            cancel: record
                .task()
                .and_then(|task| task.cancel.as_ref())
                .map(|cancel| CancelView { state: cancel.state, error: cancel.error.clone() }),
            can_be_cancelled: false,
            history: None,
            notice: None,
        })
    }

    pub fn with_history(self, entries: &[HistoryEntry]) -> Self {
        let history = entries.iter().cloned().map(
            |HistoryEntry {
                 at, via, event_id, state, outcome, by, note, occurred_at, reported_by, ..
             }| HistoryView {
                occurred_at,
                reported_by: text_of(reported_by.as_ref()),
                at,
                via,
                event_id: text_of(event_id.as_ref()),
                state,
                outcome,
                by,
                note,
            },
        );
        Self { history: Some(history.collect()), ..self }
    }
}

impl RequestView {
    pub fn new(record: &Record, request: RequestSnapshot, contents: &Contents) -> Result<Self, BadRecord> {
        let error = request
            .error
            .map(|error| Ok(RequestErrorView { message: error.message, body: contents.json(error.body)? }));
        Ok(Self {
            source: record.source().to_string(),
            request_id: request.id.to_string(),
            state: request.state,
            revision: request.revision,
            task_id: text_of(request.task_id.as_ref()),
            error: error.transpose()?,
            reference: request.reference,
            metadata: contents.json(request.metadata)?,
            expect: expectation_of(record),
            attempts: request.attempts.iter().map(AttemptView::new).collect(),
            erasure: record.request().and_then(|request| request.erasure.clone()),
            answer: None,
        })
    }
}

impl AttemptView {
    pub(super) fn new(attempt: &Attempt) -> Self {
        Self { at: attempt.at, http_status: attempt.status, end: attempt.end, answer: None }
    }
}
