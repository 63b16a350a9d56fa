//! What a callback or a query does to a task.

use super::{HistoryEntry, MAX_PARKED, MAX_SEEN, Parked, Task};
use crate::domain::conflict::Inquiry;
use crate::domain::policy::UnknownTask;
use crate::domain::rules::{Verdict, judge};
use crate::domain::{
    Callback, Conflict, ConflictKind, Context, Hasher, Observation, Outcome, Policy, Print, Scope, State,
    Statement, Step, Stray,
};

/// How a callback ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heard {
    Taken(Receipt),
    /// The task has another owner. Holds the conflict.
    NotOwner(Print),
    /// The task is not registered, and the source rejects such callbacks.
    UnknownTask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub outcome: Outcome,
    /// The task's state afterwards; `None` if it is not registered.
    pub state: Option<State>,
    pub conflict: Option<Print>,
    /// The event's identity, if the task has no room for it: it must be stored as a mark.
    pub mark: Option<Print>,
}

impl Task {
    /// Whether event identities may lie in marks, which [`Task::hear`] then has to be told of.
    pub fn has_marks(&self) -> bool {
        self.seen.len() >= MAX_SEEN
    }

    /// Whether a callback that names `owner` fails the ownership check.
    pub fn is_foreign(&self, owner: Option<&str>, policy: &Policy) -> bool {
        let adopting = || policy.adopting()?.owner.as_deref();
        let expected = self.holder.as_ref().map_or_else(adopting, |holder| holder.owner.as_deref());
        expected.is_some() && expected != owner
    }

