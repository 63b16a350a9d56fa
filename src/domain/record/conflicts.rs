//! Shows and resolves conflicts, whichever kind of subject they belong to.

use super::model::{Record, Subject};
use crate::domain::Action;
use crate::domain::conflict::{Conflict, ConflictKind, DecisionStatus, MAX_OPEN};
use crate::domain::context::Context;
use crate::domain::decision::Decision;
use crate::domain::ids::ConflictId;
use crate::domain::journal::CallbackEntry;
use crate::domain::observation::{Observation, State, Via};
use crate::domain::policy::Policy;
use crate::domain::refusal::Refusal;
use crate::domain::snapshot::{ConflictSnapshot, UnreadableDetails};
use crate::domain::task::{MAX_PARKED, SetResult, Task};

impl Record {
    pub fn conflict(&self, id: ConflictId) -> Result<&Conflict, Refusal> {
        self.conflicts().ok_or(Refusal::NotFound("conflict"))?.get(id)
    }

    /// Refuses a decision that does not fit its conflict, or that rests on something that has changed.
    pub fn check_decision(&self, id: ConflictId, decision: &Decision) -> Result<(), Refusal> {
        match self.conflict(id)?.check(decision)? {
            DecisionStatus::New if !self.is_etag_current(decision) => Err(Refusal::StaleEtag),
            _ => Ok(()),
        }
    }

    /// Closes a conflict. The `replay` of an unreadable callback is recorded here once it has been read again.
    pub fn resolve(
        &mut self,
        id: ConflictId,
        decision: &Decision,
        cx: &mut Context,
    ) -> Result<Option<SetResult>, Refusal> {
        self.check_decision(id, decision)?;
        match &mut self.subject {
            Some(Subject::Task(task)) => task.resolve(id, decision, cx),
            Some(Subject::Request(request)) => request.resolve(id, decision, cx).map(|()| None),
            Some(Subject::Unreadable(unreadable)) => {
                if unreadable.conflicts.get(id)?.check(decision)? == DecisionStatus::New {
                    unreadable.conflicts.close(id, decision.resolution(cx.now), None);
                    unreadable.expires_at = cx.now + cx.policy.retention;
                }
                Ok(None)
            }
            _ => Err(Refusal::NotFound("conflict")),
        }
    }

    /// Carries out an operator's `set` on a task that needs no conflict for it.
    pub fn set_outcome(&mut self, decision: &Decision, cx: &mut Context) -> Result<SetResult, Refusal> {
        self.visible_task(None)?;
        let is_etag_current = self.is_etag_current(decision);
        self.with_task(cx.now, |task| task.set(decision, is_etag_current, cx))
    }

    /// The callback that an unreadable record keeps.
    pub fn unreadable_callback(&self) -> Option<&CallbackEntry> {
        if matches!(self.subject, Some(Subject::Unreadable(_))) {
            self.journal.callbacks.first()
        } else {
            None
        }
    }

    pub fn conflict_snapshot(&self, conflict: &Conflict, policy: &Policy) -> ConflictSnapshot {
        let task = self.task();
        let registration = match (task, self.request()) {
            (Some(task), _) => task.client().map(|_| &task.registration),
            (None, request) => request.map(|request| &request.registration),
        };
        let mut conflict = conflict.clone();
        if conflict.is_open() {
            conflict.confirmed = task.and_then(Task::outcome).cloned();
        }
        let unreadable =
            self.unreadable_callback().map(|CallbackEntry { arrival, reason, .. }| UnreadableDetails {
                parse_error: reason.clone().unwrap_or_default(),
                size: arrival.size,
                sha256: arrival.content_hash(),
                body: arrival.servable_body(),
            });
        ConflictSnapshot {
            summary: summarize(&conflict, unreadable.as_ref()),
            actions: conflict.actions().to_vec(),
            task_id: conflict.other_task.as_ref().or(self.owning_task_id()).cloned(),
            request_id: registration.and_then(|registration| registration.request_id.clone()),
            client: registration.map(|registration| registration.client.clone()),
            owner: registration.and_then(|registration| registration.owner.clone()),
            bound_task_id: self.request().and_then(|request| request.task_id.clone()),
            revision: task.map(Task::revision),
            compare: policy.rules(task.and_then(Task::kind)).compare.clone(),
            unreadable,
            conflict,
        }
    }
}

/// One sentence on what happened.
fn summarize(conflict: &Conflict, unreadable: Option<&UnreadableDetails>) -> String {
    if let Some(unreadable) = unreadable {
        return format!("A correctly signed callback could not be read: {}.", unreadable.parse_error);
    }
    let state_of = |side: &Option<Observation>| side.as_ref().map_or(State::Unknown, |side| side.state);
    let was = state_of(&conflict.confirmed);
    let is = state_of(&conflict.incoming);
    let speaker = match conflict.incoming.as_ref().map_or(Via::Callback, |incoming| incoming.via) {
        Via::Operator => "an operator".into(),
        via => format!("a {via}"),
    };
    let is_answered = conflict.resolution.as_ref().is_some_and(|done| done.action == Action::Auto)
        && conflict.confirmed.as_ref().map(|side| side.content)
            == conflict.incoming.as_ref().map(|side| side.content)
        || !conflict.is_open() && conflict.kind == ConflictKind::StateMismatch;
    match conflict.kind {
        ConflictKind::StateMismatch | ConflictKind::ResultMismatch if was == is && is_answered => {
            format!(
                "The task's outcome was contradicted by {speaker} that says {is}. The task has since been settled as {was}."
            )
        }
        ConflictKind::StateMismatch | ConflictKind::ResultMismatch if was == is => {
            format!("The task {was}, and {speaker} says so too, but with a different result.")
        }
        ConflictKind::StateMismatch | ConflictKind::ResultMismatch => {
            format!("The task was settled as {was}, but {speaker} says {is}.")
        }
        ConflictKind::UnexpectedResult => {
            format!(
                "The provider reports a success, but its result is not what was expected at {}.",
                conflict.unmet.join(", ")
            )
        }
        ConflictKind::Ownership => format!("A callback says {is}, but does not name the task's owner."),
        ConflictKind::Deadline => {
            "The task reached its deadline without an outcome, so it is unknown.".into()
        }
        ConflictKind::Unconfirmed => "The task may have changed, but no query about it was answered.".into(),
        ConflictKind::UnknownTask if conflict.incoming.is_none() => {
            "A callback hints at a change in a task that nobody has registered.".into()
        }
        ConflictKind::UnknownTask => format!("A callback says {is} about a task that nobody has registered."),
        ConflictKind::UnknownRequest => {
            "A request got no clear answer, so its task may or may not exist.".into()
        }
        ConflictKind::RequestMismatch => {
            "The provider names a task for a request that has another, was rejected, or cannot take this one."
                .into()
        }
        ConflictKind::Unreadable => {
            format!(
                "An early callback says {is} to another kind of task, but this task's kind cannot read it."
            )
        }
        ConflictKind::Overflow => format!(
            "The cap of {MAX_OPEN} open conflicts or {MAX_PARKED} parked events was reached; further ones are counted here."
        ),
    }
}
