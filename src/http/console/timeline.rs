//! A task's whole story: what came, what was decided, and who was told.

use maud::{Markup, html};

use super::notifications::delivery;
use super::parts::{badge, page_by_id, page_of, request_link, short_id, text, utc};
use crate::domain::Origin;
use crate::service::Services;
use crate::service::filters::{Filter, NotificationFilter, Paging, StateFilter, TimeFilter};
use crate::txn::Result;
use crate::view::{Happening, TimelineDetails, TimelineItem};

pub async fn show(
    services: &Services,
    source: &str,
    task_id: &str,
    cursor: Option<String>,
) -> Result<Markup> {
    let timeline = services
        .histories
        .timeline(
            &source.into(),
            &task_id.into(),
            TimeFilter::default().window(),
            Paging { cursor, ..Paging::LARGEST },
        )
        .await?;
    let filter = NotificationFilter {
        state: Some(StateFilter::All),
        source: Some(source.into()),
        task_id: Some(task_id.into()),
        ..NotificationFilter::default()
    };
    let notifications = services.notifications.list(filter, Paging::LARGEST).await?.items;
    let pauses = services.pauses.list().await?;
    let status = |item: &TimelineItem| {
        let found = notifications.iter().find(|one| Some(&one.id) == item.details.notification_id.as_ref());
        found.map(|notification| delivery(notification, &pauses, services))
    };
    Ok(html! {
        h2 { "Timeline" }
        @if let Some(at) = timeline.details_expired_at { p.quiet { "Earlier details expired on " (utc(at)) "." } }
        ol.timeline.card { @for item in &timeline.items { li { (utc(item.at)) div { (describe(source, item, status(item))) } } } }
        @if timeline.dropped > 0 { p.quiet { (timeline.dropped) " entries that decided nothing gave way to the cap." } }
        @if let Some(next) = &timeline.next { p { a href={ (page_of("tasks", source, task_id)) "&cursor=" (next) } { "Later entries" } } }
    })
}

fn describe(
    source: &str,
    TimelineItem { what, details, .. }: &TimelineItem,
    delivery: Option<Markup>,
) -> Markup {
    let TimelineDetails {
        callback_id,
        conflict_id,
        notification_id,
        client,
        state,
        outcome,
        action,
        by,
        note,
        ..
    } = details;
    let link =
        |id: &Option<String>, label: &str| html! { a href=[id.as_deref().and_then(page_by_id)] { (label) } };
    let [client, by] = [client, by].map(|name| html! { b { (name.as_deref().unwrap_or_default()) } });
    let verdict = html! { @if let Some(state) = state { " says " (badge(state)) } @if let Some(outcome) = outcome { " → " (outcome) }
    @if let Some(at) = details.occurred_at { span.quiet { ", dated " (utc(at)) " by the provider" } } };
    let conflict =
        link(conflict_id, &details.kind.map_or("conflict".into(), |kind| format!("{kind} conflict")));
    html! {
        @match what {
            Happening::Submitted => { (client) " submitted the request " @if let Some(id) = &details.request_id { (request_link(source, id)) } },
            Happening::Registered if action.is_some() => { "Adopted for " (client) },
            Happening::Registered => { "Registered for " (client) },
            Happening::Callback => {
                (link(callback_id, if details.origin == Some(Origin::CatchUp) { "Event from catch-up" } else { "Callback" }))
                @for id in details.event_type.iter().chain(&details.event_id) { " " (short_id(id)) }
                (verdict)
            },
            Happening::Query => { "A query" (verdict) },
            Happening::Cancel if details.by.is_some() => { (by) " asked the provider to cancel the task" },
            Happening::Cancel => (cancel_in_words(state.unwrap_or_default())),
            Happening::Deadline => "The deadline passed without an outcome",
            Happening::ConflictOpened => { "The " (conflict) " opened" },
            Happening::ConflictResolved if conflict_id.is_none() => { (by) " set the outcome to " (badge(state.unwrap_or_default())) },
            Happening::ConflictResolved => { (by) " resolved the " (conflict) " with " b { (action.unwrap_or_default()) } },
            Happening::Notification => @match (action, details.r#type) {
                (Some("discard"), _) => { (by) " discarded a notification to " (client) },
                (Some(action), _) => { (by) " asked for a " (action) " of " (link(notification_id, "the notification")) " to " (client) },
                (_, topic) => {
                    (link(notification_id, &topic.map(|topic| topic.to_string()).unwrap_or_default())) " was created for " (client) ". It is now "
                    (delivery.unwrap_or_else(|| badge(state.unwrap_or_default())))
                },
            },
            Happening::Erased => { (by) " erased the task's content" },
        }
        @if let Some(note) = note { " " q { (text(note)) } }
    }
}

pub fn cancel_in_words(state: &str) -> &'static str {
    match state {
        "sent" => "The provider took the request to cancel",
        "refused" => "The provider refused to cancel",
        "failed" => "The request to cancel did not get through",
        _ => "The provider is being asked to cancel",
    }
}
