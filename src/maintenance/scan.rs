//! Goes through a stopped store or a snapshot, and finds which records are whole.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bytes::Bytes;

use super::error::MaintenanceError;
use crate::env::Env;
use crate::schema::{BadRecord, Defect, Footprint, footprint, keys};
use crate::store::{Commit, CommitResult, Key, ReadView, Scan, StoreError};

/// A commit takes no further record once it has this many bytes.
const BATCH_BYTES: usize = 1 << 20;

/// What is wrong with a store's records and blobs.
#[derive(Default)]
pub struct Survey {
    /// The number of records and blobs, whole or not.
    pub count: u64,
    /// The values that cannot be read, and the records that lack a blob.
    pub bad: BTreeMap<Key, Defect>,
    /// The whole blobs that no whole record refers to.
    pub unused_blobs: BTreeSet<Key>,
}

impl Survey {
    pub fn bad_records(&self) -> impl Iterator<Item = BadRecord> {
        self.bad.iter().map(|(key, defect)| defect.at(*key))
    }

    /// Whether a key shares its prefix with a value that has `defect`, and so may belong to that value.
    pub fn may_belong_to(&self, defect: Defect, key: Key) -> bool {
        let first = Key { prefix: key.prefix, tag: 0, child: None };
        self.bad
            .range(first..)
            .take_while(|(other, _)| other.prefix == key.prefix)
            .any(|(_, found)| *found == defect)
    }
}

/// Gives each key once, with its value, a few at a time.
pub struct Values<'a> {
    view: &'a dyn ReadView,
    next_page: Option<Scan>,
    seen: HashSet<Key>,
    unread: Vec<Vec<Key>>,
}

impl<'a> Values<'a> {
    pub fn of(view: &'a dyn ReadView) -> Self {
        Self { view, next_page: Some(Scan::default()), seen: HashSet::new(), unread: Vec::new() }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<(Key, Bytes)>>, StoreError> {
        loop {
            if let Some(keys) = self.unread.pop() {
                let found = self.view.values(&keys).await?.into_iter().zip(keys);
                return Ok(Some(found.filter_map(|(stored, key)| Some((key, stored?.value))).collect()));
            }
            let Some(from) = self.next_page else { return Ok(None) };
            let page;
            (page, self.next_page) = self.view.keys(from).await?;
            let (large, small): (Vec<Key>, Vec<Key>) =
                page.into_iter().filter(|key| self.seen.insert(*key)).partition(|key| keys::is_blob(*key));
            self.unread = small.chunks(256).chain(large.chunks(4)).rev().map(<[Key]>::to_vec).collect();
        }
    }
}

/// Calls `each` once for every key.
pub async fn each_value(view: &dyn ReadView, mut each: impl FnMut(Key, Bytes)) -> Result<(), StoreError> {
    let mut values = Values::of(view);
    while let Some(some) = values.next().await? {
        some.into_iter().for_each(|(key, value)| each(key, value));
    }
    Ok(())
}

/// Checks every value, and shows `each` those that can be read.
pub async fn survey(
    view: &dyn ReadView,
    mut each: impl FnMut(Key, Footprint),
) -> Result<Survey, MaintenanceError> {
    if view.values(&[keys::UNFINISHED_IMPORT]).await?.pop().flatten().is_some() {
        return Err(StoreError::unfinished_import().into());
    }
    let mut survey = Survey::default();
    let mut needs = Vec::new();
    each_value(view, |key, value| {
        survey.count += 1;
        match footprint(key, &value) {
            Ok(_) if keys::is_blob(key) => _ = survey.unused_blobs.insert(key),
            Ok(found) => {
                if !found.blobs.is_empty() {
                    needs.push((key, found.blobs.clone()));
                }
                each(key, found);
            }
            Err(bad) => _ = survey.bad.insert(key, bad.defect),
        }
    })
    .await?;
    let whole_blobs = survey.unused_blobs.clone();
    for (record, blobs) in needs {
        match blobs.iter().find(|blob| !whole_blobs.contains(blob)) {
            Some(blob) => {
                _ = survey.bad.insert(record, survey.bad.get(blob).copied().unwrap_or(Defect::Damaged))
            }
            None => blobs.iter().for_each(|blob| _ = survey.unused_blobs.remove(blob)),
        }
    }
    Ok(survey)
}

/// Gathers small commits into large ones.
#[derive(Default)]
pub struct Batch {
    commits: BTreeMap<u8, Commit>,
    bytes: usize,
}

impl Batch {
    /// Adds a commit, and makes all of them if there are enough. Says whether their preconditions held.
    pub async fn add(&mut self, env: &Env, commit: Commit) -> Result<bool, StoreError> {
        let written: usize = commit.writes.iter().flat_map(|(_, value)| value).map(Bytes::len).sum();
        self.bytes += written + 256;
        let merged = self
            .commits
            .entry(commit.partition)
            .or_insert_with(|| Commit { partition: commit.partition, ..Commit::default() });
        merged.preconditions.extend(commit.preconditions);
        merged.writes.extend(commit.writes);
        merged.index_changes.extend(commit.index_changes);
        merged.needs_room |= commit.needs_room;
        if self.bytes >= BATCH_BYTES { self.flush(env).await } else { Ok(true) }
    }

    /// Makes the commits so far, and says whether their preconditions held.
    pub async fn flush(&mut self, env: &Env) -> Result<bool, StoreError> {
        let commits: Vec<_> = std::mem::take(self).commits.into_values().collect();
        if commits.is_empty() {
            return Ok(true);
        }
        let results: Result<Vec<_>, _> =
            env.store.commit(env.new_version(), commits).await.into_iter().collect();
        Ok(results?.into_iter().all(|result| result == CommitResult::Committed))
    }
}
