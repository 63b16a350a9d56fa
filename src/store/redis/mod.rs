//! The store on Redis or Valkey: standalone, under Sentinel, or as a Cluster.
//!
//! In a Cluster the partitions are spread over 64 hash tags, called shards, each with its own
//! indexes. Elsewhere there is one shard, so that a group costs one call and one write per index.

mod commit;
mod inspect;
mod link;
mod script;
mod settings;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use futures_util::future::try_join_all;
use redis::{Cmd, FromRedisValue, Pipeline, RedisError, Value, cmd, from_redis_value};
use tokio::sync::Mutex;

pub use settings::{RedisSettings, Topology};

use self::link::{Link, REPLY_TIMEOUT};
use self::script::Shard;
use super::format::Format;
use super::{Durability, Entry, Key, Scan, StoreError, Stored, Txn, system_time};
use crate::domain::Time;

const CLUSTER_SHARDS: usize = 64;
/// How long a failure to connect stands for the callers that queued up behind it.
const RECONNECT_GAP: Duration = Duration::from_millis(50);

pub struct Redis {
    settings: RedisSettings,
    shards: Vec<Shard>,
    /// `None` until connected, and after any sign that the connection or its server is no good.
    link: ArcSwapOption<Link>,
    /// Held while connecting. Keeps the last failure.
    connecting: Mutex<Option<(Instant, StoreError)>>,
    /// The server's time at a local instant.
    clock: ArcSwap<(Time, Instant)>,
}

impl From<RedisError> for StoreError {
    fn from(error: RedisError) -> Self {
        Self::Unavailable(format!("Redis: {error}"))
    }
}

impl Redis {
    pub fn new(settings: &RedisSettings) -> Result<Self, StoreError> {
        if settings.tls {
            // Fails only if the embedding application has installed a provider of its own.
            _ = crate::outbound::crypto().install_default();
        }
        let count = if matches!(settings.topology, Topology::Cluster(_)) { CLUSTER_SHARDS } else { 1 };
        Ok(Self {
            settings: settings.clone(),
            shards: (0..count).map(|number| Shard::new(&settings.prefix, number)).collect(),
            link: ArcSwapOption::empty(),
            connecting: Mutex::default(),
            clock: ArcSwap::from_pointee((system_time(), Instant::now())),
        })
    }

    pub fn now(&self) -> Time {
        let (then, instant) = **self.clock.load();
        then + instant.elapsed()
    }

    /// In a Cluster each shard has its own lane, so that no commit waits for a slow primary that is not its own.
    pub fn lanes(&self) -> usize {
        self.shards.len().max(2)
    }

    pub fn waits_for_replicas(&self) -> bool {
        self.settings.wait_replicas > 0
    }

