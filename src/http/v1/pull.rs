//! `/v1/notifications`: for a client that pulls its notifications.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::domain::notification;
use crate::domain::record::PullAnswer;
use crate::http::extract::{Body, Caller, JsonResult, Params};
use crate::http::input::{self, MAX_WAIT, NoParams};
use crate::http::state::HttpState;
use crate::service::outbox::pull::{PullRequest, Pulls};
use crate::view::{Items, PulledView, ReceiptView};

const DEFAULT_MAX: usize = 10;

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new()
        .routes(routes!(receive_notifications))
        .routes(routes!(ack_notifications))
        .routes(routes!(nack_notifications))
        .routes(routes!(extend_leases))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Receive {
    /// 10 by default. More than 500 counts as that.
    max: Option<usize>,
    /// How long to wait for a first notification, such as `30s`. More than `60s` counts as that.
    #[serde(default, deserialize_with = "input::duration")]
    #[schema(value_type = Option<String>)]
    wait: Option<Duration>,
    /// In place of the config's `pull.lease`. At most `1h`.
    #[serde(default, deserialize_with = "input::duration")]
    #[schema(value_type = Option<String>)]
    lease: Option<Duration>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Acknowledge {
    receipts: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Nack {
    receipts: Vec<String>,
    /// In place of the usual backoff.
    #[serde(default, deserialize_with = "input::duration")]
    #[schema(value_type = Option<String>)]
    delay: Option<Duration>,
    /// Make them dead at once.
    dead: Option<bool>,
    /// Shown to operators, up to 512 bytes.
    reason: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Extend {
    receipts: Vec<String>,
    /// From now; by default the config's `pull.lease`. At most `1h`.
    #[serde(default, deserialize_with = "input::duration")]
    #[schema(value_type = Option<String>)]
    lease: Option<Duration>,
}

/// Lease notifications
#[utoipa::path(
    post, path = "/v1/notifications/receive", tag = "pull", request_body = Option<Receive>,
    responses((status = 200, description = "What was leased, perhaps nothing", body = Items<PulledView>)),
)]
async fn receive_notifications(
    State(pulls): State<Arc<Pulls>>,
    Caller(client): Caller,
    _: Params<NoParams>,
    body: Body<Receive>,
) -> JsonResult<Items<PulledView>> {
    let Receive { max, wait, lease } = body.value;
    let wanted =
        PullRequest { max: max.unwrap_or(DEFAULT_MAX), wait: wait.unwrap_or_default().min(MAX_WAIT), lease };
    Ok(axum::Json(Items { items: pulls.pull(&client, wanted).await? }))
}

/// Say that notifications have been handled
#[utoipa::path(
    post, path = "/v1/notifications/ack", tag = "pull", request_body = Acknowledge,
    responses((status = 200, description = "The outcome of each receipt", body = Items<ReceiptView>)),
)]
async fn ack_notifications(
    State(pulls): State<Arc<Pulls>>,
    Caller(client): Caller,
    _: Params<NoParams>,
    body: Body<Acknowledge>,
) -> JsonResult<Items<ReceiptView>> {
    Ok(axum::Json(Items { items: pulls.answer(&client, body.value.receipts, PullAnswer::Ack, None).await? }))
}

/// Give notifications back
#[utoipa::path(
    post, path = "/v1/notifications/nack", tag = "pull", request_body = Nack,
    responses((status = 200, description = "The outcome of each receipt", body = Items<ReceiptView>)),
)]
async fn nack_notifications(
    State(pulls): State<Arc<Pulls>>,
    Caller(client): Caller,
    _: Params<NoParams>,
    body: Body<Nack>,
) -> JsonResult<Items<ReceiptView>> {
    let Nack { receipts, delay, dead, reason } = body.value;
    let reason = reason.map(|reason| notification::excerpt(reason.as_bytes()));
    let answer = PullAnswer::Nack(notification::Nack { delay, dead: dead.unwrap_or_default(), reason });
    Ok(axum::Json(Items { items: pulls.answer(&client, receipts, answer, None).await? }))
}

/// Keep notifications for longer
#[utoipa::path(
    post, path = "/v1/notifications/extend", tag = "pull", request_body = Extend,
    responses((status = 200, description = "The outcome of each receipt", body = Items<ReceiptView>)),
)]
async fn extend_leases(
    State(pulls): State<Arc<Pulls>>,
    Caller(client): Caller,
    _: Params<NoParams>,
    body: Body<Extend>,
) -> JsonResult<Items<ReceiptView>> {
    let Extend { receipts, lease } = body.value;
    Ok(axum::Json(Items { items: pulls.answer(&client, receipts, PullAnswer::Extend, lease).await? }))
}
