//! When a task is queried, and what its provider's answer does.
//!
//! A query is wanted for an open task, for a result that `task.settled` waits for, for a contradiction
//! and for a hint. One query serves them all.

use std::time::Duration;

use super::apply::Applied;
use super::history::HistoryEntry;
use super::model::{DeadlineState, HintState, PollState, Task};
use crate::domain::conflict::Recheck;
use crate::domain::context::Context;
use crate::domain::decision::Resolution;
use crate::domain::ids::ConflictId;
use crate::domain::journal::Importance;
use crate::domain::observation::State;
use crate::domain::observation::Timing;
use crate::domain::observation::{Observation, Outcome, Via};
use crate::domain::policy::Rules;
use crate::domain::policy::{Deadline, OnConflict, Polling};
use crate::domain::retry::{LEASE_MARGIN, backoff};
use crate::domain::rules::Verdict;
use crate::domain::rules::agree;
use crate::domain::time::Time;

/// After this many failed queries, a hint and a settled task's contradictions are left to an operator.
const MAX_RECHECKS: u32 = 16;
const FIRST_RECHECK_GAP: Duration = Duration::from_secs(1);
const LONGEST_RECHECK_GAP: Duration = Duration::from_secs(600);
/// How soon a task that this config cannot query is looked at again, in case another config can.
const UNCONFIGURED_GAP: Duration = Duration::from_secs(600);

/// The right to make one query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueryLease {
    /// This counts from 1, and names the lease.
    pub number: u32,
    /// Whether the deadline has passed, and waits for this query.
    pub is_last: bool,
    pub began: Time,
}

impl QueryLease {
    /// The lease of a query that met a rate limit. It did not get to ask, so it is not the last.
    pub fn rate_limited(self) -> Self {
        Self { is_last: false, ..self }
    }
}

/// Each source has these queues, so that routine polls cannot hold up a query that someone waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueryQueue {
    Urgent,
    Routine,
    /// Open tasks that wait for their source to get a `query`.
    Unconfigured,
}

impl DeadlineState {
    pub(super) fn starting(deadline: Deadline, start: Time) -> Self {
        deadline.starting(start).map_or(Self::Never, Self::At)
    }
}

impl Task {
    /// The queue in which the task waits for a query, and when that is due.
    pub fn next_query(&self) -> Option<(QueryQueue, Time)> {
        match self.poll {
            PollState::Idle => None,
            PollState::Unconfigured(at) => Some((QueryQueue::Unconfigured, at)),
            PollState::Scheduled(at) | PollState::Leased { until: at } => {
                Some((if self.wants_urgent_query() { QueryQueue::Urgent } else { QueryQueue::Routine }, at))
            }
        }
    }

    /// Leases the query that is due, if one is.
    pub(in crate::domain) fn begin_query(&mut self, cx: &Context) -> Option<QueryLease> {
        // A reload can take the source's queries away under its poller. The task then stays due for other instances.
        if !cx.policy.is_queried() || self.next_query().is_none_or(|(_, due)| due > cx.now) {
            return None;
        }
        let wanted = (self.rules(cx).polling, self.wants_query());
        self.cancel.iter_mut().for_each(|cancel| cancel.awaits_query = false);
        let (Some(polling), true) = wanted else {
            self.ask_again_at = None;
            self.poll = self.unconfigured_or_idle(cx.now + UNCONFIGURED_GAP);
            return None;
        };
        self.queries = self.queries.wrapping_add(1);
        self.poll = PollState::Leased { until: cx.now + polling.timeout + LEASE_MARGIN };
        for conflict in self.conflicts.open_mut().filter(|conflict| conflict.recheck == Recheck::Wanted) {
            conflict.recheck = Recheck::Sent;
        }
        // A repeated query that keeps failing has to reach an operator, as a hint does.
        if self.ask_again_at.take_if(|at| *at <= cx.now).is_some() || self.hint == Some(HintState::Wanted) {
            self.hint = Some(HintState::Sent);
        }
        Some(QueryLease {
            number: self.queries,
            began: cx.now,
            is_last: matches!(self.deadline, DeadlineState::AwaitingLastQuery { .. }),
        })
    }

    /// Brings forward a query that lies further ahead than any setting allows. That happens if it was
    /// scheduled while the clock was wrong, or under a longer `max_interval`.
    pub(in crate::domain) fn bring_query_forward(&mut self, cx: &Context) {
        let Some(longest_gap) = self.rules(cx).longest_query_gap() else { return };
        if self.next_query().is_some_and(|(_, due)| due > cx.now + longest_gap) {
            self.ask_again_at = self.ask_again_at.map(|at| at.min(cx.now + self.rules(cx).lag));
            self.poll = PollState::Scheduled(cx.now);
        }
    }

