//! The checks that only a callback needs before it meets the rules: its kind, its owner, and whether it is new.

use smallvec::SmallVec;

use super::apply::Applied;
use super::model::Task;
use crate::domain::callback::Callback;
use crate::domain::callback::Hint;
use crate::domain::callback::Reading;
use crate::domain::callback::TaskReport;
use crate::domain::context::Context;
use crate::domain::observation::Observation;
use crate::domain::observation::Outcome;
use crate::domain::policy::UnknownTask;

/// What the task itself made of a callback, before forwarding is considered.
pub enum TaskVerdict {
    Applied(Applied),
    /// It repeats an event, but another kind of task would read something new in it, so it was parked.
    ParkedRepeat,
    Foreign(Applied),
    Unreadable {
        parse_error: String,
        is_foreign: bool,
    },
    Rejected,
}

impl Task {
    pub(in crate::domain) fn apply_hint(
        &mut self,
        hint: &Hint,
        callback: &Callback,
        cx: &Context,
    ) -> TaskVerdict {
        let outcome = match (self.client(), cx.policy.unknown_task(hint.kind.as_deref())) {
            (None, UnknownTask::Reject) => return TaskVerdict::Rejected,
            (None, UnknownTask::Ignore) => Outcome::Ignored,
            _ => {
                self.related_id = callback.related_id.clone().or(self.related_id.take());
                self.take_hint(hint.kind.as_deref(), cx)
            }
        };
        TaskVerdict::Applied(Applied::routine(outcome))
    }

    /// Runs the checks that only a callback needs, and then the rules.
    pub(in crate::domain) fn apply_report(
        &mut self,
        report: &TaskReport,
        callback: &Callback,
        cx: &mut Context,
    ) -> TaskVerdict {
        let own_kind = self.client().and(self.kind());
        if cx.policy.kinds_share_ids
            && own_kind.is_some()
            && report.readings().all(|one| one.kind.as_deref() != own_kind)
        {
            return TaskVerdict::Applied(Applied::routine(Outcome::Ignored));
        }
        let reading = report.read_as(own_kind);
        let event = match &reading.observation {
            Ok(observation) => Observation { related_id: callback.related_id.clone(), ..observation.clone() }
                .received_at(cx.now),
            Err(parse_error) => {
                let is_foreign = self.is_foreign(callback.owner.as_deref(), cx.policy);
                return TaskVerdict::Unreadable { parse_error: parse_error.clone(), is_foreign };
            }
        };
        let kind = reading.kind.as_deref();
        match (self.client(), cx.policy.unknown_task(kind)) {
            (None, UnknownTask::Ignore) => return TaskVerdict::Applied(Applied::routine(Outcome::Ignored)),
            (None, UnknownTask::Reject) => return TaskVerdict::Rejected,
            _ => {}
        }
        if self.is_foreign(event.owner.as_deref(), cx.policy) {
            return TaskVerdict::Foreign(self.raise_ownership(&event, cx));
        }

        // A parked callback may turn out to be for any kind, so it has to be new to none of them to be dropped.
        let will_park = self.client().is_none() && cx.policy.adopting(kind).is_none();
        let readings = report.readings().filter(|one| will_park || std::ptr::eq(*one, reading));
        let unseen: SmallVec<[_; 2]> =
            readings.filter_map(Reading::identity).filter(|identity| !self.has_seen(*identity, cx)).collect();
        if unseen.is_empty() {
            return TaskVerdict::Applied(Applied::routine(Outcome::Duplicate));
        }

        self.learn_kind(kind, cx);
        if let (None, Some(grant)) = (self.client(), cx.policy.adopting(kind)) {
            self.adopt(grant, cx);
        }
        let applied =
            if will_park { self.park(event, report, &callback.arrival, cx) } else { self.observe(event, cx) };
        // An event that found no room to park is not marked as seen, so a resend after the registration counts.
        if will_park && applied.outcome != Outcome::Parked {
            return TaskVerdict::Applied(applied);
        }
        let is_repeat = will_park && unseen.first().copied() != reading.identity();
        unseen.into_iter().for_each(|identity| self.mark_seen(identity, cx));
        if is_repeat { TaskVerdict::ParkedRepeat } else { TaskVerdict::Applied(applied) }
    }
}
