//! What an observation does to a registered task, whether a callback or a query brought it.

use super::history::HistoryEntry;
use super::model::{ResultState, Task};
use crate::domain::conflict::{Conflict, ConflictKind, Recheck};
use crate::domain::context::Context;
use crate::domain::fingerprint::Fingerprint;
use crate::domain::ids::ConflictId;
use crate::domain::journal::Importance;
use crate::domain::message::Topic;
use crate::domain::observation::{Observation, Outcome, State};
use crate::domain::policy::Policy;
use crate::domain::rules::judge_after_success;
use crate::domain::rules::{Verdict, judge};
use crate::domain::snapshot::Progress;
use std::time::Duration;

/// A task holds this many event identities itself. Further ones are stored beside it.
pub const MAX_SEEN: usize = 16;

/// What became of an observation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Applied {
    pub outcome: Outcome,
    pub conflict: Option<ConflictId>,
    pub importance: Importance,
}

impl Applied {
    pub(in crate::domain) fn routine(outcome: Outcome) -> Self {
        Self { outcome, conflict: None, importance: Importance::Routine }
    }

    /// The observation opened `conflict`, or was counted in it.
    pub(super) fn conflicting(conflict: &Conflict) -> Self {
        let importance = if conflict.seen == 1 { Importance::OpenedConflict } else { Importance::Routine };
        Self { outcome: Outcome::Conflict, conflict: Some(conflict.id), importance }
    }
}

impl Task {
    /// Whether a callback that names `owner` fails the ownership check.
    pub(in crate::domain) fn is_foreign(&self, owner: Option<&str>, policy: &Policy) -> bool {
        let expected = match self.client() {
            Some(_) => self.registration.owner.as_deref(),
            None => policy.adopting(self.kind()).and_then(|grant| grant.owner.as_deref()),
        };
        !policy.owner_case.admits(expected, owner)
    }

    pub(in crate::domain) fn has_seen(&self, identity: Fingerprint, cx: &Context) -> bool {
        self.seen.contains(&identity) || (self.seen.len() >= MAX_SEEN && cx.lookup.has_seen(identity))
    }

    pub(in crate::domain) fn mark_seen(&mut self, identity: Fingerprint, cx: &mut Context) {
        if self.seen.len() < MAX_SEEN { self.seen.push(identity) } else { cx.newly_seen.push(identity) }
    }

    /// Applies the rules. The observation's `at` has to be set.
    pub(in crate::domain) fn observe(&mut self, mut observation: Observation, cx: &mut Context) -> Applied {
        self.related_id = observation.related_id.take().or(self.related_id.take());
        let verdict = self.judge(&observation, cx);
        let fills_result = verdict == Verdict::Agree && self.lacks_result() && observation.result.is_some();
        if let Some(settlement) =
            self.settlement.as_mut().filter(|settled| settled.outcome.state == observation.state)
        {
            settlement.outcome.take_timing_of(&observation);
        }
        let would_change = fills_result || matches!(verdict, Verdict::Supersede | Verdict::Contradict(_));
        let lag = self.rules(cx).lag;
        let mut applied = if would_change && let Some(known) = self.conflict_about(&observation, verdict, lag)
        {
            known.recur(Some(&observation));
            Applied::conflicting(known)
        } else {
            self.carry_out(verdict, &observation, cx)
        };
        let entry = HistoryEntry::new(&observation, applied.outcome, applied.importance);
        if fills_result || !self.history.repeats(&entry) {
            self.history.push(entry);
            self.touch(cx);
        }
        if fills_result && applied.conflict.is_none() {
            // The journal has to keep the callback that brought the result.
            applied.importance = Importance::Corrected;
        }
        applied
    }

    pub(super) fn judge(&self, observation: &Observation, cx: &Context) -> Verdict {
        match (judge(self.outcome(), observation, self.rules(cx), cx.lookup), &self.unsettled_success) {
            (Verdict::Settle, Some(success)) if observation.state != success.state => {
                judge_after_success(success, observation, self.rules(cx))
            }
            (verdict, _) => verdict,
        }
    }

