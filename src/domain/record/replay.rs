//! Sends a record's notifications again, and gives a client those that today's config would have given it.

use super::model::Record;
use super::publish::wants_topic;
use crate::domain::context::Context;
use crate::domain::fingerprint::Fingerprint;
use crate::domain::ids::{CallbackId, NotificationId};
use crate::domain::journal::{CallbackEntry, NotificationAction, OperatorAction};
use crate::domain::message::{Content, Message, Topic, derived_id};
use crate::domain::notification::{DeliveryState, Notification, NotificationState, Recipient};
use crate::domain::observation::Outcome;
use crate::domain::policy::{Policy, Subscriber};
use crate::domain::snapshot::EventSnapshot;
use crate::domain::time::Time;

#[derive(Clone, Debug)]
pub struct ReplayCommand {
    pub recipient: Recipient,
    /// If this is given, each notification gets a new id that follows from it.
    pub replay_id: Option<String>,
    pub by: String,
    /// What has been replayed at this time or later is left out, so that an interrupted run can be repeated.
    pub unless_replayed_since: Option<Time>,
}

/// One thing in a record that can be replayed to a recipient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplayTarget {
    /// A notification that was delivered, is unsent or is dead.
    Notification(NotificationId),
    /// A message that the client has no notification for.
    Message(Fingerprint),
    /// A stored callback that has no `event.received` yet.
    Callback(CallbackId),
}

/// A [`ReplayTarget`], with the facts that a filter asks about.
pub struct ReplayCandidate {
    pub target: ReplayTarget,
    pub message_key: Fingerprint,
    /// The id of the recipient's notification, or the one that it would have got. A replay does not change it.
    pub original_id: NotificationId,
    /// The id under which it would be sent.
    pub id: NotificationId,
    pub at: Time,
    pub topic: Topic,
    /// What was never given to the client counts as unsent.
    pub state: NotificationState,
    pub first_delivered_at: Option<Time>,
}

impl ReplayCommand {
    fn subscription<'a>(&self, policy: &'a Policy) -> Option<&'a Subscriber> {
        policy.subscribers.iter().find(|one| *one.grant.client == *self.recipient.name())
    }

    /// Whether today's `forward` would give the client an event that was forwarded to nobody when it arrived.
    fn would_be_forwarded(&self, event: &EventSnapshot, policy: &Policy) -> bool {
        let client = policy.forwards_to(event.event_type.as_deref());
        event.forwarded_to.is_none() && client.is_some_and(|client| **client == *self.recipient.name())
    }

    /// Whether the client would have been given a message under this policy.
    fn would_get(&self, message: &Message, policy: &Policy) -> bool {
        self.subscription(policy).is_some_and(|subscriber| message.is_for_subscriber(subscriber))
            || matches!(&message.content, Content::Event(event) if self.would_be_forwarded(event, policy))
    }

    /// The event that the client would have been given for a callback under this policy.
    fn event_in(&self, entry: &CallbackEntry, policy: &Policy) -> Option<EventSnapshot> {
        let event = EventSnapshot {
            id: entry.event_id.clone()?,
            event_type: entry.event_type.clone(),
            owner: entry.owner.clone(),
            document: Some(entry.unpublished?),
            envelope: entry.arrival.envelope(),
            forwarded_to: None,
            related_id: entry.related_id.clone(),
        };
        let wants = |subscriber: &Subscriber| {
            subscriber.wants_event(entry.event_type.as_deref(), entry.owner.as_deref())
        };
        // A replay never forwards an ignored callback, because another record may have forwarded the same event.
        // Only a rerun of the callback checks for that.
        let is_forwarded = entry.outcome != Outcome::Ignored && self.would_be_forwarded(&event, policy);
        (is_forwarded || self.subscription(policy).is_some_and(wants)).then_some(event)
    }

    fn candidate(
        &self,
        target: ReplayTarget,
        message_key: Fingerprint,
        at: Time,
        topic: Topic,
    ) -> ReplayCandidate {
        let original_id = match target {
            ReplayTarget::Notification(id) => id,
            ReplayTarget::Message(_) | ReplayTarget::Callback(_) => {
                derived_id(message_key, &self.recipient, None)
            }
        };
        let id = self
            .replay_id
            .as_deref()
            .map_or(original_id, |replay_id| derived_id(message_key, &self.recipient, Some(replay_id)));
        ReplayCandidate {
            target,
            message_key,
            original_id,
            id,
            at,
            topic,
            state: NotificationState::Unsent,
            first_delivered_at: None,
        }
    }
}

