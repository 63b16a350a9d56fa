//! The three pages of every bulk action: what it will do, its progress, and what came of it.
//!
//! A preview's address names its run. So Back, a reload and a second tab all lead to that run, once it has begun.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::decision::{command, effect};
use super::fields::FormFields;
use super::filters;
use super::layout::{PageResponse, PathId, refreshing};
use super::parts::{alert, facts, hidden, message, page_by_id, plain, short_id, table, task_link, text, utc};
use super::session::{Posted, Session};
use crate::domain::bulk::{BulkResults, BulkRun};
use crate::domain::catch_up::{RunState, Tally};
use crate::domain::{Seen, Time, named};
use crate::http::problem::{Code, Problem};
use crate::http::state::HttpState;
use crate::service::filters::Order;
use crate::service::operators::bulk::{Plan, Preview};
use crate::service::operators::bulk_items::{BulkJob, PlannedItem};
use crate::service::outbox::replay::ReplayOptions;
use crate::telemetry::clip;
use crate::txn::unless_unusable;

named! {
    pub enum JobName {
        Resolve = "resolve",
        Retry = "retry",
        Replay = "replay",
        Rerun = "rerun",
    }
}

/// What the fields of a preview ask for.
struct BulkRequest {
    job: BulkJob,
    title: String,
    effect: String,
    filter: String,
}

impl BulkRequest {
    /// The fields have been through [`pin`].
    fn read(fields: &FormFields, operator: &str, now: Time) -> Result<Self, Problem> {
        let (job, title, effect) = match fields
            .word("job")?
            .ok_or(Problem::invalid("the link names no `job`"))?
        {
            JobName::Resolve => {
                let command = command(operator, fields)?;
                let (title, effect) =
                    (format!("Resolve conflicts with {}", command.action), effect(command.action, None));
                (BulkJob::Resolve(filters::read(fields, Order::Oldest, now)?, command.into()), title, effect)
            }
            JobName::Retry => {
                let job = BulkJob::Retry(filters::notifications(fields, Order::Oldest, now)?);
                (job, "Retry dead notifications".into(), "Each becomes pending, with fresh attempts.".into())
            }
            JobName::Replay => {
                let replay_id = fields.get("newIds").and(fields.owned("run"));
                let id = if replay_id.is_some() { "a new" } else { "the same" };
                let effect = format!("Each is sent again, with the same body and {id} webhook-id.");
                let options =
                    ReplayOptions { replay_id, unless_replayed_since: fields.time("previewed", now)? };
                (
                    BulkJob::Replay(filters::notifications(fields, Order::Oldest, now)?, options),
                    "Replay notifications".into(),
                    effect,
                )
            }
            JobName::Rerun => {
                let effect = "Each is read again under today's config. The application is notified of what that decides.";
                (
                    BulkJob::Rerun(filters::read(fields, Order::Oldest, now)?),
                    "Run callbacks again".into(),
                    effect.into(),
                )
            }
        };
        let given =
            filters::all_names().filter_map(|name| Some(format!("{name} {}", clip(fields.get(name)?, 100))));
        Ok(Self { job, title, effect, filter: given.collect::<Vec<_>>().join(", ") })
    }
}

/// Names the run, and fixes its times, so that the address means the same later. Nothing newer is ever touched.
fn pin(fields: &FormFields, run_id: &str, now: Time) -> Result<FormFields, Problem> {
    let until = fields.time("until", now)?.map_or(now, |until| until.min(now));
    let mut pinned = fields.clone();
    for name in filters::TIMES {
        if let Some(time) = fields.time(name, now)? {
            pinned = pinned.with(name, time);
        }
    }
    Ok(pinned.with("until", until).with("previewed", now).with("run", run_id))
}

