//! A callback that only hints at a change. It is kept until a query that began after it has answered.

use super::model::{HintState, Task};
use crate::domain::conflict::ConflictKind;
use crate::domain::context::Context;
use crate::domain::fingerprint::Fingerprint;
use crate::domain::observation::Outcome;
use crate::domain::policy::OnUnclaimed;

impl Task {
    /// Hints have no identity, since equal bodies can stand for different changes. Several share one query.
    pub(in crate::domain) fn take_hint(&mut self, kind: Option<&str>, cx: &Context) -> Outcome {
        self.learn_kind(kind, cx);
        self.touch(cx);
        if self.client().is_some() || self.hint_awaits_query() || cx.policy.adopting(self.kind()).is_some() {
            self.hint = Some(HintState::Wanted);
            self.query_now(cx);
            return Outcome::Queried;
        }
        if !matches!(self.hint, Some(HintState::Parked { .. } | HintState::Flagged)) {
            self.park_hint(cx);
        }
        Outcome::Parked
    }

    pub(super) fn park_hint(&mut self, cx: &Context) {
        self.hint = Some(HintState::Parked { flag_at: cx.now + cx.policy.park_for });
    }

    pub(super) fn unpark_hint(&mut self, cx: &Context) {
        if matches!(self.hint, Some(HintState::Parked { .. } | HintState::Flagged)) {
            self.hint = Some(HintState::Wanted);
            self.query_now(cx);
        }
    }

    /// A parked hint may stand for an outcome, so it is treated as one would be. Only a query's answer can adopt its task.
    pub(super) fn flag_parked_hint(&mut self, cx: &Context) {
        if self.hint_flag_at().is_none_or(|at| at > cx.now) {
            return;
        }
        self.hint = Some(HintState::Flagged);
        match cx.policy.on_unclaimed(self.kind()) {
            OnUnclaimed::Queue => {
                _ = self.conflicts.raise(ConflictKind::UnknownTask, Fingerprint::default(), None, cx.now)
            }
            OnUnclaimed::Adopt => self.unpark_hint(cx),
            OnUnclaimed::Dismiss => {}
        }
    }

    pub(super) fn confirm_hint(&mut self, cx: &Context) {
        self.hint.take_if(|hint| *hint == HintState::Sent);
        self.conflicts.close_answered(ConflictKind::Unconfirmed, "a query was answered", cx.now);
    }

    pub(super) fn give_up_hint(&mut self, cx: &Context) {
        if self.hint.take_if(|hint| *hint == HintState::Sent).is_some() {
            // Each time is a conflict of its own, so that dismissing one does not hide the next.
            let is_shown = self.conflicts.open().any(|conflict| conflict.kind == ConflictKind::Unconfirmed);
            if !is_shown {
                self.conflicts.raise(
                    ConflictKind::Unconfirmed,
                    Fingerprint(u64::from(self.queries).to_be_bytes()),
                    None,
                    cx.now,
                );
            }
            self.touch(cx);
        }
    }
}
