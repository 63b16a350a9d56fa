//! `/v1/sources`: for a platform that makes a source for each of its customers.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::domain::task::Created;
use crate::http::extract::{Body, Caller, Ids, JsonResult, ListQuery, Params};
use crate::http::input::NoParams;
use crate::http::problem::Problem;
use crate::http::state::HttpState;
use crate::json::Json;
use crate::service::filters::{Paging, SourceFilter};
use crate::service::sources::manage::SourceManager;
use crate::view::{Page, SourceView};

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new().routes(routes!(list_own_sources)).routes(routes!(
        put_source,
        get_own_source,
        delete_source
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSource {
    /// A string for each `{ value = "NAME" }` of the template. In a list of secrets or keys, a list will do too.
    values: Json,
}

/// List the sources of the templates that you manage
#[utoipa::path(
    get, path = "/v1/sources", tag = "sources", params(SourceFilter, Paging),
    responses((status = 200, description = "One page, in the order of their names", body = Page<SourceView>)),
)]
async fn list_own_sources(
    State(sources): State<Arc<SourceManager>>,
    Caller(client): Caller,
    ListQuery(filter, paging): ListQuery<SourceFilter>,
) -> JsonResult<Page<SourceView>> {
    Ok(axum::Json(sources.list(Some(&client), filter, paging).await?))
}

/// Make a source from a template, or replace its values
#[utoipa::path(
    put, path = "/v1/sources/{source}", tag = "sources", params(("source" = String, Path)), request_body = NewSource,
    responses((status = 201, description = "Made", body = SourceView), (status = 200, description = "Replaced", body = SourceView)),
)]
async fn put_source(
    State(sources): State<Arc<SourceManager>>,
    Caller(client): Caller,
    Ids(name): Ids<String>,
    _: Params<NoParams>,
    body: Body<NewSource>,
) -> Result<(StatusCode, axum::Json<SourceView>), Problem> {
    let (created, source) = sources.put(&client, &name.into(), body.value.values).await?;
    Ok((if created == Created::Now { StatusCode::CREATED } else { StatusCode::OK }, axum::Json(source)))
}

/// Read a source, without its values
#[utoipa::path(
    get, path = "/v1/sources/{source}", tag = "sources", params(("source" = String, Path)),
    responses((status = 200, description = "The source", body = SourceView)),
)]
async fn get_own_source(
    State(sources): State<Arc<SourceManager>>,
    Caller(client): Caller,
    Ids(name): Ids<String>,
    _: Params<NoParams>,
) -> JsonResult<SourceView> {
    Ok(axum::Json(sources.get(Some(&client), &name.into()).await?))
}

/// Delete a source's values. Its tasks stay
#[utoipa::path(
    delete, path = "/v1/sources/{source}", tag = "sources", params(("source" = String, Path)),
    responses((status = 204, description = "It is gone, or was not there")),
)]
async fn delete_source(
    State(sources): State<Arc<SourceManager>>,
    Caller(client): Caller,
    Ids(name): Ids<String>,
    _: Params<NoParams>,
) -> Result<StatusCode, Problem> {
    sources.delete(&client, &name.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}
