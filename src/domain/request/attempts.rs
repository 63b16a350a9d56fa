//! When a request is sent or looked up, and what each answer proves.

use std::time::Duration;

use serde::Serialize;

use super::{Request, RequestState, Round};
use crate::domain::conflict::Resolution;
use crate::domain::notification::LEASE_MARGIN;
use crate::domain::retry::backoff;
use crate::domain::{Attempt, ConflictKind, Context, End, Hasher, Json, Payload, Refusal, Step, Time};

/// Attempts whose details are kept: the latest ones.
const MAX_RECORDED: usize = 32;
/// How late an attempt that was due within the budget may still be made.
const LATENESS: Duration = Duration::from_secs(1);
const LOOKUP_GAP: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(600));

/// What a worker is to do for a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    /// Send it. The time names the lease.
    Submit(Time),
    Lookup,
    /// Finish the claim on this task.
    Bind(String),
}

/// What came back from a submission.
#[derive(Clone, Debug)]
pub struct Answer {
    pub attempt: Attempt,
    /// From a complete 2xx answer.
    pub task_id: Option<String>,
    /// The body of a complete refusal.
    pub body: Option<Json>,
    pub retry_after: Option<Duration>,
}

impl Request {
    /// Leases the work that is due, if any is. No call is leased unless the provider `may_be_called`.
    pub fn begin(&mut self, may_be_called: bool, cx: &mut Context) -> Option<Work> {
        if self.due().is_none_or(|due| due > cx.now) {
            return None;
        }
        if let Some(claim) = &mut self.claim {
            claim.due = cx.now + super::CLAIM_WAIT;
            return Some(Work::Bind(claim.task_id.clone()));
        }
        if let Some(at) = self.round.in_flight {
            // Its instance died, so the attempt may have arrived.
            let attempt = Attempt { at, status: None, end: End::Timeout };
            self.end_attempt(at, Answer { attempt, task_id: None, body: None, retry_after: None }, cx);
            return None;
        }
        let Some(submitting) = cx.policy.submitting else {
            self.round.due = None;
            if self.state == RequestState::Submitting {
                self.give_up("the source no longer has a `submit` table", None, cx);
            }
            return None;
        };
        if self.state == RequestState::Unknown {
            self.round.lookups = self.round.lookups.saturating_add(1);
            self.schedule_lookup(cx);
            return (may_be_called && submitting.lookup).then_some(Work::Lookup);
        }
        if self.round.doubtful && !submitting.keyed {
            self.give_up("an attempt may have arrived, and the provider takes no idempotency key", None, cx);
            return None;
        }
        // After a long outage the provider may have forgotten the key.
        if self.round.made > 0 && cx.now > self.round.started + submitting.retry.budget + LATENESS {
            self.retry_at(None, cx);
            return None;
        }
        if !may_be_called {
            let next = submitting.retry.next(self.round.made, self.round.started, cx.now, None, cx.jitter);
            self.retry_at(next, cx);
            return None;
        }
        self.round.made = self.round.made.saturating_add(1);
        self.round.in_flight = Some(cx.now);
        self.round.due = Some(cx.now + submitting.timeout + LEASE_MARGIN);
        Some(Work::Submit(cx.now))
    }

    /// Records an attempt. A task id counts even from one whose lease has passed.
    pub fn end_attempt(&mut self, lease: Time, answer: Answer, cx: &mut Context) {
        let current = self.round.in_flight.take_if(|began| *began == lease).is_some();
        if current {
            if self.attempts.len() >= MAX_RECORDED {
                self.attempts.remove(0);
            }
            self.attempts.push(answer.attempt);
            self.round.due = None;
        }
        if let Some(task_id) = &answer.task_id {
            self.claim(task_id, None, Resolution::auto("the provider's answer named the task", cx.now), cx);
        }
        if !current || self.state != RequestState::Submitting {
            return;
        }
        let Attempt { status, end, .. } = answer.attempt;
        let refusal = status.filter(|status| end == End::Complete && is_definite_refusal(*status));
        self.round.doubtful |= refusal.is_none() && end != End::NotConnected;
        match (refusal, cx.policy.submitting) {
            _ if self.claim.is_some() => {}
            (Some(status), _) => self.give_up(&format!("the provider answered {status}"), answer.body, cx),
            (None, Some(submitting)) if submitting.keyed || !self.round.doubtful => {
                let Round { made, started, .. } = self.round;
                self.retry_at(
                    submitting.retry.next(made, started, cx.now, answer.retry_after, cx.jitter),
                    cx,
                );
            }
            (None, _) => self.give_up("an attempt may have arrived, and cannot be repeated safely", None, cx),
        }
    }

    /// Starts a new round under the same key.
    pub fn retry(&mut self, cx: &mut Context) -> Step<()> {
        let keyed = cx.policy.submitting.is_some_and(|submitting| submitting.keyed);
        match self.state {
            RequestState::Submitting => return Ok(()),
            RequestState::Rejected => {}
            RequestState::Unknown if keyed => {}
            RequestState::Unknown => {
                let why = "the task may exist, and the provider takes no idempotency key to tell";
                return Err(Refusal::NotRetryable(why).into());
            }
            RequestState::Accepted => {
                return Err(Refusal::NotRetryable("the request already has its task").into());
            }
        }
        self.round =
            Round { started: cx.now, due: Some(cx.now), doubtful: self.round.doubtful, ..Round::default() };
        self.error = None;
        self.move_to(RequestState::Submitting, cx);
        Ok(())
    }

    /// Ends the round early. An attempt under way is still heard out.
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
            _ if self.round.stopped => self.give_up("the client ended the attempts", None, cx),
            Some(_) => self.round.due = next,
            None if self.round.doubtful => {
                self.give_up("the attempts ran out without a clear answer", None, cx)
            }
            None => self.give_up("no attempt got a connection", None, cx),
        }
    }

    /// Ends a round without a task: `rejected` only if it is certain that there is none.
    pub(super) fn give_up(&mut self, message: &str, body: Option<Json>, cx: &mut Context) {
        #[derive(Serialize)]
        struct Error<'a> {
            message: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            body: Option<Json>,
        }
        self.error = Some(Payload::Inline(Json::of(&Error { message, body })));
        self.round.due = None;
        if !self.round.doubtful {
            return self.move_to(RequestState::Rejected, cx);
        }
        let open = self.conflicts.open().find(|conflict| conflict.kind == ConflictKind::UnknownRequest);
        let fresh = || Hasher::default().part(self.revision.to_be_bytes()).print();
        let subject = open.map_or_else(fresh, |conflict| conflict.subject);
        self.conflicts.raise(ConflictKind::UnknownRequest, subject, None, cx);
        self.schedule_lookup(cx);
        self.move_to(RequestState::Unknown, cx);
    }

    fn schedule_lookup(&mut self, cx: &Context) {
        let deadline =
            self.registration.deadline.unwrap_or(cx.policy.rules(self.registration.kind.as_deref()).deadline);
        let end = deadline.starting(self.round.started).unwrap_or(Time::MAX);
        let next = match self.round.lookups {
            0 => cx.now,
            made => (cx.now + backoff(LOOKUP_GAP.0, LOOKUP_GAP.1, made, cx.jitter)).min(end),
        };
        let wanted = cx.policy.submitting.is_some_and(|submitting| submitting.lookup) && cx.now < end;
        self.round.due = wanted.then_some(next);
    }
}

/// A timeout, a clash with an attempt in progress and a rate limit all leave the outcome open.
fn is_definite_refusal(status: u16) -> bool {
    (400..500).contains(&status) && !matches!(status, 408 | 409 | 429)
}
