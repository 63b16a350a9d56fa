//! One request: what was to be sent, and how each attempt ended.

use axum::extract::State;
use maud::{Markup, html};

use super::fields::FormFields;
use super::layout::PageResponse;
use super::parts::{attempts, badge, facts, message, page_of, plain, task_link, utc, whole_id};
use super::session::Session;
use super::value::JsonValues;
use crate::http::state::HttpState;
use crate::json::Json;
use crate::view::RequestView;

pub async fn show(State(services): State<HttpState>, session: Session, fields: FormFields) -> PageResponse {
    let (request, params) = services
        .requests
        .get_for_operator(&fields.exact("source")?.into(), &fields.exact("id")?.into())
        .await?;
    let values = values(&request, params.as_ref());
    if let Some(whole) = values.whole(&fields, &services).await {
        return Ok(whole);
    }
    let content = html! {
        p.lead { (whole_id(&request.request_id)) " " (badge(request.state)) }
        (facts([
            ("Source", Some(plain(&request.source))),
            ("Task", request.task_id.as_ref().map(|id| task_link(&request.source, id))),
            ("Reference", request.reference.as_deref().map(whole_id)),
        ]))
        @if let Some(erasure) = &request.erasure { p.card { b { (erasure.by) } " erased its content on " (utc(erasure.at)) "." } }
        (details(&request, &values))
        @if session.can_act() && request.task_id.is_none() && request.erasure.is_none() {
            p { a href=(page_of("requests/erase", &request.source, &request.request_id)) { "Erase this request's content…" } }
        }
    };
    Ok(session.page("Request", content))
}

pub fn values<'a>(request: &'a RequestView, params: Option<&'a Json>) -> JsonValues<'a> {
    let answer = request.error.as_ref().and_then(|error| error.body.as_ref());
    let named = [("params", params), ("metadata", request.metadata.as_ref()), ("answer", answer)];
    JsonValues::new(page_of("requests", &request.source, &request.request_id), named)
}

pub fn details(request: &RequestView, values: &JsonValues) -> Markup {
    html! {
        @if let Some(error) = &request.error { p.card { (message(&error.message)) } }
        (values.cards(&["params", "metadata", "answer"]))
        @if !request.attempts.is_empty() { h2 { "Attempts" } (attempts(&request.attempts)) }
    }
}
