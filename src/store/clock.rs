//! Follows the server's clock, which all instances share.
//!
//! A jump is believed only once it has lasted. Otherwise a clock that is a day ahead for a moment would
//! expire a day's records, and schedule work that then waits for a day.

use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::domain::Time;

/// A smaller difference from the expected time is drift or delay.
const JUMP: Duration = Duration::from_secs(5);
const BELIEVED_AFTER: Duration = Duration::from_secs(10);

pub struct ServerClock {
    /// The server's time at a local instant.
    reading: ArcSwap<(Time, Instant)>,
    trust: Mutex<Trust>,
}

#[derive(Clone, Copy)]
enum Trust {
    NeverRead,
    Steady,
    JumpedAt(Instant),
}

impl ServerClock {
    /// It goes by `local_time` until it has been read.
    pub fn new(local_time: Time) -> Self {
        Self {
            reading: ArcSwap::from_pointee((local_time, Instant::now())),
            trust: Mutex::new(Trust::NeverRead),
        }
    }
    pub fn now(&self) -> Time {
        self.at(Instant::now())
    }

    /// Takes the reply to `TIME`.
    pub fn observe(&self, (seconds, micros): (u64, u64)) {
        self.observe_at(
            Time::from_millis(seconds.saturating_mul(1000).saturating_add(micros / 1000)),
            Instant::now(),
        );
    }

    fn at(&self, instant: Instant) -> Time {
        let (time, read_at) = **self.reading.load();
        time + instant.saturating_duration_since(read_at)
    }

    fn observe_at(&self, time: Time, instant: Instant) {
        let expected = self.at(instant);
        let has_jumped = time.since(expected).max(expected.since(time)) > JUMP;
        let mut trust = self.trust.lock();
        match *trust {
            Trust::Steady if has_jumped => *trust = Trust::JumpedAt(instant),
            Trust::JumpedAt(since) if has_jumped && instant.duration_since(since) < BELIEVED_AFTER => {}
            _ => {
                *trust = Trust::Steady;
                self.reading.store((time, instant).into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_is_believed_only_once_it_has_lasted() {
        let clock = ServerClock::new(Time::default());
        let start = Instant::now();
        let read = |(local, server): (u64, u64)| {
            let instant = start + Duration::from_secs(local);
            clock.observe_at(Time::from_millis(server * 1000), instant);
            clock.at(instant).millis() / 1000
        };
        let readings =
            [(0, 100), (1, 86_501), (4, 86_504), (5, 105), (6, 90_006), (15, 90_015), (16, 90_016)];
        assert_eq!(readings.map(read), [100, 101, 104, 105, 106, 115, 90_016]);
    }
}
