//! The cap on the ignored callbacks that one instance keeps for one source.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;

use crate::domain::Time;

const MAX_BYTES: usize = 64 << 20;
/// What was kept is counted in this many slices of the window.
const SLICES: u32 = 64;

/// Each slice has the time at which it began, and the bytes that were kept in it.
#[derive(Default)]
pub struct IgnoredBudget(Mutex<VecDeque<(Time, usize)>>);

impl IgnoredBudget {
    /// Counts `bytes`, unless that would pass the cap within any one `window`.
    pub fn try_spend(&self, bytes: usize, window: Duration, now: Time) -> bool {
        let mut slices = self.0.lock();
        let slice = window / SLICES;
        slices.retain(|(began, _)| now.since(*began) <= window + slice);
        if slices.iter().map(|(_, spent)| spent).sum::<usize>() + bytes > MAX_BYTES {
            return false;
        }
        match slices.back_mut() {
            Some((began, spent)) if now.since(*began) <= slice => *spent += bytes,
            _ => slices.push_back((now, bytes)),
        }
        true
    }

    /// Gives back what was counted for a callback that turned out not to be stored.
    pub fn refund(&self, bytes: usize) {
        if let Some((_, spent)) = self.0.lock().back_mut() {
            *spent = spent.saturating_sub(bytes);
        }
    }
}

#[test]
fn no_window_holds_more_than_the_cap() {
    let budget = IgnoredBudget::default();
    let spend = |(mib, seconds): (usize, u64)| {
        budget.try_spend(mib << 20, Duration::from_secs(64), Time::from_millis(seconds * 1000))
    };
    assert_eq!([(40, 0), (24, 60), (1, 64), (41, 66), (40, 66)].map(spend), [true, true, false, false, true]);
}
