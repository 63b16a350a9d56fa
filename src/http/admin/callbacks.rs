//! `/admin/callbacks`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::extract::{Body, Ids, JsonResult, ListQuery, Operator, Params};
use crate::http::input::NoParams;
use crate::http::problem::Problem;
use crate::http::state::HttpState;
use crate::service::filters::{CallbackFilter, Paging};
use crate::service::journal::callbacks::Callbacks;
use crate::txn::Mode;
use crate::view::{CallbackDetails, CallbackView, Page, RerunView};

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new()
        .routes(routes!(list_callbacks))
        .routes(routes!(get_callback))
        .routes(routes!(get_callback_body))
        .routes(routes!(rerun_callbacks))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RerunCallbacks {
    filter: CallbackFilter,
    dry_run: Option<bool>,
    limit: Option<usize>,
    cursor: Option<String>,
}

/// List stored callbacks
#[utoipa::path(
    get, path = "/admin/callbacks", tag = "admin", params(CallbackFilter, Paging),
    responses((status = 200, description = "One page", body = Page<CallbackView>)),
)]
async fn list_callbacks(
    State(callbacks): State<Arc<Callbacks>>,
    _: Operator,
    ListQuery(filter, paging): ListQuery<CallbackFilter>,
) -> JsonResult<Page<CallbackView>> {
    Ok(axum::Json(callbacks.list(filter, paging).await?))
}

/// Read a stored callback, with its headers and body
#[utoipa::path(
    get, path = "/admin/callbacks/{id}", tag = "admin", params(("id" = String, Path)),
    responses((status = 200, description = "The callback", body = CallbackDetails)),
)]
async fn get_callback(
    State(callbacks): State<Arc<Callbacks>>,
    _: Operator,
    Ids(id): Ids<String>,
    _: Params<NoParams>,
) -> JsonResult<CallbackDetails> {
    Ok(axum::Json(callbacks.get(&id).await?))
}

/// Download a callback's stored bytes
#[utoipa::path(
    get, path = "/admin/callbacks/{id}/body", tag = "admin", params(("id" = String, Path)),
    responses((status = 200, description = "The bytes", content_type = "application/octet-stream")),
)]
async fn get_callback_body(
    State(callbacks): State<Arc<Callbacks>>,
    _: Operator,
    Ids(id): Ids<String>,
    _: Params<NoParams>,
) -> Result<impl IntoResponse, Problem> {
    Ok((
        [(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")],
        callbacks.body(&id).await?,
    ))
}

/// Read one page of ignored and unreadable callbacks again, under today's config
#[utoipa::path(
    post, path = "/admin/callbacks/rerun", tag = "admin", request_body = RerunCallbacks,
    responses((status = 200, description = "What came of each, or would", body = Page<RerunView>)),
)]
async fn rerun_callbacks(
    State(callbacks): State<Arc<Callbacks>>,
    Operator(by): Operator,
    _: Params<NoParams>,
    body: Body<RerunCallbacks>,
) -> JsonResult<Page<RerunView>> {
    let RerunCallbacks { filter, dry_run, limit, cursor } = body.value;
    let mode = Mode::unless_dry_run(dry_run == Some(true));
    Ok(axum::Json(callbacks.rerun(filter, Paging { limit, cursor }, mode, &Default::default(), &by).await?))
}
