//! The embedded store's folder, and what is done to its file as a whole.

use std::fmt::Display;
use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use redb::{CompactionMode, Database};

use crate::store::contract::StoreError;

pub(super) const FILE_NAME: &str = "settlehook.redb";
const LOCK_NAME: &str = "lock";

/// A folder that no other process can use, even while its database is closed.
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self, StoreError> {
        let failed = |why: &dyn Display| cannot_open(path, why);
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| failed(&error))?;
        let lock = File::create(path.join(LOCK_NAME)).map_err(|error| failed(&error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                failed(&"it is in use by another process; several instances need PostgreSQL or Redis")
            }
            TryLockError::Error(error) => failed(&error),
        })?;
        let folder = Self { path: path.into(), _lock: lock };
        if folder.size().is_ok_and(|size| size == 0) {
            return Err(failed(&format_args!(
                "{FILE_NAME} is empty, so its data has been lost; restore a backup, or delete the file to start afresh"
            )));
        }
        Ok(folder)
    }

    pub fn file(&self) -> PathBuf {
        self.path.join(FILE_NAME)
    }

    /// The file gets its name only once it is whole, so an empty file is never a new store.
    pub fn create_file(
        &self,
        fill: impl FnOnce(&Database) -> Result<(), redb::Error>,
    ) -> Result<(), StoreError> {
        let create = || -> Result<(), redb::Error> {
            let draft = self.path.join("new.redb");
            File::create(&draft)?;
            fill(&Database::create(&draft)?)?;
            std::fs::rename(draft, self.file())?;
            // The file's name has to outlive a power cut too.
            Ok(File::open(&self.path)?.sync_all()?)
        };
        create().map_err(|error| self.error(error))
    }

    pub fn error(&self, why: impl Display) -> StoreError {
        cannot_open(&self.path, &why)
    }

    fn size(&self) -> Result<u64, StoreError> {
        self.file().metadata().map(|metadata| metadata.len()).map_err(|error| self.error(error))
    }
}

fn cannot_open(folder: &Path, why: &dyn Display) -> StoreError {
    StoreError::Misconfigured(format!("cannot open the embedded store in {}: {why}", folder.display()))
}

pub fn exists(folder: &Path) -> bool {
    folder.join(FILE_NAME).exists()
}

/// Whether there is a store that no process is using, and that this user may open.
pub fn is_free(folder: &Path) -> bool {
    exists(folder) && File::create(folder.join(LOCK_NAME)).is_ok_and(|lock| lock.try_lock().is_ok())
}

/// Gives the file's free space back, and says how large it was before and is now.
pub fn compact(path: &Path) -> Result<(u64, u64), StoreError> {
    let folder = Folder::lock(path)?;
    let before = folder.size()?;
    let mut database = Database::open(folder.file()).map_err(|error| folder.error(error))?;
    database.compact(CompactionMode::Balanced).map_err(|error| folder.error(error))?;
    drop(database);
    Ok((before, folder.size()?))
}

/// Checks the checksum of every page of the file.
///
/// It works on a copy, because redb mends what it finds by going back to an earlier commit.
pub fn verify_file(path: &Path) -> Result<(), StoreError> {
    let folder = Folder::lock(path)?;
    let copy = folder.path.join("check.redb");
    std::fs::copy(folder.file(), &copy)
        .map_err(|error| folder.error(format_args!("there is no room for a copy: {error}")))?;
    let checked = catch_unwind(|| Database::open(&copy)?.check_integrity());
    _ = std::fs::remove_file(&copy);
    match checked {
        Ok(Ok(true)) => Ok(()),
        Ok(Err(error)) => Err(StoreError::Corrupt(error.to_string())),
        Ok(Ok(false)) | Err(_) => Err(StoreError::Corrupt("a page does not match its checksum".into())),
    }
}
