//! The list of notifications, and the page of one.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::fields::FormFields;
use super::filters;
use super::layout::{PageResponse, PathId};
use super::list::List;
use super::parts::{
    ago, alert, attempts, badge, facts, link, page_by_id, plain, short_id, table, task_link, text, utc,
};
use super::session::{Posted, Session};
use super::value::JsonValues;
use crate::domain::notification::NotificationState;
use crate::domain::record::Discard;
use crate::domain::{Named, Recipient, Topic};
use crate::http::problem::{Code, Problem};
use crate::http::state::HttpState;
use crate::service::Services;
use crate::service::filters::{Order, StateFilter};
use crate::service::operators::bulk::Preview;
use crate::service::operators::bulk_items::BulkJob;
use crate::view::{NotificationView, PauseView};

pub async fn list(State(services): State<HttpState>, session: Session, fields: FormFields) -> PageResponse {
    let config = services.config.get();
    let clients = config
        .clients
        .keys()
        .map(|name| &**name)
        .chain(config.alerts.as_ref().map(|_| Recipient::Alerts.name()));
    let list = List::new("/console/notifications", &fields)
        .choice_or("all", "State", "state", StateFilter::ALL)
        .choice("Client", "client", clients)
        .source(&config)
        .choice("Type", "type", Topic::ALL)
        .text("Task id", "taskId")
        .times("First delivered", filters::DELIVERY)
        .times("Created", filters::WINDOW);
    list.page(&session, "Notifications", matches(&services, &session, &fields, &list).await)
}

