//! One conflict: what differs, what the decision needs, and the actions that fit.

use super::parts::utc;
use crate::domain::ConflictKind;
use crate::view::ParkedView;
use std::time::Duration;

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::decision::{CONFIRMED, client_input, command, deadline_input, effect, note_input, outcome_inputs};
use super::fields::FormFields;
use super::layout::{PageResponse, PathId};
use super::parts::{
    ago, alert, badge, facts, hidden, link, plain, request_link, short_id, table, task_link, text, whole_id,
};
use super::session::{Posted, Session};
use super::value::JsonValues;
use super::{compare, request};
use crate::domain::{Action, Named, Time};
use crate::http::problem::{Code, Problem};
use crate::http::state::HttpState;
use crate::json::Json;
use crate::service::Services;
use crate::view::{ConflictView, SideView};

pub async fn show(
    State(services): State<HttpState>,
    session: Session,
    PathId(id): PathId,
    fields: FormFields,
) -> PageResponse {
    render(&services, &session, &id, &fields, None).await
}

/// After a refusal the page comes back with the reason, and with what was typed.
pub async fn resolve(
    State(services): State<HttpState>,
    PathId(id): PathId,
    place: FormFields,
    Posted(session, fields): Posted,
) -> PageResponse {
    let fields = fields.with("back", place.place("back").unwrap_or_default());
    let address = |id: &str, done| {
        link(&format!("/console/conflicts/{id}"), &[("back", fields.get("back")), ("done", done)])
    };
    let resolved = async {
        let command = command(&session.operator, &fields)?;
        let ours = (command.by.clone(), command.note.clone());
        let conflict = services.conflicts.resolve(&id, command).await?;
        match conflict.resolution {
            Some(done) if (done.by.clone(), done.note.clone()) != ours => {
                Err(Problem::new(Code::AlreadyResolved, "the same decision had already been made"))
            }
            _ if conflict.notice.is_some() => Ok(address(&conflict.id, Some("confirmed"))),
            _ => Ok(address(&conflict.id, None)),
        }
    };
    match resolved.await {
        Ok(place) => Ok(Redirect::to(&place).into_response()),
        Err(problem) => {
            Ok((problem.code.status(), render(&services, &session, &id, &fields, Some(&problem)).await?)
                .into_response())
        }
    }
}

