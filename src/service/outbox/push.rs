//! Leases notifications for a push, and records how each attempt ended.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;

use super::hand_off::{HandOff, LeasedDelivery};
use super::pauses::Pauses;
use crate::domain::notification::DeliveryOutcome;
use crate::domain::record::PushFailure;
use crate::domain::{Context, Notification, NotificationId, Record};
use crate::schema::{Entry, Queue};
use crate::service::records::Records;
use crate::txn::{Result, Update, WhenFull};

#[derive(new)]
pub struct Pushes {
    records: Arc<Records>,
    hand_off: Arc<HandOff>,
    pauses: Arc<Pauses>,
}

impl Pushes {
    /// Leases the notification of a queue's entry, if it is still due.
    pub async fn lease(
        &self,
        queue: &Queue,
        entry: Entry,
        timeout: Duration,
    ) -> Result<Option<LeasedDelivery>> {
        let Some(id) = entry.notification() else { return Ok(None) };
        self.take_lease(Update::queued(queue, entry, WhenFull::Allow), id, self.records.env.random(), timeout)
            .await
    }

    pub fn needs_renewal(&self, delivery: &LeasedDelivery) -> bool {
        self.hand_off.needs_renewal(delivery)
    }

    pub fn is_outdated(&self, delivery: &LeasedDelivery) -> bool {
        self.hand_off.is_outdated(delivery)
    }

    /// Extends a lease. This gives `None` if the notification has passed to another, or is no longer wanted.
    pub async fn renew(
        &self,
        delivery: &LeasedDelivery,
        timeout: Duration,
    ) -> Result<Option<LeasedDelivery>> {
        self.take_lease(update_of(delivery), delivery.notification().id, delivery.lease.id, timeout).await
    }

    pub async fn body_of(&self, delivery: &LeasedDelivery) -> Result<Vec<u8>> {
        self.records.message_body(&delivery.record, delivery.notification().id).await
    }

    /// Gives a lease back unused. The notification keeps its place in the queue.
    pub async fn release(&self, delivery: &LeasedDelivery) -> Result<()> {
        let (id, lease_id, created_at) =
            (delivery.notification().id, delivery.lease.id, delivery.message().at);
        self.change(delivery, move |record, _| record.release(id, lease_id, created_at)).await
    }

    pub async fn record_delivery(&self, delivery: &LeasedDelivery) -> Result<()> {
        let Notification { id, replay, .. } = *delivery.notification();
        self.change(delivery, move |record, cx| record.record_delivery(id, replay, cx)).await
    }

    pub async fn record_failure(
        &self,
        delivery: &LeasedDelivery,
        failure: PushFailure,
    ) -> Result<DeliveryOutcome> {
        let (id, lease_id, known) = (delivery.notification().id, delivery.lease.id, self.pauses.last_known());
        self.change(delivery, move |record, cx| {
            record.record_push_failure(id, lease_id, &failure, &known.pauses, cx)
        })
        .await
    }

    async fn change<T: Send + 'static>(
        &self,
        delivery: &LeasedDelivery,
        change: impl Fn(&mut Record, &Context) -> T + Clone + Send + 'static,
    ) -> Result<T> {
        let id = delivery.notification().id;
        Ok(self
            .records
            .update_notification(update_of(delivery), id, move |record, cx| Ok(change(record, cx)))
            .await?
            .0)
    }

    async fn take_lease(
        &self,
        update: Update,
        id: NotificationId,
        lease_id: u32,
        timeout: Duration,
    ) -> Result<Option<LeasedDelivery>> {
        let lease = self.hand_off.new_lease(lease_id);
        let leased = self.records.update(update, move |record, cx| {
            record.lease_for_push(id, lease_id, timeout, cx);
            Ok(())
        });
        Ok(LeasedDelivery::new(leased.await?.1, id, lease))
    }
}

/// The record is usually still as the lease left it, unless another of its notifications is being delivered too.
fn update_of(LeasedDelivery { record: loaded, .. }: &LeasedDelivery) -> Update {
    let is_alone =
        loaded.record.journal().notifications().filter(|(_, one)| one.due().is_some()).count() == 1;
    Update::new(loaded.key, WhenFull::Allow).expecting(loaded.stored.clone().filter(|_| is_alone))
}
