//! The state of the queues, for the summary, the console and the metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use derive_new::new;
use futures_util::future::try_join_all;

use crate::domain::{ConflictKind, Named, Time};
use crate::maintenance::{Serving, queue_counts, unserved};
use crate::schema::{Defect, Queue, indexes};
use crate::service::breakers::Breakers;
use crate::service::calls::catch_up::CatchUps;
use crate::service::calls::throttles::Throttles;
use crate::service::filters::{Paging, Window, bad_cursor};

use crate::service::outbox::pauses::Pauses;
use crate::service::readiness::Readiness;
use crate::service::sources::lookup::Sources;

use crate::store::{Index, Range, StoreError};
use crate::txn::{Result, Storage};
use crate::view::{Backlog, BadRecordCounts, ConflictCounts, Page, RejectionView, StoreView, Summary};

const MAX_NAMED_RECORDS: usize = 20;
const LATE: std::time::Duration = std::time::Duration::from_secs(900);

#[derive(new)]
pub struct Status {
    storage: Arc<Storage>,
    sources: Arc<Sources>,
    readiness: Arc<Readiness>,
    breakers: Arc<Breakers>,
    pauses: Arc<Pauses>,
    throttles: Arc<Throttles>,
    catch_ups: Arc<CatchUps>,
}

impl Status {
    pub async fn summary(&self) -> Result<Summary> {
        let store = &*self.storage.env.store;
        let config = self.sources.config();
        let serving = Serving { config: &config, has_source: &|name| self.sources.is_served(name, &config) };
        let upgrading = self.readiness.is_upgrading().await?;
        let (conflicts, mut notifications, queues, durability) = tokio::try_join!(
            self.conflict_counts(),
            self.backlog(),
            queue_counts(store, &serving, upgrading),
            store.durability()
        )?;
        let (paused_clients, rate_limits, catch_ups) =
            tokio::try_join!(self.pauses.list(), self.throttles.list(), self.catch_ups.list())?;
        notifications.by_client.extend(config.receiving().map(|recipient| (recipient.to_string(), 0)));
        for (queue, count) in queues.iter().filter(|(_, count)| *count > 0) {
            if let Queue::Deliveries(recipient, _) = queue {
                *notifications.by_client.entry(recipient.to_string()).or_default() += count;
            }
        }
        let health = self.readiness.health().unwrap_or_default();
        Ok(Summary {
            at: self.storage.env.now(),
            conflicts,
            notifications,
            breakers: self.breakers.view(),
            paused_clients,
            pauses_unknown: self.pauses.why_unknown().await,
            rate_limits,
            catch_ups,
            unserved: unserved(&queues, &serving),
            reload_failed: self.storage.metrics.has_reload_failed(),
            records: self.bad_records(),
            store: StoreView {
                kind: durability.kind,
                durability: durability.level,
                detail: durability.detail,
                wait_replicas: durability.wait_replicas,
                failing_shards: health.failing_shards,
                emptied_at: health.emptied_at,
                upgrading,
            },
        })
    }

    pub fn rejections(&self, window: Window, paging: Paging) -> Result<Page<RejectionView>> {
        let cursor: Option<u64> =
            paging.cursor.as_deref().map(str::parse).transpose().map_err(|_| bad_cursor())?;
        let is_ascending = window.is_ascending();
        let mut items = self.storage.metrics.rejections();
        items.retain(|one| {
            window.includes(one.at)
                && cursor.is_none_or(|last| if is_ascending { one.id > last } else { one.id < last })
        });
        if !is_ascending {
            items.reverse();
        }
        let rest = items.split_off(paging.limit()?.min(items.len()));
        let next = if rest.is_empty() { None } else { items.last().map(|last| last.id.to_string()) };
        Ok(Page { items: items.into_iter().map(RejectionView::from).collect(), next })
    }

    fn bad_records(&self) -> BadRecordCounts {
        let recent = self.storage.bad_records.recent(self.storage.env.now());
        let count = |defect| recent.iter().filter(|bad| bad.defect == defect).count();
        let keys = recent.iter().take(MAX_NAMED_RECORDS).map(|bad| bad.key.to_string()).collect();
        BadRecordCounts { damaged: count(Defect::Damaged), newer: count(Defect::Newer), keys }
    }

    pub async fn conflict_counts(&self) -> Result<ConflictCounts, StoreError> {
        let count = async |kind: ConflictKind| {
            self.storage.env.store.count(&indexes::open_of(kind)).await.map(|count| (kind, count))
        };
        let by_kind = try_join_all(ConflictKind::ALL.iter().copied().map(count).collect::<Vec<_>>());
        let (by_kind, oldest_at) = tokio::try_join!(by_kind, self.oldest(indexes::OPEN))?;
        Ok(ConflictCounts {
            open: by_kind.iter().map(|(_, count)| count).sum(),
            oldest_at,
            by_kind: by_kind.into_iter().collect(),
        })
    }

    async fn backlog(&self) -> Result<Backlog, StoreError> {
        let count = async |index| self.storage.env.store.count(&index).await;
        let (pending, dead, oldest_at) =
            tokio::try_join!(count(indexes::PENDING), count(indexes::DEAD), self.oldest(indexes::PENDING))?;
        let are_late = oldest_at.is_some_and(|oldest| self.storage.env.now().since(oldest) > LATE);
        Ok(Backlog { pending, dead, oldest_at, are_late, by_client: BTreeMap::new() })
    }

    /// The list is read as a queue is, without the shards that are down, so that the summary can report those.
    async fn oldest(&self, list: Index) -> Result<Option<Time>, StoreError> {
        Ok(self
            .storage
            .entries(&Index::queue(list.name), &Range::all(), 1)
            .await?
            .first()
            .map(|entry| entry.at))
    }
}
