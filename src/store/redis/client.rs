//! Keeps a checked connection to Redis, and sends commands to a shard.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use futures_util::future::BoxFuture;
use redis::{Cmd, FromRedisValue, Pipeline, RedisError, Value, from_redis_value};
use tokio::sync::Mutex;

use super::connection::{Connection, Lane, REPLY_TIMEOUT};
use super::inspect::inspect;
use super::script::Shard;
use super::settings::{RedisSettings, Topology};
use crate::domain::Time;
use crate::store::clock::ServerClock;
use crate::store::contract::StoreError;
use crate::store::format::Format;

const CLUSTER_SHARDS: usize = 64;
/// For this long, a failure to connect also answers the callers that queued up behind it.
const RECONNECT_GAP: Duration = Duration::from_millis(50);

pub struct Redis {
    pub(super) settings: RedisSettings,
    pub(super) shards: Vec<Shard>,
    pub(super) clock: ServerClock,
    /// When the format record was last found missing from a store that had one.
    pub(super) emptied_at: ArcSwapOption<Time>,
    has_connected: AtomicBool,
    /// This is `None` until connected, and after any sign that the connection or its server is no good.
    connection: ArcSwapOption<Connection>,
    /// This is locked while connecting, and keeps the last failure.
    connecting: Mutex<Option<(Instant, StoreError)>>,
}

impl From<RedisError> for StoreError {
    fn from(error: RedisError) -> Self {
        Self::Unavailable(format!("Redis: {error}"))
    }
}

impl Redis {
    pub fn new(settings: &RedisSettings) -> Self {
        if settings.tls {
            // This fails only if the embedding application has installed a provider of its own.
            _ = crate::outbound::crypto().install_default();
        }
        let count = if matches!(settings.topology, Topology::Cluster(_)) { CLUSTER_SHARDS } else { 1 };
        Self {
            settings: settings.clone(),
            shards: (0..count).map(|number| Shard::new(&settings.prefix, number)).collect(),
            clock: ServerClock::default(),
            emptied_at: ArcSwapOption::empty(),
            has_connected: AtomicBool::new(false),
            connection: ArcSwapOption::empty(),
            connecting: Mutex::default(),
        }
    }

    /// Takes the reply to `TIME`.
    pub(super) fn observe_clock(&self, (seconds, micros): (u64, u64)) {
        self.clock.observe(Time::from_millis(seconds.saturating_mul(1000).saturating_add(micros / 1000)));
    }

    pub fn waits_for_replicas(&self) -> bool {
        self.settings.wait_replicas > 0
    }

    /// The positions of `partitions`, grouped by their shard.
    pub(super) fn by_shard(&self, partitions: impl Iterator<Item = u8>) -> Vec<(&Shard, Vec<usize>)> {
        let mut groups = BTreeMap::<usize, Vec<usize>>::new();
        for (position, partition) in partitions.enumerate() {
            groups.entry(usize::from(partition) % self.shards.len()).or_default().push(position);
        }
        groups.into_iter().map(|(number, positions)| (&self.shards[number], positions)).collect()
    }

    pub(super) async fn query<T: FromRedisValue>(
        &self,
        shard: &Shard,
        command: Cmd,
        lane: Lane,
    ) -> Result<T, StoreError> {
        let mut pipeline = Pipeline::with_capacity(1);
        pipeline.add_command(command);
        parse(self.send(shard, &pipeline, lane).await?.pop().unwrap_or(Value::Nil))
    }

    /// Gives up on a single server after an I/O error, a timeout or a sign of its demotion.
    /// The Cluster client reconnects by itself, and the probe follows its failovers.
    pub(super) async fn send(
        &self,
        shard: &Shard,
        pipeline: &Pipeline,
        lane: Lane,
    ) -> Result<Vec<Value>, StoreError> {
        let connection = self.connection().await?;
        let replies = match tokio::time::timeout(
            lane.timeout(),
            connection.send(pipeline, shard.route(), lane),
        )
        .await
        {
            Ok(replies) => replies.map_err(StoreError::from),
            Err(_) => Err(no_answer()),
        };
        let is_demotion = |reply: &Value| matches!(reply, Value::ServerError(error) if matches!(error.code(), "READONLY" | "UNBLOCKED"));
        if !connection.is_cluster()
            && replies.as_ref().map_or(true, |replies| replies.iter().any(is_demotion))
        {
            self.disconnect(&connection);
        }
        replies
    }

    pub(super) fn disconnect(&self, connection: &Arc<Connection>) {
        self.connection.compare_and_swap(connection, None);
    }

    pub(super) async fn connection(&self) -> Result<Arc<Connection>, StoreError> {
        if let Some(connection) = self.connection.load_full() {
            return Ok(connection);
        }
        // This future is boxed, so that every command does not carry it around.
        let reconnect: BoxFuture<_> = Box::pin(self.reconnect());
        reconnect.await
    }

    async fn reconnect(&self) -> Result<Arc<Connection>, StoreError> {
        let mut failure = self.connecting.lock().await;
        if let Some(connection) = self.connection.load_full() {
            return Ok(connection);
        }
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| at.elapsed() < RECONNECT_GAP) {
            return Err(error.clone());
        }
        let connected = tokio::time::timeout(2 * REPLY_TIMEOUT, self.connect())
            .await
            .unwrap_or(Err(no_answer()))
            .map(Arc::new);
        *failure = connected.as_ref().err().map(|error| (Instant::now(), error.clone()));
        self.connection.store(connected.as_ref().ok().cloned());
        connected
    }

    /// No connection is used before its server and the store's format have been checked.
    async fn connect(&self) -> Result<Connection, StoreError> {
        let connection = Connection::open(&self.settings).await?;
        inspect(&connection, &self.settings).await?;

        let shard = &self.shards[0];
        let name = shard.named("format");
        let replies =
            connection.send(redis::pipe().cmd("TIME").get(&name), shard.route(), Lane::Write).await?;
        let (time, mut found): (_, Option<Vec<u8>>) = parse(Value::Array(replies))?;
        self.observe_clock(time);
        if found.is_none() {
            if self.has_connected.load(Relaxed) {
                self.emptied_at.store(self.clock.now().map(Arc::new));
            }
            let format = Format::current(self.shards.len()).text();
            let replies = connection
                .send(redis::pipe().set_nx(&name, format).get(&name), shard.route(), Lane::Write)
                .await?;
            (_, found) = parse::<(Value, _)>(Value::Array(replies))?;
        }
        Format::parse(&found.unwrap_or_default(), self.shards.len())?;
        self.has_connected.store(true, Relaxed);
        Ok(connection)
    }
}

fn no_answer() -> StoreError {
    StoreError::Unavailable("Redis did not answer in time".into())
}

/// The parser's own message is left out, because it quotes the reply.
pub(super) fn parse<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    from_redis_value(reply.extract_error()?)
        .map_err(|_| StoreError::Unavailable("Redis gave an unexpected reply".into()))
}
