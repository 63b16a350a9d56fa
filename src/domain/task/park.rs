//! Holds the callbacks of a task that is not registered yet, and applies them once it is.

use super::apply::Applied;
use super::model::{Parked, ParkedBody, Task};
use crate::domain::callback::{Arrival, TaskReport};
use crate::domain::conflict::ConflictKind;
use crate::domain::context::Context;
use crate::domain::fingerprint::{Fingerprint, Hasher};
use crate::domain::journal::Importance;
use crate::domain::named::Named;
use crate::domain::observation::{Observation, Outcome};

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
        if let Some(position) = self.parked.iter().position(|held| held.group == new.group) {
            let held = &mut self.parked[position];
            if held.observation.state >= new.observation.state {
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

    /// Applies the parked callbacks in their order of arrival, each as the task's kind reads it.
    pub(super) fn unpark(&mut self, cx: &mut Context) {
        self.touch(cx);
        self.conflicts.close_answered(ConflictKind::UnknownTask, "the task was registered", cx.now);
        self.unpark_hint(cx);
        for Parked { observation: suggested, body, .. } in std::mem::take(&mut self.parked) {
            let is_own_kind = |name: &String| Some(name.as_str()) == self.kind();
            let readable = match &body {
                ParkedBody::Stored(arrival) => {
                    let reading = cx.lookup.read_as(arrival, self.kind()).or_assume(None);
                    reading
                        .and_then(|reading| reading.observation.ok())
                        .map(|event| Observation { at: suggested.at, ..event })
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
