//! `settlehook catch-up`.

use std::time::Duration;

use hyper::Method;
use serde_json::json;

use super::api::{Api, Connection, Window, segment};
use super::fields::Fields;
use crate::cli::failure::{CliResult, Failure};
use crate::cli::output::{facts, plain, progress_bar};
use crate::json::Json;

const CHECK_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  settlehook catch-up payments --since 6h --dry-run
  settlehook catch-up payments --since 2026-01-31T09:00:00Z --until 2026-01-31T12:00:00Z

Without --since, it begins where the runs so far have ended. The server goes on if you end this command; --stop ends its run.")]
pub struct Args {
    source: String,
    #[command(flatten)]
    window: Window,
    /// Only count what would come of the events
    #[arg(long)]
    dry_run: bool,
    /// Stop the run that is under way
    #[arg(long, conflicts_with_all = ["dry_run", "since", "until"])]
    stop: bool,
    #[command(flatten)]
    pub connection: Connection,
}

pub async fn run(api: &Api, Args { source, window, dry_run, stop, .. }: &Args) -> CliResult {
    let path = format!("/admin/sources/{}/catch-up", segment(source));
    if *stop {
        api.print(&api.call(Method::DELETE, &path, None).await?, show);
        return Ok(());
    }
    let request = json!({ "since": window.since, "until": window.until, "dryRun": dry_run });
    let mut run = api.call(Method::POST, &path, Some(Json::of(&request))).await?;
    let number = run.text("/run");
    let bar = progress_bar();
    while run.text("/state") == "running" {
        bar.set_position((run.text("/progress").parse().unwrap_or(0.0) * 100.0) as u64);
        bar.set_message(plain(&format!("{} events {}", run.text("/fetched"), run.text("/error"))));
        tokio::time::sleep(CHECK_EVERY).await;
        run = api.call(Method::GET, &path, None).await?;
        if run.text("/run") != number {
            return Err(Failure::Refused(
                "the run has ended, and another has begun; the log has its result".into(),
            ));
        }
    }
    drop(bar);
    api.print(&run, show);
    match run.text("/state").as_str() {
        "done" => Ok(()),
        "stopped" => Err(Failure::Refused("the catch-up was stopped".into())),
        _ => Err(Failure::Refused(format!("the catch-up failed: {}", run.text("/error")))),
    }
}

fn show(run: &Fields) {
    let events = if run.text("/dryRun") == "true" { "would be" } else { "outcomes" };
    facts([
        ("state", run.text("/state")),
        ("window", format!("{} to {}", run.text("/since"), run.text("/until"))),
        ("events", run.text("/fetched")),
        (events, run.pairs("/outcomes")),
    ]);
}
