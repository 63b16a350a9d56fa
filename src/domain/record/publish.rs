//! The end of every mutation: its events become notifications, in the same commit.

use super::model::Record;
use crate::domain::context::Context;
use crate::domain::fingerprint::{Fingerprint, Hasher};
use crate::domain::ids::{ClientName, NotificationId};
use crate::domain::message::{Content, DomainEvent, Message, NotificationIdentity, Topic, derived_id};
use crate::domain::notification::{DeliveryState, Notification, Recipient};
use crate::domain::observation::Outcome;
use crate::domain::policy::Subscriber;
use crate::domain::snapshot::EventSnapshot;
use crate::domain::trace::TraceContext;

impl Record {
    /// Runs one mutation, and then records the notifications that follow from it.
    pub fn mutate<T>(&mut self, cx: &mut Context, mutation: impl FnOnce(&mut Self, &mut Context) -> T) -> T {
        let opened_before = self.conflicts().map_or(0, |conflicts| conflicts.opened);
        let result = mutation(self, cx);
        if cx.recipients.alerts {
            self.emit_new_conflicts(opened_before, cx);
        }
        for event in std::mem::take(&mut cx.events) {
            self.publish(event, cx);
        }
        self.drop_outdated_progress(cx.now);
        self.drop_unwanted_content(cx);
        result
    }

    fn emit_new_conflicts(&self, opened_before: u32, cx: &mut Context) {
        let Some(conflicts) = self.conflicts() else { return };
        let first_new =
            conflicts.all.len().saturating_sub(conflicts.opened.wrapping_sub(opened_before) as usize);
        for conflict in conflicts.all[first_new..].iter().filter(|conflict| conflict.is_open()) {
            let identity = NotificationIdentity(Hasher::default().part(conflict.id.0.0));
            let content = Content::Conflict(self.conflict_snapshot(conflict, cx.policy).into());
            cx.emit(DomainEvent { topic: Topic::ConflictOpened, at: cx.now, content, identity });
        }
    }

    fn publish(&mut self, DomainEvent { topic, at, content, identity }: DomainEvent, cx: &Context) {
        let main_recipient = content.main_recipient();
        let mut main_id = main_recipient.as_ref().map(|recipient| identity.main_id(topic, recipient));
        let mut key = match &content {
            Content::Event(event) => event.message_key(),
            _ => identity.message_key(topic),
        };
        // A notification can outlive its task, whose id can then be used again. The later task's
        // notifications get other ids, which follow from the time of its creation.
        if let Content::Task(task) = &content
            && self.is_published(key, main_id, cx)
        {
            let renew = |old: Fingerprint| {
                Hasher::default().part(old.0).part(task.created_at.millis().to_be_bytes()).fingerprint()
            };
            key = renew(key);
            main_id = main_id.map(|id| NotificationId(renew(id.0)));
        }
        let is_event = matches!(content, Content::Event(_));
        if !is_event && self.is_published(key, main_id, cx) {
            return;
        }

        let retention = Some(cx.policy.retention);
        let trace = TraceContext::continued(self.trace(), cx.span.as_deref());
        let mut message =
            Message { key, topic, at, content, erased: false, retention, notifications: Vec::new(), trace };
        let subscribers =
            cx.policy.subscribers.iter().filter(|subscriber| message.is_for_subscriber(subscriber));
        let subscribers = subscribers.map(|subscriber| {
            let recipient = Recipient::Client(subscriber.grant.client.clone());
            (derived_id(key, &recipient, None), recipient)
        });
        let recipients = main_id.zip(main_recipient).into_iter().chain(subscribers);
        let wanted = recipients.filter(|(_, recipient)| wants_topic(recipient, topic, cx));
        message.notifications = wanted.map(|(id, recipient)| new_notification(id, recipient, cx)).collect();
        if is_event && self.is_published(key, main_id, cx) {
            self.add_missing_recipients(message, cx);
        } else if !message.notifications.is_empty() {
            self.journal.add_message(message);
        }
    }

