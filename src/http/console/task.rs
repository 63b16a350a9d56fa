//! The list of tasks, and the page of one.

use super::parts::utc;
use std::time::Duration;

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::decision::{CONFIRMED, command, effect, note_input, outcome_inputs};
use super::fields::FormFields;
use super::layout::PageResponse;
use super::list::List;
use super::parts::{
    ago, alert, badge, facts, hidden, link, page_of, plain, short_id, table, task_link, whole_id,
};
use super::session::{Posted, Session};
use super::value::JsonValues;
use super::{compare, filters, timeline};
use crate::domain::{self, Action, Named, Refusal, Time};
use crate::http::problem::Problem;
use crate::http::state::HttpState;
use crate::service::Services;
use crate::service::filters::Order;
use crate::txn::Error;
use crate::view::TaskView;

pub async fn list_or_show(
    State(services): State<HttpState>,
    session: Session,
    fields: FormFields,
) -> PageResponse {
    match (fields.exact("id"), fields.get("source")) {
        (Ok(_), Some(_)) => show(&services, &session, &fields, &FormFields::default(), None).await,
        (Ok(id), None) => Ok(Redirect::to(&link("/console/search", &[("q", Some(id))])).into_response()),
        (Err(_), _) => list(&services, &session, &fields).await,
    }
}

/// `place` is the query string, which names the task.
pub async fn set(
    State(services): State<HttpState>,
    place: FormFields,
    Posted(session, typed): Posted,
) -> PageResponse {
    let (source, id) = (place.exact("source")?, place.exact("id")?);
    if typed.get("action") == Some("cancel") {
        return match services
            .tasks
            .cancel(None, &session.operator, &source.into(), &id.into())
            .await
            .map_err(Problem::from)
        {
            Ok(_) => Ok(Redirect::to(&page_of("tasks", source, id)).into_response()),
            Err(problem) => {
                Ok((problem.code.status(), show(&services, &session, &place, &typed, Some(&problem)).await?)
                    .into_response())
            }
        };
    }
    let set = async {
        Ok::<_, Problem>(
            services.tasks.set(&source.into(), &id.into(), command(&session.operator, &typed)?).await?,
        )
    };
    match set.await {
        Ok(task) => {
            let done = if task.notice.is_some() { "confirmed" } else { "set" };
            Ok(Redirect::to(&format!("{}&done={done}", page_of("tasks", source, id))).into_response())
        }
        Err(problem) => {
            Ok((problem.code.status(), show(&services, &session, &place, &typed, Some(&problem)).await?)
                .into_response())
        }
    }
}

async fn list(services: &Services, session: &Session, fields: &FormFields) -> PageResponse {
    let (config, now) = (services.config.get(), services.env.now());
    let list = List::new("/console/tasks", fields)
        .choice("State", "state", domain::State::ALL)
        .source(&config)
        .choice("Client", "client", config.clients.keys())
        .text("Text in ids or metadata", "q")
        .times("Created", filters::WINDOW);
    let content = async {
        let found = services
            .search
            .tasks(filters::read(fields, Order::Newest, now)?, filters::paging(fields))
            .await?;
        Ok(list.items(&found, |tasks| rows(tasks, now)))
    };
    list.page(session, "Tasks", content.await)
}

pub fn rows(tasks: &[TaskView], now: Time) -> Markup {
    let row = |task: &TaskView| {
        let state = html! { (badge(task.state)) @if !task.conflicts.is_empty() { " " (badge("conflict")) } };
        let reference = task.reference.as_deref().map(short_id).unwrap_or_default();
        [
            task_link(&task.source, &task.task_id),
            state,
            reference,
            plain(&task.source),
            plain(&task.client),
            ago(task.created_at, now),
        ]
    };
    table("Tasks", ["Task", "State", "Reference", "Source", "Client", "Created"], tasks.iter().map(row))
}

