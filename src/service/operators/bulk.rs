//! Previews an action on everything that matches a filter, and runs it in the background.
//!
//! A run's progress is stored, so that any instance can show it, and resume it if it is interrupted.

use std::collections::BTreeMap;
use std::sync::Arc;

use derive_new::new;

use super::bulk_items::{BulkItems, BulkJob, ItemResult, PlannedItem};
use crate::domain::bulk::{BulkResults, BulkRules, BulkRun};
use crate::domain::catch_up::RunState;
use crate::domain::{Refusal, Seen};
use crate::schema::keys;
use crate::service::readiness::Readiness;
use crate::service::states::States;
use crate::txn::{Error, Mode, Result, Update, WhenFull};

/// A preview looks at no more items than this.
const MAX_ITEMS: u64 = 100_000;
const SAMPLE: usize = 500;

/// The ids of the items that a preview showed, each with its task's etag if that matters.
pub type Plan = BTreeMap<String, Seen>;

#[derive(Default)]
pub struct Preview {
    pub plan: Plan,
    /// The first items of the plan.
    pub sample: Vec<PlannedItem>,
    pub results: BulkResults,
}

#[derive(new)]
pub struct BulkRuns {
    states: Arc<States>,
    readiness: Arc<Readiness>,
    items: Arc<BulkItems>,
}

impl BulkRuns {
    pub async fn preview(&self, job: &BulkJob, by: &str) -> Result<Preview> {
        let (mut preview, mut rules, mut cursor) = (Preview::default(), BulkRules::default(), None);
        loop {
            let page = self.items.page(job, cursor, Mode::DryRun, &mut rules, by).await?;
            for result in page.items {
                match result {
                    ItemResult::Done(item) => {
                        preview
                            .plan
                            .insert(item.id.clone(), Seen { etag: item.etag.clone(), revision: None });
                        preview.results.done.count(&item.effect(), 1);
                        preview.sample.extend((preview.sample.len() < SAMPLE).then_some(item));
                    }
                    ItemResult::LeftOut(item) => preview.results.leave_out(item),
                }
            }
            if preview.plan.len() as u64 + preview.results.left_out_count > MAX_ITEMS {
                let why = format!(
                    "more than {MAX_ITEMS} match; narrow the filter, or use the command line, which has no limit"
                );
                return Err(Refusal::Invalid(why).into());
            }
            cursor = page.next;
            if cursor.is_none() {
                return Ok(preview);
            }
        }
    }

    /// Begins or resumes a run, unless that attempt has been begun already.
    pub async fn start(self: &Arc<Self>, id: &str, run: BulkRun, job: BulkJob, plan: Plan) -> Result<()> {
        let begun = self.states.update(
            Update::new(keys::bulk_run(id), WhenFull::Allow),
            move |stored: &mut Option<BulkRun>, cx| {
                Ok(run.clone().begin(stored.as_ref(), cx.now).map(|begun| stored.insert(begun).clone()))
            },
        );
        if let Some(mut run) = begun.await? {
            let (runs, id) = (self.clone(), id.to_owned());
            tokio::spawn(async move {
                run.error =
                    runs.run_pages(&id, &mut run, &job, plan).await.err().map(|error| error.to_string());
                run.state = if run.error.is_some() { RunState::Failed } else { RunState::Done };
                // A run whose end cannot be stored is shown as failed after a while.
                _ = runs.store(&id, &run).await;
            });
        }
        Ok(())
    }

    pub async fn get(&self, id: &str) -> Result<BulkRun> {
        let run: Option<BulkRun> = self.states.load(keys::bulk_run(id)).await?;
        Ok(run.ok_or(Refusal::NotFound("run"))?.seen_at(self.states.env.now()))
    }

    async fn run_pages(&self, id: &str, run: &mut BulkRun, job: &BulkJob, mut plan: Plan) -> Result<()> {
        let (mut rules, mut cursor) = (BulkRules::after_preview(Some(plan.clone())), None);
        loop {
            if self.readiness.draining.is_cancelled() {
                return Err(Error::Busy("the instance that ran it was shut down"));
            }
            let page = self.items.page(job, cursor, Mode::Commit, &mut rules, &run.by).await?;
            for result in page.items {
                match result {
                    ItemResult::Done(item) => {
                        plan.remove(&item.id);
                        run.results.done.count(&item.effect(), 1);
                    }
                    ItemResult::LeftOut(item) if plan.remove(&item.id).is_some() => {
                        run.results.leave_out(item)
                    }
                    ItemResult::LeftOut(_) => {}
                }
            }
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
            self.store(id, run).await?;
        }
        let mut gone = plan.into_keys();
        for id in gone.by_ref().take(run.results.room()) {
            run.results.leave_out(self.items.why_gone(job, id).await);
        }
        run.results.left_out_count += gone.len() as u64;
        Ok(())
    }

    async fn store(&self, id: &str, run: &BulkRun) -> Result<()> {
        let run = run.clone();
        let stored = self.states.update(
            Update::new(keys::bulk_run(id), WhenFull::Allow),
            move |stored: &mut Option<BulkRun>, cx| {
                if stored.as_ref().is_some_and(|stored| stored.attempt != run.attempt) {
                    return Err(Refusal::InUse("the run has been resumed elsewhere"));
                }
                *stored = Some(BulkRun { updated_at: cx.now, ..run.clone() });
                Ok(())
            },
        );
        stored.await
    }
}
