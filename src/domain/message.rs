//! A message is something to be told. It has one notification for each of its recipients.

use super::payload::Payloads;
use std::time::Duration;

use super::fingerprint::{Fingerprint, Hasher};
use super::ids::NotificationId;
use super::named::{Named, named};
use super::notification::{DeliveryState, Notification, Recipient};
use super::payload::Payload;
use super::snapshot::{ConflictSnapshot, EventSnapshot, RenderedMessage, RequestSnapshot, TaskSnapshot};
use super::time::Time;
use super::trace::TraceContext;

/// A message with more content than this is sent from the queue for large ones.
const LARGE_BYTES: usize = 64 << 10;

named! {
    /// What a notification reports.
    pub enum Topic {
        TaskSettled = "task.settled",
        TaskCorrected = "task.corrected",
        TaskUnknown = "task.unknown",
        TaskProgress = "task.progress",
        RequestRejected = "request.rejected",
        RequestUnknown = "request.unknown",
        EventReceived = "event.received",
        ConflictOpened = "conflict.opened",
    }
}

named! {
    /// Each recipient has these queues, so that one sort of notification cannot hold up another.
    /// They are in order of priority.
    pub enum DeliveryQueue {
        New = "new",
        Large = "large",
        Retries = "retries",
        Replays = "replays",
    }
}

/// Something that a mutation did, and that recipients have to be told of in the same commit.
#[derive(Clone, Debug)]
pub struct DomainEvent {
    pub topic: Topic,
    /// The `timestamp` of its notifications.
    pub at: Time,
    pub content: Content,
    /// What sets this event apart from the record's other events of its topic.
    ///
    /// Notification ids follow from it and not from chance. So if a failover loses a commit and the
    /// provider's resend makes it again, the client sees the same id.
    pub identity: NotificationIdentity,
}

#[derive(Clone)]
pub struct NotificationIdentity(pub Hasher);

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// This identifies the message within its record. The ids of subscribers' notifications follow from it.
    pub key: Fingerprint,
    pub topic: Topic,
    pub at: Time,
    pub content: Content,
    /// An erased message has lost its content, and is never sent again.
    pub erased: bool,
    /// The source's `retention`, for an instance that delivers the message without knowing the source.
    pub retention: Option<Duration>,
    pub notifications: Vec<Notification>,
    pub trace: Option<Box<TraceContext>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Task(Box<TaskSnapshot>),
    Request(Box<RequestSnapshot>),
    Event(Box<EventSnapshot>),
    Conflict(Box<ConflictSnapshot>),
    Rendered(RenderedMessage),
}

impl std::fmt::Debug for NotificationIdentity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.clone().fingerprint().fmt(f)
    }
}

impl NotificationIdentity {
    pub(super) fn message_key(&self, topic: Topic) -> Fingerprint {
        self.0.clone().text(topic.name()).fingerprint()
    }

    /// The id of the notification for the main recipient: the owning client, or the alerts endpoint.
    pub(super) fn main_id(&self, topic: Topic, recipient: &Recipient) -> NotificationId {
        NotificationId(self.0.clone().text(topic.name()).text(recipient.name()).fingerprint())
    }
}

/// The id of a subscriber's notification of a message, or of one that a replay gives a new id.
pub(super) fn derived_id(
    message_key: Fingerprint,
    recipient: &Recipient,
    replay_id: Option<&str>,
) -> NotificationId {
    NotificationId(
        Hasher::default().part(message_key.0).text(recipient.name()).optional(replay_id).fingerprint(),
    )
}

impl Content {
    pub fn payloads(&self) -> Payloads {
        match self {
            Self::Task(task) => task.payloads(),
            Self::Request(request) => request.payloads(),
            Self::Event(event) => event.document.into_iter().chain(event.envelope).collect(),
            Self::Conflict(conflict) => conflict.payloads(),
            Self::Rendered(rendered) => rendered.body.into_iter().collect(),
        }
    }

    pub(super) fn remove_content(&mut self) {
        match self {
            Self::Task(task) => task.remove_content(),
            Self::Request(request) => request.remove_content(),
            Self::Event(event) => (event.document, event.envelope) = (None, None),
            Self::Conflict(conflict) => conflict.remove_content(),
            Self::Rendered(rendered) => rendered.body = None,
        }
    }
}

impl Message {
    /// About how many bytes its body has.
    pub fn size(&self) -> usize {
        512 + self.content.payloads().into_iter().map(Payload::size).sum::<usize>()
    }

    pub fn is_large(&self) -> bool {
        self.size() > LARGE_BYTES
    }

    /// The queue in which one of this message's notifications waits.
    pub fn queue_of(&self, notification: &Notification) -> DeliveryQueue {
        if notification.replay > 0 {
            DeliveryQueue::Replays
        } else if !notification.failures.is_empty() {
            DeliveryQueue::Retries
        } else if self.is_large() {
            DeliveryQueue::Large
        } else {
            DeliveryQueue::New
        }
    }

    /// When a recipient was first told of it, under any id.
    pub fn first_delivered_to(&self, recipient: &Recipient) -> Option<Time> {
        let own = self.notifications.iter().filter(|one| one.recipient == *recipient);
        own.filter_map(Notification::first_delivered_at).min()
    }

    /// The same message, without its notifications.
    pub fn without_notifications(&self) -> Self {
        Self { content: self.content.clone(), notifications: Vec::new(), trace: self.trace.clone(), ..*self }
    }

    pub(super) fn is_finished(&self) -> bool {
        let is_finished =
            |one: &Notification| matches!(one.state, DeliveryState::Delivered(_) | DeliveryState::Unsent);
        self.notifications.iter().all(is_finished)
    }
}
