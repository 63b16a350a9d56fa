//! The transaction that changes a record: decode it, run the mutation, and work out what has to be written.

use crate::domain::SourceName;
use crate::domain::TaskId;
use crate::schema::BadRecord;
use std::cell::Cell;
use std::cell::RefCell;
use std::sync::Arc;

use bytes::Bytes;

use super::comparisons::{Comparison, ComparisonResult};
use super::scope::{Scope, Stop, Transaction};
use super::storage::LoadedRecord;
use super::update::Update;
use crate::config::Config;
use crate::domain::Expectation;
use crate::domain::Unmet;
use crate::domain::{
    Arrival, BlobId, Context, Fact, Fingerprint, Lookup, NotificationId, Payload, Reading, Record, Refusal,
};
use crate::json::Pointer;
use crate::schema::indexes::{self, Entries};
use crate::schema::{BlobTable, keys, v1, v2};
use crate::store::Key;

pub struct RecordTransaction<F> {
    pub update: Update,
    pub config: Arc<Config>,
    pub mutation: F,
    /// The comparisons that earlier runs have asked for.
    pub compared: Vec<(Comparison, ComparisonResult)>,
}

/// What the store has of a record before the change.
#[derive(Default)]
struct Before<'a> {
    value: Option<&'a Bytes>,
    entries: Entries,
    blobs: BlobTable,
}

/// Answers a mutation from what has been loaded, and notes what has not.
struct LoadedFacts<'a, 'b> {
    key: Key,
    source: SourceName,
    scope: &'a Scope<'b>,
    compared: &'a [(Comparison, ComparisonResult)],
    wanted: RefCell<Vec<Comparison>>,
    /// Another record that was asked about, and cannot be read.
    bad: Cell<Option<BadRecord>>,
}

impl<T, F> Transaction for RecordTransaction<F>
where
    T: Send,
    F: Fn(&mut Record, &mut Context) -> Result<T, Refusal> + Send + 'static,
{
    type Output = (T, LoadedRecord);

    fn update(&self) -> &Update {
        &self.update
    }

    fn run(&self, scope: &Scope) -> Result<Self::Output, Stop> {
        let key = self.update.key;
        let (mut record, before) = load(&self.update, scope)?;
        let policy = self.config.policy(record.source());
        let facts = LoadedFacts {
            key,
            source: record.source().clone(),
            scope,
            compared: &self.compared,
            wanted: RefCell::default(),
            bad: Cell::default(),
        };
        let mut cx = Context {
            span: None,
            now: scope.now,
            jitter: scope.jitter,
            policy,
            recipients: &self.config.recipients,
            lookup: &facts,
            events: Default::default(),
            newly_seen: Vec::new(),
        };
        let output = (self.mutation)(&mut record, &mut cx);

        // Event identities and notifications that the record has no room for become records of their own.
        let dedup = |identity: &Fingerprint| {
            (keys::seen(key, *identity), Record::dedup(scope.now + policy.retention))
        };
        let moved = record.split_off_notifications(keys::own_notification(key));
        let moved = moved.into_iter().map(|(id, record)| (keys::notification(key, id), record));
        let children: Vec<_> =
            cx.newly_seen.iter().map(dedup).chain(moved).filter(|(child, _)| !scope.exists(*child)).collect();

        let needs_blobs = |comparisons, copies| {
            let stored =
                LoadedRecord::new(key, Record::new(record.source().clone(), None), before.blobs.clone());
            Stop::NeedsBlobs { stored: stored.into(), comparisons, copies }
        };
        // A mutation that ran on an assumption counts for nothing, even if it ended in a refusal.
        if !facts.wanted.borrow().is_empty() {
            return Err(needs_blobs(facts.wanted.take(), Vec::new()));
        }
        facts.bad.take().map_or(Ok(()), |bad| Err(Stop::BadRecord(bad)))?;
        let output = output.map_err(Stop::Refused)?;
        let save = |key, record, stored| {
            save(key, record, stored, &self.update, &before.blobs, scope)
                .map_err(|missing| needs_blobs(Vec::new(), missing))
        };
        let absent = Before::default();
        for (child_key, child) in &children {
            save(*child_key, child, &absent)?;
        }
        let blobs = save(key, &record, &before)?;
        Ok((output, LoadedRecord::new(key, record, blobs)))
    }
}

