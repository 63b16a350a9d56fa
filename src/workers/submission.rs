//! Sends one source's requests, and looks up those whose fate is unknown.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tracing::{info, warn};

use super::context::WorkerContext;
use super::provider_calls::{COOLDOWN, ProviderAccess, record_reply};
use crate::domain::request::{ProviderCalls, RequestWork};
use crate::domain::{CallKind, End, Named, Time};
use crate::outbound::{Call, Reply};
use crate::provider::Submit;
use crate::schema::{Entry, Queue};
use crate::service::Services;
use crate::service::breakers::{Peer, SharedBreaker};
use crate::service::calls::submissions::{RequestJob, Submissions};
use crate::telemetry::SpanName;
use crate::txn;
use crate::txn::retry_store;

struct Submitter {
    cx: WorkerContext,
    provider: Arc<ProviderAccess>,
    submissions: Arc<Submissions>,
    breaker: Arc<SharedBreaker>,
}

pub fn start(cx: &WorkerContext, services: &Services, provider: &Arc<ProviderAccess>) {
    let breaker = services.breakers.of(Peer::Submissions(provider.source.name.clone()));
    let submitter = Arc::new(Submitter {
        cx: cx.clone(),
        provider: provider.clone(),
        submissions: services.submissions.clone(),
        breaker,
    });
    let begin = move |queue, entry, permit| submitter.clone().begin(queue, entry, permit);
    cx.spawn_loop(provider.clone().drain_writes(
        cx.clone(),
        Queue::Submissions(provider.source.name.clone()),
        begin,
    ));
}

impl Submitter {
    async fn begin(
        self: Arc<Self>,
        queue: Queue,
        entry: Entry,
        permit: OwnedSemaphorePermit,
    ) -> txn::Result<()> {
        let is_allowed = self.breaker.with(|breaker| breaker.allow(COOLDOWN, self.cx.now()));
        let calls = if is_allowed { ProviderCalls::Allowed } else { ProviderCalls::Blocked };
        if let Some(job) = self.submissions.begin(&queue, entry, calls).await? {
            self.cx.tasks.spawn(self.clone().work(job.into(), permit));
        }
        Ok(())
    }

    async fn work(self: Arc<Self>, job: Arc<RequestJob>, _permit: OwnedSemaphorePermit) {
        match (&job.work, self.provider.source.submit(job.kind())) {
            (RequestWork::FinishClaim, _) => {
                _ = retry_store(|| self.submissions.finish_claim(&job.record)).await
            }
            (RequestWork::Submit(lease), Some(submit)) => self.send(submit, &job, *lease).await,
            (RequestWork::Lookup, Some(submit)) => self.look_up(submit, &job).await,
            (_, None) => {}
        }
    }

    async fn send(&self, submit: &Arc<Submit>, job: &Arc<RequestJob>, lease: Time) {
        let span = self.cx.storage.env.begin_span(SpanName::Submission);
        let (sender, sent) = (submit.clone(), job.clone());
        let size = job.params.as_ref().map_or(0, |params| params.text().len());
        let reply = match self.cx.storage.env.compute(size, move || sender.call(sent.sending())).await {
            Ok(call) => self.call(submit, call, job).await,
            Err(why) => Reply::unanswered(End::NotConnected, Some(why)),
        };
        let Reply { status, end, .. } = reply;
        let (reader, source, sent) = (submit.clone(), self.provider.source.clone(), job.clone());
        let size = size + reply.body.as_ref().map_or(0, Vec::len);
        let answer = self
            .cx
            .storage
            .env
            .compute(size, move || {
                source.read_submission(&reader, sent.kind(), lease, sent.params.as_ref(), &reply)
            })
            .await;

        let source = &*self.provider.source.name;
        let task_id = answer.value.task_id.as_deref();
        self.cx.storage.metrics.submission(source, end.name());
        let (outcome, why) =
            if task_id.is_some() { ("created", None) } else { ("failed", Some(&answer.value.cause)) };
        info!(source, request_id = &*job.request_id, task_id, attempt = job.attempt, outcome, status, %end, why, "submission");
        if let Some(span) = span {
            let attributes =
                [("source", Some(source)), ("request_id", Some(&*job.request_id)), ("task_id", task_id)];
            span.end(job.record.record.trace(), task_id.map(|_| outcome).ok_or(outcome), &attributes);
        }
        retry_store(|| self.submissions.end_attempt(job.record.key, lease, answer.clone())).await;
    }

    async fn look_up(&self, submit: &Submit, job: &RequestJob) {
        let source = &*self.provider.source.name;
        let request_id = &*job.request_id;
        let call = match submit.lookup_url.as_ref().map(|url| submit.endpoint.get(url, job.sending().values))
        {
            Some(Ok(call)) => call,
            Some(Err(why)) => return warn!(source, request_id, why, "lookup"),
            None => return,
        };
        let reply = self.call(submit, call, job).await;
        let task_id = reply.success().and_then(|_| submit.read_task_id(&reply).ok());
        info!(source, request_id, task_id = task_id.as_deref(), status = reply.status, end = %reply.end, "lookup");
        if let Some(task_id) = task_id {
            retry_store(|| self.submissions.found_by_lookup(job.record.key, task_id.clone())).await;
        }
    }

    async fn call(&self, submit: &Submit, call: Call, job: &RequestJob) -> Reply {
        let reply = self.provider.call(CallKind::Submissions, &submit.endpoint, call).await;
        let first_attempt = job.record.record.request().and_then(|request| request.attempts.first());
        let failing_since = first_attempt.map(|attempt| attempt.at);
        record_reply(
            &self.breaker,
            &reply,
            failing_since,
            self.cx.now(),
            &self.provider.source.name,
            CallKind::Submissions,
        );
        reply
    }
}
