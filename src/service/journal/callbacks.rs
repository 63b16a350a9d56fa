//! Shows stored callbacks, and runs those again that decided nothing.

use crate::service::in_order::in_order_by_task;
use crate::service::lists::Row;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use std::sync::Arc;

use bytes::Bytes;
use derive_new::new;

use crate::domain::bulk::BulkRules;
use crate::domain::journal::CallbackEntry;
use crate::domain::record::Rerun;
use crate::domain::{Outcome, Record, Refusal, TaskId};
use crate::schema::{Entry, indexes, keys};
use crate::service::filters::Filter;
use crate::service::filters::{CallbackFilter, Paging, passes};
use crate::service::ingest::intake::Ingest;
use crate::service::lists::{Lists, Match};
use crate::service::records::Records;
use crate::txn::{LoadedRecord, Mode, Result, Update, WhenFull, unless_unusable};
use crate::view::{CallbackDetails, CallbackView, Page, RerunView, ids};

/// Such a record does not know its task's client.
fn lies_beside_its_task(record: &Record) -> bool {
    record.task().is_none() && record.task_id().is_some()
}

impl CallbackFilter {
    fn is_for_client_of(&self, record: &Record) -> bool {
        passes(&self.client, record.task().and_then(|task| task.client()).map(|client| &**client))
    }

    fn select<'a>(&self, entry: Entry, record: &'a Record) -> impl Iterator<Item = &'a CallbackEntry> {
        let is_of_record = passes(&self.source, Some(record.source()))
            && passes(&self.task_id, record.task_id().map(TaskId::as_str))
            && (lies_beside_its_task(record) || self.is_for_client_of(record));
        record.journal().callbacks.iter().filter(move |callback| {
            is_of_record
                && callback.at == entry.at
                && !callback.has_moved
                && passes(&self.event_id, callback.event_id.as_deref())
                && passes(&self.event_type, callback.event_type.as_deref())
                && self.origin.is_none_or(|origin| origin == callback.arrival.origin)
                && self.outcome.is_none_or(|outcome| outcome == callback.outcome)
        })
    }
}

#[derive(new)]
pub struct Callbacks {
    records: Arc<Records>,
    lists: Arc<Lists>,
    ingest: Arc<Ingest>,
}

impl Callbacks {
    pub async fn list(&self, filter: CallbackFilter, paging: Paging) -> Result<Page<CallbackView>> {
        let Page { items, next } = self.page(&filter, &paging, |_| 0).await?;
        Ok(Page { items: items.iter().map(view_of).collect(), next })
    }

    /// `weigh` says how many bytes a callback counts as, which can end a page early.
    async fn page(
        &self,
        filter: &CallbackFilter,
        paging: &Paging,
        weigh: fn(&CallbackEntry) -> usize,
    ) -> Result<Page<Row<CallbackEntry>>> {
        let listing = self.lists.listing(indexes::JOURNAL, &filter.source, &filter.task_id).await?;
        let select = |entry, loaded: &LoadedRecord| {
            let found = |callback: &CallbackEntry| Match {
                value: callback.clone(),
                item: Some(callback.id.0),
                bytes: weigh(callback),
            };
            filter.select(entry, &loaded.record).map(found).collect()
        };
        let Page { items: rows, next } = self.lists.page(listing, filter.window(), paging, select).await?;
        let mut items = Vec::new();
        for row in rows {
            let record = &row.record.record;
            if let Some(task_id) =
                record.task_id().filter(|_| filter.client.is_some() && lies_beside_its_task(record))
            {
                let task = self.lists.existing(&[keys::task(record.source(), task_id)]).await?.pop();
                if !task.is_some_and(|task| filter.is_for_client_of(&task.record)) {
                    continue;
                }
            }
            items.push(row);
        }
        Ok(Page { items, next })
    }

    pub async fn get(&self, id: &str) -> Result<CallbackDetails> {
        let (loaded, entry) = self.find_callback(id).await?;
        let body = entry.arrival.servable_body();
        let details =
            self.records.storage.render(&loaded, body, move |LoadedRecord { key, record, .. }, contents| {
                Ok(CallbackDetails::new(
                    *key,
                    record,
                    &entry,
                    body.map(|body| contents.bytes(body)).transpose()?.as_deref(),
                ))
            });
        details.await
    }

