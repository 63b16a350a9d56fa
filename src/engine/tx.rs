//! One use case's view of one partition: typed records over what has been read so far.

use std::cell::{Cell, RefCell};

use bytes::Bytes;
use foldhash::HashMap;

use super::loan::Loan;
use super::record::{Case, Entries, Record, VALUE};
use super::{Hub, Parcel, Queue};
use crate::config::Config;
use crate::domain::{Context, Halt, Hasher, Json, Payload, Print, Refusal, Shelf, Step, Time};
use crate::store::{Entry, Index, Key};

/// The bytes of results and other values that a record holds itself. The rest is shelved beside it.
pub const INLINE_BUDGET: usize = 4096;
/// A value this small costs less inline than a key of its own would.
const NEVER_SHELVED: usize = 64;

pub struct Tx<'a> {
    pub hub: &'a Hub,
    pub config: &'a Config,
    pub now: Time,
    first_try: bool,
    /// The store's values, with the changes of the group so far.
    known: &'a HashMap<Key, Option<Bytes>>,
    pub trail: Trail,
}

/// What a use case has read, missed and changed.
#[derive(Default)]
pub struct Trail {
    pub guarded: RefCell<Vec<Key>>,
    pub missing: RefCell<Vec<Key>>,
    /// A shelved value has gone, so its record has changed since it was read.
    pub stale: Cell<bool>,
    pub writes: Vec<(Key, Option<Bytes>)>,
    pub entries: Vec<(Index, Entry, bool)>,
    /// Notifications leased by this commit, for the delivery worker.
    pub parcels: Vec<Parcel>,
}

/// A record, and what the store has of it.
pub struct Held<R> {
    pub key: Key,
    pub record: R,
    bytes: Option<Bytes>,
    entries: Entries,
    shelved: Vec<Key>,
}

impl<R> Held<R> {
    /// A record that the store is known, or guarded, not to have.
    pub fn new(key: Key, record: R) -> Self {
        Self { key, record, bytes: None, entries: Vec::new(), shelved: Vec::new() }
    }
}

impl<'a> Tx<'a> {
    pub fn new(
        hub: &'a Hub,
        config: &'a Config,
        known: &'a HashMap<Key, Option<Bytes>>,
        first_try: bool,
    ) -> Self {
        Self { hub, config, now: hub.store.now(), first_try, known, trail: Trail::default() }
    }

    /// The commit lands only if the record, or its absence, is unchanged by then.
    pub fn load<R: Record>(&self, key: Key) -> Step<Option<Held<R>>> {
        self.trail.guarded.borrow_mut().push(key);
        let Some(bytes) = self.bytes(key)? else { return Ok(None) };
        let mut record = R::decode(&bytes).ok_or(Refusal::Damaged)?;
        Ok(Some(Held {
            key,
            entries: record.entries(key),
            shelved: record.shelved(key),
            record,
            bytes: Some(bytes),
        }))
    }

    pub fn load_or<R: Record>(&self, key: Key, new: impl FnOnce() -> R) -> Step<Held<R>> {
        Ok(self.load(key)?.unwrap_or_else(|| Held::new(key, new())))
    }

    pub fn require<R: Record>(&self, key: Key, what: &'static str) -> Step<Held<R>> {
        self.load(key)?.ok_or(Refusal::NotFound(what).into())
    }

