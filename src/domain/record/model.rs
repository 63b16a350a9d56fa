//! What a record holds.

use crate::domain::conflict::Conflicts;
use crate::domain::ids::{ClientName, SourceName, TaskId};
use crate::domain::journal::Journal;
use crate::domain::refusal::Refusal;
use crate::domain::registration::Registration;
use crate::domain::request::Request;
use crate::domain::task::Task;
use crate::domain::time::Time;
use crate::domain::trace::TraceContext;
use crate::domain::unreadable::Unreadable;

/// The unit that is loaded and saved. One version check covers every rule about it.
///
/// Outside the domain it can be read, but changed only through its methods.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub(in crate::domain) source: SourceName,
    /// The task that the record is about. A request keeps its task's id itself.
    pub(in crate::domain) task_id: Option<TaskId>,
    /// A record can outlive its subject, or never have one, for the sake of its journal.
    pub(in crate::domain) subject: Option<Subject>,
    pub(in crate::domain) journal: Journal,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Task(Box<Task>),
    Request(Box<Request>),
    Unreadable(Unreadable),
    /// The record says that an event was seen, so that its resend is a duplicate.
    Dedup {
        expires_at: Time,
    },
}

impl Record {
    pub fn new(source: SourceName, task_id: Option<TaskId>) -> Self {
        Self { source, task_id, ..Self::default() }
    }

    /// Puts a record together from its stored parts.
    pub fn restore(
        source: SourceName,
        task_id: Option<TaskId>,
        subject: Option<Subject>,
        journal: Journal,
    ) -> Self {
        Self { source, task_id, subject, journal }
    }

    /// A record that only remembers an event, so that a resend is known as a duplicate.
    pub fn dedup(expires_at: Time) -> Self {
        Self { subject: Some(Subject::Dedup { expires_at }), ..Self::default() }
    }

    /// Fills in the source of a record that was stored without one, as dedup records of format 1 were.
    pub fn or_source(mut self, source: &SourceName) -> Self {
        if self.source.is_empty() {
            self.source = source.clone();
        }
        self
    }

    pub fn source(&self) -> &SourceName {
        &self.source
    }

    pub fn task_id(&self) -> Option<&TaskId> {
        self.task_id.as_ref()
    }

    pub fn subject(&self) -> Option<&Subject> {
        self.subject.as_ref()
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Whether its task has been erased. Whatever else belongs to that task must then store no content either.
    pub fn is_task_erased(&self) -> bool {
        self.task().is_some_and(|task| task.erasure.is_some())
    }

    /// An empty record is deleted.
    pub fn is_empty(&self) -> bool {
        self.subject.is_none() && self.journal.is_empty()
    }

    pub fn task(&self) -> Option<&Task> {
        if let Some(Subject::Task(task)) = &self.subject { Some(task) } else { None }
    }

    pub fn request(&self) -> Option<&Request> {
        if let Some(Subject::Request(request)) = &self.subject { Some(request) } else { None }
    }

    pub fn conflicts(&self) -> Option<&Conflicts> {
        match self.subject.as_ref()? {
            Subject::Task(task) => Some(&task.conflicts),
            Subject::Request(request) => Some(&request.conflicts),
            Subject::Unreadable(unreadable) => Some(&unreadable.conflicts),
            Subject::Dedup { .. } => None,
        }
    }

    /// What the client has said about its task or request.
    pub fn registration(&self) -> Option<&Registration> {
        let of_task = self.task().map(|task| &task.registration);
        of_task.or(self.request().map(|request| &request.registration))
    }

    /// The trace in which its task was registered, or its request submitted.
    pub fn trace(&self) -> Option<&TraceContext> {
        self.registration()?.trace.as_deref()
    }

    /// The id of the task that the record belongs to, whatever its subject.
    pub fn owning_task_id(&self) -> Option<&TaskId> {
        self.request().map_or(self.task_id.as_ref(), |request| request.task_id.as_ref())
    }

    /// The registered task, as `client` may see it. An operator passes `None`, and sees every task.
    ///
    /// Another client's task is reported as not found, so that its existence stays private.
    pub fn visible_task(&self, client: Option<&ClientName>) -> Result<&Task, Refusal> {
        let is_visible =
            |task: &&Task| task.client().is_some_and(|own| client.is_none_or(|client| client == own));
        self.task().filter(is_visible).ok_or(Refusal::NotFound("task"))
    }

    /// The request, if it belongs to `client`.
    pub fn visible_request(&self, client: &ClientName) -> Result<&Request, Refusal> {
        self.request()
            .filter(|request| request.registration.client == *client)
            .ok_or(Refusal::NotFound("request"))
    }

    pub(super) fn task_mut(&mut self) -> Option<&mut Task> {
        if let Some(Subject::Task(task)) = &mut self.subject { Some(task) } else { None }
    }

    pub(super) fn conflicts_mut(&mut self) -> Option<&mut Conflicts> {
        match self.subject.as_mut()? {
            Subject::Task(task) => Some(&mut task.conflicts),
            Subject::Request(request) => Some(&mut request.conflicts),
            Subject::Unreadable(unreadable) => Some(&mut unreadable.conflicts),
            _ => None,
        }
    }

    /// Lets `change` work on the task, or on a blank one. A task that stays blank is not kept.
    pub(super) fn with_task<T>(&mut self, now: Time, change: impl FnOnce(&mut Task) -> T) -> T {
        let mut task = match self.subject.take() {
            Some(Subject::Task(task)) => task,
            _ => Box::new(Task::new(now)),
        };
        let result = change(&mut task);
        self.subject = (!task.is_blank()).then_some(Subject::Task(task));
        result
    }

    /// Removes every result, error, reference, metadata value, body and recorded answer.
    pub(super) fn remove_content(&mut self) {
        match &mut self.subject {
            Some(Subject::Task(task)) => task.remove_content(),
            Some(Subject::Request(request)) => request.remove_content(),
            _ => {}
        }
        if let Some(conflicts) = self.conflicts_mut() {
            conflicts.all.iter_mut().for_each(|conflict| conflict.remove_content());
        }
        self.journal.remove_content();
    }
}
