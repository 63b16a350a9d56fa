//! The embedded store: one redb file, synced at each commit.

mod file;
mod folder;
#[cfg(test)]
mod power_cuts;
mod salvage;
mod tables;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use redb::{Database, ReadTransaction, ReadableDatabase};

use self::file::DatabaseFile;
use self::folder::Folder;
pub use self::folder::{compact, exists, is_free, verify_file};
use super::contract::system_time;
use super::contract::{
    Commit, CommitResult, Durability, DurabilityLevel, Health, Index, Member, Range, Scan, StoreError,
    Stored, Version,
};
use super::format::Format;
use super::interface::{Capabilities, ReadView, Store};
use super::key::Key;
use crate::domain::Time;

pub use self::salvage::Salvage;

/// redb panics on a page that is not what its parent says. This is reported in place of that.
const BAD_PAGE: &str = "a page of its file cannot be read";

pub struct Embedded {
    pub(super) file: Arc<DatabaseFile>,
    /// The first sign of damage in the file itself. From then on the probe fails.
    damage: OnceLock<StoreError>,
    _folder: Folder,
}

impl Embedded {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        std::panic::catch_unwind(|| Self::open_file(path))
            .unwrap_or_else(|_| Err(StoreError::Corrupt(BAD_PAGE.into())))
    }

    fn open_file(path: &Path) -> Result<Self, StoreError> {
        let folder = Folder::lock(path)?;
        // Opening for writing changes the file, which a refused store must be spared.
        if let Ok(database) = Database::builder().open_read_only(folder.file())
            && let Ok(Some(found)) = tables::format(&database)
        {
            Format::parse(found.as_bytes(), 1)?;
        }
        if !folder.file().exists() {
            folder.create_file(|database| tables::create(database, &Format::current(1)))?;
        }
        let file = DatabaseFile::new(folder.file());
        let found = file.run(tables::format).map_err(|error| match error {
            redb::Error::Corrupted(why) => StoreError::Corrupt(why),
            error => folder.error(error),
        })?;
        Format::parse(found.unwrap_or_default().as_bytes(), 1)?;
        // A store that is full from the start can still be drained.
        _ = file.make_reserve();
        Ok(Self { file: file.into(), damage: OnceLock::new(), _folder: folder })
    }

    async fn commit_together(
        &self,
        version: Version,
        commits: Vec<Commit>,
    ) -> Vec<Result<CommitResult, StoreError>> {
        let count = commits.len();
        match self.blocking(move |database| tables::commit(database, version, &commits)).await {
            Ok(results) => results.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error); count],
        }
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, StoreError> {
        let file = self.file.clone();
        blocking(move || file.run(work)).await.map_err(|error| match error {
            StoreError::Corrupt(_) => self.damage.get_or_init(|| error).clone(),
            error => error,
        })
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, redb::Error> + Send + 'static,
) -> Result<T, StoreError> {
    match tokio::task::spawn_blocking(work).await {
        Ok(Ok(done)) => Ok(done),
        Ok(Err(redb::Error::Corrupted(why))) => Err(StoreError::Corrupt(why)),
        Err(error) if error.is_panic() => Err(StoreError::Corrupt(BAD_PAGE.into())),
        Ok(Err(error)) => Err(StoreError::Unavailable(error.to_string())),
        Err(error) => Err(StoreError::Unavailable(error.to_string())),
    }
}

struct Snapshot(Arc<ReadTransaction>);

#[async_trait]
impl ReadView for Snapshot {
    async fn values(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        let (read, keys) = (self.0.clone(), keys.to_vec());
        blocking(move || tables::read(&read, &keys)).await
    }

    async fn keys(&self, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError> {
        let read = self.0.clone();
        blocking(move || tables::scan(&read, from)).await
    }
}

#[async_trait]
impl Store for Embedded {
    fn capabilities(&self) -> Capabilities {
        // There is one writer, and a larger group shares its sync more widely.
        Capabilities { parallel_commits: 1, is_shared: false, needs_fence: false, may_miss_heads: false }
    }

    fn clock(&self) -> Option<Time> {
        Some(system_time())
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        let keys = keys.to_vec();
        self.blocking(move |database| tables::read(&database.begin_read()?, &keys)).await
    }

    async fn commit(&self, version: Version, commits: Vec<Commit>) -> Vec<Result<CommitResult, StoreError>> {
        if !self.file.is_full() {
            return self.commit_together(version, commits).await;
        }
        // They go one at a time, so that each fits in the reserve and frees room for the next.
        let mut results = Vec::new();
        for commit in commits {
            if commit.needs_room {
                results.push(Err(full()));
            } else {
                results.extend(self.commit_together(version, vec![commit]).await);
            }
        }
        results
    }

    async fn range(&self, index: &Index, range: &Range, limit: usize) -> Result<Vec<Member>, StoreError> {
        let name = index.name.clone();
        let range = range.clone();
        self.blocking(move |database| tables::range(database, &name, &range, limit)).await
    }

    async fn count(&self, index: &Index) -> Result<u64, StoreError> {
        let name = index.name.clone();
        self.blocking(move |database| tables::count(database, &name)).await
    }

    async fn queue_heads(&self) -> Result<Vec<(String, Time)>, StoreError> {
        self.blocking(tables::heads).await
    }

    async fn index_names(&self) -> Result<Vec<String>, StoreError> {
        Ok(self.queue_heads().await?.into_iter().map(|(name, _)| name).collect())
    }

    async fn scan(&self, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError> {
        self.blocking(move |database| tables::scan(&database.begin_read()?, from)).await
    }

    async fn snapshot(&self) -> Result<Option<Box<dyn ReadView>>, StoreError> {
        let read = self.blocking(|database| Ok(database.begin_read()?)).await?;
        Ok(Some(Box::new(Snapshot(read.into()))))
    }

    async fn probe(&self) -> Result<Health, StoreError> {
        if let Some(damage) = self.damage.get() {
            return Err(damage.clone());
        }
        if self.file.is_full() {
            let file = self.file.clone();
            _ = tokio::task::spawn_blocking(move || file.look_for_room()).await;
        }
        if self.file.is_full() { Err(full()) } else { Ok(Health::default()) }
    }

    async fn durability(&self) -> Result<Durability, StoreError> {
        let detail = "each commit is synced to disk before it is acknowledged".into();
        Ok(Durability { kind: "embedded", level: DurabilityLevel::Synced, detail, wait_replicas: 0 })
    }

    async fn read_format(&self) -> Result<Format, StoreError> {
        Format::parse(self.blocking(tables::format).await?.unwrap_or_default().as_bytes(), 1)
    }

    async fn write_format(&self, format: &Format) -> Result<(), StoreError> {
        let format = format.clone();
        self.blocking(move |database| tables::create(database, &format)).await
    }
}

fn full() -> StoreError {
    StoreError::Unavailable("its disk is full or failing".into())
}