    pub async fn body(&self, id: &str) -> Result<Bytes> {
        let (loaded, entry) = self.find_callback(id).await?;
        let body = entry
            .arrival
            .servable_body()
            .ok_or(Refusal::NotFound("body: it is not kept, or could not be redacted"))?;
        self.records.storage.render(&loaded, [body], move |_, contents| contents.bytes(body)).await
    }

    /// Runs one page of the callbacks that match again. One that has decided something is a `duplicate`.
    pub async fn rerun(
        &self,
        filter: CallbackFilter,
        paging: Paging,
        mode: Mode,
        rules: &BulkRules,
        by: &str,
    ) -> Result<Page<RerunView>> {
        let weigh = |callback: &CallbackEntry| {
            if callback.can_be_rerun() { callback.arrival.size as usize } else { 0 }
        };
        let Page { items: rows, next } = self.page(&filter, &paging, weigh).await?;
        let rows: Vec<_> = rows.into_iter().filter(|row| rules.includes(&view_of(row).id)).collect();
        let turns = rows.iter().map(|row| self.turn_of(row)).collect::<Vec<_>>();
        let by_task: Vec<_> = try_join_all(turns).await?.into_iter().zip(0..).collect();
        // A batch can hold the items of any task, so nothing runs beside one.
        let has_batch = by_task.iter().any(|(turn, _)| *turn == Some(TaskId::default()));
        let by_task = by_task
            .into_iter()
            .map(|(turn, position)| (if has_batch { Some(TaskId::default()) } else { turn }, position));
        let rerun = |position: usize| self.rerun_and_record(&rows[position], mode, by).map(unless_unusable);
        let mut items = Vec::new();
        for (rerun, row) in in_order_by_task(by_task.collect(), rerun).await?.into_iter().zip(&rows) {
            let callback = view_of(row);
            let (id, about) = (callback.id.clone(), callback.task_id.clone().or(callback.event_id.clone()));
            items.extend(rerun?.map(|rerun| {
                let outcome = rerun.as_ref().map_or(Outcome::Duplicate, |rerun| rerun.result.outcome);
                RerunView { id, about, outcome, callback, rerun }
            }));
        }
        if mode != Mode::DryRun {
            tracing::info!(by, count = items.len(), "callbacks run again");
        }
        Ok(Page { items, next })
    }

    async fn turn_of(&self, row: &Row<CallbackEntry>) -> Result<Option<TaskId>> {
        if row.value.can_be_rerun() {
            self.ingest.turn_of_stored(&row.record, &row.value).await
        } else {
            Ok(None)
        }
    }

    async fn rerun_and_record(
        &self,
        Row { record: loaded, value: entry, .. }: &Row<CallbackEntry>,
        mode: Mode,
        by: &str,
    ) -> Result<Option<Rerun>> {
        if !entry.can_be_rerun() {
            return Ok(None);
        }
        let rerun = self.ingest.rerun(loaded, entry, mode).await?;
        let (result, tasks) = (rerun.clone(), rerun.task_id.iter().cloned().collect());
        if mode == Mode::Commit && loaded.record.is_changed_by(&rerun) {
            let (update, by) = (Update::new(loaded.key, WhenFull::Allow), by.to_owned());
            let (_, filed) =
                self.records.update(update, move |record, cx| record.conclude_rerun(&rerun, &by, cx)).await?;
            if filed.record.task().is_none() {
                self.records.follow_erasure(loaded.key, loaded.record.source(), &tasks).await?;
            }
        }
        Ok(Some(result))
    }

    async fn find_callback(&self, id: &str) -> Result<(Arc<LoadedRecord>, CallbackEntry)> {
        let (key, id) = ids::parse_callback(id)?;
        let loaded = self.records.storage.load_or_empty(key).await?;
        let entry = loaded.record.journal().callback(id).ok_or(Refusal::NotFound("callback"))?.clone();
        Ok((loaded.into(), entry))
    }
}

fn view_of(row: &Row<CallbackEntry>) -> CallbackView {
    CallbackView::new(row.record.key, &row.record.record, &row.value)
}
