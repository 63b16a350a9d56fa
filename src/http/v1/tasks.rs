//! `/v1/tasks`.

use crate::http::cancel::{CancelResponse, cancel_response};
use crate::provider::event_time;
use crate::service::tasks::tracking::Report;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use tracing::info;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::trace::CallerTrace;
use crate::domain::task::Created;
use crate::domain::{Deadline, Named};
use crate::env::Env;
use crate::http::extract::{Body, Caller, Ids, JsonResult, ListQuery, Params};
use crate::http::input::{self, TaskPath, Wait};
use crate::http::problem::Problem;
use crate::http::state::HttpState;
use crate::json::Json;
use crate::service::filters::{OwnTaskFilter, Paging};
use crate::service::journal::search::Search;
use crate::service::tasks::options::TaskOptions;
use crate::service::tasks::tracking::Tasks;
use crate::telemetry::SpanName;
use crate::view::{Ack, Id, Page, TaskView, id};

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new()
        .routes(routes!(list_own_tasks))
        .routes(routes!(register_task, get_task, untrack_task))
        .routes(routes!(observe_task))
        .routes(routes!(cancel_task))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Registration {
    #[serde(default, deserialize_with = "id")]
    #[schema(value_type = Option<Id>)]
    owner: Option<String>,
    #[serde(default, deserialize_with = "id")]
    #[schema(value_type = Option<Id>)]
    request_id: Option<String>,
    /// Your own id, such as an order number. It need not be unique.
    #[serde(default, deserialize_with = "id")]
    #[schema(value_type = Option<Id>)]
    reference: Option<String>,
    kind: Option<String>,
    metadata: Option<Json>,
    /// What a success has to show: JSON pointers into the result, each with a value, or with `min` and `max`.
    expect: Option<Json>,

    /// A duration, such as `2h`, or `never`.
    #[serde(default, deserialize_with = "input::deadline")]
    #[schema(value_type = Option<String>)]
    deadline: Option<Deadline>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Observation {
    /// One of the source's words, or a state's name.
    status: String,
    result: Option<Json>,
    error: Option<Json>,
    /// The provider's time of this state: RFC 3339, or Unix seconds or milliseconds. Any other value counts as none.
    occurred_at: Option<Json>,
}

/// List your own tasks
#[utoipa::path(
    get, path = "/v1/tasks", tag = "tasks", params(OwnTaskFilter, Paging),
    responses((status = 200, description = "One page", body = Page<TaskView>)),
)]
async fn list_own_tasks(
    State(search): State<Arc<Search>>,
    Caller(client): Caller,
    ListQuery(filter, paging): ListQuery<OwnTaskFilter>,
) -> JsonResult<Page<TaskView>> {
    Ok(axum::Json(search.own_tasks(&client, filter, paging).await?))
}

/// Register a task
#[utoipa::path(
    put, path = "/v1/tasks/{source}/{taskId}", tag = "tasks", params(TaskPath), request_body = Option<Registration>,
    responses((status = 201, description = "Registered", body = TaskView), (status = 200, description = "Registered before", body = TaskView)),
)]
async fn register_task(
    State(env): State<Arc<Env>>,
    State(tasks): State<Arc<Tasks>>,
    Caller(client): Caller,
    Ids(path): Ids<TaskPath>,
    headers: HeaderMap,
    body: Body<Registration>,
) -> Result<(StatusCode, axum::Json<TaskView>), Problem> {
    let Registration { owner, request_id, reference, kind, metadata, deadline, expect } = body.value;
    let trace = CallerTrace::begin(&env, SpanName::Register, &headers);
    let options = TaskOptions {
        owner,
        request_id: request_id.map(Into::into),
        reference,
        kind,
        metadata,
        deadline,
        expect,
        trace: trace.context(),
    };
    let registered = tasks.register(&client, &path.source, &path.task_id, options).await;
    trace.end(&registered, &[("source", Some(&path.source)), ("task_id", Some(&path.task_id))]);
    let (created, task) = registered?;
    let new = created == Created::Now;
    info!(
        source = task.source,
        task_id = task.task_id,
        client = task.client,
        state = task.state.name(),
        new,
        "registration"
    );
    Ok((if new { StatusCode::CREATED } else { StatusCode::OK }, axum::Json(task)))
}

/// Read a task, or wait for it to settle
#[utoipa::path(
    get, path = "/v1/tasks/{source}/{taskId}", tag = "tasks", params(TaskPath, Wait),
    responses((status = 200, description = "The task", body = TaskView)),
)]
async fn get_task(
    State(tasks): State<Arc<Tasks>>,
    Caller(client): Caller,
    Ids(path): Ids<TaskPath>,
    Params(wait): Params<Wait>,
) -> JsonResult<TaskView> {
    Ok(axum::Json(tasks.get(Some(&client), &path.source, &path.task_id, wait.duration()).await?))
}

/// Stop tracking an open task
#[utoipa::path(
    delete, path = "/v1/tasks/{source}/{taskId}", tag = "tasks", params(TaskPath),
    responses((status = 204, description = "No more queries, and no deadline")),
)]
async fn untrack_task(
    State(tasks): State<Arc<Tasks>>,
    Caller(client): Caller,
    Ids(path): Ids<TaskPath>,
) -> Result<StatusCode, Problem> {
    tasks.untrack(&client, &path.source, &path.task_id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Ask the provider to stop a task
///
/// This never settles the task. A query or a callback does, and the task may have succeeded meanwhile.
#[utoipa::path(
    post, path = "/v1/tasks/{source}/{taskId}/cancel", tag = "tasks", params(TaskPath),
    responses((status = 202, description = "The wish is stored", body = TaskView), (status = 200, description = "It is canceled already", body = TaskView)),
)]
async fn cancel_task(
    State(tasks): State<Arc<Tasks>>,
    Caller(client): Caller,
    Ids(path): Ids<TaskPath>,
) -> Result<CancelResponse, Problem> {
    Ok(cancel_response(tasks.cancel(Some(&client), &client.name, &path.source, &path.task_id).await?))
}

/// Report what your own query found
#[utoipa::path(
    post, path = "/v1/tasks/{source}/{taskId}/observations", tag = "tasks", params(TaskPath), request_body = Observation,
    responses((status = 200, description = "What the rules made of it", body = Ack)),
)]
async fn observe_task(
    State(tasks): State<Arc<Tasks>>,
    Caller(client): Caller,
    Ids(path): Ids<TaskPath>,
    body: Body<Observation>,
) -> JsonResult<Ack> {
    let Observation { status, result, error, occurred_at } = body.value;
    let occurred_at = occurred_at.and_then(|json| event_time(json.document().root()));
    let ack = tasks
        .report(&client, &path.source, &path.task_id, Report { status, result, error, occurred_at })
        .await?;
    info!(
        source = &*path.source,
        task_id = ack.task_id.as_deref(),
        outcome = ack.outcome.name(),
        conflict_id = ack.conflict_id,
        "observation"
    );
    Ok(axum::Json(ack))
}
