//! One page of a bulk action, and what it does to each item.

use std::sync::Arc;

use derive_new::new;
use futures_util::future::join_all;

use super::conflicts::ConflictQueue;
use crate::domain::bulk::{BulkItem, BulkRules};
use crate::domain::record::Rerun;
use crate::domain::{Action, Named, Outcome, ResolveCommand, State, Time};
use crate::schema::keys;
use crate::service::filters::{CallbackFilter, ConflictFilter, NotificationFilter, Paging, StateFilter};
use crate::service::journal::callbacks::Callbacks;
use crate::service::outbox::notifications::Notifications;
use crate::service::outbox::replay::ReplayOptions;
use crate::telemetry::clip;
use crate::txn::{Error, Mode, Result};
use crate::view::{ConflictView, NotificationView, Page, ReplayedView, RerunView};

const PAGE: usize = 200;
const MAX_ABOUT_CHARS: usize = 80;
const NO_OUTCOME: &str = "no outcome";

#[derive(Clone)]
pub enum BulkJob {
    Resolve(ConflictFilter, Box<ResolveCommand>),
    Retry(NotificationFilter),
    Replay(NotificationFilter, ReplayOptions),
    Rerun(CallbackFilter),
}

/// An item that is acted on, and what that means for the application.
#[derive(Default)]
pub struct PlannedItem {
    pub id: String,
    /// The id of what has a page already, if anything has.
    pub stored_id: Option<String>,
    pub etag: Option<String>,
    pub source: String,
    pub task_id: Option<String>,
    /// The id of its task, request or event.
    pub about: String,
    /// The kind of conflict, or the type of notification.
    pub what: String,
    pub before: String,
    pub after: String,
    pub at: Time,
}

pub enum ItemResult {
    Done(PlannedItem),
    LeftOut(BulkItem),
}

#[derive(new)]
pub struct BulkItems {
    conflicts: Arc<ConflictQueue>,
    notifications: Arc<Notifications>,
    callbacks: Arc<Callbacks>,
}

impl PlannedItem {
    /// Items that have the same effect are counted together under this.
    pub fn effect(&self) -> String {
        format!("{}: {} → {}", self.what, self.before, self.after)
    }
}

impl BulkItems {
    pub async fn page(
        &self,
        job: &BulkJob,
        cursor: Option<String>,
        mode: Mode,
        rules: &mut BulkRules,
        by: &str,
    ) -> Result<Page<ItemResult>> {
        let (paging, mut items) = (Paging { limit: Some(PAGE), cursor }, Vec::new());
        let next = match job.clone() {
            BulkJob::Resolve(filter, command) => {
                rules.accepts_other_owners = filter.kind.is_some();
                let action = command.action;
                let page = self.conflicts.resolve_many(filter, paging, mode, *command, rules).await?;
                for conflict in &page.items {
                    items.push(self.resolved(conflict, action, mode, rules).await?);
                }
                items.extend(
                    page.skipped.iter().map(|one| left_out(&one.id, one.about.as_deref(), &one.detail)),
                );
                page.next
            }
            BulkJob::Retry(filter) => {
                let page = self
                    .notifications
                    .list(NotificationFilter { state: Some(StateFilter::Dead), ..filter }, paging)
                    .await?;
                let shown = page.items.iter().filter(|one| rules.includes(&one.id));
                items = join_all(shown.map(|one| self.retry(one, mode, by)).collect::<Vec<_>>()).await;
                page.next
            }
            BulkJob::Replay(filter, options) => {
                let page = self.notifications.replay(filter, paging, options, mode, rules, by).await?;
                items.extend(page.items.into_iter().map(replayed));
                page.next
            }
            BulkJob::Rerun(filter) => {
                let page = self.callbacks.rerun(filter, paging, mode, rules, by).await?;
                for RerunView { id, about, callback, rerun, .. } in page.items {
                    let (stored_id, about) = (Some(id.clone()), about.unwrap_or_default());
                    let item = PlannedItem {
                        id,
                        stored_id,
                        about,
                        source: callback.source,
                        at: callback.at,
                        what: "callback".into(),
                        ..PlannedItem::default()
                    };
                    items.push(self.read_again(item, rerun, mode, rules).await?);
                }
                page.next
            }
        };
        Ok(Page { items, next })
    }

    async fn resolved(
        &self,
        conflict: &ConflictView,
        action: Action,
        mode: Mode,
        rules: &mut BulkRules,
    ) -> Result<ItemResult> {
        let [confirmed, incoming] =
            [&conflict.confirmed, &conflict.incoming].map(|side| side.as_ref().map(|side| side.state));
        let after = match action {
            Action::Accept if confirmed == incoming => {
                format!("{}, with the incoming result", outcome_in_words(incoming))
            }
            Action::Accept => outcome_in_words(incoming),
            Action::Adopt => {
                outcome_in_words(conflict.parked.iter().find(|one| one.would_win).map(|one| one.state))
            }
            Action::Extend => "tracked again".into(),
            Action::Reject => "rejected".into(),
            Action::Keep => "unchanged, and nobody is told".into(),
            other => other.to_string(),
        };
        let item = PlannedItem {
            id: conflict.id.clone(),
            stored_id: Some(conflict.id.clone()),
            etag: Some(conflict.etag.clone()),
            source: conflict.source.clone(),
            task_id: conflict.task_id.clone(),
            about: about(conflict).unwrap_or(&conflict.id).into(),
            what: conflict.kind.to_string(),
            before: outcome_in_words(confirmed),
            after,
            at: conflict.opened_at,
        };
        match (action, mode) {
            (Action::Replay, Mode::DryRun) => {
                self.read_again(item, self.conflicts.foresee_replay(&conflict.id).await?, mode, rules).await
            }
            // The run's own record counts by kind, because a closed conflict no longer says what its task was before.
            (_, Mode::Commit) => Ok(ItemResult::Done(PlannedItem {
                before: "open".into(),
                after: format!("resolved with {action}"),
                ..item
            })),
            _ => Ok(ItemResult::Done(item)),
        }
    }

