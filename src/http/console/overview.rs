//! The first page: trouble, the queues, the last hour, and a row for each source and client.

use std::sync::Arc;

use crate::service::sources::lookup::KnownSource;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::layout::PageResponse;
use super::parts::{ago, badge, hidden, link, plain, sentence, table};
use super::session::{Posted, Session};
use super::{chart, trouble};
use crate::config::Config;
use crate::domain::{Named, Recipient};
use crate::http::state::HttpState;
use crate::service::filters::{NotificationFilter, Paging, StateFilter};
use crate::telemetry::{Activity, CALLBACK_SERIES, DELIVERY_SERIES};
use crate::view::{self, BreakerState, NotificationView, Summary};

pub async fn show(State(services): State<HttpState>, session: Session) -> PageResponse {
    let (summary, config) = (services.status.summary().await?, services.config.get());
    let (mut callbacks, deliveries) = services.metrics.last_hour(services.env.local_time());
    // Requests for sources that do not exist are the internet's noise, and no trouble.
    callbacks.remove("");
    let filter = NotificationFilter { state: Some(StateFilter::Dead), ..NotificationFilter::default() };
    // The overview has to stand while a part of the store is away.
    let dead = services.notifications.list(filter, Paging::LARGEST).await.ok();
    let content = html! {
        (trouble::show(&summary, &callbacks))
        (cards(&summary))
        div.sides {
            (chart::show("Callbacks to this instance", &CALLBACK_SERIES, &callbacks))
            (chart::show("Deliveries by this instance", &DELIVERY_SERIES, &deliveries))
        }
        h2 { "Sources" } (sources(&config, &summary, &callbacks, &services.sources.all_known()))
        h2 { "Clients" } (clients(&session, &config, &summary, &deliveries, dead.as_ref()))
    };
    Ok(session.page("Overview", content))
}

pub async fn pause_or_resume(
    State(services): State<HttpState>,
    Posted(session, fields): Posted,
) -> PageResponse {
    let client = fields.exact("client")?;
    match fields.get("action") {
        Some("pause") => services.pauses.pause(client, &session.operator).await?,
        _ => services.pauses.resume(client, &session.operator).await?,
    };
    Ok(Redirect::to("/console").into_response())
}

fn cards(Summary { at, conflicts, notifications, store, .. }: &Summary) -> Markup {
    html! { div.cards {
        section.card {
            h2 { "Open conflicts" }
            a.figure.conflicts[conflicts.open > 0] href="/console/conflicts" { (conflicts.open) }
            @if let Some(oldest) = conflicts.oldest_at { p { "The oldest opened " (ago(oldest, *at)) "." } }
            @else { p.quiet { "Nothing needs a decision." } }
            @for (kind, count) in conflicts.by_kind.iter().filter(|(_, count)| **count > 0) {
                div { a href=(link("/console/conflicts", &[("kind", Some(kind.name()))])) { (count) " " (kind) } }
            }
        }
        section.card {
            h2 { "Notifications waiting" }
            a.figure href="/console/notifications?state=pending" { (notifications.pending) }
            @if let Some(oldest) = notifications.oldest_at { p { "The oldest is from " (ago(oldest, *at)) "." } }
            @else { p.quiet { "None is waiting." } }
        }
        section.card {
            h2 { "Dead notifications" }
            a.figure.dead[notifications.dead > 0] href="/console/notifications?state=dead" { (notifications.dead) }
            p.quiet { "One that is refused, or runs out of attempts, waits here for a retry." }
        }
        section.card {
            h2 { "Store" }
            p { (badge(store.durability)) " " (store.kind) @if store.upgrading { " " (badge("upgrading")) } }
            p.quiet { (sentence(&store.detail)) }
        }
    } }
}

