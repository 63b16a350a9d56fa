//! When the parts of a record are deleted. None of this needs the source's config.

use super::model::{Record, Subject};
use crate::domain::journal::CallbackEntry;
use crate::domain::time::Time;

impl Record {
    /// When [`Record::expire`] next has something to do.
    pub fn next_expiry(&self) -> Option<Time> {
        let callbacks = self.journal.callbacks.iter().filter_map(|entry| self.expiry_of(entry));
        let notifications = self.journal.notifications().filter_map(|(_, notification)| notification.timer());
        let answer = self.request().and_then(|request| request.answer).map(|answer| answer.expires_at);
        callbacks
            .chain(notifications)
            .chain(answer)
            .chain(self.subject_expiry())
            .chain(self.journal.kept_until)
            .min()
    }

    /// Deletes what has expired. A request stays if its task can be remembered until `task_kept_until`.
    pub fn expire(&mut self, task_kept_until: Option<Time>, now: Time) {
        let is_due = |time: Option<Time>| time.is_some_and(|time| time <= now);
        let expired = self.journal.callbacks.iter().filter(|entry| is_due(self.expiry_of(entry)));
        let expired: Vec<_> = expired.map(|entry| entry.id).collect();
        if !expired.is_empty() {
            self.journal.callbacks.retain(|entry| !expired.contains(&entry.id));
            self.journal.expired_at = Some(now);
        }

        let notifications = self.journal.messages.iter_mut().flat_map(|message| &mut message.notifications);
        notifications.for_each(|notification| notification.expire_lease(now));
        self.journal.remove_notifications(|_, notification| {
            !notification.is_undelivered() && is_due(notification.expires_at)
        });

        self.journal.kept_until.take_if(|until| *until <= now);
        if let Ok(request) = self.request_mut() {
            request.answer.take_if(|answer| answer.expires_at <= now);
        }

        if is_due(self.subject_expiry()) {
            self.subject = match (self.subject.take(), task_kept_until) {
                (Some(Subject::Task(task)), _) => {
                    self.journal.actions.clear();
                    self.journal.expired_at = Some(now);
                    task.expire(now).map(|shrunk| Subject::Task(shrunk.into()))
                }
                (Some(Subject::Request(mut request)), Some(until)) => {
                    request.keep_until(until, now);
                    Some(Subject::Request(request))
                }
                (Some(Subject::Request(request)), None) => {
                    self.task_id = request.task_id;
                    None
                }
                _ => None,
            };
        }
    }

    fn subject_expiry(&self) -> Option<Time> {
        match self.subject.as_ref()? {
            Subject::Task(task) => task.expires_at(),
            Subject::Request(request) => request.expires_at(),
            Subject::Unreadable(unreadable) => {
                (!unreadable.conflicts.any_open()).then_some(unreadable.expires_at)
            }
            Subject::Dedup { expires_at } => Some(*expires_at),
        }
    }

    /// A task's callbacks go together, `retention` after its last change, so that its timeline has no gap.
    /// They stay for as long as an operator may need them for a conflict.
    fn expiry_of(&self, entry: &CallbackEntry) -> Option<Time> {
        match &self.subject {
            Some(Subject::Task(task)) if task.awaits_operator() => None,
            Some(Subject::Task(task)) => Some(entry.expires_at.max(task.shrink_at.unwrap_or_default())),
            Some(Subject::Unreadable(_)) => self.subject_expiry(),
            _ => Some(entry.expires_at),
        }
    }
}
