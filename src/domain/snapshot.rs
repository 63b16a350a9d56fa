//! What a task, request, event or conflict looked like at one moment.
//!
//! A notification stores a snapshot and is rendered from it, so that its body is the same at every attempt.
//! The API shows the same snapshots, taken at the time of the call.

use super::conflict::Conflict;
use super::decision::Action;
use super::ids::{ClientName, ConflictId, EventId, RequestId, TaskId};
use super::named::named;
use super::observation::{State, Via};
use super::payload::Payload;
use super::payload::Payloads;
use super::retry::Attempt;
use super::time::Time;
use crate::json::Pointer;
use smol_str::SmolStr;

#[derive(Clone, Debug, PartialEq)]
pub struct TaskSnapshot {
    pub kind: Option<String>,
    pub client: ClientName,
    pub owner: Option<String>,
    pub request_id: Option<RequestId>,
    pub reference: Option<String>,
    pub metadata: Option<Payload>,
    pub state: State,
    pub provider_status: Option<SmolStr>,
    pub result: Option<Payload>,
    pub error: Option<Payload>,
    pub progress: Option<Progress>,
    pub revision: u32,
    pub settled_by: Option<Via>,
    pub created_at: Time,
    pub settled_at: Option<Time>,
    pub open_conflicts: Vec<ConflictId>,
    pub tracked: bool,
    pub occurred_at: Option<Time>,
    pub reported_by: Option<ClientName>,
    pub related_id: Option<TaskId>,
}

/// What the provider last reported about an open task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    /// This rises by one with each change.
    pub sequence: u32,
    pub result: Option<Payload>,
    pub error: Option<Payload>,
}

named! {
    /// Where a request stands. `unknown` means that the task may have been created.
    pub enum RequestState {
        Submitting = "submitting",
        Accepted = "accepted",
        Rejected = "rejected",
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestSnapshot {
    pub id: RequestId,
    pub client: ClientName,
    pub state: RequestState,
    pub revision: u32,
    pub task_id: Option<TaskId>,
    pub error: Option<RequestError>,
    pub reference: Option<String>,
    pub metadata: Option<Payload>,
    pub attempts: Vec<Attempt>,
}

/// Why a request is `rejected` or `unknown`.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestError {
    pub message: String,
    /// The body of the provider's refusal.
    pub body: Option<Payload>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EventSnapshot {
    pub id: EventId,
    pub event_type: Option<String>,
    pub owner: Option<String>,
    pub document: Option<Payload>,
    pub envelope: Option<Payload>,
    /// The client that the source's `forward` sent it to.
    pub forwarded_to: Option<ClientName>,
    pub related_id: Option<TaskId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConflictSnapshot {
    /// Here `confirmed` is filled in for an open conflict too.
    pub conflict: Conflict,
    pub summary: String,
    pub actions: Vec<Action>,
    pub task_id: Option<TaskId>,
    pub request_id: Option<RequestId>,
    pub client: Option<ClientName>,
    pub owner: Option<String>,
    /// For a request, the task that it already has.
    pub bound_task_id: Option<TaskId>,
    pub revision: Option<u32>,
    /// The parts of the two results that are compared.
    pub compare: Vec<Pointer>,
    pub unreadable: Option<UnreadableDetails>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UnreadableDetails {
    pub parse_error: String,
    pub size: u64,
    pub sha256: [u8; 32],
    /// This is `None` for a body that must not be shown.
    pub body: Option<Payload>,
}

/// A whole notification body as format 1 stored it.
#[derive(Clone, Debug, PartialEq)]
pub struct RenderedMessage {
    /// The id of the task, request, event or conflict that it is about.
    pub subject: String,
    pub body: Option<Payload>,
}

impl TaskSnapshot {
    pub fn payloads(&self) -> Payloads {
        let progress = self.progress.iter().flat_map(|progress| [progress.result, progress.error]);
        [self.metadata, self.result, self.error].into_iter().chain(progress).flatten().collect()
    }

    pub(super) fn remove_content(&mut self) {
        self.reference = None;
        self.metadata = None;
        self.result = None;
        self.error = None;
        self.progress.iter_mut().for_each(Progress::remove_content);
    }
}

impl Progress {
    pub(super) fn remove_content(&mut self) {
        self.result = None;
        self.error = None;
    }
}

impl RequestSnapshot {
    pub fn payloads(&self) -> Payloads {
        self.metadata.into_iter().chain(self.error.as_ref().and_then(|error| error.body)).collect()
    }

    pub(super) fn remove_content(&mut self) {
        self.reference = None;
        self.metadata = None;
        self.error = None;
    }
}

impl ConflictSnapshot {
    pub fn payloads(&self) -> Payloads {
        let Conflict { confirmed, incoming, evidence, .. } = &self.conflict;
        let sides =
            confirmed.iter().chain(incoming).chain(evidence).flat_map(|side| [side.result, side.error]);
        sides.chain(self.unreadable.iter().map(|unreadable| unreadable.body)).flatten().collect()
    }

    pub(super) fn remove_content(&mut self) {
        self.conflict.remove_content();
        if let Some(unreadable) = &mut self.unreadable {
            unreadable.body = None;
        }
    }
}
