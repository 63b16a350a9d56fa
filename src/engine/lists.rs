//! Filtered pages over the list indexes, oldest first.

use futures_util::future::try_join_all;

use super::outbox::is_for;
use super::record::{Case, Record, list};
use super::tx::Tx;
use super::view::{ConflictView, NotificationView, Page, TaskView, Weighed};
use super::{Engine, Mode, Result, conflicts, ids};
use crate::domain::{Conflict, ConflictKind, Notification, Refusal, State, Step, Task, Time};
use crate::store::Key;
use crate::telemetry::Rejection;

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 500;
/// A page ends early once it has looked at this many entries, or holds this many bytes of values.
const MAX_EXAMINED: usize = 5000;
const MAX_PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Default)]
pub struct Paging {
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

#[derive(Clone, Default)]
pub struct ConflictFilter {
    pub resolved: bool,
    pub source: Option<String>,
    pub kind: Option<ConflictKind>,
    pub client: Option<String>,
    pub task_id: Option<String>,
}

#[derive(Clone, Default)]
pub struct TaskFilter {
    pub state: Option<State>,
    pub source: Option<String>,
    pub client: Option<String>,
}

#[derive(Clone, Default)]
pub struct NotificationFilter {
    pub dead: bool,
    pub client: Option<String>,
}

impl Paging {
    fn limit(&self) -> Result<usize, Refusal> {
        match self.limit {
            Some(0) => Err(Refusal::Invalid(format!("`limit` must be from 1 to {MAX_LIMIT}"))),
            limit => Ok(limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT)),
        }
    }
}

fn fits(wanted: &Option<String>, found: Option<&str>) -> bool {
    wanted.is_none() || wanted.as_deref() == found
}

impl ConflictFilter {
    /// The state is left to the choice of index.
    pub(super) fn admits(&self, case: &impl Case, conflict: &Conflict) -> bool {
        self.kind.is_none_or(|kind| kind == conflict.kind)
            && fits(&self.source, Some(case.source()))
            && fits(&self.client, case.about().client())
            && fits(&self.task_id, case.about().task_id(conflict))
    }
}

impl Engine {
    pub async fn conflicts(&self, filter: ConflictFilter, paging: Paging) -> Result<Page<ConflictView>> {
        let index = match filter.kind {
            _ if filter.resolved => list::RESOLVED.into(),
            Some(kind) => list::open_of(kind),
            None => list::OPEN.into(),
        };
        self.page(&index, paging, move |tx, key| {
            let Some((case, id)) = ids::split_conflict(key) else { return Ok(None) };
            Ok(conflicts::view(tx, case, id, &filter)?
                .filter(|found| found.resolution.is_some() == filter.resolved))
        })
        .await
    }

    pub async fn tasks(&self, filter: TaskFilter, paging: Paging) -> Result<Page<TaskView>> {
        self.page(list::TASKS, paging, move |tx, key| {
            let task = tx.load::<Task>(key)?.map(|held| held.record).filter(|task| {
                filter.state.is_none_or(|state| state == task.state())
                    && fits(&filter.source, Some(&task.source))
                    && fits(&filter.client, task.client())
            });
            task.map(|task| TaskView::whole(key, &task, &tx.shelf(key))).transpose()
        })
        .await
    }

    pub async fn notifications(
        &self,
        filter: NotificationFilter,
        paging: Paging,
    ) -> Result<Page<NotificationView>> {
        self.page(if filter.dead { list::DEAD } else { list::PENDING }, paging, move |tx, key| {
            let found = tx.load::<Notification>(key)?.map(|held| held.record);
            let found = found
                .filter(|found| found.is_dead() == filter.dead && is_for(&found.recipient, &filter.client));
            Ok(found.map(|found| NotificationView::new(key, &found)))
        })
        .await
    }

    pub fn rejections(&self, paging: Paging) -> Result<Page<Rejection>> {
        let after = paging.cursor.as_deref().map_or(Ok(0), str::parse).map_err(|_| ids::bad_cursor())?;
        let mut items = self.hub.metrics.rejections();
        items.retain(|rejection| rejection.id > after);
        let rest = items.split_off(paging.limit()?.min(items.len()));
        Ok(Page { next: items.last().filter(|_| !rest.is_empty()).map(|last| last.id.to_string()), items })
    }

    async fn page<T: Weighed + Send + 'static>(
        &self,
        index: &str,
        paging: Paging,
        view: impl Fn(&mut Tx, Key) -> Step<Option<T>> + Clone + Send + 'static,
    ) -> Result<Page<T>> {
        let limit = paging.limit()?;
        let mut after = paging.cursor.as_deref().map(ids::parse_cursor).transpose()?;
        let (mut items, mut examined, mut bytes) = (Vec::new(), 0, 0);
        loop {
            // Batches start small, so that a page of large results ends before it has fetched many.
            let batch = (examined + 4).min(if bytes > MAX_PAGE_BYTES / 16 { 4 } else { 128 });
            let mut entries = self.hub.store.range(index, after, Time::MAX, batch + 1).await?;
            let more = entries.len() > batch;
            entries.truncate(batch);
            let views = entries.iter().map(|entry| {
                let (key, view) = (entry.key, view.clone());
                let record = if key.tag == Notification::TAG { key } else { Key { part: None, ..key } };
                self.run(Mode::Read, record, move |tx| view(tx, key))
            });
            for (found, entry) in try_join_all(views).await?.into_iter().zip(entries) {
                if (items.len() >= limit && found.is_some())
                    || examined >= MAX_EXAMINED
                    || bytes >= MAX_PAGE_BYTES
                {
                    return Ok(Page { items, next: after.map(ids::cursor) });
                }
                (after, examined) = (Some(entry), examined + 1);
                bytes += found.as_ref().map_or(0, Weighed::weight);
                items.extend(found);
            }
            if !more {
                return Ok(Page { items, next: None });
            }
        }
    }
}