fn sources(config: &Config, summary: &Summary, callbacks: &Activity, stored: &[Arc<KnownSource>]) -> Markup {
    let rows = config.sources.values().map(|source| {
        let name = &*source.name;
        let of_source = |path| link(path, &[("source", Some(name))]);
        let [settled, routine, conflicts, refused] = chart::sum(callbacks.get(name).into_iter().flatten());
        let calls = match summary.breakers.sources.get(name) {
            _ if summary.rate_limits.iter().any(|pause| pause.source == name) => badge("limited"),
            Some(state) => badge(if *state == BreakerState::Open { "failing" } else { "working" }),
            None => Markup::default(),
        };
        let run = summary.catch_ups.iter().find(|run| run.source == name);
        let catch_up = html! { @if source.event_list.is_some() { a href=(of_source("/console/catch-up")) {
            @match run { Some(run) => { @if run.dry_run { "only previewed" } @else { (run.state) } ", begun " (ago(run.started_at, summary.at)) }, None => "none yet" }
        } } };
        [
            html! { a href=(of_source("/console/tasks")) { (name) } },
            html! { a href=(of_source("/console/callbacks")) { (settled + routine + conflicts) } },
            html! { a.refused[refused > 0] href=(of_source("/console/rejections")) { (refused) } },
            calls,
            catch_up,
        ]
    });
    let templates = config.templates.keys().map(|name| {
    let [settled, routine, conflicts, refused] = chart::sum(callbacks.get(name.as_str()).into_iter().flatten());
    let count = stored.iter().filter(|known| known.name.template() == name).count();
    [
        html! { a href=(link("/console/sources", &[("template", Some(name))])) { (name) ".*" } ", " (count) " sources" },
        plain(settled + routine + conflicts),
        html! { a.refused[refused > 0] href=(link("/console/rejections", &[("source", Some(name))])) { (refused) } },
        Markup::default(),
        Markup::default(),
    ]
});
    table(
        "Sources",
        ["Source", "Callbacks, 1 h", "Refused, 1 h", "Calls to it", "Catch-up"],
        rows.chain(templates),
    )
}

fn clients(
    session: &Session,
    config: &Config,
    summary: &Summary,
    deliveries: &Activity,
    dead: Option<&view::Page<NotificationView>>,
) -> Markup {
    let configured = config
        .clients
        .keys()
        .map(|name| &**name)
        .chain(config.alerts.as_ref().map(|_| Recipient::Alerts.name()));
    let mut names: Vec<_> =
        configured.chain(summary.paused_clients.iter().map(|pause| &*pause.client)).collect();
    names.sort_unstable();
    names.dedup();
    let rows = names.into_iter().map(|name| {
        let listed = |state| link("/console/notifications", &[("client", Some(name)), ("state", state)]);
        let is_paused = summary.paused_clients.iter().any(|pause| pause.client == name);
        let receives = config.recipients.receives(&Recipient::from_name(name));
        let state = match summary.breakers.clients.get(name) {
            _ if is_paused => badge("paused"),
            Some(state) => badge(if *state == BreakerState::Open { "failing" } else { "working" }),
            None => plain(if receives { "pulls" } else { "is not notified" }),
        };
        let dead_count = dead.map_or(0, |dead| dead.items.iter().filter(|one| one.client == name).count());
        let is_partial = dead.is_none_or(|dead| dead.next.is_some());
        let action = html! { @if session.can_act() && (receives || is_paused) {
            form method="post" action="/console/clients" {
                (session.proof()) (hidden("client", Some(name)))
                @if is_paused { button name="action" value="resume" { "Resume" } } @else { button name="action" value="pause" { "Pause" } }
            }
        } };
        [
            html! { a href=(listed(None)) { (name) } },
            state,
            plain(chart::sum(deliveries.get(name).into_iter().flatten())[0]),
            html! { a href=(listed(Some("pending"))) { (summary.notifications.by_client.get(name).unwrap_or(&0)) } },
            html! { a.dead[dead_count > 0] href=(listed(Some("dead"))) { (dead_count) @if is_partial { " or more" } } },
            action,
        ]
    });
    table("Clients", ["Client", "State", "Delivered, 1 h", "Waiting", "Dead", ""], rows)
}
