//! Tasks, requests and events, as a client sees them.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Weighed, weigh};
use crate::domain::request::RequestState;
use crate::domain::{Attempt, End, Json, Outcome, Refusal, Request, Shelf, State, Step, Task, Time, Via};
use crate::engine::ids;
use crate::store::Key;

/// The answer to a callback or an observation.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ack {
    pub outcome: Outcome,
    pub event_id: Option<String>,
    pub task_id: Option<String>,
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
    #[schema(value_type = Json)]
    pub metadata: Option<Json>,
    pub state: State,
    /// The source's own word for the state.
    pub provider_status: Option<String>,
    #[schema(value_type = Json)]
    pub result: Option<Json>,
    #[schema(value_type = Json)]
    pub error: Option<Json>,
    /// 0 while open, 1 once settled, and one more with each correction.
    pub revision: u32,
    pub settled_by: Option<Via>,
    pub created_at: Time,
    pub settled_at: Option<Time>,
    /// The ids of its open conflicts.
    pub conflicts: Vec<String>,
    /// Oldest first. Notifications leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<HistoryView>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = HistoryEntry)]
pub struct HistoryView {
    pub at: Time,
    pub via: Via,
    pub event_id: Option<String>,
    pub state: State,
    pub outcome: Outcome,
    /// The operator, for a decision of theirs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl TaskView {
    /// Without the history.
    pub fn new(key: Key, task: &Task, shelf: &dyn Shelf) -> Step<Self> {
        let (holder, outcome) = (task.holder.as_ref().ok_or(Refusal::NotFound("task"))?, task.outcome());
        let result = shelf.open(outcome.map_or(&None, |outcome| &outcome.result));
        let error = shelf.open(outcome.map_or(&None, |outcome| &outcome.error));
        Ok(Self {
            metadata: shelf.open(&holder.metadata)?,
            result: result?,
            error: error?,
            source: task.source.clone(),
            task_id: task.id.clone(),
            kind: task.kind.clone(),
            client: holder.client.clone(),
            owner: holder.owner.clone(),
            request_id: holder.request_id.clone(),
            state: task.state(),
            provider_status: outcome.map_or(&task.word, |outcome| &outcome.word).clone(),
            revision: task.revision(),
            settled_by: outcome.map(|outcome| outcome.via),
            created_at: task.created_at,
            settled_at: task.settled_at(),
            conflicts: task.conflicts.open().map(|conflict| ids::conflict(key, conflict.id)).collect(),
            history: None,
        })
    }

    pub fn whole(key: Key, task: &Task, shelf: &dyn Shelf) -> Step<Self> {
        let view = Self::new(key, task, shelf)?;
        let history = task.history.entries().iter().map(|entry| {
            let (by, note) = entry.by.clone().unzip();
            let (at, via, state, outcome) = (entry.at, entry.via, entry.state, entry.outcome);
            HistoryView {
                at,
                via,
                event_id: entry.event_id.clone(),
                state,
                outcome,
                by,
                note: note.flatten(),
            }
        });
        Ok(Self { history: Some(history.collect()), ..view })
    }
}

impl Weighed for TaskView {
    fn weight(&self) -> usize {
        weigh([&self.metadata, &self.result, &self.error])
    }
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
    pub error: Option<Json>,
    #[schema(value_type = Json)]
    pub metadata: Option<Json>,
    pub attempts: Vec<AttemptView>,
}

impl RequestView {
    pub fn new(request: &Request, shelf: &dyn Shelf) -> Step<Self> {
        Ok(Self {
            error: shelf.open(&request.error)?,
            metadata: shelf.open(&request.registration.metadata)?,
            source: request.source.clone(),
            request_id: request.id.clone(),
            state: request.state,
            revision: request.revision,
            task_id: request.task_id.clone(),
            attempts: request.attempts.iter().map(AttemptView::new).collect(),
        })
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Attempt)]
pub struct AttemptView {
    pub at: Time,
    pub http_status: Option<u16>,
    pub end: End,
}

impl AttemptView {
    pub fn new(attempt: &Attempt) -> Self {
        Self { at: attempt.at, http_status: attempt.status, end: attempt.end }
    }
}

/// A forwarded event.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Event)]
pub struct EventView<'a> {
    pub source: &'a str,
    pub event_id: &'a str,
    pub event_type: Option<&'a str>,
    pub owner: Option<&'a str>,
    pub payload: &'a Json,
}