pub async fn preview(
    State(services): State<HttpState>,
    session: Session,
    fields: FormFields,
) -> PageResponse {
    session.check_can_act()?;
    match show_preview(&services, &session, &fields).await {
        Err(problem) if problem.code == Code::Invalid => {
            let content =
                html! { (alert(&problem.detail)) p { "Nothing was changed. " (back_link(&fields)) } };
            Ok((problem.code.status(), session.page("Preview", content)).into_response())
        }
        page => Ok(page?),
    }
}

async fn show_preview(
    services: &HttpState,
    session: &Session,
    fields: &FormFields,
) -> Result<Response, Problem> {
    let now = services.env.now();
    let Some(run_id) = fields.get("run") else {
        let pinned = pin(fields, &hex::encode(services.env.random::<[u8; 12]>()), now)?;
        return Ok(Redirect::to(&format!("/console/preview?{}", pinned.encode())).into_response());
    };
    let earlier = unless_unusable(services.bulk_runs.get(run_id).await)?;
    if let Some(run) = earlier.as_ref().filter(|run| !run.is_interrupted() || fields.get("resume").is_none())
    {
        return Ok(run_page(session, run));
    }
    let request = BulkRequest::read(fields, &session.operator, now)?;
    let Preview { plan, sample, results } =
        services.bulk_runs.preview(&request.job, &session.operator).await?;
    let content = html! {
        p.lead { (request.title) }
        p {
            @if earlier.is_some() { "This is what the interrupted run has left to do. " } @else { "Nothing has been changed yet. " }
            (request.effect)
        }
        (facts([
            ("Filter, with times in UTC", Some(text(&request.filter))),
            ("Matches", Some(plain(plan.len() as u64 + results.left_out_count))),
            ("Left out", Some(plain(results.left_out_count))),
            ("Note", fields.get("note").map(text)),
        ]))
        @if plan.is_empty() { p.card { "There is nothing to do. " (back_link(fields)) } } @else {
            (outcomes("What will happen", &results.done))
            form.row method="post" action="/console/preview" {
                (session.proof())
                @for (name, value) in fields.pairs().filter(|(name, _)| !["proof", "attempt", "plan"].contains(name)) { (hidden(name, Some(value))) }
                (hidden("attempt", Some(earlier.map_or(0, |run| run.attempt + 1))))
                (hidden("plan", Some(write_plan(&plan))))
                button.primary { "Do it for " (plan.len()) }
                (back_link(fields))
            }
        }
        (left_out(&results))
        @if !sample.is_empty() {
            h2 { @if sample.len() < plan.len() { "The first " (sample.len()) " of " (plan.len()) } @else { "Included" } }
            (planned(&sample))
        }
    };
    Ok(session.page("Preview", content))
}

pub async fn start(State(services): State<HttpState>, Posted(session, fields): Posted) -> PageResponse {
    let run_id = fields.get("run").filter(|id| id.len() == 24 && hex::decode(id).is_ok());
    let (run_id, plan) = run_id
        .zip(fields.get("plan").map(read_plan))
        .ok_or(Problem::invalid("the form is not that of a preview"))?;
    let BulkRequest { job, title, filter, .. } =
        BulkRequest::read(&fields, &session.operator, services.env.now())?;
    let run = BulkRun {
        title,
        filter,
        by: session.operator,
        total: plan.len() as u64,
        started_at: services.env.now(),
        request: fields.without(&["plan", "proof", "attempt", "resume"]).encode(),
        attempt: fields.get("attempt").and_then(|attempt| attempt.parse().ok()).unwrap_or(0),
        ..BulkRun::default()
    };
    services.bulk_runs.start(run_id, run, job, plan).await?;
    Ok(Redirect::to(&format!("/console/runs/{run_id}")).into_response())
}

pub async fn progress(
    State(services): State<HttpState>,
    session: Session,
    PathId(id): PathId,
) -> PageResponse {
    Ok(run_page(&session, &services.bulk_runs.get(&id).await?))
}

