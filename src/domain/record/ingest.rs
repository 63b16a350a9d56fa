//! What a verified callback does to its record.

use super::model::{Record, Subject};
use crate::domain::callback::{About, Callback};
use crate::domain::conflict::ConflictKind;
use crate::domain::context::Context;
use crate::domain::fingerprint::{Fingerprint, Hasher};
use crate::domain::ids::TaskId;
use crate::domain::ids::{CallbackId, ConflictId, SourceName};
use crate::domain::journal::{CallbackEntry, Importance};
use crate::domain::message::{Content, DomainEvent, NotificationIdentity, Topic};
use crate::domain::observation::{Outcome, State};
use crate::domain::policy::Policy;
use crate::domain::snapshot::EventSnapshot;
use crate::domain::task::TaskVerdict;
use crate::domain::task::{Applied, Task};
use crate::domain::time::Time;
use crate::domain::unreadable::{Unreadable, UnreadableCallback};

use std::sync::Arc;

/// How a callback ends. Conflicts are named by `C`, which outside the domain is their id in the API.
///
/// An `ignored` or `unreadable` callback is not stored yet. [`Record::keep_ignored`] and
/// [`Record::keep_unreadable`] do that.
#[derive(Clone, Debug, PartialEq)]
pub struct IngestResult<C = ConflictId> {
    pub outcome: Outcome,
    /// The task's state afterwards, if the task is registered and the caller may learn it.
    pub state: Option<State>,
    pub conflict: Option<C>,
    /// Why it was ignored or unreadable. Otherwise this is empty.
    pub reason: String,
}

/// Few callbacks are forwarded, so this key is hashed only when it is needed.
type DedupKey<'a> = &'a dyn Fn(&SourceName) -> Vec<u8>;

impl<C> IngestResult<C> {
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self { outcome, state: None, conflict: None, reason: reason.into() }
    }

    pub fn map_conflict<D>(self, name: impl Fn(C) -> D) -> IngestResult<D> {
        let Self { outcome, state, conflict, reason } = self;
        IngestResult { outcome, state, conflict: conflict.map(name), reason }
    }

    /// Adds the `request_mismatch` that the callback opened. What it did to its task still comes first.
    pub fn with_request_mismatch(self, mismatch: C) -> Self {
        match self.outcome {
            Outcome::Ignored | Outcome::UnknownTask => {
                Self { conflict: Some(mismatch), ..Self::new(Outcome::Conflict, "") }
            }
            Outcome::Unreadable => self,
            _ => Self { conflict: self.conflict.or(Some(mismatch)), ..self },
        }
    }

    /// Whether the rules got to see the callback.
    pub fn has_been_read(&self) -> bool {
        !matches!(self.outcome, Outcome::Ignored | Outcome::Unreadable | Outcome::UnknownTask)
    }
}

impl Callback {
    /// Why the callback is ignored, if that is clear without a look at the store.
    pub fn ignored_outright(&self, policy: &Policy) -> Option<&'static str> {
        match self.about {
            About::Unwanted(_) => Some("the source's `ignore` names it"),
            About::NoTask if !self.has_recipient(policy) => {
                Some("it is about no task, and no client forwards or subscribes to its type")
            }
            _ => None,
        }
    }

    /// Whether it has to bind a request before it is applied. An instance whose config has no `submit` still honours
    /// the token of one that has.
    pub fn names_request(&self, policy: &Policy) -> bool {
        let has_id = || self.report().is_some_and(|report| report.request_id().is_some());
        self.request_token.is_some() || (policy.is_submitted_to() && has_id())
    }

    /// The related task, if it is worth a query after this callback has had `outcome`.
    pub fn task_to_query(&self, outcome: Outcome, policy: &Policy) -> Option<&TaskId> {
        let is_news = !matches!(outcome, Outcome::Duplicate | Outcome::NotOwner);
        self.related_id.as_ref().filter(|_| is_news && policy.is_queried())
    }

    /// For an event about a task, the identity under which its forwarding is remembered.
    pub fn forwarded_identity(&self, source: &str) -> Fingerprint {
        self.forwarding_identity(source).text("forward").fingerprint()
    }

    pub fn unreadable(&self, parse_error: String) -> UnreadableCallback {
        UnreadableCallback {
            arrival: self.arrival.clone(),
            parse_error,
            task_id: self.task_id().cloned(),
            event_id: Some(self.event_id.clone()),
            event_type: self.event_type.clone(),
        }
    }

    fn has_recipient(&self, policy: &Policy) -> bool {
        policy.has_event_recipient(self.event_type.as_deref(), self.owner.as_deref())
    }
}

