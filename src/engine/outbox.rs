//! Leasing notifications, recording their attempts, and what operators do with dead ones.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::sync::OwnedSemaphorePermit;

use super::record::list;
use super::tx::INLINE_BUDGET;
use super::view::NotificationView;
use super::{Engine, Mode, Outlet, Queue, Result, ids};
use crate::domain::notification::Wait;
use crate::domain::{Attempt, Json, Notification, Recipient, Refusal, Retry, Topic};
use crate::store::{Entry, Key};

/// A notification that this instance has leased.
pub struct Parcel {
    pub key: Key,
    pub topic: Topic,
    pub source: String,
    pub subject: String,
    /// The number of the attempt to come.
    pub attempt: u32,
    /// `None` for a large one, until [`Engine::renew`] has fetched it.
    pub body: Option<Json>,
    pub size: u64,
    pub leased: Instant,
    lease: u32,
    slot: Option<OwnedSemaphorePermit>,
    outlet: Option<Arc<Outlet>>,
}

impl Parcel {
    pub(super) fn new(key: Key, notification: &Notification, lease: u32, body: Option<Json>) -> Self {
        Self {
            key,
            topic: notification.topic,
            source: notification.source.clone(),
            subject: notification.subject.clone(),
            attempt: notification.attempts.saturating_add(1),
            body,
            size: notification.size,
            leased: Instant::now(),
            lease,
            slot: None,
            outlet: None,
        }
    }

    /// The slot is held until the parcel is dropped.
    pub fn with_slot(mut self, slot: OwnedSemaphorePermit, outlet: Option<Arc<Outlet>>) -> Self {
        (self.slot, self.outlet) = (Some(slot), outlet);
        self
    }

    pub fn id(&self) -> String {
        ids::notification(self.key)
    }

    /// If the worker has gone, the lease runs out and another takes over.
    pub(super) fn hand_over(mut self) {
        if let Some(outlet) = self.outlet.take() {
            _ = outlet.parcels.send(self);
        }
    }
}

impl Engine {
    pub async fn lease(&self, queue: Queue, entry: Entry, timeout: Duration) -> Result<Option<Parcel>> {
        let lease = fastrand::u32(..);
        self.run(Mode::Upkeep, entry.key, move |tx| {
            let Some(mut held) = tx.load_queued::<Notification>(&queue, entry)? else { return Ok(None) };
            let body = (held.record.size <= INLINE_BUDGET as u64).then(|| tx.body_of(&held)).transpose()?;
            let parcel = held
                .record
                .take(lease, timeout, tx.now)
                .then(|| Parcel::new(entry.key, &held.record, lease, body));
            tx.save(held)?;
            Ok(parcel)
        })
        .await
    }

    /// Extends a lease, and gives the body. `None` if the notification has passed to another.
    pub async fn renew(&self, parcel: &Parcel, timeout: Duration) -> Result<Option<Json>> {
        let Parcel { key, lease, .. } = *parcel;
        self.run(Mode::Upkeep, key, move |tx| {
            let Some(mut held) = tx.load::<Notification>(key)? else { return Ok(None) };
            if !held.record.take(lease, timeout, tx.now) {
                return Ok(None);
            }
            let body = tx.body_of(&held)?;
            tx.save(held)?;
            Ok(Some(body))
        })
        .await
    }

    pub async fn release(&self, parcel: &Parcel) -> Result<()> {
        let Parcel { key, lease, .. } = *parcel;
        self.run(Mode::Upkeep, key, move |tx| {
            let Some(mut held) = tx.load::<Notification>(key)? else { return Ok(()) };
            held.record.release(lease, tx.now);
            tx.save(held)
        })
        .await
    }

    /// A delivery counts whoever holds the lease by now.
    pub async fn delivered(&self, parcel: &Parcel) -> Result<()> {
        let key = parcel.key;
        self.run(Mode::Upkeep, key, move |tx| {
            if let Some(held) = tx.load::<Notification>(key)? {
                tx.delete(held);
            }
            Ok(())
        })
        .await
    }

    /// Records a failed attempt, and says whether the notification is now dead.
    pub async fn undelivered(
        &self,
        parcel: &Parcel,
        attempt: Attempt,
        retry: Retry,
        asked: Option<Duration>,
    ) -> Result<bool> {
        let Parcel { key, lease, .. } = *parcel;
        self.run(Mode::Upkeep, key, move |tx| {
            let Some(mut held) = tx.load::<Notification>(key)? else { return Ok(false) };
            held.record.fail(lease, attempt, &retry, Wait { now: tx.now, asked, jitter: fastrand::f64() });
            let dead = held.record.is_dead();
            tx.save(held)?;
            Ok(dead)
        })
        .await
    }

    pub async fn retry_notification(&self, id: &str) -> Result<NotificationView> {
        self.revive(ids::parse_notification(id)?, |_| true)
            .await?
            .ok_or(Refusal::NotFound("notification").into())
    }

    /// Retries the notifications that are dead now, of one client or of all, and counts them.
    pub async fn retry_dead(&self, client: Option<String>) -> Result<u64> {
        let (until, mut after, mut count) = (self.now(), None, 0);
        loop {
            let page = self.hub.store.range(list::DEAD, after, until, 256).await?;
            let Some(last) = page.last() else { return Ok(count) };
            after = Some(*last);
            let revivals = page.iter().map(|entry| {
                let client = client.clone();
                self.revive(entry.key, move |found| found.is_dead() && is_for(&found.recipient, &client))
            });
            count += try_join_all(revivals).await?.into_iter().flatten().count() as u64;
        }
    }

    pub async fn discard_notification(&self, id: &str, by: &str) -> Result<()> {
        let key = ids::parse_notification(id)?;
        self.run(Mode::Upkeep, key, move |tx| {
            let held = tx.require::<Notification>(key, "notification")?;
            held.record.may_be_discarded(tx.config.notify(&held.record.recipient).is_some())?;
            tx.delete(held);
            Ok(())
        })
        .await
        .inspect(|()| tracing::info!(id, by, "notification discarded"))
    }

    async fn revive(
        &self,
        key: Key,
        wanted: impl Fn(&Notification) -> bool + Send + 'static,
    ) -> Result<Option<NotificationView>> {
        let revived = self.run(Mode::Upkeep, key, move |tx| {
            let Some(mut held) = tx.load(key)?.filter(|held| wanted(&held.record)) else { return Ok(None) };
            held.record.revive(tx.now);
            let revived = (held.record.recipient.clone(), NotificationView::new(key, &held.record));
            tx.save(held)?;
            Ok(Some(revived))
        });
        let Some((recipient, view)) = revived.await? else { return Ok(None) };
        // An operator retries because the endpoint has been mended.
        self.hub.client_breaker(&recipient).probe_now();
        Ok(Some(view))
    }
}

pub(super) fn is_for(recipient: &Recipient, client: &Option<String>) -> bool {
    client.as_ref().is_none_or(|client| recipient.to_string() == *client)
}
