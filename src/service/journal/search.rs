//! Lists tasks, and finds them by the ids that people have.

use std::sync::Arc;

use derive_new::new;

use super::callbacks::Callbacks;
use crate::config::Client;
use crate::domain::task::Task;
use crate::domain::{Payload, Record, SourceName, TaskId};
use crate::schema::Entry;
use crate::schema::indexes::{self, Term};
use crate::service::calls::requests::Requests;
use crate::service::filters::Filter;
use crate::service::filters::{MAX_LIMIT, OwnTaskFilter, Paging, TaskFilter, passes};
use crate::service::lists::{Listing, Lists, Match, Row};
use crate::service::records::Records;
use crate::service::tasks::tracking::Tasks;
use crate::txn::{LoadedRecord, Result, unless_unusable};
use crate::view::{Page, TaskView};

/// A search for a text looks at up to this many pages of tasks in one call.
const MAX_SCANNED_PAGES: usize = 4;

impl TaskFilter {
    /// The record's task, if it passes everything but the text.
    fn task_of<'a>(&self, record: &'a Record) -> Option<&'a Task> {
        record.visible_task(None).ok().filter(|task| {
            self.state.is_none_or(|state| state == task.state())
                && passes(&self.source, Some(record.source()))
                && passes(&self.client, Some(&task.registration.client))
                && passes(&self.reference, task.registration.reference.as_deref())
                && passes(&self.request_id, task.registration.request_id.as_deref())
                && passes(&self.task_id, record.task_id().map(TaskId::as_str))
        })
    }
}

#[derive(new)]
pub struct Search {
    pub(super) records: Arc<Records>,
    pub(super) lists: Arc<Lists>,
    tasks: Arc<Tasks>,
    pub(super) requests: Arc<Requests>,
    pub(super) callbacks: Arc<Callbacks>,
}

impl Search {
    /// The tasks that a client owns, on the sources that it may use.
    pub async fn own_tasks(
        &self,
        client: &Client,
        filter: OwnTaskFilter,
        paging: Paging,
    ) -> Result<Page<TaskView>> {
        let OwnTaskFilter { reference, request_id, state, source, since, until, order } = filter;
        source.as_deref().map(|source| client.authorize(source)).transpose()?;
        let own = Some(client.name.to_string());
        let filter = TaskFilter {
            client: own,
            reference,
            request_id,
            state,
            source,
            since,
            until,
            order,
            ..TaskFilter::default()
        };
        let select = |_, loaded: &LoadedRecord| {
            if client.authorize(loaded.record.source()).is_ok() {
                matching(&filter, loaded)
            } else {
                Vec::new()
            }
        };
        self.views(
            self.lists.page(self.task_listing(&filter).await?, filter.window(), &paging, select).await?,
        )
        .await
    }

    pub async fn tasks(&self, filter: TaskFilter, paging: Paging) -> Result<Page<TaskView>> {
        let listing = self.task_listing(&filter).await?;
        let rows = match &filter.text {
            Some(text) => self.scan_tasks(listing, &filter, paging, &text.to_lowercase()).await?,
            None => {
                self.lists
                    .page(listing, filter.window(), &paging, |_, loaded| matching(&filter, loaded))
                    .await?
            }
        };
        self.views(rows).await
    }

    async fn views(&self, Page { items: rows, next }: Page<Row<()>>) -> Result<Page<TaskView>> {
        let mut items = Vec::new();
        for row in rows {
            items.extend(unless_unusable(self.tasks.view(&row.record).await)?);
        }
        Ok(Page { items, next })
    }

    async fn task_listing(&self, filter: &TaskFilter) -> Result<Listing> {
        if let Some(task_id) = &filter.task_id {
            let source = filter.source.as_deref().map(SourceName::from);
            let keys = self.lists.own_keys(source.as_ref(), &task_id.as_str().into()).await?;
            let found = self.lists.existing(&keys).await?.into_iter();
            let entries =
                found.filter_map(|found| Some(Entry::new(found.record.task()?.created_at, found.key)));
            return Ok(Listing::Entries(indexes::TASKS, entries.collect()));
        }
        Ok(match (&filter.reference, &filter.request_id) {
            (Some(reference), _) => Listing::Lookup(Term::Reference(reference).hash()),
            (None, Some(request_id)) => self.lists.by_request_id(request_id).await?,
            (None, None) => Listing::Index(indexes::TASKS),
        })
    }

    async fn scan_tasks(
        &self,
        listing: Listing,
        filter: &TaskFilter,
        paging: Paging,
        lowercase: &str,
    ) -> Result<Page<Row<()>>> {
        let limit = paging.limit()?;
        let mut paging = Paging { limit: Some(MAX_LIMIT), ..paging };
        let mut items: Vec<Row<()>> = Vec::new();
        for _ in 0..MAX_SCANNED_PAGES {
            let page = self
                .lists
                .page(listing.clone(), filter.window(), &paging, |_, loaded| matching(filter, loaded))
                .await?;
            for row in page.items {
                if unless_unusable(self.mentions(&row, lowercase).await)? != Some(true) {
                    continue;
                }
                if let Some(last) = items.last().filter(|_| items.len() >= limit) {
                    return Ok(Page { next: Some(last.cursor.clone()), items });
                }
                items.push(row);
            }
            paging.cursor = page.next;
            if paging.cursor.is_none() {
                break;
            }
        }
        Ok(Page { items, next: paging.cursor })
    }

    async fn mentions(&self, Row { record: loaded, .. }: &Row<()>, lowercase: &str) -> Result<bool> {
        let Some(registration) = loaded.record.task().map(|task| &task.registration) else {
            return Ok(false);
        };
        let ids = [
            loaded.record.task_id().map(TaskId::as_str),
            registration.request_id.as_deref(),
            registration.reference.as_deref(),
        ];
        if ids.into_iter().flatten().any(|id| id.to_lowercase().contains(lowercase)) {
            return Ok(true);
        }
        let metadata = registration.metadata;
        let lowercase = lowercase.to_owned();
        let mentions = self.records.storage.render(loaded, metadata, move |_, contents| {
            Ok(contents.json(metadata)?.is_some_and(|json| json.document().root().mentions(&lowercase)))
        });
        mentions.await
    }
}

fn matching(filter: &TaskFilter, loaded: &LoadedRecord) -> Vec<Match<()>> {
    let snapshot = filter.task_of(&loaded.record).and_then(Task::snapshot);
    let bytes = snapshot.map(|snapshot| snapshot.payloads().into_iter().map(Payload::size).sum());
    bytes.map(|bytes| Match { value: (), item: None, bytes }).into_iter().collect()
}