impl Record {
    /// Applies a callback to the record of its task, or to that of its event if it is about no task.
    ///
    /// `dedup_key` gives the stored key that remembers the event's forwarding, from which the id of its
    /// `event.received` follows. `rerun_of` is the journal entry of a callback that is being run again.
    pub fn apply_callback(
        &mut self,
        callback: &Callback,
        dedup_key: DedupKey,
        rerun_of: Option<CallbackId>,
        cx: &mut Context,
    ) -> IngestResult {
        let verdict = match &callback.about {
            About::Report(report) => self.with_task(cx.now, |task| task.apply_report(report, callback, cx)),
            About::Hint(hint) => self.with_task(cx.now, |task| task.apply_hint(hint, callback, cx)),
            About::NoTask | About::Unwanted(_) => TaskVerdict::Applied(Applied::routine(Outcome::Ignored)),
        };
        let state = self.task().and_then(Task::visible_state);
        let accepted = |outcome, conflict| IngestResult { outcome, state, conflict, reason: String::new() };
        let id = rerun_of.unwrap_or_else(|| self.journal.new_callback_id(&callback.arrival, cx.now));
        let entry = |outcome, applied| journal_entry(id, callback, outcome, applied, cx.now, cx.policy);

        let (result, mut entry) = match verdict {
            TaskVerdict::Rejected => return IngestResult::new(Outcome::UnknownTask, ""),
            TaskVerdict::Unreadable { parse_error, is_foreign } => {
                if !is_foreign {
                    self.forward(callback, dedup_key, cx);
                }
                return IngestResult { state, ..IngestResult::new(Outcome::Unreadable, parse_error) };
            }
            TaskVerdict::Applied(Applied { outcome: Outcome::Duplicate, .. }) => {
                return accepted(Outcome::Duplicate, None);
            }
            TaskVerdict::Foreign(applied) => {
                let entry = CallbackEntry { unpublished: None, ..entry(Outcome::NotOwner, applied) };
                self.journal.add_callback(entry);
                return IngestResult {
                    conflict: applied.conflict,
                    ..IngestResult::new(Outcome::NotOwner, "")
                };
            }
            TaskVerdict::ParkedRepeat => {
                let entry = entry(Outcome::Parked, Applied::routine(Outcome::Parked));
                self.journal.add_callback(CallbackEntry { unpublished: None, ..entry });
                return accepted(Outcome::Duplicate, None);
            }
            TaskVerdict::Applied(applied) => {
                (accepted(applied.outcome, applied.conflict), entry(applied.outcome, applied))
            }
        };

        let forwarding = self.forward(callback, dedup_key, cx);
        if forwarding != Outcome::Ignored {
            entry.unpublished = None;
        }
        // An event is answered by what it did to its task, and by its forwarding only if that was nothing.
        let result = match (entry.outcome, forwarding) {
            (Outcome::Ignored, Outcome::Ignored) if state.is_some() => {
                return IngestResult::new(Outcome::Ignored, "the task of its id is of another kind");
            }
            (Outcome::Ignored, Outcome::Ignored) => {
                return IngestResult::new(
                    Outcome::Ignored,
                    "its task is not registered, and the source ignores such callbacks",
                );
            }
            (Outcome::Ignored, Outcome::Duplicate) => return accepted(Outcome::Duplicate, None),
            (Outcome::Ignored, _) => {
                entry.outcome = Outcome::Forwarded;
                accepted(Outcome::Forwarded, None)
            }
            _ => result,
        };
        self.journal.add_callback(entry);
        result
    }

    /// Applies several callbacks about this record's task as one change, so that only the last outcome is announced.
    pub fn apply_together(
        &mut self,
        callbacks: &[Arc<Callback>],
        dedup_key: impl Fn(&SourceName, &Callback) -> Vec<u8>,
        cx: &mut Context,
    ) {
        let before = self.task().map(|task| task.announcement(cx));
        let before = before.unwrap_or_else(|| Task::default().announcement(cx));
        for callback in callbacks {
            self.apply_callback(callback, &|source| dedup_key(source, callback), None, cx);
        }
        if let Some(task) = self.task_mut() {
            task.announce_only_last(before, cx);
        }
    }

