//! Previews an action on everything that matches a filter, and runs it in the background.
//!
//! A run's progress is stored, so that any instance can show it.

use std::collections::BTreeMap;
use std::sync::Arc;

use derive_new::new;
use futures_util::future::join_all;

use super::conflicts::ConflictQueue;
use crate::domain::Seen;
use crate::domain::bulk::{BulkItem, BulkResults, BulkRules, BulkRun};
use crate::domain::catch_up::RunState;
use crate::domain::{Named, Outcome, Refusal, ResolveCommand};
use crate::schema::keys;
use crate::service::filters::{CallbackFilter, ConflictFilter, NotificationFilter, Paging, StateFilter};
use crate::service::journal::callbacks::Callbacks;
use crate::service::outbox::notifications::Notifications;
use crate::service::readiness::Readiness;
use crate::service::states::States;
use crate::telemetry::clip;
use crate::txn::{Error, Mode, Result, Update, WhenFull};
use crate::view::{ConflictView, Page};

/// A preview looks at no more items than this.
const MAX_ITEMS: u64 = 100_000;
const PAGE: usize = 200;
const SAMPLE: usize = 50;
const MAX_ABOUT_CHARS: usize = 80;

#[derive(Clone)]
pub enum BulkJob {
    Resolve(ConflictFilter, Box<ResolveCommand>),
    Retry(NotificationFilter),
    /// With a replay id, the notifications get new ids.
    Replay(NotificationFilter, Option<String>),
    Rerun(CallbackFilter),
}

/// The ids of the items that a preview showed, each with its task's etag if that matters.
pub type Plan = BTreeMap<String, Seen>;

#[derive(Default)]
pub struct Preview {
    pub plan: Plan,
    /// The first items of the plan.
    pub sample: Vec<BulkItem>,
    pub results: BulkResults,
}

enum ItemResult {
    Done(BulkItem, Option<String>),
    LeftOut(BulkItem),
}

#[derive(new)]
pub struct BulkRuns {
    states: Arc<States>,
    readiness: Arc<Readiness>,
    conflicts: Arc<ConflictQueue>,
    notifications: Arc<Notifications>,
    callbacks: Arc<Callbacks>,
}

