//! A source's catch-up: its latest run, and the form that begins another.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::fields::FormFields;
use super::layout::{PageResponse, refreshing};
use super::list::window;
use super::parts::{ago, alert, facts, hidden, link, message, plain, table, utc};
use super::session::{Posted, Session};
use crate::domain::Refusal;
use crate::domain::catch_up::{RunRequest, RunState};
use crate::http::state::HttpState;
use crate::txn::Error;
use crate::view::CatchUpView;

pub async fn show(State(services): State<HttpState>, session: Session, fields: FormFields) -> PageResponse {
    let source = fields.exact("source")?;
    let run = match services.catch_ups.latest(&source.into()).await {
        Err(Error::Refused(Refusal::NotFound(_))) if services.config.get().sources.contains_key(source) => {
            None
        }
        run => Some(run?),
    };
    let is_running = run.as_ref().is_some_and(|run| run.state == RunState::Running);
    let content = html! {
        p.lead { "The provider's own list of events for " b { (source) } }
        @if let Some(run) = &run {
            (status(run))
            (facts([
                ("Window", Some(html! { (utc(run.since)) " to " (utc(run.until)) })),
                ("By", Some(plain(run.by.as_deref().unwrap_or("the schedule")))),
                ("Begun", Some(ago(run.started_at, services.env.now()))),
            ]))
            @if !run.outcomes.is_empty() { (outcomes(run)) }
            @if session.can_act() && run.dry_run && run.state == RunState::Done {
                form.row method="post" {
                    (session.proof()) (hidden("since", Some(run.since))) (hidden("until", Some(run.until)))
                    button.primary { "Do it for this window" }
                }
            }
        } @else { p.card { "There has been no run yet." } }
        @if session.can_act() && is_running {
            form.row method="post" { (session.proof()) button name="action" value="stop" { "Stop this run" } }
        } @else if session.can_act() {
            form.card #preview method="post" {
                h2 { "Read a window" }
                p.quiet { "Without Since, it begins where the runs so far have ended. Events that had arrived change nothing." }
                (session.proof()) (hidden("dryRun", Some(true)))
                div.row { (window(&fields)) button { "Preview" } }
            }
        }
    };
    Ok(refreshing(session.page("Catch-up", content), is_running))
}

pub async fn start(
    State(services): State<HttpState>,
    place: FormFields,
    Posted(session, fields): Posted,
) -> PageResponse {
    let (source, now) = (place.exact("source")?, services.env.now());
    let (since, until) = (fields.time("since", now)?, fields.time("until", now)?);
    let request = RunRequest {
        since,
        until,
        is_dry: fields.get("dryRun").is_some(),
        by: Some(session.operator.clone()),
    };
    if fields.get("action") == Some("stop") {
        services.catch_ups.stop(&source.into(), &session.operator).await?;
    } else {
        services.catch_ups.start(&source.into(), request).await?;
    }
    Ok(Redirect::to(&link("/console/catch-up", &[("source", Some(source))])).into_response())
}

fn status(run: &CatchUpView) -> Markup {
    html! { @match run.state {
        RunState::Running => p.card role="status" {
            progress value=(run.progress) {} (run.fetched) " events so far. "
            @if let Some(error) = &run.error { "It is trying again. " (message(error)) }
        },
        RunState::Done if run.dry_run => p.card role="status" { "Nothing has been changed yet. The window has " (run.fetched) " events." },
        RunState::Done => p.done role="status" { (run.fetched) " events were read." },
        RunState::Stopped => p.warning role="status" { "It was stopped after " (run.fetched) " events." },
            RunState::Failed => (alert(&format!("it failed after {} events: {}", run.fetched, run.error.as_deref().unwrap_or_default()))),
    } }
}

fn outcomes(run: &CatchUpView) -> Markup {
    let began = run.started_at.to_string();
    let row = |(outcome, count): (&String, &u64)| {
        let listed =
            [("source", Some(&*run.source)), ("outcome", Some(&**outcome)), ("since", Some(&*began))];
        let more = match outcome.as_str() {
            "duplicate" => plain("These had arrived before."),
            "damaged" => plain("Their records need a repair."),
            _ if run.dry_run => Markup::default(),
            _ => html! { a href=(link("/console/callbacks", &listed)) { "Show them" } },
        };
        [plain(outcome), plain(count), more]
    };
    table(
        "Outcomes",
        [if run.dry_run { "Would be" } else { "Outcome" }, "Events", "Details"],
        run.outcomes.iter().map(row),
    )
}
