//! A source's catch-up: its latest run, and the form that begins another.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::fields::FormFields;
use super::filters::WINDOW;
use super::layout::{PageResponse, refreshing};
use super::list::time_inputs;
use super::parts::{ago, alert, facts, hidden, link, message, plain, table, utc};
use super::session::{Posted, Session};
use crate::domain::CallKind;
use crate::domain::catch_up::{RunRequest, RunState};
use crate::http::problem::{Code, Problem};
use crate::http::state::HttpState;
use crate::txn::unless_unusable;
use crate::view::CatchUpView;

pub async fn show(State(services): State<HttpState>, session: Session, fields: FormFields) -> PageResponse {
    render(&services, &session, &fields, None).await
}

async fn render(
    services: &HttpState,
    session: &Session,
    fields: &FormFields,
    refused: Option<&Problem>,
) -> PageResponse {
    let source = fields.exact("source")?;
    services.sources.get(source).await?;
    let run = unless_unusable(services.catch_ups.latest(&source.into()).await)?;
    let throttled_for = services.throttles.time_left(&source.into(), CallKind::CatchUp).await?;
    let listed = services.catch_ups.list().await?;
    let failed =
        listed.iter().find(|real| real.source == source && real.state == RunState::Failed && !real.dry_run);
    let is_running = run.as_ref().is_some_and(|run| run.state == RunState::Running);
    let content = html! {
        @if let Some(problem) = refused { (alert(&problem.detail)) }
        p.lead { "The provider's own list of events for " b { (source) } }
        @if let Some(left) = throttled_for { p.warning { "The provider's rate limit holds its list back until " (utc(services.env.now() + left)) "." } }
        @if let Some(real) = failed.filter(|_| run.as_ref().is_some_and(|run| run.dry_run)) {
            (alert(&format!("the latest real run failed, and a preview does not make up for it: {}", real.error.as_deref().unwrap_or_default())))
        }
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
                p.quiet { "Without a start, it begins where the runs so far have ended. Events that had arrived change nothing." }
                (session.proof()) (hidden("dryRun", Some(true)))
                div.row { (time_inputs(fields, "Happened", WINDOW)) button { "Preview" } }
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
    match begin_or_stop(&services, &session, &place, &fields).await {
        Err(problem) if problem.code == Code::Invalid => Ok((
            problem.code.status(),
            render(&services, &session, &fields.with("source", place.exact("source")?), Some(&problem))
                .await?,
        )
            .into_response()),
        page => Ok(page?),
    }
}

async fn begin_or_stop(
    services: &HttpState,
    session: &Session,
    place: &FormFields,
    fields: &FormFields,
) -> Result<Response, Problem> {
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
    let (began, ended) = (run.started_at.to_string(), run.ended_at.map(|at| at.to_string()));
    let row = |(outcome, count): (&String, &u64)| {
        let listed = [
            ("source", Some(&*run.source)),
            ("outcome", Some(&**outcome)),
            ("origin", Some("catch_up")),
            ("since", Some(&*began)),
            ("until", ended.as_deref()),
        ];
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
