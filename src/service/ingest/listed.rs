//! Takes in the events that a catch-up has read from the provider's own list.

use crate::domain::WithBlobs;
use crate::service::in_order::in_order_by_task;
use std::sync::Arc;

use super::intake::{Incoming, Ingest};
use crate::domain::catch_up::Tally;
use crate::domain::{Named, Outcome, Time};
use crate::json::Json;
use crate::provider::{Event, Source};
use crate::txn::{Mode, Result};

/// This many events wait for the store at once, which leaves room in each commit for callbacks.
const AT_ONCE: usize = 32;
/// An event whose record cannot be read is counted under this word, and stops no other.
const UNUSABLE: &str = "damaged";

impl Ingest {
    /// Takes in a page's events as callbacks are taken in. After an error some may be stored.
    pub async fn take_listed(
        &self,
        source: &Arc<Source>,
        events: &[(Time, Json)],
        mode: Mode,
    ) -> Result<Tally> {
        let mut tally = Tally::default();
        for some in events.chunks(AT_ONCE) {
            let (reader, texts) = (source.clone(), some.to_vec());
            let size = texts.iter().map(|(_, event)| event.text().len()).sum();
            let read =
                move || texts.iter().filter_map(|(_, event)| reader.read_listed(event)).collect::<Vec<_>>();
            let read = self.records.env.compute(size, read).await;
            (read.len()..some.len()).for_each(|_| tally.count(Outcome::Ignored.name(), 1));
            let read = read.into_iter().map(|event| (event.value.task_id().cloned(), event)).collect();
            for outcome in in_order_by_task(read, |event| self.take_one_listed(source, event, mode)).await? {
                tally.count(outcome.map_or(UNUSABLE, Outcome::name), 1);
            }
            some.iter().for_each(|(at, _)| tally.include(*at));
        }
        Ok(tally)
    }

    async fn take_one_listed(&self, source: &Source, event: WithBlobs<Event>, mode: Mode) -> Result<Outcome> {
        Ok(match (&event.value, mode) {
            (_, Mode::Commit) => self.take(source, event).await?.outcome,
            (Event::Callback(callback), _) => {
                let blobs = self.records.storage.pack(event.blobs).await;
                self.apply(&Incoming { source, callback, blobs, rerun_of: None }, mode).await?.outcome
            }
            _ => Outcome::Unreadable,
        })
    }
}
