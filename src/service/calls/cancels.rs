//! Leases the calls that cancel a task, and records their answers.

use std::sync::Arc;

use derive_new::new;

use super::task_values::TaskValues;
use crate::domain::task::{CancelAnswer, CancelLease};
use crate::schema::{Entry, Queue};
use crate::service::records::Records;
use crate::store::Key;
use crate::txn::{Result, Update, WhenFull};

pub struct CancelJob {
    key: Key,
    pub lease: CancelLease,
    pub task: TaskValues,
}

#[derive(new)]
pub struct Cancels {
    records: Arc<Records>,
}

impl Cancels {
    /// Nothing is sent before this has been committed, and it is not committed for a task that has settled.
    pub async fn begin(&self, queue: &Queue, entry: Entry) -> Result<Option<CancelJob>> {
        let update = Update::queued(queue, entry, WhenFull::Allow);
        let (lease, loaded) = self.records.update(update, |record, cx| Ok(record.begin_cancel(cx))).await?;
        let Some(lease) = lease else { return Ok(None) };
        Ok(Some(CancelJob {
            key: entry.key,
            lease,
            task: TaskValues::load(&self.records.storage, &loaded).await?,
        }))
    }

    pub async fn end(&self, job: &CancelJob, answer: CancelAnswer) -> Result<()> {
        let lease = job.lease;
        let ended = self.records.update(Update::new(job.key, WhenFull::Allow), move |record, cx| {
            record.end_cancel(lease, answer.clone(), cx);
            Ok(())
        });
        ended.await.map(drop)
    }
}
