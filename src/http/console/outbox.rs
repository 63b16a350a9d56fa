//! Dead and pending notifications.

use axum::extract::State;
use axum::response::Redirect;
use maud::html;
use serde::Deserialize;

use super::layout::{Failure, Page, ago, next_page, page, select, table};
use super::session::{Posted, Session};
use crate::domain::Named;
use crate::engine::NotificationFilter;
use crate::engine::view::NotificationState;
use crate::http::Shared;
use crate::http::admin::PageQuery;
use crate::http::extract::Params;

#[derive(Deserialize)]
pub struct Which {
    state: Option<NotificationState>,
    retried: Option<u64>,
}

pub async fn list(
    State(service): State<Shared>,
    session: Session,
    Params(which): Params<Which>,
    Params(paging): Params<PageQuery>,
) -> Page {
    let state = which.state.unwrap_or(NotificationState::Dead);
    let dead = state == NotificationState::Dead;
    let found =
        service.engine.notifications(NotificationFilter { dead, client: None }, paging.into()).await?;
    let content = html! {
        @if let Some(count) = which.retried { p.done role="status" { (count) " will be delivered again." } }
        form.row { label { "State" (select("state", false, NotificationState::ALL, Some(state.name()))) } button { "Show" } }
        @if found.items.is_empty() {
            p.card { "No notification is " (state) ". " @if dead { "One that its endpoint refuses, or that runs out of attempts, waits here for a retry." } }
        } @else {
            form method="post" action="/console/notifications" {
                (session.proof())
                (table("Notifications", &["Type", "Client", "About", "Created", "Attempts", "Last error", "Action"], html! {
                    @for one in &found.items {
                        tr {
                            td { (one.r#type) } td { (one.client) } td { (one.source) " " bdi { (one.subject) } }
                            td { (ago(one.created_at, service.engine.now())) } td { (one.attempts) }
                            td.wide { (one.last_error.as_deref().unwrap_or("")) }
                            td { button name="id" value=(one.id) { "Retry" } }
                        }
                    }
                }))
                @if dead { button.primary { "Retry all dead notifications" } }
            }
        }
        (next_page("/console/notifications", &[("state", Some(state.name()))], found.next.as_deref()))
    };
    Ok(page(Some(&session), "Notifications", content))
}

pub async fn act(State(service): State<Shared>, Posted(_, fields): Posted) -> Result<Redirect, Failure> {
    let retried = match fields.get("id") {
        Some(id) => service.engine.retry_notification(&id).await.map(|_| 1)?,
        None => service.engine.retry_dead(None).await?,
    };
    Ok(Redirect::to(&format!("/console/notifications?retried={retried}")))
}
