//! `/admin/export`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::extract::Admin;
use crate::http::problem::{Code, Problem};
use crate::http::state::HttpState;
use crate::service::operators::backups::Backups;

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new().routes(routes!(export))
}

/// Export a running PostgreSQL or embedded store, as it is at one moment
#[utoipa::path(
    get, path = "/admin/export", tag = "admin",
    responses((
        status = 200, description = "A file for `settlehook import`", body = String,
        headers(("settlehook-left-out" = u64, description = "The number of damaged records that it lacks")),
    )),
)]
async fn export(
    State(backups): State<Arc<Backups>>,
    Admin(name): Admin,
) -> Result<impl IntoResponse, Problem> {
    let no_snapshots = || {
        Problem::new(Code::NotSupported, "Redis cannot be exported while it runs; use `redis-cli --rdb FILE`")
    };
    let (left_out, export) = backups.export(name).await?.ok_or_else(no_snapshots)?;
    let headers = [
        ("content-type", "text/plain".into()),
        ("cache-control", "no-store".into()),
        ("settlehook-left-out", left_out.to_string()),
    ];
    Ok((headers, Body::from_stream(export)))
}
