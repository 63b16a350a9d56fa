//! Verifies and reads a request, and fetches the provider's keys where that needs them.

use crate::env::{LARGE_WORK_BYTES, LargeWorkTurns};
use futures_util::future::OptionFuture;
use std::sync::Arc;

use derive_new::new;
use hyper::Uri;
use tokio::time::Instant;

use crate::domain::SourceName;
use crate::env::Env;
use crate::provider::signature::PublicKey;
use crate::provider::{KeyCache, RawRequest, ReceiveError, Received, Refresh, Source, plain_get};
use crate::service::registry::Registry;
use crate::telemetry::{Limit, Metrics};

const BATCH_WORK_FACTOR: usize = 16;

type Result<T> = std::result::Result<T, ReceiveError>;

#[derive(new)]
pub struct Verifier {
    env: Arc<Env>,
    metrics: Arc<Metrics>,
    #[new(default)]
    provider_keys: Registry<SourceName, KeyCache>,
    /// A source has only so many bodies in the queue for large work, so that sources take turns there.
    #[new(default)]
    large_work: Registry<SourceName, LargeWorkTurns>,
}

impl Verifier {
    pub async fn verify_and_parse(&self, source: &Arc<Source>, request: RawRequest) -> Result<Received> {
        let request = Arc::new(request);
        match self.read_with(source, &request, None).await {
            Err(ReceiveError::NeedsKeys(url)) => {
                Box::pin(self.read_with_fetched_keys(source, &request, &url)).await
            }
            read => read,
        }
    }

    /// Calls the address by which a provider has a subscription confirmed.
    pub async fn confirm_subscription(&self, source: &Source, url: &Uri) -> std::result::Result<(), String> {
        plain_get(&*self.env.transport, url).await?;
        tracing::info!(source = &*source.name, "subscription confirmed");
        Ok(())
    }

    async fn read_with(
        &self,
        source: &Arc<Source>,
        request: &Arc<RawRequest>,
        keys: Option<Arc<[PublicKey]>>,
    ) -> Result<Received> {
        let (source, request, now) = (source.clone(), request.clone(), self.env.local_time());
        // A batch of tiny items takes far more work than its size.
        let factor = if source.item_pointers.is_empty() { 1 } else { BATCH_WORK_FACTOR };
        let work = source.decoder.work(&request.body) * factor;
        let turns = (work > LARGE_WORK_BYTES).then(|| self.large_work.get(&source.name));
        let _turn = OptionFuture::from(turns.as_ref().map(|turns| turns.0.acquire())).await;
        self.env
            .compute(work, move || source.verify_and_parse(&request, keys.as_deref(), now, source.tolerance))
            .await
    }

    async fn read_with_fetched_keys(
        &self,
        source: &Arc<Source>,
        request: &Arc<RawRequest>,
        url: &Uri,
    ) -> Result<Received> {
        let cache = self.provider_keys.get(&source.name);
        let started = Instant::now();
        let cached = cache.get(url);
        let mut refusal = ReceiveError::KeysUnavailable;
        if let Some((keys, false)) = &cached {
            // A set at a fixed address changes when the provider rotates a key. A named certificate never does.
            let may_have_changed = source.credentials.key_address.fixed.is_some();
            match self.read_with(source, request, Some(keys.clone())).await {
                Err(ReceiveError::Wrong) if may_have_changed => refusal = ReceiveError::Wrong,
                Err(ReceiveError::UnknownKey) if may_have_changed => {}
                read => return read,
            }
        }
        match cache.refresh(&*self.env.transport, url, started).await {
            Refresh::Fetched(keys) => return self.read_with(source, request, Some(keys)).await,
            Refresh::TooSoon => self.metrics.limit_reached(Limit::KeyFetches, &source.name),
            Refresh::Failed(why) => {
                tracing::warn!(source = &*source.name, why, "the provider's keys cannot be fetched");
                refusal = ReceiveError::KeysUnavailable;
            }
        }
        // Keys that are due to be refreshed still serve, but a request that they do not verify may be right.
        let Some((old_keys, true)) = cached else { return Err(refusal) };
        match self.read_with(source, request, Some(old_keys)).await {
            Err(ReceiveError::Wrong | ReceiveError::UnknownKey) => Err(ReceiveError::KeysUnavailable),
            read => read,
        }
    }
}
