//! Reads and changes the state that instances share, such as pauses and rate limits.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use futures_util::future::join_all;

use super::live_config::LiveConfig;
use super::readiness::Readiness;
use crate::domain::shared::{StateContext, StateKind};
use crate::domain::{Refusal, SourceName};
use crate::env::Env;
use crate::store::{Key, Stored};
use crate::txn::{Result, Storage, Transactions, Update};

/// While some shards are failing, one that takes longer than this is taken to be among them.
const SHARD_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(new)]
pub struct States {
    pub env: Arc<Env>,
    storage: Arc<Storage>,
    pub config: Arc<LiveConfig>,
    transactions: Arc<Transactions>,
    readiness: Arc<Readiness>,
}

impl States {
    /// `mutation` can be run more than once, so it must have no effect but on the state and in its result.
    pub async fn update<S: StateKind + 'static, T: Send + 'static>(
        &self,
        update: Update,
        mutation: impl Fn(&mut Option<S>, &StateContext) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T> {
        self.transactions.update_state(update, self.config.get(), mutation).await
    }

    pub async fn load<S: StateKind>(&self, key: Key) -> Result<Option<S>> {
        Ok(self.storage.load_state(key).await?.map(|(_, state)| state))
    }

    /// Those that exist and can be read, each with its source. The summary has to go on without a shard that is down.
    pub async fn load_reachable<S: StateKind>(&self, keys: &[Key]) -> Result<Vec<(SourceName, S)>> {
        let found = if self.readiness.health().is_some_and(|health| health.failing_shards > 0) {
            join_all(keys.chunks(1).map(|key| self.read_unless_down(key)).collect::<Vec<_>>()).await
        } else {
            self.storage.read(keys).await?
        };
        let decode =
            |(stored, key): (Option<Stored>, &Key)| self.storage.decode_state(*key, &stored?).ok()?;
        Ok(found.into_iter().zip(keys).filter_map(decode).collect())
    }

    async fn read_unless_down(&self, key: &[Key]) -> Option<Stored> {
        tokio::time::timeout(SHARD_TIMEOUT, self.storage.read(key)).await.ok()?.ok()?.pop().flatten()
    }
}
