//! A wish to cancel a task, and the calls that tell its provider.
//!
//! Cancelling never settles a task, which may have succeeded meanwhile. Only a query or a callback does.

use std::time::Duration;

use super::model::{Cancel, CancelState, DeadlineState, Task};
use crate::domain::context::Context;
use crate::domain::observation::State;
use crate::domain::refusal::Refusal;
use crate::domain::retry::LEASE_MARGIN;
use crate::domain::time::Time;

/// A task that is cancelled at its deadline has this long to end, before it becomes `unknown`.
const GRACE: Duration = Duration::from_secs(60);
const SETTLED_FIRST: &str = "the task settled first";

/// What came back from a call to cancel.
#[derive(Clone, Debug, PartialEq)]
pub enum CancelAnswer {
    Taken,
    Refused(String),
    /// The call may be made again.
    Unclear {
        why: String,
        retry_after: Option<Duration>,
    },
}

/// The right to make one call. It counts the attempts, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CancelLease(pub u32);

impl Cancel {
    fn new(by: &str, now: Time) -> Box<Self> {
        Box::new(Self { by: by.into(), requested_at: now, due: Some(now), ..Self::default() })
    }

    fn end(&mut self, state: CancelState, error: Option<String>, now: Time) {
        (self.state, self.error, self.ended_at, self.due) = (state, error, Some(now), None);
    }
}

impl Task {
    /// Stores the wish. A repeat changes nothing, and nor does a wish for a task that is `canceled` already.
    pub(in crate::domain) fn request_cancel(&mut self, by: &str, cx: &Context) -> Result<(), Refusal> {
        match self.state() {
            State::Canceled => return Ok(()),
            state if state.is_terminal() => return Err(Refusal::AlreadySettled),
            _ if self.cancel.is_some() => return Ok(()),
            _ => self.rules(cx).cancelling.ok_or(Refusal::NotCancelable)?,
        };
        self.cancel = Some(Cancel::new(by, cx.now));
        self.touch(cx);
        Ok(())
    }

    /// Cancels a task that is still open after its deadline's last query, and says whether the deadline now waits.
    pub(super) fn cancel_at_deadline(&mut self, cx: &Context) -> bool {
        let is_wanted = cx.policy.cancels_at_deadline && self.rules(cx).cancelling.is_some();
        if !is_wanted || matches!(self.deadline, DeadlineState::Cancelling { .. }) {
            return false;
        }
        let has_had_no_effect =
            |cancel: &Cancel| matches!(cancel.state, CancelState::Refused | CancelState::Failed);
        if self.cancel.as_deref().is_none_or(has_had_no_effect) {
            self.cancel = Some(Cancel::new("system", cx.now));
        }
        self.deadline = DeadlineState::Cancelling { until: cx.now + GRACE };
        true
    }

    /// When a worker next has something to do for the wish.
    pub fn next_cancel(&self) -> Option<Time> {
        self.cancel.as_ref()?.due
    }

    /// Leases the call that is due, if one is. An instance whose config has no `cancel` leaves it to one that has.
    pub(in crate::domain) fn begin_cancel(&mut self, cx: &Context) -> Option<CancelLease> {
        let (cancelling, is_settled) = (self.rules(cx).cancelling, self.settlement.is_some());
        let cancel = self.cancel.as_mut().filter(|cancel| cancel.due.is_some_and(|due| due <= cx.now))?;

        match cancelling {
            _ if is_settled => cancel.end(CancelState::Failed, Some(SETTLED_FIRST.into()), cx.now),
            None if !cx.policy.is_cancelable() => {}
            None => cancel.end(
                CancelState::Failed,
                Some("this kind of task has no `cancel` any more".into()),
                cx.now,
            ),
            Some(cancelling) if cancel.attempts < cancelling.retry.attempts => {
                cancel.attempts += 1;
                cancel.is_in_flight = true;
                cancel.due = Some(cx.now + cancelling.timeout + LEASE_MARGIN);
                return Some(CancelLease(cancel.attempts));
            }
            Some(_) => {
                let (lease, why) =
                    (CancelLease(cancel.attempts), "the instance that sent it stopped before the answer");
                self.end_cancel(lease, CancelAnswer::Unclear { why: why.into(), retry_after: None }, cx);
            }
        }
        None
    }

    /// Records a call. Once no further one is made, a query finds out what has become of the task.
    pub(in crate::domain) fn end_cancel(&mut self, lease: CancelLease, answer: CancelAnswer, cx: &Context) {
        let (rules, is_open) = (self.rules(cx), self.settlement.is_none());
        let Some(cancel) =
            self.cancel.as_mut().filter(|cancel| cancel.due.is_some() && cancel.attempts == lease.0)
        else {
            return;
        };
        cancel.is_in_flight = false;
        match answer {
            CancelAnswer::Taken => cancel.end(CancelState::Sent, None, cx.now),
            CancelAnswer::Refused(why) => cancel.end(CancelState::Refused, Some(why), cx.now),
            CancelAnswer::Unclear { why, retry_after } => {
                let retry = rules.cancelling.filter(|_| is_open).map(|cancelling| cancelling.retry);
                let next = retry.and_then(|retry| {
                    retry.next(lease.0, cancel.requested_at, cx.now, retry_after, cx.jitter)
                });
                if next.is_some() {
                    (cancel.due, cancel.error) = (next, Some(why));
                    return;
                }
                cancel.end(CancelState::Failed, Some(why), cx.now);
            }
        }
        if is_open && rules.polling.is_some() {
            cancel.awaits_query = true;
            self.query_now(cx);
            // No routine query follows for such a task, and the first one may fail or read an old state.
            if !self.deadline.is_active() {
                self.ask_again(cx.now + rules.lag);
            }
        }
        if let DeadlineState::Cancelling { until } = &mut self.deadline {
            *until = cx.now + GRACE;
        }
    }

    /// No call is begun for a task that has settled. The answer to one that is under way is still recorded.
    pub(super) fn withdraw_cancel(&mut self, cx: &Context) {
        let Some(cancel) = &mut self.cancel else { return };
        cancel.awaits_query = false;
        if cancel.due.is_some() && !cancel.is_in_flight {
            cancel.end(CancelState::Failed, Some(SETTLED_FIRST.into()), cx.now);
        }
    }
}
