//! One run of a transaction: the values that it sees, and the changes that it asks for.
//!
//! It runs inside a group commit, so it does no I/O, and does no more with a large value than copy and checksum it.

use std::cell::RefCell;

use bytes::Bytes;
use foldhash::HashMap;

use super::comparisons::Comparison;
use super::storage::LoadedRecord;
use super::update::Update;
use crate::domain::{BlobId, Refusal, Time};
use crate::schema::indexes::Entries;
use crate::schema::{BadRecord, Entry};
use crate::store::{Index, IndexChange, Key};

/// A change to one stored value.
pub trait Transaction: Send + 'static {
    type Output: Send;

    fn update(&self) -> &Update;

    /// This can be called more than once, so it must have no effect but on the scope and in its output.
    fn run(&self, scope: &Scope) -> Result<Self::Output, Stop>;
}

/// Why a run ends without an output. Its changes are then dropped.
pub enum Stop {
    Refused(Refusal),
    BadRecord(BadRecord),
    /// The caller has to upgrade the record from format 1.
    NeedsUpgrade,
    /// The caller has to compare some of the record's blobs, or to read some so that they can be copied.
    NeedsBlobs {
        stored: Box<LoadedRecord>,
        comparisons: Vec<Comparison>,
        copies: Vec<BlobId>,
    },
}

/// What a run has relied on, and what it changes. A committer uses the same buffers for every run.
#[derive(Default)]
pub struct Changes {
    pub read: Vec<Key>,
    /// These were taken to be absent without a read. The commit's preconditions check that.
    pub assumed_absent: Vec<Key>,
    /// If there are any of these, the run counts for nothing. The group reads them, and runs the transaction again.
    pub unread: Vec<Key>,
    pub writes: Vec<(Key, Option<Bytes>)>,
    pub entries: Vec<(Index, Entry, IndexChange)>,
}

pub struct Scope<'a> {
    /// The store's values, with the changes of the group so far.
    pub values: &'a HashMap<Key, Option<Bytes>>,
    pub now: Time,
    pub jitter: f64,
    /// Whether keys that are nearly always absent may be taken to be so. That saves a round trip.
    pub is_optimistic: bool,
    pub changes: RefCell<&'a mut Changes>,
}

impl Changes {
    pub fn clear(&mut self) {
        [&mut self.read, &mut self.assumed_absent, &mut self.unread].into_iter().for_each(Vec::clear);
        self.writes.clear();
        self.entries.clear();
    }
}

impl Scope<'_> {
    /// The value of the update's own key, which the group has always read.
    pub fn value_of(&self, update: &Update) -> Option<&Bytes> {
        self.changes.borrow_mut().read.push(update.key);
        self.values.get(&update.key)?.as_ref()
    }

    /// The value of another key in the same partition. If that has not been read yet, the run is repeated.
    pub fn read(&self, key: Key) -> Option<&Bytes> {
        let mut changes = self.changes.borrow_mut();
        let value = self.values.get(&key);
        if value.is_some() {
            changes.read.push(key)
        } else {
            changes.unread.push(key)
        }
        value?.as_ref()
    }

    pub fn exists(&self, key: Key) -> bool {
        let mut changes = self.changes.borrow_mut();
        let value = self.values.get(&key);
        match value {
            Some(_) => changes.read.push(key),
            None if self.is_optimistic => changes.assumed_absent.push(key),
            None => changes.unread.push(key),
        }
        value.is_some_and(Option::is_some)
    }

    /// `None` deletes the key.
    pub fn write(&self, key: Key, value: Option<Bytes>) {
        self.changes.borrow_mut().writes.push((key, value));
    }

    /// Removes the queue entry that led to the update, if it is not among the stored value's `entries`.
    pub fn remove_stale_entry(&self, update: &Update, entries: &Entries) {
        if let Some((index, entry)) = update.queued.clone().filter(|queued| !entries.contains(queued)) {
            self.changes.borrow_mut().entries.push((index, entry, IndexChange::Remove));
        }
    }

    /// Changes the indexes by the difference between two sorted lists of entries.
    pub fn replace_entries(&self, before: &Entries, after: &Entries) {
        let mut changes = self.changes.borrow_mut();
        for (own, other, change) in [(before, after, IndexChange::Remove), (after, before, IndexChange::Add)]
        {
            let differing = own.iter().filter(|entry| other.binary_search(entry).is_err());
            changes.entries.extend(differing.map(|(index, entry)| (index.clone(), *entry, change)));
        }
    }
}
