//! The one place that settles or corrects a task, and how its client is told.

use crate::domain::named::Named;
use std::time::Duration;

use super::model::{DeadlineState, ResultState, Settlement, Task};
use crate::domain::context::Context;
use crate::domain::decision::Resolution;
use crate::domain::fingerprint::Hasher;
use crate::domain::message::Content;
use crate::domain::message::DomainEvent;
use crate::domain::message::NotificationIdentity;
use crate::domain::message::Topic;
use crate::domain::observation::Observation;
use crate::domain::observation::State;
use crate::domain::observation::Via;
use crate::domain::policy::Polling;
use crate::domain::rules::{Verdict, judge};
use crate::domain::time::Time;

/// How long `task.settled` waits for a query to bring the result.
const RESULT_WAIT: Duration = Duration::from_secs(30);

/// What had been announced of a task when a change began.
#[derive(Clone, Copy)]
pub struct Announcement {
    revision: u32,
    at: Option<Time>,
    /// The position in the context's events at which the change begins.
    first_event: usize,
}

impl Task {
    /// Makes `outcome` the task's outcome. Nothing else settles or corrects a task.
    pub(super) fn settle(&mut self, mut outcome: Observation, cx: &mut Context) {
        self.stop_awaiting_result(cx);
        let previous = self.announcement(cx);
        let revision = previous.revision.saturating_add(1);
        if let Some(success) = self.unsettled_success.take().filter(|success| success.state == outcome.state)
        {
            outcome.take_timing_of(&success);
        }
        let is_worth_waiting = |polling: Polling| {
            polling.fetch_result && (outcome.state == State::Succeeded || polling.fetch_error)
        };
        let awaits_result = revision == 1
            && outcome.via == Via::Callback
            && outcome.result.is_none()
            && self.rules(cx).polling.is_some_and(is_worth_waiting);
        let result = if awaits_result {
            ResultState::Awaited { until: cx.now + RESULT_WAIT }
        } else {
            ResultState::Notified
        };
        self.settlement = Some(Settlement { outcome, revision, result });
        self.provider_status = None;
        self.progress = None;
        self.withdraw_cancel(cx);
        self.end_deadline(DeadlineState::Inactive, "the task settled", cx);
        self.close_answered_mismatches(cx);
        if awaits_result { self.query_now(cx) } else { self.announce(previous.at, cx) }
    }

    /// Sends the `task.settled` that was waiting for a result, if there is one.
    pub(super) fn stop_awaiting_result(&mut self, cx: &mut Context) {
        if let Some(settlement) = &mut self.settlement
            && matches!(settlement.result, ResultState::Awaited { .. })
        {
            settlement.result = ResultState::Notified;
            self.announce(None, cx);
            self.drop_needless_query();
        }
    }

    pub(in crate::domain) fn announcement(&self, cx: &Context) -> Announcement {
        let (revision, at) = if self.ends_wait() {
            (self.revision(), self.announced_at.or(self.settled_at()))
        } else {
            (0, None)
        };
        Announcement { revision, at, first_event: cx.events.len() }
    }

    /// Makes all the outcomes that the task has had since `before` count as one, and announces only the last.
    pub(in crate::domain) fn announce_only_last(&mut self, before: Announcement, cx: &mut Context) {
        let revision = before.revision.saturating_add(1);
        let Some(settlement) = self.settlement.as_mut().filter(|settlement| settlement.revision > revision)
        else {
            return;
        };
        settlement.revision = revision;
        self.conflicts.open_mut().for_each(|conflict| conflict.revision = conflict.revision.min(revision));
        let is_outcome =
            |event: &mut DomainEvent| matches!(event.topic, Topic::TaskSettled | Topic::TaskCorrected);
        cx.events.extract_if(before.first_event.., is_outcome).for_each(drop);
        self.announce(before.at, cx);
    }

    pub(super) fn emit(&self, topic: Topic, at: Time, cx: &mut Context) {
        let Some(snapshot) = self.snapshot() else { return };
        let count = match topic {
            Topic::TaskUnknown => self.missed_deadlines,
            Topic::TaskProgress => snapshot.progress.map_or(0, |progress| progress.sequence),
            _ => snapshot.revision,
        };
        let identity =
            NotificationIdentity(Hasher::default().part(count.to_be_bytes()).text(snapshot.state.name()));
        cx.emit(DomainEvent { topic, at, content: Content::Task(snapshot.into()), identity });
    }

    /// Applications keep the outcome with the latest `timestamp`, so each is later than the `previous` one.
    fn announce(&mut self, previous: Option<Time>, cx: &mut Context) {
        let at = previous.map_or(cx.now, |previous| cx.now.max(previous + Duration::from_millis(1)));
        self.announced_at = Some(at).filter(|at| Some(*at) != self.settled_at());
        self.emit(if self.revision() == 1 { Topic::TaskSettled } else { Topic::TaskCorrected }, at, cx);
    }

    fn close_answered_mismatches(&mut self, cx: &Context) {
        let is_answered = |incoming: &Observation| {
            matches!(
                judge(self.outcome(), incoming, self.rules(cx), cx.lookup),
                Verdict::Agree | Verdict::Stale
            )
        };
        let mismatches = self.conflicts.open().filter(|conflict| conflict.kind.is_mismatch());
        let answered = mismatches.filter(|conflict| conflict.incoming.as_ref().is_some_and(is_answered));
        for id in answered.map(|conflict| conflict.id).collect::<Vec<_>>() {
            self.close(id, Resolution::auto("a later change answered it", cx.now));
        }
    }
}
