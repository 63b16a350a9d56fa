//! What the workers that call a provider have in common: its concurrency and its breakers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::context::WorkerContext;
use crate::domain::breaker::{Cooldown, Failure};
use crate::domain::{CallKind, Named, Time};
use crate::outbound::{Call, Reply};
use crate::provider::{Endpoint, Source};
use crate::service::Services;
use crate::service::breakers::SharedBreaker;
use crate::service::calls::client::ProviderClient;
use crate::service::calls::throttles::Throttles;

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