    fn carry_out(&mut self, verdict: Verdict, observation: &Observation, cx: &mut Context) -> Applied {
        let mut applied = Applied::routine(verdict.outcome());
        match verdict {
            Verdict::Progress => self.record_progress(observation, cx),
            Verdict::Settle | Verdict::Supersede => {
                let unmet = self.unmet_by(observation, cx);
                if !unmet.is_empty() {
                    return self.withhold(observation, unmet, cx);
                }
                self.close_unexpected(observation, cx);
                self.settle(observation.clone(), cx);
                applied.importance =
                    if self.revision() == 1 { Importance::Settled } else { Importance::Corrected };
            }
            Verdict::Stale => {}
            Verdict::AskAgain(at) => self.ask_again(at),
            Verdict::Agree => {
                self.close_unexpected(observation, cx);
                self.complete_outcome(observation, cx);
            }
            Verdict::Contradict(kind) => return self.raise_mismatch(kind, observation, cx),
        }
        applied
    }

    pub(in crate::domain) fn raise_ownership(&mut self, event: &Observation, cx: &Context) -> Applied {
        self.touch(cx);
        let unmet = self.unmet_by(event, cx);
        let conflict =
            self.conflicts.raise(ConflictKind::Ownership, event.owned_content(), Some(event), cx.now);
        if conflict.seen == 1 && conflict.kind == ConflictKind::Ownership {
            conflict.unmet = unmet.pointers;
        }
        Applied::conflicting(conflict)
    }

    fn record_progress(&mut self, observation: &Observation, cx: &mut Context) {
        let is_running = observation.state == State::Running;
        if self.running && !is_running {
            return;
        }
        let last_details = self.progress.map(|(_, details)| details).unwrap_or_default();
        let has_changed =
            self.provider_status != observation.provider_status || last_details != observation.details;
        self.running = is_running;
        self.provider_status.clone_from(&observation.provider_status);
        if has_changed && self.has_progress_recipient(cx) {
            let sequence = self.progress.map_or(1, |(last, _)| last.sequence.saturating_add(1));
            let progress = Progress { sequence, result: observation.result, error: observation.error };
            self.progress = Some((progress, observation.details));
            self.emit(Topic::TaskProgress, cx.now, cx);
        }
    }

    fn has_progress_recipient(&self, cx: &Context) -> bool {
        let owner = self.registration.owner.as_deref();
        let subscribers = cx.policy.subscribers.iter().filter(|subscriber| subscriber.wants_task(owner));
        let mut clients = subscribers.map(|subscriber| &subscriber.grant.client).chain(self.client());
        clients.any(|client| cx.recipients.may_want_progress(client))
    }

    fn lacks_result(&self) -> bool {
        let settlement = self.settlement.as_ref();
        settlement
            .is_some_and(|settled| settled.outcome.result.is_none() && settled.result != ResultState::Removed)
    }

    /// Takes from an agreeing observation what the outcome lacks.
    fn complete_outcome(&mut self, observation: &Observation, cx: &mut Context) {
        let fills_result = self.lacks_result() && observation.result.is_some();
        let is_unannounced = self.result_awaited_until().is_some();
        let Some(settlement) = &mut self.settlement else { return };
        if is_unannounced && settlement.outcome.error.is_none() {
            settlement.outcome.error = observation.error;
        }
        if fills_result {
            settlement.outcome.result = observation.result;
            settlement.outcome.content = observation.content;
            self.stop_awaiting_result(cx);
        }
    }

    /// The conflict that ruled the observation's content out, or that is already open about it.
    fn conflict_about(
        &mut self,
        observation: &Observation,
        verdict: Verdict,
        lag: Duration,
    ) -> Option<&mut Conflict> {
        let content = observation.content;
        self.conflicts.find_mut(|conflict| match &conflict.resolution {
            Some(resolution) => {
                resolution.ruled_out.contains(&content) && !observation.is_later_than(resolution.at, lag)
            }
            None => {
                matches!(verdict, Verdict::Contradict(_))
                    && conflict.kind.is_mismatch()
                    && conflict.cause == content
            }
        })
    }

    fn raise_mismatch(&mut self, kind: ConflictKind, incoming: &Observation, cx: &Context) -> Applied {
        let (revision, unmet) = (self.revision(), self.unmet_by(incoming, cx));
        let (can_query, lag) = (self.rules(cx).polling.is_some(), self.rules(cx).lag);
        let conflict = self.conflicts.raise_about(kind, incoming.content, incoming, lag, cx.now);
        let applied = Applied::conflicting(conflict);
        if conflict.seen == 1 && conflict.kind.is_mismatch() {
            (conflict.revision, conflict.unmet) = (revision, unmet.pointers);
            if can_query {
                conflict.recheck = Recheck::Wanted;
                self.query_now(cx);
            }
        }
        applied
    }
}
