//! Reads records, blobs and indexes. None of it goes through a group commit.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::OnceCell;

use super::bad_records::BadRecords;
use super::error::{Error, Result, unless_unusable};
use super::signals::Signals;
use crate::domain::shared::StateKind;
use crate::domain::{Blob, BlobId, Payload, Record, SourceName, Time};
use crate::env::Env;
use crate::schema::blob::Location;
use crate::schema::{
    BadRecord, BlobTable, Blobs, Contents, Defect, Entry, PackedBlob, decode_state, footprint, keys, v1, v2,
};
use crate::store::{Index, Key, Range, StoreError, Stored};
use crate::telemetry::Metrics;

/// How often the records that callers wait for are read, to see what other instances have done to them.
const WATCH_EVERY: Duration = Duration::from_millis(100);
/// The size of a blob is not known before it is read, so few are read at once.
const BLOBS_PER_READ: usize = 4;

pub struct Storage {
    pub env: Arc<Env>,
    pub metrics: Arc<Metrics>,
    pub signals: Signals,
    pub bad_records: BadRecords,
    admitted: OnceCell<Option<Time>>,
}

pub struct LoadedRecord {
    pub key: Key,
    pub record: Record,
    pub blobs: BlobTable,
    /// For a record that has just been committed, what its key holds now. See `Update::expecting`.
    pub stored: Option<Stored>,
}

impl LoadedRecord {
    pub(super) fn new(key: Key, record: Record, blobs: BlobTable) -> Self {
        Self { key, record, blobs, stored: None }
    }
}

impl Storage {
    pub fn new(env: Arc<Env>, metrics: Arc<Metrics>) -> Self {
        Self {
            env,
            metrics,
            signals: Signals::default(),
            bad_records: BadRecords::default(),
            admitted: OnceCell::new(),
        }
    }

    /// Refuses half an import, and raises the store's format. Every read and commit asks first, because
    /// requests can come before the workers start.
    ///
    /// If the store could hold records of format 1 at that time, this gives when its upgrade began.
    pub async fn admit(&self) -> Result<Option<Time>, StoreError> {
        let store = &self.env.store;
        let admit = async || match store.read(&[keys::UNFINISHED_IMPORT]).await?.pop().flatten() {
            Some(_) => Err(StoreError::unfinished_import()),
            None => store.raise_format().await,
        };
        match self.admitted.get() {
            Some(upgrading_since) => Ok(*upgrading_since),
            None => Box::pin(self.admitted.get_or_try_init(admit)).await.copied(),
        }
    }

    pub async fn load(&self, key: Key) -> Result<Option<LoadedRecord>> {
        match self.read(&[key]).await?.pop().flatten() {
            Some(stored) => self.decode(key, stored).await.map(Some),
            None => Ok(None),
        }
    }

    /// The record, or an empty one if there is none, so that the domain says what was not found.
    pub async fn load_or_empty(&self, key: Key) -> Result<LoadedRecord> {
        Ok(self
            .load(key)
            .await?
            .unwrap_or_else(|| LoadedRecord::new(key, Record::default(), BlobTable::default())))
    }

    /// The record of each key, or `None` where there is none or it cannot be read.
    pub async fn load_usable(&self, keys: &[Key]) -> Result<Vec<Option<LoadedRecord>>> {
        let mut records = Vec::with_capacity(keys.len());
        for (stored, key) in self.read(keys).await?.into_iter().zip(keys) {
            records.push(match stored {
                Some(stored) => unless_unusable(self.decode(*key, stored).await)?,
                None => None,
            });
        }
        Ok(records)
    }

    /// Shared state, with its source.
    pub async fn load_state<S: StateKind>(&self, key: Key) -> Result<Option<(SourceName, S)>> {
        let stored = self.read(&[key]).await?.pop().flatten();
        stored.map_or(Ok(None), |stored| self.decode_state(key, &stored))
    }

    pub fn decode_state<S: StateKind>(&self, key: Key, stored: &Stored) -> Result<Option<(SourceName, S)>> {
        let (record, _) = decode_state(key, &stored.value).map_err(|defect| self.bad(defect.at(key)))?;
        Ok(S::from_state(record.state).map(|state| (record.source, state)))
    }

