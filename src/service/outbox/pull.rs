//! Leases notifications to a client's own workers, and takes their answers.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use futures_util::future::{join_all, select_all};
use tokio::time::{Instant, timeout_at};

use super::pauses::Pauses;
use super::receipt::Receipt;
use crate::config::Client;
use crate::domain::message::DeliveryQueue;
use crate::domain::notification::{DeliveryState, Pull};
use crate::domain::record::{PullAnswer, PullResult};
use crate::domain::{ClientName, Named, NotificationId, Recipient, Refusal};
use crate::schema::{Entry, Queue};
use crate::service::readiness::Readiness;
use crate::service::records::Records;
use crate::service::registry::Registry;
use crate::service::waiters::Waiters;
use crate::txn::{Error, LoadedRecord, Result, Update, WhenFull};
use crate::view::{PulledView, ReceiptOutcome, ReceiptView, ids};

const MAX_ITEMS: usize = 500;
/// An answer ends before it passes this size, but has at least one item.
const MAX_ANSWER_BYTES: usize = 8 << 20;
/// An item has about this many bytes besides its body.
const ITEM_OVERHEAD_BYTES: usize = 256;
/// Few large notifications are leased at once, because most of them would not fit and would be given back.
const MAX_LARGE_ITEMS: usize = 32;
/// This many further entries are looked at, in case the first ones are of records that cannot be read.
const SPARE_ENTRIES: usize = 32;

pub struct PullRequest {
    pub max: usize,
    pub wait: Duration,
    pub lease: Option<Duration>,
}

#[derive(new)]
pub struct Pulls {
    records: Arc<Records>,
    pauses: Arc<Pauses>,
    waiters: Arc<Waiters>,
    readiness: Arc<Readiness>,
    #[new(default)]
    locks: Registry<ClientName, PullLocks>,
}

/// These keep the workers of one client from racing each other on this instance.
#[derive(Default)]
struct PullLocks {
    leasing: tokio::sync::Mutex<()>,
    waiting: tokio::sync::Mutex<()>,
}

impl Pulls {
    /// Leases up to `max` notifications, once there is at least one or `wait` is over.
    pub async fn pull(
        &self,
        client: &Client,
        PullRequest { max, wait, lease }: PullRequest,
    ) -> Result<Vec<PulledView>> {
        let settings = with_lease(client, lease)?;
        if max == 0 {
            return Err(Refusal::Invalid(format!("`max` must be from 1 to {MAX_ITEMS}")).into());
        }
        let max = max.min(MAX_ITEMS);
        let end = Instant::now() + wait;
        let queues = Queue::of_recipient(&Recipient::Client(client.name.clone()));
        let items = self.lease_due(&client.name, &queues, max, settings).await?;
        if !items.is_empty() || wait.is_zero() {
            return Ok(items);
        }

        let _permit = self.waiters.join()?;
        let locks = self.locks.get(&client.name);
        // One of the client's waiting workers watches its queues, and the others wait for their turn.
        let Some(Ok(_turn)) =
            self.readiness.draining.run_until_cancelled(timeout_at(end, locks.waiting.lock())).await
        else {
            return Ok(items);
        };
        let mut wakeups: Vec<_> = queues
            .iter()
            .map(|queue| self.records.storage.signals.subscribe_to_queue(&queue.index().name))
            .collect();
        loop {
            let items = self.lease_due(&client.name, &queues, max, settings).await?;
            let woken = select_all(wakeups.iter_mut().map(|wakeup| Box::pin(wakeup.changed())));
            if !items.is_empty()
                || !matches!(
                    self.readiness.draining.run_until_cancelled(timeout_at(end, woken)).await,
                    Some(Ok(_))
                )
            {
                return Ok(items);
            }
        }
    }

