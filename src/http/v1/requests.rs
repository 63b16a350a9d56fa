//! `/v1/requests`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::trace::CallerTrace;
use crate::domain::task::Created;
use crate::domain::{Deadline, RequestId, SourceName};
use crate::env::Env;
use crate::http::extract::{Body, Caller, Ids, JsonResult, Params};
use crate::http::input::{self, Wait};
use crate::http::problem::Problem;
use crate::http::state::HttpState;
use crate::json::Json;
use crate::service::calls::requests::{Requests, Submission};
use crate::service::tasks::options::TaskOptions;
use crate::telemetry::SpanName;
use crate::view::{Id, RequestView, id};

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new()
        .routes(routes!(submit_request, get_request, stop_request))
        .routes(routes!(retry_request))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Path)]
struct RequestPath {
    #[param(value_type = String)]
    #[serde(deserialize_with = "input::from_text")]
    source: SourceName,
    #[param(value_type = String)]
    #[serde(deserialize_with = "input::from_text")]
    request_id: RequestId,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewRequest {
    /// What is sent to the provider.
    params: Option<Json>,
    #[serde(default, deserialize_with = "id")]
    #[schema(value_type = Option<Id>)]
    owner: Option<String>,
    /// Your own id, such as an order number. The task carries it.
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

/// Have a task created, once
#[utoipa::path(
    put, path = "/v1/requests/{source}/{requestId}", tag = "requests", params(RequestPath, Wait), request_body = Option<NewRequest>,
    responses((status = 202, description = "Stored", body = RequestView), (status = 200, description = "Stored before", body = RequestView)),
)]
async fn submit_request(
    State(env): State<Arc<Env>>,
    State(requests): State<Arc<Requests>>,
    Caller(client): Caller,
    Ids(RequestPath { source, request_id }): Ids<RequestPath>,
    Params(wait): Params<Wait>,
    headers: HeaderMap,
    body: Body<NewRequest>,
) -> Result<(StatusCode, axum::Json<RequestView>), Problem> {
    let NewRequest { params, owner, reference, kind, metadata, deadline, expect } = body.value;
    let trace = CallerTrace::begin(&env, SpanName::Submit, &headers);
    let options = TaskOptions {
        owner,
        request_id: None,
        reference,
        kind,
        metadata,
        deadline,
        expect,
        trace: trace.context(),
    };
    let submitted = requests.submit(&client, &source, &request_id, Submission { params, options }).await;
    trace.end(&submitted, &[("source", Some(&source)), ("request_id", Some(&request_id))]);
    // The body has been stored, so a long wait must not keep its memory from other callers.
    drop(body.ticket);
    let (created, mut request) = submitted?;
    if !wait.duration().is_zero() {
        request = requests.get(&client, &source, &request_id, wait.duration()).await?;
    }
    Ok((if created == Created::Now { StatusCode::ACCEPTED } else { StatusCode::OK }, axum::Json(request)))
}

/// Read a request, or wait for it to leave `submitting`
#[utoipa::path(
    get, path = "/v1/requests/{source}/{requestId}", tag = "requests", params(RequestPath, Wait),
    responses((status = 200, description = "The request", body = RequestView)),
)]
async fn get_request(
    State(requests): State<Arc<Requests>>,
    Caller(client): Caller,
    Ids(path): Ids<RequestPath>,
    Params(wait): Params<Wait>,
) -> JsonResult<RequestView> {
    Ok(axum::Json(requests.get(&client, &path.source, &path.request_id, wait.duration()).await?))
}

/// End a request's attempts early
#[utoipa::path(
    delete, path = "/v1/requests/{source}/{requestId}", tag = "requests", params(RequestPath),
    responses((status = 204, description = "No further attempt is made")),
)]
async fn stop_request(
    State(requests): State<Arc<Requests>>,
    Caller(client): Caller,
    Ids(path): Ids<RequestPath>,
) -> Result<StatusCode, Problem> {
    requests.stop(&client, &path.source, &path.request_id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Start a new round of attempts under the same key
#[utoipa::path(
    post, path = "/v1/requests/{source}/{requestId}/retry", tag = "requests", params(RequestPath, Wait),
    responses((status = 202, description = "A round is under way", body = RequestView)),
)]
async fn retry_request(
    State(requests): State<Arc<Requests>>,
    Caller(client): Caller,
    Ids(RequestPath { source, request_id }): Ids<RequestPath>,
    Params(wait): Params<Wait>,
) -> Result<(StatusCode, axum::Json<RequestView>), Problem> {
    let mut request = requests.retry(&client, &source, &request_id).await?;
    if !wait.duration().is_zero() {
        request = requests.get(&client, &source, &request_id, wait.duration()).await?;
    }
    Ok((StatusCode::ACCEPTED, axum::Json(request)))
}
