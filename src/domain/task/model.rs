//! The fields of a task, and what can be read from them.

use super::history::History;
use crate::domain::callback::Arrival;
use crate::domain::conflict::{ConflictKind, Conflicts, Recheck};
use crate::domain::context::Context;
use crate::domain::decision::Resolution;
use crate::domain::fingerprint::Fingerprint;
use crate::domain::ids::TaskId;
use crate::domain::ids::{ClientName, ConflictId};
use crate::domain::named::named;

use crate::domain::observation::{Observation, State, Via};
use crate::domain::policy::Rules;
use crate::domain::registration::Registration;
use crate::domain::snapshot::{Progress, TaskSnapshot};
use crate::domain::time::Time;
use smol_str::SmolStr;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub status: RegistrationStatus,
    /// Until the task is registered or adopted, only its `kind` can be set.
    pub registration: Registration,
    /// Whether the provider has reported it as running.
    pub running: bool,
    /// The source's word for the open state.
    pub provider_status: Option<SmolStr>,
    /// The latest progress, with the hash of its details. It is kept only if some client wants it.
    pub progress: Option<(Progress, Fingerprint)>,
    pub settlement: Option<Settlement>,
    pub deadline: DeadlineState,
    /// How often the task has become `unknown`.
    pub missed_deadlines: u32,
    /// Whether its client has stopped tracking it.
    pub untracked: bool,
    pub poll: PollState,
    /// The number of queries so far, which also names the current lease.
    pub queries: u32,
    /// The number of queries since the gaps between them last began to grow.
    pub backoff_step: u32,
    /// When its queries began to fail, if the last one failed.
    pub failing_since: Option<Time>,
    pub hint: Option<HintState>,
    /// The identities of its first events. Further ones are stored beside the task.
    pub seen: Vec<Fingerprint>,
    pub parked: Vec<Parked>,
    pub conflicts: Conflicts,
    pub history: History,
    pub erasure: Option<Erasure>,
    pub created_at: Time,
    /// When `retention` ends. It is `None` once the task has shrunk.
    pub shrink_at: Option<Time>,
    /// When `remember` ends.
    pub forget_at: Time,
    /// The latest success that has not passed the expectation, without its content. It counts for the order of outcomes.
    pub unsettled_success: Option<Box<Observation>>,
    /// The `timestamp` of its latest `task.settled` or `task.corrected`, where that is not when it settled.
    pub announced_at: Option<Time>,
    /// Another task that its events concern, such as the payment behind a refund.
    pub related_id: Option<TaskId>,
    /// When to repeat a query whose answer may have been out of date.
    pub ask_again_at: Option<Time>,
    pub cancel: Option<Box<Cancel>>,
}

named! {
    /// How far a wish to cancel has come. None of these says how the task ends.
    #[derive(Default)]
    pub enum CancelState {
        #[default]
        Requested = "requested",
        Sent = "sent",
        Refused = "refused",
        Failed = "failed",
    }
}

