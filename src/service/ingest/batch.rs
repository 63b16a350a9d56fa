//! Takes in the items of a verified batch. One that cannot be read stops no other.

use crate::domain::{Arrival, SourceName, TaskId};
use crate::schema::keys;
use crate::service::in_order::in_order_by_task;
use crate::txn::Update;
use crate::txn::WhenFull;
use futures_util::future::join_all;
use std::collections::BTreeMap;
use std::collections::BTreeSet;

use super::intake::Ingest;
use crate::domain::record::IngestResult;
use crate::domain::{Outcome, UnreadableCallback, WithBlobs};
use crate::provider::{Batch, Event, Source};
use crate::schema::Blobs;
use crate::txn::Result;
use crate::view::ItemAck;

use super::intake::Incoming;

/// This many unreadable items of one batch open a conflict each. The others share one.
const MAX_OWN_CONFLICTS: usize = 16;
/// This many items wait for the store at once, which leaves room in each commit for other callbacks.
const AT_ONCE: usize = 64;

pub struct BatchResult {
    pub items: Vec<ItemAck>,
    /// Why the items that share a conflict could not be read, if any do.
    pub shared_error: Option<String>,
}

impl Ingest {
    /// After an error some items may be stored. The provider's resend finds those to be duplicates.
    pub async fn take_batch(&self, source: &Source, Batch { items, whole }: Batch) -> Result<BatchResult> {
        let tasks: BTreeSet<_> = items.iter().filter_map(|item| item.value.task_id().cloned()).collect();
        let mut acks = Vec::with_capacity(items.len());
        let mut unreadable = Vec::new();
        let mut bad_record = None;
        let mut items = items.into_iter().peekable();
        while items.peek().is_some() {
            let some =
                items.by_ref().take(AT_ONCE).map(|item| (item.value.task_id().cloned(), item)).collect();
            for ingested in in_order_by_task(some, |item| self.take_item(source, item)).await? {
                match ingested {
                    Ok((ack, item)) => {
                        unreadable.extend(item.map(|item| (acks.len(), item)));
                        acks.push(ack);
                    }
                    // A bad record refuses the batch, so that it is sent again, but only after the other items.
                    Err(error) => _ = bad_record.get_or_insert(error),
                }
            }
        }
        // The whole batch must not be stored if it holds the content of a task that has been erased.
        let may_share =
            unreadable.len() > MAX_OWN_CONFLICTS && !self.records.is_any_erased(&source.name, &tasks).await?;
        let sharing = if may_share { unreadable.split_off(MAX_OWN_CONFLICTS) } else { Vec::new() };
        for some in unreadable.chunks(AT_ONCE) {
            let keep = |(_, (item, blobs)): &(_, (Box<UnreadableCallback>, Blobs))| {
                self.keep_unreadable(&source.name, (**item).clone(), Vec::new(), blobs.clone())
            };
            for (conflict, (position, _)) in
                join_all(some.iter().map(keep).collect::<Vec<_>>()).await.into_iter().zip(some)
            {
                acks[*position].conflict_id = Some(conflict?);
            }
        }
        let shared_error = sharing.first().map(|(_, (first, _))| {
            format!(
                "{} further items of this batch are unreadable, the first because {}",
                sharing.len(),
                first.parse_error
            )
        });
        if let Some(parse_error) = shared_error.clone() {
            let conflict = self.keep_whole(&source.name, whole, parse_error, tasks).await?;
            sharing.iter().for_each(|(position, _)| acks[*position].conflict_id = Some(conflict.clone()));
        }
        bad_record.map_or(Ok(BatchResult { items: acks, shared_error }), Err)
    }

    async fn keep_whole(
        &self,
        source: &SourceName,
        WithBlobs { value: arrival, blobs }: WithBlobs<Arrival>,
        parse_error: String,
        tasks: BTreeSet<TaskId>,
    ) -> Result<String> {
        let callback =
            UnreadableCallback { arrival, parse_error, task_id: None, event_id: None, event_type: None };
        let key = keys::unreadable(source, &callback);
        let blobs = self.records.storage.pack(blobs).await;
        let conflict = self.keep_unreadable(source, callback, tasks.iter().cloned().collect(), blobs).await?;
        self.records.follow_erasure(key, source, &tasks).await?;
        Ok(conflict)
    }

    /// Applies the items of each task that has several in one commit, so that its client hears only the last outcome.
    /// [`Ingest::take_batch`] then finds these items to be duplicates.
    pub(super) async fn apply_by_task(&self, source: &Source, batch: &Batch) -> Result<()> {
        let mut by_task = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for WithBlobs { value, blobs } in &batch.items {
            if let (Event::Callback(callback), Some(task_id)) = (value, value.task_id()) {
                let (callbacks, all_blobs) = by_task.entry(task_id).or_default();
                callbacks.push(callback.clone());
                all_blobs.extend(blobs.iter().cloned());
            }
        }
        for (task_id, (callbacks, blobs)) in
            by_task.into_iter().filter(|(_, (callbacks, _))| callbacks.len() > 1)
        {
            let blobs = self.records.storage.pack(blobs).await;
            for callback in callbacks.iter().filter(|callback| callback.names_request(&source.policy)) {
                self.bind_request(&Incoming { source, callback, blobs: blobs.clone(), rerun_of: None })
                    .await?;
            }
            let key = keys::task(&source.name, task_id);
            let update = Update::new(key, WhenFull::Refuse).belonging_to(&source.name, Some(task_id));
            let applied = self.records.update(update.with_blobs(blobs), move |record, cx| {
                record.apply_together(
                    &callbacks,
                    |source, callback| keys::forwarded(key, source, callback).bytes().to_vec(),
                    cx,
                );
                Ok(())
            });
            applied.await?;
        }
        Ok(())
    }

    /// An unreadable item is given back, and is not stored yet.
    async fn take_item(
        &self,
        source: &Source,
        WithBlobs { value, blobs }: WithBlobs<Event>,
    ) -> Result<(ItemAck, Option<(Box<UnreadableCallback>, Blobs)>)> {
        let blobs = self.records.storage.pack(blobs).await;
        let ack = ItemAck::new(Outcome::Conflict, value.event_id(), value.task_id());
        let (IngestResult { outcome, state, conflict, .. }, unreadable) =
            self.take_if_readable(source, value, &blobs).await?;
        let outcome = if unreadable.is_some() { ack.outcome } else { outcome };
        Ok((
            ItemAck { outcome, state, conflict_id: conflict, ..ack },
            unreadable.map(|unreadable| (unreadable, blobs)),
        ))
    }
}
