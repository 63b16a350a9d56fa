//! What a record keeps of the past: the callbacks that arrived, and who was told.
//!
//! Everything here has a cap or an expiry, so a record stays small however long its task runs.

use super::callback::Arrival;
use super::fingerprint::{Fingerprint, Hasher};
use super::ids::TaskId;
use super::ids::{CallbackId, ConflictId, EventId, NotificationId};
use super::message::{Message, Topic};
use super::named::named;
use super::notification::DeliveryState;
use super::notification::{Notification, Recipient};
use super::observation::Outcome;
use super::payload::Payload;
use super::time::Time;

/// A record keeps this many callbacks, and as many entries of a task's history.
pub const MAX_ENTRIES: usize = 48;
/// At most this many of them are ones that decided nothing.
pub const MAX_ROUTINE: usize = 16;
const MAX_ACTIONS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Journal {
    pub callbacks: Vec<CallbackEntry>,
    pub messages: Vec<Message>,
    pub actions: Vec<OperatorAction>,
    /// How many entries were dropped because of a cap.
    pub dropped: u32,
    /// When callbacks were last deleted because their time was up.
    pub expired_at: Option<Time>,
    /// After a discard, it stays until then even if only `actions` are left, so that the timeline shows them.
    pub kept_until: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CallbackEntry {
    pub id: CallbackId,
    pub at: Time,
    pub event_id: Option<EventId>,
    pub event_type: Option<String>,
    pub owner: Option<String>,
    pub outcome: Outcome,
    /// Why it was ignored or unreadable.
    pub reason: Option<String>,
    pub conflict: Option<ConflictId>,
    pub importance: Importance,
    pub arrival: Arrival,
    /// The body as JSON, from which a replay can make `event.received` for a new subscriber.
    /// It is `None` if the event has a message already, or must not get one.
    pub unpublished: Option<Payload>,
    /// Whether it was run again and is now stored in another record. Lists show only that one.
    pub has_moved: bool,
    pub expires_at: Time,
    /// Another task that the event concerns. It is stored only together with `unpublished`.
    pub related_id: Option<TaskId>,
}

/// Which entries are dropped first at a cap, from the least important to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Importance {
    /// It decided nothing: progress, a late event or a repeat.
    Routine,
    OpenedConflict,
    Corrected,
    Settled,
}

/// What an operator did with a notification.
#[derive(Clone, Debug, PartialEq)]
pub struct OperatorAction {
    pub at: Time,
    pub by: String,
    pub action: NotificationAction,
    pub notification: NotificationId,
    pub recipient: Recipient,
}

named! {
    pub enum NotificationAction {
        Retry = "retry",
        Replay = "replay",
        Discard = "discard",
    }
}

impl CallbackEntry {
    /// Whether it decided nothing because the config did not want it or could not read it.
    pub fn can_be_rerun(&self) -> bool {
        matches!(self.outcome, Outcome::Ignored | Outcome::Unreadable) && !self.has_moved
    }
}

/// Most lists of a record get one large item, for which `push` would make room four times over.
pub(super) fn push_exact<T>(items: &mut Vec<T>, item: T) {
    items.reserve_exact(1);
    items.push(item);
}

