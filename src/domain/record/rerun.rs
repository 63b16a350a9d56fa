//! What the record of a stored callback learns when that callback is read again under today's config.

use super::ingest::IngestResult;
use super::model::Record;
use crate::domain::context::Context;
use crate::domain::decision::{Choice, Decision};
use crate::domain::ids::{CallbackId, TaskId};
use crate::domain::observation::Outcome;
use crate::domain::refusal::Refusal;

use std::collections::BTreeSet;

/// What came of reading a stored callback again.
#[derive(Clone)]
pub struct Rerun {
    pub callback: CallbackId,
    /// The task that the callback has turned out to mention.
    pub task_id: Option<TaskId>,
    /// For a batch, the tasks that it has a terminal state for.
    pub ended_in_batch: BTreeSet<TaskId>,

    pub result: IngestResult<String>,
}

impl Record {
    /// Whether [`Record::conclude_rerun`] has anything to store.
    pub fn is_changed_by(&self, rerun: &Rerun) -> bool {
        rerun.result.has_been_read() || (rerun.task_id.is_some() && rerun.task_id != self.task_id)
    }

    /// Stores a rerun that operator `by` asked for. A callback that could be read closes its `unreadable` conflict.
    pub fn conclude_rerun(&mut self, rerun: &Rerun, by: &str, cx: &mut Context) -> Result<(), Refusal> {
        if !rerun.result.has_been_read() {
            self.file_under_task(rerun);
            return Ok(());
        }
        self.update_journal_entry(rerun);
        let conflict = self.unreadable_callback().and_then(|entry| entry.conflict);
        if let Some(id) = conflict.filter(|id| self.conflict(*id).is_ok_and(|conflict| conflict.is_open())) {
            self.resolve(id, &Decision::new(Choice::Replay, by.into(), None), cx)?;
        }
        Ok(())
    }

    /// Gives the stored callback its new outcome, and leaves its conflict to the caller.
    pub fn update_journal_entry(&mut self, rerun: &Rerun) {
        self.journal.set_rerun_outcome(rerun.callback, rerun.result.outcome);
        self.file_under_task(rerun);
        // The items of a batch are now stored one by one, where the erasure of each one's task finds them.
        if rerun.result.outcome == Outcome::Batch && self.unreadable_callback().is_some() {
            self.erase_content();
        }
    }

    /// The callback's body stays in this record, so the erasure of the task that it mentions has to find it here.
    fn file_under_task(&mut self, rerun: &Rerun) {
        let can_be_filed = self.task_id.is_none() || self.unreadable_callback().is_some();
        if can_be_filed && rerun.task_id.is_some() {
            self.task_id.clone_from(&rerun.task_id);
        }
    }
}
