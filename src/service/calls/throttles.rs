//! The limits on calls to a provider, which all instances share through the store.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;

use crate::domain::{CallKind, Named, Policy, RateLimitState, SourceName, Time};
use crate::provider::Source;
use crate::schema::keys;
use crate::service::sources::lookup::Sources;
use crate::service::states::States;
use crate::txn::{Result, Update, WhenFull, unless_unusable};
use crate::view::RateLimitView;

/// A throttle is read again this often, because a reload on any instance ends it.
const CHECK_EVERY: Duration = Duration::from_millis(500);

#[derive(new)]
pub struct Throttles {
    states: Arc<States>,
    sources: Arc<Sources>,
}

impl Throttles {
    /// Books `count` queries to a source, and waits for their turn. This gives `false` if queries are throttled.
    pub async fn wait_for_turn(&self, source: &Source, count: usize) -> Result<bool> {
        let rate = source.calls.rate;
        match self.change(&source.name, move |limit, now| limit.book(count, rate, now)).await? {
            Some(wait) if !wait.is_zero() => {
                tokio::time::sleep(wait).await;
                Ok(self.time_left(&source.name, CallKind::Queries).await?.is_none())
            }
            turn => Ok(turn.is_some()),
        }
    }

    /// Holds one kind of call back, because the provider has answered with a rate limit.
    pub async fn throttle(
        &self,
        source: &SourceName,
        calls: CallKind,
        asked: Option<Duration>,
    ) -> Result<()> {
        let throttled = self.change(source, move |limit, now| {
            (limit.throttled_until(calls, now).is_none(), limit.throttle(calls, asked, now))
        });
        if let (true, until) = throttled.await? {
            tracing::warn!(source = &**source, calls = calls.name(), %until, "the provider's rate limit pauses these calls");
        }
        Ok(())
    }

    /// How much longer such calls are throttled, if they are.
    pub async fn time_left(&self, source: &SourceName, calls: CallKind) -> Result<Option<Duration>> {
        let limit: Option<RateLimitState> =
            unless_unusable(self.states.load(keys::rate_limit(source)).await)?.flatten();
        let now = self.states.env.now();
        Ok(limit.and_then(|limit| limit.throttled_until(calls, now)).map(|until| until.since(now)))
    }

    pub async fn wait_while_throttled(&self, source: &SourceName, calls: CallKind) {
        while let Some(left) = self.time_left(source, calls).await.unwrap_or(Some(CHECK_EVERY)) {
            tokio::time::sleep(left.min(CHECK_EVERY)).await;
        }
    }

    pub async fn end_all(&self) -> Result<()> {
        for RateLimitView { source, .. } in self.list().await? {
            self.change(&source.into(), |limit, _| limit.throttles.clear()).await?;
        }
        Ok(())
    }

    /// The throttles that hold now.
    pub async fn list(&self) -> Result<Vec<RateLimitView>> {
        let keys: Vec<_> = self.sources.known_names(Policy::is_called).iter().map(keys::rate_limit).collect();
        let mut throttles = Vec::new();
        for (source, limit) in self.states.load_reachable::<RateLimitState>(&keys).await? {
            throttles.extend(CallKind::ALL.iter().filter_map(|&calls| {
                let until = limit.throttled_until(calls, self.states.env.now())?;
                Some(RateLimitView { source: source.to_string(), calls, until })
            }));
        }
        Ok(throttles)
    }

    async fn change<T: Send + 'static>(
        &self,
        source: &SourceName,
        change: impl Fn(&mut RateLimitState, Time) -> T + Send + 'static,
    ) -> Result<T> {
        let update = Update::new(keys::rate_limit(source), WhenFull::Allow).belonging_to(source, None);
        self.states.update(update, move |limit, cx| Ok(change(limit.get_or_insert_default(), cx.now))).await
    }
}