/// Drops the oldest of the least important entries if there are too many, and says how many it dropped.
pub(super) fn enforce_caps<T>(entries: &mut Vec<T>, importance: impl Fn(&T) -> Importance) -> u32 {
    let routine = entries.iter().filter(|entry| importance(entry) == Importance::Routine).count();
    let least = (0..entries.len()).min_by_key(|&position| importance(&entries[position]));
    match least {
        Some(least) if routine > MAX_ROUTINE || entries.len() > MAX_ENTRIES => {
            entries.remove(least);
            1
        }
        _ => 0,
    }
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.callbacks.is_empty() && self.messages.is_empty() && self.kept_until.is_none()
    }

    pub fn callback(&self, id: CallbackId) -> Option<&CallbackEntry> {
        self.callbacks.iter().find(|entry| entry.id == id)
    }

    /// Stores the outcome of a rerun that took the callback to another record, or changed nothing.
    pub(super) fn set_rerun_outcome(&mut self, id: CallbackId, outcome: Outcome) {
        if let Some(entry) = self.callbacks.iter_mut().find(|entry| entry.id == id && entry.can_be_rerun()) {
            entry.outcome = outcome;
            entry.has_moved = !matches!(outcome, Outcome::Duplicate | Outcome::Ignored);
            entry.unpublished = None;
        }
    }

    /// Each notification, with its message.
    pub fn notifications(&self) -> impl Iterator<Item = (&Message, &Notification)> {
        self.messages.iter().flat_map(|message| message.notifications.iter().map(move |one| (message, one)))
    }

    pub fn notification(&self, id: NotificationId) -> Option<(&Message, &Notification)> {
        self.notifications().find(|(_, notification)| notification.id == id)
    }

    pub(super) fn notification_mut(&mut self, id: NotificationId) -> Option<&mut Notification> {
        self.messages.iter_mut().flat_map(|message| &mut message.notifications).find(|one| one.id == id)
    }

    /// Whether some worker holds one of its notifications.
    pub fn has_lease(&self) -> bool {
        self.notifications().any(|(_, one)| matches!(one.state, DeliveryState::Leased(_)))
    }

    /// An id for a callback that arrives now.
    pub(super) fn new_callback_id(&self, arrival: &Arrival, now: Time) -> CallbackId {
        let count = self.dropped.wrapping_add(self.callbacks.len() as u32);
        let id =
            Hasher::default().part(arrival.sha256).part(now.millis().to_be_bytes()).part(count.to_be_bytes());
        CallbackId(id.fingerprint())
    }

    /// An entry with the id of an existing one takes its place, as when a callback is run again.
    pub(super) fn add_callback(&mut self, entry: CallbackEntry) {
        match self.callbacks.iter_mut().find(|known| known.id == entry.id) {
            Some(known) => *known = CallbackEntry { at: known.at, ..entry },
            None => push_exact(&mut self.callbacks, entry),
        }
        self.dropped =
            self.dropped.saturating_add(enforce_caps(&mut self.callbacks, |entry| entry.importance));
    }

    pub(super) fn add_message(&mut self, message: Message) {
        push_exact(&mut self.messages, message);
        let is_old_progress =
            |message: &Message| message.topic == Topic::TaskProgress && message.is_finished();
        if self.messages.iter().filter(|message| is_old_progress(message)).count() > MAX_ROUTINE
            && let Some(oldest) = self.messages.iter().position(is_old_progress)
        {
            self.messages.remove(oldest);
            self.dropped = self.dropped.saturating_add(1);
        }
    }

    pub(super) fn add_action(&mut self, action: OperatorAction) {
        self.actions.push(action);
        if self.actions.len() > MAX_ACTIONS {
            self.actions.remove(0);
            self.dropped = self.dropped.saturating_add(1);
        }
    }

    /// Whether a replay has sent something under this id, even if that notification is gone by now.
    pub(super) fn has_replayed(&self, id: NotificationId) -> bool {
        self.actions.iter().any(|done| done.action == NotificationAction::Replay && done.notification == id)
    }

    /// Gives up the undelivered notifications that are `unwanted`. One that was delivered before it was
    /// replayed counts as delivered again, so that the journal still says who was told.
    pub(super) fn discard(&mut self, unwanted: impl Fn(Fingerprint, &Notification) -> bool) {
        for Message { key, notifications, .. } in &mut self.messages {
            for notification in
                notifications.iter_mut().filter(|one| one.is_undelivered() && unwanted(*key, one))
            {
                notification.cancel_replay();
            }
        }
        self.remove_notifications(|key, one| one.is_undelivered() && unwanted(key, one));
    }

    pub(super) fn has_message(&self, key: Fingerprint) -> bool {
        self.messages.iter().any(|message| message.key == key)
    }

    /// Removes the notifications that are `unwanted`, and each message that is left without any.
    pub(super) fn remove_notifications(&mut self, unwanted: impl Fn(Fingerprint, &Notification) -> bool) {
        self.messages.retain_mut(|Message { key, notifications, .. }| {
            notifications.retain(|notification| !unwanted(*key, notification));
            !notifications.is_empty()
        });
    }

    pub(super) fn remove_content(&mut self) {
        for entry in &mut self.callbacks {
            entry.arrival.remove_content();
            entry.unpublished = None;
        }
        self.messages.iter_mut().for_each(|message| message.content.remove_content());
        self.remove_answers();
    }

    pub(super) fn remove_answers(&mut self) {
        let notifications = self.messages.iter_mut().flat_map(|message| &mut message.notifications);
        notifications.flat_map(|one| &mut one.failures).for_each(|failure| failure.answer = None);
    }
}
