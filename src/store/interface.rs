//! What every store has to do. `conformance.rs` holds each store to it.

use async_trait::async_trait;

use super::contract::{
    Commit, CommitResult, Durability, Health, Index, Member, Range, Scan, StoreError, Stored, Version,
    system_time,
};
use super::format::Format;
use super::key::Key;
use crate::domain::Time;

/// The ways in which stores differ. There is no default, so a new store has to state each of them.
#[derive(Clone, Copy)]
pub struct Capabilities {
    /// How many group commits may be in flight. Partitions that are equal modulo this number share a group.
    pub parallel_commits: usize,
    /// Whether other instances can use the store at the same time.
    pub is_shared: bool,
    /// Whether a read can return a write that is not durable yet, such as one that no replica holds.
    /// An answer that changes nothing then needs an empty commit, which waits until that write is durable.
    pub needs_fence: bool,
    /// Whether an instance of format 1 can fill a queue without [`Store::queue_heads`] showing it.
    pub may_miss_heads: bool,
}

/// Records that do not change while they are read: those of a snapshot, or of a store whose instances are stopped.
#[async_trait]
pub trait ReadView: Send + Sync {
    async fn values(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError>;

    /// This is like [`Store::scan`].
    async fn keys(&self, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError>;
}

#[async_trait]
impl ReadView for &dyn Store {
    async fn values(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        self.read_large(keys).await
    }

    async fn keys(&self, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError> {
        self.scan(from).await
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// What the store's clock shows, once it has been read. Everything goes by `Env::now`, which checks it for jumps.
    fn clock(&self) -> Option<Time>;

    /// The clock of the machine that this instance runs on.
    fn local_time(&self) -> Time {
        system_time()
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError>;

    /// Reads values that may be large, without holding up [`Store::read`].
    async fn read_large(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        self.read(keys).await
    }

    /// Makes each commit durable, unless one of its preconditions fails. Everything written gets `version`.
    ///
    /// No two of the commits may be for the same partition. A commit that is sent twice finds its own version
    /// in the store. It then counts as made, and changes nothing further.
    async fn commit(&self, version: Version, commits: Vec<Commit>) -> Vec<Result<CommitResult, StoreError>>;

    /// Up to `limit` members of an index. A queue leaves out the shards that are known to be down,
    /// so that the work of the other shards goes on.
    async fn range(&self, index: &Index, range: &Range, limit: usize) -> Result<Vec<Member>, StoreError>;

    async fn count(&self, index: &Index) -> Result<u64, StoreError>;

    /// The name and the earliest time of each queue that is not empty. Other indexes may be among them.
    ///
    /// The scheduler calls this twice a second, so empty queues should cost nothing.
    async fn queue_heads(&self) -> Result<Vec<(String, Time)>, StoreError>;

    /// The name of every index that may have members.
    async fn index_names(&self) -> Result<Vec<String>, StoreError>;

    /// One page of all keys, in no order and perhaps with repeats, and where the next page begins.
    async fn scan(&self, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError>;

    /// All records as they are now, while commits go on. This gives `None` if the store cannot do that.
    async fn snapshot(&self) -> Result<Option<Box<dyn ReadView>>, StoreError> {
        Ok(None)
    }

    /// Checks that the store takes commits. Called regularly, it also follows failovers and the clock.
    async fn probe(&self) -> Result<Health, StoreError>;

    async fn durability(&self) -> Result<Durability, StoreError>;

    async fn read_format(&self) -> Result<Format, StoreError>;

    async fn write_format(&self, format: &Format) -> Result<(), StoreError>;

    /// Marks the store as having today's format, which has to happen before the first write.
    ///
    /// If the store may still hold records of format 1, this gives the time at which it was first marked.
    async fn raise_format(&self) -> Result<Option<Time>, StoreError> {
        let found = self.read_format().await?;
        if found.is_current() {
            return Ok(found.upgrading_since());
        }
        let now = self.clock().unwrap_or_else(|| self.local_time());
        self.set_upgrading_since(Some(now)).await?;
        Ok(Some(now))
    }

    /// Records that the store may hold records of format 1, or with `None` that it no longer does.
    async fn set_upgrading_since(&self, since: Option<Time>) -> Result<(), StoreError> {
        self.write_format(&self.read_format().await?.raised(since)).await
    }
}
