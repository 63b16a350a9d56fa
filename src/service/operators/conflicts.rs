//! Lists, shows and resolves conflicts.

use std::collections::BTreeMap;
use std::sync::Arc;

use derive_new::new;

use crate::domain::Task;
use crate::domain::bulk::BulkRules;
use crate::domain::record::Rerun;
use crate::domain::snapshot::ConflictSnapshot;
use crate::domain::{Action, Choice, ConflictId, Outcome, Payload, Refusal, ResolveCommand};
use crate::schema::{Entry, indexes};
use crate::service::calls::claims::Claims;
use crate::service::filters::Filter;
use crate::service::filters::{ConflictFilter, Order, Paging, passes};
use crate::service::ingest::intake::Ingest;
use crate::service::lists::{Listing, Lists, Match, Row};
use crate::service::records::Records;
use crate::service::tasks::options::notice_of;
use crate::service::tasks::options::validate_command;
use crate::txn::{LoadedRecord, Mode, Result, Update, WhenFull, unless_unusable};
use crate::view::{ConflictState, ConflictView, Page, ids};

const MAX_SCANNED_PAGES: usize = 100;

#[derive(new)]
pub struct ConflictQueue {
    pub(super) records: Arc<Records>,
    lists: Arc<Lists>,
    claims: Arc<Claims>,
    ingest: Arc<Ingest>,
}

impl ConflictQueue {
    pub async fn list(&self, filter: ConflictFilter, paging: Paging) -> Result<Page<ConflictView>> {
        let Page { items, next } = self.page(&filter, &paging).await?;
        Ok(Page { items: self.views(items).await?, next })
    }

    /// The resolved conflicts, newest first by the time of their resolution, to which the filter's times refer.
    ///
    /// The index goes by the time of opening, so this reads it through. It also says whether it had to stop early.
    pub async fn list_by_resolution(
        &self,
        filter: ConflictFilter,
        paging: Paging,
    ) -> Result<(Page<ConflictView>, bool)> {
        let (window, limit) = (filter.window(), paging.limit()?);
        let opened = ConflictFilter {
            state: Some(ConflictState::Resolved),
            since: None,
            order: Some(Order::Newest),
            ..filter
        };
        let (mut newest, mut scan) = (BTreeMap::new(), Paging::LARGEST);
        for _ in 0..MAX_SCANNED_PAGES {
            let page = self.page(&opened, &scan).await?;
            for row in page.items {
                let resolved_at = row
                    .value
                    .conflict
                    .resolution
                    .as_ref()
                    .map(|done| done.at)
                    .filter(|at| window.includes(*at));
                let place = resolved_at.map(|at| format!("{:016x}{}", at.millis(), row.cursor));
                let unseen = place.filter(|place| paging.cursor.as_ref().is_none_or(|last| place < last));
                newest.extend(unseen.map(|place| (place, row)));
                if newest.len() > limit + 1 {
                    newest.pop_first();
                }
            }
            scan.cursor = page.next;
            if scan.cursor.is_none() {
                break;
            }
        }
        let has_more = newest.len() > limit && newest.pop_first().is_some();
        let next = newest.keys().next().filter(|_| has_more).cloned();
        Ok((
            Page { items: self.views(newest.into_values().rev().collect()).await?, next },
            scan.cursor.is_some(),
        ))
    }

    /// What the `replay` of an unreadable callback would do now.
    pub(super) async fn foresee_replay(&self, id: &str) -> Result<Option<Rerun>> {
        let loaded = Arc::new(self.records.storage.load_or_empty(ids::parse_conflict(id)?.0).await?);
        let Some(entry) = loaded.record.unreadable_callback() else { return Ok(None) };
        self.ingest.rerun(&loaded, entry, Mode::DryRun).await.map(Some)
    }

    async fn page(&self, filter: &ConflictFilter, paging: &Paging) -> Result<Page<Row<ConflictSnapshot>>> {
        let wants_open = filter.state != Some(ConflictState::Resolved);
        let index =
            if wants_open { filter.kind.map_or(indexes::OPEN, indexes::open_of) } else { indexes::RESOLVED };
        let select = |entry: Entry, loaded: &LoadedRecord| {
            let snapshot = entry.key.child.and_then(|id| self.snapshot(loaded, ConflictId(id)).ok()).filter(
                |snapshot| {
                    snapshot.conflict.is_open() == wants_open
                        && filter.kind.is_none_or(|kind| kind == snapshot.conflict.kind)
                        && passes(&filter.source, Some(loaded.record.source()))
                        && passes(&filter.client, snapshot.client.as_deref())
                        && passes(&filter.task_id, snapshot.task_id.as_deref())
                },
            );
            let weighed = |value: ConflictSnapshot| Match {
                bytes: value.payloads().into_iter().map(Payload::size).sum(),
                value,
                item: None,
            };
            snapshot.map(weighed).into_iter().collect()
        };
        self.lists.page(Listing::Index(index), filter.window(), paging, select).await
    }

    async fn views(&self, rows: Vec<Row<ConflictSnapshot>>) -> Result<Vec<ConflictView>> {
        let mut items = Vec::new();
        for row in rows {
            items.extend(unless_unusable(self.conflict_view(&row.record, row.value).await)?);
        }
        Ok(items)
    }