async fn matches(
    services: &Services,
    session: &Session,
    fields: &FormFields,
    list: &List<'_>,
) -> Result<Markup, Problem> {
    let now = services.env.now();
    let filter = filters::notifications(fields, Order::Newest, now)?;
    let (is_bounded, state, pauses) = (filter.bounds_a_replay(), filter.state, services.pauses.list().await?);
    let found = services.notifications.list(filter.clone(), filters::paging(fields)).await?;
    // What a client was never given is no stored notification, so only a preview of its replay can find it.
    let mut never_given = Preview::default();
    let receives = |client: &String| services.config.get().recipients.receives(&Recipient::from_name(client));
    if is_bounded && state == Some(StateFilter::Unsent) && filter.client.as_ref().is_some_and(receives) {
        never_given = services
            .bulk_runs
            .preview(&BulkJob::Replay(filter.clone(), Default::default()), &session.operator)
            .await?;
    }
    let is_cut = never_given.sample.len() < never_given.plan.len();
    never_given.sample.retain(|item| item.stored_id.is_none());
    let row = |one: &NotificationView| {
        let name = html! { a href=[page_by_id(&one.id)] { (one.r#type) } };
        [
            name,
            about(one),
            plain(&one.client),
            delivery(one, &pauses, services),
            plain(&one.source),
            ago(one.created_at, now),
        ]
    };
    Ok(html! {
        @if fields.get("done") == Some("discard") { p.done role="status" { "The notification was discarded. Its task's timeline says so." } }
        @if session.can_act() && state != Some(StateFilter::Pending) {
            @if state == Some(StateFilter::Dead) && !found.items.is_empty() { (list.bulk_form("retry", "Retry all that match", html! {})) }
            @if is_bounded {
                (list.bulk_form("replay", "Replay all that match", html! {
                    label.check { input type="checkbox" name="newIds"; "Under new ids, for an application that has recorded the old ones" }
                }))
                @if filter.since.is_some() {
                    p.warning { "This goes by the time of creation, so it leaves out older notifications that were delivered late. For what an application has dropped, use “First delivered since”." }
                }
            } @else { p.quiet { "To replay notifications, choose a client, and “First delivered since” or a task id." } }
        }
        @if state == Some(StateFilter::Unsent) && !is_bounded { p.quiet { "To see also what a client was never given, choose that client and “Created since”." } }
        @if !found.items.is_empty() || never_given.sample.is_empty() {
            (list.items(&found, |all| table("Notifications", ["Type", "About", "Client", "Delivery", "Source", "Created"], all.iter().map(row))))
        }
        @if !never_given.sample.is_empty() {
            h2 { "Never given to this client" @if is_cut { ": only the first " (never_given.sample.len()) } }
            (super::bulk::planned(&never_given.sample))
        }
    })
}

pub async fn show(
    State(services): State<HttpState>,
    session: Session,
    PathId(id): PathId,
    fields: FormFields,
) -> PageResponse {
    render(&services, &session, &id, &fields, None).await
}

pub async fn act(
    State(services): State<HttpState>,
    PathId(id): PathId,
    Posted(session, fields): Posted,
) -> PageResponse {
    let next = if fields.get("action") == Some("discard") {
        let discarded = services.notifications.discard(&id, Discard::Safe, &session.operator).await;
        discarded.map(|()| "/console/notifications?state=dead&done=discard".into())
    } else {
        services
            .notifications
            .retry(&id, &session.operator)
            .await
            .map(|one| format!("/console/notifications/{}?done=retry", one.id))
    };
    match next.map_err(Problem::from) {
        Ok(next) => Ok(Redirect::to(&next).into_response()),
        Err(problem) => {
            Ok((problem.code.status(), render(&services, &session, &id, &fields, Some(&problem)).await?)
                .into_response())
        }
    }
}

/// Whether and when the recipient was told, or why not.
pub fn delivery(one: &NotificationView, pauses: &[PauseView], services: &Services) -> Markup {
    let (config, now) = (services.config.get(), services.env.now());
    let recipient = Recipient::from_name(&one.client);
    let pause = pauses.iter().find(|pause| pause.client == one.client);
    html! {
        (badge(one.state)) " "
        @match (one.state, &one.last_error) {
            (NotificationState::Delivered, _) => @if let Some(at) = one.delivered_at { "on " (utc(at)) },
            (NotificationState::Unsent, _) => "The client has neither notify nor pull.",
            (NotificationState::Pending, _) if pause.is_some() => "The client is paused.",
            (NotificationState::Pending, _) if !config.recipients.receives(&recipient) => "This config does not serve the client.",
            (_, Some(error)) => {
                "Last attempt: " (text(error)) "."
                @if let Some(at) = one.next_attempt_at.filter(|at| *at > now) { " Next " (ago(at, now)) "." }
            },
            _ if config.notify(&recipient).is_none() => "It waits for one of the client's workers.",
            _ => "It waits for its first attempt.",
        }
        @if one.replay > 0 { " (replay " (one.replay) ")" }
        @if let Some(first) = one.first_delivered_at.filter(|first| Some(*first) != one.delivered_at) { " It was first delivered on " (utc(first)) "." }
    }
}

fn about(one: &NotificationView) -> Markup {
    one.task_id.as_ref().map_or_else(|| short_id(&one.subject), |id| task_link(&one.source, id))
}

async fn render(
    services: &Services,
    session: &Session,
    id: &str,
    fields: &FormFields,
    refused: Option<&Problem>,
) -> PageResponse {
    let one = services.notifications.get(id).await?;
    let values = JsonValues::new(format!("/console/notifications/{}", one.id), [("body", one.body.as_ref())]);
    if let Some(whole) = values.whole(fields, services).await {
        return Ok(whole);
    }
    let only_this = [("job", Some("replay")), ("client", Some(&*one.client)), ("id", Some(&*one.id))];
    let content = html! {
        @match refused {
            Some(problem) if problem.code == Code::NotFound => (alert(&format!("nothing was changed, because it has become {}", one.state))),
            Some(problem) => (alert(&problem.detail)),
            None => @if fields.get("done").is_some() { p.done role="status" { "The retry was asked for." } },
        }
        p.lead { (one.r#type) " to " b { (one.client) } ": " (delivery(&one, &services.pauses.list().await?, services)) }
        (facts([
            ("About", Some(about(&one))),
            ("Source", Some(plain(&one.source))),
            ("Created", Some(utc(one.created_at))),
            ("First delivered", one.first_delivered_at.map(utc)),
            ("Failures since the last retry or replay", (one.attempts > 0).then(|| plain(one.attempts))),
            ("webhook-id", Some(html! { code { (one.id) } })),
        ]))
        @if session.can_act() {
            form.row method="post" {
                (session.proof())
                @match one.state {
                    NotificationState::Pending => button.primary { "Retry now" },
                    NotificationState::Dead => button.primary { "Retry" },
                    _ => a href=(link("/console/preview", &only_this)) { "Send it again…" },
                }
            }
        }
        @if session.can_act() && one.state == NotificationState::Dead {
            details.card #discard {
                summary { "Discard for good…" }
                form method="post" {
                    (session.proof())
                    p { "The application will not get this notification, and that cannot be undone." }
                    button.danger name="action" value="discard" { "Yes, discard it" }
                }
            }
        }
        @if !one.last_attempts.is_empty() { h2 { "The latest failed attempts" } (attempts(&one.last_attempts)) }
        (values.cards(&["body"]))
    };
    Ok(session.page("Notification", content))
}