fn run_page(session: &Session, run: &BulkRun) -> Response {
    let (done, left) = (run.results.done.fetched(), run.results.left_out_count);
    let total = run.total.max(done + left);
    let content = html! {
        p.lead { (run.title) }
        @match run.state {
            RunState::Running => p.card role="status" {
                progress max=(total) value=(done + left) {}
                (done + left) " of " (total) ". It goes on if you leave this page."
            },
            RunState::Done => p.done[left == 0].warning[left > 0] role="status" {
                (done) " of " (total) " done" @if left > 0 { ", and " (left) " left out" } "."
                @if done + left < total { " The other " (total - done - left) " no longer needed it when the run was resumed." }
            },
            RunState::Failed | RunState::Stopped => {
                (alert(&format!("it stopped after at least {done} of {total}: {}", run.error.as_deref().unwrap_or_default())))
                @if session.can_act() && !run.request.is_empty() {
                    p { a #resume href={ "/console/preview?resume=true&" (run.request) } { "Resume it…" } " Nothing is done twice." }
                }
            },
        }
        (facts([
            ("Filter, with times in UTC", Some(text(&run.filter))),
            ("By", Some(plain(&run.by))),
            ("Begun", Some(utc(run.started_at))),
        ]))
        p { (back_link(&FormFields::parse(run.request.as_bytes()))) }
        (outcomes("What was done", &run.results.done))
        (left_out(&run.results))
    };
    refreshing(session.page("Bulk action", content), run.state == RunState::Running)
}

fn back_link(fields: &FormFields) -> Markup {
    html! { @if let Some(list) = fields.place("back") { a #back href=(list) { "Back to the list" } } }
}

fn outcomes(title: &str, tally: &Tally) -> Markup {
    let rows = tally.outcomes.iter().map(|(outcome, count)| [text(outcome), plain(count)]);
    html! { @if !tally.outcomes.is_empty() { (table(title, [title, "How many"], rows)) } }
}

/// The items are grouped by their reason, so that a rare one is not lost among many.
fn left_out(results: &BulkResults) -> Markup {
    let mut sorted = results.left_out.clone();
    sorted.sort_by(|a, b| a.outcome.cmp(&b.outcome));
    html! {
        @if !sorted.is_empty() {
            h2 { "Left out" @if results.left_out_count > sorted.len() as u64 { ": the first " (sorted.len()) " of " (results.left_out_count) } }
            @for group in sorted.chunk_by(|a, b| a.outcome == b.outcome) {
                details.card open[group.len() <= 20] {
                    summary { b { (group.len()) } " × " (message(&group[0].outcome)) }
                    p.links { @for item in group { a href=[page_by_id(&item.id)] { (short_id(item.about.as_deref().unwrap_or(&item.id))) } " " } }
                }
            }
        }
    }
}

pub fn planned(items: &[PlannedItem]) -> Markup {
    let row = |item: &PlannedItem| {
        [
            item.task_id.as_ref().map_or_else(|| short_id(&item.about), |id| task_link(&item.source, id)),
            html! { a href=[item.stored_id.as_deref().and_then(page_by_id)] { (item.what) } },
            plain(&item.before),
            plain(&item.after),
            plain(&item.source),
            utc(item.at),
        ]
    };
    table("Included", ["About", "What", "Before", "After", "Source", "Dates from"], items.iter().map(row))
}

/// Each id is followed by a dot and its etag, if it has one.
fn write_plan(plan: &Plan) -> String {
    plan.iter()
        .map(|(id, seen)| seen.etag.as_ref().map_or_else(|| format!("{id} "), |etag| format!("{id}.{etag} ")))
        .collect()
}

fn read_plan(text: &str) -> Plan {
    let entry = |entry: &str| {
        let (id, etag) = entry.split_once('.').map_or((entry, None), |(id, etag)| (id, Some(etag.into())));
        (id.into(), Seen { etag, revision: None })
    };
    text.split(' ').map(entry).collect()
}
