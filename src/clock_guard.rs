//! Protects everything that is scheduled from a store's clock that jumps.
//!
//! A jump is believed only once it has lasted. Otherwise a clock that is a day ahead for a moment would expire a
//! day's records, and schedule work that then waits for a day. Meanwhile time goes on by the monotonic clock.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::domain::Time;

/// A smaller difference from the expected time is drift or delay.
const JUMP: Duration = Duration::from_secs(5);
const BELIEVED_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct ClockGuard(Mutex<Option<Trusted>>);

struct Trusted {
    time: Time,
    read_at: Instant,
    jumped_at: Option<Instant>,
}

impl ClockGuard {
    /// The time to go by, when the store's clock shows `reading` at `instant`.
    pub fn check(&self, reading: Time, instant: Instant) -> Time {
        let mut trusted = self.0.lock();
        if let Some(Trusted { time, read_at, jumped_at }) = &mut *trusted {
            let expected = *time + instant.saturating_duration_since(*read_at);
            let has_jumped = reading.since(expected).max(expected.since(reading)) > JUMP;
            if has_jumped
                && instant.saturating_duration_since(*jumped_at.get_or_insert(instant)) < BELIEVED_AFTER
            {
                return expected;
            }
        }
        *trusted = Some(Trusted { time: reading, read_at: instant, jumped_at: None });
        reading
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_is_believed_only_once_it_has_lasted() {
        let (guard, start) = (ClockGuard::default(), Instant::now());
        let read = |(local, store): (u64, u64)| {
            guard.check(Time::from_millis(store * 1000), start + Duration::from_secs(local)).millis() / 1000
        };
        let readings =
            [(0, 100), (1, 86_501), (4, 86_504), (5, 105), (6, 90_006), (15, 90_015), (16, 90_016)];
        assert_eq!(readings.map(read), [100, 101, 104, 105, 106, 115, 90_016]);
    }
}
