//! Follows a server's clock between two readings of it.

use arc_swap::ArcSwapOption;
use tokio::time::Instant;

use crate::domain::Time;

/// The server's time at a local instant, once it has been read.
#[derive(Default)]
pub struct ServerClock(ArcSwapOption<(Time, Instant)>);

impl ServerClock {
    pub fn now(&self) -> Option<Time> {
        self.0.load().as_deref().map(|(time, read_at)| *time + read_at.elapsed())
    }

    pub fn observe(&self, time: Time) {
        self.0.store(Some((time, Instant::now()).into()));
    }
}
