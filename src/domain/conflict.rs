//! Entries of the reconciliation queue. Each lives inside the record that it is about.

use serde::{Deserialize, Serialize};

use super::{
    Context, Decision, Hasher, Named, Notice, Observation, Payload, Print, Refusal, Step, Time, named,
};

/// Open conflicts in one record. Further ones are counted in a single `overflow` conflict.
pub const MAX_OPEN: usize = 16;
/// Resolved conflicts kept in one record. The oldest gives way.
pub const MAX_RESOLVED: usize = 32;
/// Pieces of evidence in one conflict: the first ones and the latest.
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
    }
}

impl ConflictKind {
    pub fn is_mismatch(self) -> bool {
        matches!(self, Self::StateMismatch | Self::ResultMismatch)
    }
}

named! {
    /// How a conflict is closed. `auto` is settlehook's own, for one that closed by itself.
    pub enum Action {
        Keep = "keep",
        Accept = "accept",
        Set = "set",
        Extend = "extend",
        Adopt = "adopt",
        Replay = "replay",
        Bind = "bind",
        Reject = "reject",
        Auto = "auto",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conflict {
    pub id: Print,
    pub kind: ConflictKind,
    /// What makes a later occurrence the same conflict.
    pub subject: Print,
    /// The task's outcome at the time of resolution. While open, the task itself has it.
    pub confirmed: Option<Observation>,
    pub incoming: Option<Observation>,
    /// The other task that a `request_mismatch` is about.
    pub rival: Option<String>,
    pub evidence: Vec<Observation>,
    pub evidence_dropped: u32,
    pub seen: u32,
    /// The task's revision when the conflict opened.
    pub revision: u32,
    pub inquiry: Inquiry,
    pub opened_at: Time,
    pub resolution: Option<Resolution>,
}

/// Where the question to the provider about a contradiction stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Inquiry {
    None,
    Wanted,
    Sent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resolution {
    pub action: Action,
    pub by: String,
    pub note: Option<String>,
    pub at: Time,
    /// Of the action and its values, to know a repeat of the same decision.
    pub print: Print,
    /// Contents that lost. They open no new conflict.
    pub ruled_out: Vec<Print>,
}

impl Resolution {
    pub fn auto(note: &str, at: Time) -> Self {
        let (by, note) = ("system".into(), Some(note.into()));
        Self { action: Action::Auto, by, note, at, print: Print::default(), ruled_out: Vec::new() }
    }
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
            ConflictKind::StateMismatch | ConflictKind::ResultMismatch | ConflictKind::Ownership => {
                &[Keep, Accept, Set]
            }
            ConflictKind::Deadline => &[Keep, Set, Extend],
            ConflictKind::UnknownTask => &[Keep, Adopt],
            // It was parked as other kinds read it, so there is no body to read again.
            ConflictKind::Unreadable if self.incoming.is_some() => &[Keep],
            ConflictKind::Unreadable => &[Keep, Replay],
            ConflictKind::UnknownRequest => &[Keep, Bind, Reject],
            ConflictKind::RequestMismatch | ConflictKind::Overflow => &[Keep],
        }
    }

    /// Whether `decision` has yet to be carried out: `false` for a repeat of the one that closed it.
    pub fn admits(&self, decision: &Decision) -> Step<bool> {
        match &self.resolution {
            Some(resolution) if resolution.print == decision.print() => Ok(false),
            Some(_) => Err(Refusal::AlreadyResolved.into()),
            None if self.actions().contains(&decision.action()) => Ok(true),
            None => {
                let fitting: Vec<_> = self.actions().iter().map(|action| action.name()).collect();
                let (action, kind, fitting) = (decision.action(), self.kind, fitting.join(", "));
                Err(Refusal::Invalid(format!("`{action}` does not fit this {kind} conflict; use {fitting}"))
                    .into())
            }
        }
    }

    pub fn add_evidence(&mut self, observation: &Observation) {
        if self.evidence.len() >= MAX_EVIDENCE {
            self.evidence.pop();
            self.evidence_dropped = self.evidence_dropped.saturating_add(1);
        }
        self.evidence.push(observation.clone());
    }

    /// Counts another occurrence.
    pub fn recur(&mut self, observation: Option<&Observation>) {
        self.seen = self.seen.saturating_add(1);
        if let Some(observation) = observation.filter(|_| self.is_open()) {
            self.add_evidence(observation);
        }
    }
}

