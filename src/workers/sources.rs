//! Starts the workers of a source. A stored source has workers only while it has work, so an idle one costs nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::context::WorkerContext;
use super::provider_calls::ProviderAccess;
use super::{cancelling, catch_up, polling, submission, timers};
use crate::config::Config;
use crate::domain::SourceName;
use crate::provider::Source;
use crate::schema::Queue;
use crate::service::Services;

/// A stored source's workers stop after this long. If work is left, the scheduler has them started again.
const LIFETIME: Duration = Duration::from_secs(60);
const SCHEDULE_TICK: Duration = Duration::from_millis(500);
const SCHEDULED_AT_ONCE: usize = 64;

pub fn start(cx: &WorkerContext, services: &Services, source: &Arc<Source>) {
    cx.spawn_loop(timers::run_deadlines(
        services.storage.clone(),
        services.timers.clone(),
        source.name.clone(),
    ));
    let provider = Arc::new(ProviderAccess::new(cx, services, source));
    if source.policy.is_queried() {
        polling::start(cx, services, &provider);
    }
    if source.policy.is_cancelable() {
        cancelling::start(cx, services, &provider);
    }
    if source.event_list.is_some() {
        catch_up::start(cx, services, &provider);
    }
    // Without `submit`, a source's requests wait for an instance that has it.
    if source.policy.is_submitted_to() {
        submission::start(cx, services, &provider);
    }
}

/// Starts a stored source's workers when one of its queues is woken and nobody listens.
pub async fn start_on_demand(cx: WorkerContext, services: Arc<Services>, config: Arc<Config>) {
    let mut running = BTreeMap::<SourceName, CancellationToken>::new();
    loop {
        let unheard = cx.storage.signals.unheard_queues().await;
        running.retain(|_, stop| !stop.is_cancelled());
        for (queue, index) in unheard.iter().filter_map(|index| Some((Queue::from_name(index)?, index))) {
            let Some(name) = queue.source().filter(|name| queue.is_worked_under(config.policy(name))) else {
                continue;
            };
            let Some(known) = services.sources.known(name) else { continue };
            let Ok(source) = known.source(&config) else { continue };
            running.entry(name.clone()).or_insert_with(|| {
                let own = WorkerContext { stop: cx.stop.child_token(), ..cx.clone() };
                start(&own, &services, &source);
                let stop = own.stop.clone();
                own.spawn_loop(async move {
                    known.replaced.run_until_cancelled(sleep(LIFETIME)).await;
                    stop.cancel();
                });
                own.stop
            });
            cx.storage.signals.wake_queue(index);
            tokio::task::yield_now().await;
        }
    }
}

/// Begins the scheduled catch-ups of the stored sources, each at its own moment within its interval.
pub async fn schedule_catch_ups(cx: WorkerContext, services: Arc<Services>, config: Arc<Config>) {
    let mut since = cx.now();
    loop {
        sleep(SCHEDULE_TICK).await;
        let until = cx.now();
        let mut due = services.sources.all_known();
        due.retain(|known| {
            let settings = config.template_of(&known.name).and_then(|template| template.policy.catching_up);
            settings.is_some_and(|settings| settings.has_turn_between(known.turn, since, until))
        });
        since = until;
        for some in due.chunks(SCHEDULED_AT_ONCE) {
            // A run that cannot begin now loses nothing, because the next one covers its window.
            join_all(
                some.iter().map(|known| services.catch_ups.start_in_turn(&known.name)).collect::<Vec<_>>(),
            )
            .await;
        }
    }
}
