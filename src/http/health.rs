//! `/healthz`, `/readyz` and `/metrics`. They show no ids.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::problem::{Code, Problem};
use super::state::HttpState;
use crate::config::Config;
use crate::domain::catch_up::RunState;
use crate::domain::{CallKind, Named, Time};
use crate::store::DurabilityLevel;
use crate::telemetry::{Gauges, Metrics};
use crate::view::{BreakerState, Summary};

const TIMEOUT: Duration = Duration::from_secs(2);

/// The process is running
#[utoipa::path(get, path = "/healthz", tag = "operations", responses((status = 200, description = "Alive", body = String)))]
pub async fn alive() -> &'static str {
    "ok\n"
}

/// The store takes commits
#[utoipa::path(get, path = "/readyz", tag = "operations", responses((status = 200, description = "Ready", body = String)))]
pub async fn ready(State(state): State<HttpState>) -> Result<String, Problem> {
    if state.is_leaving.load(Ordering::Relaxed) {
        return Err(Problem::new(Code::Unavailable, "this instance is shutting down"));
    }
    // Every instance sees the same failing shards. If that made them unready, the healthy shards would get no traffic.
    match state.readiness.health().map(|health| health.failing_shards) {
        Some(0) => Ok("ok\n".into()),
        Some(count) => Ok(format!("degraded: {count} shards of the Cluster are absent or full\n")),
        None => Err(Problem::new(Code::Unavailable, "the store is not taking commits; see the log")),
    }
}

/// Metrics in Prometheus's text format
#[utoipa::path(get, path = "/metrics", tag = "operations", responses((status = 200, description = "The metrics", body = String)))]
pub async fn metrics(State(state): State<HttpState>) -> impl IntoResponse {
    let mut gauges = Gauges::default();
    let summary = tokio::time::timeout(TIMEOUT, state.status.summary()).await.ok().and_then(Result::ok);
    let is_up =
        summary.is_some() && state.readiness.health().is_some_and(|health| health.failing_shards == 0);
    gauges.add_one("store_up", "1 if the store takes commits", is_up.into());
    if let Some(summary) = summary {
        add_peers(&mut gauges, &state.config.get(), &summary);
        add_summary(&mut gauges, summary);
    }
    let breakers = state.breakers.view();
    let config = state.config.get();
    let mut sources: BTreeMap<_, _> =
        config.templates.keys().map(|name| (name.clone(), BreakerState::Closed)).collect();
    for (source, state) in breakers.sources {
        let worst = sources.entry(config.label_of(&source).into()).or_insert(state);
        *worst = state.max(*worst);
    }
    let peers = [("client", breakers.clients), ("source", sources)].into_iter().flat_map(|(peer, states)| {
        states.into_iter().map(move |(name, state)| {
            (vec![("peer", peer.into()), ("name", name)], (state == BreakerState::Open).into())
        })
    });
    gauges.add("breaker_open", "1 while this instance's circuit breaker is open", peers);
    ([(CONTENT_TYPE, Metrics::CONTENT_TYPE)], state.metrics.render(&gauges))
}

/// Sources and clients have these even while they are zero, so that a dashboard has no gaps.
fn add_peers(
    gauges: &mut Gauges,
    config: &Config,
    Summary { at, paused_clients, rate_limits, catch_ups, .. }: &Summary,
) {
    let called = config.policies().filter(|(_, policy)| policy.is_called());
    let pauses = called.flat_map(|(source, _)| CallKind::ALL.iter().map(|calls| (source.to_owned(), *calls)));
    let pauses = pauses.map(|(source, calls)| {
        let pause = rate_limits
            .iter()
            .filter(|pause| config.label_of(&pause.source) == source && pause.calls == calls)
            .max_by_key(|pause| pause.until);
        let seconds = pause.map_or(0, |pause| pause.until.since(*at).as_secs_f64().ceil() as u64);
        (vec![("source", source), ("calls", calls.to_string())], seconds)
    });
    gauges.add(
        "rate_limit_pause_seconds",
        "Time for which a provider's rate limit still pauses calls",
        pauses,
    );
    let listed = config.policies().filter(|(_, policy)| policy.catching_up.is_some());
    let runs = listed.map(|(source, _)| {
        let has_failed = catch_ups
            .iter()
            .any(|run| config.label_of(&run.source) == source && run.state == RunState::Failed);
        (vec![("source", source.to_owned())], has_failed.into())
    });
    gauges.add("catch_up_failed", "1 if the source's latest catch-up failed", runs);
    let paused = config.receiving().map(|recipient| {
        let is_paused = paused_clients.iter().any(|pause| pause.client == recipient.name());
        (vec![("client", recipient.to_string())], is_paused.into())
    });
    gauges.add("client_paused", "1 while an operator has paused the client's deliveries", paused);
}

fn add_summary(
    gauges: &mut Gauges,
    Summary { at, conflicts, notifications, unserved, records, store, .. }: Summary,
) {
    let age = |since: Option<Time>| since.map_or(0, |since| at.since(since).as_secs());
    let by_kind = conflicts.by_kind.iter().map(|(kind, count)| (vec![("kind", kind.to_string())], *count));
    gauges.add("conflicts_open", "Open conflicts", by_kind);
    gauges.add_one(
        "conflicts_oldest_age_seconds",
        "Age of the oldest open conflict",
        age(conflicts.oldest_at),
    );

    let by_client =
        notifications.by_client.into_iter().map(|(client, count)| (vec![("client", client)], count));
    gauges.add("notifications_pending", "Notifications not yet delivered", by_client);
    gauges.add_one(
        "notifications_oldest_age_seconds",
        "Age of the oldest pending notification",
        age(notifications.oldest_at),
    );
    gauges.add_one("notifications_dead", "Notifications that wait for an operator", notifications.dead);

    let by_sort =
        unserved.by_sort().map(|(sort, counts)| (vec![("work", sort.to_owned())], counts.values().sum()));
    gauges.add("unserved", "Work that this instance's config does not serve", by_sort);
    let by_defect = [("damaged", records.damaged), ("newer", records.newer)]
        .map(|(defect, count)| (vec![("defect", defect.to_owned())], count as u64));
    gauges.add("bad_records", "Stored records that this instance could not use in the last hour", by_defect);

    gauges.add_one(
        "store_synced",
        "1 if the store is known to sync each commit",
        (store.durability == DurabilityLevel::Synced).into(),
    );
    gauges.add_one(
        "store_failing_shards",
        "Shards of a Cluster that are absent or full",
        store.failing_shards as u64,
    );
    gauges.add_one(
        "store_emptied",
        "1 if the store was emptied under this instance",
        store.emptied_at.is_some().into(),
    );
}
