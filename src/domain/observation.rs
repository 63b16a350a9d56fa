//! One report of a task's state, and what can come of it.

use super::fingerprint::{Fingerprint, Hasher};
use super::ids::ClientName;
use super::ids::EventId;
use super::ids::TaskId;
use super::named::{Named, named};
use super::payload::Payload;
use super::time::Time;
use crate::json::{Nulls, Pointer, Value};
use smol_str::SmolStr;

named! {
    /// Where a task stands. `succeeded`, `failed` and `canceled` are terminal.
    pub enum State {
        Pending = "pending",
        Running = "running",
        Unknown = "unknown",
        Succeeded = "succeeded",
        Failed = "failed",
        Canceled = "canceled",
    }
}

impl State {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Canceled)
    }
}

named! {
    /// The way by which an observation arrived.
    pub enum Via {
        Callback = "callback",
        Query = "query",
        Operator = "operator",
    }
}

named! {
    /// What became of a callback, or of the answer to a query.
    pub enum Outcome {
        Duplicate = "duplicate",
        Parked = "parked",
        Progress = "progress",
        Applied = "applied",
        Stale = "stale",
        AlreadySettled = "already_settled",
        Conflict = "conflict",
        Superseded = "superseded",
        Forwarded = "forwarded",
        Ignored = "ignored",
        Unreadable = "unreadable",
        NotOwner = "not_owner",
        UnknownTask = "unknown_task",
        Queried = "queried",
        /// A stored callback was run again, and its items are now stored one by one.
        Batch = "batch",
    }
}

/// The evidence of when an outcome was true. It also covers the later observations that agreed with it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    /// The provider's time of the latest event that reported it.
    pub occurred_at: Option<Time>,
    /// When the latest of settlehook's own queries that found it began.
    pub queried_at: Option<Time>,
    /// When the latest agreeing observation was stored.
    pub repeated_at: Option<Time>,
    /// When the latest observation without a provider's time was stored, if others had such a time.
    pub untimed_at: Option<Time>,
    /// Whether only the answer to the task's submission has reported it. That is earlier than everything else.
    pub is_of_submission: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub state: State,
    /// The source's own word for the state.
    pub provider_status: Option<SmolStr>,
    pub result: Option<Payload>,
    pub error: Option<Payload>,
    /// A hash of the state and of the compared parts of the result.
    pub content: Fingerprint,
    /// For an open state, a hash of the whole result and error, by which progress is noticed.
    pub details: Fingerprint,
    pub via: Via,
    /// Only callbacks have one.
    pub event_id: Option<EventId>,
    pub owner: Option<String>,
    /// This is set when the observation meets its task.
    pub at: Time,
    pub timing: Timing,
    /// The client that reported it, after a query of its own.
    pub reported_by: Option<ClientName>,
    /// Another task that the event concerns. A registered task takes this over.
    pub related_id: Option<TaskId>,
}

impl Observation {
    /// The result and the error each come with the payload that they will be stored as.
    pub fn new(
        via: Via,
        state: State,
        result: Option<(Value, Payload)>,
        error: Option<(Value, Payload)>,
        compare: &[Pointer],
    ) -> Self {
        let (result_value, result) = result.unzip();
        let (error_value, error) = error.unzip();
        let mut content = Hasher::default().text(state.name());
        for pointer in compare {
            if let Some(part) = result_value.and_then(|result| result.find(pointer)) {
                content = content.text(pointer.text()).json(part, Nulls::AreAbsent);
            }
        }
        let mut details = Fingerprint::default();
        if !state.is_terminal() && (result.is_some() || error.is_some()) {
            let values = [result_value, error_value].map(|value| value.unwrap_or(Value::NULL));
            details =
                Hasher::default().json(values[0], Nulls::Count).json(values[1], Nulls::Count).fingerprint();
        }
        Self {
            state,
            provider_status: None,
            result,
            error,
            content: content.fingerprint(),
            details,
            via,
            event_id: None,
            owner: None,
            at: Time::default(),
            timing: Timing::default(),
            reported_by: None,
            related_id: None,
        }
    }

    /// A hash of the content together with the owner, for conflicts in which the owner matters.
    pub(super) fn owned_content(&self) -> Fingerprint {
        Hasher::default().optional(self.owner.as_deref()).part(self.content.0).fingerprint()
    }

    pub(super) fn remove_content(&mut self) {
        self.result = None;
        self.error = None;
    }
}