    /// What `callback` says to this task, and so how it is answered. Fails with what to keep instead.
    pub fn statement<'a>(&self, callback: &'a Callback) -> Result<Statement<'a>, &'a Stray> {
        callback.statement(self.holder.as_ref().and(self.kind.as_deref()))
    }

    /// What else it has to hear while it parks, since a registration may name any kind.
    pub fn alternatives<'a>(&self, callback: &'a Callback, policy: &Policy) -> Vec<Statement<'a>> {
        let parks = self.holder.is_none() && policy.unknown_task == UnknownTask::Park;
        callback.alternatives().filter(|_| parks).collect()
    }

    /// `None` while the task is not registered.
    pub fn visible_state(&self) -> Option<State> {
        self.holder.is_some().then(|| self.state())
    }

    /// Takes a callback. `marked` says that a mark of its identity exists.
    pub fn hear(&mut self, statement: &Statement, marked: bool, cx: &mut Context) -> Step<Heard> {
        let event = Observation { at: cx.now, ..statement.observation.clone() };
        match (&self.holder, cx.policy.unknown_task) {
            (None, UnknownTask::Ignore) => return Ok(Heard::Taken(self.receipt(Outcome::Ignored, None))),
            (None, UnknownTask::Reject) => return Ok(Heard::UnknownTask),
            _ => {}
        }
        if self.is_foreign(event.owner.as_deref(), cx.policy) {
            return Ok(Heard::NotOwner(self.raise_ownership(&event, cx)));
        }
        let identity = statement.identity();
        if marked || identity.is_some_and(|identity| self.seen.contains(&identity)) {
            return Ok(Heard::Taken(self.receipt(Outcome::Duplicate, None)));
        }

        self.learn_kind(statement.kind, cx);
        if let (None, Some(adopter)) = (&self.holder, cx.policy.adopting()) {
            self.adopt(adopter, cx)?;
        }
        let mut receipt = if self.holder.is_some() {
            self.observe(event, cx)?
        } else {
            self.park(event, &statement.scope, cx)
        };
        // An event that found no room to park is not used up, so a resend after registration counts.
        if self.holder.is_some() || receipt.outcome == Outcome::Parked {
            if self.has_marks() {
                receipt.mark = identity;
            } else {
                self.seen.extend(identity);
            }
        }
        Ok(Heard::Taken(receipt))
    }

    /// Applies the rules to an observation of a registered task.
    pub fn observe(&mut self, observation: Observation, cx: &mut Context) -> Step<Receipt> {
        let verdict = judge(self.outcome(), &observation, self.rules(cx), cx.shelf)?;
        let fills = verdict == Verdict::Agree && self.lacks_result() && observation.result.is_some();
        let would_count = fills || matches!(verdict, Verdict::Supersede | Verdict::Contradict(_));
        let mut entry = HistoryEntry::new(
            &observation,
            verdict.outcome(),
            matches!(verdict, Verdict::Settle | Verdict::Supersede),
        );
        let mut conflict = None;

        if would_count && let Some(known) = self.conflict_about(observation.content, verdict) {
            known.recur(Some(&observation));
            (conflict, entry.outcome, entry.decisive) = (Some(known.id), Outcome::Conflict, false);
        } else {
            match verdict {
                Verdict::Progress => self.progress(observation),
                Verdict::Settle | Verdict::Supersede => self.settle(observation, cx)?,
                Verdict::Stale => {}
                Verdict::Agree => self.confirm(observation, fills, cx),
                Verdict::Contradict(kind) => {
                    let (id, new) = self.raise_mismatch(kind, &observation, cx);
                    (conflict, entry.decisive) = (Some(id), new);
                }
            }
        }

        let receipt = self.receipt(entry.outcome, conflict);
        if fills || !self.history.repeats(&entry) {
            self.history.push(entry);
            self.touch(cx);
        }
        Ok(receipt)
    }

    fn receipt(&self, outcome: Outcome, conflict: Option<Print>) -> Receipt {
        Receipt { outcome, state: self.visible_state(), conflict, mark: None }
    }

    fn progress(&mut self, observation: Observation) {
        let running = observation.state == State::Running;
        if running || !self.running {
            self.running = running;
            self.word = observation.word;
        }
    }

    fn lacks_result(&self) -> bool {
        self.settlement.as_ref().is_some_and(|settled| settled.outcome.result.is_none() && !settled.expired)
    }

    /// Takes from an agreeing observation what the outcome lacks.
    fn confirm(&mut self, observation: Observation, fills: bool, cx: &mut Context) {
        let Some(settlement) = &mut self.settlement else { return };
        if fills {
            settlement.outcome.result = observation.result;
            settlement.outcome.content = observation.content;
        }
        if settlement.announce_by.is_some() && settlement.outcome.error.is_none() {
            settlement.outcome.error = observation.error;
        }
        if fills {
            self.announce_held(cx);
        }
    }

    /// The conflict that ruled `content` out, or that is already open about it.
    fn conflict_about(&mut self, content: Print, verdict: Verdict) -> Option<&mut Conflict> {
        self.conflicts.find_mut(|conflict| match &conflict.resolution {
            Some(resolution) => resolution.ruled_out.contains(&content),
            None => {
                matches!(verdict, Verdict::Contradict(_))
                    && conflict.kind.is_mismatch()
                    && conflict.subject == content
            }
        })
    }

    /// Gives the conflict, and whether it is new.
    fn raise_mismatch(
        &mut self,
        kind: ConflictKind,
        incoming: &Observation,
        cx: &mut Context,
    ) -> (Print, bool) {
        let (revision, can_ask) = (self.revision(), self.rules(cx).polling.is_some());
        let conflict = self.conflicts.raise(kind, incoming.content, Some(incoming), cx);
        let (id, new) = (conflict.id, conflict.seen == 1);
        if new && conflict.kind.is_mismatch() {
            conflict.revision = revision;
            if can_ask {
                conflict.inquiry = Inquiry::Wanted;
                self.query_now(cx);
            }
        }
        (id, new)
    }

    pub(super) fn raise_ownership(&mut self, event: &Observation, cx: &mut Context) -> Print {
        self.touch(cx);
        self.conflicts.raise(ConflictKind::Ownership, owned_content(event), Some(event), cx).id
    }

    /// Holds, for each scope and owner, the furthest open state and each distinct terminal content.
    fn park(&mut self, event: Observation, scope: &Scope, cx: &mut Context) -> Receipt {
        self.touch(cx);
        let terminal = event.state.is_terminal();
        let rival = self.parked.iter().position(|Parked { observation: held, scope: its, .. }| {
            (its, &held.owner) == (scope, &event.owner)
                && if terminal { held.content == event.content } else { !held.state.is_terminal() }
        });
        if let Some(position) = rival {
            let held = &mut self.parked[position].observation;
            if terminal || held.state >= event.state {
                // Equal content can still differ in having a result, where nothing is compared.
                held.result = held.result.take().or(event.result.filter(|_| terminal));
                return self.receipt(Outcome::Parked, None);
            }
            self.parked.remove(position);
        }
        if self.parked.iter().filter(|parked| parked.scope == *scope).count() >= MAX_PARKED {
            let overflow =
                self.conflicts.raise(ConflictKind::Overflow, Print::default(), Some(&event), cx).id;
            return self.receipt(Outcome::Conflict, Some(overflow));
        }
        let flagged = terminal && matches!(scope, Scope::AllBut(_));
        let flag_at = flagged.then(|| cx.now + cx.policy.park_for);
        self.parked.push(Parked { observation: event, scope: scope.clone(), flag_at });
        self.receipt(Outcome::Parked, None)
    }
}

/// The subject of a conflict in which the owner matters.
pub(super) fn owned_content(event: &Observation) -> Print {
    Hasher::default().optional(event.owner.as_ref()).part(event.content.0).print()
}
