//! `/v1`: tasks, requests and pulled notifications, for the applications that own them.

mod pull;
mod requests;
mod sources;
mod tasks;
mod trace;

use utoipa_axum::router::OpenApiRouter;

use super::state::HttpState;

pub fn routes() -> OpenApiRouter<HttpState> {
    tasks::routes().merge(requests::routes()).merge(pull::routes()).merge(sources::routes())
}
