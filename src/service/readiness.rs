//! Whether the store can be served from now, and whether its upgrade has finished.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use derive_new::new;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::flag::Flag;
use crate::store::{Health, StoreError};
use crate::txn::{Error, Result, Storage};

/// How long a use case waits for the upgrade, before it asks its caller to come back.
const UPGRADE_WAIT: Duration = Duration::from_secs(15);

#[derive(new)]
pub struct Readiness {
    storage: Arc<Storage>,
    /// This is cancelled at shutdown, which ends every wait.
    #[new(default)]
    pub draining: CancellationToken,
    #[new(default)]
    has_workers: AtomicBool,
    /// What the last probe found, or `None` if the store did not take commits then.
    #[new(default)]
    health: ArcSwapOption<Health>,
    /// Whether every record of format 1 has been rewritten, as far as this instance knows.
    #[new(default)]
    is_upgraded: Flag,
    #[new(default)]
    upgrade_wanted: Notify,
}

impl Readiness {
    /// Checks that the store takes commits, and remembers the answer for `/readyz`.
    pub async fn probe(&self) -> Result<Health, StoreError> {
        let probed = self.storage.env.store.probe().await;
        self.health.store(probed.as_ref().ok().copied().map(Arc::new));
        probed
    }

    /// What the last probe found, unless the store took no commits then or the instance is draining.
    pub fn health(&self) -> Option<Health> {
        if self.draining.is_cancelled() { None } else { self.health.load().as_deref().copied() }
    }

    pub async fn is_upgrading(&self) -> Result<bool, StoreError> {
        Ok(self.storage.admit().await?.is_some() && !self.is_upgraded.get())
    }

    /// Says whether this is the first call. An instance has one set of workers.
    pub fn claim_workers(&self) -> bool {
        !self.has_workers.swap(true, Ordering::Relaxed)
    }

    pub fn note_upgraded(&self) {
        self.is_upgraded.set(true);
    }

    /// Completes when a use case cannot go on before the upgrade has finished.
    pub async fn until_upgrade_is_wanted(&self) {
        self.upgrade_wanted.notified().await;
    }

    /// Records of format 1 are missing from the journal's indexes, so whatever relies on those has them
    /// rewritten first. It never gives a partial answer.
    pub async fn await_upgrade(&self) -> Result<()> {
        if !self.is_upgrading().await? {
            return Ok(());
        }
        self.upgrade_wanted.notify_one();
        match tokio::time::timeout(UPGRADE_WAIT, self.is_upgraded.until(true)).await {
            Ok(()) => Ok(()),
            Err(_) => Err(Error::Busy("the store is still being upgraded from format 1")),
        }
    }
}
