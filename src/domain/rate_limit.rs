//! The limits on calls to one source, which all instances share: our own rate, and the throttles that hold
//! calls back after a provider has answered with a rate limit.

use std::time::Duration;

use super::named::named;
use super::time::Time;

/// No instance books further ahead than one batch, so a longer wait means that the clock was set back.
const MAX_BATCHES_AHEAD: u64 = 256;
const MIN_SUSPICIOUS_WAIT: Duration = Duration::from_secs(5);
pub const LONGEST_THROTTLE: Duration = Duration::from_secs(3600);
/// A provider that names no time gets the first of these, and twice as much each time that was not enough.
const FIRST_GUESS: Duration = Duration::from_secs(1);
const LONGEST_GUESS: Duration = Duration::from_secs(60);

named! {
    /// The calls that are throttled together.
    pub enum CallKind {
        Queries = "queries",
        Submissions = "submissions",
        CatchUp = "catch_up",
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RateLimitState {
    /// When the next query may be made. Rates above 1,000 a second need more than milliseconds.
    pub free_at_micros: u64,
    /// When the last booking was made.
    pub booked_at: Time,
    /// The latest throttle of each kind of call.
    pub throttles: Vec<Throttle>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throttle {
    pub calls: CallKind,
    pub since: Time,
    pub until: Time,
}

impl Throttle {
    /// A rate limit that is met before this time shows that the throttle was too short.
    fn remembered_until(&self) -> Time {
        self.until + self.until.since(self.since).min(LONGEST_GUESS)
    }
}

impl RateLimitState {
    /// Books `count` queries at `rate` a second, and says how long the caller has to wait for its turn.
    /// While queries are throttled, there is no turn.
    pub fn book(&mut self, count: usize, rate: f64, now: Time) -> Option<Duration> {
        if self.throttled_until(CallKind::Queries, now).is_some() {
            return None;
        }
        let span = (count as f64 * 1e6 / rate).ceil() as u64;
        let now_micros = now.millis() * 1000;
        let mut wait = self.free_at_micros.saturating_sub(now_micros);
        let plausible =
            MIN_SUSPICIOUS_WAIT.max(Duration::from_micros(span.saturating_mul(MAX_BATCHES_AHEAD)));
        if self.booked_at > now + MIN_SUSPICIOUS_WAIT || Duration::from_micros(wait) > plausible {
            wait = 0;
        }
        self.free_at_micros = (now_micros + wait).saturating_add(span);
        self.booked_at = now;
        Some(Duration::from_micros(wait))
    }

    /// Throttles one kind of call for as long as the provider `asked`, and says until when it is throttled.
    pub fn throttle(&mut self, calls: CallKind, asked: Option<Duration>, now: Time) -> Time {
        let current = self.throttled_until(calls, now);
        let last = self
            .throttles
            .iter()
            .find(|throttle| throttle.calls == calls && now <= throttle.remembered_until());
        let guess = last
            .map_or(FIRST_GUESS, |last| (2 * last.until.since(last.since)).clamp(FIRST_GUESS, LONGEST_GUESS));
        let until = now + asked.unwrap_or(guess).min(LONGEST_THROTTLE);
        // Calls that were under way when the throttle began meet the same limit.
        if let Some(current) = current.filter(|current| asked.is_none() || *current >= until) {
            return current;
        }
        self.throttles.retain(|throttle| throttle.calls != calls);
        self.throttles.push(Throttle { calls, since: now, until });
        until
    }

    /// A throttle that began in the future was made while the clock was wrong, and does not count.
    pub fn throttled_until(&self, calls: CallKind, now: Time) -> Option<Time> {
        let holds = |throttle: &&Throttle| {
            throttle.calls == calls && throttle.since <= now + MIN_SUSPICIOUS_WAIT && now < throttle.until
        };
        self.throttles.iter().find(holds).map(|throttle| throttle.until)
    }

    pub fn expires_at(&self) -> Time {
        let booked_until = Time::from_millis(self.free_at_micros / 1000 + 2000);
        self.throttles.iter().map(Throttle::remembered_until).fold(booked_until, Time::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Time {
        Time::from_millis(seconds * 1000)
    }

    #[test]
    fn turns_follow_each_other_and_a_booking_from_the_future_is_dropped() {
        let mut limit = RateLimitState::default();
        let waits =
            [0, 0, 50, 1000].map(|now| limit.book(1, 10.0, Time::from_millis(now)).unwrap().as_millis());
        assert_eq!(waits, [0, 100, 150, 0]);
        limit.book(1, 10.0, at(86_400));
        assert_eq!(limit.book(1, 10.0, at(4)), Some(Duration::ZERO));
    }

    #[test]
    fn a_throttle_holds_one_kind_of_call_for_an_hour_at_most_and_is_never_shortened() {
        let mut limit = RateLimitState::default();
        assert_eq!(limit.throttle(CallKind::Queries, Some(Duration::MAX), at(100)), at(3700));
        assert_eq!(limit.throttle(CallKind::Queries, Some(FIRST_GUESS), at(101)), at(3700));
        assert_eq!([3699, 3700].map(|now| limit.book(1, 1.0, at(now)).is_some()), [false, true]);
        assert_eq!(limit.throttled_until(CallKind::Submissions, at(101)), None);
        assert_eq!(limit.throttled_until(CallKind::Queries, at(0)), None);
    }

    #[test]
    fn without_a_time_the_throttle_doubles_while_the_limit_lasts() {
        let mut limit = RateLimitState::default();
        let ends = [0, 0, 1, 3, 100].map(|now| limit.throttle(CallKind::Queries, None, at(now)));
        assert_eq!(ends, [1, 1, 3, 7, 101].map(at));
    }
}
