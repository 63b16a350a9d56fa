//! Leases a request's attempts, and records their answers.

use std::sync::Arc;

use derive_new::new;

use super::claims::Claims;
use crate::domain::request::{ProviderCalls, RequestWork, SubmissionAnswer};
use crate::domain::{RequestId, RequestToken, TaskId, Time, WithBlobs};
use crate::json::Json;
use crate::provider::{Sending, Values};
use crate::schema::{Entry, Queue, keys};
use crate::service::records::Records;
use crate::store::Key;
use crate::txn::{LoadedRecord, Result, Update, WhenFull};

/// Leased work on one request, with what the call to the provider needs.
pub struct RequestJob {
    pub record: Arc<LoadedRecord>,
    pub work: RequestWork,
    pub request_id: RequestId,
    pub owner: Option<String>,
    pub metadata: Option<Json>,
    pub params: Option<Json>,
    pub attempt: u32,
}

impl RequestJob {
    pub fn kind(&self) -> Option<&str> {
        self.record.record.registration()?.kind.as_deref()
    }

    pub fn sending(&self) -> Sending<'_> {
        let request = self.record.record.request();
        let secret = request.and_then(|request| request.callback_secret);
        Sending {
            values: Values {
                request_id: Some(&self.request_id),
                owner: self.owner.as_deref(),
                metadata: self.metadata.as_ref(),
                ..Values::default()
            },
            params: self.params.as_ref(),
            key: request.and_then(|request| request.key.as_deref()),
            token: secret.map(|secret| RequestToken { request: self.record.key.prefix, secret }),
        }
    }
}

#[derive(new)]
pub struct Submissions {
    records: Arc<Records>,
    claims: Arc<Claims>,
}

impl Submissions {
    /// Leases what is due for a request. Nothing is sent before this has been committed.
    pub async fn begin(
        &self,
        queue: &Queue,
        entry: Entry,
        calls: ProviderCalls,
    ) -> Result<Option<RequestJob>> {
        let update = Update::queued(queue, entry, WhenFull::Allow);
        let (work, record) = self
            .records
            .update(update, move |record, cx| {
                Ok(record.request_mut().ok().and_then(|request| request.begin_work(calls, cx)))
            })
            .await?;
        let Some((work, request)) = work.zip(record.record.request()) else { return Ok(None) };
        let metadata = request.registration.metadata;
        let params = if matches!(work, RequestWork::Submit(_)) { request.params } else { None };
        let payloads = metadata.into_iter().chain(params);
        let (metadata, params) = self
            .records
            .storage
            .render(&record, payloads, move |_, contents| {
                Ok((contents.json(metadata)?, contents.json(params)?))
            })
            .await?;
        Ok(Some(RequestJob {
            work,
            request_id: request.id.clone(),
            owner: request.registration.owner.clone(),
            metadata,
            params,
            attempt: request.round.attempts,
            record: record.clone(),
        }))
    }

    pub async fn end_attempt(
        &self,
        key: Key,
        lease: Time,
        WithBlobs { value: answer, blobs }: WithBlobs<SubmissionAnswer>,
    ) -> Result<()> {
        let update = Update::new(key, WhenFull::Allow).with_blobs(self.records.storage.pack(blobs).await);
        let (_, record) = self
            .records
            .update(update, move |record, cx| {
                record.request_mut().map(|request| request.end_attempt(lease, answer.clone(), cx))
            })
            .await?;
        self.finish_claim(&record).await?;
        // The task can have settled before its answer came.
        let request = record.record.request().filter(|request| request.answer.is_some());
        if let Some(task_id) = request.and_then(|request| request.named_task_id()) {
            let task =
                self.records.storage.load_or_empty(keys::task(record.record.source(), task_id)).await?;
            self.records.drop_answer_if_settled(&task.record);
        }
        Ok(())
    }

    /// The lookup URL named the request's task.
    pub async fn found_by_lookup(&self, key: Key, task_id: TaskId) -> Result<()> {
        let claimed = self.records.update(Update::new(key, WhenFull::Allow), move |record, cx| {
            Ok(record.request_mut()?.claim_by_lookup(&task_id, cx))
        });
        self.finish_claim(&claimed.await?.1).await
    }

    /// Finishes a binding that a stopped instance has left half done.
    pub async fn finish_claim(&self, loaded: &LoadedRecord) -> Result<()> {
        self.claims.finish(loaded).await.map(drop)
    }
}