    /// A replay can have given an event to one subscriber before anything forwarded it to the others.
    fn add_missing_recipients(&mut self, new: Message, cx: &Context) {
        let mut messages = self.journal.messages.iter_mut();
        let Some(stored) = messages.find(|stored| stored.key == new.key && !stored.erased) else { return };
        if let (Content::Event(stored), Content::Event(new)) = (&mut stored.content, new.content) {
            stored.forwarded_to = stored.forwarded_to.take().or(new.forwarded_to);
        }
        for notification in new.notifications {
            let is_told = stored.notifications.iter().any(|one| one.recipient == notification.recipient);
            if !is_told && !cx.lookup.has_notification(notification.id) {
                stored.notifications.push(notification);
            }
        }
    }

    fn is_published(&self, key: Fingerprint, main_id: Option<NotificationId>, cx: &Context) -> bool {
        self.journal.has_message(key) || main_id.is_some_and(|id| cx.lookup.has_notification(id))
    }

    /// An erased task stores no further content. Without `journal`, a body is kept only while it is parked.
    fn drop_unwanted_content(&mut self, cx: &Context) {
        // An unreadable callback loses its body only to an erasure.
        if self.unreadable_callback().is_some_and(|entry| entry.arrival.body.is_none()) {
            self.journal.remove_answers();
        }
        let Some(task) = self.task() else { return };
        if task.erasure.is_some() {
            self.remove_content();
        } else if !cx.policy.journal && task.client().is_some() {
            let parked = self.journal.callbacks.iter_mut().filter(|entry| entry.outcome == Outcome::Parked);
            parked.for_each(|entry| entry.arrival.remove_content());
        }
    }
}

pub(super) fn wants_topic(recipient: &Recipient, topic: Topic, cx: &Context) -> bool {
    match recipient {
        Recipient::Client(client) if topic == Topic::TaskProgress => cx.recipients.may_want_progress(client),
        _ => true,
    }
}

/// A notification for a client that this instance does not know is pending, for an instance that does.
fn new_notification(id: NotificationId, recipient: Recipient, cx: &Context) -> Notification {
    let settings = cx.recipients.clients.get(recipient.name());
    if settings.is_some_and(|settings| !settings.receives) {
        let unsent = Notification::new(id, recipient, DeliveryState::Unsent);
        Notification { expires_at: Some(cx.now + cx.policy.retention), ..unsent }
    } else {
        Notification::new(id, recipient, DeliveryState::Due(cx.now))
    }
}

impl Content {
    /// Who is told without subscribing.
    fn main_recipient(&self) -> Option<Recipient> {
        match self {
            Self::Conflict(_) => Some(Recipient::Alerts),
            _ => self.main_client().cloned().map(Recipient::Client),
        }
    }

    fn main_client(&self) -> Option<&ClientName> {
        match self {
            Self::Task(task) => Some(&task.client),
            Self::Request(request) => Some(&request.client),
            Self::Event(event) => event.forwarded_to.as_ref(),
            Self::Conflict(_) | Self::Rendered(_) => None,
        }
    }
}

impl EventSnapshot {
    pub(super) fn message_key(&self) -> Fingerprint {
        Hasher::default().text("event").text(&self.id).optional(self.owner.as_deref()).fingerprint()
    }
}

impl Message {
    /// Whether a subscriber gets this message. The main recipient does not get it a second time.
    pub(super) fn is_for_subscriber(&self, subscriber: &Subscriber) -> bool {
        let is_wanted = match &self.content {
            Content::Task(task) => subscriber.wants_task(task.owner.as_deref()),
            Content::Event(event) => {
                subscriber.wants_event(event.event_type.as_deref(), event.owner.as_deref())
            }
            Content::Request(_) | Content::Conflict(_) | Content::Rendered(_) => false,
        };
        is_wanted && self.content.main_client() != Some(&subscriber.grant.client)
    }
}
