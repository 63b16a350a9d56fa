//! `/admin`: conflicts, tasks and notifications, for operators.

mod input;

use std::time::Duration;

use axum::Json as Answer;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::input::{ConflictQuery, PageQuery};
use self::input::{NotificationQuery, Resolve, ResolveMany, RetryAll, Set, TaskQuery};
use super::Shared;
use super::client::TaskPath;
use super::extract::{Body, Ids, Operator, Params};
use super::problem::Problem;
use crate::engine::view::{BulkView, ConflictView, NotificationView, Page, Summary, TaskView};
use crate::telemetry::Rejection;

type Reply<T> = Result<Answer<T>, Problem>;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(summary))
        .routes(routes!(list_conflicts))
        .routes(routes!(get_conflict))
        .routes(routes!(resolve_conflict))
        .routes(routes!(resolve_conflicts))
        .routes(routes!(list_tasks))
        .routes(routes!(get_any_task))
        .routes(routes!(set_task))
        .routes(routes!(list_notifications))
        .routes(routes!(retry_notification))
        .routes(routes!(retry_notifications))
        .routes(routes!(discard_notification))
        .routes(routes!(list_rejections))
}

#[derive(Serialize, ToSchema)]
struct Retried {
    retried: u64,
}

/// Counts, breakers and the store's durability
#[utoipa::path(get, path = "/admin/summary", tag = "admin", responses((status = 200, description = "The summary", body = Summary)))]
async fn summary(State(service): State<Shared>, _: Operator) -> Reply<Summary> {
    Ok(Answer(service.engine.summary().await?))
}

/// List conflicts
#[utoipa::path(
    get, path = "/admin/conflicts", tag = "admin", params(ConflictQuery, PageQuery),
    responses((status = 200, description = "One page", body = Page<ConflictView>)),
)]
async fn list_conflicts(
    State(service): State<Shared>,
    _: Operator,
    Params(filter): Params<ConflictQuery>,
    Params(page): Params<PageQuery>,
) -> Reply<Page<ConflictView>> {
    Ok(Answer(service.engine.conflicts(filter.into(), page.into()).await?))
}

/// Read a conflict
#[utoipa::path(
    get, path = "/admin/conflicts/{id}", tag = "admin", params(("id" = String, Path)),
    responses((status = 200, description = "The conflict", body = ConflictView)),
)]
async fn get_conflict(
    State(service): State<Shared>,
    _: Operator,
    Ids(id): Ids<String>,
) -> Reply<ConflictView> {
    Ok(Answer(service.engine.conflict(&id).await?))
}

/// Resolve a conflict
#[utoipa::path(
    post, path = "/admin/conflicts/{id}/resolve", tag = "admin", params(("id" = String, Path)), request_body = Resolve,
    responses((status = 200, description = "The conflict, resolved", body = ConflictView)),
)]
async fn resolve_conflict(
    State(service): State<Shared>,
    Operator(by): Operator,
    Ids(id): Ids<String>,
    body: Body<Resolve>,
) -> Reply<ConflictView> {
    Ok(Answer(service.engine.resolve(&id, body.value.by(by)).await?))
}

/// Resolve one page of the conflicts that match a filter
#[utoipa::path(
    post, path = "/admin/conflicts/resolve", tag = "admin", request_body = ResolveMany,
    responses((status = 200, description = "What was done, or would be", body = BulkView)),
)]
async fn resolve_conflicts(
    State(service): State<Shared>,
    Operator(by): Operator,
    body: Body<ResolveMany>,
) -> Reply<BulkView> {
    let (bulk, order) = body.value.by(by);
    Ok(Answer(service.engine.resolve_many(bulk, order).await?))
}

/// List tasks
#[utoipa::path(
    get, path = "/admin/tasks", tag = "admin", params(TaskQuery, PageQuery),
    responses((status = 200, description = "One page", body = Page<TaskView>)),
)]
async fn list_tasks(
    State(service): State<Shared>,
    _: Operator,
    Params(filter): Params<TaskQuery>,
    Params(page): Params<PageQuery>,
) -> Reply<Page<TaskView>> {
    Ok(Answer(service.engine.tasks(filter.into(), page.into()).await?))
}

/// Read any client's task
#[utoipa::path(
    get, path = "/admin/tasks/{source}/{taskId}", tag = "admin", params(TaskPath),
    responses((status = 200, description = "The task", body = TaskView)),
)]
async fn get_any_task(
    State(service): State<Shared>,
    _: Operator,
    Ids(path): Ids<TaskPath>,
) -> Reply<TaskView> {
    Ok(Answer(service.engine.task(None, &path.source, &path.task_id, Duration::ZERO).await?))
}

/// Settle an open task, or undo a wrong decision
#[utoipa::path(
    post, path = "/admin/tasks/{source}/{taskId}/set", tag = "admin", params(TaskPath), request_body = Set,
    responses((status = 200, description = "The task", body = TaskView)),
)]
async fn set_task(
    State(service): State<Shared>,
    Operator(by): Operator,
    Ids(path): Ids<TaskPath>,
    body: Body<Set>,
) -> Reply<TaskView> {
    Ok(Answer(service.engine.set(&path.source, &path.task_id, body.value.by(by)).await?))
}

/// List pending or dead notifications
#[utoipa::path(
    get, path = "/admin/notifications", tag = "admin", params(NotificationQuery, PageQuery),
    responses((status = 200, description = "One page", body = Page<NotificationView>)),
)]
async fn list_notifications(
    State(service): State<Shared>,
    _: Operator,
    Params(filter): Params<NotificationQuery>,
    Params(page): Params<PageQuery>,
) -> Reply<Page<NotificationView>> {
    Ok(Answer(service.engine.notifications(filter.into(), page.into()).await?))
}

/// Retry a notification now
#[utoipa::path(
    post, path = "/admin/notifications/{id}/retry", tag = "admin", params(("id" = String, Path)),
    responses((status = 200, description = "The notification, pending", body = NotificationView)),
)]
async fn retry_notification(
    State(service): State<Shared>,
    _: Operator,
    Ids(id): Ids<String>,
) -> Reply<NotificationView> {
    Ok(Answer(service.engine.retry_notification(&id).await?))
}

/// Retry all dead notifications
#[utoipa::path(
    post, path = "/admin/notifications/retry", tag = "admin", params(RetryAll), request_body = Option<RetryAll>,
    responses((status = 200, description = "How many are pending again", body = Retried)),
)]
async fn retry_notifications(
    State(service): State<Shared>,
    _: Operator,
    Params(query): Params<RetryAll>,
    body: Body<RetryAll>,
) -> Reply<Retried> {
    Ok(Answer(Retried { retried: service.engine.retry_dead(body.value.client.or(query.client)).await? }))
}

/// Discard a dead notification
#[utoipa::path(
    delete, path = "/admin/notifications/{id}", tag = "admin", params(("id" = String, Path)),
    responses((status = 204, description = "It is gone")),
)]
async fn discard_notification(
    State(service): State<Shared>,
    Operator(by): Operator,
    Ids(id): Ids<String>,
) -> Result<StatusCode, Problem> {
    service.engine.discard_notification(&id, &by).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List this instance's latest refused callbacks
#[utoipa::path(
    get, path = "/admin/rejections", tag = "admin", params(PageQuery),
    responses((status = 200, description = "One page", body = Page<Rejection>)),
)]
async fn list_rejections(
    State(service): State<Shared>,
    _: Operator,
    Params(page): Params<PageQuery>,
) -> Reply<Page<Rejection>> {
    Ok(Answer(service.engine.rejections(page.into())?))
}
