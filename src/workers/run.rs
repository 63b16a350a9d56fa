//! Starts the workers, starts them again after a reload, and drains them at shutdown.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::TaskTracker;

use super::context::WorkerContext;

use super::{catch_up, delivery, scheduler, sources, store_watch, timers, upgrade};
use crate::service::Services;
use crate::service::outbox::hand_off::HandOff;
use crate::store::StoreError;
use crate::txn::retry_store;

/// How long calls under way may take to end at shutdown. Their leases cover the rest.
const DRAIN: Duration = Duration::from_secs(15);

/// A channel keeps its delivery worker alive, so the channels have to close even if [`run`] is dropped.
struct CloseChannelsOnDrop<'a>(&'a HandOff);

impl Drop for CloseChannelsOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set_channels(Default::default());
    }
}

/// Runs until the instance drains. It fails if the store must not be served from.
pub async fn run(services: Arc<Services>) -> Result<(), StoreError> {
    let shutdown = &services.readiness.draining;
    let Some(admitted) = shutdown.run_until_cancelled(store_watch::admit(&services.storage)).await else {
        return Ok(());
    };
    admitted?;
    let tasks = TaskTracker::new();
    let channels = CloseChannelsOnDrop(&services.hand_off);
    let limits = Arc::default();
    let mut reloads = services.config.reloads();
    while !shutdown.is_cancelled() {
        let cx = WorkerContext {
            storage: services.storage.clone(),
            tasks: tasks.clone(),
            limits: Arc::clone(&limits),
            stop: shutdown.child_token(),
        };
        start(&cx, &services);
        if cx.stop.run_until_cancelled(reloads.changed()).await.is_some() {
            // The new config may have mended what led to a rate limit, such as the credentials or the rate.
            let throttles = services.throttles.clone();
            tasks.spawn(async move { retry_store(|| throttles.end_all()).await });
        }
        cx.stop.cancel();
    }
    drop(channels);
    tasks.close();
    _ = tokio::time::timeout(DRAIN, tasks.wait()).await;
    Ok(())
}

fn start(cx: &WorkerContext, services: &Arc<Services>) {
    let Services { storage, readiness, timers, .. } = &**services;
    let config = services.config.get();
    let watched = storage.clone();
    cx.spawn_loop(async move { watched.watch_records().await });
    cx.spawn_loop(store_watch::watch(readiness.clone(), services.pauses.clone()));
    cx.spawn_loop(upgrade::run(storage.clone(), readiness.clone()));
    cx.spawn_loop(timers::expire(storage.clone(), timers.clone()));
    delivery::start(cx, services, &config);
    for source in config.sources.values() {
        sources::start(cx, services, source);
        if source.policy.is_caught_up_on_schedule() {
            cx.spawn_loop(catch_up::schedule(cx.clone(), services.catch_ups.clone(), source.name.clone()));
        }
    }
    if !config.templates.is_empty() {
        cx.spawn_loop(services.sources.clone().watch());
        cx.spawn_loop(sources::start_on_demand(cx.clone(), services.clone(), config.clone()));
    }
    if config.templates.values().any(|template| template.policy.is_caught_up_on_schedule()) {
        cx.spawn_loop(sources::schedule_catch_ups(cx.clone(), services.clone(), config.clone()));
    }
    cx.spawn_loop(scheduler::run(storage.clone(), services.queries.clone(), config));
}
