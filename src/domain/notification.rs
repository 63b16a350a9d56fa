//! A message in the outbox, from its creation until it is delivered or dead.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Attempt, Payload, Refusal, Retry, Time, named};

/// Attempts whose details are kept: the latest ones.
const MAX_RECORDED: usize = 5;

/// How much longer a lease lasts than the call that it covers.
pub const LEASE_MARGIN: Duration = Duration::from_secs(3);

named! {
    /// What a notification reports.
    pub enum Topic {
        TaskSettled = "task.settled",
        TaskCorrected = "task.corrected",
        TaskUnknown = "task.unknown",
        RequestRejected = "request.rejected",
        RequestUnknown = "request.unknown",
        EventReceived = "event.received",
        ConflictOpened = "conflict.opened",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Recipient {
    Client(String),
    Alerts,
}

/// A client's name, or `[alerts]`, which no client can be called.
impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Client(name) => f.write_str(name),
            Self::Alerts => f.write_str("[alerts]"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    pub recipient: Recipient,
    pub topic: Topic,
    pub source: String,
    /// The id of the task, request, event or conflict.
    pub subject: String,
    /// Rendered once, so that every delivery carries the same bytes.
    pub body: Option<Payload>,
    /// `body` lacks the result, which its task holds.
    pub borrows: bool,
    /// Of the whole body.
    pub size: u64,
    pub created_at: Time,
    /// The next attempt, or the end of the lease. `None` once dead.
    pub due: Option<Time>,
    /// Names the holder of the current lease.
    pub lease: Option<u32>,
    /// Failed attempts since its creation, or since an operator's retry.
    pub attempts: u32,
    pub first_attempt: Option<Time>,
    pub recent: Vec<Attempt>,
}

/// What an endpoint's answer means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryResult {
    Delivered,
    /// The endpoint will never take this message.
    Refused,
    /// The endpoint takes no message at all until someone mends it.
    Misconfigured,
    Failed,
}

impl DeliveryResult {
    pub fn of(status: Option<u16>) -> Self {
        match status {
            Some(200..=299) => Self::Delivered,
            Some(400 | 413 | 415 | 422) => Self::Refused,
            Some(401 | 403 | 410) => Self::Misconfigured,
            _ => Self::Failed,
        }
    }
}

impl Notification {
    pub fn is_dead(&self) -> bool {
        self.due.is_none()
    }

    /// Takes the notification for one attempt, if it is due or `holder` has it already.
    pub fn take(&mut self, holder: u32, timeout: Duration, now: Time) -> bool {
        let free = self.due.is_some_and(|due| due <= now || self.lease == Some(holder));
        if free {
            self.lease = Some(holder);
            self.due = Some(now + timeout + LEASE_MARGIN);
        }
        free
    }

    /// Gives a lease back unused.
    pub fn release(&mut self, holder: u32, now: Time) {
        if self.lease.take_if(|lease| *lease == holder).is_some() {
            self.due = Some(now);
        }
    }

    /// Records an attempt that did not deliver. One whose lease has passed to another counts for nothing.
    pub fn fail(&mut self, holder: u32, attempt: Attempt, retry: &Retry, wait: Wait) {
        if self.lease.take_if(|lease| *lease == holder).is_none() {
            return;
        }
        if self.recent.len() >= MAX_RECORDED {
            self.recent.remove(0);
        }
        self.recent.push(attempt);
        let result = DeliveryResult::of(attempt.status);
        if result == DeliveryResult::Misconfigured {
            // The fault is not this message's, so it costs no attempt: the breaker does the waiting.
            self.due = Some(wait.now);
            return;
        }
        self.attempts = self.attempts.saturating_add(1);
        let started = *self.first_attempt.get_or_insert(attempt.at);
        let next = retry.next(self.attempts, started, wait.now, wait.asked, wait.jitter);
        self.due = next.filter(|_| result != DeliveryResult::Refused);
    }

    /// A pending one may go only if its recipient has left the config, since it would wait forever.
    pub fn may_be_discarded(&self, recipient_exists: bool) -> Result<(), Refusal> {
        if self.is_dead() || !recipient_exists {
            return Ok(());
        }
        Err(Refusal::Invalid("the notification is still pending; only a dead one can be discarded".into()))
    }

    /// An operator's retry: due now, and with fresh attempts if it was dead.
    pub fn revive(&mut self, now: Time) {
        if self.is_dead() {
            self.attempts = 0;
            self.first_attempt = None;
        }
        let in_flight = self.lease.is_some() && self.due.is_some_and(|due| due > now);
        if !in_flight {
            self.due = Some(now);
        }
    }
}

/// What the time of the next attempt depends on.
#[derive(Clone, Copy)]
pub struct Wait {
    pub now: Time,
    /// The endpoint's `Retry-After`.
    pub asked: Option<Duration>,
    pub jitter: f64,
}

#[cfg(test)]
mod tests;