    pub async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        let by_shard = self.by_shard(keys.iter().map(Key::partition));
        let reads = by_shard.iter().map(|(shard, positions)| {
            let mut command = cmd("MGET");
            positions.iter().for_each(|&position| _ = command.arg(shard.record(&keys[position])));
            self.query::<Vec<Option<Vec<u8>>>>(shard, command)
        });
        let mut found = vec![None; keys.len()];
        for (values, (_, positions)) in try_join_all(reads).await?.into_iter().zip(&by_shard) {
            for (value, &position) in values.into_iter().zip(positions) {
                found[position] = value.map(|value| Stored::split(value.into()));
            }
        }
        Ok(found)
    }

    /// Every score is zero, so members sort by their bytes and a cursor is exact.
    pub async fn range(
        &self,
        index: &str,
        after: Option<Entry>,
        until: Time,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let min = after.map_or(b"-".to_vec(), |after| [b"(", &*after.bytes()].concat());
        let max = [b"(".to_vec(), Entry::bound(until)].concat();
        let ranges = self.shards.iter().map(|shard| {
            let mut command = cmd("ZRANGE");
            command.arg(shard.index(index)).arg(&min).arg(&max).arg("BYLEX").arg("LIMIT").arg(0).arg(limit);
            self.query::<Vec<Vec<u8>>>(shard, command)
        });
        let members = try_join_all(ranges).await?;
        let mut entries: Vec<_> =
            members.iter().flatten().filter_map(|member| Entry::from_bytes(member)).collect();
        entries.sort_unstable();
        entries.truncate(limit);
        Ok(entries)
    }

    pub async fn count(&self, index: &str) -> Result<u64, StoreError> {
        let counts = self
            .shards
            .iter()
            .map(|shard| self.query::<u64>(shard, cmd("ZCARD").arg(shard.index(index)).clone()));
        Ok(try_join_all(counts).await?.into_iter().sum())
    }

    pub async fn scan(&self, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError> {
        let mut link = Link::clone(&*self.link().await?);
        let Some(node) = link.primaries().into_iter().nth(from.node) else {
            return Ok((Vec::new(), None));
        };
        let mut scan = cmd("SCAN");
        scan.arg(from.cursor)
            .arg("MATCH")
            .arg(format!("{}:{{*}}:r:*", self.settings.prefix))
            .arg("COUNT")
            .arg(256);
        let (cursor, names): (u64, Vec<Vec<u8>>) = parse(link.ask(&node, &scan).await?)?;
        let next = Scan { node: from.node + usize::from(cursor == 0), cursor, after: None };
        Ok((names.iter().filter_map(|name| Shard::key_of(name)).collect(), Some(next)))
    }

    pub async fn probe(&self) -> Result<(), StoreError> {
        let link = self.link().await?;
        if link.is_superseded(&self.settings).await {
            self.disconnect(&link);
        }
        self.clock
            .store(Arc::new((server_time(self.query(&self.shards[0], cmd("TIME")).await?), Instant::now())));
        // An empty intake is refused by a server that is full or read-only, and writes nothing.
        let empty = Txn { intake: true, ..Txn::default() };
        self.commit([u8::MAX; 8], vec![empty]).await.into_iter().try_for_each(|landed| landed.map(drop))
    }

    pub async fn durability(&self) -> Result<Durability, StoreError> {
        inspect::inspect(&mut Link::clone(&*self.link().await?), &self.settings).await
    }

    /// The positions of `partitions`, grouped by their shard.
    fn by_shard(&self, partitions: impl Iterator<Item = u8>) -> Vec<(&Shard, Vec<usize>)> {
        let mut groups = std::collections::BTreeMap::<usize, Vec<usize>>::new();
        for (position, partition) in partitions.enumerate() {
            groups.entry(usize::from(partition) % self.shards.len()).or_default().push(position);
        }
        groups.into_iter().map(|(number, positions)| (&self.shards[number], positions)).collect()
    }

    async fn query<T: FromRedisValue>(&self, shard: &Shard, command: Cmd) -> Result<T, StoreError> {
        let mut pipeline = Pipeline::with_capacity(1);
        pipeline.add_command(command);
        parse(self.send(shard, &pipeline, false).await?.pop().unwrap_or(Value::Nil))
    }

    /// Gives up on a single server after an I/O error, a timeout or a sign of its demotion.
    /// The Cluster client reconnects by itself, and [`Redis::probe`] follows its failovers.
    async fn send(
        &self,
        shard: &Shard,
        pipeline: &Pipeline,
        writing: bool,
    ) -> Result<Vec<Value>, StoreError> {
        let link = self.link().await?;
        let mut own = Link::clone(&link);
        let replies =
            match tokio::time::timeout(REPLY_TIMEOUT, own.send(pipeline, shard.route(), writing)).await {
                Ok(replies) => replies.map_err(StoreError::from),
                Err(_) => Err(StoreError::Unavailable("Redis did not answer in time".into())),
            };
        let demoted = |reply: &Value| matches!(reply, Value::ServerError(error) if matches!(error.code(), "READONLY" | "UNBLOCKED"));
        if matches!(own, Link::Single { .. })
            && replies.as_ref().map_or(true, |replies| replies.iter().any(demoted))
        {
            self.disconnect(&link);
        }
        replies
    }

    fn disconnect(&self, link: &Arc<Link>) {
        self.link.compare_and_swap(link, None);
    }

    async fn link(&self) -> Result<Arc<Link>, StoreError> {
        if let Some(link) = self.link.load_full() {
            return Ok(link);
        }
        let mut failure = self.connecting.lock().await;
        if let Some(link) = self.link.load_full() {
            return Ok(link);
        }
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| at.elapsed() < RECONNECT_GAP) {
            return Err(error.clone());
        }
        let late = StoreError::Unavailable("Redis did not answer in time".into());
        let link =
            tokio::time::timeout(2 * REPLY_TIMEOUT, self.connect()).await.unwrap_or(Err(late)).map(Arc::new);
        *failure = link.as_ref().err().map(|error| (Instant::now(), error.clone()));
        self.link.store(link.as_ref().ok().cloned());
        link
    }

    /// No connection is used before its server and the store's format have been checked.
    async fn connect(&self) -> Result<Link, StoreError> {
        let mut link = Link::connect(&self.settings).await?;
        inspect::inspect(&mut link, &self.settings).await?;

        let (shard, format) = (&self.shards[0], Format::current(self.shards.len()));
        let name = shard.named("format");
        let replies = link.send(redis::pipe().cmd("TIME").get(&name), shard.route(), true).await?;
        let (time, mut found): (_, Option<Vec<u8>>) = parse(Value::Array(replies))?;
        self.clock.store(Arc::new((server_time(time), Instant::now())));
        if found.is_none() {
            let replies =
                link.send(redis::pipe().set_nx(&name, format.text()).get(&name), shard.route(), true).await?;
            (_, found) = parse::<(Value, _)>(Value::Array(replies))?;
        }
        format.admit(&found.unwrap_or_default())?;
        Ok(link)
    }
}

fn server_time((seconds, micros): (u64, u64)) -> Time {
    Time::from_millis(seconds.saturating_mul(1000).saturating_add(micros / 1000))
}

/// The parser's own message is left out, because it quotes the reply.
fn parse<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    from_redis_value(reply.extract_error()?)
        .map_err(|_| StoreError::Unavailable("Redis gave an unexpected reply".into()))
}