async fn show(
    services: &Services,
    session: &Session,
    place: &FormFields,
    typed: &FormFields,
    refused: Option<&Problem>,
) -> PageResponse {
    let (source, id) = (place.exact("source")?, place.exact("id")?);
    let task = match services.tasks.get(None, &source.into(), &id.into(), Duration::ZERO).await {
        Err(Error::Refused(Refusal::NotFound(_))) => None,
        task => Some(task?),
    };
    let named = task.iter().flat_map(|task| {
        let progress = task.progress.as_ref().and_then(|progress| progress.result.as_ref());
        [
            ("result", task.result.as_ref()),
            ("error", task.error.as_ref()),
            ("progress", progress),
            ("metadata", task.metadata.as_ref()),
            ("expect", task.expect.as_ref()),
        ]
    });
    let values = JsonValues::new(page_of("tasks", source, id), named);
    if let Some(whole) = values.whole(place, services).await {
        return Ok(whole);
    }
    let story = timeline::show(services, source, id, place.owned("cursor")).await?;
    let done = match place.get("done").filter(|_| refused.is_none()) {
        Some("set") => Some("The outcome is set."),
        Some("confirmed") => Some(CONFIRMED),
        Some("erased") => Some("The task's content is erased."),
        _ => None,
    };
    let content = html! {
        @if let Some(problem) = refused { (alert(&problem.detail)) }
        @if let Some(done) = done { p.done role="status" { (done) } }
        p.lead { (whole_id(id)) " " @match &task { Some(task) => (badge(task.state)), None => (badge("unregistered")) } }
        @match &task {
            Some(task) => (head(task)),
            None => p { "No client has registered this task on " b { (source) } "." },
        }
        @if let Some((task, expect)) = task.as_ref().and_then(|task| Some((task, task.expect.as_ref()?))).filter(|(task, _)| task.result.is_some()) {
            (compare::show_expected("Expected and reported", expect, task.result.as_ref(), None))
        }
        (story)
        (values.cards(&["result", "error", "progress", "expect", "metadata"]))
        @if session.can_act() {
            @if let Some(task) = task.as_ref().filter(|task| task.can_be_cancelled) { (cancel_form(session, task)) }
            @if let Some(task) = &task { (set_form(session, task, typed, refused.is_some())) }
            p { a href=(page_of("tasks/erase", source, id)) { "Erase this task's content…" } }
        }
    };
    Ok(session.page("Task", content))
}

fn head(task: &TaskView) -> Markup {
    html! {
        (facts([
            ("Reference", task.reference.as_deref().map(whole_id)),
            ("Source", Some(plain(&task.source))),
            ("Client", Some(plain(&task.client))),
            ("Kind", task.kind.as_ref().map(plain)),
            ("Owner", task.owner.as_deref().map(whole_id)),
            ("Request", task.request_id.as_deref().map(whole_id)),
            (if task.revision > 0 { "Provider's word for this outcome" } else { "Provider's latest word" }, task.provider_status.as_deref().map(short_id)),
            ("Provider's time", task.occurred_at.map(utc)),
            ("Related task", task.related_id.as_ref().map(|id| task_link(&task.source, id))),
            ("Reported by", task.reported_by.as_ref().map(plain)),
            ("Cancel", task.cancel.as_ref().map(|cancel| plain(timeline::cancel_in_words(cancel.state.name())))),
            ("Revision", Some(plain(task.revision))),
            ("Tracked", (!task.tracked).then(|| plain("no"))),
        ]))
        @if let Some(notice) = &task.notice { (alert(notice)) }
        @for id in &task.conflicts { p.alert { a href={ "/console/conflicts/" (id) } { "This task has an open conflict." } } }
    }
}

fn set_form(session: &Session, task: &TaskView, typed: &FormFields, is_unfolded: bool) -> Markup {
    html! {
        details.card #set open[is_unfolded] {
            summary { "Set the outcome" }
            form method="post" action=(page_of("tasks", &task.source, &task.task_id)) {
                (session.proof()) (hidden("action", Some(Action::Set))) (hidden("revision", Some(task.revision)))
                (hidden("etag", Some(&task.etag)))
                p { (effect(Action::Set, Some(task.state.is_terminal()))) }
                div.row.inputs { (outcome_inputs(task.result.as_ref(), task.error.as_ref(), typed)) }
                div.row { (note_input(typed)) button.primary { "Set" } }
            }
        }
    }
}

fn cancel_form(session: &Session, task: &TaskView) -> Markup {
    html! {
        details.card #cancel {
            summary { "Cancel at the provider…" }
            form method="post" action=(page_of("tasks", &task.source, &task.task_id)) {
                (session.proof())
                p { "This asks the provider to stop the task, and cannot be taken back. The task can still succeed, if it is too late." }
                button.danger name="action" value="cancel" { "Yes, cancel it" }
            }
        }
    }
}
