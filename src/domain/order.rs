//! Which of two outcomes came later, as far as there is evidence.
//!
//! Two clocks take part: the provider's, which dates its events, and the store's. They are compared only with a
//! margin of `lag`, which also covers a provider whose reads are behind its writes.

use std::time::Duration;

use super::observation::{Observation, Timing, Via};
use super::time::Time;

/// A provider that writes its local time as UTC is less than this ahead.
const FURTHEST_AHEAD: Duration = Duration::from_secs(86_400);

/// Where an incoming outcome lies, compared with one that a task holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Earlier,
    Later,
    Unknown,
}

/// Where `incoming` lies, compared with `held`.
pub fn order(held: &Observation, incoming: &Observation, lag: Duration) -> Order {
    let has_later_event = |event: Time| {
        held.timing.occurred_at.is_none_or(|own| event > own)
            && held.untimed_at().is_none_or(|stored| event > stored + lag)
    };
    let has_later_query = |began: Time| began >= held.readable_from(lag);
    let is_older_than_held = |event: Time| {
        held.timing.occurred_at.is_some_and(|own| event < own)
            || held.timing.queried_at.is_some_and(|began| event + lag < began)
    };
    let Timing { occurred_at, queried_at, is_of_submission, .. } = incoming.timing;
    if is_of_submission {
        Order::Earlier
    } else if held.timing.is_of_submission
        || occurred_at.is_some_and(has_later_event)
        || queried_at.is_some_and(has_later_query)
    {
        Order::Later
    } else if incoming.untimed_at().is_none() && occurred_at.is_some_and(is_older_than_held) {
        Order::Earlier
    } else {
        Order::Unknown
    }
}

impl Observation {
    /// The observation as it is stored at `at`. A time far in the future is no evidence, since it would make every
    /// true event after it look old.
    pub(super) fn received_at(mut self, at: Time) -> Self {
        self.at = at;
        self.timing.occurred_at.take_if(|own| *own > at + FURTHEST_AHEAD);
        self
    }

    /// Whether settlehook asked the provider for it. A client's own query counts like a callback.
    pub fn is_query_answer(&self) -> bool {
        self.via == Via::Query && self.timing.queried_at.is_some()
    }

    /// A query that begins at this time or later reads a state that is at least as new as this observation.
    pub(super) fn readable_from(&self, lag: Duration) -> Time {
        self.stored_at() + lag + Duration::from_millis(1)
    }

    /// Whether it is known to have been true after `time`, which is on the store's clock.
    pub(super) fn is_later_than(&self, time: Time, lag: Duration) -> bool {
        self.timing.occurred_at.max(self.timing.queried_at).is_some_and(|own| own > time + lag)
    }

    /// Makes it as recent as `agreeing`, if that is more recent.
    pub(super) fn take_timing_of(&mut self, agreeing: &Self) {
        if agreeing.timing.is_of_submission {
            return;
        }
        let occurred_at = self.timing.occurred_at.max(agreeing.timing.occurred_at);
        self.timing = Timing {
            occurred_at,
            queried_at: self.timing.queried_at.max(agreeing.timing.queried_at),
            repeated_at: Some(self.stored_at().max(agreeing.stored_at())).filter(|latest| *latest > self.at),
            untimed_at: self.untimed_at().max(agreeing.untimed_at()).filter(|_| occurred_at.is_some()),
            is_of_submission: false,
        };
    }

    fn stored_at(&self) -> Time {
        self.timing.repeated_at.unwrap_or(self.at)
    }

    /// An observation without a provider's time can stand for any moment until it was stored.
    fn untimed_at(&self) -> Option<Time> {
        if self.timing.occurred_at.is_some() || self.timing.is_of_submission {
            self.timing.untimed_at
        } else {
            Some(self.stored_at())
        }
    }
}
