//! Reads values and indexes from all shards.

use futures_util::future::try_join_all;
use redis::{Cmd, FromRedisValue, cmd};

use super::client::{Redis, parse};
use super::connection::Lane;
use super::script::Shard;
use crate::store::contract::{Scan, StoreError, Stored};
use crate::store::key::Key;

impl Redis {
    pub(super) async fn scan_names(
        &self,
        class: &str,
        from: Scan,
    ) -> Result<(Vec<Vec<u8>>, Option<Scan>), StoreError> {
        let connection = self.connection().await?;
        let Some(primary) = connection.primaries().get(from.node) else { return Ok((Vec::new(), None)) };
        let pattern = format!("{}:{{*}}:{class}:*", self.settings.prefix);
        let mut scan = cmd("SCAN");
        scan.arg(from.cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(256);
        let (cursor, names): (u64, _) = parse(connection.ask(primary, &scan).await?)?;
        Ok((names, Some(Scan { node: from.node + usize::from(cursor == 0), cursor, after: None })))
    }

    pub(super) async fn read_for(&self, lane: Lane, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        let by_shard = self.by_shard(keys.iter().map(Key::partition));
        let reads = by_shard.iter().map(|(shard, positions)| {
            let mut command = cmd("MGET");
            positions.iter().for_each(|&position| shard.add_key(&mut command, &keys[position]));
            self.query::<Vec<Option<Vec<u8>>>>(shard, command, lane)
        });
        let mut found = vec![None; keys.len()];
        for (values, (_, positions)) in try_join_all(reads).await?.into_iter().zip(&by_shard) {
            for (value, &position) in values.into_iter().zip(positions) {
                found[position] = value.map(|value| Stored::split(value.into()));
            }
        }
        Ok(found)
    }

    pub(super) async fn ask_shards<T: FromRedisValue>(
        &self,
        skip_down: bool,
        command: impl Fn(&Shard) -> Cmd,
    ) -> Result<Vec<T>, StoreError> {
        let shards = self.shards.iter().filter(|shard| !(skip_down && shard.is_down()));
        try_join_all(shards.map(|shard| self.query(shard, command(shard), Lane::Read))).await
    }
}
