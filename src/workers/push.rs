//! Makes one attempt to push a leased notification, and records how it ended.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::{Interval, MissedTickBehavior};
use tracing::{info, warn};

use super::context::WorkerContext;
use crate::config::Notify;
use crate::domain::breaker::{Blame, Cooldown, Failure};
use crate::domain::message::DeliveryQueue;
use crate::domain::notification::{DeliveryOutcome, DeliveryResult, FailedAttempt, FailureCause};
use crate::domain::record::PushFailure;
use crate::domain::{Attempt, End, Named, Recipient, Time, TraceContext};
use crate::outbound::Reply;
use crate::provider::Outgoing;
use crate::service::Services;
use crate::service::breakers::{Peer, SharedBreaker};
use crate::service::outbox::hand_off::LeasedDelivery;
use crate::service::outbox::pauses::Pauses;
use crate::service::outbox::push::Pushes;
use crate::telemetry::SpanName;
use crate::txn::{Error, retry_store};
use crate::view::{ids, subject_of};

/// The bytes of large bodies that one recipient has in memory at once.
const LARGE_BYTES: usize = 16 << 20;

pub struct Pusher {
    pub cx: WorkerContext,
    pub pushes: Arc<Pushes>,
    pub pauses: Arc<Pauses>,
    pub recipient: Recipient,
    pub notify: Arc<Notify>,
    pub breaker: Arc<SharedBreaker>,
    calls: Arc<Semaphore>,
    /// Large notifications, retries and replays need one of these too, which leaves half of the calls to new ones.
    background_calls: Arc<Semaphore>,
    large_bytes: Arc<Semaphore>,
    /// Under a `rate`, each call waits for a tick of this.
    pace: Option<Mutex<Interval>>,
}

pub enum Purpose {
    /// It holds a slot of its queue until it is finished.
    Ordinary(#[expect(dead_code, reason = "it is held for its release")] OwnedSemaphorePermit),
    /// It goes although the breaker is open.
    Probe,
}

impl Pusher {
    pub fn new(cx: &WorkerContext, services: &Services, recipient: Recipient, notify: Arc<Notify>) -> Self {
        let name = recipient.name();
        Self {
            cx: cx.clone(),
            pushes: services.pushes.clone(),
            pauses: services.pauses.clone(),
            breaker: services.breakers.of(Peer::Recipient(recipient.clone())),
            calls: cx.limit("pushes", name, notify.concurrency),
            background_calls: cx.limit("background pushes", name, notify.concurrency.div_ceil(2)),
            large_bytes: cx.limit("large bodies", name, LARGE_BYTES),
            pace: notify.rate.map(|rate| {
                let mut ticks = tokio::time::interval(Duration::from_secs_f64(1.0 / rate));
                ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                ticks.into()
            }),
            recipient,
            notify,
        }
    }

    pub fn cooldown(&self) -> Cooldown {
        Cooldown { first: Duration::from_secs(1), cap: self.notify.retry.cap }
    }

    pub fn spawn(self: &Arc<Self>, delivery: LeasedDelivery, purpose: Purpose) {
        self.cx.tasks.spawn(self.clone().push(delivery, purpose));
    }

    async fn push(self: Arc<Self>, mut delivery: LeasedDelivery, purpose: Purpose) {
        let turn = self.cx.stop.run_until_cancelled(self.wait_for_turn(&delivery)).await;
        if turn.is_none() || (self.breaker.is_open() && !matches!(purpose, Purpose::Probe)) {
            drop(turn);
            let _ = Box::pin(self.pushes.release(&delivery)).await;
            return;
        }
        let body = match self.pushes.body_of(&delivery).await {
            Ok(body) => body,
            Err(error) => return Box::pin(self.record_unsent(&delivery, error)).await,
        };
        // Reading the pauses can be slow, so it comes before the look at the lease.
        let mut is_paused = self.pauses.is_paused(&self.recipient).await;
        if !is_paused && self.pushes.needs_renewal(&delivery) {
            delivery = match Box::pin(self.pushes.renew(&delivery, self.notify.endpoint.timeout)).await {
                Ok(Some(renewed)) => renewed,
                Ok(None) => return,
                Err(error) => return Box::pin(self.record_unsent(&delivery, error)).await,
            };
            is_paused = self.pauses.is_paused(&self.recipient).await;
        }
        // A pause, an erasure or a discard that was answered during the steps above has to hold.
        if is_paused || self.pushes.is_outdated(&delivery) {
            drop(turn);
            let _ = Box::pin(self.pushes.release(&delivery)).await;
            return;
        }
        let id = ids::notification(delivery.record.key, delivery.notification().id);
        let began = self.cx.now();
        let reply = self.send(&delivery, id, body).await;
        let blame =
            self.tell_breaker(DeliveryResult::of(reply.status), delivery.notification().failing_since());
        drop(turn);
        if DeliveryResult::of(reply.status) == DeliveryResult::Delivered {
            self.log(&delivery, DeliveryOutcome::Delivered, None);
            retry_store(|| self.pushes.record_delivery(&delivery)).await;
        } else {
            Box::pin(self.record_failure(&delivery, began, FailureCause::Push, reply, blame)).await;
        }
    }

