//! Reads one source's list of events, on schedule and when an operator asks.

use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::context::WorkerContext;
use super::due_queue::DueQueue;
use super::provider_calls::ProviderAccess;
use crate::domain::catch_up::{PageResult, Run, RunState};
use crate::domain::{CallKind, SourceName};
use crate::schema::Queue;
use crate::service::Services;
use crate::service::calls::catch_up::CatchUps;
use crate::service::ingest::intake::Ingest;
use crate::txn::{Mode, retry_store};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

struct Reader {
    cx: WorkerContext,
    provider: Arc<ProviderAccess>,
    catch_ups: Arc<CatchUps>,
    ingest: Arc<Ingest>,
}

pub fn start(cx: &WorkerContext, services: &Services, provider: &Arc<ProviderAccess>) {
    let (catch_ups, ingest) = (services.catch_ups.clone(), services.ingest.clone());
    let reader = Arc::new(Reader { cx: cx.clone(), provider: provider.clone(), catch_ups, ingest });

    cx.spawn_loop(reader.read_pages());
}

/// Begins the scheduled runs of a source of the config file.
pub async fn schedule(cx: WorkerContext, catch_ups: Arc<CatchUps>, source: SourceName) {
    loop {
        let next = catch_ups.start_scheduled(&source).await.ok().flatten();
        tokio::time::sleep(next.map_or(PAUSE_AFTER_FAILURE, |next| next.since(cx.now()))).await;
    }
}

impl Reader {
    async fn read_pages(self: Arc<Self>) {
        let mut queue = DueQueue::new(&self.cx.storage, Queue::CatchUp(self.provider.source.name.clone()));
        loop {
            for entry in queue.next(1).await {
                self.provider.wait_while_throttled(CallKind::CatchUp).await;
                let Ok(_permit) = self.provider.all_calls.acquire().await else { return };
                let (reader, own_queue) = (self.clone(), queue.queue.clone());
                let page = self.cx.run_to_end(async move {
                    if let Some(run) = reader.catch_ups.begin_page(&own_queue, entry).await? {
                        reader.read_and_record(run).await;
                    }
                    Ok(())
                });
                queue.check(entry, page.await);
                queue.restart();
            }
        }
    }

    async fn read_and_record(&self, run: Run) {
        let (result, source) = (self.read_page(&run).await, &self.provider.source.name);
        let Some(run) = retry_store(|| self.catch_ups.end_page(source, run.clone(), result.clone())).await
        else {
            return;
        };
        let source = source.as_str();
        match run.state {
            RunState::Running | RunState::Stopped => {}
            RunState::Done => {
                info!(source, since = %run.since, until = %run.until, outcomes = ?run.outcomes, "catch-up done")
            }
            RunState::Failed => warn!(source, since = %run.since, why = run.error, "catch-up failed"),
        }
    }

    async fn read_page(&self, run: &Run) -> PageResult {
        let source = &self.provider.source;
        let Some(list) = source.event_list.clone() else {
            return PageResult::Refused("the source has no `catch_up`".into());
        };
        let reply = match list.call(run) {
            Ok(call) => self.provider.call(CallKind::CatchUp, &list.endpoint, call).await,
            Err(why) => return PageResult::Refused(why),
        };
        let body = match reply.success() {
            Some(body) => body.to_vec(),
            None if reply.is_rate_limit() => return PageResult::RateLimited,
            None if reply.is_outage() => return PageResult::Failed(reply.describe()),
            None => return PageResult::Refused(reply.describe()),
        };
        let (reader, leased, oldest) =
            (source.clone(), run.clone(), self.cx.now().minus(source.policy.retention));
        let read =
            self.cx.storage.env.compute(body.len(), move || {
                list.read_page(&body, &leased, oldest, &reader.mapping.event_type)
            });
        let page = match read.await {
            Ok(page) => page,
            Err(why) => return PageResult::Failed(why),
        };
        match self.ingest.take_listed(source, &page.events, Mode::unless_dry_run(run.is_dry)).await {
            Ok(tally) => PageResult::Stored { tally, next: page.next },
            Err(error) => PageResult::Failed(error.to_string()),
        }
    }
}
