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

use super::batch::BatchResult;
use crate::provider::Batch;
use crate::txn::Error;
use std::collections::BTreeSet;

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
        let source = match unless_unusable(self.records.sources.get(loaded.record.source()).await) {
            Ok(Some(source)) => source,
            Ok(None) => return Ok(Err("its source is no longer configured")),
            Err(Error::Busy(why)) => return Ok(Err(why)),
            Err(error) => return Err(error),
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
            Ok(Rerun {
                callback: entry.id,
                task_id: None,
                ended_in_batch: BTreeSet::new(),
                result: IngestResult::new(outcome, reason),
            })
        };
        let (source, decoded) = match self.read_stored(loaded, entry).await? {
            Ok(read) => read,
            Err(why) => return without_task(Outcome::Unreadable, why),
        };
        let event = match decoded {
            Decoded::Batch(batch) if batch.items.len() != 1 => {
                let ended_in_batch = batch.items.iter().filter_map(|item| ended_task(&item.value)).collect();
                let result = match mode {
                    Mode::DryRun => IngestResult::new(Outcome::Batch, ""),
                    Mode::Commit => self.rerun_batch(&source, batch).await?,
                };
                return Ok(Rerun { callback: entry.id, task_id: None, ended_in_batch, result });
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
        Ok(Rerun { callback: entry.id, task_id, ended_in_batch: BTreeSet::new(), result })
    }

    /// The outcome is `batch` only if every item is now stored, because the whole batch is then deleted.
    async fn rerun_batch(&self, source: &Source, batch: Batch) -> Result<IngestResult<String>> {
        self.apply_by_task(source, &batch).await?;
        let BatchResult { items, shared_error } = self.take_batch(source, batch).await?;
        let has_rejected = items.iter().any(|item| item.outcome == Outcome::UnknownTask);
        Ok(match shared_error {
            Some(why) => IngestResult::new(Outcome::Unreadable, why),
            None => IngestResult::new(if has_rejected { Outcome::UnknownTask } else { Outcome::Batch }, ""),
        })
    }
}

/// The task to which an item of a batch gives a terminal state.
fn ended_task(item: &Event) -> Option<TaskId> {
    let Event::Callback(callback) = item else { return None };
    let mut observations = callback.report()?.readings().flat_map(|reading| &reading.observation);
    item.task_id().filter(|_| observations.any(|one| one.state.is_terminal())).cloned()
}