    /// Keeps a callback that was answered `ignored`, once for each distinct event. Says whether it was new.
    pub fn keep_ignored(&mut self, callback: &Callback, reason: &str, cx: &Context) -> bool {
        let identity = callback.report().and_then(|report| report.suggested.identity()).unwrap_or_default();
        let id = CallbackId(callback.forwarding_identity("").part(identity.0).fingerprint());
        let is_new = self.journal.callback(id).is_none();
        if is_new {
            let entry = journal_entry(
                id,
                callback,
                Outcome::Ignored,
                Applied::routine(Outcome::Ignored),
                cx.now,
                cx.policy,
            );
            // What the source does not want must not reach a subscriber through a replay either.
            let unpublished = entry.unpublished.filter(|_| !matches!(callback.about, About::Unwanted(_)));
            let expires_at = cx.now + cx.policy.keep_ignored;
            self.journal.add_callback(CallbackEntry {
                reason: Some(reason.into()),
                unpublished,
                expires_at,
                ..entry
            });
        }
        if callback.task_id().is_none()
            && callback.mentioned_task_id().is_some_and(|id| cx.lookup.is_erased(id))
        {
            self.remove_content();
        }
        is_new
    }

    /// Keeps a callback that could not be read, and gives its conflict.
    pub fn keep_unreadable(
        &mut self,
        callback: &UnreadableCallback,
        tasks_in_batch: &[TaskId],
        cx: &Context,
    ) -> ConflictId {
        let mut unreadable = match self.subject.take() {
            Some(Subject::Unreadable(unreadable)) => unreadable,
            _ => Unreadable::default(),
        };
        unreadable.expires_at = cx.now + cx.policy.retention;
        if !tasks_in_batch.is_empty() {
            unreadable.tasks_in_batch = tasks_in_batch.into();
        }
        let conflict =
            unreadable.conflicts.raise(ConflictKind::Unreadable, Fingerprint::default(), None, cx.now).id;
        if self.journal.callbacks.iter().all(|entry| entry.outcome != Outcome::Unreadable) {
            self.journal.callbacks.clear();
            self.journal.add_callback(callback.journal_entry(conflict, cx.now, unreadable.expires_at));
        }
        self.subject = Some(Subject::Unreadable(unreadable));
        if callback.task_id.as_ref().is_some_and(|id| cx.lookup.is_erased(id)) {
            self.remove_content();
        }
        conflict
    }

    /// Emits the event's one `event.received`, if any client wants it.
    fn forward(&mut self, callback: &Callback, dedup_key: DedupKey, cx: &mut Context) -> Outcome {
        if !callback.has_recipient(cx.policy) {
            return Outcome::Ignored;
        }
        if callback.task_id().is_some() {
            let identity = callback.forwarded_identity(&self.source);
            if cx.lookup.has_seen(identity) {
                return Outcome::Duplicate;
            }
            cx.newly_seen.push(identity);
        } else if self.subject.is_some() {
            return Outcome::Duplicate;
        } else {
            self.subject = Some(Subject::Dedup { expires_at: cx.now + cx.policy.retention });
        }
        let event = EventSnapshot {
            id: callback.event_id.clone(),
            event_type: callback.event_type.clone(),
            owner: callback.owner.clone(),
            document: Some(callback.document),
            envelope: callback.arrival.envelope(),
            forwarded_to: cx.policy.forwards_to(callback.event_type.as_deref()).cloned(),
            related_id: callback.related_id.clone(),
        };
        let identity = NotificationIdentity(Hasher::default().part(dedup_key(&self.source)));
        cx.emit(DomainEvent {
            topic: Topic::EventReceived,
            at: cx.now,
            content: Content::Event(event.into()),
            identity,
        });
        Outcome::Forwarded
    }
}

impl UnreadableCallback {
    pub fn journal_entry(&self, conflict: ConflictId, at: Time, expires_at: Time) -> CallbackEntry {
        CallbackEntry {
            id: CallbackId(conflict.0),
            at,
            event_id: self.event_id.clone(),
            event_type: self.event_type.clone(),
            owner: None,
            outcome: Outcome::Unreadable,
            reason: Some(self.parse_error.clone()),
            conflict: Some(conflict),
            importance: Importance::OpenedConflict,
            arrival: self.arrival.clone(),
            unpublished: None,
            has_moved: false,
            expires_at,
            related_id: None,
        }
    }
}

fn journal_entry(
    id: CallbackId,
    callback: &Callback,
    outcome: Outcome,
    applied: Applied,
    now: Time,
    policy: &Policy,
) -> CallbackEntry {
    let keeps_body = policy.journal || outcome == Outcome::Parked;
    let mut arrival = callback.arrival.clone();
    if !keeps_body {
        arrival.remove_content();
    }
    CallbackEntry {
        id,
        at: callback.arrived_at.unwrap_or(now),
        event_id: Some(callback.event_id.clone()),
        event_type: callback.event_type.clone(),
        owner: callback.owner.clone(),
        outcome,
        reason: None,
        conflict: applied.conflict,
        importance: applied.importance,
        arrival,
        unpublished: policy.journal.then_some(callback.document),
        has_moved: false,
        expires_at: now + policy.retention,
        related_id: callback.related_id.clone().filter(|_| policy.journal),
    }
}
