//! Entries of the reconciliation queue. Each lives inside the record that it is about.

use super::decision::{Action, Decision, Resolution};
use super::fingerprint::{Fingerprint, Hasher};
use super::ids::{ConflictId, TaskId};
use super::named::{Named, named};
use super::observation::Observation;
use super::refusal::Refusal;
use super::time::Time;
use std::time::Duration;

/// One record has at most this many open conflicts. Further ones are counted in one `overflow` conflict.
pub const MAX_OPEN: usize = 16;
/// One record keeps at most this many resolved conflicts. The oldest is dropped.
pub const MAX_RESOLVED: usize = 32;
/// One conflict keeps at most this many pieces of evidence: the first ones, and the latest.
pub const MAX_EVIDENCE: usize = 8;

named! {
    /// What an operator is asked to look at.
    pub enum ConflictKind {
        StateMismatch = "state_mismatch",
        ResultMismatch = "result_mismatch",
        Ownership = "ownership",
        Deadline = "deadline",
        UnknownTask = "unknown_task",
        Unreadable = "unreadable",
        UnknownRequest = "unknown_request",
        RequestMismatch = "request_mismatch",
        Overflow = "overflow",
        Unconfirmed = "unconfirmed",
        UnexpectedResult = "unexpected_result",
    }
}

impl ConflictKind {
    pub fn is_mismatch(self) -> bool {
        matches!(self, Self::StateMismatch | Self::ResultMismatch)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Conflict {
    pub id: ConflictId,
    pub kind: ConflictKind,
    /// A later occurrence of the same kind with the same cause is the same conflict.
    pub cause: Fingerprint,
    /// The task's outcome at the time of resolution. While the conflict is open, the task itself has it.
    pub confirmed: Option<Observation>,
    pub incoming: Option<Observation>,
    /// The other task that a `request_mismatch` is about.
    pub other_task: Option<TaskId>,
    pub evidence: Vec<Observation>,
    pub evidence_dropped: u32,
    pub seen: u32,
    /// The task's revision when the conflict opened.
    pub revision: u32,
    pub recheck: Recheck,
    pub opened_at: Time,
    pub resolution: Option<Resolution>,
    /// The pointers at which `incoming` fails the expectation.
    pub unmet: Vec<String>,
    /// Whether an operator has set, accepted or confirmed the task's outcome while it was open.
    pub is_task_decided: bool,
}

/// Whether the provider is being queried about a contradiction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recheck {
    None,
    Wanted,
    Sent,
}

/// Whether a decision is new, or repeats the one that closed its conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecisionStatus {
    New,
    Repeated,
}

impl Conflict {
    pub fn is_open(&self) -> bool {
        self.resolution.is_none()
    }

    /// The actions that fit now.
    pub fn actions(&self) -> &'static [Action] {
        use Action::{Accept, Adopt, Bind, Extend, Keep, Reject, Replay, Set};
        let acceptable = self.incoming.as_ref().is_some_and(|incoming| incoming.state.is_terminal());
        match self.kind {
            _ if !self.is_open() => &[],
            ConflictKind::Ownership if !acceptable => &[Keep, Set],
            ConflictKind::StateMismatch
            | ConflictKind::ResultMismatch
            | ConflictKind::Ownership
            | ConflictKind::UnexpectedResult => &[Keep, Accept, Set],
            ConflictKind::Deadline => &[Keep, Set, Extend],
            ConflictKind::Unconfirmed => &[Keep, Set],
            ConflictKind::UnknownTask => &[Keep, Adopt],
            // This one lives in a task, which found on registration that its kind cannot read a parked callback.
            ConflictKind::Unreadable if self.incoming.is_some() => &[Keep],
            ConflictKind::Unreadable => &[Keep, Replay],
            ConflictKind::UnknownRequest => &[Keep, Bind, Reject],
            ConflictKind::RequestMismatch | ConflictKind::Overflow => &[Keep],
        }
    }

    /// Refuses a decision that does not fit, or that comes after a different one.
    pub fn check(&self, decision: &Decision) -> Result<DecisionStatus, Refusal> {
        match &self.resolution {
            Some(resolution) if resolution.fingerprint == decision.fingerprint() => {
                Ok(DecisionStatus::Repeated)
            }
            Some(_) => Err(Refusal::AlreadyResolved),
            None if self.actions().contains(&decision.action()) => Ok(DecisionStatus::New),
            None => {
                let fitting: Vec<_> = self.actions().iter().map(|action| action.name()).collect();
                Err(Refusal::Invalid(format!(
                    "`{}` does not fit this {} conflict; use {}",
                    decision.action(),
                    self.kind,
                    fitting.join(", ")
                )))
            }
        }
    }

    pub(super) fn add_evidence(&mut self, observation: &Observation) {
        if self.evidence.len() >= MAX_EVIDENCE {
            self.evidence.pop();
            self.evidence_dropped = self.evidence_dropped.saturating_add(1);
        }
        self.evidence.push(observation.clone());
    }

    /// Counts another occurrence.
    pub(super) fn recur(&mut self, observation: Option<&Observation>) {
        self.seen = self.seen.saturating_add(1);
        if let Some(observation) = observation
            && self.is_open()
        {
            self.add_evidence(observation);
            if let Some(incoming) =
                self.incoming.as_mut().filter(|incoming| incoming.content == observation.content)
            {
                incoming.take_timing_of(observation);
            }
        }
    }

    pub(super) fn remove_content(&mut self) {
        let sides = self.confirmed.iter_mut().chain(&mut self.incoming);
        sides.chain(&mut self.evidence).for_each(Observation::remove_content);
    }
}

