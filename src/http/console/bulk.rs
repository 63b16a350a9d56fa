//! The three pages of every bulk action: what it will do, its progress, and what came of it.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::decision::{command, effect};
use super::fields::FormFields;
use super::filters;
use super::layout::{PageResponse, PathId, refreshing};
use super::parts::{ago, alert, facts, hidden, message, page_by_id, plain, short_id, table, text};
use super::session::{Posted, Session};
use crate::domain::Seen;
use crate::domain::bulk::{BulkItem, BulkResults, BulkRun};
use crate::domain::catch_up::{RunState, Tally};
use crate::domain::{Time, named};
use crate::http::problem::Problem;
use crate::http::state::HttpState;
use crate::service::filters::Order;
use crate::service::operators::bulk::{BulkJob, Plan, Preview};
use crate::telemetry::clip;

/// The fields that say what is done. The others are the filter.
const SETTINGS: [&str; 6] = ["job", "action", "note", "deadline", "adoptFor", "newIds"];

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
    since: Option<Time>,
    /// This is no later than the preview, so that nothing newer is touched.
    until: Time,
    title: String,
    effect: String,
    filter: String,
}

impl BulkRequest {
    /// `run_id` also names a replay under new ids.
    fn read(fields: &FormFields, operator: &str, run_id: &str, now: Time) -> Result<Self, Problem> {
        let (since, until) =
            (fields.time("since", now)?, fields.time("until", now)?.map_or(now, |until| until.min(now)));
        let fields = &fields.with("until", until);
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
                let effect = "Each becomes pending, with fresh attempts.";
                (
                    BulkJob::Retry(filters::notifications(fields, Order::Oldest, now)?),
                    "Retry dead notifications".into(),
                    effect.into(),
                )
            }
            JobName::Replay => {
                let replay_id = fields.get("newIds").map(|_| run_id.to_owned());
                let id = if replay_id.is_some() { "a new" } else { "the same" };
                let effect = format!("Each is sent again, with the same body and {id} webhook-id.");
                (
                    BulkJob::Replay(filters::notifications(fields, Order::Oldest, now)?, replay_id),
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
            filters::NAMES.iter().filter_map(|name| Some(format!("{name} {}", clip(fields.get(name)?, 100))));
        let times = since.map(|since| format!("since {since}")).into_iter().chain([format!("until {until}")]);
        Ok(Self {
            job,
            since,
            until,
            title,
            effect,
            filter: given.chain(times).collect::<Vec<_>>().join(", "),
        })
    }
}

pub async fn preview(
    State(services): State<HttpState>,
    session: Session,
    fields: FormFields,
) -> PageResponse {
    session.check_can_act()?;
    let run_id = hex::encode(services.env.random::<[u8; 12]>());
    let request = BulkRequest::read(&fields, &session.operator, &run_id, services.env.now())?;
    let Preview { plan, sample, results } =
        services.bulk_runs.preview(&request.job, &session.operator).await?;
    let content = html! {
        p.lead { (request.title) }
        p { "Nothing has been changed yet. " (request.effect) }
        (facts([
            ("Filter", Some(text(&request.filter))),
            ("Matches", Some(plain(plan.len() as u64 + results.left_out_count))),
            ("Would be", outcomes(&results.done)),
            ("Left out", Some(plain(results.left_out_count))),
            ("Note", fields.get("note").map(text)),
        ]))
        @if plan.is_empty() { p.card { "There is nothing to do." } } @else {
            form.row method="post" action="/console/preview" {
                (session.proof())
                @for name in SETTINGS.iter().chain(&filters::NAMES) { (hidden(name, fields.get(name))) }
                (hidden("since", request.since)) (hidden("until", Some(request.until)))
                (hidden("run", Some(&run_id))) (hidden("plan", Some(write_plan(&plan))))
                button.primary { "Do it for " (plan.len()) }
            }
        }
        (left_out(&results))
        @if !sample.is_empty() {
            h2 { @if sample.len() < plan.len() { "The first " (sample.len()) " of " (plan.len()) } @else { "Included" } }
            (items("Included", "Would be", &sample))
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
        BulkRequest::read(&fields, &session.operator, run_id, services.env.now())?;
    let run = BulkRun {
        title,
        filter,
        by: session.operator,
        total: plan.len() as u64,
        started_at: services.env.now(),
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
    let run = services.bulk_runs.get(&id).await?;
    let (done, left) = (run.results.done.fetched(), run.results.left_out_count);
    let total = run.total.max(done + left);
    let content = html! {
        p.lead { (run.title) }
        @match run.state {
            RunState::Running => p.card role="status" {
                progress max=(total) value=(done + left) {} (done + left) " of " (total) ". It goes on if you leave this page."
            },
            RunState::Done if left == 0 => p.done role="status" { (done) " of " (total) " done." },
            RunState::Done => p.warning role="status" { (done) " of " (total) " done, and " (left) " left out." },
            RunState::Failed | RunState::Stopped => (alert(&format!(
                "it stopped after at least {done} of {total}: {}. Preview it again for the rest", run.error.as_deref().unwrap_or_default()
            ))),
        }
        (facts([
            ("Filter", Some(text(&run.filter))),
            ("By", Some(plain(&run.by))),
            ("Begun", Some(ago(run.started_at, services.env.now()))),
            ("Outcomes", outcomes(&run.results.done)),
        ]))
        (left_out(&run.results))
    };
    Ok(refreshing(session.page("Bulk action", content), run.state == RunState::Running))
}

fn outcomes(tally: &Tally) -> Option<Markup> {
    let counts: Vec<_> = tally.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    (!counts.is_empty()).then(|| plain(counts.join(", ")))
}

/// The items are grouped by their reason, so that a rare one is not lost among many.
fn left_out(results: &BulkResults) -> Markup {
    let mut sorted = results.left_out.clone();
    sorted.sort_by(|a, b| a.outcome.cmp(&b.outcome));
    html! { @if !sorted.is_empty() {
        h2 { "Left out" @if results.left_out_count > sorted.len() as u64 { ": the first " (sorted.len()) " of " (results.left_out_count) } }
        @for group in sorted.chunk_by(|a, b| a.outcome == b.outcome) {
            details.card open[group.len() <= 20] {
                summary { b { (group.len()) } " × " (message(&group[0].outcome)) }
                p.links { @for item in group { (item_link(item)) " " } }
            }
        }
    } }
}

fn items(label: &str, outcome: &str, items: &[BulkItem]) -> Markup {
    table(label, ["About", outcome], items.iter().map(|item| [item_link(item), plain(&item.outcome)]))
}

fn item_link(item: &BulkItem) -> Markup {
    let name = item.about.as_deref().filter(|about| !about.is_empty()).unwrap_or(&item.id);
    html! { a href=[page_by_id(&item.id)] { (short_id(name)) } }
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
