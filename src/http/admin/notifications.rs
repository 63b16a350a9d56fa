//! `/admin/notifications`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::domain::MAX_ID;
use crate::domain::record::Discard;
use crate::http::extract::{Body, Ids, JsonResult, ListQuery, Operator, Params};
use crate::http::input::NoParams;
use crate::http::problem::Problem;
use crate::http::state::HttpState;
use crate::service::filters::{NotificationFilter, Paging};
use crate::service::outbox::notifications::Notifications;
use crate::txn::Mode;
use crate::view::{Id, NotificationView, Page, ReplayedView, id};

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new()
        .routes(routes!(list_notifications))
        .routes(routes!(get_notification, discard_notification))
        .routes(routes!(retry_notification))
        .routes(routes!(retry_notifications))
        .routes(routes!(replay_notifications))
}

#[derive(Deserialize, IntoParams, ToSchema)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct RetryAll {
    /// Only this client's.
    client: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Retried {
    retried: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Force {
    /// Discard it even if it is pending.
    force: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Replay {
    filter: NotificationFilter,
    /// Send each under a new `webhook-id`, for an application that has recorded the old one.
    new_ids: Option<bool>,
    /// Your own name for this replay. The new ids follow from it, so that repeating the call does nothing.
    #[serde(default, deserialize_with = "id")]
    #[schema(value_type = Option<Id>)]
    replay_id: Option<String>,
    dry_run: Option<bool>,
    limit: Option<usize>,
    cursor: Option<String>,
}

/// List notifications
#[utoipa::path(
    get, path = "/admin/notifications", tag = "admin", params(NotificationFilter, Paging),
    responses((status = 200, description = "One page", body = Page<NotificationView>)),
)]
async fn list_notifications(
    State(notifications): State<Arc<Notifications>>,
    _: Operator,
    ListQuery(filter, paging): ListQuery<NotificationFilter, true>,
) -> JsonResult<Page<NotificationView>> {
    Ok(axum::Json(notifications.list(filter, paging).await?))
}

/// Read a notification, with its body
#[utoipa::path(
    get, path = "/admin/notifications/{id}", tag = "admin", params(("id" = String, Path)),
    responses((status = 200, description = "The notification", body = NotificationView)),
)]
async fn get_notification(
    State(notifications): State<Arc<Notifications>>,
    _: Operator,
    Ids(id): Ids<String>,
    _: Params<NoParams>,
) -> JsonResult<NotificationView> {
    Ok(axum::Json(notifications.get(&id).await?))
}

/// Retry a notification now
#[utoipa::path(
    post, path = "/admin/notifications/{id}/retry", tag = "admin", params(("id" = String, Path)),
    responses((status = 200, description = "The notification, pending", body = NotificationView)),
)]
async fn retry_notification(
    State(notifications): State<Arc<Notifications>>,
    Operator(by): Operator,
    Ids(id): Ids<String>,
) -> JsonResult<NotificationView> {
    Ok(axum::Json(notifications.retry(&id, &by).await?))
}

/// Retry all dead notifications
#[utoipa::path(
    post, path = "/admin/notifications/retry", tag = "admin", params(RetryAll), request_body = Option<RetryAll>,
    responses((status = 200, description = "How many are pending again", body = Retried)),
)]
async fn retry_notifications(
    State(notifications): State<Arc<Notifications>>,
    Operator(by): Operator,
    Params(query): Params<RetryAll>,
    body: Body<RetryAll>,
) -> JsonResult<Retried> {
    Ok(axum::Json(Retried {
        retried: notifications.retry_dead(body.value.client.or(query.client), &by).await?,
    }))
}

/// Send one page of notifications again
#[utoipa::path(
    post, path = "/admin/notifications/replay", tag = "admin", request_body = Replay,
    responses((status = 200, description = "What is pending again, or would be", body = Page<ReplayedView>)),
)]
async fn replay_notifications(
    State(notifications): State<Arc<Notifications>>,
    Operator(by): Operator,
    _: Params<NoParams>,
    body: Body<Replay>,
) -> JsonResult<Page<ReplayedView>> {
    let Replay { filter, new_ids, replay_id, dry_run, limit, cursor } = body.value;
    let replay_id = match replay_id {
        _ if new_ids != Some(true) => None,
        Some(replay_id) if (1..=MAX_ID).contains(&replay_id.len()) => Some(replay_id),
        _ => {
            return Err(Problem::invalid(format!(
                "`newIds` needs a `replayId` of your own, 1 to {MAX_ID} bytes long"
            )));
        }
    };
    let mode = Mode::unless_dry_run(dry_run == Some(true));
    Ok(axum::Json(
        notifications
            .replay(
                filter,
                Paging { limit, cursor },
                crate::service::outbox::replay::ReplayOptions { replay_id, unless_replayed_since: None },
                mode,
                &Default::default(),
                &by,
            )
            .await?,
    ))
}

/// Discard a dead notification, or with `force` a pending one
#[utoipa::path(
    delete, path = "/admin/notifications/{id}", tag = "admin", params(("id" = String, Path), Force),
    responses((status = 204, description = "It is gone")),
)]
async fn discard_notification(
    State(notifications): State<Arc<Notifications>>,
    Operator(by): Operator,
    Ids(id): Ids<String>,
    Params(Force { force }): Params<Force>,
) -> Result<StatusCode, Problem> {
    notifications
        .discard(&id, if force == Some(true) { Discard::Forced } else { Discard::Safe }, &by)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
