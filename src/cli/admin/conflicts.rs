//! `settlehook conflicts`.

use std::collections::{BTreeMap, BTreeSet};

use clap::{Args, Subcommand};
use hyper::Method;
use serde::Serialize;
use serde_json::json;

use super::api::{Api, Page, segment};
use super::bulk::Bulk;
use super::fields::{Fields, rows};
use crate::cli::failure::CliResult;
use crate::cli::output::{facts, plain, say, table};
use crate::json::Json;

const RESOLVE_EXAMPLES: &str = "\
Examples:
  settlehook conflicts resolve cf_1a2b... --action keep --note 'the provider confirms the success'
  settlehook conflicts resolve cf_1a2b... --action set --state failed --error '\"expired\"'
  settlehook conflicts resolve --all --kind deadline --action extend --deadline 6h --dry-run";

#[derive(Subcommand)]
pub enum Command {
    /// List conflicts, oldest first
    #[command(after_help = "Example:\n  settlehook conflicts list --kind state_mismatch")]
    List {
        /// open or resolved
        #[arg(long, default_value = "open")]
        state: String,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        page: Page,
    },
    /// Show both sides of a conflict, and the actions that fit
    Show { id: String },
    /// Resolve a conflict, or all that match a filter
    #[command(after_help = RESOLVE_EXAMPLES)]
    Resolve {
        #[arg(required_unless_present = "all", conflicts_with_all = ["all", "source", "kind", "client", "task_id", "dry_run"])]
        id: Option<String>,
        /// Every open conflict that matches the filter
        #[arg(long)]
        all: bool,
        /// With --all: only show what would be resolved
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        decision: Box<Decision>,
    },
}

#[derive(Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    #[arg(long)]
    source: Option<String>,
    #[arg(long)]
    kind: Option<String>,
    #[arg(long)]
    client: Option<String>,
    #[arg(long = "task", value_name = "ID")]
    task_id: Option<String>,
}

#[derive(Args, Serialize)]
pub struct Decision {
    /// keep, accept, set, extend, adopt, replay, bind or reject
    #[arg(long)]
    action: String,
    #[arg(long)]
    note: Option<String>,
    /// For set: succeeded, failed or canceled
    #[arg(long)]
    state: Option<String>,
    /// For set
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Json::parse(text))]
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Json>,
    /// For set: keep the task's result, even under another state
    #[arg(long, conflicts_with = "result")]
    #[serde(rename = "keepResult", skip_serializing_if = "std::ops::Not::not")]
    keep_result: bool,
    /// For set
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Json::parse(text))]
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Json>,
    /// For extend: a duration from now, or never
    #[arg(long)]
    deadline: Option<String>,
    /// For adopt: the client that gets the task
    #[arg(long, value_name = "CLIENT")]
    #[serde(rename = "client")]
    adopt_for: Option<String>,
    /// For bind: the provider's id of the task
    #[arg(long, value_name = "TASK", conflicts_with = "all", value_parser = pasted_id)]
    #[serde(rename = "taskId", skip_serializing_if = "Option::is_none")]
    bind_to: Option<String>,
    /// Refuse if the task has moved on from this revision
    #[arg(long, conflicts_with = "all")]
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<u32>,
    /// Refuse if anything has changed since `conflicts show` printed this etag
    #[arg(long, conflicts_with = "all")]
    #[serde(skip_serializing_if = "Option::is_none")]
    etag: Option<String>,
}

fn pasted_id(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().into())
}

pub async fn run(api: &Api, command: Command) -> CliResult {
    match command {
        Command::List { state, filter, page } => {
            let mut filter = json!(filter);
            filter["state"] = state.into();
            api.list("/admin/conflicts", &filter, page, list).await
        }
        Command::Show { id } => api.show(&format!("/admin/conflicts/{}", segment(&id)), show).await,
        Command::Resolve { id: Some(id), decision, .. } => {
            let path = format!("/admin/conflicts/{}/resolve", segment(&id));
            api.print(&api.call(Method::POST, &path, Some(Json::of(&decision))).await?, |conflict| {
                say(format!("Resolved with `{}`.\n", conflict.text("/resolution/action")));
                show(conflict);
            });
            Ok(())
        }
        Command::Resolve { id: None, dry_run, filter, decision, .. } => {
            resolve_all(api, &filter, &decision, dry_run).await
        }
    }
}

