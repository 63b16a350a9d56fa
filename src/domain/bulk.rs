//! An operator's action on many items: which conflicts it may decide, and how far a run has come.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::catch_up::{RunState, Tally};
use super::conflict::ConflictKind;
use super::decision::Action;
use super::observation::Outcome;
use super::refusal::Refusal;
use super::time::Time;

/// A run names this many of the items that it left out, and counts the rest.
const MAX_NAMED: usize = 1000;
const KEPT_FOR: Duration = Duration::from_secs(86_400);
/// A run that has recorded nothing for this long has lost its instance.
const LONGEST_STEP: Duration = Duration::from_secs(120);

/// Decides which of the items that match a filter are acted on.
#[derive(Default)]
pub struct BulkRules {
    /// The items that a preview showed, each with its task's revision if that matters.
    pub revisions: Option<BTreeMap<String, Option<u32>>>,
    /// The tasks that have been given an outcome from the provider, by source and id.
    changed: BTreeSet<(String, String)>,
}

/// What the rules need to know of an open conflict.
pub struct Candidate<'a> {
    pub id: &'a str,
    pub kind: ConflictKind,
    pub actions: &'a [Action],
    pub source: &'a str,
    pub task_id: Option<&'a str>,
    pub revision: Option<u32>,
    /// The operator who has confirmed its task's outcome since it opened.
    pub confirmed_by: Option<&'a str>,
}

/// One item of a run or of its preview.
#[derive(Clone, Debug, PartialEq)]
pub struct BulkItem {
    pub id: String,
    /// The task or request that it is about, if that is known.
    pub about: Option<String>,
    /// What came of it, or why it was left out.
    pub outcome: String,
}

/// What came of the items so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BulkResults {
    pub done: Tally,
    pub left_out: Vec<BulkItem>,
    pub left_out_count: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BulkRun {
    /// What is done, and to what, in words.
    pub title: String,
    pub filter: String,
    pub by: String,
    pub state: RunState,
    /// The number of items that its preview showed.
    pub total: u64,
    pub results: BulkResults,
    pub error: Option<String>,
    pub started_at: Time,
    pub updated_at: Time,
}

impl BulkRules {
    pub fn after_preview(revisions: Option<BTreeMap<String, Option<u32>>>) -> Self {
        Self { revisions, ..Self::default() }
    }

    /// Whether the preview showed an item, or there was no preview.
    pub fn includes(&self, id: &str) -> bool {
        self.revisions.as_ref().is_none_or(|shown| shown.contains_key(id))
    }

    /// The error says why the conflict is left out.
    pub fn check(&mut self, action: Action, by: &str, conflict: &Candidate) -> Result<(), String> {
        if !conflict.actions.contains(&action) {
            return Err(format!("`{action}` does not fit this {} conflict", conflict.kind));
        }
        if !self.includes(conflict.id) {
            return Err("the preview did not include it".into());
        }
        let shown = self.revisions.as_ref().and_then(|shown| *shown.get(conflict.id)?);
        if let Some((shown, now)) = shown.zip(conflict.revision).filter(|(shown, now)| shown != now) {
            return Err(format!("its task has moved on from revision {shown} to {now} since the preview"));
        }
        // A confirmation leaves the revision as it is, so a preview cannot show whether it knew of one.
        if let Some(other) = conflict.confirmed_by.filter(|other| *other != by)
            && matches!(action, Action::Accept | Action::Set)
        {
            return Err(format!(
                "{other} has confirmed its task's outcome since it opened; decide it by itself"
            ));
        }
        // `set` gives a task the same outcome each time, but two incoming outcomes contradict each other.
        let task = (conflict.source.to_owned(), conflict.task_id.unwrap_or_default().to_owned());
        if action == Action::Accept && !self.changed.insert(task) {
            return Err(
                "another conflict of its task is accepted, and a task's outcome is changed at most once"
                    .into(),
            );
        }
        Ok(())
    }

    /// Refuses a replay that would change a task's outcome a second time. `planned` is what its dry run gave.
    pub fn check_replay(&mut self, source: &str, task_id: &str, planned: Outcome) -> Result<(), Refusal> {
        let changes = matches!(planned, Outcome::Applied | Outcome::Superseded);
        // A dry run binds no request, so a callback that it parks may really settle its task.
        let may_change = changes || planned == Outcome::Parked;
        if !may_change {
            return Ok(());
        }
        let is_first = self.changed.insert((source.into(), task_id.into()));
        if changes && !is_first {
            return Err(Refusal::invalid(
                "it would change its task's outcome a second time; replay it afterwards",
            ));
        }
        Ok(())
    }
}

impl BulkResults {
    pub fn leave_out(&mut self, item: BulkItem) {
        self.left_out_count += 1;
        if self.left_out.len() < MAX_NAMED {
            self.left_out.push(item);
        }
    }
}

impl BulkRun {
    /// The run as it stands at `now`.
    pub fn seen_at(mut self, now: Time) -> Self {
        if self.state == RunState::Running && now.since(self.updated_at) > LONGEST_STEP {
            self.state = RunState::Failed;
            self.error = Some("the instance that ran it has stopped".into());
        }
        self
    }

    pub(super) fn expires_at(&self) -> Time {
        self.updated_at + KEPT_FOR
    }
}
