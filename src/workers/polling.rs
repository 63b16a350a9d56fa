//! Queries one source about its tasks.

use crate::provider::Query;

use crate::domain::Time;
use crate::outbound::Reply;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::{OwnedSemaphorePermit, RwLock};
use tracing::{info, warn};

use super::context::WorkerContext;
use super::due_queue::DueQueue;
use super::provider_calls::{COOLDOWN, ProviderAccess, record_reply};
use crate::domain::task::QueryQueue;
use crate::domain::{CallKind, Named, Observation, WithBlobs};
use crate::schema::{Entry, Queue};
use crate::service::Services;
use crate::service::breakers::{Peer, SharedBreaker};
use crate::service::calls::queries::{Queries, QueryJob};
use crate::txn;
use crate::txn::retry_store;

/// Turns are booked for at most this part of a second at a time, which bounds a burst.
const BOOKINGS_PER_SECOND: f64 = 20.0;
const NO_QUERY: &str = "this kind of task has no query";

struct Poller {
    cx: WorkerContext,
    provider: Arc<ProviderAccess>,
    queries: Arc<Queries>,
    breaker: Arc<SharedBreaker>,
    /// Urgent queries hold this for writing, so that routine ones book no turn while any is due.
    priority: RwLock<()>,
}

/// The right to make some calls. A routine query needs both permits.
struct CallPermits {
    all: OwnedSemaphorePermit,
    routine: Option<OwnedSemaphorePermit>,
}

pub fn start(cx: &WorkerContext, services: &Services, provider: &Arc<ProviderAccess>) {
    let source = &provider.source;
    let breaker = services.breakers.of(Peer::Queries(source.name.clone()));
    let poller = Arc::new(Poller {
        cx: cx.clone(),
        provider: provider.clone(),
        queries: services.queries.clone(),
        breaker,
        priority: RwLock::new(()),
    });
    for kind in [QueryQueue::Urgent, QueryQueue::Routine, QueryQueue::Unconfigured] {
        let queue = DueQueue::new(&cx.storage, Queue::Queries(source.name.clone(), kind));
        cx.spawn_loop(poller.clone().drain(queue, kind));
    }
}

impl Poller {
    async fn drain(self: Arc<Self>, mut queue: DueQueue, kind: QueryQueue) {
        let at_once = ((self.provider.source.calls.rate / BOOKINGS_PER_SECOND) as usize)
            .clamp(1, self.provider.routine_size);
        loop {
            let mut due = queue.next(at_once * 8).await;
            let _urgent = if kind == QueryQueue::Urgent { Some(self.priority.write().await) } else { None };
            while let Some(&first) = due.first() {
                let count = at_once.min(due.len());
                let Some(permits) = self.acquire(kind, count as u32).await else { return };
                if kind != QueryQueue::Urgent {
                    // Urgent queries may be waiting for these permits, so they are not held while giving way.
                    if self.priority.try_read().is_err() {
                        drop(permits);
                        drop(self.priority.read().await);
                        continue;
                    }
                }
                let Some(has_turn) = queue
                    .check(first, self.provider.throttles.wait_for_turn(&self.provider.source, count).await)
                else {
                    break;
                };
                if has_turn {
                    self.begin_queries(&mut queue, &mut due, permits).await;
                } else {
                    drop(permits);
                    self.provider.wait_while_throttled(CallKind::Queries).await;
                }
            }
        }
    }

    async fn acquire(&self, kind: QueryQueue, count: u32) -> Option<CallPermits> {
        let routine = match kind {
            QueryQueue::Urgent => None,
            _ => Some(self.provider.routine_calls.clone().acquire_many_owned(count).await.ok()?),
        };
        Some(CallPermits {
            all: self.provider.all_calls.clone().acquire_many_owned(count).await.ok()?,
            routine,
        })
    }

    /// A task is leased only when its turn has come, so one that settles meanwhile is not queried.
    /// A task that another instance has taken passes its turn on to the next.
    async fn begin_queries(
        self: &Arc<Self>,
        queue: &mut DueQueue,
        due: &mut Vec<Entry>,
        mut permits: CallPermits,
    ) {
        while permits.all.num_permits() > 0 && !due.is_empty() {
            let entries: Vec<_> = due.drain(..permits.all.num_permits().min(due.len())).collect();
            let leasing = self.clone().lease_and_query(queue.queue.clone(), entries.clone(), permits);
            let (results, unused) = self.cx.run_to_end(leasing).await;
            permits = unused;
            for (leased, entry) in results.into_iter().zip(entries) {
                queue.check(entry, leased);
            }
        }
    }

