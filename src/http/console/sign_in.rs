//! The pages of signing in and out. A form that was sent without a session is carried through the sign-in.

use axum::extract::{Request, State};
use axum::http::header::{ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};

use super::fields::FormFields;
use super::layout::PageResponse;
use super::session::{LIFETIME, MAX_UNSENT_FORM, Session, cookie, read_form};
use super::unsent::{send_again_page, sign_in_page};
use crate::http::state::HttpState;

pub async fn form(fields: FormFields) -> Response {
    sign_in_page(fields.place("next"), None, None)
}

pub async fn sign_in(
    State(services): State<HttpState>,
    headers: HeaderMap,
    request: Request,
) -> PageResponse {
    // An unsent form is encoded once more inside this one.
    let fields = read_form(request, &services, 4 * MAX_UNSENT_FORM).await?;
    let (next, unsent) = (fields.place("next"), fields.get("unsent"));
    let Some((session, value)) = fields.get("token").and_then(|token| Session::begin(&services, token))
    else {
        services.metrics.wrong_token("console");
        let why = "that is no operator's token. A client's token does not work here";
        return Ok((StatusCode::UNAUTHORIZED, sign_in_page(next, unsent, Some(why))).into_response());
    };
    let secure = headers.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
    let page = match next.zip(unsent) {
        Some((action, unsent)) => {
            send_again_page(action, &FormFields::parse(unsent.as_bytes()), session.proof())
        }
        None => Redirect::to(next.unwrap_or("/console")).into_response(),
    };
    Ok(([(SET_COOKIE, cookie(value, LIFETIME).secure(secure).to_string())], page).into_response())
}

/// This asks for no proof, so that it works from a tab of an earlier session. Another site cannot send it.
pub async fn sign_out(State(services): State<HttpState>, headers: HeaderMap) -> PageResponse {
    if let Some(session) = Session::from_headers(&services, &headers) {
        // The record is kept twice as long as is needed, because the store's clock is not the cookie's.
        services.sessions.end(&session.id, services.env.now() + 2 * LIFETIME).await?;
    }
    let ended = cookie(String::new(), std::time::Duration::ZERO).to_string();
    Ok(([(SET_COOKIE, ended)], Redirect::to("/console/sign-in")).into_response())
}
