//! A store in memory, for the simulation and for tests of the use cases and the workers.
//!
//! Its clock is tokio's, so a test that pauses time can let days pass at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::clock::ServerClock;
use super::contract::{
    Commit, CommitResult, Direction, Durability, DurabilityLevel, Health, Index, IndexChange, Member, Range,
    Scan, StoreError, Stored, Version, time_of,
};
use super::format::Format;
use super::interface::{Capabilities, Store};
use super::key::Key;
use crate::domain::Time;

/// One instance's connection to the contents.
pub struct Memory {
    pub parallel_commits: usize,
    contents: Arc<Mutex<Contents>>,
    link: Option<Box<dyn Link>>,
    /// The local time at an instant.
    local_clock: (Time, Instant),
    store_clock: ServerClock,
}

/// The network between an instance and the store.
pub trait Link: Send + Sync {
    /// Runs `request` at most once. After an error it may have run, or may still run later.
    fn carry(
        &self,
        is_commit: bool,
        request: Box<dyn FnOnce() + Send>,
    ) -> BoxFuture<'_, Result<(), StoreError>>;
}

pub struct Contents {
    pub values: BTreeMap<Key, Stored>,
    pub indexes: BTreeMap<String, BTreeSet<Member>>,
    /// While this is set, commits that need room are refused.
    pub is_full: bool,
    /// The time at which the clock began. A test moves it to make the clock jump.
    pub epoch: Time,
    started: Instant,
    format: Format,
    /// While a replica lags, this has what it takes to go back to that replica's state.
    undo: Option<Vec<Undo>>,
}

enum Undo {
    Value(Key, Option<Stored>),
    Member(Index, Member, IndexChange),
    Format(Format),
}

impl Memory {
    pub fn starting_at(epoch: Time) -> Self {
        Self::connect(Arc::new(Contents::starting_at(epoch).into()), None, epoch)
    }

    /// Without a link, every request is answered at once.
    pub fn connect(contents: Arc<Mutex<Contents>>, link: Option<Box<dyn Link>>, local_time: Time) -> Self {
        Self {
            parallel_commits: 1,
            contents,
            link,
            local_clock: (local_time, Instant::now()),
            store_clock: ServerClock::default(),
        }
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock()
    }

    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Contents) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        self.request(false, work).await
    }

    async fn request<T: Send + 'static>(
        &self,
        is_commit: bool,
        work: impl FnOnce(&mut Contents) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let Some(link) = &self.link else { return Ok(work(&mut self.contents())) };
        let (contents, (reply, mut answer)) = (self.contents.clone(), oneshot::channel());
        link.carry(is_commit, Box::new(move || _ = reply.send(work(&mut contents.lock())))).await?;

        self.store_clock.observe(self.contents().now());
        answer.try_recv().map_err(|_| StoreError::timeout())
    }
}

