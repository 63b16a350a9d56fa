//! The list of conflicts.

use axum::extract::State;
use maud::{Markup, html};

use super::decision::{client_input, deadline_input, note_input};
use super::fields::FormFields;
use super::filters;
use super::layout::PageResponse;
use super::list::List;
use super::parts::{ago, badge, plain, select, short_id, table, text};
use super::session::Session;
use crate::domain::{Action, ConflictKind, Named, Time};
use crate::http::state::HttpState;
use crate::service::filters::Order;
use crate::telemetry::clip;
use crate::view::{ConflictState, ConflictView};

const BULK_ACTIONS: [Action; 6] =
    [Action::Keep, Action::Accept, Action::Extend, Action::Adopt, Action::Replay, Action::Reject];

/// Open conflicts are oldest first, as a queue is, and resolved ones newest first.
pub async fn list(State(services): State<HttpState>, session: Session, fields: FormFields) -> PageResponse {
    let (config, now) = (services.config.get(), services.env.now());
    let is_open = fields.word("state")? != Some(ConflictState::Resolved);
    let filter = filters::read(&fields, if is_open { Order::Oldest } else { Order::Newest }, now)?;
    let found = services.conflicts.list(filter, filters::paging(&fields)).await?;
    let list = List::new("/console/conflicts", &fields)
        .choice_or("open", "State", "state", ConflictState::ALL)
        .choice("Kind", "kind", ConflictKind::ALL)
        .choice("Source", "source", config.sources.keys())
        .choice("Client", "client", config.clients.keys())
        .text("Task id", "taskId");
    let content = html! {
        (list.show(&found, |conflicts| rows(conflicts, is_open, now)))
        @if session.can_act() && is_open && (!found.items.is_empty() || found.next.is_some()) {
            (list.bulk_form("resolve", "Resolve all that match", html! {
                label { "Action" (select("action", Some("choose…"), BULK_ACTIONS, None)) }
                (deadline_input("Deadline, for extend", &fields))
                (client_input("Client, for adopt", config.clients.keys(), &fields))
                (note_input(&fields))
            }))
        }
    };
    Ok(session.page("Conflicts", content))
}

fn rows(conflicts: &[ConflictView], is_open: bool, now: Time) -> Markup {
    let row = |conflict: &ConflictView| {
        let last = match &conflict.resolution {
            Some(done) => html! {
                b { (done.action) } " by " (done.by) ", " (ago(done.at, now))
                @if let Some(note) = &done.note { " " q { (text(&clip(note, 100))) } }
            },
            None => ago(conflict.opened_at, now),
        };
        [
            html! { a href={ "/console/conflicts/" (conflict.id) } { (text(&clip(&conflict.summary, 200))) } },
            conflict.task_id.as_deref().or(conflict.request_id.as_deref()).map(short_id).unwrap_or_default(),
            badge(conflict.kind),
            plain(&conflict.source),
            last,
        ]
    };
    let columns = ["What happened", "About", "Kind", "Source", if is_open { "Opened" } else { "Resolved" }];
    table("Conflicts", columns, conflicts.iter().map(row))
}
