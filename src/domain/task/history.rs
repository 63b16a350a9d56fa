//! The observations that a task has met, up to a cap.

use crate::domain::ids::ClientName;
use crate::domain::ids::EventId;
use crate::domain::journal::{Importance, enforce_caps};
use crate::domain::observation::{Observation, Outcome, State, Via};
use crate::domain::time::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub entries: Vec<HistoryEntry>,
    /// How many entries for queries and operators were dropped at the cap. The journal counts callbacks.
    pub dropped: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HistoryEntry {
    pub at: Time,
    pub via: Via,
    pub event_id: Option<EventId>,
    pub state: State,
    pub outcome: Outcome,
    pub importance: Importance,
    /// The operator who decided it.
    pub by: Option<String>,
    pub note: Option<String>,
    pub occurred_at: Option<Time>,
    pub reported_by: Option<ClientName>,
}

impl HistoryEntry {
    pub(super) fn new(observation: &Observation, outcome: Outcome, importance: Importance) -> Self {
        let Observation { at, via, state, .. } = *observation;
        Self {
            at,
            via,
            event_id: observation.event_id.clone(),
            state,
            outcome,
            importance,
            by: None,
            note: None,
            occurred_at: observation.timing.occurred_at,
            reported_by: observation.reported_by.clone(),
        }
    }
}

impl History {
    /// The latest outcome that an operator has set, accepted or confirmed.
    pub fn last_decision(&self) -> Option<&HistoryEntry> {
        self.entries.iter().rfind(|entry| entry.via == Via::Operator)
    }

    /// Whether `entry` is a query that says the same as the last entry.
    pub(super) fn repeats(&self, entry: &HistoryEntry) -> bool {
        let gist = |entry: &HistoryEntry| (entry.via, entry.state, entry.outcome, entry.occurred_at);
        entry.via == Via::Query
            && entry.importance == Importance::Routine
            && self.entries.last().is_some_and(|last| gist(last) == gist(entry))
    }

    pub(super) fn push(&mut self, entry: HistoryEntry) {
        self.entries.push(entry);
        let count_others =
            |entries: &[HistoryEntry]| entries.iter().filter(|entry| entry.via != Via::Callback).count();
        let before = count_others(&self.entries);
        enforce_caps(&mut self.entries, |entry| entry.importance);
        self.dropped = self.dropped.saturating_add((before - count_others(&self.entries)) as u32);
    }
}
