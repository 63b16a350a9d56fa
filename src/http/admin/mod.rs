//! `/admin`: what operators look at and decide.

mod callbacks;
mod clients;
mod conflicts;
mod export;
mod notifications;
mod sources;
mod status;
mod tasks;

use utoipa_axum::router::OpenApiRouter;

use super::state::HttpState;

pub fn routes() -> OpenApiRouter<HttpState> {
    status::routes()
        .merge(conflicts::routes())
        .merge(tasks::routes())
        .merge(notifications::routes())
        .merge(callbacks::routes())
        .merge(sources::routes())
        .merge(clients::routes())
        .merge(export::routes())
}
