//! An operator's action on many items: which conflicts it may decide, and how far a run has come.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::catch_up::{RunState, Tally};
use super::conflict::ConflictKind;
use super::decision::Action;
use super::decision::Seen;
use super::observation::Outcome;
use super::refusal::Refusal;
use super::time::Time;

/// A run names this many of the items that it left out, and counts the rest.
const MAX_NAMED: usize = 1000;
const KEPT_FOR: Duration = Duration::from_secs(86_400);
/// A run that has recorded nothing for this long has lost its instance.
const LONGEST_STEP: Duration = Duration::from_secs(30);

/// Decides which of the items that match a filter are acted on.
pub struct BulkRules {
    /// Whether `accept` takes in `ownership` conflicts. In the console an operator has to ask for that kind.
    pub accepts_other_owners: bool,
    /// The items that a preview showed, each with what was seen of its task.
    shown: Option<BTreeMap<String, Seen>>,
    /// What this run's own decisions have left of each task, by source and id.
    own_changes: BTreeMap<(String, String), Seen>,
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
    pub seen: Seen,
    /// The operator who has set, accepted or confirmed its task's outcome since it opened.
    pub decided_by: Option<&'a str>,
    /// Whether its incoming outcome is a success that fails the task's expectation.
    pub is_unexpected: bool,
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
    /// The query string of its preview, from which it can be resumed.
    pub request: String,
    /// How often it has been resumed.
    pub attempt: u32,
}

impl Default for BulkRules {
    fn default() -> Self {
        Self {
            accepts_other_owners: true,
            shown: None,
            own_changes: BTreeMap::new(),
            changed: BTreeSet::new(),
        }
    }
}

impl BulkRules {
    pub fn after_preview(shown: Option<BTreeMap<String, Seen>>) -> Self {
        Self { shown, ..Self::default() }
    }

    /// The rules for a call that names revisions, etags or both. An item has to be in each map that is given.
    pub fn from_maps(
        revisions: Option<BTreeMap<String, Option<u32>>>,
        etags: Option<BTreeMap<String, Option<String>>>,
    ) -> Self {
        fn entry<T: Clone>(map: &Option<BTreeMap<String, Option<T>>>, id: &str) -> Option<Option<T>> {
            map.as_ref().map_or(Some(None), |map| map.get(id).cloned())
        }
        let seen = |id: &String| {
            Some((id.clone(), Seen { revision: entry(&revisions, id)?, etag: entry(&etags, id)? }))
        };
        let by_revision = revisions.as_ref().map(|map| map.keys().filter_map(seen).collect());
        Self::after_preview(by_revision.or_else(|| Some(etags.as_ref()?.keys().filter_map(seen).collect())))
    }

    /// Whether each decision has to find its task as it was when the conflict was listed.
    pub fn guards(&self, action: Action) -> bool {
        self.shown.is_some() || matches!(action, Action::Accept | Action::Set | Action::Adopt)
    }

    /// Notes a decision of this run, which is then no reason to leave out the task's other conflicts.
    pub fn note_own_change(&mut self, resolved: &Candidate) {
        self.own_changes.insert(resolved.task(), resolved.seen.clone());
    }

    /// Whether the preview showed an item, or there was no preview.
    pub fn includes(&self, id: &str) -> bool {
        self.shown.as_ref().is_none_or(|shown| shown.contains_key(id))
    }

    /// The error says why the conflict is left out.
    pub fn check(&mut self, action: Action, conflict: &Candidate) -> Result<(), String> {
        if !conflict.actions.contains(&action) {
            return Err(format!("`{action}` does not fit this {} conflict", conflict.kind));
        }
        if action == Action::Accept && conflict.kind == ConflictKind::Ownership && !self.accepts_other_owners
        {
            return Err(
                "its callback names another owner; to accept such outcomes, filter by the kind `ownership`"
                    .into(),
            );
        }
        if action == Action::Accept
            && conflict.is_unexpected
            && conflict.kind != ConflictKind::UnexpectedResult
        {
            return Err("its success is not the one that was expected; decide it by itself".into());
        }
        if !self.includes(conflict.id) {
            return Err("the preview did not include it".into());
        }
        if self.own_changes.get(&conflict.task()) != Some(&conflict.seen) {
            self.check_unchanged(action, conflict)?;
        }
        // `set` gives a task the same outcome each time, but two incoming outcomes contradict each other.

        if action == Action::Accept && !self.changed.insert(conflict.task()) {
            return Err(
                "another conflict of its task is accepted, and a task's outcome is changed at most once"
                    .into(),
            );
        }
        Ok(())
    }

    fn check_unchanged(&self, action: Action, conflict: &Candidate) -> Result<(), String> {
        let Seen { revision, etag } =
            self.shown.as_ref().and_then(|shown| shown.get(conflict.id)).cloned().unwrap_or_default();
        if let Some((shown, now)) = revision.zip(conflict.seen.revision).filter(|(shown, now)| shown != now) {
            Err(format!("its task has moved on from revision {shown} to {now} since the preview"))
        } else if let Some(by) =
            conflict.decided_by.filter(|_| matches!(action, Action::Accept | Action::Set))
        {
            Err(format!(
                "the operator {by} has set or confirmed its task's outcome since it opened; decide it by itself"
            ))
        } else if etag.is_some() && etag != conflict.seen.etag {
            Err("its task has changed since the preview".into())
        } else {
            Ok(())
        }
    }

    /// Whether a dry run of one callback tells what it will do after the callbacks before it have been run.
    pub fn can_foresee(&mut self, source: &str, task_id: &str, planned: Outcome) -> bool {
        let task = (source.to_owned(), task_id.to_owned());
        let changes = matches!(planned, Outcome::Applied | Outcome::Superseded);
        if changes { self.changed.insert(task) } else { !self.changed.contains(&task) }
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

impl Candidate<'_> {
    fn task(&self) -> (String, String) {
        (self.source.into(), self.task_id.unwrap_or(self.id).into())
    }
}

impl BulkResults {
    /// How many more of the items that are left out can be named.
    pub fn room(&self) -> usize {
        MAX_NAMED.saturating_sub(self.left_out.len())
    }

    pub fn leave_out(&mut self, item: BulkItem) {
        self.left_out_count += 1;
        if self.room() > 0 {
            self.left_out.push(item);
        }
    }
}

impl BulkRun {
    /// This run as it is to be stored, or `None` if that attempt has been made. A resumed run keeps its counts.
    pub fn begin(self, stored: Option<&Self>, now: Time) -> Option<Self> {
        let Some(stored) = stored.map(|stored| stored.clone().seen_at(now)) else {
            return Some(Self { updated_at: now, ..self });
        };
        (stored.is_interrupted() && self.attempt == stored.attempt + 1).then(|| Self {
            total: stored.total.max(stored.results.done.fetched() + self.total),
            results: BulkResults { done: stored.results.done, ..BulkResults::default() },
            started_at: stored.started_at,
            updated_at: now,
            ..self
        })
    }

    pub fn is_interrupted(&self) -> bool {
        matches!(self.state, RunState::Failed | RunState::Stopped)
    }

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
