//! Waits for the store at the start, and logs each change in its health once, so that the workers need not.

use crate::service::outbox::pauses::Pauses;
use std::sync::Arc;
use std::time::Duration;

use tracing::{error, info, warn};

use crate::service::readiness::Readiness;
use crate::store::{DurabilityLevel, Health, StoreError};
use crate::txn::Storage;

const PROBE_EVERY: Duration = Duration::from_millis(500);

/// Waits for a store that is not up yet, and refuses one that must not be served from.
pub async fn admit(storage: &Storage) -> Result<(), StoreError> {
    let mut reported = String::new();
    loop {
        let admitted = async { storage.admit().await.and(storage.env.store.durability().await) };
        match admitted.await {
            Ok(store) if store.level == DurabilityLevel::Synced => {
                info!(kind = store.kind, "the store is ready: {}", store.detail);
                return Ok(());
            }
            Ok(store) => {
                warn!(kind = store.kind, durability = %store.level, "{}", store.detail);
                return Ok(());
            }
            Err(StoreError::Unavailable(why)) => {
                if why != reported {
                    warn!(why, "waiting for the store");
                }
                reported = why;
            }
            Err(unusable) => return Err(unusable),
        }
        tokio::time::sleep(PROBE_EVERY / 2).await;
    }
}

pub async fn watch(readiness: Arc<Readiness>, pauses: Arc<Pauses>) {
    let mut is_failing = false;
    let mut last = readiness.health().unwrap_or_default();
    loop {
        match readiness.probe().await {
            Err(error) if !std::mem::replace(&mut is_failing, true) => warn!("{error}"),
            Err(_) => {}
            Ok(health) => {
                if std::mem::take(&mut is_failing) {
                    info!("the store is available again");
                }
                log_change(std::mem::replace(&mut last, health), health);
                // An idle instance has to know the pauses too, in case their shard goes away.
                pauses.refresh().await;
            }
        }
        tokio::time::sleep(PROBE_EVERY).await;
    }
}

fn log_change(before: Health, Health { failing_shards, emptied_at }: Health) {
    if emptied_at != before.emptied_at {
        error!(
            "the store was emptied while this instance was using it, so acknowledged events are lost; restore a backup"
        );
    }
    match (before.failing_shards, failing_shards) {
        (0, 1..) => warn!(
            failing_shards,
            "a part of the Cluster is absent or full; its tasks get 503, and the others go on"
        ),
        (1.., 0) => info!("all of the Cluster takes commits again"),
        _ => {}
    }
}
