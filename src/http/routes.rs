//! The routers, each for one part of the HTTP surface.

use axum::Router;
use axum::middleware::from_extractor_with_state;
use axum::routing::{any, get};
use utoipa_axum::router::OpenApiRouter;

use super::extract::Operator;
use super::problem::{Code, Problem};
use super::server::Port;
use super::state::HttpState;
use super::{admin, console, health, ingress, openapi, v1};

/// `/hooks/*`, and nothing else.
pub fn ingress_router(state: HttpState) -> Router {
    let paths = ["/hooks/{source}", "/hooks/{source}/", "/hooks/{source}/{*rest}"];
    paths
        .into_iter()
        .fold(Router::new(), |router, path| router.route(path, any(ingress::receive)))
        .with_state(state)
}

/// `/v1/*`, `/admin/*`, `/console/*`, `/metrics` and `/openapi.json`.
pub fn api_router(state: HttpState) -> Router {
    api_routes(state, Port::Api)
}

fn api_routes(state: HttpState, port: Port) -> Router {
    let (router, described) =
        OpenApiRouter::new().merge(v1::routes()).merge(admin::routes()).split_for_parts();
    let document = openapi::document(described);
    let mut about = Router::new()
        .route("/openapi.json", get(async || axum::Json(document)))
        .route("/metrics", get(health::metrics));
    if port == Port::Shared {
        about = about.route_layer(from_extractor_with_state::<Operator, _>(state.clone()));
    }
    router.merge(about).method_not_allowed_fallback(wrong_method).merge(console::routes()).with_state(state)
}

/// `/healthz` and `/readyz`.
pub fn health_router(state: HttpState) -> Router {
    let router = Router::new().route("/healthz", get(health::alive)).route("/readyz", get(health::ready));
    router.method_not_allowed_fallback(wrong_method).with_state(state)
}

/// The router of a port, for a server that has nothing else on it.
pub fn port_router(state: &HttpState, port: Port) -> Router {
    let router = match port {
        Port::Ingress => ingress_router(state.clone()),
        Port::Api => {
            api_router(state.clone()).route("/", get(async || axum::response::Redirect::to("/console")))
        }
        Port::Shared => ingress_router(state.clone()).merge(api_routes(state.clone(), port)),
    };
    let no_route = async || Problem::new(Code::NotFound, "there is no such route on this port");
    router.merge(health_router(state.clone())).fallback(no_route)
}

/// What every port answers while the store is still being opened: the process is alive, but not ready.
pub fn starting() -> Router {
    let not_yet = async || {
        Problem::new(Code::Unavailable, "the store is being checked after a crash; try again shortly")
    };
    Router::new().route("/healthz", get(health::alive)).fallback(not_yet)
}

async fn wrong_method() -> Problem {
    Problem::new(Code::MethodNotAllowed, "this route does not take that method")
}
