//! The tables of the embedded store.
//!
//! Keys are hashes, and a commit pays for each page that it touches. So records lie in rows, in the
//! order of their creation, and only the small table that finds a key's row is written at random.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::ops::Bound;

use bytes::Bytes;
use redb::{
    AccessGuard, Database, Error, ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable,
    ReadableTableMetadata, Table, TableDefinition, TableError, TableHandle,
};

use crate::domain::Time;
use crate::store::contract::{
    Commit, CommitResult, Direction, IndexChange, Member, Range, Scan, Stored, Version, time_of,
};
use crate::store::format::Format;
use crate::store::key::Key;

const FORMAT: TableDefinition<&str, &str> = TableDefinition::new("format");
pub(super) const KEYS: TableDefinition<&[u8], u64> = TableDefinition::new("keys");
pub(super) const ROWS: TableDefinition<u64, &[u8]> = TableDefinition::new("rows");

const SCAN_PAGE: usize = 256;
const INDEX_PREFIX: &str = "index:";

type IndexTable<'a> = TableDefinition<'a, &'static [u8], ()>;

pub fn format(database: &impl ReadableDatabase) -> Result<Option<String>, Error> {
    match database.begin_read()?.open_table(FORMAT) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        table => Ok(table?.get("format")?.map(|found| found.value().to_owned())),
    }
}

pub fn create(database: &Database, format: &Format) -> Result<(), Error> {
    let write = database.begin_write()?;
    write.open_table(FORMAT)?.insert("format", format.text().as_str())?;
    write.open_table(KEYS)?;
    write.open_table(ROWS)?;
    Ok(write.commit()?)
}

pub fn read(read: &ReadTransaction, wanted: &[Key]) -> Result<Vec<Option<Stored>>, Error> {
    let (keys, rows) = (read.open_table(KEYS)?, read.open_table(ROWS)?);
    let stored = |row: AccessGuard<&[u8]>| Stored::split(Bytes::copy_from_slice(row.value()));
    wanted.iter().map(|key| Ok(find(&keys, &rows, key)?.map(stored))).collect()
}

pub fn scan(read: &ReadTransaction, from: Scan) -> Result<(Vec<Key>, Option<Scan>), Error> {
    let after = from.after.map(|after| after.bytes());
    let mut keys = Vec::new();
    for found in read.open_table(KEYS)?.range(behind(after.as_deref()))?.take(SCAN_PAGE) {
        keys.extend(Key::from_bytes(found?.0.value()));
    }
    let next = keys.last().map(|last| Scan { after: Some(*last), ..from });
    Ok((keys, next))
}

pub fn range(database: &Database, index: &str, range: &Range, limit: usize) -> Result<Vec<Member>, Error> {
    let Some(table) = open_index(database, index)?.filter(|_| range.from < range.before) else {
        return Ok(Vec::new());
    };
    let members =
        table.range(&*range.from..&*range.before)?.map(|found| Ok(Member::from_slice(found?.0.value())));
    match range.direction {
        Direction::Ascending => members.take(limit).collect(),
        Direction::Descending => members.rev().take(limit).collect(),
    }
}

/// The name and the first time of each index that has members.
pub fn heads(database: &Database) -> Result<Vec<(String, Time)>, Error> {
    let read = database.begin_read()?;
    let mut heads = Vec::new();
    for table in read.list_tables()? {
        if let Some(name) = table.name().strip_prefix(INDEX_PREFIX)
            && let Some((first, _)) = read.open_table(IndexTable::new(table.name()))?.first()?
        {
            heads.push((name.into(), time_of(first.value())));
        }
    }
    Ok(heads)
}

pub fn count(database: &Database, index: &str) -> Result<u64, Error> {
    Ok(open_index(database, index)?.map_or(Ok(0), |table| table.len())?)
}