/// The API accepts at most one outcome for a task in one call. To hold that over many calls, each page is
/// previewed, and only conflicts of tasks that no earlier page had are named in its `etags`.
async fn resolve_all(api: &Api, filter: &Filter, decision: &Decision, dry_run: bool) -> CliResult {
    #[derive(Serialize)]
    struct Request<'a> {
        filter: &'a Filter,
        #[serde(skip_serializing_if = "Option::is_none")]
        etags: Option<BTreeMap<String, Json>>,
        #[serde(flatten)]
        decision: &'a Decision,
    }
    let mut bulk = Bulk::new(api, "/admin/conflicts/resolve", "conflicts");
    let mut accepted = BTreeSet::new();
    loop {
        let mut request = Request { filter, etags: None, decision };
        if decision.action == "accept" {
            let shown = bulk.call(&request, true).await?.list("/items").into_iter();
            let firsts = shown.filter(|one| accepted.insert((one.text("/source"), one.text("/taskId"))));
            request.etags = Some(firsts.map(|one| (one.text("/id"), one.json("/etag"))).collect());
        }
        let page = bulk.call(&request, dry_run).await?;
        if !bulk.advance(&page) {
            return bulk.report("resolved", dry_run, list);
        }
    }
}

fn list(items: &[Fields]) {
    rows(
        items,
        [
            ("ID", "/id"),
            ("KIND", "/kind"),
            ("SOURCE", "/source"),
            ("TASK", "/taskId"),
            ("REQUEST", "/requestId"),
            ("SEEN", "/seen"),
            ("OPENED", "/openedAt"),
        ],
    );
}

fn show(conflict: &Fields) {
    say(format!("{}\n", plain(&conflict.text("/summary"))));
    conflict.facts(&[
        ("id", "/id"),
        ("kind", "/kind"),
        ("state", "/state"),
        ("source", "/source"),
        ("task", "/taskId"),
        ("request", "/requestId"),
    ]);
    conflict.facts(&[
        ("client", "/client"),
        ("owner", "/owner"),
        ("bound to", "/boundTaskId"),
        ("revision", "/revision"),
        ("etag", "/etag"),
        ("expected", "/expect"),
        ("seen", "/seen"),
        ("opened", "/openedAt"),
        ("body", "/callback/excerpt"),
    ]);
    facts([
        ("differs at", conflict.joined("/differs")),
        ("not as expected at", conflict.joined("/unmet")),
        ("actions", conflict.joined("/actions")),
    ]);
    conflict.facts(&[
        ("resolved with", "/resolution/action"),
        ("  by", "/resolution/by"),
        ("  note", "/resolution/note"),
        ("last decision", "/lastDecision/state"),
        ("  by", "/lastDecision/by"),
        ("  at", "/lastDecision/at"),
        ("  note", "/lastDecision/note"),
    ]);
    if !conflict.text("/incoming").is_empty() {
        let row = |field: &str| {
            [
                field.into(),
                conflict.text(&format!("/confirmed/{field}")),
                conflict.text(&format!("/incoming/{field}")),
            ]
        };
        let differing =
            conflict.list("/differs").into_iter().map(|pointer| row(&format!("result{}", pointer.text(""))));
        let all = ["state", "via", "eventId", "owner", "at", "occurredAt", "result", "error"]
            .map(row)
            .into_iter()
            .chain(differing);
        say("");
        table(["", "CONFIRMED", "INCOMING"], all.filter(|[_, a, b]| !a.is_empty() || !b.is_empty()));
    }
    if let parked @ [_, ..] = conflict.list("/parked").as_slice() {
        say("");
        rows(
            parked,
            [
                ("PARKED", "/at"),
                ("EVENT", "/eventId"),
                ("STATE", "/state"),
                ("OCCURRED", "/occurredAt"),
                ("RULED OUT", "/ruledOut"),
                ("WOULD WIN", "/wouldWin"),
            ],
        );
    }
    if let evidence @ [_, _, ..] = conflict.list("/evidence").as_slice() {
        say("");
        rows(
            evidence,
            [
                ("EVIDENCE", "/at"),
                ("VIA", "/via"),
                ("EVENT", "/eventId"),
                ("STATE", "/state"),
                ("RESULT", "/result"),
            ],
        );
    }
}
