//! The types in which every store is spoken to.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::key::Key;
use crate::domain::{Time, named};

/// An ordered set of [`Member`]s.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index {
    pub name: SmolStr,
    /// The members of a queue begin with the time at which they are due, as six bytes.
    pub is_queue: bool,
}

/// Members sort by their bytes.
pub type Member = SmallVec<[u8; 48]>;

/// The members from `from` up to, but not including, `before`.
#[derive(Clone, Debug)]
pub struct Range {
    pub from: Member,
    pub before: Member,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    #[default]
    Ascending,
    Descending,
}

/// This is drawn at random for each group commit, and stored with each value that it writes.
/// All zeros stands for an absent key, and all ones is the probe's.
pub type Version = [u8; 8];

#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub version: Version,
    pub value: Bytes,
}

/// Changes within one partition, which are made together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub partition: u8,
    /// The version that each key must still have, or `None` if it must still be absent.
    pub preconditions: SmallVec<[(Key, Option<Version>); 2]>,
    /// `None` deletes the key.
    pub writes: SmallVec<[(Key, Option<Bytes>); 1]>,
    pub index_changes: Vec<(Index, Member, IndexChange)>,
    /// A full store refuses a commit that needs room, so that it can still make those that free some.
    pub needs_room: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexChange {
    Add,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitResult {
    Committed,
    /// Nothing was written.
    PreconditionFailed,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// It is worth trying again. A commit that ends this way may have been made.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// Someone has to change the store or the config first.
    #[error("{0}")]
    Misconfigured(String),
    /// The store's own file is damaged, so no single record can be named.
    #[error("the store's file is damaged ({0}); stop settlehook, and run `settlehook repair`")]
    Corrupt(String),
}

named! {
    /// What an acknowledged commit survives: `synced` a power cut, `weak` perhaps not even a restart.
    pub enum DurabilityLevel {
        Synced = "synced",
        Unknown = "unknown",
        Weak = "weak",
    }
}

#[derive(Clone, Debug)]
pub struct Durability {
    /// `embedded`, `postgres`, `standalone`, `sentinel` or `cluster`.
    pub kind: &'static str,
    pub level: DurabilityLevel,
    pub detail: String,
    pub wait_replicas: u32,
}

/// What a probe found in a store that takes commits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Health {
    /// The shards of a Cluster that take no new work, while others do.
    pub failing_shards: usize,
    /// When the store was found empty although this instance had been using it.
    pub emptied_at: Option<Time>,
}

/// A place in a scan of all keys. The default is its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scan {
    pub(super) after: Option<Key>,
    pub(super) node: usize,
    pub(super) cursor: u64,
}

/// This machine's clock.
pub fn system_time() -> Time {
    Time::default() + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

impl Index {
    pub const fn list(name: &'static str) -> Self {
        Self { name: SmolStr::new_static(name), is_queue: false }
    }

    pub fn queue(name: impl Into<SmolStr>) -> Self {
        Self { name: name.into(), is_queue: true }
    }
}

impl Range {
    pub fn all() -> Self {
        Self { from: Member::new(), before: Member::from_slice(&[0xff; 64]), direction: Direction::Ascending }
    }

    /// Narrows the range to what follows `member` in its direction.
    pub fn continue_after(&mut self, member: &[u8]) {
        match self.direction {
            Direction::Ascending => {
                self.from = self.from.clone().max(member.iter().copied().chain([0]).collect())
            }
            Direction::Descending => self.before = self.before.clone().min(member.into()),
        }
    }

    pub fn contains(&self, member: &[u8]) -> bool {
        *self.from <= *member && *member < *self.before
    }
}

impl StoreError {
    pub fn unfinished_import() -> Self {
        Self::Misconfigured("an import into this store has not finished; run it again".into())
    }

    pub fn timeout() -> Self {
        Self::Unavailable("it did not answer in time".into())
    }
}

impl Stored {
    /// Splits what a store holds under a key: the version, and then the value.
    pub(super) fn split(bytes: Bytes) -> Self {
        let version = bytes.first_chunk().copied().unwrap_or_default();
        Self { version, value: bytes.slice(bytes.len().min(version.len())..) }
    }
}

/// The time with which a queue's member begins.
pub(super) fn time_of(member: &[u8]) -> Time {
    Time::from_millis(member.iter().take(6).fold(0, |millis, byte| millis << 8 | u64::from(*byte)))
}
