//! The operations of [`Store`], on Redis.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use redis::{Cmd, cmd};

use super::client::Redis;
use super::connection::Lane;
use super::inspect::inspect;
use super::script::Shard;
use crate::domain::Time;
use crate::store::contract::{
    Commit, CommitResult, Direction, Durability, Health, Index, Member, Range, Scan, StoreError, Stored,
    Version,
};
use crate::store::format::Format;
use crate::store::interface::{Capabilities, Store};
use crate::store::key::Key;

#[async_trait]
impl Store for Redis {
    fn capabilities(&self) -> Capabilities {
        // In a Cluster each shard commits by itself, so that no commit waits for a slow primary that is not its own.
        Capabilities {
            parallel_commits: self.shards.len().max(2),
            is_shared: true,
            needs_fence: self.waits_for_replicas(),
            may_miss_heads: true,
        }
    }

    fn clock(&self) -> Option<Time> {
        self.clock.now()
    }

    async fn read_format(&self) -> Result<Format, StoreError> {
        let shard = &self.shards[0];
        let found: Option<Vec<u8>> = self.query(shard, Cmd::get(shard.named("format")), Lane::Read).await?;
        found.map_or(Ok(Format::current(self.shards.len())), |found| Format::parse(&found, self.shards.len()))
    }

    async fn write_format(&self, format: &Format) -> Result<(), StoreError> {
        let shard = &self.shards[0];
        self.query(shard, Cmd::set(shard.named("format"), format.text()), Lane::Write).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        self.read_for(Lane::Read, keys).await
    }

    async fn read_large(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        self.read_for(Lane::ReadLarge, keys).await
    }

    /// Every score is zero, so members sort by their bytes and a cursor is exact.
    async fn range(&self, index: &Index, range: &Range, limit: usize) -> Result<Vec<Member>, StoreError> {
        let min = [b"[", &*range.from].concat();
        let max = [b"(", &*range.before].concat();
        let pages = self.ask_shards::<Vec<Vec<u8>>>(index.is_queue, |shard| {
            let mut command = cmd("ZRANGE");
            command.arg(shard.index(&index.name));
            match range.direction {
                Direction::Ascending => command.arg(&min).arg(&max).arg("BYLEX"),
                Direction::Descending => command.arg(&max).arg(&min).arg("BYLEX").arg("REV"),
            };
            command.arg("LIMIT").arg(0).arg(limit);
            command
        });
        let mut members: Vec<_> =
            pages.await?.iter().flatten().map(|member| Member::from_slice(member)).collect();
        members.sort_unstable();
        if range.direction == Direction::Descending {
            members.reverse();
        }
        members.truncate(limit);
        Ok(members)
    }

    /// A count leaves out the shards that are down, so that the summary can still say that they are.
    async fn count(&self, index: &Index) -> Result<u64, StoreError> {
        Ok(self
            .ask_shards::<u64>(true, |shard| Cmd::zcard(shard.index(&index.name)))
            .await?
            .into_iter()
            .sum())
    }

    /// The commit script keeps each shard's list of the queues that are not empty.
    async fn queue_heads(&self) -> Result<Vec<(String, Time)>, StoreError> {
        let lists =
            self.ask_shards::<Vec<(String, f64)>>(true, |shard| Cmd::zrange_withscores(shard.heads(), 0, -1));
        let mut heads = BTreeMap::new();
        for (name, millis) in lists.await?.into_iter().flatten() {
            let earliest = heads.entry(name).or_insert(Time::MAX);
            *earliest = Time::from_millis(millis as u64).min(*earliest);
        }
        Ok(heads.into_iter().collect())
    }

    async fn index_names(&self) -> Result<Vec<String>, StoreError> {
        let mut names = BTreeSet::new();
        let mut next = Some(Scan::default());
        while let Some(from) = next {
            let page;
            (page, next) = self.scan_names("i", from).await?;
            names.extend(page.iter().filter_map(|name| Shard::index_name_of(name)));
        }
        Ok(names.into_iter().collect())
    }

    async fn scan(&self, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError> {
        let (names, next) = self.scan_names("r", from).await?;
        Ok((names.iter().filter_map(|name| Shard::key_of(name)).collect(), next))
    }

    async fn commit(&self, version: Version, commits: Vec<Commit>) -> Vec<Result<CommitResult, StoreError>> {
        self.commit_by_shard(version, commits).await
    }

    async fn probe(&self) -> Result<Health, StoreError> {
        self.probe_shards().await
    }

    async fn durability(&self) -> Result<Durability, StoreError> {
        inspect(&*self.connection().await?, &self.settings).await
    }
}