    /// Ends a query. A failed one has no `answer`, and says nothing about the task.
    pub(in crate::domain) fn end_query(
        &mut self,
        lease: QueryLease,
        answer: Option<Observation>,
        cx: &mut Context,
    ) -> Option<Applied> {
        let is_current = matches!(self.poll, PollState::Leased { .. }) && self.queries == lease.number;
        // Only a hint has an unregistered task queried. The answer shows that the task exists.
        match (self.client(), cx.policy.adopting(self.kind()).or(cx.policy.adopting_unclaimed(self.kind()))) {
            (None, Some(grant)) if answer.is_some() => self.adopt(grant, cx),
            (None, None) => {
                self.park_hint(cx);
                self.poll = PollState::Idle;
                return None;
            }
            _ => {}
        }
        let applied = answer.map(|answer| {
            let timing = Timing { queried_at: Some(lease.began), ..Timing::default() };
            let answer = Observation { at: cx.now, timing, ..answer };
            if is_current { self.apply_answer(answer, cx) } else { self.observe(answer, cx) }
        });
        if is_current {
            self.failing_since = if applied.is_some() { None } else { self.failing_since.or(Some(cx.now)) };
            self.backoff_step = self.backoff_step.saturating_add(1);
            if lease.is_last && matches!(self.deadline, DeadlineState::AwaitingLastQuery { .. }) {
                self.miss_deadline(cx);
            }
            self.schedule_query(cx);
        }
        applied
    }

    /// Asks for a query that begins at `at` or later.
    pub(super) fn ask_again(&mut self, at: Time) {
        self.ask_again_at = self.ask_again_at.max(Some(at));
        if self.poll == PollState::Idle {
            self.poll = PollState::Scheduled(at);
        }
    }

    /// Another task's event has named this one, so it may have changed.
    pub(in crate::domain) fn query_if_open(&mut self, cx: &Context) {
        let is_followed = self.client().is_some() && self.settlement.is_none() && !self.untracked;
        if is_followed && self.rules(cx).polling.is_some() {
            self.hint = Some(HintState::Wanted);
            self.query_now(cx);
        }
    }

    /// Starts the deadline and the routine queries.
    pub(super) fn start_tracking(&mut self, deadline: Deadline, cx: &Context) {
        self.deadline = DeadlineState::starting(deadline, cx.now);
        self.untracked = false;
        self.backoff_step = 0;
        if !matches!(self.poll, PollState::Leased { .. }) {
            self.poll = match self.rules(cx).polling {
                Some(polling) => PollState::Scheduled(cx.now + polling.interval),
                None => PollState::Unconfigured(cx.now),
            };
        }
    }

    fn unconfigured_or_idle(&self, at: Time) -> PollState {
        if self.deadline.is_active() || self.hint_awaits_query() {
            PollState::Unconfigured(at)
        } else {
            PollState::Idle
        }
    }

    fn schedule_query(&mut self, cx: &Context) {
        let step = self.backoff_step;
        if self.settlement.is_some() && step >= MAX_RECHECKS {
            self.conflicts.open_mut().for_each(|conflict| conflict.recheck = Recheck::None);
        }
        if step >= MAX_RECHECKS {
            self.give_up_hint(cx);
        }
        let (Some(Polling { interval, max_interval, .. }), true) =
            (self.rules(cx).polling, self.wants_query())
        else {
            self.poll = self.unconfigured_or_idle(cx.now);
            return;
        };
        let is_wanted_now = matches!(self.deadline, DeadlineState::AwaitingLastQuery { .. })
            || self.cancel_awaits_query()
            || self.hint == Some(HintState::Wanted)
            || self.conflicts.open().any(|conflict| conflict.recheck == Recheck::Wanted);
        let gap = if is_wanted_now {
            Duration::ZERO
        } else if self.hint_awaits_query() {
            backoff(FIRST_RECHECK_GAP.min(interval), LONGEST_RECHECK_GAP.min(max_interval), step, cx.jitter)
        } else if let Some(at) = self.ask_again_at.filter(|_| self.result_awaited_until().is_none()) {
            at.since(cx.now).min(if self.deadline.is_active() { interval } else { Duration::MAX })
        } else if self.settlement.is_some() {
            backoff(FIRST_RECHECK_GAP, LONGEST_RECHECK_GAP, step, cx.jitter)
        } else {
            backoff(interval, max_interval, step.saturating_add(1), cx.jitter).max(interval.min(max_interval))
        };
        self.poll = PollState::Scheduled(cx.now + gap);
    }

