//! Hands a worker the entries of its queue as they fall due.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::error;

use crate::engine::{Engine, Error, Queue};
use crate::store::Entry;

/// How often a queue is looked at for what other instances have left in it.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

pub struct Feed {
    pub queue: Queue,
    engine: Engine,
    bell: Arc<Notify>,
    /// How far this pass has come. An entry that cannot be worked off thus holds up no other.
    after: Option<Entry>,
    /// Something in this pass has failed, so the next one must not follow at once.
    failed: bool,
}

impl Feed {
    pub fn new(engine: &Engine, queue: Queue) -> Self {
        Self { bell: engine.hub().bell(&queue), engine: engine.clone(), queue, after: None, failed: false }
    }

    /// Waits for entries that are due, and gives up to `limit` of them.
    pub async fn next(&mut self, limit: usize) -> Vec<Entry> {
        loop {
            if self.after.is_none() && std::mem::take(&mut self.failed) {
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            let began_pass = self.after.is_none();
            let found = self
                .engine
                .queued(&self.queue, self.after.take(), self.engine.now() + LOOK_EVERY, limit)
                .await;
            let Some(mut entries) = self.check(found) else { continue };
            let now = self.engine.now();
            let later = entries.split_off(entries.partition_point(|entry| entry.at <= now));
            if !entries.is_empty() {
                self.after = entries.last().copied().filter(|_| entries.len() == limit);
                return entries;
            }
            if began_pass {
                _ = timeout(
                    later.first().map_or(LOOK_EVERY, |entry| entry.at.since(now)),
                    self.bell.notified(),
                )
                .await;
            }
        }
    }

    /// Goes back to the oldest entry, for a worker that has left some of the last ones alone.
    pub fn restart(&mut self) {
        self.after = None;
    }

    /// Notes how the work on an entry went.
    pub fn check<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        match &result {
            Ok(_) => {}
            Err(Error::Store(_)) => (self.failed, self.after) = (true, None),
            Err(Error::Refused(refusal)) => {
                error!(queue = %self.queue.index(), "{refusal}");
                self.failed = true;
            }
        }
        result.ok()
    }
}