async fn render(
    services: &Services,
    session: &Session,
    id: &str,
    fields: &FormFields,
    refused: Option<&Problem>,
) -> PageResponse {
    let conflict = services.conflicts.get(id).await?;
    let (source, now) = (conflict.source.as_str().into(), services.env.now());
    let mut task = None;
    let mut request = None;
    match (&conflict.task_id, &conflict.request_id) {
        (Some(id), _) if conflict.revision.is_some() => {
            task = services.tasks.get(None, &source, &id.as_str().into(), Duration::ZERO).await.ok()
        }
        (_, Some(id)) => {
            request = services.requests.get_for_operator(&source, &id.as_str().into()).await.ok()
        }
        _ => {}
    }
    let mut values = JsonValues::new(
        format!("/console/conflicts/{}", conflict.id),
        [("metadata", task.as_ref().and_then(|task| task.metadata.as_ref()))],
    );
    let evidence = conflict
        .evidence
        .iter()
        .enumerate()
        .map(|(position, piece)| (format!("evidence-{position}"), Some(piece)));
    let sides =
        [("confirmed".into(), conflict.confirmed.as_ref()), ("incoming".into(), conflict.incoming.as_ref())];
    for (name, side) in sides.into_iter().chain(evidence) {
        values.named.push((format!("{name}-error"), side.and_then(|side| side.error.as_ref())));
        values.named.push((name, side.and_then(|side| side.result.as_ref())));
    }
    if let Some(whole) = values.whole(fields, services).await {
        return Ok(whole);
    }

    let content = html! {
        @if let Some(problem) = refused { (refusal(problem, &conflict, fields)) }
        @if let Some(done) = &conflict.resolution {
            p.card.done[refused.is_none()] role="status" {
                "Resolved with " b { (done.action) } " by " (done.by) ", " (ago(done.at, now)) ". "
                @if let Some(note) = &done.note { q { (text(note)) } " " }
                @if fields.get("done") == Some("confirmed") { (CONFIRMED) " " }
                a href=(fields.place("back").unwrap_or("/console/conflicts")) { "Back to the queue" }
            }
        }
        p.lead { (text(&conflict.summary)) }
        @if let Some(decision) = conflict.decision_since_opening().filter(|_| conflict.resolution.is_none()) {
            p.warning {
                "Since this conflict opened, " b { (decision.by) } " has set or confirmed the outcome " (badge(decision.state)) ", " (ago(decision.at, now)) ". "
                @if let Some(note) = &decision.note { q { (text(note)) } }
            }
        }
        (facts([
            ("Kind", Some(badge(conflict.kind))),
            ("Source", Some(plain(&conflict.source))),
            ("Task", conflict.task_id.as_ref().map(|id| task_link(&conflict.source, id))),
            ("Reference", task.as_ref().map(|task| &task.reference).or(request.as_ref().map(|(request, _)| &request.reference)).and_then(Option::as_deref).map(whole_id)),
            (if conflict.confirmed.is_some() { "Provider's word for the task's outcome" } else { "Provider's word" }, task.as_ref().and_then(|task| task.provider_status.as_deref()).map(short_id)),
            ("Request", conflict.request_id.as_ref().map(|id| if request.is_some() { request_link(&conflict.source, id) } else { whole_id(id) })),
            ("The request's task", conflict.bound_task_id.as_ref().map(|id| task_link(&conflict.source, id))),
            ("Client", conflict.client.as_ref().map(plain)),
            ("Registered owner", conflict.owner.as_deref().map(whole_id)),
            ("Opened", Some(ago(conflict.opened_at, now))),
            ("Seen", Some(plain(conflict.seen))),
        ]))
        (unmet_expectation(services, &conflict).await)
        (comparison(services, &conflict).await)
        (parked_table(&conflict.parked, now))
        @if conflict.incoming.is_some() {
            div.sides {
                (side("confirmed", conflict.confirmed.as_ref(), &values, conflict.confirmed.is_none(), now))
                (side("incoming", conflict.incoming.as_ref(), &values, conflict.confirmed.is_none(), now))
            }
        } @else { (values.cards(&["metadata"])) }
        @if let Some((request, params)) = &request { (request::details(request, &request::values(request, params.as_ref()))) }
        @if let Some(callback) = &conflict.callback {
            section.card {
                h2 { "The callback" }
                p.quiet { (callback.size) " bytes, SHA-256 " code { (callback.sha256) } }
                @if let Some(excerpt) = &callback.excerpt { pre.value tabindex="0" { (text(excerpt)) } }
                @else { p { "The body is kept but not shown, because it could not be redacted." } }
            }
        }
        @if session.can_act() && !conflict.actions.is_empty() { (form(services, session, &conflict, fields)) }
        @if conflict.evidence.len() > 1 { (evidence_table(&conflict, &values, now)) }
    };
    Ok(session.page("Conflict", content))
}

fn refusal(problem: &Problem, conflict: &ConflictView, typed: &FormFields) -> Markup {
    html! { @match (problem.code, typed.get("bindTo")) {
        (Code::Taken, Some(task_id)) => p.alert role="alert" { (task_link(&conflict.source, task_id)) " was not bound: " (problem.detail) "." },
        (Code::AlreadyResolved, _) => p.alert role="alert" {
            "Yours changed nothing: " (problem.detail) "."
            @if let Some(note) = typed.get("note") { " Your note was not stored: " q { (text(note)) } }
        },
        _ => (alert(&problem.detail)),
    } }
}

async fn unmet_expectation(services: &Services, conflict: &ConflictView) -> Markup {
    let Some(expect) = conflict.expect.clone().filter(|_| !conflict.unmet.is_empty()) else {
        return Markup::default();
    };
    let (result, unmet) =
        (conflict.incoming.as_ref().and_then(|side| side.result.clone()), conflict.unmet.clone());
    let bytes = result.as_ref().map_or(0, |result| result.text().len());
    let show = move || compare::show_expected("Not as expected", &expect, result.as_ref(), Some(&unmet));
    services.env.compute(bytes, show).await
}

async fn comparison(services: &Services, conflict: &ConflictView) -> Markup {
    let Some((confirmed, incoming)) = conflict
        .confirmed
        .clone()
        .zip(conflict.incoming.clone())
        .filter(|_| conflict.kind != ConflictKind::UnexpectedResult)
    else {
        return Markup::default();
    };
    let values = [&confirmed, &incoming].into_iter().flat_map(|side| side.result.iter().chain(&side.error));
    let (bytes, differs) = (values.map(Json::text).map(str::len).sum(), conflict.differs.clone());
    services.env.compute(bytes, move || compare::show(&confirmed, &incoming, &differs)).await
}