    async fn send(&self, delivery: &LeasedDelivery, id: String, body: Vec<u8>) -> Reply {
        let env = &self.cx.storage.env;
        let span = env.begin_span(SpanName::Notify);
        let message = delivery.message();
        let trace =
            TraceContext::continued(message.trace.as_deref(), span.as_ref().map(|span| &span.context));
        let size = body.len();
        let outgoing = Outgoing { id, replay: delivery.notification().replay, body, trace };
        let (notify, signed_at) = (self.notify.clone(), env.local_time());
        let call = env.compute(size, move || notify.endpoint.call(outgoing, signed_at)).await;
        let reply = env.transport.send(call).await;
        if let Some(span) = span {
            let is_delivered = DeliveryResult::of(reply.status) == DeliveryResult::Delivered;
            let record = &delivery.record.record;
            let attributes = [
                ("source", Some(record.source().as_str())),
                ("task_id", record.owning_task_id().map(|id| &**id)),
                ("client", Some(self.recipient.name())),
                ("type", Some(message.topic.name())),
            ];
            span.end(
                message.trace.as_deref(),
                if is_delivered { Ok("delivered") } else { Err("failed") },
                &attributes,
            );
        }
        reply
    }

    /// Memory comes first, so that a large notification holds no call while it waits for that.
    async fn wait_for_turn(&self, delivery: &LeasedDelivery) -> [Option<SemaphorePermit<'_>>; 3] {
        let message = delivery.message();
        let mut memory = None;
        let mut background = None;
        if message.is_large() {
            memory = self.large_bytes.acquire_many(message.size().min(LARGE_BYTES) as u32).await.ok();
        }
        if message.queue_of(delivery.notification()) != DeliveryQueue::New {
            background = self.background_calls.acquire().await.ok();
        }
        let call = self.calls.acquire().await.ok();
        if let Some(pace) = &self.pace {
            pace.lock().await.tick().await;
        }
        [memory, background, call]
    }

    fn tell_breaker(&self, result: DeliveryResult, failing_since: Option<Time>) -> Blame {
        let now = self.cx.now();
        let failure = match result {
            DeliveryResult::Delivered | DeliveryResult::Refused => {
                self.breaker.with(|breaker| breaker.record_success(now));
                return Blame::Item;
            }
            DeliveryResult::Misconfigured => Failure::Misconfigured,
            DeliveryResult::Failed => Failure::Ordinary,
        };
        self.breaker.with(|breaker| {
            let was_closed = breaker.is_closed();
            let blame = breaker.record_failure(failure, failing_since, self.cooldown(), now);
            if was_closed && !breaker.is_closed() {
                warn!(
                    client = self.recipient.name(),
                    "the endpoint is failing; its breaker is open and its notifications wait"
                );
            }
            blame
        })
    }

    /// A notification whose content cannot be read uses an attempt, so that it ends as dead and is seen.
    async fn record_unsent(&self, delivery: &LeasedDelivery, error: Error) {
        if matches!(error, Error::Changed) {
            _ = self.pushes.release(delivery).await;
            return;
        }
        let reply = Reply::unanswered(End::NotConnected, Some(error.to_string()));
        self.record_failure(delivery, self.cx.now(), FailureCause::Unreadable, reply, Blame::Item).await;
    }

    async fn record_failure(
        &self,
        delivery: &LeasedDelivery,
        at: Time,
        cause: FailureCause,
        reply: Reply,
        blame: Blame,
    ) {
        let attempt = FailedAttempt {
            attempt: Attempt { at, status: reply.status, end: reply.end },
            cause,
            answer: self.notify.endpoint.excerpt_of(&reply),
        };
        let failure =
            PushFailure { attempt, blame, retry_after: reply.retry_after, retry: self.notify.retry };
        let outcome = retry_store(|| self.pushes.record_failure(delivery, failure.clone())).await;
        self.log(delivery, outcome.unwrap_or(DeliveryOutcome::Failed), Some(reply));
    }

    fn log(&self, delivery: &LeasedDelivery, outcome: DeliveryOutcome, failed: Option<Reply>) {
        let client = self.recipient.name();
        self.cx.storage.metrics.delivery(client, outcome, self.cx.storage.env.local_time());
        let (loaded, outcome) = (&delivery.record, outcome.name());
        let id = ids::notification(loaded.key, delivery.notification().id);
        let topic = delivery.message().topic.name();
        let source = loaded.record.source().as_str();
        let subject = &*subject_of(loaded.key, &loaded.record, delivery.message());
        let attempt = delivery.notification().attempts.saturating_add(1);
        match failed {
            None => info!(client, id, topic, source, subject, attempt, outcome, "notification"),
            Some(Reply { status, end, cause, .. }) => {
                warn!(client, id, topic, source, subject, attempt, outcome, status, %end, cause, "notification")
            }
        }
    }
}