    /// Gives how each lease went, and the permits that are left.
    async fn lease_and_query(
        self: Arc<Self>,
        queue: Queue,
        entries: Vec<Entry>,
        mut permits: CallPermits,
    ) -> (Vec<txn::Result<()>>, CallPermits) {
        let leases = join_all(entries.into_iter().map(|entry| self.queries.begin(&queue, entry)));
        let mut query = |leased: Option<QueryJob>| {
            if let Some(job) = leased
                && let Some(all) = permits.all.split(1)
            {
                let routine = permits.routine.as_mut().and_then(|routine| routine.split(1));
                self.cx.tasks.spawn(self.clone().query(job, CallPermits { all, routine }));
            }
        };
        (leases.await.into_iter().map(|leased| leased.map(&mut query)).collect(), permits)
    }

    async fn query(self: Arc<Self>, mut job: QueryJob, _permits: CallPermits) {
        let (answer, blobs) = match self.ask(&mut job).await {
            Ok(WithBlobs { value, blobs }) => (Ok(value), self.cx.storage.pack(blobs).await),
            Err(why) => (Err(why), Default::default()),
        };
        let outcome =
            retry_store(|| self.queries.end(&job, answer.clone().ok(), blobs.clone())).await.flatten();
        let outcome = outcome.map_or("failed", Named::name);
        let source = &*self.provider.source.name;
        let task_id = &*job.task.task_id;
        let attempt = job.lease.number;
        self.cx.storage.metrics.query(source, outcome);
        if let Some(span) = &job.span {
            let outcome = if answer.is_ok() { Ok(outcome) } else { Err(outcome) };
            span.end(
                job.task.registration.trace.as_deref(),
                outcome,
                &[("source", Some(source)), ("task_id", Some(task_id))],
            );
        }
        match answer {
            Ok(answer) => info!(source, task_id, attempt, state = %answer.state, outcome, "query"),
            Err(why) => warn!(source, task_id, attempt, outcome, why, "query"),
        }
    }

    /// The error is the reason why the query says nothing about the task.
    async fn ask(&self, job: &mut QueryJob) -> Result<WithBlobs<Observation>, String> {
        let env = &self.cx.storage.env;
        let (kind, values) = (job.task.registration.kind.clone(), job.task.values());
        let query = self.provider.source.mapping(kind.as_deref()).query.as_ref().ok_or(NO_QUERY)?;
        let (endpoint, call) = (&query.endpoint, query.endpoint.call(values)?);
        // An open breaker holds back only the tasks whose queries have been failing. Any other may well succeed.
        if job.failing_since.is_some()
            && !job.lease.is_last
            && !self.breaker.with(|breaker| breaker.allow(COOLDOWN, env.now()))
        {
            return Err("the source's breaker is open".into());
        }
        let reply = self.provider.call(CallKind::Queries, endpoint, call).await;
        record_reply(
            &self.breaker,
            &reply,
            job.failing_since,
            env.now(),
            &self.provider.source.name,
            CallKind::Queries,
        );
        if reply.is_rate_limit() {
            job.lease = job.lease.rate_limited();
        }
        let failure_url = query.failure_url_after(&reply);
        let answer = self.read(kind.clone(), job.lease.began, reply).await;
        let Some(url) = failure_url else { return answer };
        let reply = self.provider.call(CallKind::Queries, endpoint, endpoint.get(url, values)?).await;
        Query::failure_or(self.read(kind, job.lease.began, reply).await, answer)
    }

    async fn read(
        &self,
        kind: Option<String>,
        began: Time,
        reply: Reply,
    ) -> Result<WithBlobs<Observation>, String> {
        let what = reply.describe();
        let (Some(200..=299), Some(body)) = (reply.status, reply.body) else { return Err(what) };
        let source = self.provider.source.clone();
        self.cx
            .storage
            .env
            .compute(body.len(), move || source.read_answer(kind.as_deref(), &body, began))
            .await
    }
}