fn load<'a>(update: &Update, scope: &'a Scope) -> Result<(Record, Before<'a>), Stop> {
    let key = update.key;
    let (record, before) = match scope.value_of(update) {
        None => (Record::new(update.source.clone(), update.task_id.clone()), Before::default()),
        Some(value) if v1::is_v1(value) => return Err(Stop::NeedsUpgrade),
        Some(value) => {
            let (record, blobs) = v2::decode(key, value).map_err(|defect| Stop::BadRecord(defect.at(key)))?;
            let entries = indexes::entries(key, &record);
            (record.or_source(&update.source), Before { value: Some(value), entries, blobs })
        }
    };
    scope.remove_stale_entry(update, &before.entries);
    Ok((record, before))
}

/// Writes a record if it has changed, with its blobs and index entries. New blobs come from the update, or from
/// `parent` for a record that was split off. The error lists the blobs that have to be loaded first.
fn save(
    key: Key,
    record: &Record,
    before: &Before,
    update: &Update,
    parent: &BlobTable,
    scope: &Scope,
) -> Result<BlobTable, Vec<BlobId>> {
    let new = |id| update.blobs.get(id).or_else(|| parent.get(id)?.loaded());
    let (value, blobs) =
        (!record.is_empty()).then(|| v2::encode(key, record, &before.blobs, new)).transpose()?.unzip();
    let blobs = blobs.unwrap_or_default();
    if value.as_ref() == before.value {
        return Ok(blobs);
    }
    scope.write(key, value);
    for (blob_key, blob) in blobs.external().filter_map(|(id, new)| Some((keys::blob(key, id), new?))) {
        scope.write(blob_key, Some(v2::encode_blob(blob_key, blob)));
    }
    for (id, _) in before.blobs.external().filter(|(id, _)| blobs.get(*id).is_none()) {
        scope.write(keys::blob(key, id), None);
    }
    scope.replace_entries(&before.entries, &indexes::entries(key, record));
    Ok(blobs)
}

impl LoadedFacts<'_, '_> {
    fn ask<T>(&self, comparison: Comparison, read: impl FnOnce(&ComparisonResult) -> T) -> Fact<T> {
        if let Some((_, result)) = self.compared.iter().find(|(known, _)| *known == comparison) {
            return Fact::Known(read(result));
        }
        if !self.wanted.borrow().contains(&comparison) {
            self.wanted.borrow_mut().push(comparison);
        }
        Fact::NotLoaded
    }
}

impl Lookup for LoadedFacts<'_, '_> {
    fn differ(&self, a: Payload, b: Payload, compare: &[Pointer]) -> Fact<bool> {
        if a == b || compare.is_empty() {
            return Fact::Known(false);
        }
        self.ask(Comparison::Differ(a, b, compare.into()), ComparisonResult::holds)
    }

    fn equal(&self, a: Option<Payload>, b: Option<Payload>) -> Fact<bool> {
        if a == b { Fact::Known(true) } else { self.ask(Comparison::Equal(a, b), ComparisonResult::holds) }
    }

    fn unmet(&self, expectation: &Expectation, result: Payload) -> Fact<Unmet> {
        self.ask(Comparison::Unmet(expectation.clone(), result), ComparisonResult::unmet)
    }

    fn read_as(&self, arrival: &Arrival, kind: Option<&str>) -> Fact<Option<Reading>> {
        self.ask(
            Comparison::ReadAs(arrival.clone().into(), kind.map(String::from)),
            ComparisonResult::reading,
        )
    }

    fn is_erased(&self, task_id: &TaskId) -> bool {
        let key = keys::task(&self.source, task_id);
        // Format 1 had no erasure.
        let value = self.scope.read(key).filter(|value| !v1::is_v1(value));
        match value.map(|value| v2::decode(key, value)).transpose() {
            Ok(found) => found.is_some_and(|(record, _)| record.is_task_erased()),
            Err(defect) => self.bad.replace(Some(defect.at(key))).is_none(),
        }
    }

    fn has_seen(&self, identity: Fingerprint) -> bool {
        self.scope.exists(keys::seen(self.key, identity))
    }

    fn has_notification(&self, id: NotificationId) -> bool {
        self.scope.exists(keys::notification(self.key, id))
    }
}
