//! When a request is sent or looked up, and what each answer proves.

use crate::domain::observation::Observation;
use std::time::Duration;

use super::claim::CLAIM_WAIT;
use super::model::{Request, Round};
use crate::domain::context::Context;
use crate::domain::ids::TaskId;
use crate::domain::payload::Payload;
use crate::domain::policy::Submitting;
use crate::domain::refusal::Refusal;
use crate::domain::retry::{Attempt, End, LEASE_MARGIN};
use crate::domain::snapshot::{RequestError, RequestState};
use crate::domain::time::Time;

/// The details of this many attempts are kept, the latest ones.
const MAX_RECORDED: usize = 32;
/// An attempt that was due within the budget may still be made this much later.
const LATENESS: Duration = Duration::from_secs(1);

const UNCONFIGURED_GAP: Duration = Duration::from_secs(10);

/// What a worker is to do for a request.
#[derive(Clone, Debug, PartialEq)]
pub enum RequestWork {
    /// Send it. The time names the lease.
    Submit(Time),
    Lookup,
    /// Finish the claim that someone else has left.
    FinishClaim,
}

/// Whether the provider's circuit breaker lets a call through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProviderCalls {
    Allowed,
    Blocked,
}

/// What came back from a submission.
#[derive(Clone, Debug)]
pub struct SubmissionAnswer {
    pub attempt: Attempt,
    /// The task that a complete answer names as created.
    pub task_id: Option<TaskId>,
    /// The parts of the answer that the request's client gets.
    pub for_client: Option<Payload>,
    /// What the answer says of the task's state, where that is read.
    pub observation: Option<Box<Observation>>,
    /// Why there is no task id, and the body of a complete answer.
    pub cause: String,
    pub body: Option<Payload>,
    pub retry_after: Option<Duration>,
    /// Whether the provider turned the call away because of a rate limit.
    pub is_rate_limited: bool,
}

impl SubmissionAnswer {
    /// An answer that has only a status, or not even that.
    pub fn bare(attempt: Attempt, cause: &str) -> Self {
        Self {
            attempt,
            task_id: None,
            for_client: None,
            observation: None,
            cause: cause.into(),
            body: None,
            retry_after: None,
            is_rate_limited: false,
        }
    }

    /// A timeout and a clash with an attempt in progress both leave the outcome open.
    fn is_refusal(&self) -> bool {
        let is_definite = |status| (400..500).contains(&status) && !matches!(status, 408 | 409);
        self.attempt.end == End::Complete && self.attempt.status.is_some_and(is_definite)
    }
}

impl Request {
    /// Leases the work that is due, if any is. An instance whose config has no `submit` leaves the request
    /// to one that has.
    pub fn begin_work(&mut self, calls: ProviderCalls, cx: &mut Context) -> Option<RequestWork> {
        if !cx.policy.is_submitted_to() || self.due().is_none_or(|due| due > cx.now) {
            return None;
        }
        if let Some(claim) = &mut self.claim {
            claim.due = cx.now + CLAIM_WAIT;
            return Some(RequestWork::FinishClaim);
        }
        if let Some(at) = self.round.in_flight {
            // The instance that held the lease has stopped, so its attempt may have arrived.
            let attempt = Attempt { at, status: None, end: End::Timeout };
            self.end_attempt(
                at,
                SubmissionAnswer::bare(attempt, "the instance that sent it stopped before the answer"),
                cx,
            );
            return None;
        }
        let Some(submitting) = self.submitting(cx) else {
            // Another instance may have a `submit` for this kind, so the request is only put aside.
            self.round.due = Some(cx.now + UNCONFIGURED_GAP);
            return None;
        };
        if self.state == RequestState::Unknown {
            self.round.lookups = self.round.lookups.saturating_add(1);
            self.schedule_lookup(cx);
            return (calls == ProviderCalls::Allowed && submitting.has_lookup).then_some(RequestWork::Lookup);
        }
        if let Err(why) = self.check_repeatable(submitting, cx.now) {
            self.give_up(why, cx);
            return None;
        }
        if self.round.attempts > 0 && cx.now > self.round.started + submitting.retry.budget + LATENESS {
            self.retry_at(None, cx);
            return None;
        }
        if calls == ProviderCalls::Blocked {
            let next =
                submitting.retry.next(self.round.attempts, self.round.started, cx.now, None, cx.jitter);
            let why =
                || RequestError { message: "the provider's circuit breaker is open".into(), body: None };
            self.round.last_failure.get_or_insert_with(why);
            self.retry_at(next, cx);
            return None;
        }
        self.round.attempts = self.round.attempts.saturating_add(1);
        self.round.lacked_key = submitting.key_lifetime.is_none();
        self.round.in_flight = Some(cx.now);
        self.round.due = Some(cx.now + submitting.timeout + LEASE_MARGIN);
        Some(RequestWork::Submit(cx.now))
    }

