//! `/admin/clients`.

use std::sync::Arc;

use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::extract::{Body, Ids, JsonResult, Operator, Params};
use crate::http::input::NoParams;
use crate::http::state::HttpState;
use crate::service::outbox::pauses::Pauses;
use crate::view::PauseView;

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new().routes(routes!(pause_client)).routes(routes!(resume_client))
}

/// Hold back a client's deliveries on all instances
#[utoipa::path(
    post, path = "/admin/clients/{name}/pause", tag = "admin", params(("name" = String, Path)),
    responses((status = 200, description = "No further attempt begins", body = PauseView)),
)]
async fn pause_client(
    State(pauses): State<Arc<Pauses>>,
    Operator(by): Operator,
    Ids(name): Ids<String>,
    _: Params<NoParams>,
    _: Body<NoParams>,
) -> JsonResult<PauseView> {
    Ok(axum::Json(pauses.pause(&name, &by).await?))
}

/// Let a client's deliveries go on
#[utoipa::path(
    post, path = "/admin/clients/{name}/resume", tag = "admin", params(("name" = String, Path)),
    responses((status = 200, description = "It is not paused", body = PauseView)),
)]
async fn resume_client(
    State(pauses): State<Arc<Pauses>>,
    Operator(by): Operator,
    Ids(name): Ids<String>,
    _: Params<NoParams>,
    _: Body<NoParams>,
) -> JsonResult<PauseView> {
    Ok(axum::Json(pauses.resume(&name, &by).await?))
}
