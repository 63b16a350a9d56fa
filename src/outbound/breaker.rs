//! Spares a failing peer, and our own attempts, until a probe gets through.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::domain::backoff;

/// Failures in a row that open a breaker.
const THRESHOLD: u32 = 5;
const LONGEST_COOLDOWN: Duration = Duration::from_secs(30);

/// The gap between probes, which doubles from `first` up to `cap`, and never passes 30 s.
#[derive(Clone, Copy)]
pub struct Cooldown {
    pub first: Duration,
    pub cap: Duration,
}

#[derive(Default)]
pub struct Breaker {
    state: Mutex<State>,
    eased: Notify,
}

#[derive(Default)]
struct State {
    failures: u32,
    probes: u32,
    /// When the next probe may go; `None` while closed.
    probe_at: Option<Instant>,
}

impl Breaker {
    pub fn is_closed(&self) -> bool {
        self.state().probe_at.is_none()
    }

    /// How long it will go on refusing; `None` if a call would pass now.
    pub fn wait(&self) -> Option<Duration> {
        self.state().probe_at?.checked_duration_since(Instant::now())
    }

    /// Whether a call may go. While the breaker is open, that uses up the probe.
    pub fn take_turn(&self, cooldown: Cooldown) -> bool {
        let mut state = self.state();
        match state.probe_at {
            None => true,
            Some(at) if at > Instant::now() => false,
            Some(_) => {
                state.probes = state.probes.saturating_add(1);
                state.schedule(cooldown);
                true
            }
        }
    }

    /// Returns once a call would pass.
    pub async fn passable(&self) {
        loop {
            let eased = self.eased.notified();
            let Some(wait) = self.wait() else { return };
            _ = tokio::time::timeout(wait, eased).await;
        }
    }

    pub fn succeeded(&self) {
        if std::mem::take(&mut *self.state()).probe_at.is_some() {
            self.eased.notify_waiters();
        }
    }

    /// Says whether this failure opened the breaker, which a `fatal` one does at once.
    pub fn failed(&self, fatal: bool, cooldown: Cooldown) -> bool {
        let mut state = self.state();
        state.failures = state.failures.saturating_add(1);
        let opens = state.probe_at.is_none() && (fatal || state.failures >= THRESHOLD);
        if opens {
            state.schedule(cooldown);
        }
        opens
    }

    pub fn probe_now(&self) {
        if let Some(at) = &mut self.state().probe_at {
            *at = Instant::now();
        }
        self.eased.notify_waiters();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn schedule(&mut self, Cooldown { first, cap }: Cooldown) {
        let gap = backoff(first, cap.min(LONGEST_COOLDOWN), self.probes.saturating_add(1), 0.0);
        self.probe_at = Some(Instant::now() + gap);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Cooldown = Cooldown { first: Duration::from_secs(3600), cap: Duration::from_secs(3600) };

    #[test]
    fn only_failures_in_a_row_open_it() {
        let breaker = Breaker::default();
        (1..THRESHOLD).for_each(|_| assert!(!breaker.failed(false, LONG)));
        breaker.succeeded();
        (1..THRESHOLD).for_each(|_| assert!(!breaker.failed(false, LONG)));
        assert!(breaker.failed(false, LONG) && !breaker.take_turn(LONG));
    }

    #[test]
    fn an_open_one_lets_single_probes_through_at_least_every_30_seconds() {
        let breaker = Breaker::default();
        assert!(breaker.failed(true, LONG));
        assert!(breaker.wait().unwrap() <= LONGEST_COOLDOWN);
        breaker.probe_now();
        assert!(breaker.take_turn(LONG) && !breaker.take_turn(LONG));
        breaker.succeeded();
        assert!(breaker.is_closed());
    }
}
