//! `settlehook notifications`.

use super::api::moment;
use crate::domain::Time;
use hyper::Method;
use serde::Serialize;
use serde_json::json;

use super::api::{Api, Page, Window, segment};
use super::bulk::Bulk;
use super::fields::{Fields, rows};
use crate::cli::failure::CliResult;
use crate::cli::output::{self, note, say};
use crate::json::Json;

const REPLAY_EXAMPLES: &str = "\
Examples:
  settlehook notifications replay --client shop --since 2h --dry-run
  settlehook notifications replay --client shop --source exports --task T-1 --new-ids

It needs --client, and one of --since, --delivered-since, --task and --id.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List notifications, oldest first; by default the pending ones
    #[command(after_help = "Example:\n  settlehook notifications list --state dead")]
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        page: Page,
    },
    /// Show a notification, with its failed attempts and its body
    Show { id: String },
    /// Give one notification fresh attempts, or all dead ones
    #[command(after_help = "Example:\n  settlehook notifications retry --all --client shop")]
    Retry {
        #[arg(required_unless_present = "all", conflicts_with_all = ["all", "client"])]
        id: Option<String>,
        #[arg(long)]
        all: bool,
        #[arg(long)]
        client: Option<String>,
    },
    /// Send notifications again, also those that were delivered
    #[command(after_help = REPLAY_EXAMPLES)]
    Replay {
        #[command(flatten)]
        filter: Filter,
        /// Send each under a new webhook-id, for an application that has recorded the old one
        #[arg(long)]
        new_ids: bool,
        /// With --new-ids: a name from which the ids follow, so that repeating the command does nothing
        #[arg(long, value_name = "NAME", requires = "new_ids")]
        replay_id: Option<String>,
        /// Only show what would be sent
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    /// pending, dead, delivered, unsent or all
    #[arg(long)]
    state: Option<String>,
    #[arg(long)]
    client: Option<String>,
    #[arg(long)]
    source: Option<String>,
    #[arg(long = "task", value_name = "ID")]
    task_id: Option<String>,
    /// Such as task.settled
    #[arg(long)]
    r#type: Option<String>,
    /// A notification's webhook-id
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    /// First delivered at this time or later; --since goes by the time of creation
    #[arg(long, value_name = "TIME", value_parser = moment)]
    #[serde(skip_serializing_if = "Option::is_none")]
    delivered_since: Option<Time>,
    /// The same, for the end
    #[arg(long, value_name = "TIME", value_parser = super::api::end)]
    #[serde(skip_serializing_if = "Option::is_none")]
    delivered_until: Option<Time>,
    #[command(flatten)]
    #[serde(flatten)]
    window: Window,
}

pub async fn run(api: &Api, command: Command) -> CliResult {
    match command {
        Command::List { filter, page } => api.list("/admin/notifications", &filter, page, list).await,
        Command::Show { id } => api.show(&format!("/admin/notifications/{}", segment(&id)), show).await,
        Command::Retry { id: Some(id), .. } => {
            retry(api, &format!("/admin/notifications/{}/retry", segment(&id)), None).await
        }
        Command::Retry { client, .. } => {
            retry(api, "/admin/notifications/retry", Some(Json::of(&json!({ "client": client })))).await
        }
        Command::Replay { filter, new_ids, mut replay_id, dry_run } => {
            if new_ids && replay_id.is_none() {
                let made = replay_id.insert(format!("{:016x}", rand::random::<u64>()));
                if !dry_run {
                    note(format!(
                        "If this is interrupted, go on with --replay-id {made}, so that nothing is sent twice."
                    ));
                }
            }
            let request = json!({ "filter": filter, "newIds": new_ids, "replayId": replay_id });
            let bulk =
                Bulk::new(api, "/admin/notifications/replay", "notifications").run(&request, dry_run).await?;
            bulk.report("replayed", dry_run, |items| rows(items, [("ID", "/id"), ("ABOUT", "/subject")]))
        }
    }
}

async fn retry(api: &Api, path: &str, body: Option<Json>) -> CliResult {
    api.print(&api.call(Method::POST, path, body).await?, |answer| {
        say(format!("{} will be delivered again.", answer.text("/retried").parse().unwrap_or(1_u64)));
    });
    Ok(())
}

fn list(items: &[Fields]) {
    rows(
        items,
        [
            ("ID", "/id"),
            ("TYPE", "/type"),
            ("CLIENT", "/client"),
            ("ABOUT", "/subject"),
            ("STATE", "/state"),
            ("ATTEMPTS", "/attempts"),
            ("LAST ERROR", "/lastError"),
        ],
    );
}

fn show(notification: &Fields) {
    notification.facts(&[
        ("id", "/id"),
        ("type", "/type"),
        ("client", "/client"),
        ("source", "/source"),
        ("about", "/subject"),
        ("state", "/state"),
    ]);
    notification.facts(&[
        ("created", "/createdAt"),
        ("delivered", "/deliveredAt"),
        ("next attempt", "/nextAttemptAt"),
        ("replays", "/replay"),
        ("last error", "/lastError"),
    ]);
    if let attempts @ [_, ..] = notification.list("/lastAttempts").as_slice() {
        say("");
        rows(
            attempts,
            [("FAILED AT", "/at"), ("STATUS", "/httpStatus"), ("END", "/end"), ("ANSWER", "/answer")],
        );
    }
    say(format!("\n{}", output::json(&notification.text("/body"))));
}
