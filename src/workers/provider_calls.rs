//! What the workers that call a provider have in common: its concurrency and its breakers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::context::WorkerContext;
use super::due_queue::DueQueue;
use crate::domain::breaker::{Cooldown, Failure};
use crate::domain::{CallKind, Named, Time};
use crate::outbound::{Call, Reply};
use crate::provider::{Endpoint, Source};
use crate::schema::{Entry, Queue};
use crate::service::Services;
use crate::service::breakers::SharedBreaker;
use crate::service::calls::client::ProviderClient;
use crate::service::calls::throttles::Throttles;
use crate::txn;

pub const COOLDOWN: Cooldown = Cooldown { first: Duration::from_secs(5), cap: Duration::from_secs(30) };

/// The way to one source's provider, which its workers share.
pub struct ProviderAccess {
    pub source: Arc<Source>,
    pub client: Arc<ProviderClient>,
    pub throttles: Arc<Throttles>,
    /// The source's `concurrency`.
    pub all_calls: Arc<Semaphore>,
    /// Routine queries need one of these too, so that slow ones leave some calls for everything else.
    pub routine_calls: Arc<Semaphore>,
    pub routine_size: usize,
}

impl ProviderAccess {
    pub fn new(cx: &WorkerContext, services: &Services, source: &Arc<Source>) -> Self {
        let size = source.calls.concurrency;
        let routine_size = size - size / 8;
        Self {
            source: source.clone(),
            client: services.provider_client.clone(),
            throttles: services.throttles.clone(),
            all_calls: cx.limit("provider", &source.name, size),
            routine_calls: cx.limit("routine", &source.name, routine_size),
            routine_size,
        }
    }

    pub async fn call(&self, calls: CallKind, endpoint: &Endpoint, call: Call) -> Reply {
        self.client.call(&self.source, calls, endpoint, call).await
    }

    /// Works off a queue of submissions or cancels, which share one rate limit. `begin` leases an entry, and starts
    /// its call with the permit.
    pub async fn drain_writes<F: Future<Output = txn::Result<()>> + Send + 'static>(
        self: Arc<Self>,
        cx: WorkerContext,
        queue: Queue,
        begin: impl Fn(Queue, Entry, OwnedSemaphorePermit) -> F,
    ) {
        let mut queue = DueQueue::new(&cx.storage, queue);
        loop {
            let entries = queue.next(self.all_calls.available_permits().clamp(1, 64)).await;
            let mut begun = Vec::new();
            for entry in &entries {
                let Ok(permit) = self.all_calls.clone().acquire_owned().await else { return };
                let (access, beginning) = (self.clone(), begin(queue.queue.clone(), *entry, permit));
                begun.push(cx.run_to_end(async move {
                    let is_throttled = access
                        .throttles
                        .time_left(&access.source.name, CallKind::Submissions)
                        .await?
                        .is_some();
                    if is_throttled { Ok(true) } else { beginning.await.map(|()| false) }
                }));
            }
            let mut is_throttled = false;
            for (result, entry) in join_all(begun).await.into_iter().zip(entries) {
                is_throttled |= queue.check(entry, result) == Some(true);
            }
            if is_throttled {
                self.wait_while_throttled(CallKind::Submissions).await;
                queue.restart();
            }
        }
    }

    pub async fn wait_while_throttled(&self, calls: CallKind) {
        self.throttles.wait_while_throttled(&self.source.name, calls).await;
    }
}

/// Tells a breaker how a call went. A rate limit has a throttle of its own, and says nothing of the provider's health.
pub fn record_reply(
    breaker: &SharedBreaker,
    reply: &Reply,
    failing_since: Option<Time>,
    now: Time,
    source: &str,
    calls: CallKind,
) {
    if reply.is_rate_limit() {
        return;
    }
    let was_open = breaker.is_open();
    if reply.is_outage() {
        breaker.with(|breaker| breaker.record_failure(Failure::Ordinary, failing_since, COOLDOWN, now));
    } else {
        breaker.with(|breaker| breaker.record_success(now));
    }
    if breaker.is_open() && !was_open {
        tracing::warn!(source, calls = calls.name(), "the provider is failing; its breaker is open");
    }
}
