//! What the passing of time does to a task.
//!
//! Deadlines need the source's config, and create conflicts and notifications. Expiry needs no config, and
//! only frees room. They have separate timers, so that expiry goes on for an unknown source or a full store.

use std::time::Duration;

use super::model::{DeadlineState, RegistrationStatus, ResultState, Settlement, Task};
use crate::domain::conflict::ConflictKind;
use crate::domain::context::Context;
use crate::domain::fingerprint::Hasher;
use crate::domain::message::Topic;
use crate::domain::observation::Observation;
use crate::domain::policy::Handling;
use crate::domain::registration::Registration;
use crate::domain::time::Time;

/// How long a deadline waits for its last query, which may be queued behind the source's rate.
const LAST_QUERY_WAIT: Duration = Duration::from_secs(300);

impl Task {
    /// When [`Task::run_deadlines`] next has something to do.
    pub fn next_deadline(&self) -> Option<Time> {
        let parked = self.parked.iter().filter_map(|parked| parked.flag_at);
        parked.chain(self.hint_flag_at()).chain(self.deadline_time()).chain(self.result_awaited_until()).min()
    }

    pub(in crate::domain) fn run_deadlines(&mut self, cx: &mut Context) {
        let now = cx.now;
        let is_due = |time: Option<Time>| time.is_some_and(|time| time <= now);
        self.flag_parked(cx);
        self.flag_parked_hint(cx);
        if is_due(self.deadline_time()) {
            if matches!(self.deadline, DeadlineState::At(_)) && self.rules(cx).polling.is_some() {
                self.deadline = DeadlineState::AwaitingLastQuery { until: now + LAST_QUERY_WAIT };
                self.query_now(cx);
            } else {
                self.miss_deadline(cx);
            }
        }
        if is_due(self.result_awaited_until()) {
            self.stop_awaiting_result(cx);
        }
    }

    /// When the task shrinks or is forgotten. This is `None` while something still needs it.
    pub fn expires_at(&self) -> Option<Time> {
        let is_awaited = match self.settlement {
            Some(_) => self.result_awaited_until().is_some(),
            None => !self.has_ended() && matches!(self.status, RegistrationStatus::Registered { .. }),
        };
        let is_called =
            self.hint_awaits_query() || self.ask_again_at.is_some() || self.next_cancel().is_some();
        (!is_awaited && !is_called && !self.awaits_operator())
            .then(|| self.shrink_at.unwrap_or(self.forget_at))
    }

    /// Whether it has an open conflict, or a parked outcome that will open one.
    pub(in crate::domain) fn awaits_operator(&self) -> bool {
        self.conflicts.any_open()
            || self.hint_flag_at().is_some()
            || self.parked.iter().any(|parked| parked.flag_at.is_some())
    }

    /// What is left of a task whose expiry has come: the shrunk task, or nothing if it is forgotten.
    ///
    /// A shrunk task has only its ids, and what the rules need to go on judging events.
    pub(in crate::domain) fn expire(self, now: Time) -> Option<Self> {
        if !self.has_ended() || self.forget_at <= now {
            return None;
        }
        let bare = |Settlement { outcome, revision, .. }| Settlement {
            outcome: Observation {
                at: outcome.at,
                timing: outcome.timing,
                reported_by: outcome.reported_by,
                ..Observation::new(outcome.via, outcome.state, None, None, &[])
            },
            revision,
            result: ResultState::Removed,
        };
        let Registration { client, owner, kind, reference, request_id, expect, .. } = self.registration;
        Some(Self {
            status: RegistrationStatus::Shrunk,
            registration: Registration {
                client,
                owner,
                kind,
                reference,
                request_id,
                expect,
                ..Registration::default()
            },
            settlement: self.settlement.map(bare),
            deadline: self.deadline,
            untracked: self.untracked,
            erasure: self.erasure,
            created_at: self.created_at,
            forget_at: self.forget_at,
            announced_at: self.announced_at,
            related_id: self.related_id,
            ..Self::default()
        })
    }

    /// The soonest that the task can be forgotten, as far as is known now.
    pub fn forgotten_no_sooner_than(&self, remember: Duration, now: Time) -> Time {
        if self.has_ended() && self.expires_at().is_some() { self.forget_at } else { now + remember }
    }

    /// Makes the task `unknown`, unless it is cancelled first. Time alone never settles a task.
    pub(super) fn miss_deadline(&mut self, cx: &mut Context) {
        if self.cancel_at_deadline(cx) {
            return;
        }
        let is_queued = cx.policy.on_deadline == Handling::Queue;
        let state = if is_queued { DeadlineState::Missed } else { DeadlineState::Dismissed };
        self.end_deadline(state, "the deadline passed again", cx);
        let number = self.missed_deadlines.wrapping_add(1);
        if is_queued {
            let cause = Hasher::default().part(number.to_be_bytes()).fingerprint();
            self.conflicts.raise(ConflictKind::Deadline, cause, None, cx.now);
        }
        self.announce_unknown(cx);
    }

    pub(super) fn announce_unknown(&mut self, cx: &mut Context) {
        self.missed_deadlines = self.missed_deadlines.wrapping_add(1);
        self.touch(cx);
        self.emit(Topic::TaskUnknown, cx.now, cx);
    }

    fn has_ended(&self) -> bool {
        self.settlement.is_some() || self.deadline == DeadlineState::Dismissed
    }

    fn deadline_time(&self) -> Option<Time> {
        match self.deadline {
            DeadlineState::At(at)
            | DeadlineState::Cancelling { until: at }
            | DeadlineState::AwaitingLastQuery { until: at } => Some(at),
            DeadlineState::Inactive
            | DeadlineState::Never
            | DeadlineState::Missed
            | DeadlineState::Dismissed => None,
        }
    }
}
