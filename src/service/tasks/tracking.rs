//! What clients and operators do with a task by its id.

use crate::txn::SourceLookup;
use std::sync::Arc;
use std::time::Duration;

use derive_new::new;

use super::options::{TaskOptions, json_size, notice_of, validate_command};
use crate::config::Client;
use crate::domain::Time;
use crate::domain::task::{Created, Task};
use crate::domain::{Named, Record, Refusal, ResolveCommand, SourceName, TaskId, WithBlobs};
use crate::json::Json;
use crate::provider::{Source, Values};
use crate::schema::keys;
use crate::service::calls::claims::Claims;
use crate::service::records::Records;
use crate::service::waiters::Waiters;
use crate::txn::{Error, LoadedRecord, Result, Update, WhenFull};
use crate::view::{Ack, TaskView, ids};

/// What a client found with a query of its own.
pub struct Report {
    pub status: String,
    pub result: Option<Json>,
    pub error: Option<Json>,
    pub occurred_at: Option<Time>,
}

#[derive(new)]
pub struct Tasks {
    records: Arc<Records>,
    waiters: Arc<Waiters>,
    claims: Arc<Claims>,
}

impl Tasks {
    pub async fn register(
        &self,
        client: &Client,
        source: &SourceName,
        task_id: &TaskId,
        options: TaskOptions,
    ) -> Result<(Created, TaskView)> {
        let WithBlobs { value: registration, blobs } =
            options.into_registration(&self.records, client, source, Some(task_id)).await?;
        let update = Update::new(keys::task(source, task_id), WhenFull::Refuse)
            .belonging_to(source, Some(task_id))
            .with_blobs(self.records.storage.pack(blobs).await);
        let (created, record) =
            self.records.update(update, move |record, cx| record.register(&registration, cx)).await?;
        if self.records.config().policy(source).is_submitted_to() {
            Box::pin(self.claims.bind_by_registration(&record.record)).await?;
        }
        Ok((created, self.view(&record).await?))
    }

    pub async fn untrack(&self, client: &Client, source: &SourceName, task_id: &TaskId) -> Result<()> {
        let client = client.authorize(source)?.client;
        self.records
            .update(Update::new(keys::task(source, task_id), WhenFull::Allow), move |record, cx| {
                record.untrack(&client, cx)
            })
            .await?;
        Ok(())
    }

    /// Stores the wish of a client, or with `None` that of the operator `by`, that the provider stop a task.
    pub async fn cancel(
        &self,
        client: Option<&Client>,
        by: &str,
        source: &SourceName,
        task_id: &TaskId,
    ) -> Result<TaskView> {
        let client = client.map(|client| client.authorize(source)).transpose()?.map(|grant| grant.client);
        let (update, name) = (Update::new(keys::task(source, task_id), WhenFull::Refuse), by.to_owned());
        let (_, record) = self
            .records
            .update(update, move |record, cx| record.request_cancel(client.as_ref(), &name, cx))
            .await?;
        tracing::info!(source = &**source, task_id = &**task_id, by, "cancel requested");
        self.view(&record).await
    }

    /// A task of `client`, or of anyone, once it has settled or `wait` is over.
    pub async fn get(
        &self,
        client: Option<&Client>,
        source: &SourceName,
        task_id: &TaskId,
        wait: Duration,
    ) -> Result<TaskView> {
        let client = client.map(|client| client.authorize(source)).transpose()?.map(|grant| grant.client);
        let key = keys::task(source, task_id);
        let is_over = |record: &Record| record.visible_task(client.as_ref()).map(Task::ends_wait);
        match self.view(&self.waiters.wait_for(key, wait, is_over).await?).await {
            // Progress can replace a large value between the two reads.
            Err(Error::Changed) => {
                self.view(&self.waiters.wait_for(key, Duration::ZERO, is_over).await?).await
            }
            view => view,
        }
    }