impl Record {
    /// Everything in the record that `command` could send.
    pub fn replay_candidates(&self, command: &ReplayCommand, policy: &Policy) -> Vec<ReplayCandidate> {
        let mut found = Vec::new();
        let can_be_sent = |message: &&Message| {
            !message.erased && !self.is_outdated_progress(message) && !self.is_replayed_for(command, message)
        };
        for message in self.journal.messages.iter().filter(can_be_sent) {
            let candidate = |target, state| ReplayCandidate {
                state,
                ..command.candidate(target, message.key, message.at, message.topic)
            };
            let mut own =
                message.notifications.iter().filter(|one| one.recipient == command.recipient).peekable();
            if own.peek().is_none() && command.would_get(message, policy) {
                found.push(candidate(ReplayTarget::Message(message.key), NotificationState::Unsent));
            }
            // Earlier replays under new ids can have given the recipient several notifications of this message,
            // and only one of them is sent again. A replay under new ids starts from the first notification, so that
            // a repeated call picks the same one. Any other replay sends the newest.
            let is_finished = |one: &&Notification| one.public_state() != NotificationState::Pending;
            let chosen = if command.replay_id.is_some() {
                own.find(is_finished)
            } else {
                // In a record of its own, a notification cannot see the one that has replaced it.
                own.last().filter(is_finished).filter(|one| !one.is_replaced || self.subject.is_some())
            };
            found.extend(chosen.map(|one| ReplayCandidate {
                first_delivered_at: message.first_delivered_to(&command.recipient),
                ..candidate(ReplayTarget::Notification(one.id), one.public_state())
            }));
        }
        for entry in &self.journal.callbacks {
            let key = command.event_in(entry, policy).map(|event| event.message_key());
            if let Some(key) = key.filter(|key| !self.journal.has_message(*key)) {
                found.push(command.candidate(
                    ReplayTarget::Callback(entry.id),
                    key,
                    entry.at,
                    Topic::EventReceived,
                ));
            }
        }
        found
    }

    fn is_replayed_for(&self, command: &ReplayCommand, message: &Message) -> bool {
        self.journal.actions.iter().any(|done| {
            done.action == NotificationAction::Replay
                && done.recipient == command.recipient
                && command.unless_replayed_since.is_some_and(|since| done.at >= since)
                && message.notifications.iter().any(|one| one.id == done.notification)
        })
    }

    /// Replays one target, and gives the id under which it will be sent. This gives `None` if there turns
    /// out to be nothing to send.
    pub fn replay(
        &mut self,
        target: ReplayTarget,
        command: &ReplayCommand,
        cx: &Context,
    ) -> Option<NotificationId> {
        let id = self
            .replay_candidates(command, cx.policy)
            .iter()
            .find(|candidate| candidate.target == target)?
            .id;
        let (message, original) = match target {
            ReplayTarget::Notification(id) => {
                self.journal.notification(id).map(|(message, one)| (message.clone(), Some(one.clone())))?
            }
            ReplayTarget::Message(key) => {
                (self.journal.messages.iter().find(|message| message.key == key)?.clone(), None)
            }
            ReplayTarget::Callback(id) => (self.message_from_callback(id, command, cx)?, None),
        };
        if original.is_none() && !wants_topic(&command.recipient, message.topic, cx) {
            return None;
        }

        if let Some(same) = original.as_ref().filter(|_| command.replay_id.is_none()) {
            self.journal.notification_mut(same.id)?.start_replay(cx.now);
        } else if self.journal.notification(id).is_some()
            || (command.replay_id.is_some() && self.journal.has_replayed(id))
            || cx.lookup.has_notification(id)
        {
            // The same `replayId` was used before, or the client's notification lies in a record of its own.
            return original.map(|_| id);
        } else {
            self.add_replayed(message, id, original.as_ref(), command, cx);
        }
        let action = OperatorAction::new(
            NotificationAction::Replay,
            self.journal.notification(id)?.1,
            &command.by,
            cx.now,
        );
        self.journal.add_action(action);
        Some(id)
    }

    /// Adds a notification that a replay creates. It expires with what it was made from.
    fn add_replayed(
        &mut self,
        message: Message,
        id: NotificationId,
        original: Option<&Notification>,
        command: &ReplayCommand,
        cx: &Context,
    ) {
        if let Some(replaced) = original.and_then(|original| self.journal.notification_mut(original.id)) {
            replaced.is_replaced = true;
        }
        let mut new = Notification::new(id, command.recipient.clone(), DeliveryState::Unsent);
        new.replay = original.map_or(0, |original| original.replay);
        new.expires_at = match original {
            Some(original) => original.expires_at,
            None => Some(message.at + message.retention.unwrap_or(cx.policy.retention)),
        };
        new.start_replay(cx.now);
        match self.journal.messages.iter_mut().find(|stored| stored.key == message.key) {
            Some(stored) => stored.notifications.push(new),
            None => self.journal.add_message(Message { notifications: vec![new], ..message }),
        }
        // The new id replaces a dead one. Otherwise a later retry would deliver the message a second time.
        if let Some(dead) = original.filter(|original| original.state == DeliveryState::Dead) {
            self.journal.discard(|_, notification| notification.id == dead.id);
        }
    }

    fn message_from_callback(
        &mut self,
        id: CallbackId,
        command: &ReplayCommand,
        cx: &Context,
    ) -> Option<Message> {
        let entry = self.journal.callback(id)?;
        let event = command.event_in(entry, cx.policy)?;
        Some(Message {
            key: event.message_key(),
            topic: Topic::EventReceived,
            at: entry.at,
            content: Content::Event(event.into()),
            erased: false,
            retention: Some(cx.policy.retention),
            notifications: Vec::new(),
            trace: None,
        })
    }
}
