//! Filtered pages over an index, and the records that belong to one task.
//!
//! A page reads records, but none of their blobs.

use std::sync::Arc;

use derive_new::new;

use super::filters::{Paging, Window};
use crate::service::sources::lookup::Sources;

use super::readiness::Readiness;
use crate::domain::{Fingerprint, SourceName, TaskId, Time};
use crate::schema::indexes::Term;
use crate::schema::{Entry, indexes, keys};
use crate::service::filters::bad_cursor;
use crate::store::{Direction, Index, Key, Member, Range};
use crate::txn::{LoadedRecord, Result, Storage};
use crate::view::Page;

/// A page ends early once it has looked at this many entries, or its items have this many bytes.
const MAX_EXAMINED: usize = 5000;
const MAX_PAGE_BYTES: usize = 8 << 20;
const BATCH: usize = 128;
const KEYS_AT_ONCE: usize = 512;

/// Where a page takes its entries from.
#[derive(Clone)]
pub enum Listing {
    Index(Index),
    Lookup(Fingerprint),
    /// These entries of an index, which were found in another way.
    Entries(Index, Vec<Entry>),
}

/// Something in a record that matches a filter.
pub struct Match<T> {
    pub value: T,
    /// In the journal index, this tells apart the matches of one entry.
    pub item: Option<Fingerprint>,
    /// About how many bytes it takes to show.
    pub bytes: usize,
}

pub struct Row<T> {
    pub record: Arc<LoadedRecord>,
    pub value: T,
    /// The cursor of the page that begins behind this row.
    pub cursor: String,
}

#[derive(new)]
pub struct Lists {
    storage: Arc<Storage>,
    sources: Arc<Sources>,
    readiness: Arc<Readiness>,
}

impl Lists {
    /// `select` finds what an entry stands for in its record, if that passes the list's filter.
    pub async fn page<T>(
        &self,
        listing: Listing,
        window: Window,
        paging: &Paging,
        select: impl Fn(Entry, &LoadedRecord) -> Vec<Match<T>>,
    ) -> Result<Page<Row<T>>> {
        let limit = paging.limit()?;
        let term = if let Listing::Lookup(term) = listing { Some(term) } else { None };
        let is_journal = matches!(&listing, Listing::Index(index) | Listing::Entries(index, _) if *index == indexes::JOURNAL);
        let is_ascending = window.is_ascending();
        let mut entries = Entry::between(term, window.since, window.until, window.direction);
        let mut unseen = entries.clone();
        if let Some(cursor) = &paging.cursor {
            let last = hex::decode(cursor)
                .ok()
                .and_then(|member| Entry::parse(&member, term))
                .ok_or_else(bad_cursor)?;
            unseen.continue_after(&last.member());
            if is_journal && is_ascending {
                // The cursor can lie among the matches of one entry, so that entry is looked at again.
                entries.from = entries.from.max(Entry { item: None, ..last }.member());
            } else {
                entries = unseen.clone();
            }
        }

        let mut rows: Vec<Row<T>> = Vec::new();
        let mut examined = 0;
        let mut bytes = 0;
        let mut position = Member::new();
        loop {
            let batch = self.next_entries(&listing, &mut entries, BATCH.min(limit + 1 + examined)).await?;
            if batch.is_empty() {
                return Ok(Page { items: rows, next: None });
            }
            let keys: Vec<_> = batch.iter().map(|entry| record_of(*entry)).collect();
            for (found, entry) in self.storage.load_usable(&keys).await?.into_iter().zip(batch) {
                let found = found.map(Arc::new);
                let matches = found
                    .iter()
                    .flat_map(|record| select(entry, record).into_iter().map(move |one| (record, one)));
                let mut matches: Vec<_> = matches
                    .map(|(record, one)| {
                        (Entry { item: one.item.or(entry.item), ..entry }.member(), record, one)
                    })
                    .collect();
                matches.retain(|(member, ..)| unseen.contains(member));
                matches.sort_by(|a, b| if is_ascending { a.0.cmp(&b.0) } else { b.0.cmp(&a.0) });
                for (member, record, one) in matches {
                    if rows.len() >= limit || bytes >= MAX_PAGE_BYTES {
                        return Ok(Page { items: rows, next: Some(hex::encode(position)) });
                    }
                    bytes += one.bytes;
                    rows.push(Row { record: record.clone(), value: one.value, cursor: hex::encode(&member) });
                    position = member;
                }
                position = if is_journal && is_ascending {
                    entry.with_item(Fingerprint([u8::MAX; 8]))
                } else {
                    entry
                }
                .member();
                examined += 1;
                if examined >= MAX_EXAMINED {
                    return Ok(Page { items: rows, next: Some(hex::encode(position)) });
                }
            }
        }
    }