    pub async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        self.admit().await?;
        if keys.is_empty() { Ok(Vec::new()) } else { self.env.store.read(keys).await }
    }

    /// A record of format 1 is converted in memory, and stays as it is in the store.
    pub async fn decode(&self, key: Key, stored: Stored) -> Result<LoadedRecord> {
        if v1::is_v1(&stored.value) {
            let (old, values) = Box::pin(self.read_v1(key, &stored)).await?;
            let v1::Upgraded { record, blobs } = self.convert(key, old, values).await?;
            let blobs = blobs.iter().map(|(id, blob)| (id, Location::External(Some(blob.clone())))).collect();
            return Ok(LoadedRecord::new(key, record, blobs));
        }
        let (record, blobs) = v2::decode(key, &stored.value).map_err(|defect| self.bad(defect.at(key)))?;
        Ok(LoadedRecord::new(key, record, blobs))
    }

    /// Up to `limit` entries of an index other than the lookup index.
    pub async fn entries(
        &self,
        index: &Index,
        range: &Range,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        self.admit().await?;
        Ok(self
            .env
            .store
            .range(index, range, limit)
            .await?
            .iter()
            .filter_map(|member| Entry::parse(member, None))
            .collect())
    }

    /// Compresses new blobs, which has to happen before the commit that stores them.
    pub async fn pack(&self, blobs: Vec<Blob>) -> Blobs {
        let size = blobs.iter().map(|blob| blob.bytes.len()).sum();
        self.env
            .compute(size, move || blobs.iter().map(|blob| (blob.id(), PackedBlob::pack(blob))).collect())
            .await
    }

    /// Reads those of a record's blobs that are wanted.
    pub async fn fetch(
        &self,
        loaded: &LoadedRecord,
        wanted: impl IntoIterator<Item = BlobId>,
    ) -> Result<Blobs> {
        let mut blobs = Blobs::default();
        let mut unread = Vec::new();
        for id in wanted {
            match loaded.blobs.get(id).and_then(Location::loaded) {
                Some(blob) => blobs.insert(id, blob.clone()),
                None if unread.contains(&id) => {}
                None => unread.push(id),
            }
        }
        for ids in unread.chunks(BLOBS_PER_READ) {
            // This future is boxed, because most blobs lie inside their record.
            blobs.append(Box::pin(self.read_external(loaded.key, ids)).await?);
        }
        Ok(blobs)
    }

    async fn read_external(&self, record: Key, ids: &[BlobId]) -> Result<Blobs> {
        let mut blobs = Blobs::default();
        let keys: Vec<_> = ids.iter().map(|id| keys::blob(record, *id)).collect();
        for ((stored, key), id) in self.env.store.read_large(&keys).await?.into_iter().zip(keys).zip(ids) {
            let Some(Stored { value, .. }) = stored else {
                return Err(self.explain_missing(record, key).await);
            };
            let blob = self.env.compute(value.len(), move || v2::decode_blob(key, &value)).await;
            blobs.insert(*id, blob.map_err(|defect| self.bad(defect.at(key)))?);
        }
        Ok(blobs)
    }

    /// Reads and unpacks the blobs of `payloads`, and lets `render` use them. Large ones keep it off this thread.
    pub async fn render<T: Send + 'static>(
        &self,
        loaded: &Arc<LoadedRecord>,
        payloads: impl IntoIterator<Item = Payload>,
        render: impl FnOnce(&LoadedRecord, &Contents) -> Result<T, BadRecord> + Send + 'static,
    ) -> Result<T> {
        let ids: SmallVec<[BlobId; 4]> = payloads.into_iter().map(|payload| payload.blob).collect();
        let blobs = self.fetch(loaded, ids).await?;
        let size = blobs.size();
        let loaded = loaded.clone();
        let rendered =
            self.env.compute(size, move || render(&loaded, &Contents::unpack(loaded.key, &blobs))).await;
        rendered.map_err(|bad| self.bad(bad))
    }

    /// Reports changes that other instances make to the records that callers wait for. It never ends.
    pub async fn watch_records(&self) {
        loop {
            tokio::time::sleep(WATCH_EVERY).await;
            for keys in self.signals.watched_records().chunks(256) {
                let found = self.read(keys).await.unwrap_or_default();
                let versions =
                    found.into_iter().map(|stored| stored.map(|stored| stored.version).unwrap_or_default());
                self.signals.report_versions(keys.iter().copied().zip(versions));
            }
        }
    }

    pub fn bad(&self, bad: BadRecord) -> Error {
        self.bad_records.note(bad, self.env.now());
        bad.into()
    }

    /// Reads a record of format 1 with its large values. A notification gets the result that it borrows.
    pub(super) async fn read_v1(&self, key: Key, stored: &Stored) -> Result<(v1::Record, v1::Values)> {
        let mut old = v1::Record::decode(key, &stored.value).map_err(|defect| self.bad(defect.at(key)))?;
        let mut values = self.read_v1_values(key, &old).await?;
        if let Some(lender_key) = old.lender(key) {
            let lender = self.env.store.read(&[lender_key]).await?.pop().flatten();
            let lender = lender.and_then(|lender| v1::Record::decode(lender_key, &lender.value).ok());
            let Some(lender) = lender.filter(|lender| lender.borrower(lender_key) == Some(key)) else {
                let is_unchanged =
                    self.env.store.read(&[key]).await?.pop().flatten().as_ref() == Some(stored);
                return Err(if is_unchanged { self.bad(Defect::Damaged.at(key)) } else { Error::Changed });
            };
            values.extend(self.read_v1_values(lender_key, &lender).await?);
            old.repay(key, &lender, &values).map_err(|defect| self.bad(defect.at(key)))?;
        }
        Ok((old, values))
    }

    pub(super) async fn convert(
        &self,
        key: Key,
        old: v1::Record,
        values: v1::Values,
    ) -> Result<v1::Upgraded> {
        let size = values.values().map(|value| value.len()).sum();
        self.env
            .compute(size, move || old.upgrade(key, &values))
            .await
            .map_err(|defect| self.bad(defect.at(key)))
    }

    async fn read_v1_values(&self, key: Key, old: &v1::Record) -> Result<v1::Values> {
        let mut values = v1::Values::new();
        for keys in old.values(key).chunks(BLOBS_PER_READ) {
            for (stored, value_key) in self.env.store.read_large(keys).await?.into_iter().zip(keys) {
                let Some(stored) = stored else { return Err(self.explain_missing(key, *value_key).await) };
                values.insert(*value_key, stored.value);
            }
        }
        Ok(values)
    }

    /// A missing blob is damage only if its record still refers to it.
    async fn explain_missing(&self, record: Key, blob: Key) -> Error {
        match self.env.store.read(&[record]).await.map(|mut found| found.pop().flatten()) {
            Ok(Some(stored))
                if footprint(record, &stored.value).is_ok_and(|found| found.blobs.contains(&blob)) =>
            {
                self.bad(Defect::Damaged.at(record))
            }
            Ok(_) => Error::Changed,
            Err(error) => error.into(),
        }
    }
}
