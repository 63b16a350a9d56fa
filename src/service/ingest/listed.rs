//! Takes in the events that a catch-up has read from the provider's own list.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::intake::{Incoming, Ingest};
use crate::domain::catch_up::Tally;
use crate::domain::{Named, Outcome, Time};
use crate::json::Json;
use crate::provider::{Event, Source};
use crate::txn::{Error, Mode, Result, unless_unusable};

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
            let ingested: Vec<_> =
                some.iter().map(|(_, event)| self.take_one_listed(source, event.clone(), mode)).collect();
            for outcome in try_join_all(ingested).await? {
                tally.count(outcome, 1);
            }
            some.iter().for_each(|(at, _)| tally.include(*at));
        }
        Ok(tally)
    }

    async fn take_one_listed(&self, source: &Arc<Source>, event: Json, mode: Mode) -> Result<&'static str> {
        let reader = source.clone();
        let Some(event) =
            self.records.env.compute(event.text().len(), move || reader.read_listed(&event)).await
        else {
            return Ok(Outcome::Ignored.name());
        };
        let result = match (&event.value, mode) {
            (_, Mode::Commit) => self.take(source, event).await,
            (Event::Callback(callback), _) => {
                let blobs = self.records.storage.pack(event.blobs).await;
                self.apply(&Incoming { source, callback, blobs, rerun_of: None }, mode).await
            }
            _ => return Ok(Outcome::Unreadable.name()),
        };
        match result {
            // The record may well be usable at the page's next try.
            Err(Error::Changed) => Err(Error::Changed),
            result => Ok(unless_unusable(result)?.map_or(UNUSABLE, |result| result.outcome.name())),
        }
    }
}