    /// The keys of the records of a task: its own, its request's, and those of its unreadable callbacks and
    /// of notifications that it had no room for. Without `source`, the task may be of any configured one.
    pub async fn keys_of_task(&self, source: Option<&SourceName>, task_id: &TaskId) -> Result<Vec<Key>> {
        self.readiness.await_upgrade().await?;
        let mut keys = self.own_keys(source, task_id).await?;
        let term = Term::TaskId(task_id).hash();
        let mut range = Entry::between(Some(term), Time::default(), Time::MAX, Direction::Ascending);
        loop {
            let entries = self.next_entries(&Listing::Lookup(term), &mut range, BATCH).await?;
            keys.extend(entries.iter().map(|entry| entry.key));
            if entries.len() < BATCH {
                return Ok(keys);
            }
        }
    }

    /// The keys at which a task's own record can lie. Without `source`, there is one for each source.
    pub async fn own_keys(&self, source: Option<&SourceName>, task_id: &TaskId) -> Result<Vec<Key>> {
        let sources = match source {
            Some(source) => vec![source.clone()],
            None => self.sources.names().await?,
        };
        Ok(sources.iter().map(|source| keys::task(source, task_id)).collect())
    }

    /// The records at these keys that are stored and can be read.
    pub async fn existing(&self, keys: &[Key]) -> Result<Vec<LoadedRecord>> {
        let mut records = Vec::new();
        for keys in keys.chunks(KEYS_AT_ONCE) {
            records.extend(self.storage.load_usable(keys).await?.into_iter().flatten());
        }
        Ok(records)
    }

    /// The records of a task that can be read.
    pub async fn records_of_task(
        &self,
        source: Option<&SourceName>,
        task_id: &TaskId,
    ) -> Result<Vec<LoadedRecord>> {
        let mut records = self.existing(&self.keys_of_task(source, task_id).await?).await?;
        records.retain(|LoadedRecord { record, .. }| {
            record.owning_task_id() == Some(task_id) && source.is_none_or(|source| source == record.source())
        });
        Ok(records)
    }

    /// The entries of `index` that a list has to look at: all of them, or only those of one task.
    pub async fn listing(
        &self,
        index: Index,
        source: &Option<String>,
        task_id: &Option<String>,
    ) -> Result<Listing> {
        let Some(task_id) = task_id else {
            if index == indexes::JOURNAL {
                self.readiness.await_upgrade().await?;
            }
            return Ok(Listing::Index(index));
        };
        let records = self
            .records_of_task(source.as_deref().map(SourceName::from).as_ref(), &task_id.as_str().into())
            .await?;
        let entries = records.iter().flat_map(|loaded| indexes::entries(loaded.key, &loaded.record));
        let entries = entries.filter(|(of, _)| *of == index).map(|(_, entry)| entry).collect();
        Ok(Listing::Entries(index, entries))
    }

    /// The tasks of one request id. The index lacks those of format 1 until they are rewritten.
    pub async fn by_request_id(&self, request_id: &str) -> Result<Listing> {
        self.readiness.await_upgrade().await?;
        Ok(Listing::Lookup(Term::RequestId(request_id).hash()))
    }

    /// The next entries in `range`, which is narrowed to what follows them.
    pub async fn next_entries(
        &self,
        listing: &Listing,
        range: &mut Range,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        self.storage.admit().await?;
        let (members, term) = match listing {
            Listing::Index(index) => (self.storage.env.store.range(index, range, limit).await?, None),
            Listing::Lookup(term) => {
                (self.storage.env.store.range(&indexes::LOOKUP, range, limit).await?, Some(*term))
            }
            Listing::Entries(_, entries) => {
                let mut members: Vec<_> =
                    entries.iter().map(Entry::member).filter(|member| range.contains(member)).collect();
                members.sort_by(
                    |a, b| if range.direction == Direction::Ascending { a.cmp(b) } else { b.cmp(a) },
                );
                members.truncate(limit);
                (members, None)
            }
        };
        members.last().inspect(|last| range.continue_after(last));
        Ok(members.iter().filter_map(|member| Entry::parse(member, term)).collect())
    }
}

/// A conflict's entry has the conflict's id as its key's child. Only a notification's own record has a child too.
fn record_of(Entry { key, .. }: Entry) -> Key {
    if key.tag == keys::NOTIFICATION { key } else { Key { child: None, ..key } }
}