    /// `lease` is the new length of the lease, for [`PullAnswer::Extend`].
    pub async fn answer(
        &self,
        client: &Client,
        receipts: Vec<String>,
        answer: PullAnswer,
        lease: Option<Duration>,
    ) -> Result<Vec<ReceiptView>> {
        let settings = with_lease(client, lease)?;
        if receipts.len() > MAX_ITEMS {
            return Err(Refusal::Invalid(format!("`receipts` must have at most {MAX_ITEMS} items")).into());
        }
        let answers = receipts.into_iter().map(|text| async {
            let is_done = match Receipt::parse(&text) {
                Some(receipt) => self.answer_one(&client.name, receipt, answer.clone(), settings).await?,
                None => false,
            };
            Ok(ReceiptView {
                receipt: text,
                outcome: if is_done { ReceiptOutcome::Done } else { ReceiptOutcome::LeaseLost },
            })
        });
        join_all(answers).await.into_iter().collect()
    }

    /// Says whether the receipt counted.
    async fn answer_one(
        &self,
        client: &ClientName,
        receipt: Receipt,
        answer: PullAnswer,
        settings: Pull,
    ) -> Result<bool> {
        let (Receipt { key, id, lease_id, .. }, owner) = (receipt, client.clone());
        let answered =
            self.records.update_notification(Update::new(key, WhenFull::Allow), id, move |record, cx| {
                let is_valid = record
                    .journal()
                    .notification(id)
                    .is_some_and(|(_, one)| receipt.is_valid_for(one, &owner));
                Ok(if is_valid {
                    record.answer_pull(id, lease_id, &answer, settings, cx)
                } else {
                    PullResult::LeaseLost
                })
            });
        let result = match answered.await {
            Err(Error::BadRecord(_)) => PullResult::LeaseLost,
            answered => answered?.0,
        };
        if let PullResult::Ended(outcome) = result {
            self.records.storage.metrics.delivery(client, outcome, self.records.env.local_time());
            tracing::info!(
                client = &**client,
                id = ids::notification(key, id),
                outcome = outcome.name(),
                "notification"
            );
        }
        Ok(result != PullResult::LeaseLost)
    }

    async fn lease_due(
        &self,
        client: &ClientName,
        queues: &[Queue],
        max: usize,
        settings: Pull,
    ) -> Result<Vec<PulledView>> {
        let locks = self.locks.get(client);
        let _turn = locks.leasing.lock().await;
        if self.pauses.is_paused(&Recipient::Client(client.clone())).await {
            return Ok(Vec::new());
        }
        let mut known_bad = 0;
        loop {
            let due = self.due_entries(queues, max, known_bad).await?;
            let (items, bad) = self.lease_entries(due, max, settings).await?;
            if !items.is_empty() || bad < known_bad + SPARE_ENTRIES {
                return Ok(items);
            }
            // Records that cannot be read fill the head of a queue, so the next look goes twice as far.
            known_bad = 2 * bad;
        }
    }

    /// Gives up to `max` leases, and the number of entries whose records could not be read.
    async fn lease_entries(
        &self,
        due: Vec<(&Queue, Entry)>,
        max: usize,
        settings: Pull,
    ) -> Result<(Vec<PulledView>, usize)> {
        let mut due = due.into_iter();
        let mut items: Vec<PulledView> = Vec::new();
        let mut bad = 0;
        let mut bytes = 0;
        let mut is_full = false;
        while !is_full && items.len() < max && due.len() > 0 {
            let lease_id = self.records.env.random();
            let batch: Vec<_> = due.by_ref().take(max - items.len()).collect();
            let leases: Vec<_> = batch
                .into_iter()
                .map(|(queue, entry)| self.lease_one(queue, entry, lease_id, settings))
                .collect();
            let mut surplus = Vec::new();
            let mut outage = None;
            for leased in join_all(leases).await {
                let item = match leased {
                    Ok(Some((record, id))) if is_full => Ok(Err((record, id))),
                    Ok(Some((record, id))) => self.pulled_view(&record, id, lease_id).await.map(|item| {
                        bytes += item.body.text().len() + ITEM_OVERHEAD_BYTES;
                        is_full = bytes > MAX_ANSWER_BYTES && !items.is_empty();
                        if is_full { Err((record, id)) } else { Ok(item) }
                    }),
                    Ok(None) => continue,
                    Err(error) => Err(error),
                };
                match item {
                    Ok(Ok(item)) => items.push(item),
                    Ok(Err((record, id))) => surplus.push(self.give_back(record, id, lease_id)),
                    Err(error @ Error::Store(_)) => outage = Some(error),
                    Err(Error::BadRecord(_)) => bad += 1,
                    Err(_) => {}
                }
            }
            join_all(surplus).await;
            // What has been leased is handed out in any case, or its leases would run out unused.
            if let Some(error) = outage {
                return if items.is_empty() { Err(error) } else { Ok((items, bad)) };
            }
        }
        Ok((items, bad))
    }

