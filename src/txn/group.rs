//! Group commit: take the jobs that are waiting, read once, run each in order, and commit once.
//!
//! There is no timer, so a lone job goes at once. A partition belongs to one committer, which has one group
//! in flight, so an instance does not race with itself. A job is answered only when its partition's commit has
//! been made, even if it merely saw what an earlier job wrote.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use smol_str::SmolStr;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::scope::{Changes, Scope};
use super::storage::Storage;
use super::update::{Mode, Update, WhenFull};
use crate::domain::Time;
use crate::store::{Commit, CommitResult, IndexChange, Key, StoreError, Stored, Version};

const MAX_JOBS: usize = 256;
/// A group takes on no further job once it has read and written this much.
const MAX_BYTES: usize = 2 << 20;
/// A read-only job may have seen another job's uncommitted write. If that write fails, the job is run again, up to
/// this many times. After a failed precondition, any job is run again until its caller gives up.
const MAX_RETRIES: u32 = 4;
/// An entry that is due within this time wakes its worker. The scheduler finds later ones.
const SOON: Duration = Duration::from_secs(1);

/// A transaction of any type, with the caller that waits for it.
pub trait Job: Send {
    fn update(&self) -> &Update;
    /// Runs the transaction, and keeps its result until the commit has been made.
    fn run(&mut self, scope: &Scope) -> Tried;
    /// Gives the caller the result with the value that its key now has, or the reason why nothing was committed.
    fn finish(self: Box<Self>, committed: Result<Option<Stored>, StoreError>);
    fn is_abandoned(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tried {
    /// Its result holds only if its changes are committed.
    DependsOnCommit,
    /// It changes nothing: it was refused, is a dry run, or its caller has more to load.
    ReadOnly,
}

struct Waiting {
    job: Box<dyn Job>,
    retries: u32,
}

/// Commits the jobs that come in, until the last sender has gone.
pub async fn run_committer(storage: Arc<Storage>, mut incoming: mpsc::Receiver<Box<dyn Job>>) {
    let mut waiting = Vec::new();
    let mut changes = Changes::default();
    loop {
        if waiting.is_empty() {
            let Some(job) = incoming.recv().await else { return };
            waiting.push(Waiting { job, retries: 0 });
        }
        waiting.reserve(incoming.len().min(MAX_JOBS));
        while waiting.len() < MAX_JOBS
            && let Ok(job) = incoming.try_recv()
        {
            waiting.push(Waiting { job, retries: 0 });
        }
        waiting.retain(|waiting| !waiting.job.is_abandoned());
        let group = async {
            let mut group = Group::new(&storage, waiting.len());
            group.run(waiting, &mut changes).await;
            group.commit().await
        };
        // Any other bug costs one group its answers, which are then 503s, and does not end the committer.
        waiting = AssertUnwindSafe(group).catch_unwind().await.unwrap_or_default();
    }
}

struct Group<'a> {
    storage: &'a Storage,
    /// The store as the group's jobs have left it so far.
    values: HashMap<Key, Option<Bytes>>,
    /// The versions of the keys that the store had when they were read.
    versions: HashMap<Key, Version>,
    /// What the group does in each partition, in the order of its jobs.
    commits: BTreeMap<u8, PartitionCommit>,
    /// The queues that get work which is due soon.
    woken: Vec<SmolStr>,
    bytes: usize,
    finished: Vec<(Waiting, Tried)>,
    next_group: Vec<Waiting>,
}

#[derive(Default)]
struct PartitionCommit {
    commit: Commit,
    /// Whether a job ran on a value that its caller expected, which only the commit's preconditions can confirm.
    has_unread_value: bool,
}

impl<'a> Group<'a> {
    fn new(storage: &'a Storage, size: usize) -> Self {
        Self {
            storage,
            values: HashMap::with_capacity_and_hasher(size, Default::default()),
            versions: HashMap::with_capacity_and_hasher(size, Default::default()),
            commits: BTreeMap::new(),
            woken: Vec::new(),
            bytes: 0,
            finished: Vec::with_capacity(size),
            next_group: Vec::new(),
        }
    }

    /// Reads what the jobs need, in as few rounds as they allow, and runs each to its result.
    async fn run(&mut self, mut unfinished: Vec<Waiting>, changes: &mut Changes) {
        let mut wanted = Vec::with_capacity(unfinished.len());
        wanted
            .extend(unfinished.iter().filter(|one| one.expected().is_none()).map(|one| one.job.update().key));
        // All rounds go by one time. An id can follow from the time, so a job would otherwise ask for a new key in each.
        let mut time = None;
        while !unfinished.is_empty() {
            if let Err(error) = self.read(std::mem::take(&mut wanted)).await {
                return unfinished.into_iter().for_each(|one| one.job.finish(Err(error.clone())));
            }
            let now = *time.get_or_insert_with(|| self.storage.env.now());
            unfinished.retain(|one| !one.job.is_abandoned());
            for mut one in std::mem::take(&mut unfinished) {
                if self.bytes > MAX_BYTES && !self.finished.is_empty() {
                    self.next_group.push(one);
                    continue;
                }
                // A bug in one decision costs only that job its answer. A run changes nothing but `changes`.
                let Ok(tried) = catch_unwind(AssertUnwindSafe(|| self.run_one(&mut one, now, changes)))
                else {
                    one.job.finish(Err(StoreError::Unavailable(
                        "settlehook failed on this record; its log has the cause".into(),
                    )));
                    continue;
                };
                if !changes.unread.is_empty() {
                    wanted.append(&mut changes.unread);
                    unfinished.push(one);
                    continue;
                } else if tried == Tried::DependsOnCommit {
                    self.apply(one.job.update(), now, changes);
                }
                self.finished.push((one, tried));
            }
        }
    }

