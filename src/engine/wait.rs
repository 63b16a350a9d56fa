//! `?wait=`: reading a record again until it has changed, here or on another instance.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::tx::Tx;
use super::{Engine, Mode, Result};
use crate::domain::Step;
use crate::store::Key;

/// How often a waiting reader looks for a change that another instance made.
const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Engine {
    /// Reads until `look` finds something, which it must when told that the look is the last.
    pub(super) async fn wait_for<T: Send + 'static>(
        &self,
        key: Key,
        wait: Duration,
        look: impl Fn(&mut Tx, bool) -> Step<Option<T>> + Clone + Send + 'static,
    ) -> Result<T> {
        let end = Instant::now() + wait;
        loop {
            let changed = self.hub.changes(key.partition()).notified();
            let (look, began) = (look.clone(), Instant::now());
            let last = began >= end || self.hub.draining.is_cancelled();
            if let Some(found) = self.run(Mode::Read, key, move |tx| look(tx, last)).await? {
                return Ok(found);
            }
            // Waiters look on the same beat, so that their reads share a group.
            let beat =
                LOOK_EVERY - Duration::from_millis(self.now().millis() % LOOK_EVERY.as_millis() as u64);
            tokio::select! {
                () = sleep_until(end.min(Instant::now() + beat)) => {}
                // A busy partition changes all the time, and must not set its waiters spinning.
                () = changed => sleep_until(began + LOOK_EVERY / 10).await,
            }
        }
    }
}
