//! Finds whatever a person's id or text belongs to.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::html;

use super::fields::FormFields;
use super::layout::PageResponse;
use super::parts::{badge, link, page_by_id, page_of, plain, request_link, table, task_link, whole_id};
use super::session::Session;
use super::{callbacks, task};
use crate::http::state::HttpState;
use crate::service::filters::MAX_LIMIT;

pub async fn find(State(services): State<HttpState>, session: Session, fields: FormFields) -> PageResponse {
    let Some(text) = fields.get("q") else { return Ok(Redirect::to("/console/tasks").into_response()) };
    if let Some(page) = page_by_id(text) {
        return Ok(Redirect::to(&page).into_response());
    }
    let (found, now) = (services.search.find(text).await?, services.env.now());
    if let ([task], [], [], []) =
        (&found.tasks[..], &found.unregistered[..], &found.requests[..], &found.callbacks.items[..])
    {
        return Ok(Redirect::to(&page_of("tasks", &task.source, &task.task_id)).into_response());
    }
    let requests = found
        .requests
        .iter()
        .map(|one| [request_link(&one.source, &one.request_id), badge(one.state), plain(&one.source)]);
    let unregistered = found.unregistered.iter().map(|source| [task_link(source, text), plain(source)]);
    let further =
        |path, name, next: &Option<String>| link(path, &[(name, Some(text)), ("cursor", next.as_deref())]);
    let content = html! {
        p.lead { (whole_id(text)) }
        @if found.is_empty() { p.card { "No task, request, event or reference has this id, and no recent task's metadata has this text." } }
        @if !found.tasks.is_empty() { h2 { "Tasks with this id, reference or request" } (task::rows(&found.tasks, now)) @if found.tasks.len() >= MAX_LIMIT { p.warning { "This list is cut, and has only the newest." } } }
        @if !found.unregistered.is_empty() { h2 { "Tasks that nobody has registered" } (table("Unregistered", ["Task", "Source"], unregistered)) }
        @if !found.requests.is_empty() { h2 { "Requests without a task" } (table("Requests", ["Request", "State", "Source"], requests)) }
        @if !found.callbacks.items.is_empty() { h2 { "Callbacks with this event id" } (callbacks::rows(&found.callbacks.items, now)) }
        @if !found.mentions.items.is_empty() { h2 { "Tasks with this text in their ids or metadata" } (task::rows(&found.mentions.items, now)) }
        @if found.mentions.next.is_some() { p { a href=(further("/console/tasks", "q", &found.mentions.next)) { "Look for the text in older tasks" } } }
        @if found.callbacks.next.is_some() { p { a href=(further("/console/callbacks", "eventId", &found.callbacks.next)) { "Look for the event id in older callbacks" } } }
    };
    Ok(session.page("Search", content))
}
