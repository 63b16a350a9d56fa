//! The fields of a request, and its changes of state.

use crate::domain::observation::Observation;
use crate::domain::policy::Submitting;
use std::time::Duration;

use super::fingerprint::RequestFingerprint;
use crate::domain::conflict::{ConflictKind, Conflicts};
use crate::domain::context::Context;
use crate::domain::decision::Resolution;
use crate::domain::fingerprint::Hasher;
use crate::domain::ids::{ClientName, RequestId, TaskId};
use crate::domain::message::{Content, DomainEvent, NotificationIdentity, Topic};
use crate::domain::payload::Payload;
use crate::domain::refusal::Refusal;
use crate::domain::registration::Registration;
use crate::domain::retry::{Attempt, backoff};
use crate::domain::snapshot::{RequestError, RequestSnapshot, RequestState};
use crate::domain::task::Erasure;
use crate::domain::time::Time;

const FIRST_LOOKUP_GAP: Duration = Duration::from_secs(1);
const LONGEST_LOOKUP_GAP: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub id: RequestId,
    /// How the task is to be registered.
    pub registration: Registration,
    /// These are dropped once the task is known.
    pub params: Option<Payload>,
    pub fingerprint: RequestFingerprint,
    pub state: RequestState,
    /// This rises with each change of state.
    pub revision: u32,
    pub task_id: Option<TaskId>,
    pub claim: Option<Claim>,
    pub error: Option<RequestError>,
    pub attempts: Vec<Attempt>,
    pub round: Round,
    pub conflicts: Conflicts,
    pub created_at: Time,
    /// When it expires, unless it has a task that is still remembered then.
    pub review_at: Time,
    /// Its idempotency key, where that is not its id. A change of config does not change it.
    pub key: Option<String>,
    /// The random part of the token in its callback URL. A request from format 1 has none.
    pub callback_secret: Option<[u8; 16]>,
    pub answer: Option<StoredAnswer>,
    /// Whether the lookup index has its `reference`. It does until there is a task, unless 0.2.0 stored the request.
    pub is_found_by_reference: bool,
    /// This is set only for a request without a task.
    pub erasure: Option<Erasure>,
    /// Whether its kind had a `submit` of its own. A config without that must not send it to the source's URL.
    pub has_own_submit: bool,
}

/// The parts of the provider's answer that only the request's client may see. They can hold secrets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoredAnswer {
    pub fields: Payload,
    /// They are dropped when the task settles, and at this time at the latest.
    pub expires_at: Time,
}

/// A task id that has yet to be registered.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub task_id: TaskId,
    /// When a worker takes over from whoever made the claim.
    pub due: Time,
    /// What closes the `unknown_request` conflict if the claim holds.
    pub resolution: Resolution,
    /// What the provider's answer said of the task's state.
    pub observation: Option<Box<Observation>>,
}

/// One run of attempts under the retry policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Round {
    pub started: Time,
    pub attempts: u32,
    /// When the first attempt began that may have created the task, in this round or an earlier one.
    pub doubtful_since: Option<Time>,
    /// Whether that attempt, or else the latest one, went without an idempotency key.
    pub lacked_key: bool,
    /// What went wrong in the latest attempt.
    pub last_failure: Option<RequestError>,
    /// Whether the client has asked for no further attempt.
    pub stopped: bool,
    /// The next attempt or lookup, or the end of the lease on the current one.
    pub due: Option<Time>,
    /// When the attempt under way began.
    pub in_flight: Option<Time>,
    pub lookups: u32,
}

impl Request {
    pub fn new(
        id: RequestId,
        params: Option<Payload>,
        registration: Registration,
        fingerprint: RequestFingerprint,
        now: Time,
    ) -> Self {
        Self {
            id,
            registration,
            params,
            fingerprint,
            state: RequestState::Submitting,
            revision: 0,
            task_id: None,
            claim: None,
            error: None,
            attempts: Vec::new(),
            round: Round { started: now, due: Some(now), ..Round::default() },
            conflicts: Conflicts::default(),
            created_at: now,
            review_at: now,
            key: None,
            callback_secret: None,
            answer: None,
            is_found_by_reference: false,
            erasure: None,
            has_own_submit: false,
        }
    }

    /// Checks that a request under the same id is the same request.
    pub fn check_repeat(&self, client: &ClientName, fingerprint: &RequestFingerprint) -> Result<(), Refusal> {
        if self.registration.client != *client {
            return Err(Refusal::Taken("this request belongs to another client"));
        }
        let differing = self.fingerprint.differing(fingerprint);
        if differing.is_empty() { Ok(()) } else { Err(Refusal::ParametersDiffer(differing)) }
    }

    /// Whether a `?wait=` on this request is over.
    pub fn ends_wait(&self) -> bool {
        let awaits_answer = self.round.in_flight.is_some() && self.round.due.is_some();
        self.state != RequestState::Submitting
            && !(self.state == RequestState::Accepted && (awaits_answer || self.claim.is_some()))
    }

