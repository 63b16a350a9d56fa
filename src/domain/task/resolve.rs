//! What an operator's decision does to a task.

use super::history::HistoryEntry;
use super::model::Task;
use crate::domain::conflict::ConflictKind;
use crate::domain::conflict::DecisionStatus;
use crate::domain::context::Context;
use crate::domain::decision::{Choice, Decision};
use crate::domain::ids::ConflictId;
use crate::domain::journal::Importance;
use crate::domain::observation::{Observation, Outcome, Via};
use crate::domain::refusal::Refusal;
use crate::domain::rules::mismatch;

/// What an operator's `set` did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetResult {
    Changed,
    /// The task had this outcome already. It is now the operator's, so `allow` no longer moves it.
    Confirmed,
    /// An operator had set this outcome just before.
    Repeated,
}

impl Task {
    /// Closes one of the task's conflicts. The same decision again changes nothing.
    ///
    /// If the decision gives the task an outcome, the result says what that did.
    pub(in crate::domain) fn resolve(
        &mut self,
        id: ConflictId,
        decision: &Decision,
        cx: &mut Context,
    ) -> Result<Option<SetResult>, Refusal> {
        let conflict = self.conflicts.get(id)?;
        if conflict.check(decision)? == DecisionStatus::Repeated {
            return Ok(None);
        }
        self.check_revision(decision)?;
        let (kind, cause) = (conflict.kind, conflict.cause);
        let before = self.announcement(cx);
        let ruling = match &decision.choice {
            Choice::Accept => conflict.incoming.clone(),
            Choice::Set(stated) => Some(stated.over(self.outcome())),
            _ => None,
        };
        // Under `adopt`, a callback with the wrong owner creates no task. A ruling on its conflict does.
        if ruling.is_some() && self.client().is_none() {
            let nobody = || Refusal::invalid("the task is not registered, and its source names no `client`");
            self.adopt(cx.policy.client.as_ref().ok_or_else(nobody)?, cx);
        }

        // Where nothing is compared, a success that meets the expectation has the content of one that fails it.
        // So `keep` rules nothing out there.
        let is_ruled_on = kind.is_mismatch() || (kind == ConflictKind::UnexpectedResult && ruling.is_some());
        let contradiction = is_ruled_on.then_some(cause);
        let former = ruling.as_ref().and(self.outcome()).map(|outcome| outcome.content);
        let winner = ruling.as_ref().map(|ruling| ruling.content);
        let mut resolution = decision.resolution(cx.now);
        resolution.ruled_out =
            former.into_iter().chain(contradiction).filter(|lost| Some(*lost) != winner).collect();
        self.close(id, resolution);
        self.touch(cx);

        match (&decision.choice, ruling) {
            (_, Some(ruling)) => {
                let result = self.impose(ruling, decision, cx);
                self.announce_only_last(before, cx);
                return Ok(Some(result));
            }
            (Choice::Extend(deadline), _) => self.start_tracking(*deadline, cx),
            (Choice::Adopt(grant), _) => self.adopt(grant, cx),
            _ => {}
        }
        Ok(None)
    }

    /// Settles or corrects a task that has no conflict. The same decision again changes nothing.
    pub(in crate::domain) fn set(
        &mut self,
        decision: &Decision,
        is_etag_current: bool,
        cx: &mut Context,
    ) -> Result<SetResult, Refusal> {
        let Choice::Set(stated) = &decision.choice else {
            return Err(Refusal::invalid("only `set` works without a conflict"));
        };
        let ruling = Observation { at: cx.now, ..stated.over(self.outcome()) };
        let saw_last_revision =
            decision.seen.revision.is_none_or(|seen| seen.checked_add(1) == Some(self.revision()));
        let was_set = self.outcome().is_some_and(|outcome| outcome.via == Via::Operator);
        // With a conflict that is newer than the last decision, the same outcome again is a confirmation.

        let confirms = is_etag_current
            && decision.seen.revision.is_none()
            && self.conflicts.open().any(|conflict| !conflict.is_task_decided);
        if saw_last_revision && was_set && !confirms && self.has_outcome(&ruling, cx) {
            return Ok(SetResult::Repeated);
        } else if !is_etag_current {
            return Err(Refusal::StaleEtag);
        }
        self.check_revision(decision)?;
        // A conflict that is resolved from the start records the ruling, and answers resends of what lost.
        if let Some(former) = self.outcome().filter(|former| former.content != ruling.content) {
            let mut resolution = decision.resolution(cx.now);
            resolution.ruled_out.push(former.content);
            let id = self.conflicts.add(mismatch(former, &ruling), ruling.content, Some(&ruling), cx.now).id;
            self.close(id, resolution);
        }
        self.touch(cx);
        Ok(self.impose(ruling, decision, cx))
    }

    fn check_revision(&self, decision: &Decision) -> Result<(), Refusal> {
        match decision.seen.revision {
            Some(seen) if seen != self.revision() => Err(Refusal::TaskChanged(self.revision())),
            _ => Ok(()),
        }
    }

    /// Whether the task's outcome is exactly `ruling`.
    fn has_outcome(&self, ruling: &Observation, cx: &Context) -> bool {
        self.outcome().is_some_and(|outcome| {
            let equal = |a, b| cx.lookup.equal(a, b).or_assume(false);
            let has_same_values =
                || equal(outcome.result, ruling.result) && equal(outcome.error, ruling.error);
            // An erased task has no values to compare, but it still has their fingerprint.
            outcome.state == ruling.state
                && if self.erasure.is_some() { outcome.content == ruling.content } else { has_same_values() }
        })
    }

    fn impose(&mut self, ruling: Observation, decision: &Decision, cx: &mut Context) -> SetResult {
        let ruling =
            Observation { via: Via::Operator, at: cx.now, reported_by: None, related_id: None, ..ruling };
        let (outcome, importance) = match self.settlement {
            None => (Outcome::Applied, Importance::Settled),
            Some(_) if self.has_outcome(&ruling, cx) => (Outcome::AlreadySettled, Importance::Corrected),
            Some(_) => (Outcome::Superseded, Importance::Corrected),
        };
        self.conflicts.open_mut().for_each(|conflict| conflict.is_task_decided = true);
        let entry = HistoryEntry::new(&ruling, outcome, importance);
        self.history.push(HistoryEntry {
            by: Some(decision.by.clone()),
            note: decision.note.clone(),
            ..entry
        });
        match &mut self.settlement {
            Some(settlement) if outcome == Outcome::AlreadySettled => {
                settlement.outcome.via = Via::Operator;
                SetResult::Confirmed
            }
            _ => {
                self.settle(ruling, cx);
                SetResult::Changed
            }
        }
    }
}
