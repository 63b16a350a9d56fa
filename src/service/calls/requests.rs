//! What clients do with a request.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;

use crate::config::Client;
use crate::domain::record::EraseCommand;
use crate::domain::request::{ProviderCalls, RequestFingerprint};
use crate::domain::task::Created;
use crate::domain::{Blob, Record, Refusal, Request, RequestId, SourceName, WithBlobs};
use crate::json::Json;
use crate::provider::{Source, Values};
use crate::schema::keys;
use crate::service::breakers::{Breakers, Peer};
use crate::service::records::Records;
use crate::service::tasks::options::{TaskOptions, blob_of, json_size};
use crate::service::waiters::Waiters;
use crate::txn::{Error, LoadedRecord, Result, Update, WhenFull};
use crate::view::RequestView;

pub struct Submission {
    pub params: Option<Json>,
    pub options: TaskOptions,
}

#[derive(new)]
pub struct Requests {
    records: Arc<Records>,
    waiters: Arc<Waiters>,
    breakers: Arc<Breakers>,
}

impl Requests {
    /// Stores a request before anything is sent.
    pub async fn submit(
        &self,
        client: &Client,
        source: &SourceName,
        id: &RequestId,
        Submission { params, options }: Submission,
    ) -> Result<(Created, RequestView)> {
        client.authorize(source)?;
        let configured = self.records.sources.get(source).await?;
        let submit = configured.submit(options.kind.as_deref()).ok_or_else(|| why_no_submit(&configured))?;
        let metadata = options.metadata.clone();
        let kind = options.kind.clone().or_else(|| submit.kind.clone());
        let options = TaskOptions { request_id: Some(id.clone()), kind, ..options };
        let WithBlobs { value: registration, mut blobs } =
            options.into_registration(&self.records, client, source, None).await?;

        let owner = registration.owner.as_deref();
        let values = Values { request_id: Some(id), owner, metadata: metadata.as_ref(), ..Values::default() };
        submit.check(values, params.as_ref()).map_err(Refusal::Invalid)?;

        let params_blob = blob_of(&self.records.env, params.clone()).await;
        let params_payload = params_blob.as_ref().map(Blob::whole);
        blobs.extend(params_blob);
        let fingerprinted = registration.clone();
        let size = json_size([&params, &metadata]);
        let checker = submit.clone();
        let fingerprint = self.records.env.compute(size, move || {
            checker.check_params(params.as_ref())?;
            Ok(RequestFingerprint::new(params.as_ref(), metadata.as_ref(), &fingerprinted))
        });
        let fingerprint = fingerprint.await.map_err(Refusal::Invalid)?;
        let is_blocked = self
            .breakers
            .of(Peer::Submissions(source.clone()))
            .with(|breaker| !breaker.wait(self.records.now()).is_zero());
        let calls = if is_blocked { ProviderCalls::Blocked } else { ProviderCalls::Allowed };

        let blobs = self.records.storage.pack(blobs).await;
        let update = Update::new(keys::request(source, id), WhenFull::Refuse)
            .belonging_to(source, None)
            .with_blobs(blobs);
        let (id, key, callback_secret) = (id.clone(), submit.key_for(id), Some(self.records.env.random()));
        let submitted = self.records.update(update, move |record, cx| {
            let request =
                Request::new(id.clone(), params_payload, registration.clone(), fingerprint.clone(), cx.now);
            let is_found_by_reference = registration.reference.is_some();
            let has_own_submit = cx.policy.own_submitting(registration.kind.as_deref()).is_some();
            record.submit(
                Request {
                    key: key.clone(),
                    callback_secret,
                    is_found_by_reference,
                    has_own_submit,
                    ..request
                },
                calls,
            )
        });
        let (created, record) = submitted.await?;
        Ok((created, self.view_for_client(&record).await?))
    }