impl BulkRuns {
    pub async fn preview(&self, job: &BulkJob, by: &str) -> Result<Preview> {
        let mut paging = Paging::default();
        let mut preview = Preview::default();
        let mut rules = BulkRules::default();
        loop {
            let page = self.bulk_page(job, &paging, Mode::DryRun, &mut rules, by).await?;
            for result in page.items {
                match result {
                    ItemResult::Done(item, etag) => {
                        preview.plan.insert(item.id.clone(), Seen { etag, revision: None });
                        preview.results.done.count(&item.outcome, 1);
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
            paging.cursor = page.next;
            if paging.cursor.is_none() {
                return Ok(preview);
            }
        }
    }

    /// Begins a run, unless one has been begun under this id.
    pub async fn start(self: &Arc<Self>, id: &str, mut run: BulkRun, job: BulkJob, plan: Plan) -> Result<()> {
        let first = run.clone();
        let begun =
            self.states.update(Update::new(keys::bulk_run(id), WhenFull::Allow), move |stored, cx| {
                let is_new = stored.is_none();
                stored.get_or_insert_with(|| BulkRun { updated_at: cx.now, ..first.clone() });
                Ok(is_new)
            });
        if begun.await? {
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
        let mut paging = Paging::default();
        let mut rules = BulkRules::after_preview(Some(plan.clone()));
        loop {
            if self.readiness.draining.is_cancelled() {
                return Err(Error::Busy("the instance that ran it was shut down"));
            }
            let page = self.bulk_page(job, &paging, Mode::Commit, &mut rules, &run.by).await?;
            for result in page.items {
                match result {
                    ItemResult::Done(item, _) => {
                        plan.remove(&item.id);
                        run.results.done.count(&item.outcome, 1);
                    }
                    ItemResult::LeftOut(item) if plan.remove(&item.id).is_some() => {
                        run.results.leave_out(item)
                    }
                    ItemResult::LeftOut(_) => {}
                }
            }
            paging.cursor = page.next;
            if paging.cursor.is_none() {
                break;
            }
            self.store(id, run).await?;
        }
        for id in plan.into_keys() {
            let gone = self.why_gone(job, id).await;
            run.results.leave_out(gone);
        }
        Ok(())
    }

    async fn store(&self, id: &str, run: &BulkRun) -> Result<()> {
        let run = run.clone();
        let stored =
            self.states.update(Update::new(keys::bulk_run(id), WhenFull::Allow), move |stored, cx| {
                *stored = Some(BulkRun { updated_at: cx.now, ..run.clone() });
                Ok(())
            });
        stored.await
    }

    async fn bulk_page(
        &self,
        job: &BulkJob,
        paging: &Paging,
        mode: Mode,
        rules: &mut BulkRules,
        by: &str,
    ) -> Result<Page<ItemResult>> {
        let paging = Paging { limit: Some(PAGE), ..paging.clone() };
        match job.clone() {
            BulkJob::Resolve(filter, command) => {
                let page = self.conflicts.resolve_many(filter, paging, mode, *command, rules).await?;
                let done = page.items.iter().map(|conflict| {
                    ItemResult::Done(
                        item(&conflict.id, about(conflict), "resolved"),
                        Some(conflict.etag.clone()),
                    )
                });
                let left = page.skipped.iter().map(|skipped| {
                    ItemResult::LeftOut(item(&skipped.id, skipped.about.as_deref(), &skipped.detail))
                });
                Ok(Page { items: done.chain(left).collect(), next: page.next })
            }
            BulkJob::Retry(filter) => {
                let dead = NotificationFilter { state: Some(StateFilter::Dead), ..filter };
                let Page { items, next } = self.notifications.list(dead, paging).await?;
                let shown = items.iter().filter(|one| rules.includes(&one.id));
                let retries: Vec<_> =
                    shown.map(|one| self.retry_one(&one.id, &one.subject, mode, by)).collect();
                Ok(Page { items: join_all(retries).await, next })
            }
            BulkJob::Replay(filter, replay_id) => {
                let Page { items, next } =
                    self.notifications.replay(filter, paging, replay_id, mode, rules, by).await?;
                let done = items
                    .iter()
                    .map(|one| ItemResult::Done(item(&one.id, Some(&one.subject), "pending again"), None));
                Ok(Page { items: done.collect(), next })
            }
            BulkJob::Rerun(filter) => {
                let Page { items, next } = self.callbacks.rerun(filter, paging, mode, rules, by).await?;
                let results = items.iter().map(|one| {
                    let left_out = |why| ItemResult::LeftOut(item(&one.id, one.about.as_deref(), why));
                    match one.outcome {
                        Outcome::Duplicate => left_out("its event has been read already"),
                        Outcome::Ignored => left_out("the config still ignores it"),
                        Outcome::Unreadable => left_out("the config still cannot read it"),
                        Outcome::UnknownTask => {
                            left_out("its task is not registered, and the source rejects those")
                        }
                        outcome => {
                            ItemResult::Done(item(&one.id, one.about.as_deref(), outcome.name()), None)
                        }
                    }
                });
                Ok(Page { items: results.collect(), next })
            }
        }
    }

    async fn retry_one(&self, id: &str, subject: &str, mode: Mode, by: &str) -> ItemResult {
        let retried =
            if mode == Mode::DryRun { Ok(()) } else { self.notifications.retry(id, by).await.map(drop) };
        match retried {
            Ok(()) => ItemResult::Done(item(id, Some(subject), "pending again"), None),
            Err(error) => ItemResult::LeftOut(item(id, Some(subject), &error.to_string())),
        }
    }

    /// Explains an item of the preview that the filter no longer matched.
    async fn why_gone(&self, job: &BulkJob, id: String) -> BulkItem {
        let explained = match job {
            BulkJob::Resolve(..) => self.conflicts.get(&id).await.ok().and_then(|conflict| {
                let done = conflict.resolution.as_ref()?;
                Some(item(
                    &id,
                    about(&conflict),
                    &format!("it had been resolved with `{}` by {}", done.action, done.by),
                ))
            }),
            BulkJob::Retry(_) | BulkJob::Replay(..) => {
                let found = self.notifications.get(&id).await.ok();
                found.map(|one| {
                    item(&id, Some(&one.subject), &format!("it has become {} since the preview", one.state))
                })
            }
            BulkJob::Rerun(_) => None,
        };
        explained
            .unwrap_or_else(|| item(&id, None, "it has changed, expired or been erased since the preview"))
    }
}

fn item(id: &str, about: Option<&str>, outcome: &str) -> BulkItem {
    BulkItem {
        id: id.into(),
        about: about.map(|about| clip(about, MAX_ABOUT_CHARS)),
        outcome: outcome.into(),
    }
}

fn about(conflict: &ConflictView) -> Option<&str> {
    conflict.task_id.as_deref().or(conflict.request_id.as_deref())
}
