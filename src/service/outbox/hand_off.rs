//! The hand-off to delivery: how a new notification gets from its commit to its push.
//!
//! If the recipient is healthy and has room, the notification is leased in the commit that creates it, and
//! pushed straight afterwards. That saves a read and a commit. Otherwise it waits in its queue for a worker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use arc_swap::ArcSwap;
use derive_new::new;
use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::pauses::{KnownPauses, Pauses};
use crate::domain::{LEASE_MARGIN, Message, Notification, NotificationId, Recipient, Record, Time, Topic};
use crate::env::Env;
use crate::service::breakers::SharedBreaker;
use crate::txn::{LoadedRecord, Mode};

/// Progress that has waited longer than this may have been overtaken.
const PROGRESS_IS_FRESH_FOR: Duration = Duration::from_millis(50);

/// A push begins within this time of its lease, which then still covers the whole call.
const LEASE_IS_FRESH_FOR: Duration = Duration::from_millis(LEASE_MARGIN.as_millis() as u64 / 2);

type Channels = BTreeMap<Recipient, Arc<DeliveryChannel>>;

#[derive(new)]
pub struct HandOff {
    env: Arc<Env>,
    pauses: Arc<Pauses>,
    #[new(default)]
    channels: ArcSwap<Channels>,
    /// This rises with each erasure and discard. A notification that was leased before one is checked again.
    #[new(default)]
    invalidation_epoch: AtomicU64,
}

/// The way to one recipient's delivery worker.
pub struct DeliveryChannel {
    pub breaker: Arc<SharedBreaker>,
    pub timeout: Duration,
    /// There is one slot for each new notification that this instance has leased and not yet finished.
    pub slots: Arc<Semaphore>,
    pub start_push: Box<dyn Fn(LeasedDelivery, OwnedSemaphorePermit) + Send + Sync>,
}

/// What one update needs to lease the notifications that it creates.
pub struct Offer {
    /// A dry run has none.
    channels: Option<Arc<Channels>>,
    pauses: Arc<KnownPauses>,
    lease: PushLease,
}

/// The notifications that an update has leased. If its commit fails, dropping this frees their slots.
pub struct NewLeases {
    lease: PushLease,
    leased: SmallVec<[(Arc<DeliveryChannel>, NotificationId, OwnedSemaphorePermit); 1]>,
}

/// This instance's side of a lease.
#[derive(Clone, Copy)]
pub(super) struct PushLease {
    pub id: u32,
    asked_at: Instant,
    epoch: u64,
}

pub struct LeasedDelivery {
    /// The record as the commit of the lease left it.
    pub record: Arc<LoadedRecord>,
    pub(super) lease: PushLease,
    /// The positions of the message in the record, and of the notification in the message.
    position: (usize, usize),
}

impl HandOff {
    pub fn set_channels(&self, channels: Channels) {
        self.channels.store(Arc::new(channels));
    }

    pub fn offer(&self, mode: Mode) -> Offer {
        let channels = (mode == Mode::Commit).then(|| self.channels.load_full());
        Offer { channels, pauses: self.pauses.last_known(), lease: self.new_lease(self.env.random()) }
    }

    /// Completes once no instance can begin a push under a lease that was taken before a removal.
    pub async fn invalidate_leases(&self, was_leased: bool) {
        self.invalidation_epoch.fetch_add(1, SeqCst);
        if self.env.store.capabilities().is_shared && was_leased {
            tokio::time::sleep(LEASE_IS_FRESH_FOR).await;
        }
    }

    /// Whether the lease has to be renewed before the push, because it may not cover a whole call any more,
    /// or because the notification may no longer be wanted.
    pub(super) fn needs_renewal(&self, delivery: &LeasedDelivery) -> bool {
        let is_progress = delivery.message().topic == Topic::TaskProgress;
        self.is_outdated(delivery)
            || (is_progress && delivery.lease.asked_at.elapsed() > PROGRESS_IS_FRESH_FOR)
    }

    /// Whether no push may begin under this lease any more.
    pub(super) fn is_outdated(&self, delivery: &LeasedDelivery) -> bool {
        delivery.lease.asked_at.elapsed() >= LEASE_IS_FRESH_FOR
            || delivery.lease.epoch != self.invalidation_epoch.load(SeqCst)
    }

    pub(super) fn new_lease(&self, id: u32) -> PushLease {
        PushLease { id, asked_at: Instant::now(), epoch: self.invalidation_epoch.load(SeqCst) }
    }
}

impl Offer {
    /// This is the step before the commit.
    pub fn lease_new_notifications(&self, record: &mut Record, now: Time) -> NewLeases {
        let mut leased = SmallVec::new();
        record.lease_new_notifications(self.lease.id, now, |recipient, id| {
            let channel = self.channels.as_ref()?.get(recipient)?;
            let is_held_back = channel.breaker.is_open() || self.pauses.holds(recipient);
            let slot = (!is_held_back).then(|| channel.slots.clone().try_acquire_owned().ok())??;
            leased.push((channel.clone(), id, slot));
            Some(channel.timeout)
        });
        NewLeases { lease: self.lease, leased }
    }
}

impl NewLeases {
    /// This is the step after the commit.
    pub fn hand_over(self, record: &Arc<LoadedRecord>) {
        for (channel, id, slot) in self.leased {
            if let Some(delivery) = LeasedDelivery::new(record.clone(), id, self.lease) {
                (channel.start_push)(delivery, slot);
            }
        }
    }
}

impl LeasedDelivery {
    /// This gives `None` unless the record shows that `lease` holds the notification.
    pub(super) fn new(record: Arc<LoadedRecord>, id: NotificationId, lease: PushLease) -> Option<Self> {
        let is_held = |one: &Notification| one.id == id && one.holds_lease(lease.id);
        let mut messages = record.record.journal().messages.iter().enumerate();
        let position = messages
            .find_map(|(number, message)| Some((number, message.notifications.iter().position(is_held)?)))?;
        Some(Self { record, lease, position })
    }

    pub fn message(&self) -> &Message {
        &self.record.record.journal().messages[self.position.0]
    }

    pub fn notification(&self) -> &Notification {
        &self.message().notifications[self.position.1]
    }
}