    /// The task that it has, or that it is being bound to.
    pub fn named_task_id(&self) -> Option<&TaskId> {
        self.task_id.as_ref().or(self.claim.as_ref().map(|claim| &claim.task_id))
    }

    /// Drops the answer, if it is about that task.
    pub fn drop_answer_of(&mut self, task_id: Option<&TaskId>) {
        if self.named_task_id() == task_id {
            self.answer = None;
        }
    }

    pub(super) fn submitting(&self, cx: &Context) -> Option<Submitting> {
        let kind = self.registration.kind.as_deref();
        if self.has_own_submit { cx.policy.own_submitting(kind) } else { cx.policy.submitting(kind) }
    }

    pub fn snapshot(&self) -> RequestSnapshot {
        RequestSnapshot {
            id: self.id.clone(),
            client: self.registration.client.clone(),
            state: self.state,
            revision: self.revision,
            task_id: self.task_id.clone(),
            error: self.error.clone(),
            reference: self.registration.reference.clone(),
            metadata: self.registration.metadata,
            attempts: self.attempts.clone(),
        }
    }

    /// When a worker next has something to do.
    pub fn due(&self) -> Option<Time> {
        self.claim.as_ref().map(|claim| claim.due).or(self.round.due)
    }

    /// When it may expire. This is `None` while something still needs it.
    pub fn expires_at(&self) -> Option<Time> {
        let is_idle = self.state != RequestState::Submitting && self.due().is_none();
        (is_idle && !self.conflicts.any_open()).then_some(self.review_at)
    }

    /// Keeps the request until just after its task can be forgotten, so that the task's timer goes first.
    pub fn keep_until(&mut self, task_kept_until: Time, now: Time) {
        self.review_at = task_kept_until.max(now) + Duration::from_secs(1);
    }

    pub(in crate::domain) fn remove_content(&mut self) {
        self.registration.remove_content();
        self.answer = None;
        self.claim.iter_mut().for_each(|claim| claim.observation = None);
        self.params = None;
        self.error = None;
        self.round.last_failure = None;
    }

    /// Whether an attempt may have created the task.
    pub(super) fn is_doubtful(&self) -> bool {
        self.round.doubtful_since.is_some()
    }

    /// Ends a round without a task. The request is `rejected` only if it is certain that there is none.
    /// Its error says `why`, and then what went wrong in the last attempt.
    pub(super) fn give_up(&mut self, why: &str, cx: &mut Context) {
        self.error = Some(match self.round.last_failure.take() {
            Some(failure) if why.is_empty() => failure,
            Some(RequestError { message, body }) => {
                RequestError { message: format!("{why}: {message}"), body }
            }
            None => RequestError { message: why.into(), body: None },
        });
        self.round.due = None;
        if !self.is_doubtful() {
            return self.move_to(RequestState::Rejected, cx);
        }
        let open = self.conflicts.open().find(|conflict| conflict.kind == ConflictKind::UnknownRequest);
        let cause = open.map_or_else(
            || Hasher::default().part(self.revision.to_be_bytes()).fingerprint(),
            |open| open.cause,
        );
        self.conflicts.raise(ConflictKind::UnknownRequest, cause, None, cx.now);
        self.schedule_lookup(cx);
        self.move_to(RequestState::Unknown, cx);
    }

    /// Lookups go on until the deadline that the task would have had.
    pub(super) fn schedule_lookup(&mut self, cx: &Context) {
        let default = cx.policy.rules(self.registration.kind.as_deref()).deadline;
        let end =
            self.registration.deadline.unwrap_or(default).starting(self.round.started).unwrap_or(Time::MAX);
        let next = match self.round.lookups {
            0 => cx.now,
            made => (cx.now + backoff(FIRST_LOOKUP_GAP, LONGEST_LOOKUP_GAP, made, cx.jitter)).min(end),
        };
        let is_wanted = self.submitting(cx).is_some_and(|submitting| submitting.has_lookup) && cx.now < end;
        self.round.due = is_wanted.then_some(next);
    }

    pub(super) fn move_to(&mut self, state: RequestState, cx: &mut Context) {
        self.state = state;
        self.is_found_by_reference &= state != RequestState::Accepted;
        self.revision = self.revision.saturating_add(1);
        self.review_at = cx.now + cx.policy.retention;
        let topic = match state {
            RequestState::Rejected => Topic::RequestRejected,
            RequestState::Unknown => Topic::RequestUnknown,
            RequestState::Submitting | RequestState::Accepted => return,
        };
        let identity =
            Hasher::default().part(self.revision.to_be_bytes()).part(self.created_at.millis().to_be_bytes());
        let content = Content::Request(self.snapshot().into());
        cx.emit(DomainEvent { topic, at: cx.now, content, identity: NotificationIdentity(identity) });
    }
}
