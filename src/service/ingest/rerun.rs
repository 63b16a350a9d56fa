//! Reads a stored callback under today's config, and applies it. Doing that twice gives a duplicate.

use std::sync::Arc;

use super::intake::{Incoming, Ingest};
use crate::domain::journal::CallbackEntry;
use crate::domain::record::{IngestResult, Rerun};
use crate::domain::{Outcome, WithBlobs};
use crate::provider::{Decoded, Event};
use crate::schema::keys;
use crate::txn::{LoadedRecord, Mode, Result};

impl Ingest {
    /// The caller stores the result in the callback's own record.
    pub async fn rerun(
        &self,
        loaded: &Arc<LoadedRecord>,
        entry: &CallbackEntry,
        mode: Mode,
    ) -> Result<Rerun> {
        let without_task = |outcome, reason: &str| {
            Ok(Rerun {
                callback: entry.id,
                task_id: None,
                is_task_erased: false,
                result: IngestResult::new(outcome, reason),
            })
        };
        let Ok(source) = self.records.source(loaded.record.source()) else {
            return without_task(Outcome::Unreadable, "its source is no longer configured");
        };
        let Some(body) = entry.arrival.body else {
            return without_task(Outcome::Unreadable, "its body has been erased");
        };
        let (reader, arrival) = (source.clone(), entry.arrival.clone());
        let read = self.records.storage.render(loaded, [body], move |_, contents| {
            Ok(reader.read_again(&arrival, contents.bytes(body)?))
        });
        let event = match read.await? {
            Decoded::Batch(batch) if batch.items.len() != 1 => {
                let error = if mode == Mode::Commit {
                    self.apply_by_task(&source, &batch).await?;
                    self.take_batch(&source, batch).await?.shared_error
                } else {
                    None
                };
                return error
                    .map_or(without_task(Outcome::Batch, ""), |why| without_task(Outcome::Unreadable, &why));
            }
            decoded => decoded.into_only_event(),
        };
        let Some(WithBlobs { value, blobs }) = event else {
            return without_task(Outcome::Ignored, "it is the provider's handshake");
        };
        let (task_id, result) = match value {
            Event::Refused(callback) | Event::Queued(callback) => {
                (callback.task_id, IngestResult::new(Outcome::Unreadable, callback.parse_error))
            }
            Event::Callback(mut callback) => {
                Arc::make_mut(&mut callback).arrived_at = Some(entry.at);
                let blobs = self.records.storage.pack(blobs).await;
                let rerun_of = (keys::callback(&source.name, &callback) == loaded.key).then_some(entry.id);
                let incoming = Incoming { source: &source, callback: &callback, blobs, rerun_of };
                let result = match mode {
                    Mode::DryRun => self.apply(&incoming, mode).await?,
                    Mode::Commit => self.bind_and_apply(&incoming).await?,
                };
                (callback.mentioned_task_id().cloned(), result)
            }
        };
        // Only a rerun that is stored has content to erase.
        let is_task_erased =
            mode == Mode::Commit && self.records.is_task_erased(&source.name, task_id.as_ref()).await?;
        Ok(Rerun { callback: entry.id, task_id, is_task_erased, result })
    }
}
