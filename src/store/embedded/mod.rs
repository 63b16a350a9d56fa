//! The embedded store: one redb file, synced at each commit.

mod file;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::fs::{DirBuilder, File, TryLockError};
use std::ops::Bound;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use redb::{Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition, TableError};

use self::file::DatabaseFile;
use super::format::Format;
use super::{Durability, DurabilityLevel, Entry, Key, Scan, StoreError, Stored, Token, Txn};
use crate::domain::Time;

const FORMAT: TableDefinition<&str, &str> = TableDefinition::new("format");
const RECORDS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("records");
const SCAN_PAGE: usize = 256;

type IndexTable<'a> = TableDefinition<'a, &'static [u8], ()>;

pub struct Embedded {
    file: Arc<DatabaseFile>,
    /// Keeps other processes out, also while the database is closed.
    _lock: File,
}

impl Embedded {
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let unfit = |why: &dyn std::fmt::Display| {
            StoreError::Unfit(format!("cannot open the embedded store in {}: {why}", folder.display()))
        };
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| unfit(&error))?;
        let lock = File::create(folder.join("lock")).map_err(|error| unfit(&error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                unfit(&"it is in use by another process; several instances need Redis")
            }
            TryLockError::Error(error) => unfit(&error),
        })?;

        let file = folder.join("settlehook.redb");
        let format = Format::current(1);
        // Opening for writing changes the file, which a refused store must be spared.
        if let Ok(database) = Database::builder().open_read_only(&file)
            && let Ok(Some(found)) = stored_format(&database)
        {
            format.admit(found.as_bytes())?;
        }
        let file = DatabaseFile::new(file);
        match file.run(stored_format).map_err(|error| unfit(&error))? {
            Some(found) => format.admit(found.as_bytes())?,
            None => {
                file.run(|database| write_format(database, &format)).map_err(|error| unfit(&error))?;
                // The file's name has to outlive a power cut too.
                File::open(folder).and_then(|folder| folder.sync_all()).map_err(|error| unfit(&error))?;
            }
        }
        // A store that is full from the start can still be worked off.
        _ = file.make_reserve();
        Ok(Self { file: file.into(), _lock: lock })
    }

    /// redb has one writer, and a larger group shares its sync more widely.
    pub fn lanes(&self) -> usize {
        1
    }

    pub async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        let keys = keys.to_vec();
        self.blocking(move |database| {
            let records = database.begin_read()?.open_table(RECORDS)?;
            let read = |key: &Key| {
                let found = records.get(key.bytes().as_slice())?;
                Ok(found.map(|found| Stored::split(Bytes::copy_from_slice(found.value()))))
            };
            keys.iter().map(read).collect()
        })
        .await
    }

    pub async fn commit(&self, token: Token, txns: Vec<Txn>) -> Vec<Result<bool, StoreError>> {
        if !self.file.is_full() {
            return self.commit_together(token, txns).await;
        }
        // One at a time, so that each fits in the reserve and frees room for the next.
        let mut landed = Vec::new();
        for txn in txns {
            landed.extend(if txn.intake {
                vec![Err(full())]
            } else {
                self.commit_together(token, vec![txn]).await
            });
        }
        landed
    }

    async fn commit_together(&self, token: Token, txns: Vec<Txn>) -> Vec<Result<bool, StoreError>> {
        let count = txns.len();
        match self.blocking(move |database| commit(database, token, &txns)).await {
            Ok(landed) => landed.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error); count],
        }
    }

    pub async fn range(
        &self,
        index: &str,
        after: Option<Entry>,
        until: Time,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        self.with_index(index, move |table| {
            let after = after.map(|after| after.bytes());
            let start = after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            let mut entries = Vec::new();
            for found in table.range((start, Bound::Unbounded))?.take(limit) {
                match Entry::from_bytes(found?.0.value()) {
                    Some(entry) if entry.at <= until => entries.push(entry),
                    _ => break,
                }
            }
            Ok(entries)
        })
        .await
    }

    pub async fn count(&self, index: &str) -> Result<u64, StoreError> {
        self.with_index(index, |table| Ok(table.len()?)).await
    }

    pub async fn scan(&self, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError> {
        self.blocking(move |database| {
            let after = from.after.map(|after| after.bytes());
            let start = after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            let records = database.begin_read()?.open_table(RECORDS)?;
            let mut keys = Vec::new();
            for found in records.range((start, Bound::Unbounded))?.take(SCAN_PAGE) {
                keys.extend(Key::from_bytes(found?.0.value()));
            }
            let next = keys.last().map(|last| Scan { after: Some(*last), ..from });
            Ok((keys, next))
        })
        .await
    }

    pub async fn probe(&self) -> Result<(), StoreError> {
        if self.file.is_full() {
            let file = self.file.clone();
            _ = tokio::task::spawn_blocking(move || file.look_for_room()).await;
        }
        if self.file.is_full() { Err(full()) } else { Ok(()) }
    }

    pub async fn durability(&self) -> Result<Durability, StoreError> {
        let detail = "each commit is synced to disk before it is acknowledged".into();
        Ok(Durability { kind: "embedded", durability: DurabilityLevel::Synced, detail, wait_replicas: 0 })
    }

    /// An index that was never written to is empty.
    async fn with_index<T: Default + Send + 'static>(
        &self,
        index: &str,
        work: impl FnOnce(redb::ReadOnlyTable<&'static [u8], ()>) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, StoreError> {
        let name = table_name(index);
        self.blocking(move |database| match database.begin_read()?.open_table(IndexTable::new(&name)) {
            Err(TableError::TableDoesNotExist(_)) => Ok(T::default()),
            table => work(table?),
        })
        .await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, StoreError> {
        let file = self.file.clone();
        let done = tokio::task::spawn_blocking(move || file.run(work)).await;
        done.map_err(|error| error.to_string())
            .and_then(|result| result.map_err(|error| error.to_string()))
            .map_err(StoreError::Unavailable)
    }
}

fn full() -> StoreError {
    StoreError::Unavailable("its disk is full or failing".into())
}

fn stored_format(database: &impl ReadableDatabase) -> Result<Option<String>, redb::Error> {
    match database.begin_read()?.open_table(FORMAT) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        table => Ok(table?.get("format")?.map(|found| found.value().to_owned())),
    }
}

