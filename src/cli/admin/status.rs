//! `settlehook status`.

use super::fields::Fields;
use crate::cli::output::facts;

pub fn show(summary: &Fields) {
    let text = |pointer| summary.text(pointer);
    facts([
        (
            "store",
            format!("{}, {}: {}", text("/store/kind"), text("/store/durability"), text("/store/detail")),
        ),
        ("conflicts", format!("{} open", text("/conflicts/open"))),
        ("  by kind", summary.pairs("/conflicts/byKind")),
        ("  oldest", text("/conflicts/oldestAt")),
        (
            "notifications",
            format!("{} pending, {} dead", text("/notifications/pending"), text("/notifications/dead")),
        ),
        ("  by client", summary.pairs("/notifications/byClient")),
        ("  oldest", text("/notifications/oldestAt")),
        (
            "paused",
            summary.lines("/pausedClients", |pause| {
                format!("{} by {}", pause.text("/client"), pause.text("/by"))
            }),
        ),
        ("pauses unknown", text("/pausesUnknown")),
        ("breakers", summary.pairs("/breakers/clients")),
        ("  of sources", summary.pairs("/breakers/sources")),
        (
            "rate limits",
            summary.lines("/rateLimits", |pause| {
                format!(
                    "{} of {} until {}",
                    pause.text("/calls"),
                    pause.text("/source"),
                    pause.text("/until")
                )
            }),
        ),
        (
            "catch-ups",
            summary.lines("/catchUps", |run| {
                format!("{} {} {}", run.text("/source"), run.text("/state"), run.text("/error"))
            }),
        ),
        (
            "unserved",
            ["notifications", "requests", "tasks", "catchUps"]
                .map(|sort| summary.pairs(&format!("/unserved/{sort}")))
                .join(" ")
                .trim()
                .into(),
        ),
        ("bad records", summary.joined("/records/keys")),
        ("store emptied", text("/store/emptiedAt")),
    ]);
}
