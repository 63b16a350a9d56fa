//! Whether the store may be served from, and whether it can be now.

use std::sync::atomic::Ordering::Relaxed;

use super::{Engine, Hub, transfer};
use crate::store::{Durability, StoreError};

impl Hub {
    /// Refuses half an import. Every group asks first, since requests can come before the workers start.
    pub(super) async fn admit(&self) -> Result<(), StoreError> {
        if !self.admitted.load(Relaxed) {
            transfer::refuse_unfinished(&self.store).await?;
            self.admitted.store(true, Relaxed);
        }
        Ok(())
    }
}

impl Engine {
    /// Refuses a store that must not be served from, and says how durable it is.
    pub async fn admit_store(&self) -> Result<Durability, StoreError> {
        self.hub.admit().await?;
        self.hub.store.durability().await
    }

    /// Checks that the store takes commits, and remembers the answer for `/readyz`.
    pub async fn probe(&self) -> Result<(), StoreError> {
        let probed = self.hub.store.probe().await;
        self.hub.ready.store(probed.is_ok(), Relaxed);
        probed
    }

    pub fn is_ready(&self) -> bool {
        self.hub.ready.load(Relaxed) && !self.hub.draining.is_cancelled()
    }
}