    /// The conflicts that asked for this answer. One whose incoming outcome may be newer than what the query has read
    /// is left out, and waits for another query.
    fn conflicts_to_answer(&mut self, answer: &Observation, cx: &Context) -> Vec<ConflictId> {
        let rules = self.rules(cx);
        let (mut answered, mut ask_again_at) = (Vec::new(), None);
        for conflict in self.conflicts.open().filter(|conflict| conflict.recheck == Recheck::Sent) {
            let later_state = conflict.incoming.as_ref().filter(|incoming| {
                incoming.state != answer.state && rules.allow.lead(answer.state, incoming.state)
            });
            match later_state.map(|incoming| incoming.readable_from(rules.lag)) {
                Some(at) if answer.timing.queried_at < Some(at) => ask_again_at = ask_again_at.max(Some(at)),
                _ => answered.push(conflict.id),
            }
        }
        ask_again_at.into_iter().for_each(|at| self.ask_again(at));
        answered
    }

    /// Runs an answer through the rules, and adds it to the conflicts that asked for it.
    fn apply_answer(&mut self, answer: Observation, cx: &mut Context) -> Applied {
        let asking = self.conflicts_to_answer(&answer, cx);
        let may_be_old = matches!(self.judge(&answer, cx), Verdict::AskAgain(_));
        let had_unsettled_success = self.unsettled_success.is_some();
        let applied = self.observe(answer.clone(), cx);
        self.confirm_hint(cx);
        if answer.state.is_terminal() {
            self.stop_awaiting_result(cx);
        }
        if may_be_old {
            // The conflicts that asked go on waiting, for the query that is made again.
            return applied;
        } else if had_unsettled_success && answer.state == State::Succeeded {
            self.ask_again_at = None;
        }
        // A conflict that this answer opened asks nothing more. Otherwise a result that changes with
        // every query would be queried for ever.
        let opened = self
            .conflicts
            .open_mut()
            .find(|conflict| Some(conflict.id) == applied.conflict && conflict.seen == 1);
        if let Some(opened) = opened {
            opened.recheck = Recheck::None;
        }
        for id in &asking {
            let Some(conflict) = self.conflicts.find_mut(|conflict| conflict.id == *id) else { continue };
            conflict.recheck = Recheck::None;
            if applied.conflict != Some(*id) {
                conflict.add_evidence(&answer);
            }
        }
        if cx.policy.on_conflict == OnConflict::AskProvider {
            asking.into_iter().for_each(|id| self.let_provider_decide(id, &answer, cx));
        }

        applied
    }

    /// Resolves a conflict if `answer` agrees with exactly one side, and the task has not changed since the
    /// conflict opened. It never overturns an operator.
    fn let_provider_decide(&mut self, id: ConflictId, answer: &Observation, cx: &mut Context) {
        let Ok(conflict) = self.conflicts.get(id) else { return };
        let (Some(confirmed), Some(incoming)) = (self.outcome(), &conflict.incoming) else { return };
        if !conflict.is_open() || conflict.revision != self.revision() {
            return;
        }
        let backs_confirmed = agree(confirmed, answer, self.rules(cx), cx.lookup);
        let backs_incoming = agree(incoming, answer, self.rules(cx), cx.lookup);
        if backs_confirmed == backs_incoming || (backs_incoming && confirmed.via == Via::Operator) {
            return;
        }
        let is_expected = |side: &Observation| self.unmet_by(side, cx).is_empty();
        let with_result = if incoming.result.is_some() && is_expected(incoming) { incoming } else { answer };
        if backs_incoming && !is_expected(with_result) {
            return;
        }
        let mut winner = Observation {
            reported_by: None,
            via: answer.via,
            at: answer.at,
            result: with_result.result,
            content: with_result.content,
            ..incoming.clone()
        };
        winner.take_timing_of(answer);
        let side = if backs_confirmed { "confirmed" } else { "incoming" };
        // Nothing is ruled out here. The provider may be lagging, so a new event asks it again.
        self.close(
            id,
            Resolution::auto(&format!("the provider's answer agrees with the {side} outcome"), cx.now),
        );
        self.touch(cx);
        if backs_incoming {
            self.history.push(HistoryEntry::new(&winner, Outcome::Superseded, Importance::Corrected));
            self.settle(winner, cx);
        }
    }
}

impl Rules {
    /// No query is scheduled, and no lease runs, further ahead than this.
    pub fn longest_query_gap(&self) -> Option<Duration> {
        let Polling { interval, max_interval, timeout, .. } = self.polling?;
        Some(interval.max(max_interval).max(LONGEST_RECHECK_GAP).max(self.lag) + timeout + LEASE_MARGIN)
    }
}
