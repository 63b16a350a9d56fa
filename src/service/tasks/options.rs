//! Checks what clients and operators send about a task, before any record is changed.

use crate::config::Client;
use crate::domain::Expectation;
use crate::domain::registration::Registration;
use crate::domain::task::SetResult;
use crate::domain::{
    Blob, Deadline, Decision, Record, Refusal, RequestId, ResolveCommand, SourceName, Task, TaskId,
    TraceContext, WithBlobs,
};
use crate::env::Env;
use crate::json::Json;
use crate::service::records::Records;
use crate::txn::Result;

const CONFIRMED_NOTICE: &str = "The task had this outcome already, so nobody was notified. It is now an operator's \
    outcome: the source's `allow` no longer moves it, and a different one from the provider opens a conflict.";

/// What a client may say about a task, when it registers or submits it.
#[derive(Default)]
pub struct TaskOptions {
    pub owner: Option<String>,
    pub request_id: Option<RequestId>,
    pub reference: Option<String>,
    pub kind: Option<String>,
    pub metadata: Option<Json>,
    pub deadline: Option<Deadline>,
    pub expect: Option<Json>,
    pub trace: Option<Box<TraceContext>>,
}

impl TaskOptions {
    /// Checks the options against what the client may do on the source. A submission has no `task_id` yet.
    pub async fn into_registration(
        self,
        records: &Records,
        client: &Client,
        source: &SourceName,
        task_id: Option<&TaskId>,
    ) -> Result<WithBlobs<Registration>> {
        let Self { owner, request_id, reference, kind, metadata, deadline, expect, trace } = self;
        let grant = client.authorize(source)?;
        let source = records.sources.get(source).await?;
        let expect = records
            .env
            .compute(json_size([&expect]), move || expect.as_ref().map_or(Ok(None), Expectation::new))
            .await?;
        let blob = blob_of(&records.env, metadata).await;
        let metadata = blob.as_ref().map(Blob::whole);
        let asked = Registration {
            owner,
            request_id,
            reference,
            kind,
            metadata,
            deadline,
            expect,
            trace,
            ..Registration::default()
        };
        Ok(WithBlobs {
            value: asked.validate(grant, task_id, &source.policy)?,
            blobs: blob.into_iter().collect(),
        })
    }
}

/// Checks an operator's command against the config of the record that it is about.
pub async fn validate_command(
    records: &Records,
    command: ResolveCommand,
    record: &Record,
) -> Result<Decision, Refusal> {
    let (config, source) = (records.config(), record.source().clone());
    let compare = config.policy(&source).rules(record.task().and_then(Task::kind)).compare.clone();
    let size = json_size([&command.result, &command.error]);
    let validate =
        move || command.validate(&compare, |client| config.clients.get(client)?.authorize(&source).ok());
    records.env.compute(size, validate).await
}

pub async fn blob_of(env: &Env, json: Option<Json>) -> Option<Blob> {
    env.compute(json_size([&json]), move || json.map(|json| Blob::new(json.text().to_owned()))).await
}

pub fn json_size<const N: usize>(values: [&Option<Json>; N]) -> usize {
    values.into_iter().flatten().map(|json| json.text().len()).sum()
}

/// What an operator may not expect of a `set`.
pub fn notice_of(result: SetResult) -> Option<String> {
    (result == SetResult::Confirmed).then(|| CONFIRMED_NOTICE.into())
}