/// A wish that the provider stop the task.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cancel {
    pub state: CancelState,
    /// What went wrong in the latest call.
    pub error: Option<String>,
    /// A client, an operator, or `system` for a deadline.
    pub by: String,
    pub requested_at: Time,
    pub ended_at: Option<Time>,
    pub attempts: u32,
    /// The next call, or the end of the lease on the current one.
    pub due: Option<Time>,
    pub is_in_flight: bool,
    /// Whether the query that follows the provider's answer has yet to begin.
    pub awaits_query: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RegistrationStatus {
    #[default]
    Unregistered,
    /// The source's `client` got it without asking for it.
    Adopted,
    Registered {
        at: Time,
    },
    /// The details of the registration have expired.
    Shrunk,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settlement {
    pub outcome: Observation,
    pub revision: u32,
    pub result: ResultState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultState {
    /// The notification has been created. A result that is missing can still be filled in.
    Notified,
    /// `task.settled` is held back until this time, while a query fetches the result.
    Awaited { until: Time },
    /// The result has expired or was erased, and must not be filled in again.
    Removed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeadlineState {
    /// The task is unregistered, settled or untracked, and so it is not polled either.
    #[default]
    Inactive,
    Never,
    At(Time),
    /// The deadline has passed, and waits until this time for a last query.
    AwaitingLastQuery {
        until: Time,
    },
    /// The deadline has passed, and waits until this time for the task's cancel to take effect.
    Cancelling {
        until: Time,
    },
    /// The task is `unknown`.
    Missed,
    /// The task is `unknown`, and nobody is to look into it, so it expires like a settled one.
    Dismissed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PollState {
    #[default]
    Idle,
    /// The task is open but had no `query` in the config. An instance that has one looks at it from this time.
    Unconfigured(Time),
    Scheduled(Time),
    Leased {
        until: Time,
    },
}

/// Where the latest hint stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HintState {
    /// The task is not registered. At this time the hint opens an `unknown_task` conflict.
    Parked { flag_at: Time },
    /// It has opened that conflict.
    Flagged,
    /// No query has begun since it came.
    Wanted,
    /// A query has begun since, and has not answered yet.
    Sent,
}

/// A callback that waits for its task to be registered.
#[derive(Clone, Debug, PartialEq)]
pub struct Parked {
    /// The callback as the kind that it suggests reads it.
    pub observation: Observation,
    pub body: ParkedBody,
    /// Callbacks of one group say the same to every kind, so only one of them is held.
    pub group: Fingerprint,
    /// When it opens an `unknown_task` conflict. This is `None` for an open state, and once it has done so.
    pub flag_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ParkedBody {
    /// Every kind reads it as `observation`.
    Unambiguous,
    /// It fits several kinds, and is read again once the task's kind is known.
    Stored(Box<Arrival>),
    /// Format 1 stored no body, but one reading for each kind. This one is for all kinds but those named.
    ExceptKinds(KindList),
    /// It is for this kind alone: a reading from format 1, or a callback of a source whose kinds share ids.
    OnlyKind(String),
    /// A note from format 1 that this kind could not read the body.
    UnreadableAs(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct KindList {
    pub names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Erasure {
    pub at: Time,
    pub by: String,
    pub note: Option<String>,
}

impl DeadlineState {
    /// Whether the task is open and being followed, and so is polled if its source can be.
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Inactive | Self::Missed | Self::Dismissed)
    }
}

impl Task {
    pub fn new(now: Time) -> Self {
        Self { created_at: now, ..Self::default() }
    }

    pub fn outcome(&self) -> Option<&Observation> {
        self.settlement.as_ref().map(|settlement| &settlement.outcome)
    }

    pub fn state(&self) -> State {
        match self.outcome() {
            Some(outcome) => outcome.state,
            None if matches!(self.deadline, DeadlineState::Missed | DeadlineState::Dismissed) => {
                State::Unknown
            }
            None if self.running => State::Running,
            None => State::Pending,
        }
    }

    /// The state that callers are told, which is `None` while the task is not registered.
    pub fn visible_state(&self) -> Option<State> {
        self.client().map(|_| self.state())
    }

    pub fn revision(&self) -> u32 {
        self.settlement.as_ref().map_or(0, |settlement| settlement.revision)
    }

    /// An event that was parked settles its task only at the registration.
    pub fn settled_at(&self) -> Option<Time> {
        self.outcome().map(|outcome| outcome.at.max(self.created_at))
    }

    pub fn client(&self) -> Option<&ClientName> {
        (self.status != RegistrationStatus::Unregistered).then_some(&self.registration.client)
    }

    pub fn kind(&self) -> Option<&str> {
        self.registration.kind.as_deref()
    }

    /// Whether it appears in the list of tasks.
    pub fn is_listed(&self) -> bool {
        matches!(self.status, RegistrationStatus::Adopted | RegistrationStatus::Registered { .. })
    }

    /// Whether a `?wait=` on this task is over. It ends when `task.settled` does, so that it has the result.
    pub fn ends_wait(&self) -> bool {
        self.settlement.is_some() && self.result_awaited_until().is_none()
    }

    /// This is `None` while the task is not registered.
    pub fn snapshot(&self) -> Option<TaskSnapshot> {
        let Registration { owner, request_id, reference, kind, metadata, .. } = self.registration.clone();
        let outcome = self.outcome();
        Some(TaskSnapshot {
            client: self.client()?.clone(),
            kind,
            owner,
            request_id,
            reference,
            metadata,
            state: self.state(),
            provider_status: outcome
                .map_or(&self.provider_status, |outcome| &outcome.provider_status)
                .clone(),
            result: outcome.and_then(|outcome| outcome.result),
            error: outcome.and_then(|outcome| outcome.error),
            progress: self.progress.map(|(progress, _)| progress),
            revision: self.revision(),
            settled_by: outcome.map(|outcome| outcome.via),
            created_at: self.created_at,
            settled_at: self.settled_at(),
            open_conflicts: self.conflicts.open().map(|conflict| conflict.id).collect(),
            tracked: !self.untracked,
            occurred_at: outcome.and_then(|outcome| outcome.timing.occurred_at),
            reported_by: outcome
                .filter(|outcome| outcome.via == Via::Query)
                .and_then(|outcome| outcome.reported_by.clone()),
            related_id: self.related_id.clone(),
        })
    }

    /// Whether nothing has happened to it yet, so that there is nothing to store.
    pub(in crate::domain) fn is_blank(&self) -> bool {
        self.client().is_none() && self.shrink_at.is_none()
    }

    pub(in crate::domain) fn remove_content(&mut self) {
        self.registration.remove_content();
        if let Some((progress, _)) = &mut self.progress {
            progress.remove_content();
        }
        if let Some(settlement) = &mut self.settlement {
            settlement.outcome.remove_content();
            if settlement.result == ResultState::Notified {
                settlement.result = ResultState::Removed;
            }
        }
        for parked in &mut self.parked {
            parked.observation.remove_content();
            if let ParkedBody::Stored(arrival) = &mut parked.body {
                arrival.remove_content();
            }
        }
    }

    pub(super) fn rules<'a>(&self, cx: &Context<'a>) -> &'a Rules {
        cx.policy.rules(self.kind())
    }

    pub(super) fn result_awaited_until(&self) -> Option<Time> {
        match self.settlement.as_ref()?.result {
            ResultState::Awaited { until } => Some(until),
            ResultState::Notified | ResultState::Removed => None,
        }
    }

    /// Notes a change. `retention` and `remember` count from the last one.
    pub(in crate::domain) fn touch(&mut self, cx: &Context) {
        self.shrink_at = Some(cx.now + cx.policy.retention);
        self.forget_at = cx.now + cx.policy.remember;
    }

    pub(in crate::domain) fn close(&mut self, id: ConflictId, resolution: Resolution) {
        self.conflicts.close(id, resolution, self.settlement.as_ref().map(|settlement| &settlement.outcome));
    }

    /// Ends the deadline and the routine queries. `why` closes an open `deadline` conflict.
    pub(super) fn end_deadline(&mut self, state: DeadlineState, why: &str, cx: &Context) {
        self.deadline = state;
        self.conflicts.close_answered(ConflictKind::Deadline, why, cx.now);
        self.drop_needless_query();
    }

    /// Asks for a query at once. If one is under way, the next follows when that one ends.
    pub(super) fn query_now(&mut self, cx: &Context) {
        self.backoff_step = 0;
        if !matches!(self.poll, PollState::Leased { .. }) {
            self.poll = PollState::Scheduled(cx.now);
        }
    }

    /// Whether a query is wanted for something other than the routine polling of an open task.
    pub(super) fn wants_urgent_query(&self) -> bool {
        matches!(self.deadline, DeadlineState::AwaitingLastQuery { .. })
            || self.result_awaited_until().is_some()
            || self.hint_awaits_query()
            || self.ask_again_at.is_some()
            || self.cancel_awaits_query()
            || self.conflicts.open().any(|conflict| conflict.recheck != Recheck::None)
    }

    pub(super) fn cancel_awaits_query(&self) -> bool {
        self.cancel.as_ref().is_some_and(|cancel| cancel.awaits_query)
    }

    pub(super) fn hint_awaits_query(&self) -> bool {
        matches!(self.hint, Some(HintState::Wanted | HintState::Sent))
    }

    pub(super) fn hint_flag_at(&self) -> Option<Time> {
        if let Some(HintState::Parked { flag_at }) = self.hint { Some(flag_at) } else { None }
    }

    pub(super) fn wants_query(&self) -> bool {
        self.deadline.is_active() || self.wants_urgent_query()
    }

    pub(super) fn drop_needless_query(&mut self) {
        if !self.wants_query() {
            self.poll = PollState::Idle;
        }
    }
}