#[async_trait]
impl Store for Memory {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            parallel_commits: self.parallel_commits,
            is_shared: true,
            needs_fence: false,
            may_miss_heads: true,
        }
    }

    fn clock(&self) -> Option<Time> {
        if self.link.is_some() { self.store_clock.now() } else { Some(self.contents().now()) }
    }

    fn local_time(&self) -> Time {
        self.local_clock.0 + self.local_clock.1.elapsed()
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        let keys = keys.to_vec();
        self.ask(move |contents| keys.iter().map(|key| contents.values.get(key).cloned()).collect()).await
    }

    async fn commit(&self, version: Version, commits: Vec<Commit>) -> Vec<Result<CommitResult, StoreError>> {
        tokio::task::yield_now().await;
        let count = commits.len();
        let results = self.request(true, move |contents| {
            commits.into_iter().map(|commit| contents.commit(version, commit)).collect()
        });
        results.await.unwrap_or_else(|error| vec![Err(error); count])
    }

    async fn range(&self, index: &Index, range: &Range, limit: usize) -> Result<Vec<Member>, StoreError> {
        let (name, Range { from, before, direction }) = (index.name.clone(), range.clone());
        self.ask(move |contents| {
            let members =
                contents.indexes.get(&*name).map(|members| members.range(from.min(before.clone())..before));
            let members = members.into_iter().flatten().cloned();
            match direction {
                Direction::Ascending => members.take(limit).collect(),
                Direction::Descending => members.rev().take(limit).collect(),
            }
        })
        .await
    }

    async fn count(&self, index: &Index) -> Result<u64, StoreError> {
        let name = index.name.clone();
        self.ask(move |contents| contents.indexes.get(&*name).map_or(0, |members| members.len() as u64)).await
    }

    async fn queue_heads(&self) -> Result<Vec<(String, Time)>, StoreError> {
        let head = |(name, members): (&String, &BTreeSet<Member>)| {
            members.first().map(|first| (name.clone(), time_of(first)))
        };
        self.ask(move |contents| contents.indexes.iter().filter_map(head).collect()).await
    }

    async fn index_names(&self) -> Result<Vec<String>, StoreError> {
        self.ask(|contents| contents.indexes.keys().cloned().collect()).await
    }

    async fn scan(&self, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError> {
        let later = move |key: &Key| Some(*key) > from.after;
        let keys: Vec<_> = self
            .ask(move |contents| contents.values.keys().copied().filter(later).take(256).collect())
            .await?;
        let next = keys.last().map(|last| Scan { after: Some(*last), ..from });
        Ok((keys, next))
    }

    async fn probe(&self) -> Result<Health, StoreError> {
        let probe = Commit { needs_room: true, ..Commit::default() };
        self.ask(|contents| contents.commit([u8::MAX; 8], probe)).await?.map(|_| Health::default())
    }

    async fn durability(&self) -> Result<Durability, StoreError> {
        Ok(Durability {
            kind: "memory",
            level: DurabilityLevel::Weak,
            detail: "nothing is kept".into(),
            wait_replicas: 0,
        })
    }

    async fn read_format(&self) -> Result<Format, StoreError> {
        self.ask(|contents| contents.format.clone()).await
    }

    async fn write_format(&self, format: &Format) -> Result<(), StoreError> {
        let format = format.clone();
        self.ask(|contents| {
            let old = std::mem::replace(&mut contents.format, format);
            contents.note(|| Undo::Format(old));
        })
        .await
    }
}

impl Contents {
    pub fn starting_at(epoch: Time) -> Self {
        Self {
            values: BTreeMap::new(),
            indexes: BTreeMap::new(),
            is_full: false,
            epoch,
            started: Instant::now(),
            format: Format::current(1),
            undo: None,
        }
    }

    pub fn now(&self) -> Time {
        self.epoch + self.started.elapsed()
    }

    pub fn stop_replicating(&mut self) {
        self.undo = Some(Vec::new());
    }

    /// Loses all that was written since [`Contents::stop_replicating`], and gives its keys.
    pub fn fail_over(&mut self) -> Vec<Key> {
        let mut lost = Vec::new();
        for undo in self.undo.take().into_iter().flatten().rev() {
            match undo {
                Undo::Value(key, old) => {
                    self.set(key, old);
                    lost.push(key);
                }
                Undo::Member(index, member, change) => self.change_index(index, member, change),
                Undo::Format(format) => self.format = format,
            }
        }
        lost
    }

    pub fn commit(&mut self, version: Version, commit: Commit) -> Result<CommitResult, StoreError> {
        if self.is_full && commit.needs_room {
            return Err(StoreError::Unavailable("it is full".into()));
        }
        let version_of = |key| self.values.get(key).map(|stored| stored.version);
        if commit.preconditions.iter().any(|(key, _)| version_of(key) == Some(version)) {
            return Ok(CommitResult::Committed);
        } else if commit.preconditions.iter().any(|(key, expected)| version_of(key) != *expected) {
            return Ok(CommitResult::PreconditionFailed);
        }
        for (key, value) in commit.writes {
            self.set(key, value.map(|value| Stored { version, value }));
        }
        for (index, member, change) in commit.index_changes {
            self.change_index(index, member, change);
        }
        Ok(CommitResult::Committed)
    }

    fn set(&mut self, key: Key, stored: Option<Stored>) {
        let old = match stored {
            Some(stored) => self.values.insert(key, stored),
            None => self.values.remove(&key),
        };
        self.note(|| Undo::Value(key, old));
    }

    fn change_index(&mut self, index: Index, member: Member, change: IndexChange) {
        let members = self.indexes.entry(index.name.to_string()).or_default();
        let (has_changed, reverse) = match change {
            IndexChange::Add => (members.insert(member.clone()), IndexChange::Remove),
            IndexChange::Remove => (members.remove(&member), IndexChange::Add),
        };
        if has_changed {
            self.note(|| Undo::Member(index, member, reverse));
        }
    }

    fn note(&mut self, undo: impl FnOnce() -> Undo) {
        if let Some(all) = &mut self.undo {
            all.push(undo());
        }
    }
}
