//! `/admin/tasks`.

use crate::domain::Seen;
use crate::http::cancel::{CancelResponse, cancel_response};
use crate::http::input;
use crate::http::problem::Problem;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::domain::record::EraseCommand;
use crate::domain::{self, Action, ResolveCommand};
use crate::http::extract::{Body, Ids, JsonResult, ListQuery, Operator, Params};
use crate::http::input::{NoParams, TaskPath};
use crate::http::state::HttpState;
use crate::json::Json;
use crate::service::calls::requests::Requests;
use crate::service::filters::{Filter, Paging, TaskFilter, TimeFilter};
use crate::service::journal::histories::Histories;
use crate::service::journal::search::Search;
use crate::service::tasks::tracking::Tasks;
use crate::view::RequestView;
use crate::view::{ErasedView, Page, TaskView, Timeline};

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new()
        .routes(routes!(list_tasks))
        .routes(routes!(get_any_task))
        .routes(routes!(get_timeline))
        .routes(routes!(set_task))
        .routes(routes!(erase_task))
        .routes(routes!(erase_request))
        .routes(routes!(cancel_any_task))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Set {
    state: domain::State,
    /// Left out, the task keeps its result if its state stays the same. `null` removes the result.
    #[serde(default, deserialize_with = "input::given")]
    result: Option<Json>,
    #[serde(default, deserialize_with = "input::given")]
    error: Option<Json>,
    /// Keep the task's result even under another state.
    keep_result: Option<bool>,
    /// The task's revision that the decision is based on; 0 for an open task.
    revision: Option<u32>,
    /// The `etag` that the decision is based on.
    etag: Option<String>,

    note: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Erase {
    note: Option<String>,
    /// Discard undelivered notifications and close open conflicts, in place of answering `in_use`.
    force: Option<bool>,
}

/// List or find tasks
#[utoipa::path(
    get, path = "/admin/tasks", tag = "admin", params(TaskFilter, Paging),
    responses((status = 200, description = "One page", body = Page<TaskView>)),
)]
async fn list_tasks(
    State(search): State<Arc<Search>>,
    _: Operator,
    ListQuery(filter, paging): ListQuery<TaskFilter, true>,
) -> JsonResult<Page<TaskView>> {
    Ok(axum::Json(search.tasks(filter, paging).await?))
}

/// Read any client's task
#[utoipa::path(
    get, path = "/admin/tasks/{source}/{taskId}", tag = "admin", params(TaskPath),
    responses((status = 200, description = "The task", body = TaskView)),
)]
async fn get_any_task(
    State(tasks): State<Arc<Tasks>>,
    _: Operator,
    Ids(path): Ids<TaskPath>,
) -> JsonResult<TaskView> {
    Ok(axum::Json(tasks.get(None, &path.source, &path.task_id, Duration::ZERO).await?))
}

/// Read what happened to a task
#[utoipa::path(
    get, path = "/admin/tasks/{source}/{taskId}/timeline", tag = "admin", params(TaskPath, TimeFilter, Paging),
    responses((status = 200, description = "One page", body = Timeline)),
)]
async fn get_timeline(
    State(histories): State<Arc<Histories>>,
    _: Operator,
    Ids(path): Ids<TaskPath>,
    ListQuery(filter, paging): ListQuery<TimeFilter>,
) -> JsonResult<Timeline> {
    Ok(axum::Json(histories.timeline(&path.source, &path.task_id, filter.window(), paging).await?))
}

/// Settle an open task, or undo a wrong decision
#[utoipa::path(
    post, path = "/admin/tasks/{source}/{taskId}/set", tag = "admin", params(TaskPath), request_body = Set,
    responses((status = 200, description = "The task", body = TaskView)),
)]
async fn set_task(
    State(tasks): State<Arc<Tasks>>,
    Operator(by): Operator,
    Ids(path): Ids<TaskPath>,
    body: Body<Set>,
) -> JsonResult<TaskView> {
    let Set { state, result, error, keep_result, revision, etag, note } = body.value;
    let command = ResolveCommand {
        state: Some(state),
        result,
        error,
        keeps_result: keep_result == Some(true),
        seen: Seen { revision, etag },
        note,
        ..ResolveCommand::new(Action::Set, by)
    };
    Ok(axum::Json(tasks.set(&path.source, &path.task_id, command).await?))
}

/// Ask the provider to stop any client's task
#[utoipa::path(
    post, path = "/admin/tasks/{source}/{taskId}/cancel", tag = "admin", params(TaskPath),
    responses((status = 202, description = "The wish is stored", body = TaskView), (status = 200, description = "It is canceled already", body = TaskView)),
)]
async fn cancel_any_task(
    State(tasks): State<Arc<Tasks>>,
    Operator(by): Operator,
    Ids(path): Ids<TaskPath>,
) -> Result<CancelResponse, Problem> {
    Ok(cancel_response(tasks.cancel(None, &by, &path.source, &path.task_id).await?))
}

/// Remove all content that belongs to a task
#[utoipa::path(
    post, path = "/admin/tasks/{source}/{taskId}/erase", tag = "admin", params(TaskPath), request_body = Option<Erase>,
    responses((status = 200, description = "It has been erased", body = ErasedView)),
)]
async fn erase_task(
    State(histories): State<Arc<Histories>>,
    Operator(by): Operator,
    Ids(path): Ids<TaskPath>,
    _: Params<NoParams>,
    body: Body<Erase>,
) -> JsonResult<ErasedView> {
    let Erase { note, force } = body.value;
    Ok(axum::Json(
        histories
            .erase(&path.source, &path.task_id, EraseCommand { by, note, force: force.unwrap_or_default() })
            .await?,
    ))
}

/// Remove all content of a request that has no task
#[utoipa::path(
    post, path = "/admin/requests/{source}/{requestId}/erase", tag = "admin",
    params(("source" = String, Path), ("requestId" = String, Path)), request_body = Option<Erase>,
    responses((status = 200, description = "It has been erased", body = RequestView)),
)]
async fn erase_request(
    State(requests): State<Arc<Requests>>,
    Operator(by): Operator,
    Ids((source, id)): Ids<(String, String)>,
    _: Params<NoParams>,
    body: Body<Erase>,
) -> JsonResult<RequestView> {
    let command = EraseCommand { by, note: body.value.note, force: body.value.force.unwrap_or_default() };
    Ok(axum::Json(requests.erase(&source.into(), &id.into(), command).await?))
}