fn write_format(database: &Database, format: &Format) -> Result<(), redb::Error> {
    let write = database.begin_write()?;
    write.open_table(FORMAT)?.insert("format", format.text().as_str())?;
    write.open_table(RECORDS)?;
    Ok(write.commit()?)
}

fn table_name(index: &str) -> String {
    format!("index:{index}")
}

fn commit(database: &Database, token: Token, txns: &[Txn]) -> Result<Vec<bool>, redb::Error> {
    let write = database.begin_write()?;
    let mut records = write.open_table(RECORDS)?;
    let mut indexes = BTreeMap::new();
    let mut landed = Vec::with_capacity(txns.len());
    for txn in txns {
        let mut holds = true;
        for (key, expected) in &txn.guards {
            let found = records.get(key.bytes().as_slice())?;
            holds &= found.and_then(|found| found.value().first_chunk().copied()) == *expected;
        }
        landed.push(holds);
        if !holds {
            continue;
        }
        for (key, value) in &txn.writes {
            match value {
                Some(value) => {
                    records.insert(key.bytes().as_slice(), [&token[..], value].concat().as_slice())?
                }
                None => records.remove(key.bytes().as_slice())?,
            };
        }
        for (index, entry, add) in &txn.entries {
            let table = match indexes.entry(index) {
                Occupied(open) => open.into_mut(),
                Vacant(slot) => slot.insert(write.open_table(IndexTable::new(&table_name(index)))?),
            };
            let entry = entry.bytes();
            if *add {
                table.insert(entry.as_slice(), ())?
            } else {
                table.remove(entry.as_slice())?
            };
        }
    }
    drop((records, indexes));
    write.commit()?;
    Ok(landed)
}
