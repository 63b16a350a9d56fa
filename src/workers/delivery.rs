//! Finds the notifications of one recipient that are to be pushed, and leases them.
//!
//! While the recipient's breaker is closed, each of its queues has a loop. While it is open, one loop probes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::context::WorkerContext;
use super::due_queue::DueQueue;
use super::push::{Purpose, Pusher};
use crate::config::Config;
use crate::domain::message::DeliveryQueue;
use crate::domain::{Named, Time};
use crate::schema::{Entry, Queue};
use crate::service::Services;
use crate::service::outbox::hand_off::{DeliveryChannel, LeasedDelivery};
use crate::store::{Direction, StoreError};
use crate::txn;

/// This many new notifications can be leased for each call. Most of them are being committed, or wait their turn.
const NEW_LEASES_PER_CALL: usize = 16;
/// The other queues lease little ahead, because their calls may be slow.
const OTHER_LEASES_PER_CALL: usize = 2;
/// While the breaker is open, the queues are looked at this often for something to probe with.
const PROBE_TICK: Duration = Duration::from_millis(100);
/// A probe tries this many entries of a queue, in case some cannot be leased.
const PROBE_CANDIDATES: usize = 8;

pub fn start(cx: &WorkerContext, services: &Services, config: &Config) {
    let mut channels = BTreeMap::new();
    for (recipient, notify) in config.pushed() {
        let pusher = Arc::new(Pusher::new(cx, services, recipient.clone(), notify.clone()));
        for kind in DeliveryQueue::ALL.iter().copied() {
            let size = notify.concurrency
                * if kind == DeliveryQueue::New { NEW_LEASES_PER_CALL } else { OTHER_LEASES_PER_CALL };
            // Under a `rate`, only a second's worth is leased, so that leases do not run out while they wait.
            let size = notify.rate.map_or(size, |rate| size.min(rate.ceil() as usize));
            let slots = Arc::new(Semaphore::new(size));
            if kind == DeliveryQueue::New {
                channels.insert(recipient.clone(), Arc::new(channel_to(pusher.clone(), slots.clone())));
            }
            let queue = DueQueue::new(&cx.storage, Queue::Deliveries(recipient.clone(), kind));
            cx.spawn_loop(drain(pusher.clone(), queue, slots, size.div_ceil(4)));
        }
        cx.spawn_loop(probe_while_open(pusher));
    }
    services.hand_off.set_channels(channels);
}

/// The channel outlasts a reload or a shutdown until the commits under way have ended. What those hand over is
/// given back by its push, which sees that the workers have stopped, and so need not wait for its lease to run out.
fn channel_to(pusher: Arc<Pusher>, slots: Arc<Semaphore>) -> DeliveryChannel {
    let (breaker, timeout) = (pusher.breaker.clone(), pusher.notify.endpoint.timeout);
    let keeps_shutdown_waiting = pusher.cx.tasks.token();
    let start_push = Box::new(move |delivery, slot| {
        let _held = &keeps_shutdown_waiting;
        pusher.spawn(delivery, Purpose::Ordinary(slot));
    });
    DeliveryChannel { breaker, timeout, slots, start_push }
}

async fn drain(pusher: Arc<Pusher>, mut queue: DueQueue, slots: Arc<Semaphore>, batch: usize) {
    loop {
        pusher.breaker.until_closed().await;
        let due = queue.next(batch).await;
        let Ok(permits) = slots.clone().acquire_many_owned(due.len() as u32).await else { return };
        if pusher.breaker.is_open() || pusher.pauses.is_paused(&pusher.recipient).await {
            pusher.pauses.wait_until_resumed(&pusher.recipient).await;
            queue.restart();
            continue;
        }
        let leasing = lease_and_push(pusher.clone(), queue.queue.clone(), due.clone(), permits);
        for (leased, entry) in pusher.cx.run_to_end(leasing).await.into_iter().zip(due) {
            queue.check(entry, leased);
        }
    }
}

async fn lease_and_push(
    pusher: Arc<Pusher>,
    queue: Queue,
    due: Vec<Entry>,
    mut permits: OwnedSemaphorePermit,
) -> Vec<txn::Result<()>> {
    let timeout = pusher.notify.endpoint.timeout;
    let leases = due.into_iter().map(|entry| pusher.pushes.lease(&queue, entry, timeout));
    let mut push = |leased: Option<LeasedDelivery>| {
        if let Some((delivery, slot)) = leased.zip(permits.split(1)) {
            pusher.spawn(delivery, Purpose::Ordinary(slot));
        }
    };
    join_all(leases).await.into_iter().map(|leased| leased.map(&mut push)).collect()
}

async fn probe_while_open(pusher: Arc<Pusher>) {
    loop {
        pusher.breaker.until_open().await;
        tokio::time::sleep(PROBE_TICK).await;
        pusher.pauses.wait_until_resumed(&pusher.recipient).await;
        if pusher.breaker.is_open() {
            // The store's outages are logged elsewhere.
            _ = pusher.cx.run_to_end(probe(pusher.clone())).await;
        }
    }
}

/// The newest notification that has never failed is the best test of the endpoint. Only without one does an
/// older failure go again.
async fn probe(pusher: Arc<Pusher>) -> Result<(), StoreError> {
    let (storage, now) = (&pusher.cx.storage, pusher.cx.now());
    let is_probe_due = pusher.breaker.with(|breaker| breaker.wait(now).is_zero());
    let mut has_work = false;
    for kind in DeliveryQueue::ALL.iter().copied() {
        let is_untried = matches!(kind, DeliveryQueue::New | DeliveryQueue::Large);
        if !is_untried && !is_probe_due {
            return Ok(());
        }
        let queue = Queue::Deliveries(pusher.recipient.clone(), kind);
        let direction = if is_untried { Direction::Descending } else { Direction::Ascending };
        let due = storage
            .entries(&queue.index(), &Entry::between(None, Time::default(), now, direction), PROBE_CANDIDATES)
            .await?;
        let Some(first) = due.first() else {
            has_work = has_work || (is_probe_due && storage.env.store.count(&queue.index()).await? > 0);
            continue;
        };
        if !pusher.breaker.with(|breaker| {
            breaker.allow(pusher.cooldown(), now) || (is_untried && breaker.allow_new_work(first.at, now))
        }) {
            return Ok(());
        }
        for entry in due {
            if let Ok(Some(delivery)) =
                pusher.pushes.lease(&queue, entry, pusher.notify.endpoint.timeout).await
            {
                pusher.spawn(delivery, Purpose::Probe);
                return Ok(());
            }
        }
        has_work = true;
    }
    if !has_work {
        // Another instance has delivered everything, or it has all died.
        pusher.breaker.with(|breaker| breaker.reset());
    }
    Ok(())
}
