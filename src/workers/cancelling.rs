//! Asks one source's provider to stop tasks.

use std::sync::Arc;

use tracing::info;

use super::context::WorkerContext;
use super::provider_calls::ProviderAccess;
use crate::domain::CallKind;
use crate::domain::task::CancelAnswer;
use crate::schema::Queue;
use crate::service::Services;
use crate::service::calls::cancels::{CancelJob, Cancels};
use crate::txn::retry_store;

pub fn start(cx: &WorkerContext, services: &Services, provider: &Arc<ProviderAccess>) {
    let queue = Queue::Cancels(provider.source.name.clone());
    let (tasks, access, cancels) = (cx.tasks.clone(), provider.clone(), services.cancels.clone());
    let begin = move |queue, entry, permit| {
        let (tasks, provider, cancels) = (tasks.clone(), access.clone(), cancels.clone());
        async move {
            if let Some(job) = cancels.begin(&queue, entry).await? {
                tasks.spawn(async move {
                    cancel(&provider, &cancels, job).await;
                    drop(permit);
                });
            }
            Ok(())
        }
    };
    cx.spawn_loop(provider.clone().drain_writes(cx.clone(), queue, begin));
}

async fn cancel(provider: &ProviderAccess, cancels: &Cancels, job: CancelJob) {
    let Some(cancel) = &provider.source.mapping(job.task.kind()).cancel else { return };
    let answer = match cancel.endpoint.call(job.task.values()) {
        Ok(call) => cancel.read_reply(&provider.call(CallKind::Submissions, &cancel.endpoint, call).await),
        Err(why) => CancelAnswer::Refused(format!("the call cannot be made: {why}")),
    };
    let (outcome, why) = match &answer {
        CancelAnswer::Taken => ("sent", None),
        CancelAnswer::Refused(why) => ("refused", Some(why)),
        CancelAnswer::Unclear { why, .. } => ("failed", Some(why)),
    };
    info!(
        source = &*provider.source.name,
        task_id = &*job.task.task_id,
        attempt = job.lease.0,
        outcome,
        why,
        "cancel"
    );
    retry_store(|| cancels.end(&job, answer.clone())).await;
}
