//! One message for one recipient, from its creation until it is delivered or dead.

use std::fmt;
use std::time::Duration;

use super::breaker::Blame;
use super::ids::{ClientName, NotificationId};
use super::named::named;
use super::retry::{Attempt, End, LEASE_MARGIN, Retry};
use super::time::Time;

/// The details of this many failed attempts are kept: the first, and the latest ones.
const MAX_FAILURES: usize = 5;
/// This much of an endpoint's answer, or of a worker's reason, is kept with a failed attempt.
pub const MAX_ANSWER_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Recipient {
    Client(ClientName),
    Alerts,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    pub id: NotificationId,
    pub recipient: Recipient,
    pub state: DeliveryState,
    /// How often it has been replayed.
    pub replay: u32,
    /// The attempts that were used up since it was created, replayed or retried by an operator.
    pub attempts: u32,
    /// When the retry budget began to run.
    pub budget_start: Option<Time>,
    pub failures: Vec<FailedAttempt>,
    /// When it is deleted. This is set once, when it is first delivered or recorded as unsent.
    pub expires_at: Option<Time>,
    /// The secret that the receipts of a pulled notification are signed with. A replay replaces it.
    pub receipt_key: Option<[u8; 16]>,
    /// When it was first delivered, if it has been replayed since.
    pub delivered_before: Option<Time>,
    /// Whether a replay has sent its message under a new id.
    pub is_replaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeliveryState {
    /// It waits for an attempt at this time.
    Due(Time),
    Leased(Lease),
    Delivered(Time),
    Dead,
    /// Its client has neither `notify` nor `pull`.
    Unsent,
}

/// The right to make one attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    pub id: u32,
    pub until: Time,
    pub on_expiry: OnExpiry,
}

/// What happens when a lease runs out. It is decided with the lease, so that any instance can apply it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnExpiry {
    /// An instance stopped during a push. That is not the recipient's fault, and uses no attempt.
    Release,
    /// A pulling worker did not answer. That uses an attempt, and the next one is due at this time.
    Retry(Time),
    /// A pulling worker did not answer, and that was the last attempt.
    GiveUp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FailedAttempt {
    pub attempt: Attempt,
    pub cause: FailureCause,
    /// The start of the endpoint's answer, or the reason that a pulling worker gave.
    pub answer: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCause {
    Push,
    Nack,
    LeaseExpired,
    /// Its stored content could not be read, so nothing was sent.
    Unreadable,
}

named! {
    /// Where a notification stands, as the API names it.
    pub enum NotificationState {
        Pending = "pending",
        Dead = "dead",
        Delivered = "delivered",
        Unsent = "unsent",
    }
}

named! {
    /// How an attempt to deliver ended, as logs and metrics name it.
    pub enum DeliveryOutcome {
        Delivered = "delivered",
        Failed = "failed",
        Dead = "dead",
    }
}

/// The settings of a client that pulls its notifications.
#[derive(Clone, Copy)]
pub struct Pull {
    pub lease: Duration,
    pub retry: Retry,
}

impl Pull {
    pub const MAX_LEASE: Duration = Duration::from_secs(3600);
}

/// What an endpoint's answer means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryResult {
    Delivered,
    /// The endpoint will never take this message.
    Refused,
    /// The endpoint probably takes no message at all until someone mends it.
    Misconfigured,
    Failed,
}

/// What the time of the next attempt depends on.
#[derive(Clone, Copy)]
pub struct Backoff<'a> {
    pub retry: &'a Retry,
    pub now: Time,
    pub jitter: f64,
}

/// What a pulling worker asks for when it gives a notification back.
#[derive(Clone, Debug, Default)]
pub struct Nack {
    /// This replaces the usual backoff.
    pub delay: Option<Duration>,
    pub dead: bool,
    pub reason: Option<String>,
}

impl Recipient {
    /// A client's name, or `[alerts]`, which no client can be called.
    pub fn name(&self) -> &str {
        match self {
            Self::Client(name) => name,
            Self::Alerts => "[alerts]",
        }
    }