    /// Records an attempt. A task id counts even if the attempt's lease has run out.
    pub fn end_attempt(&mut self, lease: Time, answer: SubmissionAnswer, cx: &mut Context) {
        let is_current = self.round.in_flight.take_if(|began| *began == lease).is_some();
        if is_current {
            if self.attempts.len() >= MAX_RECORDED {
                self.attempts.remove(0);
            }
            self.attempts.push(answer.attempt);
            self.round.due = None;
        }
        if let Some(task_id) = &answer.task_id {
            self.claim_by_answer(task_id, answer.for_client, answer.observation.clone(), cx);
        }
        if !is_current || self.state != RequestState::Submitting {
            return;
        }
        let is_refusal = answer.is_refusal();
        if !is_refusal && answer.attempt.end != End::NotConnected {
            self.round.doubtful_since.get_or_insert(lease);
        }
        if self.claim.is_some() {
            return;
        }
        self.round.last_failure = Some(RequestError { message: answer.cause, body: answer.body });
        let Some(submitting) = self.submitting(cx) else {
            return self.give_up("the source has no `submit` any more", cx);
        };
        match self.check_repeatable(submitting, cx.now) {
            _ if is_refusal && !answer.is_rate_limited => {
                self.give_up(if self.is_doubtful() { "an earlier attempt may have arrived" } else { "" }, cx);
            }
            Err(why) => self.give_up(why, cx),
            Ok(()) => {
                let Round { attempts, started, .. } = self.round;
                self.retry_at(
                    submitting.retry.next(attempts, started, cx.now, answer.retry_after, cx.jitter),
                    cx,
                );
            }
        }
    }

    /// Refuses another attempt if that could create a second task.
    fn check_repeatable(&self, submitting: Submitting, now: Time) -> Result<(), &'static str> {
        let Some(since) = self.round.doubtful_since else { return Ok(()) };
        let Some(lifetime) = submitting.key_lifetime.filter(|_| !self.round.lacked_key) else {
            return Err(
                "an attempt may have arrived, and cannot be repeated safely without an idempotency key",
            );
        };
        // The key has to be known still when the attempt arrives.
        if now + submitting.timeout.min(lifetime / 10) >= since + lifetime {
            return Err("an attempt may have arrived, and its idempotency key has passed its `key_lifetime`");
        }
        Ok(())
    }

    /// Starts a new round under the same idempotency key.
    pub fn retry(&mut self, cx: &mut Context) -> Result<(), Refusal> {
        match (self.state, self.submitting(cx)) {
            (RequestState::Submitting, _) => return Ok(()),
            (RequestState::Accepted, _) => {
                return Err(Refusal::NotRetryable("the request already has its task"));
            }
            _ if self.erasure.is_some() => {
                return Err(Refusal::NotRetryable("its `params` have been erased"));
            }
            (RequestState::Rejected, _) => {}
            (RequestState::Unknown, Some(submitting)) => {
                self.check_repeatable(submitting, cx.now).map_err(Refusal::NotRetryable)?;
            }
            (RequestState::Unknown, None) => {
                return Err(Refusal::NotRetryable("the source has no `submit` any more"));
            }
        }
        let Round { doubtful_since, lacked_key, .. } = self.round;
        self.round =
            Round { started: cx.now, due: Some(cx.now), doubtful_since, lacked_key, ..Round::default() };
        self.error = None;
        self.move_to(RequestState::Submitting, cx);
        Ok(())
    }

    /// Ends the round early. The answer to an attempt that is under way still counts.
    pub fn stop(&mut self, cx: &mut Context) {
        if self.state == RequestState::Submitting {
            self.round.stopped = true;
            if self.round.in_flight.is_none() && self.claim.is_none() {
                self.retry_at(None, cx);
            }
        }
    }

    fn retry_at(&mut self, next: Option<Time>, cx: &mut Context) {
        match next {
            _ if self.round.stopped => self.give_up("the client ended the attempts", cx),
            Some(_) => self.round.due = next,
            None if self.is_doubtful() => self.give_up("the attempts ran out without a clear answer", cx),
            None if self.attempts.last().is_some_and(|last| last.status.is_some()) => {
                self.give_up("the provider's rate limit outlasts the attempts or the budget of `retry`", cx);
            }
            None => self.give_up("no attempt got a connection", cx),
        }
    }
}
