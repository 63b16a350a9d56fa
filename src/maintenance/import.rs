//! Fills an empty store from an export of any format.

use std::io::{BufRead, Read, Seek};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use sha2::{Digest, Sha256};
use smallvec::smallvec;

use super::error::MaintenanceError;
use super::export::{HEADER, TRAILER};
use super::scan::Batch;
use crate::domain::Time;
use crate::env::Env;
use crate::schema::{Defect, Footprint, footprint, keys, v1};
use crate::store::{Commit, FORMAT_VERSION, IndexChange, Key, Scan, Store, StoreError};

/// This is above the base64 of the largest value that a config allows.
const MAX_LINE: u64 = 512 << 20;

/// Checks the whole file, and only then writes it. An import that was cut off can be run again.
pub async fn import(
    env: &Env,
    mut file: impl BufRead + Seek,
    progress: impl Fn(),
) -> Result<u64, MaintenanceError> {
    let store = &*env.store;
    let checksum = check_export(&mut file)?;
    let is_resumed = store
        .read(&[keys::UNFINISHED_IMPORT])
        .await?
        .pop()
        .flatten()
        .is_some_and(|found| found.value == checksum);
    if !is_resumed && holds_data(store).await? {
        return Err(MaintenanceError::Refused(
            "the target store already holds data; import needs an empty one".into(),
        ));
    }

    let marker = |value| Commit { writes: smallvec![(keys::UNFINISHED_IMPORT, value)], ..Commit::default() };
    let mut batch = Batch::default();
    store.raise_format().await?;
    batch.add(env, marker(Some(checksum))).await?;
    batch.flush(env).await?;
    file.rewind()?;
    let mut reader = Reader::open(&mut file)?;
    let mut count = 0;
    let mut has_format_1 = false;
    while let Some((key, value, Footprint { entries, .. })) = reader.next()? {
        has_format_1 |= v1::is_v1(&value);
        let index_changes =
            entries.into_iter().map(|(index, entry)| (index, entry.member(), IndexChange::Add)).collect();
        let writes = smallvec![(key, Some(value))];
        batch
            .add(
                env,
                Commit {
                    partition: key.partition(),
                    writes,
                    index_changes,
                    needs_room: true,
                    ..Commit::default()
                },
            )
            .await?;
        count += 1;
        progress();
    }
    batch.flush(env).await?;
    // No instance of format 1 can be using this store, so its upgrade need not wait for one to stop.
    store.set_upgrading_since(has_format_1.then(Time::default)).await?;
    batch.add(env, marker(None)).await?;
    batch.flush(env).await?;
    Ok(count)
}

/// Reads an export to its end, and gives its checksum.
pub fn check_export(file: impl BufRead) -> Result<Bytes, MaintenanceError> {
    let mut reader = Reader::open(file)?;
    while reader.next()?.is_some() {}
    Ok(reader.checksum.finalize().to_vec().into())
}

async fn holds_data(store: &dyn Store) -> Result<bool, StoreError> {
    let mut next = Some(Scan::default());
    while let Some(from) = next {
        let keys;
        (keys, next) = store.scan(from).await?;
        if !keys.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

struct Reader<R> {
    file: R,
    checksum: Sha256,
    line_number: u64,
}

impl<R: BufRead> Reader<R> {
    fn open(file: R) -> Result<Self, MaintenanceError> {
        let mut reader = Self { file, checksum: Sha256::new(), line_number: 0 };
        let header = reader.line()?;
        reader.checksum.update(header.as_bytes());
        match header.strip_prefix(HEADER).and_then(|version| version.trim_end().parse::<u32>().ok()) {
            Some(1..=FORMAT_VERSION) => Ok(reader),
            Some(version @ 1..) => Err(MaintenanceError::Refused(format!(
                "the file has format {version}, which is newer than this settlehook's format {FORMAT_VERSION}"
            ))),
            _ => Err(MaintenanceError::Refused("the file is not a settlehook export".into())),
        }
    }

    /// This gives `None` at the end, once the checksum has proved right.
    fn next(&mut self) -> Result<Option<(Key, Bytes, Footprint)>, MaintenanceError> {
        let line = self.line()?;
        if let Some(stated) = line.strip_prefix(TRAILER) {
            let is_whole = stated == hex::encode(self.checksum.clone().finalize()) + "\n"
                && self.file.fill_buf()?.is_empty();
            return if is_whole {
                Ok(None)
            } else {
                Err(self.refuse("does not match its checksum, so it was cut or altered"))
            };
        }
        self.checksum.update(line.as_bytes());
        let fields = line.strip_suffix('\n').ok_or_else(|| self.refuse("is cut short"))?.split_once(' ');
        let record = fields.and_then(|(key, value)| {
            Some((Key::from_bytes(&hex::decode(key).ok()?)?, STANDARD.decode(value).ok()?.into()))
        });
        let (key, value) = record.ok_or_else(|| self.refuse("has been altered"))?;
        match footprint(key, &value).map_err(|bad| bad.defect) {
            Ok(footprint) => Ok(Some((key, value, footprint))),
            Err(Defect::Damaged) => Err(self.refuse("has been altered")),
            Err(Defect::Newer) => Err(self.refuse("has a record that a newer settlehook wrote")),
        }
    }

    fn line(&mut self) -> Result<String, MaintenanceError> {
        let mut line = Vec::new();
        self.line_number += 1;
        self.file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)?;
        Ok(String::from_utf8_lossy(&line).into_owned())
    }

    fn refuse(&self, what: &str) -> MaintenanceError {
        MaintenanceError::Refused(format!("the file {what} (line {})", self.line_number))
    }
}
