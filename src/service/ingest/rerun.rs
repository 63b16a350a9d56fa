//! Reads a stored callback under today's config, and applies it. Doing that twice gives a duplicate.

use crate::domain::TaskId;
use crate::provider::Source;
use crate::txn::unless_unusable;
use std::sync::Arc;

use super::intake::{Incoming, Ingest};
use crate::domain::journal::CallbackEntry;
use crate::domain::record::{IngestResult, Rerun};
use crate::domain::{Outcome, WithBlobs};
use crate::provider::{Decoded, Event};
use crate::schema::keys;
use crate::txn::{LoadedRecord, Mode, Result};

impl Ingest {
    /// What a stored callback has to be run after: the earlier callbacks of its task. All batches take turns too.
    pub async fn turn_of_stored(
        &self,
        loaded: &Arc<LoadedRecord>,
        entry: &CallbackEntry,
    ) -> Result<Option<TaskId>> {
        let Some(Ok((_, decoded))) = unless_unusable(self.read_stored(loaded, entry).await)? else {
            return Ok(None);
        };
        Ok(decoded.into_only_event().map_or(Some(TaskId::default()), |event| event.value.task_id().cloned()))
    }

    /// The inner error says why the callback cannot be read.
    async fn read_stored(
        &self,
        loaded: &Arc<LoadedRecord>,
        entry: &CallbackEntry,
    ) -> Result<Result<(Arc<Source>, Decoded), &'static str>> {
        let Some(source) =
            crate::txn::unless_unusable(self.records.sources.get(loaded.record.source()).await)?
        else {
            return Ok(Err("its source is no longer configured"));
        };
        let Some(body) = entry.arrival.body else { return Ok(Err("its body has been erased")) };
        let (reader, arrival) = (source.clone(), entry.arrival.clone());
        let read = self.records.storage.render(loaded, [body], move |_, contents| {
            Ok(reader.read_again(&arrival, contents.bytes(body)?))
        });
        Ok(Ok((source, read.await?)))
    }

    /// The caller stores the result in the callback's own record.
    pub async fn rerun(
        &self,
        loaded: &Arc<LoadedRecord>,
        entry: &CallbackEntry,
        mode: Mode,
    ) -> Result<Rerun> {
        let without_task = |outcome, reason: &str| {
            Ok(Rerun { callback: entry.id, task_id: None, result: IngestResult::new(outcome, reason) })
        };
        let (source, decoded) = match self.read_stored(loaded, entry).await? {
            Ok(read) => read,
            Err(why) => return without_task(Outcome::Unreadable, why),
        };
        let event = match decoded {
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
        Ok(Rerun { callback: entry.id, task_id, result })
    }
}