/// The conflicts of one record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conflicts {
    /// These are oldest first.
    pub all: Vec<Conflict>,
    /// How many were ever opened, which keeps their ids apart within one millisecond.
    pub opened: u32,
}

impl Conflicts {
    pub fn open(&self) -> impl Iterator<Item = &Conflict> {
        self.all.iter().filter(|conflict| conflict.is_open())
    }

    pub(super) fn open_mut(&mut self) -> impl Iterator<Item = &mut Conflict> {
        self.all.iter_mut().filter(|conflict| conflict.is_open())
    }

    pub fn any_open(&self) -> bool {
        self.open().next().is_some()
    }

    /// How many resolved ones have given way to the cap.
    pub fn dropped(&self) -> u32 {
        if self.all.len() < MAX_RESOLVED { 0 } else { self.opened.saturating_sub(self.all.len() as u32) }
    }

    pub fn get(&self, id: ConflictId) -> Result<&Conflict, Refusal> {
        self.all.iter().find(|conflict| conflict.id == id).ok_or(Refusal::NotFound("conflict"))
    }

    /// The newest conflict that is `wanted`.
    pub(super) fn find_mut(&mut self, wanted: impl Fn(&Conflict) -> bool) -> Option<&mut Conflict> {
        self.all.iter_mut().rev().find(|conflict| wanted(conflict))
    }

    /// Opens a conflict, or counts another occurrence of an existing one.
    ///
    /// A conflict that an operator closed stays closed. One that closed by itself can open again.
    pub(super) fn raise(
        &mut self,
        kind: ConflictKind,
        cause: Fingerprint,
        incoming: Option<&Observation>,
        now: Time,
    ) -> &mut Conflict {
        self.raise_unless(|_| true, kind, cause, incoming, now)
    }

    /// Like [`Conflicts::raise`], but a decision does not cover an observation that is known to be later than it.
    pub(super) fn raise_about(
        &mut self,
        kind: ConflictKind,
        cause: Fingerprint,
        incoming: &Observation,
        lag: Duration,
        now: Time,
    ) -> &mut Conflict {
        self.raise_unless(
            |decision| !incoming.is_later_than(decision.at, lag),
            kind,
            cause,
            Some(incoming),
            now,
        )
    }

    fn raise_unless(
        &mut self,
        is_covered_by: impl Fn(&Resolution) -> bool,
        kind: ConflictKind,
        cause: Fingerprint,
        incoming: Option<&Observation>,
        now: Time,
    ) -> &mut Conflict {
        let is_same = |conflict: &Conflict| {
            let still_counts = match &conflict.resolution {
                None => true,
                Some(resolution) => {
                    resolution.action != Action::Auto
                        && kind != ConflictKind::Overflow
                        && is_covered_by(resolution)
                }
            };
            still_counts && conflict.kind == kind && conflict.cause == cause
        };
        if let Some(position) = self.all.iter().rposition(is_same) {
            self.all[position].recur(incoming);
            return &mut self.all[position];
        }
        let is_first_unexpected =
            kind == ConflictKind::UnexpectedResult && self.open().all(|open| open.kind != kind);
        // A record has at most one open conflict of each of these kinds, and the cap must never hide it.
        let is_exempt =
            matches!(kind, ConflictKind::Overflow | ConflictKind::Deadline | ConflictKind::UnknownRequest);
        if !is_exempt && !is_first_unexpected && self.open().count() >= MAX_OPEN {
            return self.raise(ConflictKind::Overflow, Fingerprint::default(), incoming, now);
        }
        self.add(kind, cause, incoming, now)
    }

    pub(super) fn add(
        &mut self,
        kind: ConflictKind,
        cause: Fingerprint,
        incoming: Option<&Observation>,
        now: Time,
    ) -> &mut Conflict {
        if self.all.len() - self.open().count() >= MAX_RESOLVED
            && let Some(oldest) = self.all.iter().position(|conflict| !conflict.is_open())
        {
            self.all.remove(oldest);
        }
        self.opened = self.opened.wrapping_add(1);
        let id = Hasher::default().part(now.millis().to_be_bytes()).part(self.opened.to_be_bytes());
        let position = self.all.len();
        self.all.push(Conflict {
            id: ConflictId(id.fingerprint()),
            kind,
            cause,
            confirmed: None,
            incoming: incoming.cloned(),
            other_task: None,
            evidence: incoming.cloned().into_iter().collect(),
            evidence_dropped: 0,
            seen: 1,
            revision: 0,
            recheck: Recheck::None,
            opened_at: now,
            resolution: None,
            unmet: Vec::new(),
            is_task_decided: false,
        });
        &mut self.all[position]
    }

    pub(super) fn close(&mut self, id: ConflictId, resolution: Resolution, confirmed: Option<&Observation>) {
        if let Some(conflict) = self.open_mut().find(|conflict| conflict.id == id) {
            conflict.resolution = Some(resolution);
            conflict.confirmed = confirmed.cloned();
            conflict.recheck = Recheck::None;
        }
    }

    /// Closes the open conflicts of a kind whose question has been answered.
    pub(super) fn close_answered(&mut self, kind: ConflictKind, why: &str, now: Time) {
        for conflict in self.open_mut().filter(|conflict| conflict.kind == kind) {
            conflict.resolution = Some(Resolution::auto(why, now));
        }
    }
}
