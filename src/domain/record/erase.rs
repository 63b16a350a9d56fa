//! Removes what a task's records hold about a person or an order.

use super::model::Record;
use super::model::Subject;
use crate::domain::context::Context;
use crate::domain::decision::{Choice, Decision, check_note};
use crate::domain::ids::TaskId;
use crate::domain::journal::{NotificationAction, OperatorAction};
use crate::domain::refusal::Refusal;
use crate::domain::snapshot::RequestState;
use crate::domain::task::Erasure;

#[derive(Clone, Debug)]
pub struct EraseCommand {
    pub by: String,
    pub note: Option<String>,
    /// Whether undelivered notifications and open conflicts are discarded, in place of refusing.
    pub force: bool,
}

impl Record {
    /// Refuses an erasure that would take away what is still needed.
    pub fn check_erasable(&self, command: &EraseCommand) -> Result<(), Refusal> {
        check_note(command.note.as_deref())?;
        let task = self.task();
        if task.is_some_and(|task| task.client().is_some() && !task.ends_wait()) {
            return Err(Refusal::InUse("the task is still open; wait for its outcome, or set one"));
        }
        if command.force {
            return Ok(());
        }
        if self.journal.notifications().any(|(_, notification)| notification.is_undelivered()) {
            return Err(Refusal::InUse("a notification about the task is undelivered; `force` discards it"));
        }
        if self.conflicts().is_some_and(|conflicts| conflicts.any_open()) {
            return Err(Refusal::InUse("a conflict about the task is open; `force` closes it"));
        }
        Ok(())
    }

    /// Erases the record of the task itself, which then stores no further content until it is forgotten. If only
    /// other records have mentioned the task so far, this one is made to remember the erasure.
    pub fn erase_task(&mut self, command: &EraseCommand, cx: &Context) -> Result<(), Refusal> {
        if self.task().is_none() {
            self.with_task(cx.now, |task| task.touch(cx));
        }
        self.erase(command, cx)
    }

    pub fn erase_request(&mut self, command: &EraseCommand, cx: &Context) -> Result<(), Refusal> {
        let request = self.request_mut()?;
        if request.named_task_id().is_some() {
            return Err(Refusal::InUse(
                "the request has a task; erase that, and the request is erased with it",
            ));
        } else if request.state == RequestState::Unknown {
            return Err(Refusal::InUse(
                "the request may have created a task; `bind` or `reject` its conflict first",
            ));
        } else if request.state == RequestState::Submitting || self.journal.has_lease() {
            return Err(Refusal::InUse(
                "the request, or a notification about it, is being sent; wait until that has ended",
            ));
        }
        let erasure = Erasure { at: cx.now, by: command.by.clone(), note: command.note.clone() };
        self.request_mut()?.erasure.get_or_insert(erasure);
        self.erase(command, cx)
    }

    /// Whether it may hold content of a task.
    pub fn mentions(&self, task_id: &TaskId) -> bool {
        self.owning_task_id() == Some(task_id) || self.tasks_in_batch().contains(task_id)
    }

    /// The tasks that a batch which is stored whole has items of.
    pub fn tasks_in_batch(&self) -> &[TaskId] {
        if let Some(Subject::Unreadable(unreadable)) = &self.subject {
            &unreadable.tasks_in_batch
        } else {
            &[]
        }
    }

    /// Erases one record of a task.
    pub fn erase(&mut self, command: &EraseCommand, cx: &Context) -> Result<(), Refusal> {
        self.check_erasable(command)?;
        let EraseCommand { by, note, .. } = command.clone();
        let resolution = Decision::new(Choice::Keep, by.clone(), note.clone()).resolution(cx.now);
        let open: Vec<_> = self
            .conflicts()
            .into_iter()
            .flat_map(|conflicts| conflicts.open())
            .map(|conflict| conflict.id)
            .collect();
        for id in open {
            if let Some(task) = self.task_mut() {
                task.close(id, resolution.clone());
            } else if let Some(conflicts) = self.conflicts_mut() {
                conflicts.close(id, resolution.clone(), None);
            }
        }

        let undelivered =
            self.journal.notifications().filter(|(_, notification)| notification.is_undelivered());
        let discarded: Vec<_> = undelivered
            .map(|(_, one)| OperatorAction::new(NotificationAction::Discard, one, &by, cx.now))
            .collect();
        discarded.into_iter().for_each(|action| self.journal.add_action(action));

        if let Some(task) = self.task_mut() {
            task.erasure.get_or_insert(Erasure { at: cx.now, by, note });
        }
        self.erase_content();
        Ok(())
    }

    /// A message must not change between attempts, so none that loses its content is sent again.
    pub fn erase_content(&mut self) {
        self.journal.discard(|_, _| true);
        self.journal.messages.iter_mut().for_each(|message| message.erased = true);
        self.remove_content();
    }
}
