//! Holds the callbacks of a task that is not registered yet, and applies them once it is.

use super::apply::Applied;
use super::model::{Parked, ParkedBody, Task};
use crate::domain::callback::{Arrival, TaskReport};
use crate::domain::conflict::Conflict;
use crate::domain::conflict::ConflictKind;
use crate::domain::context::Context;
use crate::domain::decision::Action;
use crate::domain::fingerprint::{Fingerprint, Hasher};
use crate::domain::journal::Importance;
use crate::domain::named::Named;
use crate::domain::observation::State;
use crate::domain::observation::{Observation, Outcome};
use crate::domain::policy::ClientGrant;
use crate::domain::policy::OnUnclaimed;
use crate::domain::policy::Rules;
use crate::domain::rules::{Verdict, judge_other_state};
use crate::json::Pointer;
use std::time::Duration;

/// A task holds this many callbacks. Further ones are counted in an `overflow` conflict.
pub const MAX_PARKED: usize = 16;

impl Parked {
    /// The group of a callback that every kind reads alike. Each owner has one group for all open states,
    /// and one for each distinct outcome.
    pub fn group_of(observation: &Observation) -> Fingerprint {
        if observation.state.is_terminal() {
            observation.owned_content()
        } else {
            Hasher::default().optional(observation.owner.as_deref()).fingerprint()
        }
    }
}

impl Task {
    /// `event` is the suggested reading of `report`.
    pub(in crate::domain) fn park(
        &mut self,
        event: Observation,
        report: &TaskReport,
        arrival: &Arrival,
        cx: &Context,
    ) -> Applied {
        self.touch(cx);
        let is_terminal = event.state.is_terminal();
        let only_kind = report.suggested.kind.as_ref().filter(|_| cx.policy.kinds_share_ids);
        let (group, body) = match only_kind {
            _ if !report.others.is_empty() => (
                group_of_readings(report),
                ParkedBody::Stored(Arrival { headers: Vec::new(), ..arrival.clone() }.into()),
            ),
            Some(kind) => (
                Hasher::default().text(kind).part(Parked::group_of(&event).0).fingerprint(),
                ParkedBody::OnlyKind(kind.clone()),
            ),
            None => (Parked::group_of(&event), ParkedBody::Unambiguous),
        };
        let new = Parked {
            group,
            body,
            flag_at: is_terminal.then(|| cx.now + cx.policy.park_for),
            observation: event,
        };
        if let Some(position) = self
            .parked
            .iter()
            .rposition(|held| held.group == new.group)
            .filter(|held| !self.holds_beside(&self.parked[*held], &new, cx))
        {
            let held = &mut self.parked[position];
            if held.observation.state >= new.observation.state {
                held.observation.take_timing_of(&new.observation);
                // An outcome that comes again is flagged again, since a decision covers only what came before it.
                held.flag_at =
                    held.flag_at.or(new.flag_at.filter(|_| new.observation.timing.occurred_at.is_some()));
                // Where nothing is compared, two equal outcomes can still differ in having a result.
                if is_terminal && held.observation.result.is_none() && new.observation.result.is_some() {
                    held.observation.result = new.observation.result;
                    held.body = new.body;
                }
                return Applied::routine(Outcome::Parked);
            }
            self.parked.remove(position);
        }
        if self.parked.len() >= MAX_PARKED {
            let event = Some(&new.observation);
            return Applied::conflicting(self.conflicts.raise(
                ConflictKind::Overflow,
                Fingerprint::default(),
                event,
                cx.now,
            ));
        }
        self.parked.push(new);
        let importance = if is_terminal { Importance::Settled } else { Importance::Routine };
        Applied { importance, ..Applied::routine(Outcome::Parked) }
    }

    /// Two successes that differ only where nothing is compared are both held while there is ample room, because the
    /// registration may expect a value that only one of them has.
    fn holds_beside(&self, held: &Parked, new: &Parked, cx: &Context) -> bool {
        let (held, new) = (&held.observation, &new.observation);
        self.parked.len() < MAX_PARKED / 4
            && new.state == State::Succeeded
            && held.result.is_some()
            && new.result.is_some()
            && !self.rules(cx).compare.contains(&Pointer::default())
            && !cx.lookup.equal(held.result, new.result).or_assume(true)
    }

