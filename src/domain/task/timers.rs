//! What the passing of time does to a task.

use std::time::Duration;

use super::observe::owned_content;
use super::{Holder, Settlement, Standing, Task};
use crate::domain::{ConflictKind, Context, Hasher, Observation, Time, Topic};

/// How long a deadline waits for its last query, which may be queued behind the source's rate.
const LAST_QUERY_WAIT: Duration = Duration::from_secs(300);

impl Task {
    /// When [`Task::wake`] next has something to do.
    pub fn timer(&self) -> Option<Time> {
        let parked = self.parked.iter().filter_map(|parked| parked.flag_at);
        let held = self.settlement.as_ref().and_then(|settlement| settlement.announce_by);
        parked.chain(self.watch.deadline).chain(held).chain(self.expiry()).min()
    }

    /// Does what is due. `false` if the task is to be forgotten.
    pub fn wake(&mut self, cx: &mut Context) -> bool {
        let now = cx.now;
        let due = |time: Option<Time>| time.is_some_and(|time| time <= now);
        for parked in self.parked.iter_mut().filter(|parked| due(parked.flag_at)) {
            parked.flag_at = None;
            let event = &parked.observation;
            self.conflicts.raise(ConflictKind::UnknownTask, owned_content(event), Some(event), cx);
        }
        if due(self.watch.deadline) {
            self.reach_deadline(cx);
        }
        if due(self.settlement.as_ref().and_then(|settlement| settlement.announce_by)) {
            self.announce_held(cx);
        }
        if due(self.expiry()) {
            if self.settlement.is_none() || self.forget_at <= now {
                // Letting go of the result is what hands it to a notification that has borrowed it.
                self.settlement = None;
                return false;
            }
            self.shrink();
        }
        true
    }

    /// The soonest that the task can be forgotten, as far as is known `now`.
    pub fn forgotten_no_sooner_than(&self, cx: &Context) -> Time {
        if self.settlement.is_some() && self.expiry().is_some() {
            self.forget_at
        } else {
            cx.now + cx.policy.remember
        }
    }

    /// `None` while something needs the task.
    fn expiry(&self) -> Option<Time> {
        let awaited = match &self.settlement {
            Some(settlement) => settlement.announce_by.is_some(),
            None => self.holder.as_ref().is_some_and(|holder| holder.standing == Standing::Registered),
        };
        let needed =
            awaited || self.conflicts.any_open() || self.parked.iter().any(|parked| parked.flag_at.is_some());
        (!needed).then(|| self.shrink_at.unwrap_or(self.forget_at))
    }

    fn reach_deadline(&mut self, cx: &mut Context) {
        if self.watch.overdue || self.rules(cx).polling.is_none() {
            self.lapse(cx);
        } else {
            self.watch.overdue = true;
            self.watch.deadline = Some(cx.now + LAST_QUERY_WAIT);
            self.query_now(cx);
        }
    }

    /// Makes the task `unknown`. Time alone never settles one.
    pub(super) fn lapse(&mut self, cx: &mut Context) {
        self.stop_watching("the deadline passed again", cx);
        self.watch.unknown = true;
        self.watch.lapses = self.watch.lapses.wrapping_add(1);
        let subject = Hasher::default().part(self.watch.lapses.to_be_bytes()).print();
        self.conflicts.raise(ConflictKind::Deadline, subject, None, cx);
        self.touch(cx);
        self.announce(Topic::TaskUnknown, cx);
    }

    /// Keeps only what the rules need to go on answering resends.
    fn shrink(&mut self) {
        let Self { source, id, kind, holder, settlement, created_at, forget_at, .. } = std::mem::take(self);
        let holder = holder.map(|holder| Holder {
            request_id: None,
            metadata: None,
            deadline: None,
            standing: Standing::Shrunk,
            ..holder
        });
        let settlement = settlement.map(|Settlement { outcome, revision, .. }| {
            let bare = Observation {
                at: outcome.at,
                ..Observation::new(outcome.via, outcome.state, None, None, &[])
            };
            Settlement { outcome: bare, revision, announce_by: None, expired: true, lent_to: None }
        });
        *self = Self { source, id, kind, holder, settlement, created_at, forget_at, ..Self::default() };
    }
}
