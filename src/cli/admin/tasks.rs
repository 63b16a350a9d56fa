//! `settlehook tasks`.

use std::io::IsTerminal;

use hyper::Method;
use serde::Serialize;
use serde_json::json;

use super::api::{Api, Page, Window, segment};
use super::fields::{Fields, rows};
use crate::cli::failure::{CliResult, Failure};
use crate::cli::output::{facts, note, plain, say, table};
use crate::json::Json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List or find tasks, oldest first
    #[command(
        after_help = "Examples:\n  settlehook tasks list --state unknown\n  settlehook tasks list --reference order-1042"
    )]
    List {
        #[command(flatten)]
        filter: Box<Filter>,
        #[command(flatten)]
        page: Page,
    },
    /// Show a task and the events that moved it
    #[command(after_help = "Example:\n  settlehook tasks show exports T-1")]
    Show(Task),
    /// Show what arrived for a task, what was decided, and who was told
    #[command(after_help = "Example:\n  settlehook tasks timeline exports T-1")]
    Timeline {
        #[command(flatten)]
        task: Task,
        #[command(flatten)]
        page: Page,
    },
    /// Ask the provider to stop a task; a query or a callback then decides how it ends
    #[command(after_help = "Example:\n  settlehook tasks cancel exports T-1")]
    Cancel(Task),
    /// Give a task an outcome of your own, or undo a wrong decision; the application is notified
    #[command(
        after_help = "Example:\n  settlehook tasks set exports T-1 --state failed --note 'refunded by hand'"
    )]
    Set {
        #[command(flatten)]
        task: Task,
        #[command(flatten)]
        outcome: Box<StatedOutcome>,
    },
    /// Remove all content that belongs to a task, for good
    #[command(
        after_help = "Example:\n  settlehook tasks erase exports T-1 --note 'asked for by the customer'"
    )]
    Erase {
        #[command(flatten)]
        task: Task,
        #[arg(long)]
        note: Option<String>,
        /// Also discard its undelivered notifications, and close its open conflicts
        #[arg(long)]
        force: bool,
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatedOutcome {
    /// succeeded, failed or canceled
    #[arg(long)]
    state: String,
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Json::parse(text))]
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Json>,
    /// Keep the task's result, even under another state
    #[arg(long, conflicts_with = "result")]
    keep_result: bool,
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Json::parse(text))]
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Json>,
    #[arg(long)]
    note: Option<String>,
    /// Refuse if anything has changed since `tasks show` printed this etag
    #[arg(long)]
    etag: Option<String>,
}

#[derive(clap::Args)]
pub struct Task {
    source: String,
    task_id: String,
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    #[arg(long)]
    state: Option<String>,
    #[arg(long)]
    source: Option<String>,
    #[arg(long)]
    client: Option<String>,
    /// The application's own id, such as an order number
    #[arg(long)]
    reference: Option<String>,
    #[arg(long = "request", value_name = "ID")]
    request_id: Option<String>,
    /// A text in the task's ids or metadata
    #[arg(long = "search", value_name = "TEXT")]
    q: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    window: Window,
}

impl Task {
    fn path(&self) -> String {
        format!("/admin/tasks/{}/{}", segment(&self.source), segment(&self.task_id))
    }
}

pub async fn run(api: &Api, command: Command) -> CliResult {
    match command {
        Command::List { filter, page } => api.list("/admin/tasks", &filter, page, list).await,
        Command::Cancel(task) => {
            api.print(&api.call(Method::POST, &(task.path() + "/cancel"), None).await?, show);
            Ok(())
        }
        Command::Set { task, outcome } => {
            api.print(
                &api.call(Method::POST, &(task.path() + "/set"), Some(Json::of(&outcome))).await?,
                show,
            );
            Ok(())
        }
        Command::Show(task) => api.show(&task.path(), show).await,
        Command::Timeline { task, page } => {
            api.list(&(task.path() + "/timeline"), &json!({}), page, timeline).await
        }
        Command::Erase { task, note, force, yes } => {
            if !yes {
                confirm(&task)?;
            }
            let request = Json::of(&json!({ "note": note, "force": force }));
            let answer = api.call(Method::POST, &(task.path() + "/erase"), Some(request)).await?;
            api.print(&answer, |_| say(format!("The content of {} is erased.", plain(&task.task_id))));
            Ok(())
        }
    }
}

fn confirm(Task { source, task_id }: &Task) -> CliResult {
    if !std::io::stdin().is_terminal() {
        return Err(Failure::Usage("erasing cannot be undone; confirm it with --yes".into()));
    }
    note(plain(&format!(
        "This removes all content of {task_id} on {source}, and cannot be undone. Type yes to go on:"
    )));
    match std::io::stdin().lines().next() {
        Some(Ok(answer)) if answer.trim().eq_ignore_ascii_case("yes") => Ok(()),
        _ => Err(Failure::Refused("nothing was erased".into())),
    }
}

fn list(items: &[Fields]) {
    rows(
        items,
        [
            ("SOURCE", "/source"),
            ("TASK", "/taskId"),
            ("CLIENT", "/client"),
            ("STATE", "/state"),
            ("REVISION", "/revision"),
            ("CREATED", "/createdAt"),
            ("REFERENCE", "/reference"),
        ],
    );
}

fn show(task: &Fields) {
    task.facts(&[
        ("source", "/source"),
        ("task", "/taskId"),
        ("reference", "/reference"),
        ("kind", "/kind"),
        ("client", "/client"),
        ("owner", "/owner"),
        ("request", "/requestId"),
        ("related task", "/relatedId"),
    ]);
    task.facts(&[
        ("state", "/state"),
        ("cancel", "/cancel/state"),
        ("cancel error", "/cancel/error"),
        ("revision", "/revision"),
        ("settled by", "/settledBy"),
        ("reported by", "/reportedBy"),
        ("occurred", "/occurredAt"),
        ("created", "/createdAt"),
        ("settled", "/settledAt"),
    ]);
    task.facts(&[
        ("result", "/result"),
        ("error", "/error"),
        ("expected", "/expect"),
        ("metadata", "/metadata"),
        ("etag", "/etag"),
    ]);
    facts([("conflicts", task.joined("/conflicts"))]);
    if let history @ [_, ..] = task.list("/history").as_slice() {
        say("");
        rows(
            history,
            [
                ("AT", "/at"),
                ("VIA", "/via"),
                ("EVENT", "/eventId"),
                ("STATE", "/state"),
                ("OUTCOME", "/outcome"),
                ("OCCURRED", "/occurredAt"),
                ("BY", "/by"),
            ],
        );
    }
}

fn timeline(items: &[Fields]) {
    let words = |item: &Fields, names: &[&str]| {
        let texts = names.iter().map(|name| item.text(&format!("/{name}")));
        texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ")
    };
    let row = |item: &Fields| {
        [
            item.text("/at"),
            item.text("/what"),
            words(
                item,
                &[
                    "type",
                    "kind",
                    "eventType",
                    "eventId",
                    "state",
                    "outcome",
                    "action",
                    "deliveredAt",
                    "note",
                ],
            ),
            words(item, &["by", "client"]),
            words(item, &["callbackId", "conflictId", "notificationId", "requestId"]),
        ]
    };
    table(["AT", "WHAT", "DETAILS", "WHO", "ID"], items.iter().map(row));
}