    /// A request, once it has left `submitting` or `wait` is over.
    pub async fn get(
        &self,
        client: &Client,
        source: &SourceName,
        id: &RequestId,
        wait: Duration,
    ) -> Result<RequestView> {
        let client = client.authorize(source)?.client;
        let is_over = |record: &Record| record.visible_request(&client).map(Request::ends_wait);
        let key = keys::request(source, id);
        match self.view_for_client(&self.waiters.wait_for(key, wait, is_over).await?).await {
            // A large answer can be dropped between the two reads.
            Err(Error::Changed) => {
                self.view_for_client(&self.waiters.wait_for(key, Duration::ZERO, is_over).await?).await
            }
            view => view,
        }
    }

    /// Any client's request, with its `params` until it has a task.
    pub async fn get_for_operator(
        &self,
        source: &SourceName,
        id: &RequestId,
    ) -> Result<(RequestView, Option<Json>)> {
        let loaded = Arc::new(self.records.storage.load_or_empty(keys::request(source, id)).await?);
        let view = self.view(&loaded).await?;
        let params = loaded.record.request().and_then(|request| request.params);
        let params = self.records.storage.render(&loaded, params, move |_, contents| contents.json(params));
        Ok((view, params.await?))
    }

    pub async fn retry(&self, client: &Client, source: &SourceName, id: &RequestId) -> Result<RequestView> {
        let client = client.authorize(source)?.client;
        let retried = self.records.update(
            Update::new(keys::request(source, id), WhenFull::Refuse),
            move |record, cx| {
                record.visible_request(&client)?;
                record.request_mut()?.retry(cx)
            },
        );
        self.view_for_client(&retried.await?.1).await
    }

    pub async fn stop(&self, client: &Client, source: &SourceName, id: &RequestId) -> Result<()> {
        let client = client.authorize(source)?.client;
        let stopped = self.records.update(
            Update::new(keys::request(source, id), WhenFull::Allow),
            move |record, cx| {
                record.visible_request(&client)?;
                record.request_mut().map(|request| request.stop(cx))
            },
        );
        stopped.await.map(drop)
    }

    /// Erases a request that has no task. Any other is erased with its task.
    pub async fn erase(
        &self,
        source: &SourceName,
        id: &RequestId,
        command: EraseCommand,
    ) -> Result<RequestView> {
        let by = command.by.clone();
        let erased = self
            .records
            .update(Update::new(keys::request(source, id), WhenFull::Allow), move |record, cx| {
                record.erase_request(&command, cx)
            });
        let (_, erased) = erased.await?;
        tracing::info!(source = &**source, request_id = &**id, by, "request erased");
        self.view(&erased).await
    }

    /// The request with its `answer`, which nobody else sees.
    async fn view_for_client(&self, loaded: &Arc<LoadedRecord>) -> Result<RequestView> {
        let mut fields = None;
        if let Some(request) = loaded.record.request()
            && let Some((task_id, answer)) = request.task_id.as_ref().zip(request.answer)
        {
            let task =
                self.records.storage.load_or_empty(keys::task(loaded.record.source(), task_id)).await?;
            fields = task.record.task().is_none_or(|task| task.settlement.is_none()).then_some(answer.fields);
        }
        let answer =
            self.records.storage.render(loaded, fields, move |_, contents| contents.json(fields)).await?;
        Ok(RequestView { answer: Some(answer), ..self.view(loaded).await? })
    }

    async fn view(&self, loaded: &Arc<LoadedRecord>) -> Result<RequestView> {
        let snapshot = loaded.record.request().ok_or(Refusal::NotFound("request"))?.snapshot();
        self.records
            .storage
            .render(loaded, snapshot.payloads(), move |loaded, contents| {
                RequestView::new(&loaded.record, snapshot, contents)
            })
            .await
    }
}

fn why_no_submit(source: &Source) -> Refusal {
    let kinds: Vec<_> =
        source.kinds.iter().filter(|kind| kind.mapping.submit.is_some()).map(|kind| &*kind.name).collect();
    match kinds.as_slice() {
        [] => Refusal::invalid("this source has no `submit` table"),
        _ => Refusal::Invalid(format!("`kind` must be one of: {}", kinds.join(", "))),
    }
}
