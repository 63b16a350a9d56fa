//! When a task is queried, and what its provider's answer does.
//!
//! A query is wanted for an open task, for a result that `task.settled` waits for, and for a
//! contradiction. One query serves all three.

use std::time::Duration;

use super::{HistoryEntry, Receipt, Task};
use crate::domain::conflict::{Inquiry, Resolution};
use crate::domain::notification::LEASE_MARGIN;
use crate::domain::policy::{OnConflict, Polling};
use crate::domain::retry::backoff;
use crate::domain::rules::agree;
use crate::domain::{Context, Deadline, Observation, Outcome, Print, Step, Via};

/// Queries about a settled task that may fail in a row before the question is dropped.
const MAX_INQUIRIES: u32 = 16;
const INQUIRY_GAP: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(600));

/// The right to make one query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueryTicket {
    /// Counts from 1, and names the lease.
    pub number: u32,
    /// The deadline has passed, and waits for this query.
    pub last: bool,
}

impl Task {
    /// Leases the query that is due, if one is.
    pub fn begin_query(&mut self, cx: &Context) -> Option<QueryTicket> {
        if self.watch.query_at.is_none_or(|due| due > cx.now) {
            return None;
        }
        let Some(polling) = self.rules(cx).polling.filter(|_| self.wants_query()) else {
            self.watch.query_at = None;
            self.watch.querying = false;
            return None;
        };
        self.watch.queries = self.watch.queries.wrapping_add(1);
        self.watch.querying = true;
        self.watch.query_at = Some(cx.now + polling.timeout + LEASE_MARGIN);
        for conflict in self.conflicts.open_mut().filter(|conflict| conflict.inquiry == Inquiry::Wanted) {
            conflict.inquiry = Inquiry::Sent;
        }
        Some(QueryTicket { number: self.watch.queries, last: self.watch.overdue })
    }

    /// Ends a query. A failed one has no `answer`, and says nothing about the task.
    pub fn end_query(
        &mut self,
        ticket: QueryTicket,
        answer: Option<Observation>,
        cx: &mut Context,
    ) -> Step<Option<Receipt>> {
        let current = self.watch.querying && self.watch.queries == ticket.number;
        let receipt = match answer.map(|answer| Observation { at: cx.now, ..answer }) {
            Some(answer) if current => Some(self.take_answer(answer, cx)?),
            Some(answer) => Some(self.observe(answer, cx)?),
            None => None,
        };
        if current {
            self.watch.querying = false;
            self.watch.streak = self.watch.streak.saturating_add(1);
            if ticket.last && self.watch.overdue {
                self.lapse(cx);
            }
            self.schedule_query(cx);
        }
        Ok(receipt)
    }

    pub(super) fn start_watching(&mut self, deadline: Deadline, cx: &Context) {
        self.watch.deadline = deadline.starting(cx.now);
        self.watch.unknown = false;
        self.watch.polled = true;
        self.watch.streak = 0;
        if !self.watch.querying {
            self.watch.query_at = self.rules(cx).polling.map(|polling| cx.now + polling.interval);
        }
    }

    /// With a query under way, the next one follows when that ends.
    pub(super) fn query_now(&mut self, cx: &Context) {
        self.watch.streak = 0;
        if !self.watch.querying {
            self.watch.query_at = Some(cx.now);
        }
    }

    pub(super) fn drop_needless_query(&mut self) {
        if !self.wants_query() {
            self.watch.query_at = None;
            self.watch.querying = false;
        }
    }

    fn wants_query(&self) -> bool {
        self.watch.polled
            || self.settlement.as_ref().is_some_and(|settlement| settlement.announce_by.is_some())
            || self.conflicts.open().any(|conflict| conflict.inquiry != Inquiry::None)
    }

    fn schedule_query(&mut self, cx: &Context) {
        let streak = self.watch.streak;
        if self.settlement.is_some() && streak >= MAX_INQUIRIES {
            self.conflicts.open_mut().for_each(|conflict| conflict.inquiry = Inquiry::None);
        }
        let urgent =
            self.watch.overdue || self.conflicts.open().any(|conflict| conflict.inquiry == Inquiry::Wanted);
        let gap = |Polling { interval, max_interval, .. }| match self.settlement {
            _ if urgent => Duration::ZERO,
            Some(_) => backoff(INQUIRY_GAP.0, INQUIRY_GAP.1, streak, cx.jitter),
            None => backoff(interval, max_interval, streak.saturating_add(1), cx.jitter)
                .max(interval.min(max_interval)),
        };
        let polling = self.rules(cx).polling.filter(|_| self.wants_query());
        self.watch.query_at = polling.map(|polling| cx.now + gap(polling));
    }

    /// Runs an answer through the rules, and lays it before the conflicts that asked for it.
    fn take_answer(&mut self, answer: Observation, cx: &mut Context) -> Step<Receipt> {
        let asking = self.conflicts.open().filter(|conflict| conflict.inquiry == Inquiry::Sent);
        let asking: Vec<Print> = asking.map(|conflict| conflict.id).collect();
        let receipt = self.observe(answer.clone(), cx)?;
        // A conflict that the answer itself opened needs no asking, or a result that always changes would never end it.
        if let Some(opened) = self
            .conflicts
            .open_mut()
            .find(|conflict| Some(conflict.id) == receipt.conflict && conflict.seen == 1)
        {
            opened.inquiry = Inquiry::None;
        }
        for id in &asking {
            let Some(conflict) = self.conflicts.find_mut(|conflict| conflict.id == *id) else { continue };
            conflict.inquiry = Inquiry::None;
            if receipt.conflict != Some(*id) {
                conflict.add_evidence(&answer);
            }
        }
        if cx.policy.on_conflict == OnConflict::AskProvider {
            for id in asking {
                self.let_provider_decide(id, &answer, cx)?;
            }
        }
        if answer.state.is_terminal() {
            self.announce_held(cx);
        }
        Ok(receipt)
    }

    /// Resolves a conflict if `answer` agrees with exactly one side, and the task has not changed since.
    /// It never overturns an operator.
    fn let_provider_decide(&mut self, id: Print, answer: &Observation, cx: &mut Context) -> Step<()> {
        let conflict = self.conflicts.get(id)?;
        let (Some(confirmed), Some(incoming)) = (self.outcome(), &conflict.incoming) else { return Ok(()) };
        if !conflict.is_open() || conflict.revision != self.revision() {
            return Ok(());
        }
        let backs = |side| agree(side, answer, self.rules(cx), cx.shelf);
        let (backs_confirmed, backs_incoming) = (backs(confirmed)?, backs(incoming)?);
        if backs_confirmed == backs_incoming || (backs_incoming && confirmed.via == Via::Operator) {
            return Ok(());
        }
        let (why, winner) = if backs_confirmed {
            ("the provider's answer agrees with the confirmed outcome", None)
        } else {
            let Observation { via, at, .. } = *answer;
            let result = incoming.result.clone().or_else(|| answer.result.clone());
            let content = if incoming.result.is_some() { incoming.content } else { answer.content };
            let winner = Observation { via, at, result, content, ..incoming.clone() };
            ("the provider's answer agrees with the incoming outcome", Some(winner))
        };
        // Only an operator rules a content out. The provider may be lagging, so a new event asks it anew.
        self.close(id, Resolution::auto(why, cx.now));
        self.touch(cx);
        if let Some(winner) = winner {
            self.history.push(HistoryEntry::new(&winner, Outcome::Superseded, true));
            self.settle(winner, cx)?;
        }
        Ok(())
    }
}
