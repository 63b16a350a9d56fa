//! The operators' console: server-rendered pages over the admin API's use cases, with no script.
//!
//! [`layout`], [`parts`], [`list`], [`value`] and [`bulk`] are what the pages share.

mod bulk;
mod callbacks;
mod catch_up;
mod chart;
mod compare;
mod conflict;
mod decision;
mod erase;
mod fields;
mod filters;
mod layout;
mod list;
mod notifications;
mod overview;
mod parts;
mod queue;
mod rejections;
mod request;
mod search;
mod session;
mod sign_in;
mod sources;
mod task;
mod timeline;
mod trouble;
mod unsent;
mod value;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{self, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};

use self::layout::ErrorPage;
use super::problem::{Code, Problem};
use super::state::HttpState;

const POLICY: &str = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub fn routes() -> Router<HttpState> {
    let style = async || ([(header::CONTENT_TYPE, "text/css; charset=utf-8")], include_str!("console.css"));
    let no_page = async || ErrorPage::from(Problem::new(Code::NotFound, "the console has no such page"));
    let wrong_method = async || {
        ErrorPage::from(Problem::new(Code::MethodNotAllowed, "this address cannot be used in that way"))
    };
    Router::new()
        .route("/console", get(overview::show))
        .route("/console/", get(async || Redirect::to("/console")))
        .route("/console/console.css", get(style))
        .route("/console/sign-in", get(sign_in::form).post(sign_in::sign_in))
        .route("/console/sign-out", post(sign_in::sign_out))
        .route("/console/search", get(search::find))
        .route("/console/conflicts", get(queue::list))
        .route("/console/conflicts/{id}", get(conflict::show).post(conflict::resolve))
        .route("/console/tasks", get(task::list_or_show).post(task::set))
        .route("/console/sources", get(sources::list))
        .route("/console/requests/erase", get(erase::confirm).post(erase::erase))
        .route("/console/tasks/erase", get(erase::confirm).post(erase::erase))
        .route("/console/requests", get(request::show))
        .route("/console/callbacks", get(callbacks::list))
        .route("/console/callbacks/{id}", get(callbacks::show))
        .route("/console/callbacks/{id}/body", get(callbacks::download))
        .route("/console/notifications", get(notifications::list))
        .route("/console/notifications/{id}", get(notifications::show).post(notifications::act))
        .route("/console/clients", post(overview::pause_or_resume))
        .route("/console/catch-up", get(catch_up::show).post(catch_up::start))
        .route("/console/preview", get(bulk::preview).post(bulk::start))
        .route("/console/runs/{id}", get(bulk::progress))
        .route("/console/rejections", get(rejections::list))
        .route("/console/{*rest}", get(no_page))
        .method_not_allowed_fallback(wrong_method)
        .route_layer(middleware::from_fn(protect))
}

/// Refuses a change that another site asks for, and locks every page down.
async fn protect(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let foreign = match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text("host"),
        (None, None) => false,
    };
    let is_change = request.method() == Method::POST;
    let mut response = match foreign && is_change {
        true => (StatusCode::FORBIDDEN, "Requests from other sites are refused.").into_response(),
        false => next.run(request).await,
    };
    if is_change {
        // A browser's Back shows a page from memory, in spite of `no-store`, unless a cookie has changed since.
        let changed =
            format!("settlehook_change={:x}; Path=/console; HttpOnly; SameSite=Lax", rand::random::<u64>());
        HeaderValue::try_from(changed)
            .into_iter()
            .for_each(|cookie| _ = response.headers_mut().append(header::SET_COOKIE, cookie));
    }
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