    pub async fn get(&self, id: &str) -> Result<ConflictView> {
        let (key, id) = ids::parse_conflict(id)?;
        let loaded = Arc::new(self.records.storage.load_or_empty(key).await?);
        self.conflict_view(&loaded, self.snapshot(&loaded, id)?).await
    }

    pub async fn resolve(&self, conflict_id: &str, command: ResolveCommand) -> Result<ConflictView> {
        self.resolve_under(None, conflict_id, command).await
    }

    /// With `rules`, the conflict is one of many, and its `replay` has to pass their check first.
    pub(super) async fn resolve_under(
        &self,
        rules: Option<&mut BulkRules>,
        conflict_id: &str,
        command: ResolveCommand,
    ) -> Result<ConflictView> {
        let (key, id) = ids::parse_conflict(conflict_id)?;
        let loaded = Arc::new(self.records.storage.load_or_empty(key).await?);
        let conflict = loaded.record.conflict(id)?;
        let (action, by) = (command.action, command.by.clone());
        let decision = match validate_command(&self.records, command, &loaded.record).await {
            Err(_) if conflict.resolution.as_ref().is_some_and(|done| done.action != action) => {
                Err(Refusal::AlreadyResolved)
            }
            decision => decision,
        }?;
        // What follows has effects of its own, so a stale decision is refused before them too.
        loaded.record.check_decision(id, &decision)?;
        if action != Action::Keep && loaded.record.task().is_some_and(|task| !task.parked.is_empty()) {
            // Parked callbacks may have to be read again, which an instance that cannot use their source must not try.
            unless_unusable(self.records.sources.get(loaded.record.source()).await)?;
        }
        let mut rerun = None;
        match (&decision.choice, loaded.record.unreadable_callback()) {
            _ if !conflict.actions().contains(&action) => {}
            (Choice::Bind(task_id), _) => self.claims.check_binding(&loaded.record, task_id).await?,
            (Choice::Replay, Some(entry)) => {
                if let Some(rules) = rules {
                    let Rerun { task_id, ended_in_batch, result, .. } =
                        self.ingest.rerun(&loaded, entry, Mode::DryRun).await?;
                    let in_batch = ended_in_batch.into_iter().map(|task_id| (task_id, Outcome::Applied));
                    for (task_id, planned) in in_batch.chain(task_id.zip(Some(result.outcome))) {
                        rules.check_replay(loaded.record.source(), &task_id, planned)?;
                    }
                }
                rerun = Some(check_replayed(self.ingest.rerun(&loaded, entry, Mode::Commit).await?)?)
            }
            _ => {}
        }

        let filed_under = rerun.iter().filter_map(|rerun| rerun.task_id.clone()).collect();
        let update =
            Update::new(key, WhenFull::Allow).with_blobs(self.records.storage.pack(decision.blobs()).await);
        let resolved = self.records.update(update, move |record, cx| {
            rerun.iter().for_each(|rerun| record.update_journal_entry(rerun));
            record.resolve(id, &decision, cx)
        });
        let (set_result, resolved) = resolved.await?;
        self.records.follow_erasure(key, loaded.record.source(), &filed_under).await?;
        if action == Action::Bind && self.claims.finish(&resolved).await?.is_some() {
            return Err(Refusal::Taken("this task has just become another client's or request's").into());
        }
        // The answer shows the record as this decision left it, so that its `etag` covers nobody else's change.
        let view = if action == Action::Bind {
            self.get(conflict_id).await?
        } else {
            self.conflict_view(&resolved, self.snapshot(&resolved, id)?).await?
        };
        tracing::info!(source = view.source, task_id = view.task_id, request_id = view.request_id, conflict_id, %action, by, "conflict resolved");
        Ok(ConflictView { notice: set_result.and_then(notice_of), ..view })
    }

    fn snapshot(
        &self,
        LoadedRecord { record, .. }: &LoadedRecord,
        id: ConflictId,
    ) -> Result<ConflictSnapshot, Refusal> {
        Ok(record.conflict_snapshot(record.conflict(id)?, self.records.config().policy(record.source())))
    }

    async fn conflict_view(
        &self,
        loaded: &Arc<LoadedRecord>,
        snapshot: ConflictSnapshot,
    ) -> Result<ConflictView> {
        let (payloads, config) = (snapshot.payloads(), self.records.config());
        self.records
            .storage
            .render(loaded, payloads, move |loaded, contents| {
                let rules =
                    config.policy(loaded.record.source()).rules(loaded.record.task().and_then(Task::kind));
                ConflictView::new(loaded.key, &loaded.record, snapshot, rules, contents)
            })
            .await
    }
}

/// The `replay` of an unreadable callback is refused while the config still cannot take it.
fn check_replayed(rerun: Rerun) -> Result<Rerun, Refusal> {
    let why = match rerun.result.outcome {
        Outcome::Unreadable => &rerun.result.reason,
        Outcome::UnknownTask => "its task is not registered, and the source rejects those",
        _ => return Ok(rerun),
    };
    Err(Refusal::Invalid(format!("the callback cannot be replayed: {why}")))
}