pub fn commit(database: &Database, version: Version, commits: &[Commit]) -> Result<Vec<CommitResult>, Error> {
    let write = database.begin_write()?;
    let mut records = Records::new(write.open_table(KEYS)?, write.open_table(ROWS)?)?;
    let mut indexes = BTreeMap::new();
    let mut results = Vec::with_capacity(commits.len());
    for commit in commits {
        if let Some(result) = records.check(&commit.preconditions, version)? {
            results.push(result);
            continue;
        }
        results.push(CommitResult::Committed);
        for (key, value) in &commit.writes {
            match value {
                Some(value) => records.put(key, &[&version[..], value].concat())?,
                None => records.delete(key)?,
            }
        }
        for (index, member, change) in &commit.index_changes {
            let table = match indexes.entry(&index.name) {
                Occupied(open) => open.into_mut(),
                Vacant(slot) => slot.insert(write.open_table(IndexTable::new(&table_name(&index.name)))?),
            };
            match change {
                IndexChange::Add => table.insert(&**member, ())?,
                IndexChange::Remove => table.remove(&**member)?,
            };
        }
    }
    drop(records);
    // `heads` opens every table, so an idle source must have none.
    for table in indexes.into_values() {
        if table.is_empty()? {
            write.delete_table(table)?;
        }
    }
    write.commit()?;
    Ok(results)
}

/// The two tables of records, open for writing.
struct Records<'a> {
    keys: Table<'a, &'static [u8], u64>,
    rows: Table<'a, u64, &'static [u8]>,
    last_row: u64,
}

impl<'a> Records<'a> {
    fn new(keys: Table<'a, &'static [u8], u64>, rows: Table<'a, u64, &'static [u8]>) -> Result<Self, Error> {
        let last_row = rows.last()?.map_or(0, |(row, _)| row.value());
        Ok(Self { keys, rows, last_row })
    }

    /// The result of a commit that must write nothing, because it was made before or a precondition fails.
    fn check(
        &self,
        preconditions: &[(Key, Option<Version>)],
        own: Version,
    ) -> Result<Option<CommitResult>, Error> {
        let mut result = None;
        for (key, expected) in preconditions {
            let found = find(&self.keys, &self.rows, key)?.and_then(|row| row.value().first_chunk().copied());
            if found == Some(own) {
                return Ok(Some(CommitResult::Committed));
            } else if found != *expected {
                result = Some(CommitResult::PreconditionFailed);
            }
        }
        Ok(result)
    }

    fn put(&mut self, key: &Key, value: &[u8]) -> Result<(), Error> {
        let known = self.keys.get(&*key.bytes())?.map(|row| row.value());
        if known.is_none() {
            self.last_row += 1;
            self.keys.insert(&*key.bytes(), self.last_row)?;
        }
        self.rows.insert(known.unwrap_or(self.last_row), value)?;
        Ok(())
    }

    fn delete(&mut self, key: &Key) -> Result<(), Error> {
        if let Some(row) = self.keys.remove(&*key.bytes())? {
            self.rows.remove(row.value())?;
        }
        Ok(())
    }
}

fn find<'a>(
    keys: &impl ReadableTable<&'static [u8], u64>,
    rows: &'a impl ReadableTable<u64, &'static [u8]>,
    key: &Key,
) -> Result<Option<AccessGuard<'a, &'static [u8]>>, Error> {
    let Some(row) = keys.get(&*key.bytes())? else { return Ok(None) };
    Ok(rows.get(row.value())?)
}

/// This gives `None` for an index without members.
fn open_index(database: &Database, index: &str) -> Result<Option<ReadOnlyTable<&'static [u8], ()>>, Error> {
    match database.begin_read()?.open_table(IndexTable::new(&table_name(index))) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        table => Ok(Some(table?)),
    }
}

fn table_name(index: &str) -> String {
    [INDEX_PREFIX, index].concat()
}

fn behind(after: Option<&[u8]>) -> (Bound<&[u8]>, Bound<&[u8]>) {
    (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}
