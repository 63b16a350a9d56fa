//! The redb file, kept usable through I/O errors.
//!
//! redb copies on write, so even a delete needs room. The file therefore holds a reserve, which is
//! given up when a write fails. Until there is room for it again, the store counts as full.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use redb::{Database, TableDefinition};

const RESERVE: TableDefinition<u32, &[u8]> = TableDefinition::new("reserve");
const RESERVE_PAGES: u32 = 128;
/// The system caches the file too, so a larger one measures no faster.
const CACHE_BYTES: usize = 32 << 20;

pub struct DatabaseFile {
    path: PathBuf,
    /// `None` after an I/O error, from which redb recovers only by being opened again.
    database: RwLock<Option<Database>>,
    /// While the store is full: when to look for room again.
    full: Mutex<Option<Instant>>,
}

impl DatabaseFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, database: RwLock::default(), full: Mutex::default() }
    }

    pub fn is_full(&self) -> bool {
        self.full.lock().is_some()
    }

    /// Behaves as after a write that found no room. The next probe then finds room again.
    #[cfg(test)]
    pub fn pretend_full(&self) {
        *self.full.lock() = Some(Instant::now() + Duration::from_secs(1));
    }

    pub fn run<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, redb::Error> {
        let result = loop {
            if let Some(database) = &*self.database.read() {
                break work(database);
            }
            // Opening never creates the file. One that has vanished must not pass for an empty store.
            let mut slot = self.database.write();
            if slot.is_none() {
                let database = Database::builder().set_cache_size(CACHE_BYTES).open(&self.path)?;
                if self.is_full() && set_reserve(&database, 0).is_err() {
                    // Reads still work, once it has been opened again.
                    drop(database);
                    *slot = Some(Database::builder().set_cache_size(CACHE_BYTES).open(&self.path)?);
                } else {
                    *slot = Some(database);
                }
            }
        };
        if let Err(redb::Error::Io(_) | redb::Error::PreviousIo) = &result {
            self.full.lock().get_or_insert_with(|| Instant::now() + Duration::from_secs(1));
            *self.database.write() = None;
        }
        result
    }

    /// Takes the reserve, if there is room for twice that.
    pub fn make_reserve(&self) -> Result<(), redb::Error> {
        let started = Instant::now();
        let made = self.run(|database| {
            set_reserve(database, 2 * RESERVE_PAGES).and_then(|()| set_reserve(database, RESERVE_PAGES))
        });
        // A failure has the whole file checked, which must not take up most of the time.
        _ = self.run(|_| Ok(()));
        *self.full.lock() =
            made.is_err().then(|| Instant::now() + Duration::from_secs(1) + 10 * started.elapsed());
        made
    }

    pub fn look_for_room(&self) {
        if self.full.lock().is_some_and(|at| at <= Instant::now()) {
            _ = self.make_reserve();
        }
    }
}

fn set_reserve(database: &Database, pages: u32) -> Result<(), redb::Error> {
    let write = database.begin_write()?;
    if pages == 0 {
        write.delete_table(RESERVE)?;
    } else {
        let mut reserve = write.open_table(RESERVE)?;
        for page in 0..2 * RESERVE_PAGES {
            if page < pages {
                reserve.insert(page, &[0; 4000][..])?
            } else {
                reserve.remove(page)?
            };
        }
    }
    Ok(write.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_has_vanished_is_not_made_anew() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        drop(Database::create(&path).unwrap());
        let file = DatabaseFile::new(path.clone());
        file.run(|_| Err::<(), _>(redb::Error::PreviousIo)).unwrap_err();
        std::fs::remove_file(&path).unwrap();
        assert!(file.run(|_| Ok(())).is_err() && !path.exists());
    }
}
