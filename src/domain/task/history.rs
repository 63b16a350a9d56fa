//! A task's bounded timeline.

use serde::{Deserialize, Serialize};

use crate::domain::{Observation, Outcome, State, Time, Via};

/// Entries in all.
pub const MAX_HISTORY: usize = 48;
/// Entries that decided nothing: progress, late events and repeats.
pub const MAX_ROUTINE: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History(Vec<HistoryEntry>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub at: Time,
    pub via: Via,
    pub event_id: Option<String>,
    pub state: State,
    pub outcome: Outcome,
    /// It settled or corrected the task, or opened a conflict.
    pub decisive: bool,
    /// The operator, and their note.
    pub by: Option<(String, Option<String>)>,
}

impl HistoryEntry {
    pub(super) fn new(observation: &Observation, outcome: Outcome, decisive: bool) -> Self {
        let Observation { at, via, state, .. } = *observation;
        Self { at, via, event_id: observation.event_id.clone(), state, outcome, decisive, by: None }
    }
}

impl History {
    pub fn entries(&self) -> &[HistoryEntry] {
        &self.0
    }

    /// Whether `entry` is a query that says what the last entry said.
    pub(super) fn repeats(&self, entry: &HistoryEntry) -> bool {
        let gist = |entry: &HistoryEntry| (entry.via, entry.state, entry.outcome);
        entry.via == Via::Query
            && !entry.decisive
            && self.0.last().is_some_and(|last| gist(last) == gist(entry))
    }

    /// Routine entries give way first, then conflicts, then corrections; never the first settlement.
    pub(super) fn push(&mut self, entry: HistoryEntry) {
        self.0.push(entry);
        let routine = self.0.iter().filter(|entry| !entry.decisive).count();
        if routine > MAX_ROUTINE || self.0.len() > MAX_HISTORY {
            let worth = |entry: &HistoryEntry| {
                (
                    entry.decisive,
                    entry.outcome != Outcome::Conflict && entry.decisive,
                    entry.outcome == Outcome::Applied,
                )
            };
            if let Some(least) = (0..self.0.len()).min_by_key(|&position| worth(&self.0[position])) {
                self.0.remove(least);
            }
        }
    }
}
