//! What an operator's decision does to a task.

use super::{HistoryEntry, Task};
use crate::domain::rules::mismatch;
use crate::domain::{Choice, Context, Decision, Observation, Outcome, Print, Refusal, Step, Verbatim, Via};

impl Task {
    /// Closes one of the task's conflicts. The same decision again changes nothing.
    pub fn resolve(&mut self, id: Print, decision: &Decision, cx: &mut Context) -> Step<()> {
        let conflict = self.conflicts.get(id)?;
        if !conflict.admits(decision)? {
            return Ok(());
        }
        self.check_revision(decision)?;
        let contradiction = conflict.kind.is_mismatch().then_some(conflict.subject);
        let ruling = match &decision.choice {
            Choice::Accept => conflict.incoming.clone(),
            Choice::Set(verbatim) => Some(self.dictated(verbatim, cx)?),
            _ => None,
        };
        if ruling.is_some() && self.holder.is_none() {
            self.adopt_for_ruling(cx)?;
        }

        let former = ruling.as_ref().and(self.outcome()).map(|outcome| outcome.content);
        let winner = ruling.as_ref().map(|ruling| ruling.content);
        let mut resolution = decision.resolution(cx.now);
        resolution.ruled_out =
            former.into_iter().chain(contradiction).filter(|lost| Some(*lost) != winner).collect();
        self.close(id, resolution);
        self.touch(cx);

        match (&decision.choice, ruling) {
            (_, Some(ruling)) => self.impose(ruling, decision, cx)?,
            (Choice::Extend(deadline), _) => self.start_watching(*deadline, cx),
            (Choice::Adopt(adopter), _) => self.adopt(adopter, cx)?,
            _ => {}
        }
        Ok(())
    }

    /// Settles or corrects a task without a conflict. The same decision again changes nothing.
    pub fn set(&mut self, decision: &Decision, cx: &mut Context) -> Step<()> {
        let Choice::Set(verbatim) = &decision.choice else {
            return Err(Refusal::Invalid("only `set` works without a conflict".into()).into());
        };
        let ruling = self.dictated(verbatim, cx)?;
        let just_before = decision.revision.is_none_or(|seen| seen.checked_add(1) == Some(self.revision()));
        if just_before
            && self.outcome().is_some_and(|now| now.via == Via::Operator)
            && self.has(&ruling, cx)?
        {
            return Ok(());
        }
        self.check_revision(decision)?;
        // A conflict that is born resolved records the ruling, and answers resends of what lost.
        if let Some(former) = self.outcome().filter(|former| former.content != ruling.content) {
            let (kind, lost) = (mismatch(former, &ruling), former.content);
            let id = self.conflicts.push(kind, ruling.content, Some(&ruling), cx.now).id;
            let mut resolution = decision.resolution(cx.now);
            resolution.ruled_out.push(lost);
            self.close(id, resolution);
        }
        self.touch(cx);
        self.impose(ruling, decision, cx)
    }

    fn check_revision(&self, decision: &Decision) -> Step<()> {
        match decision.revision {
            Some(seen) if seen != self.revision() => Err(Refusal::TaskChanged(self.revision()).into()),
            _ => Ok(()),
        }
    }

    fn dictated(&self, verbatim: &Verbatim, cx: &Context) -> Step<Observation> {
        let Verbatim { state, result, error } = verbatim.clone();
        if !state.is_terminal() {
            return Err(Refusal::Invalid("`state` must be succeeded, failed or canceled".into()).into());
        }
        Ok(Observation {
            at: cx.now,
            ..Observation::new(Via::Operator, state, result, error, &self.rules(cx).compare)
        })
    }

    /// A foreign callback creates no task under `adopt`; a ruling on its conflict does.
    fn adopt_for_ruling(&mut self, cx: &mut Context) -> Step<()> {
        let nobody =
            || Refusal::Invalid("the task is not registered, and its source names no `client`".into());
        self.adopt(cx.policy.adopter.as_ref().ok_or_else(nobody)?, cx)
    }

    /// Whether the task's outcome is exactly `ruling`.
    fn has(&self, ruling: &Observation, cx: &Context) -> Step<bool> {
        let Some(outcome) = self.outcome().filter(|outcome| outcome.state == ruling.state) else {
            return Ok(false);
        };
        Ok(cx.shelf.equal(&outcome.result, &ruling.result)?
            && cx.shelf.equal(&outcome.error, &ruling.error)?)
    }

    fn impose(&mut self, ruling: Observation, decision: &Decision, cx: &mut Context) -> Step<()> {
        let ruling = Observation { via: Via::Operator, at: cx.now, ..ruling };
        let unchanged = self.has(&ruling, cx)?;
        let outcome = match self.settlement {
            None => Outcome::Applied,
            Some(_) if unchanged => Outcome::AlreadySettled,
            Some(_) => Outcome::Superseded,
        };
        let by = Some((decision.by.clone(), decision.note.clone()));
        self.history.push(HistoryEntry { by, ..HistoryEntry::new(&ruling, outcome, true) });
        match &mut self.settlement {
            Some(settlement) if unchanged => settlement.outcome.via = Via::Operator,
            _ => self.settle(ruling, cx)?,
        }
        Ok(())
    }
}
