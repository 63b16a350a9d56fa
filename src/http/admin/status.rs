//! `/admin/summary` and `/admin/rejections`.

use std::sync::Arc;

use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::extract::{JsonResult, ListQuery, Operator};
use crate::http::state::HttpState;
use crate::service::filters::{Filter, Paging, TimeFilter};
use crate::service::operators::status::Status;
use crate::view::{Page, RejectionView, Summary};

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new().routes(routes!(summary)).routes(routes!(list_rejections))
}

/// Counts, breakers and the store's durability
#[utoipa::path(get, path = "/admin/summary", tag = "admin", responses((status = 200, description = "The summary", body = Summary)))]
async fn summary(State(status): State<Arc<Status>>, _: Operator) -> JsonResult<Summary> {
    Ok(axum::Json(status.summary().await?))
}

/// List this instance's latest refused callbacks
#[utoipa::path(
    get, path = "/admin/rejections", tag = "admin", params(TimeFilter, Paging),
    responses((status = 200, description = "One page", body = Page<RejectionView>)),
)]
async fn list_rejections(
    State(status): State<Arc<Status>>,
    _: Operator,
    ListQuery(filter, paging): ListQuery<TimeFilter, true>,
) -> JsonResult<Page<RejectionView>> {
    Ok(axum::Json(status.rejections(filter.window(), paging)?))
}
