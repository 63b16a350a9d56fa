//! Which notifications a record keeps, and what operators do with them.

use super::model::Record;
use crate::domain::context::Context;
use crate::domain::ids::NotificationId;
use crate::domain::journal::{Journal, NotificationAction, OperatorAction};
use crate::domain::message::{Message, Topic};
use crate::domain::notification::{DeliveryState, Notification, NotificationState, Recipient};
use crate::domain::refusal::Refusal;
use crate::domain::time::Time;

/// A record keeps this many messages and notifications. Older ones move to records of their own.
const MAX_MESSAGES: usize = 32;
const MAX_NOTIFICATIONS: usize = 512;

/// Which notifications an operator's discard applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    /// Those that would never be sent anyway.
    Safe,
    /// Pending ones too.
    Forced,
}

impl Record {
    /// Retries a notification only if it is dead, and is `client`'s where one is named. Gives its recipient if so.
    pub fn retry_if_dead(
        &mut self,
        id: NotificationId,
        client: Option<&str>,
        by: &str,
        now: Time,
    ) -> Option<Recipient> {
        let (_, Notification { state, recipient, .. }) = self.journal.notification(id)?;
        let is_wanted =
            *state == DeliveryState::Dead && client.is_none_or(|client| client == recipient.name());
        is_wanted.then(|| recipient.clone()).filter(|_| self.retry_notification(id, by, now).is_ok())
    }

    /// Makes a pending or dead notification due now.
    pub fn retry_notification(&mut self, id: NotificationId, by: &str, now: Time) -> Result<(), Refusal> {
        let notification = self.journal.notification_mut(id).filter(|found| found.is_undelivered());
        let notification = notification.ok_or(Refusal::NotFound("notification that is pending or dead"))?;
        notification.retry(now);
        let action = OperatorAction::new(NotificationAction::Retry, notification, by, now);
        self.journal.add_action(action);
        Ok(())
    }

    pub fn discard_notification(
        &mut self,
        id: NotificationId,
        discard: Discard,
        by: &str,
        cx: &Context,
    ) -> Result<(), Refusal> {
        let found = self.journal.notification(id).filter(|(_, found)| found.is_undelivered());
        let (_, notification) = found.ok_or(Refusal::NotFound("notification that is pending or dead"))?;
        let would_be_sent = cx.recipients.receives(&notification.recipient);
        if discard == Discard::Safe
            && would_be_sent
            && notification.public_state() == NotificationState::Pending
        {
            return Err(Refusal::invalid(
                "the notification is still pending; add `?force=true` to discard it all the same",
            ));
        }
        self.journal.add_action(OperatorAction::new(NotificationAction::Discard, notification, by, cx.now));
        self.journal.kept_until = Some(cx.now + cx.policy.retention);
        self.journal.discard(|_, notification| notification.id == id);
        Ok(())
    }

    /// Takes out the notifications that this record has no room for, each as a record of its own.
    ///
    /// A record that is itself such a one passes its `own` id, and keeps no other notification.
    pub fn split_off_notifications(&mut self, own: Option<NotificationId>) -> Vec<(NotificationId, Self)> {
        let mut moved = Vec::new();
        let is_too_long = |journal: &Journal| {
            journal.messages.len() > MAX_MESSAGES || journal.notifications().count() > MAX_NOTIFICATIONS
        };
        let task_id = self.owning_task_id().cloned();
        let mut position = 0;
        while position < self.journal.messages.len() && (own.is_some() || is_too_long(&self.journal)) {
            let message = &mut self.journal.messages[position];
            // Progress has its own cap, and has to stay with its task to be replaced by later progress.
            if message.topic == Topic::TaskProgress && own.is_none() {
                position += 1;
                continue;
            }
            for notification in
                message.notifications.extract_if(.., |one| Some(one.id) != own).collect::<Vec<_>>()
            {
                let mut record = Self::new(self.source.clone(), task_id.clone());
                let id = notification.id;
                record
                    .journal
                    .messages
                    .push(Message { notifications: vec![notification], ..message.without_notifications() });
                moved.push((id, record));
            }
            if message.notifications.is_empty() {
                self.journal.messages.remove(position);
            } else {
                position += 1;
            }
        }
        moved
    }

    /// Only the latest progress of an open task is worth sending. An attempt that is under way may end.
    pub(super) fn drop_outdated_progress(&mut self, now: Time) {
        let outdated = self.journal.messages.iter().filter(|message| self.is_outdated_progress(message));
        let outdated: Vec<_> = outdated.map(|message| message.key).collect();
        if outdated.is_empty() {
            return;
        }
        self.journal.discard(|key, notification| outdated.contains(&key) && !notification.is_under_way(now));
    }

    pub(super) fn is_outdated_progress(&self, message: &Message) -> bool {
        message.topic == Topic::TaskProgress && {
            let latest = self.journal.messages.iter().rfind(|other| other.topic == Topic::TaskProgress);
            self.task().is_none_or(|task| task.settlement.is_some())
                || latest.is_some_and(|latest| latest.key != message.key)
        }
    }
}

impl OperatorAction {
    pub(super) fn new(action: NotificationAction, notification: &Notification, by: &str, at: Time) -> Self {
        Self {
            at,
            by: by.into(),
            action,
            notification: notification.id,
            recipient: notification.recipient.clone(),
        }
    }
}
