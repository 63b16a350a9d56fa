//! `settlehook status`: what needs attention, and then the totals, on one screen.

use super::fields::Fields;
use crate::cli::output::{facts, plain, say};
use crate::telemetry::clip;

/// A line names this many clients or sources, and counts the rest.
const NAMED: usize = 3;
const LINE_CHARS: usize = 240;

pub fn show(summary: &Fields) {
    let trouble: Vec<_> = trouble(summary).into_iter().filter(|(_, detail)| !detail.is_empty()).collect();
    say(if trouble.is_empty() { "Nothing needs attention." } else { "Needs attention:" });
    trouble.iter().for_each(|(what, detail)| say(format!("  {what}: {}", plain(&clip(detail, LINE_CHARS)))));
    say("");

    let text = |pointer| summary.text(pointer);
    let breakers = [summary.members("/breakers/clients"), summary.members("/breakers/sources")].concat();
    let open = breakers.iter().filter(|(_, state)| state == "open").count();
    let running = summary.list("/catchUps").into_iter().filter(|run| run.text("/state") == "running");
    facts([
        (
            "store",
            format!("{}, {}: {}", text("/store/kind"), text("/store/durability"), text("/store/detail")),
        ),
        ("conflicts", format!("{} open", text("/conflicts/open"))),
        ("  oldest", text("/conflicts/oldestAt")),
        (
            "notifications",
            format!("{} pending, {} dead", text("/notifications/pending"), text("/notifications/dead")),
        ),
        ("  by client", few(counts(summary, "/notifications/byClient"))),
        ("  oldest", text("/notifications/oldestAt")),
        ("breakers", format!("{open} open, {} closed", breakers.len() - open)),
        ("catching up", few(running.map(|run| run.text("/source")).collect())),
    ]);
}

/// A detail is empty where all is well.
fn trouble(summary: &Fields) -> Vec<(&'static str, String)> {
    let unless =
        |pointer, fine: &str| Some(summary.text(pointer)).filter(|text| text != fine).unwrap_or_default();
    let open = |pointer| {
        few(summary
            .members(pointer)
            .into_iter()
            .filter(|(_, state)| state == "open")
            .map(|(name, _)| name)
            .collect())
    };
    let each = |pointer, describe: fn(&Fields) -> Option<String>| {
        few(summary.list(pointer).iter().filter_map(describe).collect())
    };
    let unserved = ["notifications", "requests", "tasks", "catchUps"]
        .map(|sort| counts(summary, &format!("/unserved/{sort}")));
    vec![
        (
            "the config's last reload failed",
            unless("/reloadFailed", "false")
                .replace("true", "the log says why, and the old config is in use"),
        ),
        ("the store was emptied at", summary.text("/store/emptiedAt")),
        ("shards that are absent or full", unless("/store/failingShards", "0")),
        ("records that cannot be read", each("/records/keys", |key| Some(key.text("")))),
        ("open conflicts", counts(summary, "/conflicts/byKind").join(", ")),
        ("dead notifications", unless("/notifications/dead", "0")),
        (
            "notifications are late, the oldest is from",
            if summary.text("/notifications/areLate") == "true" {
                summary.text("/notifications/oldestAt")
            } else {
                String::new()
            },
        ),
        ("all deliveries wait", summary.text("/pausesUnknown")),
        (
            "paused",
            each("/pausedClients", |pause| {
                Some(format!("{} by {}", pause.text("/client"), pause.text("/by")))
            }),
        ),
        ("failing endpoints", open("/breakers/clients")),
        ("failing providers", open("/breakers/sources")),
        (
            "rate limits",
            each("/rateLimits", |pause| {
                Some(format!(
                    "{} of {} until {}",
                    pause.text("/calls"),
                    pause.text("/source"),
                    pause.text("/until")
                ))
            }),
        ),
        (
            "failed catch-ups",
            each("/catchUps", |run| {
                (run.text("/state") == "failed")
                    .then(|| format!("{} ({})", run.text("/source"), run.text("/error")))
            }),
        ),
        ("unserved work", few(unserved.concat())),
    ]
}

/// An object's members as `name count`, without the zeros.
fn counts(summary: &Fields, pointer: &str) -> Vec<String> {
    summary
        .members(pointer)
        .into_iter()
        .filter(|(_, count)| count != "0")
        .map(|(name, count)| format!("{name} {count}"))
        .collect()
}

fn few(mut items: Vec<String>) -> String {
    let more = items.split_off(NAMED.min(items.len())).len();
    items.extend((more > 0).then(|| format!("and {more} more")));
    items.join(", ")
}