    /// The first of `keys` that holds nothing. A first try assumes that of an unread one, and the guard checks.
    pub fn first_free(&self, keys: impl Iterator<Item = Key>) -> Step<Option<Key>> {
        for key in keys {
            self.trail.guarded.borrow_mut().push(key);
            let unread = !self.known.contains_key(&key)
                && !self.trail.writes.iter().any(|(written, _)| *written == key);
            if (self.first_try && unread) || self.bytes(key)?.is_none() {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    /// The record that a queue's entry stands for. An entry that stands for nothing is removed.
    pub fn load_queued<R: Record>(&mut self, queue: &Queue, entry: Entry) -> Step<Option<Held<R>>> {
        let listed = (queue.index(), entry);
        let held = self.load::<R>(entry.key)?.filter(|held| held.entries.contains(&listed));
        if held.is_none() {
            self.trail.entries.push((listed.0, entry, false));
        }
        Ok(held)
    }

    pub fn shelf(&self, key: Key) -> impl Shelf {
        Beside { tx: self, key }
    }

    /// Lets the domain change a record, and creates the notifications that it asks for.
    pub fn decide<R: Case, T>(
        &mut self,
        held: &mut Held<R>,
        decide: impl FnOnce(&mut R, &mut Context) -> Step<T>,
    ) -> Step<T> {
        let loan = Loan::of(&mut held.record);
        let (decided, notices) = {
            let (policy, shelf) = (self.config.policy(held.record.source()), &self.shelf(held.key));
            let mut cx =
                Context { now: self.now, jitter: fastrand::f64(), policy, shelf, notices: Vec::new() };
            (decide(&mut held.record, &mut cx)?, cx.notices)
        };
        if let Some(loan) = loan.filter(|_| Loan::of(&mut held.record).is_none()) {
            self.repay(held.key, loan)?;
        }
        notices.iter().try_for_each(|notice| self.announce(held, notice))?;
        Ok(decided)
    }

    /// [`Tx::decide`], then [`Tx::save`].
    pub fn update<R: Case, T>(
        &mut self,
        mut held: Held<R>,
        decide: impl FnOnce(&mut R, &mut Context) -> Step<T>,
    ) -> Step<T> {
        let decided = self.decide(&mut held, decide)?;
        self.save(held)?;
        Ok(decided)
    }

    /// Writes a record, if it has changed, with its index entries and shelved values.
    pub fn save<R: Record>(&mut self, mut held: Held<R>) -> Step<()> {
        let (key, mut budget) = (held.key, INLINE_BUDGET);
        for payload in held.record.payloads() {
            let Payload::Inline(json) = payload else { continue };
            let size = json.text().len();
            if size <= budget || size <= NEVER_SHELVED {
                budget = budget.saturating_sub(size);
                continue;
            }
            // Equal values of one record are stored once.
            let print = Hasher::default().part(key.bytes()).part(json.text()).print();
            if !held.shelved.contains(&key.beside(VALUE, print)) {
                held.shelved.push(key.beside(VALUE, print));
                self.trail
                    .writes
                    .push((key.beside(VALUE, print), Some(Bytes::copy_from_slice(json.text().as_bytes()))));
            }
            *payload = Payload::Shelved(print);
        }
        let bytes = held.record.encode().ok_or(Refusal::Damaged)?;
        if held.bytes.as_ref() != Some(&bytes) {
            let (entries, shelved) = (held.record.entries(key), held.record.shelved(key));
            self.replace(held, Some(bytes), entries, &shelved);
        }
        Ok(())
    }

    pub fn delete<R>(&mut self, held: Held<R>) {
        self.replace(held, None, Vec::new(), &[]);
    }

    fn replace<R>(&mut self, old: Held<R>, bytes: Option<Bytes>, entries: Entries, shelved: &[Key]) {
        let Trail { writes, entries: changes, .. } = &mut self.trail;
        writes.push((old.key, bytes));
        writes.extend(old.shelved.iter().filter(|key| !shelved.contains(key)).map(|key| (*key, None)));
        let removed = old.entries.iter().filter(|entry| !entries.contains(entry));
        changes.extend(removed.map(|(index, entry)| (index.clone(), *entry, false)));
        let added = entries.into_iter().filter(|entry| !old.entries.contains(entry));
        changes.extend(added.map(|(index, entry)| (index, entry, true)));
    }

    fn bytes(&self, key: Key) -> Step<Option<Bytes>> {
        let written =
            self.trail.writes.iter().rev().find(|(written, _)| *written == key).map(|(_, bytes)| bytes);
        written.or_else(|| self.known.get(&key)).cloned().ok_or_else(|| {
            self.trail.missing.borrow_mut().push(key);
            Halt::Unloaded
        })
    }
}

/// The values shelved beside one record. They never change, so the record's guard covers them.
struct Beside<'a> {
    tx: &'a Tx<'a>,
    key: Key,
}

impl Shelf for Beside<'_> {
    fn fetch(&self, print: Print) -> Step<Json> {
        let bytes = self.tx.bytes(self.key.beside(VALUE, print))?;
        self.tx.trail.stale.set(self.tx.trail.stale.get() || bytes.is_none());
        let raw = bytes
            .as_deref()
            .and_then(|bytes| serde_json::from_slice::<&serde_json::value::RawValue>(bytes).ok());
        raw.map(Json::from).ok_or(Refusal::Damaged.into())
    }
}
