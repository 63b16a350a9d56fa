//! Makes one call to a provider, with its access token, its redirects and its rate limit.

use std::sync::Arc;

use derive_new::new;
use hyper::Method;
use hyper::header::AUTHORIZATION;
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::throttles::Throttles;
use crate::domain::{CallKind, Fingerprint, Named};
use crate::env::Env;
use crate::json::Redaction;
use crate::outbound::{Call, Reply};
use crate::provider::oauth::{TokenCache, authorization};
use crate::provider::{Endpoint, Source, follow_on_same_origin};
use crate::service::registry::Registry;
use crate::telemetry::Metrics;
use crate::txn::retry_store;

const MAX_REDIRECTS: usize = 3;
const MIN_MASKED_TOKEN: usize = 6;

#[derive(new)]
pub struct ProviderClient {
    env: Arc<Env>,
    metrics: Arc<Metrics>,
    throttles: Arc<Throttles>,
    #[new(default)]
    access_tokens: Registry<Fingerprint, TokenCache>,
}

impl ProviderClient {
    /// Makes a call within its timeout. A rate limit in the answer throttles such calls on all instances.
    pub async fn call(&self, source: &Source, calls: CallKind, endpoint: &Endpoint, mut call: Call) -> Reply {
        let deadline = Instant::now() + call.timeout;
        let mut reply = self.send_authorized(endpoint, &call, deadline).await;
        // A submission is never sent twice on a redirect's word.
        let redirects = if call.method == Method::GET { MAX_REDIRECTS } else { 0 };
        for _ in 0..redirects {
            let link =
                reply.location.as_deref().filter(|_| matches!(reply.status, Some(301..=303 | 307 | 308)));
            let Some(url) = link.and_then(|link| follow_on_same_origin(&call.url, link)) else { break };
            call.url = url;
            reply = self.send_authorized(endpoint, &call, deadline).await;
        }
        // A submission has its own retries, which wait as long as they are asked to.
        let asks_to_wait =
            calls != CallKind::Submissions && reply.status == Some(503) && reply.retry_after.is_some();
        if reply.is_rate_limit() || asks_to_wait {
            self.metrics.rate_limited(&source.name, calls.name());
            retry_store(|| self.throttles.throttle(&source.name, calls, reply.asked_wait())).await;
        }
        reply
    }

    /// A 401 did nothing at the provider, so the call is made once more with a new token.
    async fn send_authorized(&self, endpoint: &Endpoint, call: &Call, deadline: Instant) -> Reply {
        let transport = &*self.env.transport;
        let in_time = || Call { timeout: deadline.duration_since(Instant::now()), ..call.clone() };
        let Some(oauth2) = &endpoint.oauth2 else { return transport.send(in_time()).await };
        let tokens = self.access_tokens.get(&oauth2.identity());
        let mut may_renew = true;
        loop {
            let token = match tokens.get(oauth2, transport, deadline).await {
                Ok(token) => token,
                Err(unsent) => return unsent,
            };
            let mut call = in_time();
            call.headers
                .extend(authorization("Bearer", token.expose_secret()).map(|value| (AUTHORIZATION, value)));
            let mut reply = transport.send(call).await;
            if reply.success().is_some() {
                tokens.taken();
            } else if reply.status == Some(401)
                && tokens.refused(&token).await
                && std::mem::take(&mut may_renew)
            {
                continue;
            }
            // Some providers repeat what they were sent. A short token would be found where it is not.
            let tokens =
                Some(token.expose_secret().to_owned()).filter(|token| token.len() >= MIN_MASKED_TOKEN);
            let redaction = Redaction { tokens: tokens.into_iter().collect(), ..Redaction::default() };
            reply.body = reply.body.map(|body| redaction.mask_tokens(&body).unwrap_or(body));
            return reply;
        }
    }
}
