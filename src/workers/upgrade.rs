//! Rewrites the records of format 1 in the background.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::maintenance::sweep;
use crate::service::readiness::Readiness;
use crate::store::StoreError;
use crate::txn::Storage;

/// Instances of format 1 answer 503 for a rewritten record, so they are given this long to stop.
const GRACE: Duration = Duration::from_secs(600);
/// How often the store is asked whether another instance has finished the upgrade.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const PAUSE_BEFORE_NEXT_SWEEP: Duration = Duration::from_secs(1);

pub async fn run(storage: Arc<Storage>, readiness: Arc<Readiness>) {
    let mut has_reported = false;
    while let Err(error) = upgrade(&storage, &readiness).await {
        if !std::mem::replace(&mut has_reported, true) {
            warn!("the upgrade from format 1 is held up, and will be tried again: {error}");
        }
        sleep(LOOK_EVERY).await;
    }
    readiness.note_upgraded();
}

/// A sweep that a use case asks for during the grace period is followed by another at its end, for
/// whatever an instance of format 1 has written meanwhile.
async fn upgrade(storage: &Storage, readiness: &Readiness) -> Result<(), StoreError> {
    let store = &storage.env.store;
    while let Some(since) = store.raise_format().await? {
        let is_last = !store.capabilities().is_shared || storage.env.now().since(since) >= GRACE;
        if !is_last && timeout(LOOK_EVERY, readiness.until_upgrade_is_wanted()).await.is_err() {
            continue;
        }
        while !sweep(storage).await? {
            sleep(PAUSE_BEFORE_NEXT_SWEEP).await;
        }
        readiness.note_upgraded();
        if is_last {
            store.set_upgrading_since(None).await?;
            info!("the store has been upgraded from format 1");
        }
    }
    Ok(())
}