/// The conflicts of one record, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conflicts {
    all: Vec<Conflict>,
    /// How many were ever opened, which keeps ids apart within one millisecond.
    opened: u32,
}

impl Conflicts {
    pub fn iter(&self) -> impl Iterator<Item = &Conflict> {
        self.all.iter()
    }

    pub fn open(&self) -> impl Iterator<Item = &Conflict> {
        self.all.iter().filter(|conflict| conflict.is_open())
    }

    pub fn open_mut(&mut self) -> impl Iterator<Item = &mut Conflict> {
        self.all.iter_mut().filter(|conflict| conflict.is_open())
    }

    pub fn any_open(&self) -> bool {
        self.open().next().is_some()
    }

    pub fn get(&self, id: Print) -> Step<&Conflict> {
        self.iter().find(|conflict| conflict.id == id).ok_or(Refusal::NotFound("conflict").into())
    }

    pub fn find_mut(&mut self, wanted: impl Fn(&Conflict) -> bool) -> Option<&mut Conflict> {
        self.all.iter_mut().rev().find(|conflict| wanted(conflict))
    }

    /// Opens a conflict, or counts another occurrence of the one that there is.
    ///
    /// One that an operator closed stays closed; one that closed by itself can arise anew.
    pub fn raise(
        &mut self,
        kind: ConflictKind,
        subject: Print,
        incoming: Option<&Observation>,
        cx: &mut Context,
    ) -> &mut Conflict {
        let same = |conflict: &Conflict| {
            let standing = match &conflict.resolution {
                None => true,
                Some(resolution) => resolution.action != Action::Auto && kind != ConflictKind::Overflow,
            };
            standing && conflict.kind == kind && conflict.subject == subject
        };
        if let Some(position) = self.all.iter().position(same) {
            self.all[position].recur(incoming);
            return &mut self.all[position];
        }
        // There is at most one of each of these, and the queue must never be without it.
        let unique =
            matches!(kind, ConflictKind::Overflow | ConflictKind::Deadline | ConflictKind::UnknownRequest);
        if !unique && self.open().count() >= MAX_OPEN {
            return self.raise(ConflictKind::Overflow, Print::default(), incoming, cx);
        }
        let conflict = self.push(kind, subject, incoming, cx.now);
        cx.notices.push(Notice::Conflict(conflict.id));
        conflict
    }

    /// Adds a conflict without announcing it.
    pub fn push(
        &mut self,
        kind: ConflictKind,
        subject: Print,
        incoming: Option<&Observation>,
        now: Time,
    ) -> &mut Conflict {
        if self.all.len() - self.open().count() >= MAX_RESOLVED
            && let Some(oldest) = self.all.iter().position(|conflict| !conflict.is_open())
        {
            self.all.remove(oldest);
        }
        self.opened = self.opened.wrapping_add(1);
        let position = self.all.len();
        self.all.push(Conflict {
            id: Hasher::default().part(now.millis().to_be_bytes()).part(self.opened.to_be_bytes()).print(),
            kind,
            subject,
            confirmed: None,
            incoming: incoming.cloned(),
            rival: None,
            evidence: incoming.cloned().into_iter().collect(),
            evidence_dropped: 0,
            seen: 1,
            revision: 0,
            inquiry: Inquiry::None,
            opened_at: now,
            resolution: None,
        });
        &mut self.all[position]
    }

    pub fn close(&mut self, id: Print, resolution: Resolution, confirmed: Option<&Observation>) {
        if let Some(conflict) = self.open_mut().find(|conflict| conflict.id == id) {
            conflict.resolution = Some(resolution);
            conflict.confirmed = confirmed.cloned();
            conflict.inquiry = Inquiry::None;
        }
    }

    /// Closes the open conflicts of a kind whose question has been answered.
    pub fn close_answered(&mut self, kind: ConflictKind, why: &str, now: Time) {
        for conflict in self.open_mut().filter(|conflict| conflict.kind == kind) {
            conflict.resolution = Some(Resolution::auto(why, now));
        }
    }

    pub fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        self.all.iter_mut().flat_map(|conflict| {
            let Conflict { confirmed, incoming, evidence, .. } = conflict;
            confirmed.iter_mut().chain(incoming).chain(evidence).flat_map(Observation::payloads)
        })
    }
}
