//! Takes in the items of a verified batch. One that cannot be read stops no other.

use futures_util::future::join_all;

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
            let some: Vec<_> =
                items.by_ref().take(AT_ONCE).map(|item| self.take_item(source, item)).collect();
            for ingested in join_all(some).await {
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
