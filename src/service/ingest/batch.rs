//! Takes in the items of a verified batch. One that cannot be read stops no other.

use crate::schema::keys;
use crate::txn::Update;
use crate::txn::WhenFull;
use futures_util::future::join_all;
use std::collections::BTreeMap;

use super::intake::Ingest;
use crate::domain::record::IngestResult;
use crate::domain::{Outcome, UnreadableCallback, WithBlobs};
use crate::provider::{Batch, Event, Source};
use crate::schema::Blobs;
use crate::txn::{Error, Result};
use crate::view::ItemAck;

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
        let mut acks = Vec::with_capacity(items.len());
        let mut own_conflicts = 0;
        let mut sharing = Vec::new();
        let mut first_shared_error = None;
        let mut bad_record = None;
        let mut items = items.into_iter().peekable();
        while items.peek().is_some() {
            let some = items.by_ref().take(AT_ONCE).collect();
            for ingested in in_order_by_task(some, |item| self.take_item(source, item)).await? {
                // A bad record refuses the batch, so that it is sent again, but only after the other items.
                if let Err(error @ Error::BadRecord(_)) = ingested {
                    bad_record.get_or_insert(error);
                    continue;
                }
                let (mut ack, unreadable) = ingested?;
                match unreadable {
                    Some((callback, blobs)) if own_conflicts < MAX_OWN_CONFLICTS => {
                        own_conflicts += 1;
                        ack.conflict_id = Some(self.keep_unreadable(&source.name, *callback, blobs).await?);
                    }
                    Some((callback, _)) => {
                        sharing.push(acks.len());
                        first_shared_error.get_or_insert(callback.parse_error);
                    }
                    None => {}
                }
                acks.push(ack);
            }
        }

        let shared_error = first_shared_error.map(|first| {
            format!("{} further items of this batch are unreadable, the first because {first}", sharing.len())
        });
        if let Some(parse_error) = shared_error.clone() {
            let WithBlobs { value: arrival, blobs } = whole;
            let callback =
                UnreadableCallback { arrival, parse_error, task_id: None, event_id: None, event_type: None };
            let conflict =
                self.keep_unreadable(&source.name, callback, self.records.storage.pack(blobs).await).await?;
            sharing.into_iter().for_each(|position| acks[position].conflict_id = Some(conflict.clone()));
        }
        bad_record.map_or(Ok(BatchResult { items: acks, shared_error }), Err)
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
            let key = keys::task(&source.name, task_id);
            let update = Update::new(key, WhenFull::Refuse).belonging_to(&source.name, Some(task_id));
            let applied = self.records.update(
                update.with_blobs(self.records.storage.pack(blobs).await),
                move |record, cx| {
                    record.apply_together(
                        &callbacks,
                        |source, callback| keys::forwarded(key, source, callback).bytes().to_vec(),
                        cx,
                    );
                    Ok(())
                },
            );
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

/// Takes in events side by side, except that those of one task go one after the other. The results are in the
/// events' order. A bad record is a result of its own, and any other error ends the work.
pub(super) async fn in_order_by_task<T, F: Future<Output = Result<T>>>(
    events: Vec<WithBlobs<Event>>,
    take: impl Fn(WithBlobs<Event>) -> F,
) -> Result<Vec<Result<T>>> {
    let mut by_task = BTreeMap::<_, Vec<_>>::new();
    for (position, event) in events.into_iter().enumerate() {
        by_task.entry(event.value.task_id().cloned().ok_or(position)).or_default().push((position, event));
    }
    let take = &take;
    let in_turn = |events: Vec<(usize, WithBlobs<Event>)>| async move {
        let mut results = Vec::with_capacity(events.len());
        for (position, event) in events {
            match take(event).await {
                Err(error) if !matches!(error, Error::BadRecord(_)) => return Err(error),
                result => results.push((position, result)),
            }
        }
        Ok(results)
    };
    let by_task = join_all(by_task.into_values().map(in_turn).collect::<Vec<_>>()).await;
    let mut results: Vec<_> =
        by_task.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    results.sort_by_key(|(position, _)| *position);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
