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
use crate::http::extract::{Body, Ids, JsonResult, Operator, Params};
use crate::http::input::NoParams;
use crate::http::problem::Problem;
use crate::http::state::HttpState;
use crate::service::calls::catch_up::CatchUps;
use crate::view::CatchUpView;

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new().routes(routes!(start_catch_up, get_catch_up, stop_catch_up))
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
