//! The state of the queues, for the summary, the console and the metrics.

use futures_util::future::try_join_all;

use super::record::list;
use super::view::{Backlog, BreakerState, Breakers, ConflictCounts, Summary};
use super::{Engine, Queue, Result};
use crate::domain::{ConflictKind, Named, Time};
use crate::outbound::Breaker;
use crate::store::StoreError;

impl Engine {
    pub async fn summary(&self) -> Result<Summary> {
        let (store, config) = (&self.hub.store, self.config());
        let oldest = async |index| {
            Ok::<_, StoreError>(store.range(index, None, Time::MAX, 1).await?.first().map(|entry| entry.at))
        };
        let by_kind = ConflictKind::ALL
            .iter()
            .map(async |kind| store.count(&list::open_of(*kind)).await.map(|count| (*kind, count)));
        let by_client = config.recipients().map(async |recipient| {
            store
                .count(&Queue::Deliveries(recipient.clone()).index())
                .await
                .map(|count| (recipient.to_string(), count))
        });
        let (open, oldest_conflict, by_kind, pending, dead, oldest_pending, by_client, store) = tokio::try_join!(
            store.count(list::OPEN),
            oldest(list::OPEN),
            try_join_all(by_kind),
            store.count(list::PENDING),
            store.count(list::DEAD),
            oldest(list::PENDING),
            try_join_all(by_client),
            store.durability(),
        )?;
        Ok(Summary {
            at: self.now(),
            conflicts: ConflictCounts {
                open,
                oldest_at: oldest_conflict,
                by_kind: by_kind.into_iter().collect(),
            },
            notifications: Backlog {
                pending,
                dead,
                oldest_at: oldest_pending,
                by_client: by_client.into_iter().collect(),
            },
            breakers: self.breakers(),
            store,
        })
    }

    /// This instance's own.
    pub fn breakers(&self) -> Breakers {
        let state =
            |breaker: &Breaker| if breaker.is_closed() { BreakerState::Closed } else { BreakerState::Open };
        let config = self.config();
        let called = config.sources.values().filter(|source| source.submit.is_some() || source.is_queried());
        Breakers {
            clients: config
                .recipients()
                .map(|one| (one.to_string(), state(&self.hub.client_breaker(&one))))
                .collect(),
            sources: called
                .map(|source| (source.name.clone(), state(&self.hub.source_breaker(&source.name))))
                .collect(),
        }
    }
}