    pub fn from_name(name: &str) -> Self {
        if name == Self::Alerts.name() { Self::Alerts } else { Self::Client(name.into()) }
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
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
    pub fn new(id: NotificationId, recipient: Recipient, state: DeliveryState) -> Self {
        Self {
            id,
            recipient,
            state,
            replay: 0,
            attempts: 0,
            budget_start: None,
            failures: Vec::new(),
            expires_at: None,
            receipt_key: None,
            delivered_before: None,
            is_replaced: false,
        }
    }

    pub fn public_state(&self) -> NotificationState {
        match self.state {
            DeliveryState::Due(_) | DeliveryState::Leased(_) => NotificationState::Pending,
            DeliveryState::Delivered(_) => NotificationState::Delivered,
            DeliveryState::Dead => NotificationState::Dead,
            DeliveryState::Unsent => NotificationState::Unsent,
        }
    }

    /// Whether it is pending or dead.
    pub fn is_undelivered(&self) -> bool {
        matches!(self.public_state(), NotificationState::Pending | NotificationState::Dead)
    }

    /// When it can next be leased. Only a pending notification has such a time.
    pub fn due(&self) -> Option<Time> {
        match self.state {
            DeliveryState::Due(at) | DeliveryState::Leased(Lease { on_expiry: OnExpiry::Retry(at), .. }) => {
                Some(at)
            }
            DeliveryState::Leased(lease) => Some(lease.until),
            DeliveryState::Delivered(_) | DeliveryState::Dead | DeliveryState::Unsent => None,
        }
    }

    /// When the oldest of its recorded failures happened.
    pub fn failing_since(&self) -> Option<Time> {
        let oldest_recorded = self.failures.first().map(|failure| failure.attempt.at);
        self.budget_start.into_iter().chain(oldest_recorded).min()
    }

    pub fn holds_lease(&self, lease_id: u32) -> bool {
        matches!(self.state, DeliveryState::Leased(lease) if lease.id == lease_id)
    }

    /// Whether any worker holds a lease on it that has not run out.
    pub(super) fn is_under_way(&self, now: Time) -> bool {
        matches!(self.state, DeliveryState::Leased(lease) if lease.until > now)
    }

    pub(super) fn outcome_of_failure(&self) -> DeliveryOutcome {
        if self.state == DeliveryState::Dead { DeliveryOutcome::Dead } else { DeliveryOutcome::Failed }
    }

    /// Applies the end of a lease, if that has come.
    pub(super) fn expire_lease(&mut self, now: Time) {
        let DeliveryState::Leased(Lease { until, on_expiry, .. }) = self.state else { return };
        if until > now {
            return;
        }
        self.state = match on_expiry {
            OnExpiry::Release => return,
            OnExpiry::Retry(at) => DeliveryState::Due(at),
            OnExpiry::GiveUp => DeliveryState::Dead,
        };
        self.attempts = self.attempts.saturating_add(1);
        let attempt = Attempt { at: until, status: None, end: End::Timeout };
        self.record(FailedAttempt { attempt, cause: FailureCause::LeaseExpired, answer: None });
    }

    /// Leases it for one push, if it is due, or renews the lease if `lease_id` holds it already.
    pub(super) fn lease_for_push(&mut self, lease_id: u32, timeout: Duration, now: Time) {
        self.expire_lease(now);
        if self.holds_lease(lease_id) || self.due().is_some_and(|due| due <= now) {
            let until = now + timeout + LEASE_MARGIN;
            self.state = DeliveryState::Leased(Lease { id: lease_id, until, on_expiry: OnExpiry::Release });
        }
    }

    /// Gives a lease back unused. `due` is where the notification returns to in its queue.
    pub(super) fn release(&mut self, lease_id: u32, due: Time) {
        if self.holds_lease(lease_id) {
            self.state = DeliveryState::Due(due);
        }
    }

    /// Records a delivery. It counts whoever holds the lease by now, because the work was done.
    pub(super) fn deliver(&mut self, retention: Duration, now: Time) {
        if self.is_undelivered() {
            self.state = DeliveryState::Delivered(now);
            self.expires_at.get_or_insert(now + retention);
        }
    }

    /// Records a push that did not deliver. It counts for nothing if the lease has passed to another.
    /// `retry_after` is the wait that the endpoint asked for.
    pub(super) fn fail_push(
        &mut self,
        lease_id: u32,
        failure: FailedAttempt,
        blame: Blame,
        retry_after: Option<Duration>,
        backoff: Backoff,
    ) {
        if !self.holds_lease(lease_id) {
            return;
        }
        let result = DeliveryResult::of(failure.attempt.status);
        let began = failure.attempt.at;
        self.record(failure);
        if result == DeliveryResult::Misconfigured && blame == Blame::Peer {
            // The endpoint is at fault, so no attempt is used, and its breaker does the waiting.
            self.state = DeliveryState::Due(backoff.now);
            return;
        }
        self.budget_start.get_or_insert(began);
        let next =
            if result == DeliveryResult::Refused { None } else { self.next_attempt(retry_after, backoff) };
        self.use_attempt(next);
    }

    /// Leaves the pauses since its last failed push out of its budget. `began` is the time of the next push.
    pub(super) fn discount_pauses(
        &mut self,
        pauses: impl Fn(&Recipient, Time, Time) -> Duration,
        began: Time,
    ) {
        if let (Some(start), Some(last)) = (&mut self.budget_start, self.failures.last()) {
            *start = *start + pauses(&self.recipient, last.attempt.at, began);
        }
    }

    /// Leases it to a pulling worker, if it is due. `receipt_key` is used if it has none yet.
    pub(super) fn lease_for_pull(
        &mut self,
        lease_id: u32,
        span: Duration,
        receipt_key: [u8; 16],
        backoff: Backoff,
    ) {
        let now = backoff.now;
        self.expire_lease(now);
        let Some(due) = self.due().filter(|due| *due <= now) else { return };
        // The time that it waited for a consumer does not count against the budget.
        self.budget_start = Some(self.budget_start.map_or(now, |start| start + now.since(due)));
        self.receipt_key.get_or_insert(receipt_key);
        self.set_pull_lease(lease_id, span, backoff);
    }

    /// Whether a pulling worker's lease is the current one, and has not run out.
    pub(super) fn has_live_lease(&self, lease_id: u32, now: Time) -> bool {
        self.holds_lease(lease_id) && self.is_under_way(now)
    }

    /// Makes a pulling worker's lease end `span` from now.
    pub(super) fn set_pull_lease(&mut self, lease_id: u32, span: Duration, backoff: Backoff) {
        let until = backoff.now + span;
        let on_expiry = self
            .next_attempt(None, Backoff { now: until, ..backoff })
            .map_or(OnExpiry::GiveUp, OnExpiry::Retry);
        self.state = DeliveryState::Leased(Lease { id: lease_id, until, on_expiry });
    }

    pub(super) fn nack(&mut self, nack: &Nack, backoff: Backoff) {
        let attempt = Attempt { at: backoff.now, status: None, end: End::Complete };
        let answer = nack.reason.as_deref().map(|reason| excerpt(reason.as_bytes()));
        self.record(FailedAttempt { attempt, cause: FailureCause::Nack, answer });
        let next = if nack.dead { None } else { self.next_attempt(None, backoff) };
        // A longer delay would keep it pending, and its record stored, past the time at which it should be dead.
        let delayed = nack.delay.map(|delay| self.within_budget(delay, backoff));
        self.use_attempt(next.map(|usual| delayed.unwrap_or(usual)));
    }

    /// Carries out an operator's retry. It becomes due now, with fresh attempts if it was dead.
    pub(super) fn retry(&mut self, now: Time) {
        self.expire_lease(now);
        match self.state {
            DeliveryState::Leased(lease) if lease.until > now => return,
            DeliveryState::Dead => {
                self.attempts = 0;
                self.budget_start = None;
            }
            _ => {}
        }
        self.state = DeliveryState::Due(now);
    }

    /// Makes it pending again as its next replay. Receipts from before no longer count.
    pub(super) fn start_replay(&mut self, now: Time) {
        self.delivered_before = self.first_delivered_at();
        self.state = DeliveryState::Due(now);
        self.replay = self.replay.saturating_add(1);
        self.attempts = 0;
        self.budget_start = None;
        self.receipt_key = None;
    }

    /// Makes it delivered again, if it was that before a replay.
    pub(super) fn cancel_replay(&mut self) {
        self.state = self.delivered_before.map_or(self.state, DeliveryState::Delivered);
    }

    /// When its recipient was first told, whatever has been replayed since.
    pub fn first_delivered_at(&self) -> Option<Time> {
        match self.state {
            DeliveryState::Delivered(at) => self.delivered_before.or(Some(at)),
            _ => self.delivered_before,
        }
    }

    /// When [`Notification::expire_lease`] or expiry next has something to do that a lease would not do anyway.
    pub(super) fn timer(&self) -> Option<Time> {
        match self.state {
            DeliveryState::Leased(Lease { until, on_expiry: OnExpiry::GiveUp, .. }) => Some(until),
            DeliveryState::Delivered(_) | DeliveryState::Unsent => self.expires_at,
            _ => None,
        }
    }

    /// When the attempt after the current one is due, or `None` if there is to be none.
    fn next_attempt(&self, retry_after: Option<Duration>, backoff: Backoff) -> Option<Time> {
        let Backoff { retry, now, jitter } = backoff;
        let start = self.budget_start.unwrap_or(now);
        let usual = retry.next(self.attempts.saturating_add(1), start, now, None, jitter)?;
        // An endpoint that asks for more time than the budget has left still gets a last attempt at its end.
        Some(usual.max(self.within_budget(retry_after.unwrap_or_default(), backoff)))
    }

    /// The time after `wait`, or the end of the retry budget if that comes first.
    fn within_budget(&self, wait: Duration, Backoff { retry, now, .. }: Backoff) -> Time {
        (now + wait).min(self.budget_start.unwrap_or(now) + retry.budget)
    }

    fn use_attempt(&mut self, next: Option<Time>) {
        self.attempts = self.attempts.saturating_add(1);
        self.state = next.map_or(DeliveryState::Dead, DeliveryState::Due);
    }

    fn record(&mut self, failure: FailedAttempt) {
        if self.failures.len() >= MAX_FAILURES {
            // The oldest one stays, because it says since when the notification has been failing.
            self.failures.remove(1);
        }
        self.failures.push(failure);
    }
}

/// The part of an answer that is kept with a failed attempt.
pub fn excerpt(answer: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(&answer[..answer.len().min(MAX_ANSWER_BYTES)]).into_owned();
    while text.len() > MAX_ANSWER_BYTES {
        text.pop();
    }
    text
}

#[cfg(test)]
mod tests;
