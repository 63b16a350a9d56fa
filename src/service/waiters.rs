//! `?wait=`: reads a record again until it has changed, here or on another instance.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::readiness::Readiness;
use crate::domain::{Record, Refusal};
use crate::store::Key;
use crate::telemetry::Limit;
use crate::txn::{Error, LoadedRecord, Result, Storage};

/// A record that changes all the time must not keep its waiters busy.
const MIN_GAP: Duration = Duration::from_millis(10);

/// This many callers can wait at once. It leaves most of the API's connections to others.
const MAX_WAITERS: usize = 2048;

#[derive(new)]
pub struct Waiters {
    storage: Arc<Storage>,
    readiness: Arc<Readiness>,
    #[new(value = "Semaphore::new(MAX_WAITERS)")]
    permits: Semaphore,
}

impl Waiters {
    /// The record once `is_over` says so, or as it is when `wait` has passed.
    pub async fn wait_for(
        &self,
        key: Key,
        wait: Duration,
        is_over: impl Fn(&Record) -> Result<bool, Refusal>,
    ) -> Result<Arc<LoadedRecord>> {
        let end = Instant::now() + wait;
        let mut changes = (!wait.is_zero()).then(|| self.storage.signals.subscribe_to_record(key));
        let mut permit = None;
        loop {
            let began = Instant::now();
            let loaded = self.storage.load_or_empty(key).await?;
            let is_over = is_over(&loaded.record)? || began >= end || self.readiness.draining.is_cancelled();
            let Some(changes) = changes.as_mut().filter(|_| !is_over) else { return Ok(loaded.into()) };
            if permit.is_none() {
                permit = Some(self.join()?);
            }
            drop(loaded);
            self.readiness.draining.run_until_cancelled(timeout_at(end, changes.changed())).await;
            sleep_until(began + MIN_GAP).await;
        }
    }

    pub fn join(&self) -> Result<SemaphorePermit<'_>> {
        self.permits.try_acquire().map_err(|_| {
            self.storage.metrics.limit_reached(Limit::Waiters, "");
            Error::Busy("too many callers are waiting on this instance")
        })
    }
}
