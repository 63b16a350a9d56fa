//! Copies all the records that can still be read from a damaged file into a new store.
//!
//! After a crash, redb checks every page, and refuses the whole file if one is bad. Its quick repair would skip that
//! check, but at the price of a second sync and a copy of the allocator's state in every commit. So the damaged
//! file is read as redb reads one that another process is writing: from its latest commit, and without any check.
//! Each record has a checksum of its own, which a repair of the new store goes by.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Bound;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::{fs, io};

use bytes::Bytes;
use redb::{
    BackendError, ConcurrencyMode, Database, ReadOnlyDatabase, ReadableDatabase, ReadableTable,
    ReadableTableMetadata, StorageBackend,
};

use super::folder::{FILE_NAME, Folder};
use super::tables::{self, KEYS, ROWS};
use crate::domain::Time;
use crate::store::contract::{Commit, StoreError, Stored};
use crate::store::format::Format;
use crate::store::key::Key;

/// A commit to the new store takes no further record once it has this many bytes.
const COMMIT_BYTES: usize = 16 << 20;

/// A new store in a folder beside the damaged file. It has no indexes until it is repaired.
pub struct Salvage {
    damaged: Folder,
    pub path: PathBuf,
    /// The number of records that were on pages which cannot be read.
    pub lost: u64,
}

impl Salvage {
    pub fn run(path: &Path) -> Result<Self, StoreError> {
        let mut salvage = Self { damaged: Folder::lock(path)?, path: path.join("salvaged"), lost: 0 };
        _ = fs::remove_dir_all(&salvage.path);
        let opened = guarded(|| {
            let backend = Unlocked(File::open(salvage.damaged.file())?);
            Ok(Database::builder()
                .set_concurrency_mode(ConcurrencyMode::SingleWriter)
                .open_read_only_with_backend(backend)?)
        });
        let hopeless =
            || salvage.damaged.error("the pages that lead to all its records are damaged; restore a backup");
        let damaged = opened.ok_or_else(hopeless)?;
        let total = guarded(|| Ok(damaged.begin_read()?.open_table(KEYS)?.len()?)).ok_or_else(hopeless)?;
        let found = guarded(|| tables::format(&damaged))
            .flatten()
            .and_then(|text| Format::parse(text.as_bytes(), 1).ok());
        // Without its format record the store may hold records of format 1, so it is swept for them.
        let format = found.unwrap_or_else(|| Format::current(1).raised(Some(Time::default())));
        let mut copied = 0;
        Folder::lock(&salvage.path)?.create_file(|new| {
            tables::create(new, &format)?;
            copy(&damaged, new).map(|count| copied = count)
        })?;
        salvage.lost = total.saturating_sub(copied);
        Ok(salvage)
    }

    /// Makes the new file the store's. The damaged one stays beside it, under the name that this gives.
    pub fn replace_damaged(self, now: Time) -> io::Result<PathBuf> {
        let kept = self.damaged.file().with_file_name(format!("damaged-{}.redb", now.millis()));
        fs::hard_link(self.damaged.file(), &kept)?;
        fs::rename(self.path.join(FILE_NAME), self.damaged.file())?;
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()?;
        Ok(kept)
    }
}

impl Drop for Salvage {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.path);
    }
}

/// redb answers a bad page with an error or with a panic.
fn guarded<T>(read: impl FnOnce() -> Result<T, redb::Error>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(read)).ok()?.ok()
}

/// The row of each key that can be found. Keys are hashes, so small ranges of them lead around a bad page.
fn rows_by_key(damaged: &ReadOnlyDatabase) -> BTreeMap<Key, u64> {
    let mut found = BTreeMap::new();
    let mut scan = |from: &[u8], to: &[u8]| {
        guarded(|| {
            for entry in damaged.begin_read()?.open_table(KEYS)?.range(from..=to)? {
                let (key, row) = entry?;
                found.extend(Key::from_bytes(key.value()).map(|key| (key, row.value())));
            }
            Ok(())
        })
    };
    let last_of = |start: &[u8]| [start, &[u8::MAX; 32]].concat();
    if scan(&[], &last_of(&[])).is_none() {
        (0..=u16::MAX).map(u16::to_be_bytes).for_each(|start| _ = scan(&start, &last_of(&start)));
    }
    found
}

fn copy(damaged: &ReadOnlyDatabase, new: &Database) -> Result<u64, redb::Error> {
    let (mut commit, mut bytes, mut count) = (Commit::default(), 0, 0);
    for (key, row) in rows_by_key(damaged) {
        let read = || {
            Ok(damaged
                .begin_read()?
                .open_table(ROWS)?
                .get(row)?
                .map(|row| Bytes::copy_from_slice(row.value())))
        };
        let Some(Stored { value, .. }) = guarded(read).flatten().map(Stored::split) else { continue };
        (bytes, count) = (bytes + value.len(), count + 1);
        commit.writes.push((key, Some(value)));
        if bytes > COMMIT_BYTES {
            bytes = 0;
            tables::commit(new, [1; 8], &[std::mem::take(&mut commit)])?;
        }
    }
    tables::commit(new, [1; 8], &[commit]).map(|_| count)
}

/// A file that is only read, and that seems to have a writer. The folder's own lock keeps real writers away.
#[derive(Debug)]
struct Unlocked(File);

type Outcome<T> = Result<T, BackendError>;

impl StorageBackend for Unlocked {
    fn len(&self) -> Outcome<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Outcome<()> {
        Ok(self.0.read_exact_at(out, offset)?)
    }

    fn set_len(&self, _: u64) -> Outcome<()> {
        Err(BackendError::Unsupported)
    }

    fn sync_data(&self) -> Outcome<()> {
        Ok(())
    }

    fn write(&self, _: u64, _: &[u8]) -> Outcome<()> {
        Err(BackendError::Unsupported)
    }

    fn try_lock_shared_range(&self, _: Bound<u64>, _: Bound<u64>) -> Outcome<bool> {
        Ok(true)
    }

    fn lock_shared_range(&self, _: Bound<u64>, _: Bound<u64>) -> Outcome<()> {
        Ok(())
    }

    fn unlock_range(&self, _: Bound<u64>, _: Bound<u64>) -> Outcome<()> {
        Ok(())
    }

    /// redb asks about single bytes to find a writer, and about wider ranges to find other versions of itself.
    fn query_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Outcome<bool> {
        Ok(start == end)
    }
}