    /// A dry run judges each callback as if it were the only one. That is true only until its task has changed,
    /// so the task's later callbacks are left for another run.
    async fn read_again(
        &self,
        item: PlannedItem,
        rerun: Option<Rerun>,
        mode: Mode,
        rules: &mut BulkRules,
    ) -> Result<ItemResult> {
        let refuse = |why| Ok(left_out(&item.id, Some(&item.about), why));
        let Some(Rerun { task_id, result, .. }) = rerun else {
            return refuse("its event has been read already");
        };
        match result.outcome {
            Outcome::Duplicate => return refuse("its event has been read already"),
            Outcome::Ignored => return refuse("the config still ignores it"),
            Outcome::Unreadable => return refuse("the config still cannot read it"),
            Outcome::UnknownTask => {
                return refuse("its task is not registered, and the source rejects those");
            }
            _ => {}
        }
        let (mut before, mut after) = ("not read".to_owned(), result.outcome.to_string());
        if let Some(task_id) = task_id.as_ref().filter(|_| mode == Mode::DryRun) {
            if !rules.can_foresee(&item.source, task_id, result.outcome) {
                return refuse("an earlier callback changes its task first; preview it again after this run");
            }
            let stored = self
                .conflicts
                .records
                .storage
                .load_or_empty(keys::task(&item.source.as_str().into(), task_id))
                .await?;
            before = outcome_in_words(stored.record.task().and_then(|task| task.visible_state()));
            after = format!("{} ({after})", outcome_in_words(result.state));
        }
        Ok(ItemResult::Done(PlannedItem { task_id: task_id.map(|id| id.to_string()), before, after, ..item }))
    }

    async fn retry(&self, one: &NotificationView, mode: Mode, by: &str) -> ItemResult {
        let retried =
            if mode == Mode::DryRun { Ok(()) } else { self.notifications.retry(&one.id, by).await.map(drop) };
        retried.map_or_else(
            |error: Error| left_out(&one.id, Some(&one.subject), &error.to_string()),
            |()| ItemResult::Done(sent_again(one)),
        )
    }

    /// Explains an item of the preview that the filter no longer matched.
    pub async fn why_gone(&self, job: &BulkJob, id: String) -> BulkItem {
        let explained = match job {
            BulkJob::Resolve(..) => self.conflicts.get(&id).await.ok().and_then(|conflict| {
                let done = conflict.resolution.as_ref()?;
                Some(item(
                    &id,
                    about(&conflict),
                    &format!("it had been resolved with `{}` by {}", done.action, done.by),
                ))
            }),
            BulkJob::Retry(_) | BulkJob::Replay(..) => self.notifications.get(&id).await.ok().map(|one| {
                item(
                    &id,
                    Some(&one.subject),
                    &format!("it has been sent again since the preview, and is {}", one.state),
                )
            }),
            BulkJob::Rerun(_) => None,
        };
        explained.unwrap_or_else(|| {
            item(&id, None, "it has changed, expired or been sent again since the preview")
        })
    }
}

fn replayed(ReplayedView { id, original, is_stored, .. }: ReplayedView) -> ItemResult {
    let item = sent_again(&original);
    ItemResult::Done(PlannedItem { id, stored_id: item.stored_id.filter(|_| is_stored), ..item })
}

fn sent_again(one: &NotificationView) -> PlannedItem {
    PlannedItem {
        id: one.id.clone(),
        stored_id: Some(one.id.clone()),
        etag: None,
        source: one.source.clone(),
        task_id: one.task_id.clone(),
        about: one.subject.clone(),
        what: one.r#type.to_string(),
        before: one.state.to_string(),
        after: one.says.map_or("sent".into(), |state| format!("sent, saying {state}")),
        at: one.created_at,
    }
}

fn outcome_in_words(state: Option<State>) -> String {
    state.filter(|state| state.is_terminal()).map_or(NO_OUTCOME, Named::name).into()
}

fn left_out(id: &str, about: Option<&str>, why: &str) -> ItemResult {
    ItemResult::LeftOut(item(id, about, why))
}

fn item(id: &str, about: Option<&str>, outcome: &str) -> BulkItem {
    let about = about.filter(|about| !about.is_empty()).map(|about| clip(about, MAX_ABOUT_CHARS));
    BulkItem { id: id.into(), about, outcome: outcome.into() }
}

fn about(conflict: &ConflictView) -> Option<&str> {
    conflict.task_id.as_deref().or(conflict.request_id.as_deref())
}
