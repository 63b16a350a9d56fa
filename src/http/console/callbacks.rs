//! The list of stored callbacks, and the page of one.

use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use maud::{Markup, html};

use super::fields::FormFields;
use super::filters;
use super::layout::{PageResponse, PathId};
use super::list::List;
use super::parts::{
    ago, badge, facts, message, page_by_id, plain, short_id, table, task_link, text, utc, whole_id,
};
use super::session::Session;
use super::value::{JsonValues, MAX_INLINE};
use crate::domain::{Named, Origin, Outcome, Time};
use crate::http::state::HttpState;
use crate::json::Json;
use crate::service::filters::{CallbackFilter, Order};
use crate::telemetry::clip;
use crate::view::CallbackView;

pub async fn list(State(services): State<HttpState>, session: Session, fields: FormFields) -> PageResponse {
    let (config, now) = (services.config.get(), services.env.now());
    let list = List::new("/console/callbacks", &fields)
        .choice("Outcome", "outcome", Outcome::ALL)
        .source(&config)
        .choice("Client", "client", config.clients.keys())
        .choice("Came by", "origin", Origin::ALL)
        .text("Task id", "taskId")
        .text("Event id", "eventId")
        .text("Event type", "eventType")
        .times("Arrived", filters::WINDOW);
    let content = async {
        let filter: CallbackFilter = filters::read(&fields, Order::Newest, now)?;
        let can_be_rerun = matches!(filter.outcome, Some(Outcome::Ignored | Outcome::Unreadable));
        let found = services.callbacks.list(filter, filters::paging(&fields)).await?;
        Ok(html! {
            @if session.can_act() && can_be_rerun {
                (list.bulk_form("rerun", "Run all that match again, under today's config", html! {}))
            } @else if session.can_act() {
                p.quiet { "To run callbacks again, filter by the outcome " code { "ignored" } " or " code { "unreadable" } "." }
            }
            (list.items(&found, |callbacks| rows(callbacks, now)))
        })
    };
    list.page(&session, "Callbacks", content.await)
}

pub fn rows(callbacks: &[CallbackView], now: Time) -> Markup {
    let row = |callback: &CallbackView| {
        [
            html! { a href=[page_by_id(&callback.id)] { (short_id(callback.event_id.as_deref().unwrap_or("(no id)"))) } },
            callback.event_type.as_deref().map(short_id).unwrap_or_default(),
            callback.task_id.as_ref().map(|id| task_link(&callback.source, id)).unwrap_or_default(),
            html! { (badge(callback.outcome)) @if let Some(reason) = &callback.reason { div.quiet { (message(&clip(reason, 120))) } } },
            plain(&callback.source),
            ago(callback.at, now),
        ]
    };
    table("Callbacks", ["Event", "Type", "Task", "Outcome", "Source", "Arrived"], callbacks.iter().map(row))
}

pub async fn show(
    State(services): State<HttpState>,
    session: Session,
    PathId(id): PathId,
    fields: FormFields,
) -> PageResponse {
    let details = services.callbacks.get(&id).await?;
    let (callback, body) = (&details.callback, details.body.clone().unwrap_or_default());
    let json = services.env.compute(body.len(), move || Json::parse(body).ok()).await;
    let page = format!("/console/callbacks/{}", callback.id);
    let values = JsonValues::new(page.clone(), [("body", json.as_ref())]);
    if let Some(whole) = values.whole(&fields, &services).await {
        return Ok(whole);
    }
    let is_kept = details.body.is_some() || services.callbacks.body(&id).await.is_ok();
    let headers = details
        .headers
        .iter()
        .map(|(name, value)| [html! { code { (name) } }, html! { code { (text(value)) } }]);
    let content = html! {
        (facts([
            ("Outcome", Some(badge(callback.outcome))),
            ("Task", callback.task_id.as_ref().map(|id| task_link(&callback.source, id))),
            ("Event", callback.event_id.as_deref().map(whole_id)),
            ("Type", callback.event_type.as_deref().map(whole_id)),
            ("Source", Some(plain(&callback.source))),
            ("Arrived", Some(utc(callback.at))),
            ("By", Some(plain(if callback.origin == Origin::CatchUp { "catch-up" } else { &details.method }))),
            ("Conflict", callback.conflict_id.as_deref().map(|id| html! { a href=[page_by_id(id)] { "Open it" } })),
        ]))
        @if let Some(reason) = &callback.reason { p.card { (message(reason)) } }
        section.card {
            h2 { "Body" }
            @match &details.body {
                Some(_) if json.is_some() => (values.show("body")),
                Some(body) => pre.value tabindex="0" { (text(&clip(body, MAX_INLINE))) },
                None if is_kept => p { "The body is not UTF-8." },
                None => p { "The body is not kept, has been erased, or could not be redacted." },
            }
            p.quiet {
                (callback.size) " bytes arrived, with the SHA-256 " code { (details.sha256) } ". "
                @if is_kept && !details.exact { "What is stored is the document that was read from them. " }
                @if is_kept { a href={ (page) "/body" } { "Download the stored bytes" } }
            }
        }
        @if !details.headers.is_empty() { h2 { "Headers" } (table("Headers", ["Name", "Value"], headers)) }
    };
    Ok(session.page("Callback", content))
}

pub async fn download(State(services): State<HttpState>, _: Session, PathId(id): PathId) -> PageResponse {
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, "attachment; filename=callback.bin"),
    ];
    Ok((headers, services.callbacks.body(&id).await?).into_response())
}