    /// The entries that are due, the longest waiting first, and replays last.
    async fn due_entries<'a>(
        &self,
        queues: &'a [Queue],
        max: usize,
        known_bad: usize,
    ) -> Result<Vec<(&'a Queue, Entry)>> {
        let range = Entry::due_by(self.records.now());
        let is_kind = |queue: &Queue, wanted| matches!(queue, Queue::Deliveries(_, kind) if *kind == wanted);
        let indexes: Vec<_> = queues.iter().map(Queue::index).collect();
        let pages = queues.iter().zip(&indexes).map(|(queue, index)| {
            let limit =
                if is_kind(queue, DeliveryQueue::Large) { MAX_LARGE_ITEMS } else { max + SPARE_ENTRIES };
            self.records.storage.entries(index, &range, known_bad + limit)
        });
        let mut due = Vec::new();
        for (page, queue) in join_all(pages.collect::<Vec<_>>()).await.into_iter().zip(queues) {
            due.extend(page?.into_iter().map(|entry| (queue, entry)));
        }
        due.sort_by_key(|(queue, entry)| (is_kind(queue, DeliveryQueue::Replays), entry.at));
        Ok(due)
    }

    async fn lease_one(
        &self,
        queue: &Queue,
        entry: Entry,
        lease_id: u32,
        settings: Pull,
    ) -> Result<Option<(Arc<LoadedRecord>, NotificationId)>> {
        let Some(id) = entry.notification() else { return Ok(None) };
        let receipt_key = self.records.env.random();
        let leased = self.records.update(Update::queued(queue, entry, WhenFull::Allow), move |record, cx| {
            Ok(record.lease_for_pull(id, lease_id, receipt_key, settings, cx))
        });
        let (is_leased, record) = leased.await?;
        Ok(is_leased.then_some((record, id)))
    }

    async fn pulled_view(
        &self,
        record: &Arc<LoadedRecord>,
        id: NotificationId,
        lease_id: u32,
    ) -> Result<PulledView> {
        let (message, notification) = record.record.journal().notification(id).ok_or(Error::Changed)?;
        let DeliveryState::Leased(lease) = notification.state else { return Err(Error::Changed) };
        Ok(PulledView {
            id: ids::notification(record.key, id),
            receipt: Receipt::issue(record.key, notification, lease_id).ok_or(Error::Changed)?.text(),
            attempt: notification.attempts.saturating_add(1),
            replay: notification.replay,
            leased_until: lease.until,
            traceparent: message.trace.as_ref().map(|trace| trace.traceparent()),
            tracestate: message.trace.as_ref().and_then(|trace| trace.state.clone()),
            body: self.records.message_json(record, id).await?,
        })
    }

    async fn give_back(&self, record: Arc<LoadedRecord>, id: NotificationId, lease_id: u32) {
        let released = self.records.update_notification(
            Update::new(record.key, WhenFull::Allow),
            id,
            move |record, cx| {
                record.release(id, lease_id, cx.now);
                Ok(())
            },
        );
        // If this fails, the lease runs out by itself.
        _ = released.await;
    }
}

/// The client's settings, with the lease that it asks for.
fn with_lease(client: &Client, lease: Option<Duration>) -> Result<Pull, Refusal> {
    let settings = client.pull.ok_or(Refusal::NotPulling)?;
    match lease {
        Some(lease) if lease < Duration::from_millis(1) || lease > Pull::MAX_LEASE => {
            Err(Refusal::invalid("`lease` must be from 1ms to 1h"))
        }
        _ => Ok(Pull { lease: lease.unwrap_or(settings.lease), ..settings }),
    }
}
