//! The poller's side of a task.

use super::task_values::TaskValues;
use std::sync::Arc;

use derive_new::new;

use crate::domain::task::QueryLease;
use crate::domain::{Observation, Outcome, Time};
use crate::schema::{Blobs, Entry, Queue};
use crate::service::records::Records;
use crate::store::Key;
use crate::telemetry::{Span, SpanName};
use crate::txn::{Result, Update, WhenFull};

/// A leased query, with what its URL may need.
pub struct QueryJob {
    key: Key,
    pub lease: QueryLease,
    pub task: TaskValues,
    /// When the task's queries began to fail, if the last one failed.
    pub failing_since: Option<Time>,
    pub span: Option<Box<Span>>,
}

#[derive(new)]
pub struct Queries {
    records: Arc<Records>,
}

impl Queries {
    pub async fn begin(&self, queue: &Queue, entry: Entry) -> Result<Option<QueryJob>> {
        let (lease, loaded) = self
            .records
            .update(Update::queued(queue, entry, WhenFull::Allow), |record, cx| Ok(record.begin_query(cx)))
            .await?;
        let (Some(lease), Some(task)) = (lease, loaded.record.task()) else { return Ok(None) };
        Ok(Some(QueryJob {
            key: entry.key,
            lease,
            task: TaskValues::load(&self.records.storage, &loaded).await?,
            failing_since: task.failing_since,
            span: self.records.env.begin_span(SpanName::Query),
        }))
    }

    /// `answer` is `None` for a failed query.
    pub async fn end(
        &self,
        job: &QueryJob,
        answer: Option<Observation>,
        blobs: Blobs,
    ) -> Result<Option<Outcome>> {
        let lease = job.lease;
        let update = Update::new(job.key, if answer.is_some() { WhenFull::Refuse } else { WhenFull::Allow })
            .with_blobs(blobs);
        let context = Span::context_of(&job.span);
        let ended = self.records.update(update, move |record, cx| {
            cx.span.clone_from(&context);
            Ok(record.end_query(lease, answer.clone(), cx))
        });
        Ok(ended.await?.0.map(|applied| applied.outcome))
    }

    /// Makes a query due now, if it is scheduled further ahead than the config allows.
    pub async fn bring_forward(&self, queue: &Queue, entry: Entry) -> Result<()> {
        let brought = self.records.update(Update::queued(queue, entry, WhenFull::Allow), |record, cx| {
            record.bring_query_forward(cx);
            Ok(())
        });
        brought.await.map(drop)
    }
}