    fn run_one(&mut self, one: &mut Waiting, now: Time, changes: &mut Changes) -> Tried {
        let Update { key, mode, .. } = *one.job.update();
        if let Some(Stored { version, value }) = one.expected().filter(|_| !self.values.contains_key(&key)) {
            self.values.insert(key, Some(value.clone()));
            self.versions.insert(key, *version);
            let partition = self.commits.entry(key.partition()).or_default();
            partition.commit.preconditions.push((key, Some(*version)));
            partition.has_unread_value = true;
        }
        changes.clear();
        let tried = one.job.run(&Scope {
            values: &self.values,
            now,
            jitter: self.storage.env.random(),
            is_optimistic: one.retries == 0 && mode == Mode::Commit,
            changes: changes.into(),
        });
        if mode == Mode::DryRun { Tried::ReadOnly } else { tried }
    }

    async fn read(&mut self, mut keys: Vec<Key>) -> Result<(), StoreError> {
        keys.sort_unstable();
        keys.dedup();
        keys.retain(|key| !self.values.contains_key(key));
        for (stored, key) in self.storage.read(&keys).await?.into_iter().zip(keys) {
            self.versions.extend(stored.as_ref().map(|stored| (key, stored.version)));
            self.bytes += stored.as_ref().map_or(0, |stored| stored.value.len());
            self.values.insert(key, stored.map(|stored| stored.value));
        }
        Ok(())
    }

    fn apply(&mut self, update: &Update, now: Time, changes: &mut Changes) {
        let commit = &mut self.commits.entry(update.key.partition()).or_default().commit;
        let read = changes.read.iter().map(|key| (*key, self.versions.get(key).copied()));
        for precondition in read.chain(changes.assumed_absent.iter().map(|key| (*key, None))) {
            if !commit.preconditions.contains(&precondition) {
                commit.preconditions.push(precondition);
            }
        }
        commit.needs_room |= update.when_full == WhenFull::Refuse && !changes.writes.is_empty();
        for (key, value) in changes.writes.drain(..) {
            self.bytes += value.as_ref().map_or(0, Bytes::len);
            commit.writes.retain(|(written, _)| *written != key);
            commit.writes.push((key, value.clone()));
            self.values.insert(key, value);
        }
        commit.index_changes.reserve(changes.entries.len());
        for (index, entry, change) in changes.entries.drain(..) {
            let is_due_soon = index.is_queue && change == IndexChange::Add && entry.at <= now + SOON;
            if is_due_soon && !self.woken.contains(&index.name) {
                self.woken.push(index.name.clone());
            }
            commit.index_changes.push((index, entry.member(), change));
        }
    }

    /// Commits, answers the jobs, and gives those that have to be run again.
    async fn commit(mut self) -> Vec<Waiting> {
        let Storage { env, metrics, signals, .. } = self.storage;
        let needs_fence = env.store.capabilities().needs_fence;
        let mut commits = Vec::with_capacity(self.commits.len());
        for (partition, PartitionCommit { mut commit, has_unread_value }) in self.commits {
            // A duplicate writes nothing, but must not be acknowledged while the first write is only on the primary.
            if needs_fence
                || has_unread_value
                || !commit.writes.is_empty()
                || !commit.index_changes.is_empty()
            {
                keep_last_changes(&mut commit);
                commits.push(Commit { partition, ..commit });
            }
        }
        let partitions: Vec<u8> = commits.iter().map(|commit| commit.partition).collect();
        let version = env.new_version();
        self.versions
            .extend(commits.iter().flat_map(|commit| &commit.writes).map(|(key, _)| (*key, version)));
        let mut results = Vec::new();
        if !commits.is_empty() {
            let started = Instant::now();
            results = env.store.commit(version, commits).await;
            metrics.committed(started.elapsed());
        }

        let changed = self.finished.iter().filter(|(_, tried)| *tried == Tried::DependsOnCommit);
        signals.report_versions(changed.map(|(one, _)| (one.job.update().key, version)));
        self.woken.iter().for_each(|name| signals.wake_queue(name));
        for (Waiting { job, retries }, tried) in self.finished {
            let key = job.update().key;
            match partitions.binary_search(&key.partition()).map(|position| &results[position]) {
                Ok(Ok(CommitResult::Committed)) | Err(_) => {
                    let stored = self.versions.get(&key).zip(self.values.get(&key).cloned().flatten());
                    job.finish(Ok(stored.map(|(version, value)| Stored { version: *version, value })));
                }
                Ok(Err(error)) if tried == Tried::DependsOnCommit || retries >= MAX_RETRIES => {
                    job.finish(Err(error.clone()))
                }
                Ok(_) => self.next_group.push(Waiting { job, retries: retries.saturating_add(1) }),
            }
        }
        self.next_group
    }
}

impl Waiting {
    /// The value that its caller expects, unless a commit has already failed on it.
    fn expected(&self) -> Option<&Stored> {
        self.job.update().expected.as_ref().filter(|_| self.retries == 0)
    }
}

/// Of several changes to one member of an index, only the last counts.
fn keep_last_changes(Commit { index_changes, .. }: &mut Commit) {
    // The sort is stable, so after the reversal the last change to a member comes first, and stays.
    index_changes.reverse();
    index_changes.sort_by(|a, b| (&a.1, &a.0).cmp(&(&b.1, &b.0)));
    index_changes.dedup_by(|a, b| a.1 == b.1 && a.0 == b.0);
}