    /// Acts on the parked outcomes that nobody has claimed within `park_for`.
    pub(super) fn flag_parked(&mut self, cx: &mut Context) {
        let (now, lag) = (cx.now, self.rules(cx).lag);
        let is_queued = cx.policy.on_unclaimed(self.kind()) != OnUnclaimed::Dismiss;
        let adopter = cx.policy.adopting_unclaimed(self.kind());
        let admits = |grant: &ClientGrant, parked: &Parked| {
            cx.policy.owner_case.admits(grant.owner.as_deref(), parked.observation.owner.as_deref())
        };
        let is_due = |parked: &Parked| parked.flag_at.is_some_and(|at| at <= now);
        if let Some(grant) =
            adopter.filter(|grant| self.parked.iter().any(|parked| is_due(parked) && admits(grant, parked)))
        {
            return self.adopt(grant, cx);
        }
        for parked in self.parked.iter_mut().filter(|parked| is_due(parked)) {
            parked.flag_at = None;
            if is_queued {
                let event = &parked.observation;
                self.conflicts.raise_about(ConflictKind::UnknownTask, event.owned_content(), event, lag, now);
            }
        }
    }

    /// Whether an operator has dismissed this parked outcome, and has let another one stand.
    ///
    /// An operator who dismisses all of them says only that the task is not ours, which a registration refutes.
    pub fn is_ruled_out(&self, parked: &Parked, lag: Duration) -> bool {
        let is_dismissed = |event: &Observation| {
            let about = |conflict: &&Conflict| {
                conflict.kind == ConflictKind::UnknownTask && conflict.cause == event.owned_content()
            };
            let decision =
                self.conflicts.all.iter().rfind(about).and_then(|conflict| conflict.resolution.as_ref());
            decision.is_some_and(|done| done.action == Action::Keep && !event.is_later_than(done.at, lag))
        };
        let stands =
            |other: &Parked| other.observation.state.is_terminal() && !is_dismissed(&other.observation);
        is_dismissed(&parked.observation) && self.parked.iter().any(stands)
    }

    /// The position of the parked outcome that the task would have if it were adopted now.
    pub fn winner_of_parked(&self, rules: &Rules) -> Option<usize> {
        let outcomes = self.parked.iter().enumerate().filter(|(_, parked)| {
            parked.observation.state.is_terminal() && !self.is_ruled_out(parked, rules.lag)
        });
        let later = |held: (usize, &'_ Parked), next: (usize, &'_ Parked)| {
            let (held, next) = (&held.1.observation, &next.1.observation);
            held.state != next.state && judge_other_state(held, next, rules) == Verdict::Supersede
        };
        outcomes
            .reduce(|held, next| if later(held, next) { next } else { held })
            .map(|(position, _)| position)
    }

    /// Applies the parked callbacks in their order of arrival, each as the task's kind reads it.
    pub(super) fn unpark(&mut self, cx: &mut Context) {
        self.touch(cx);
        self.conflicts.close_answered(ConflictKind::UnknownTask, "the task was registered", cx.now);
        self.unpark_hint(cx);
        let lag = self.rules(cx).lag;
        let standing: Vec<_> =
            self.parked.iter().filter(|parked| !self.is_ruled_out(parked, lag)).cloned().collect();
        self.parked = Vec::new();
        for Parked { observation: suggested, body, .. } in standing {
            let is_own_kind = |name: &String| Some(name.as_str()) == self.kind();
            let readable = match &body {
                ParkedBody::Stored(arrival) => {
                    let reading = cx.lookup.read_as(arrival, self.kind()).or_assume(None);
                    reading.and_then(|reading| reading.observation.ok()).map(|event| {
                        let mut event = Observation { related_id: suggested.related_id.clone(), ..event }
                            .received_at(suggested.at);
                        event.take_timing_of(&suggested);
                        event
                    })
                }
                ParkedBody::ExceptKinds(kinds) if kinds.names.iter().any(is_own_kind) => continue,
                ParkedBody::OnlyKind(kind) | ParkedBody::UnreadableAs(kind) if !is_own_kind(kind) => continue,
                ParkedBody::UnreadableAs(_) => None,
                ParkedBody::Unambiguous | ParkedBody::ExceptKinds(_) | ParkedBody::OnlyKind(_) => {
                    Some(suggested.clone())
                }
            };
            match readable {
                Some(event) if self.is_foreign(event.owner.as_deref(), cx.policy) => {
                    _ = self.raise_ownership(&event, cx)
                }
                Some(event) => _ = self.observe(event, cx),
                None => {
                    self.conflicts.raise(
                        ConflictKind::Unreadable,
                        suggested.owned_content(),
                        Some(&suggested),
                        cx.now,
                    );
                }
            }
        }
    }
}

/// The group of a callback that fits several kinds. It covers what each of them reads.
fn group_of_readings(report: &TaskReport) -> Fingerprint {
    let mut hasher = Hasher::default();
    for reading in report.readings() {
        hasher = hasher.optional(reading.kind.as_deref());
        if let Ok(observation) = &reading.observation {
            hasher = hasher.part(Parked::group_of(observation).0).text(observation.state.name());
        }
    }
    hasher.fingerprint()
}
