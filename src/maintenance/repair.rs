//! Takes damaged records out of a stopped store, and rebuilds its indexes.

use std::fs::File;
use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use smallvec::smallvec;

use super::check::check;
use super::error::MaintenanceError;
use super::scan::{Batch, each_value};
use crate::domain::Hasher;
use crate::env::Env;
use crate::schema::Defect;
use crate::store::{Commit, IndexChange, Key, Store, StoreError};

pub struct Repaired {
    /// The damaged records, and the blobs that no whole record needs.
    pub moved: Vec<Key>,
    pub index_changes: usize,
}

/// Nothing is deleted before it is durably in the file, which `create_file` is asked for only if it is needed.
pub async fn repair(
    env: &Env,
    create_file: impl FnOnce() -> std::io::Result<File>,
) -> Result<Repaired, MaintenanceError> {
    let before = digest(&*env.store).await?;
    let report = check(&*env.store).await?;
    // A scan of a store that is in use sees half of some commits, which would look like damage.
    if digest(&*env.store).await? != before {
        let why = "the store changed while it was checked, so nothing was repaired; stop all instances first";
        return Err(StoreError::Misconfigured(why.into()).into());
    }
    let damaged = report.survey.bad_records().filter(|bad| bad.defect == Defect::Damaged).map(|bad| bad.key);
    let moved: Vec<_> = damaged.chain(report.survey.unused_blobs.iter().copied()).collect();
    if !moved.is_empty() {
        let mut file = create_file()?;
        for key in &moved {
            let value = env
                .store
                .read_large(&[*key])
                .await?
                .pop()
                .flatten()
                .map(|stored| stored.value)
                .unwrap_or_default();
            writeln!(file, "{key} {}", STANDARD.encode(value))?;
        }
        file.sync_all()?;
    }

    let mut batch = Batch::default();
    for key in &moved {
        batch
            .add(
                env,
                Commit { partition: key.partition(), writes: smallvec![(*key, None)], ..Commit::default() },
            )
            .await?;
    }
    let mut index_changes = 0;
    for (index, report) in report.indexes {
        let missing = report.missing.into_iter().map(|member| (member, IndexChange::Add));
        for ((partition, member), change) in
            missing.chain(report.extra.into_iter().map(|member| (member, IndexChange::Remove)))
        {
            batch
                .add(
                    env,
                    Commit {
                        partition,
                        index_changes: vec![(index.clone(), member, change)],
                        ..Commit::default()
                    },
                )
                .await?;
            index_changes += 1;
        }
    }
    batch.flush(env).await?;
    let left = check(&*env.store).await?;
    if left.survey.bad.values().any(|defect| *defect == Defect::Damaged)
        || left.indexes.values().any(|index| !index.missing.is_empty() || !index.extra.is_empty())
    {
        let why =
            "faults are left after the repair; make sure that all instances are stopped, and run it again";
        return Err(StoreError::Misconfigured(why.into()).into());
    }
    Ok(Repaired { moved, index_changes })
}

/// A hash of all keys and values, whatever the order in which they are scanned.
async fn digest(store: &dyn Store) -> Result<u64, MaintenanceError> {
    let mut digest = 0;
    each_value(&store, |key, value| {
        digest ^= u64::from_be_bytes(Hasher::default().part(key.bytes()).part(value).finish());
    })
    .await?;
    Ok(digest)
}
