//! Checks a success against what the task's client expects.

use super::apply::Applied;
use super::model::{DeadlineState, HintState, Task};
use crate::domain::conflict::Conflict;
use crate::domain::conflict::ConflictKind;
use crate::domain::context::Context;
use crate::domain::decision::Resolution;
use crate::domain::expectation::Expectation;
use crate::domain::expectation::Unmet;
use crate::domain::observation::Observation;
use crate::domain::observation::State;
use crate::domain::order::{Order, order};

impl Task {
    /// Where an observation fails the expectation. Only a success can.
    pub(super) fn unmet_by(&self, observation: &Observation, cx: &Context) -> Unmet {
        match (
            self.registration.expect.as_ref().filter(|_| observation.state == State::Succeeded),
            observation.result,
        ) {
            (None, _) => Unmet::default(),
            (Some(expectation), None) => expectation.unmet_by(None),
            (Some(expectation), Some(result)) => {
                cx.lookup.unmet(expectation, result).or_assume(Unmet::default())
            }
        }
    }

    /// Keeps a success that fails the expectation from settling or correcting the task.
    pub(super) fn withhold(&mut self, success: &Observation, unmet: Unmet, cx: &mut Context) -> Applied {
        let bare = || Observation { result: None, error: None, ..success.clone() }.into();
        self.unsettled_success.get_or_insert_with(bare).take_timing_of(success);
        if self.can_ask_about(success, &unmet, cx) {
            // The first query may still read the state before the success, so a second one follows it.
            self.ask_again(success.readable_from(self.rules(cx).lag));
            return Applied::routine(self.take_hint(None, cx));
        }
        let applied = self.raise_unexpected(success, unmet, cx);
        if self.settlement.is_none() {
            let was_unknown = self.state() == State::Unknown;
            self.end_deadline(
                DeadlineState::Missed,
                "a success has come, but not the one that was expected",
                cx,
            );
            if !was_unknown {
                self.announce_unknown(cx);
            }
        }
        applied
    }

    /// Gives a task its expectation, if it has none. A success that has settled already is checked now.
    pub(super) fn add_expectation(&mut self, expectation: Option<&Expectation>, cx: &Context) {
        if expectation.is_none() || self.registration.expect.is_some() || self.erasure.is_some() {
            return;
        }
        self.registration.expect = expectation.cloned();
        let Some(outcome) = self.outcome().cloned() else { return };
        let unmet = self.unmet_by(&outcome, cx);
        if self.can_ask_about(&outcome, &unmet, cx) {
            self.hint = Some(HintState::Wanted);
            self.query_now(cx);
        }
        if !unmet.is_empty() {
            self.raise_unexpected(&outcome, unmet, cx);
            self.touch(cx);
        }
    }

    /// Closes the conflicts that `success` answers by meeting the expectation. One about a later success stays open.
    pub(super) fn close_unexpected(&mut self, success: &Observation, cx: &Context) {
        let is_answered = |conflict: &&Conflict| {
            conflict.kind == ConflictKind::UnexpectedResult
                && success.state == State::Succeeded
                && conflict
                    .incoming
                    .as_ref()
                    .is_some_and(|failed| order(failed, success, self.rules(cx).lag) != Order::Earlier)
                && self.unmet_by(success, cx).is_empty()
        };
        for id in self.conflicts.open().filter(is_answered).map(|conflict| conflict.id).collect::<Vec<_>>() {
            self.close(id, Resolution::auto("a later success met the expectation", cx.now));
        }
    }

    /// Many providers put no amount in their events, but give it in the answer to a query.
    fn can_ask_about(&self, success: &Observation, unmet: &Unmet, cx: &Context) -> bool {
        unmet.lacks_value && !success.is_query_answer() && self.rules(cx).polling.is_some()
    }

    fn raise_unexpected(&mut self, success: &Observation, unmet: Unmet, cx: &Context) -> Applied {
        let (revision, lag) = (self.revision(), self.rules(cx).lag);
        let conflict =
            self.conflicts.raise_about(ConflictKind::UnexpectedResult, success.content, success, lag, cx.now);
        if conflict.seen == 1 && conflict.kind == ConflictKind::UnexpectedResult {
            (conflict.revision, conflict.unmet) = (revision, unmet.pointers);
        }
        Applied::conflicting(conflict)
    }
}