fn side(name: &str, side: Option<&SideView>, values: &JsonValues, is_unfolded: bool, now: Time) -> Markup {
    html! {
        section.card {
            h2.name { (name) }
            @if let Some(side) = side {
                p {
                    (badge(side.state)) " by " (side.via) @if let Some(id) = &side.event_id { " " (short_id(id)) } ", " (ago(side.at, now))
                    @if let Some(at) = side.occurred_at { ", dated " (utc(at)) }
                    @if let Some(owner) = &side.owner { ", for the owner " (whole_id(owner)) }
                }
                (contents(name, side, values, is_unfolded))
            } @else { p.quiet { "There is no outcome on this side." } }
        }
    }
}

fn contents(name: &str, side: &SideView, values: &JsonValues, is_unfolded: bool) -> Markup {
    html! {
        @if side.result.is_some() { details open[is_unfolded] { summary { "The whole result" } (values.show(name)) } }
        @if side.error.is_some() { details open[is_unfolded] { summary { "The whole error" } (values.show(&format!("{name}-error"))) } }
    }
}

fn parked_table(parked: &[ParkedView], now: Time) -> Markup {
    let row = |one: &ParkedView| {
        let effect = match (one.ruled_out, one.would_win) {
            (true, _) => "It was ruled out, and is not applied.",
            (_, true) => "It becomes the task's outcome.",
            _ => "It does not become the outcome.",
        };
        let (event, dated) = (one.event_id.as_deref().map(short_id), one.occurred_at.map(utc));
        [
            badge(one.state),
            event.unwrap_or_default(),
            ago(one.at, now),
            dated.unwrap_or_default(),
            plain(effect),
        ]
    };
    html! {
        @if !parked.is_empty() {
            h2 { "Parked outcomes" }
            (table("Parked outcomes", ["State", "Event", "Arrived", "Provider's time", "If you adopt the task"], parked.iter().map(row)))
        }
    }
}

fn evidence_table(conflict: &ConflictView, values: &JsonValues, now: Time) -> Markup {
    let rows = conflict.evidence.iter().enumerate().map(|(position, piece)| {
        let event = piece.event_id.as_deref().map(short_id).unwrap_or_default();
        [
            ago(piece.at, now),
            plain(piece.via),
            event,
            badge(piece.state),
            contents(&format!("evidence-{position}"), piece, values, false),
        ]
    });
    html! {
        h2 { "Evidence" }
        (table("Evidence", ["When", "Via", "Event", "State", "Content"], rows))
        @if conflict.evidence_dropped > 0 { p.quiet { (conflict.evidence_dropped) " more were counted, and not kept." } }
    }
}

fn form(services: &Services, session: &Session, conflict: &ConflictView, typed: &FormFields) -> Markup {
    let config = services.config.get();
    let clients = || {
        config
            .clients
            .values()
            .filter(|client| client.authorize(&conflict.source).is_ok())
            .map(|client| &client.name)
    };
    let confirmed = conflict.confirmed.as_ref();
    html! {
        form.card method="post" {
            (session.proof())
            (hidden("revision", conflict.revision))
            (hidden("etag", Some(&conflict.etag)))
            fieldset {
                legend { h2 { "Decide" } }
                @for action in &conflict.actions {
                    div.choice {
                        label {
                            input type="radio" name="action" value=(action) required checked[typed.get("action") == Some(action.name())];
                            span { b { (action) } " " (effect(*action, Some(confirmed.is_some()))) }
                        }
                        div.row.values { @match action {
                            Action::Set => (outcome_inputs(confirmed.and_then(|side| side.result.as_ref()), confirmed.and_then(|side| side.error.as_ref()), typed)),
                            Action::Extend => (deadline_input("New deadline", typed)),
                            Action::Adopt => (client_input("Client", clients(), typed)),
                            Action::Bind => label { "The provider's task id" input name="bindTo" value=[typed.get("bindTo")]; },
                            _ => {}
                        } }
                    }
                }
            }
            div.row { (note_input(typed)) button.primary { "Resolve" } }
        }
    }
}
