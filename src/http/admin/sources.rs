//! `/admin/sources`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::domain::Time;
use crate::domain::catch_up::RunRequest;
use crate::http::extract::{Body, Ids, JsonResult, ListQuery, Operator, Params};
use crate::http::input::NoParams;
use crate::http::problem::Problem;
use crate::http::state::HttpState;
use crate::service::calls::catch_up::CatchUps;
use crate::service::filters::{Paging, SourceFilter};
use crate::service::sources::manage::SourceManager;
use crate::view::{CatchUpView, Page, ReencryptedView, SourceView};

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new()
        .routes(routes!(start_catch_up, get_catch_up, stop_catch_up))
        .routes(routes!(list_sources))
        .routes(routes!(get_source))
        .routes(routes!(reencrypt_sources))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct StartCatchUp {
    /// By default, where the runs so far have ended, or about an hour ago.
    since: Option<Time>,
    /// By default, now.
    until: Option<Time>,
    dry_run: Option<bool>,
}

/// Read the provider's own list of events, for callbacks that never came
#[utoipa::path(
    post, path = "/admin/sources/{source}/catch-up", tag = "admin", params(("source" = String, Path)), request_body = StartCatchUp,
    responses((status = 202, description = "The run has begun", body = CatchUpView)),
)]
async fn start_catch_up(
    State(catch_ups): State<Arc<CatchUps>>,
    Operator(by): Operator,
    Ids(source): Ids<String>,
    _: Params<NoParams>,
    body: Body<StartCatchUp>,
) -> Result<(StatusCode, axum::Json<CatchUpView>), Problem> {
    let StartCatchUp { since, until, dry_run } = body.value;
    let request = RunRequest { since, until, is_dry: dry_run == Some(true), by: Some(by) };
    Ok((StatusCode::ACCEPTED, axum::Json(catch_ups.start(&source.into(), request).await?)))
}

/// Read a source's latest catch-up
#[utoipa::path(
    get, path = "/admin/sources/{source}/catch-up", tag = "admin", params(("source" = String, Path)),
    responses((status = 200, description = "The run", body = CatchUpView)),
)]
async fn get_catch_up(
    State(catch_ups): State<Arc<CatchUps>>,
    _: Operator,
    Ids(source): Ids<String>,
    _: Params<NoParams>,
) -> JsonResult<CatchUpView> {
    Ok(axum::Json(catch_ups.latest(&source.into()).await?))
}

/// Stop a source's catch-up
#[utoipa::path(
    delete, path = "/admin/sources/{source}/catch-up", tag = "admin", params(("source" = String, Path)),
    responses((status = 200, description = "The latest run, which is no longer running", body = CatchUpView)),
)]
async fn stop_catch_up(
    State(catch_ups): State<Arc<CatchUps>>,
    Operator(by): Operator,
    Ids(source): Ids<String>,
    _: Params<NoParams>,
) -> JsonResult<CatchUpView> {
    Ok(axum::Json(catch_ups.stop(&source.into(), &by).await?))
}

/// List the sources that were made from templates
#[utoipa::path(
    get, path = "/admin/sources", tag = "admin", params(SourceFilter, Paging),
    responses((status = 200, description = "One page, in the order of their names", body = Page<SourceView>)),
)]
async fn list_sources(
    State(sources): State<Arc<SourceManager>>,
    _: Operator,
    ListQuery(filter, paging): ListQuery<SourceFilter>,
) -> JsonResult<Page<SourceView>> {
    Ok(axum::Json(sources.list(None, filter, paging).await?))
}

/// Read a source that was made from a template, without its values
#[utoipa::path(
    get, path = "/admin/sources/{source}", tag = "admin", params(("source" = String, Path)),
    responses((status = 200, description = "The source", body = SourceView)),
)]
async fn get_source(
    State(sources): State<Arc<SourceManager>>,
    _: Operator,
    Ids(name): Ids<String>,
    _: Params<NoParams>,
) -> JsonResult<SourceView> {
    Ok(axum::Json(sources.get(None, &name.into()).await?))
}

/// Move the values of all sources to this instance's first encryption key
#[utoipa::path(
    post, path = "/admin/sources/reencrypt", tag = "admin",
    responses((status = 200, description = "What was moved", body = ReencryptedView)),
)]
async fn reencrypt_sources(
    State(sources): State<Arc<SourceManager>>,
    _: Operator,
    _: Params<NoParams>,
) -> JsonResult<ReencryptedView> {
    Ok(axum::Json(sources.reencrypt().await?))
}