    /// Applies what a client found with a query of its own.
    pub async fn report(
        &self,
        client: &Client,
        source: &SourceName,
        task_id: &TaskId,
        Report { status, result, error, occurred_at }: Report,
    ) -> Result<Ack> {
        let client = client.authorize(source)?.client;
        let key = keys::task(source, task_id);
        let source = self.records.sources.get(source).await?;
        let kind = self
            .records
            .storage
            .load_or_empty(key)
            .await?
            .record
            .visible_task(Some(&client))?
            .registration
            .kind
            .clone();
        let size = json_size([&result, &error]);
        let read = self
            .records
            .env
            .compute(size, move || {
                source.read_report(kind.as_deref(), status, result.as_ref(), error.as_ref())
            })
            .await;
        let WithBlobs { value: mut observation, blobs } = read.ok_or_else(|| {
            Refusal::invalid("`status` is neither a state's name nor one of the source's words")
        })?;

        observation.timing.occurred_at = occurred_at;
        let update = Update::new(key, WhenFull::Refuse).with_blobs(self.records.storage.pack(blobs).await);
        let (applied, loaded) =
            self.records.update(update, move |record, cx| record.report(&client, &observation, cx)).await?;
        Ok(Ack {
            outcome: applied.outcome,
            event_id: None,
            task_id: Some(task_id.clone()),
            state: loaded.record.task().and_then(Task::visible_state),
            conflict_id: applied.conflict.map(|id| ids::conflict(key, id)),
        })
    }

    /// Carries out an operator's `set`, without a conflict.
    pub async fn set(
        &self,
        source: &SourceName,
        task_id: &TaskId,
        command: ResolveCommand,
    ) -> Result<TaskView> {
        let key = keys::task(source, task_id);
        let by = command.by.clone();
        let decision =
            validate_command(&self.records, command, &self.records.storage.load_or_empty(key).await?.record)
                .await?;
        let update =
            Update::new(key, WhenFull::Allow).with_blobs(self.records.storage.pack(decision.blobs()).await);
        let (result, record) =
            self.records.update(update, move |record, cx| record.set_outcome(&decision, cx)).await?;
        let task = self.view(&record).await?;
        tracing::info!(
            source = task.source,
            task_id = task.task_id,
            by,
            state = task.state.name(),
            "task set"
        );
        Ok(TaskView { notice: notice_of(result), ..task })
    }

    pub async fn view(&self, loaded: &Arc<LoadedRecord>) -> Result<TaskView> {
        let snapshot = loaded.record.task().and_then(Task::snapshot).ok_or(Refusal::NotFound("task"))?;
        let source = self.records.sources.find(loaded.record.source());
        let view = self.records.storage.render(
            loaded,
            snapshot.payloads(),
            move |LoadedRecord { key, record, .. }, contents| {
                let history = record.task().map_or(&[][..], |task| &task.history.entries);
                let view = TaskView::new(*key, record, snapshot, contents)?.with_history(history);
                let is_cancelable =
                    |source: &Arc<Source>| source.mapping(view.kind.as_deref()).cancel.is_some();
                let can_be_cancelled =
                    view.revision == 0 && view.cancel.is_none() && source.as_ref().is_some_and(is_cancelable);
                Ok(TaskView {
                    notice: source.and_then(|source| why_not_queried(&source, &view)),
                    can_be_cancelled,
                    ..view
                })
            },
        );
        view.await
    }
}

/// Why the source's query cannot be made for a task that has not settled.
fn why_not_queried(source: &Source, task: &TaskView) -> Option<String> {
    let query = source.mapping(task.kind.as_deref()).query.as_ref().filter(|_| task.revision == 0)?;
    let values = Values {
        task_id: Some(&task.task_id),
        request_id: task.request_id.as_deref(),
        owner: task.owner.as_deref(),
        metadata: task.metadata.as_ref(),
        window: None,
    };
    let why = query.endpoint.call(values).err()?;
    Some(format!("This task cannot be queried, so it is never polled: {why}."))
}
