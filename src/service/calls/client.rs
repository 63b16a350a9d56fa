//! Makes one call to a provider, and makes the rate limit that it meets known to all instances.

use std::sync::Arc;

use derive_new::new;

use super::throttles::Throttles;
use crate::domain::{CallKind, Named};
use crate::env::Env;
use crate::outbound::{Call, Reply};
use crate::provider::{Caller, Endpoint, Source};
use crate::telemetry::Metrics;
use crate::txn::retry_store;

#[derive(new)]
pub struct ProviderClient {
    env: Arc<Env>,
    metrics: Arc<Metrics>,
    throttles: Arc<Throttles>,
    #[new(default)]
    caller: Caller,
}

impl ProviderClient {
    /// Makes a call within its timeout. A rate limit in the answer throttles such calls on all instances.
    pub async fn call(&self, source: &Source, calls: CallKind, endpoint: &Endpoint, call: Call) -> Reply {
        let reply = self.caller.call(&*self.env, endpoint, call).await;
        // A submission has its own retries, which wait as long as they are asked to.
        let asks_to_wait =
            calls != CallKind::Submissions && reply.status == Some(503) && reply.retry_after.is_some();
        if reply.is_rate_limit() || asks_to_wait {
            self.metrics.rate_limited(&source.name, calls.name());
            retry_store(|| self.throttles.throttle(&source.name, calls, reply.asked_wait())).await;
        }
        reply
    }
}
