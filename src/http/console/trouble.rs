//! Everything that needs a person, each with a link to where it is dealt with.

use maud::{Markup, html};

use super::chart::sum;
use super::parts::{ago, link, message};
use crate::domain::catch_up::RunState;
use crate::telemetry::Activity;
use crate::view::{BreakerState, Summary};

/// Each sort of trouble has at most this many lines, because a platform can have thousands of sources.
const MAX_LINES: usize = 12;

pub fn show(summary: &Summary, callbacks: &Activity) -> Markup {
    let all = [of_conflicts(summary), of_store(summary), of_clients(summary), of_sources(summary, callbacks)]
        .map(cut)
        .concat();
    html! { @if all.is_empty() { p.done { "Nothing needs attention." } } @else {
        ul.trouble aria-label="Trouble" { @for item in all { li { (item) } } }
    } }
}

fn cut(mut lines: Vec<Markup>) -> Vec<Markup> {
    let more = lines.split_off(MAX_LINES.min(lines.len())).len();
    lines.extend((more > 0).then(
        || html! { "And " (more) " more like these. " code { "settlehook status --json" } " has them all." },
    ));
    lines
}

fn of_conflicts(Summary { at, conflicts, .. }: &Summary) -> Vec<Markup> {
    let line = html! {
        a href="/console/conflicts" { (counted(conflicts.open, "open conflict")) } " waiting for a decision."
        @if let Some(oldest) = conflicts.oldest_at { " The oldest opened " (ago(oldest, *at)) "." }
    };
    (conflicts.open > 0).then_some(line).into_iter().collect()
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn of_store(Summary { at, store, records, unserved, reload_failed, .. }: &Summary) -> Vec<Markup> {
    let mut all = Vec::new();
    all.extend(reload_failed.then(|| html! { "The latest reload of this instance's config failed, so an older one is in use. The log says why." }));
    all.extend(store.emptied_at.map(
        |when| html! { "The store was emptied " (ago(when, *at)) ", so acknowledged events are lost." },
    ));
    all.extend(
        (store.failing_shards > 0).then(
            || html! { "Shards of the Cluster that are absent or full: " b { (store.failing_shards) } },
        ),
    );
    all.extend((!records.keys.is_empty()).then(|| html! {
        b { (records.damaged) " damaged" } " records, and " (records.newer) " from a newer settlehook. See the manual on "
        code { "settlehook repair" } ". " code { (records.keys.join(", ")) }
    }));
    for (sort, counts) in unserved.by_sort() {
        all.extend(counts.iter().map(|(name, count)| html! { (count) " " (sort) " of " b { (name) } " wait for a config that serves them." }));
    }
    all
}

fn of_clients(
    Summary { at, notifications, paused_clients, pauses_unknown, breakers, .. }: &Summary,
) -> Vec<Markup> {
    let pending = |client| link("/console/notifications", &[("state", Some("pending")), ("client", client)]);
    let mut all = Vec::new();
    all.extend(pauses_unknown.as_ref().map(|why| html! { b { "All deliveries wait" } ", because it is not known who is paused. " (message(why)) }));
    all.extend((notifications.dead > 0).then(|| html! {
        a href="/console/notifications?state=dead" { (counted(notifications.dead, "dead notification")) } " did not reach the application."
    }));
    all.extend(notifications.oldest_at.filter(|_| notifications.are_late).map(|oldest| {
        html! {
            a href=(pending(None)) { "Notifications are late." } " The oldest is from " (ago(oldest, *at)) "."
        }
    }));
    all.extend(paused_clients.iter().map(|pause| html! {
        a href=(pending(Some(&pause.client))) { "Deliveries to " (pause.client) } " were paused by " (pause.by.as_deref().unwrap_or_default())
        @if let Some(since) = pause.since { ", " (ago(since, *at)) } "."
    }));
    let failing = breakers.clients.iter().filter(|(_, state)| **state == BreakerState::Open);
    all.extend(failing.map(|(client, _)| html! { a href=(pending(Some(client))) { "The endpoint of " (client) } " is failing, so its notifications wait." }));
    all
}

fn of_sources(
    Summary { at, breakers, rate_limits, catch_ups, .. }: &Summary,
    callbacks: &Activity,
) -> Vec<Markup> {
    let mut all = Vec::new();
    for (source, [.., refused]) in callbacks.iter().map(|(source, hour)| (source, sum(hour))) {
        all.extend((refused > 0).then(|| html! {
            a href=(link("/console/rejections", &[("source", Some(source))])) { (counted(refused, "refused callback")) " of " (source) } " in the last hour."
        }));
    }
    all.extend(rate_limits.iter().map(|pause| html! {
        "The rate limit of " b { (pause.source) } " pauses its " (pause.calls) ". They go on " (ago(pause.until, *at)) "."
    }));
    let failing = breakers.sources.iter().filter(|(_, state)| **state == BreakerState::Open);
    all.extend(failing.map(
        |(source, _)| html! { "Calls to the provider of " b { (source) } " are failing. The log says why." },
    ));
    all.extend(catch_ups.iter().filter(|run| run.state == RunState::Failed).map(|run| html! {
        a href=(link("/console/catch-up", &[("source", Some(&run.source))])) { "The catch-up of " (run.source) } " failed. "
        (message(run.error.as_deref().unwrap_or_default()))
    }));
    all
}
