//! The list of conflicts.

use axum::extract::State;
use maud::{Markup, html};

use super::decision::{client_input, deadline_input, note_input};
use super::fields::FormFields;
use super::filters;
use super::layout::PageResponse;
use super::list::List;
use super::parts::{ago, badge, link, plain, short_id, table, text};
use super::session::Session;
use crate::domain::{Action, ConflictKind, Named, Time};
use crate::http::state::HttpState;
use crate::service::filters::Order;
use crate::telemetry::clip;
use crate::view::{ConflictState, ConflictView};

const BULK_ACTIONS: [Action; 6] =
    [Action::Keep, Action::Accept, Action::Extend, Action::Adopt, Action::Replay, Action::Reject];

pub async fn list(State(services): State<HttpState>, session: Session, fields: FormFields) -> PageResponse {
    let (config, now) = (services.config.get(), services.env.now());
    let is_open = fields.get("state") != Some(ConflictState::Resolved.name());
    let list = List::new("/console/conflicts", &fields)
        .choice_or("open", "State", "state", ConflictState::ALL)
        .choice("Kind", "kind", ConflictKind::ALL)
        .source(&config)
        .choice("Client", "client", config.clients.keys())
        .text("Task id", "taskId")
        .times(if is_open { "Opened" } else { "Resolved" }, filters::WINDOW);
    let content = async {
        let (filter, paging) = (filters::read(&fields, Order::Oldest, now)?, filters::paging(&fields));
        let (found, is_cut) = match is_open {
            true => (services.conflicts.list(filter, paging).await?, false),
            false => services.conflicts.list_by_resolution(filter, paging).await?,
        };
        let counts = services.status.conflict_counts().await.map_err(crate::txn::Error::from)?;
        let of_kind = fields.word("kind")?.and_then(|kind| counts.by_kind.get_key_value(&kind));
        Ok(html! {
            @if is_open { p { (counts.open) @if counts.open == 1 { " is" } @else { " are" } " open in all" @if let Some((kind, count)) = of_kind { ", " (count) " of the kind " (kind) } "." } }
            @if is_cut { p.warning { "This list is cut: conflicts that opened long ago were not searched. Set an earlier end to see them." } }
            @if session.can_act() && is_open && (!found.items.is_empty() || found.next.is_some()) {
                (list.bulk_form("resolve", "Resolve all that match", html! {
                    label { "Action" select name="action" required { option value="" { "choose…" } @for action in BULK_ACTIONS { option { (action) } } } }
                    (deadline_input("Deadline, for extend", &fields))
                    (client_input("Client, for adopt", config.clients.keys(), &fields))
                    (note_input(&fields))
                }))
            }
            (list.items(&found, |conflicts| rows(conflicts, is_open, &list.address(fields.get("cursor")), now)))
        })
    };
    list.page(&session, "Conflicts", content.await)
}

fn rows(conflicts: &[ConflictView], is_open: bool, back: &str, now: Time) -> Markup {
    let row = |conflict: &ConflictView| {
        let last = match &conflict.resolution {
            Some(done) => html! {
                b { (done.action) } " by " (done.by) ", " (ago(done.at, now))
                @if let Some(note) = &done.note { " " q { (text(&clip(note, 100))) } }
            },
            None => ago(conflict.opened_at, now),
        };
        [
            html! { a href=(link(&format!("/console/conflicts/{}", conflict.id), &[("back", Some(back))])) { (text(&clip(&conflict.summary, 200))) } },
            conflict.task_id.as_deref().or(conflict.request_id.as_deref()).map(short_id).unwrap_or_default(),
            badge(conflict.kind),
            plain(&conflict.source),
            last,
        ]
    };
    let columns = ["What happened", "About", "Kind", "Source", if is_open { "Opened" } else { "Resolved" }];
    table("Conflicts", columns, conflicts.iter().map(row))
}
