//! The regular check of Redis: its primaries, its settings, its clock and each shard.

use futures_util::future::join_all;
use redis::{Cmd, Value};

use super::client::{Redis, parse};
use super::connection::Lane;
use super::inspect::inspect;
use super::script::Shard;
use crate::store::contract::{Commit, Health, StoreError};
use crate::store::format::Format;

impl Redis {
    /// It fails only if no shard takes commits. One that is absent or full must not stop the others.
    pub(super) async fn probe_shards(&self) -> Result<Health, StoreError> {
        let connection = self.connection().await?;
        if connection.is_superseded(&self.settings).await {
            self.disconnect(&connection);
        }
        let shards = join_all(
            self.shards.iter().zip(0..=u8::MAX).map(|(shard, partition)| self.probe_shard(shard, partition)),
        );
        let (shards, inspected, ()) =
            tokio::join!(shards, inspect(&connection, &self.settings), self.check_clock_and_format());
        if let Err(misconfigured @ StoreError::Misconfigured(_)) = inspected {
            // Nothing can connect again until the setting has been put right.
            self.disconnect(&connection);
            return Err(misconfigured);
        }
        let is_all_down = shards.iter().all(|probed| matches!(probed, ShardState::Down(_)));
        for (shard, state) in self.shards.iter().zip(&shards) {
            shard.set_down(!is_all_down && matches!(state, ShardState::Down(_)));
        }
        let errors: Vec<_> = shards.into_iter().filter_map(ShardState::error).collect();
        match errors.first() {
            Some(error) if errors.len() == self.shards.len() => Err(error.clone()),
            _ => Ok(Health {
                failing_shards: errors.len(),
                emptied_at: self.emptied_at.load().as_deref().copied(),
            }),
        }
    }

    async fn probe_shard(&self, shard: &Shard, partition: u8) -> ShardState {
        // A server that is full or read-only refuses this commit, although it writes nothing.
        let empty = Commit { partition, needs_room: true, ..Commit::default() };
        let Some(Err(error)) = self.commit_by_shard([u8::MAX; 8], vec![empty]).await.pop() else {
            return ShardState::Up;
        };
        if self.shards.len() == 1
            || self.query::<u64>(shard, Cmd::zcard(shard.heads()), Lane::Read).await.is_ok()
        {
            ShardState::RefusesNewWork(error)
        } else {
            ShardState::Down(error)
        }
    }

    async fn check_clock_and_format(&self) {
        let shard = &self.shards[0];
        let Ok(connection) = self.connection().await else { return };
        let replies =
            self.send(shard, redis::pipe().cmd("TIME").get(shard.named("format")), Lane::Read).await;
        if let Ok((time, format)) =
            replies.and_then(|replies| parse::<(_, Option<Vec<u8>>)>(Value::Array(replies)))
        {
            self.observe_clock(time);
            if format.is_none_or(|found| Format::parse(&found, self.shards.len()).is_err()) {
                // Connecting again refuses a newer format. For a lost record, it notes the loss and writes it anew.
                self.disconnect(&connection);
            }
        }
    }
}

enum ShardState {
    Up,
    RefusesNewWork(StoreError),
    Down(StoreError),
}

impl ShardState {
    fn error(self) -> Option<StoreError> {
        match self {
            Self::Up => None,
            Self::RefusesNewWork(error) | Self::Down(error) => Some(error),
        }
    }
}
