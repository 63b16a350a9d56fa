//! Looks for one text in every place where a person's id could belong.

use std::collections::BTreeSet;

use super::search::Search;
use crate::schema::indexes::Term;
use crate::schema::keys;
use crate::service::filters::Filter;
use crate::service::filters::{CallbackFilter, Order, Paging, TaskFilter};
use crate::service::lists::{Listing, Match};
use crate::txn::LoadedRecord;
use crate::txn::{Result, unless_unusable};
use crate::view::{CallbackView, Page, RequestView, TaskView};

/// Event ids have no index, which each callback would pay for. A search reads this many pages of the journal.
const SCANNED_PAGES: usize = 4;

pub struct SearchResults {
    /// The tasks that have it as their id, reference or request.
    pub tasks: Vec<TaskView>,
    /// The sources that have callbacks about a task of this id, which nobody has registered.
    pub unregistered: Vec<String>,
    /// The requests with this id or reference that have no task.
    pub requests: Vec<RequestView>,
    /// These two are the newest matches, with the cursor from which to go on.
    pub callbacks: Page<CallbackView>,
    pub mentions: Page<TaskView>,
}

impl SearchResults {
    pub fn is_empty(&self) -> bool {
        self.tasks.len()
            + self.unregistered.len()
            + self.requests.len()
            + self.callbacks.items.len()
            + self.mentions.items.len()
            == 0
    }
}

impl Search {
    pub async fn find(&self, text: &str) -> Result<SearchResults> {
        let wanted = Some(text.to_owned());
        let newest = TaskFilter { order: Some(Order::Newest), ..TaskFilter::default() };
        let is_among = |tasks: &[TaskView], task: &TaskView| {
            tasks.iter().any(|known| (&known.source, &known.task_id) == (&task.source, &task.task_id))
        };
        let mut tasks = Vec::new();
        for filter in [
            TaskFilter { task_id: wanted.clone(), ..newest.clone() },
            TaskFilter { reference: wanted.clone(), ..newest.clone() },
            TaskFilter { request_id: wanted.clone(), ..newest.clone() },
        ] {
            let mut found = self.tasks(filter, Paging::LARGEST).await?.items;
            found.retain(|task| !is_among(&tasks, task));
            tasks.extend(found);
        }

        let records = self.lists.records_of_task(None, &text.into()).await?;
        let mut unregistered: Vec<_> =
            records.iter().map(|loaded| loaded.record.source().to_string()).collect();
        unregistered
            .retain(|source| !tasks.iter().any(|task| task.source == *source && task.task_id == text));
        unregistered.sort();
        unregistered.dedup();
        let mut requests = Vec::new();
        let sources = self.records.sources.names().await?;
        let keys: Vec<_> = sources.iter().map(|source| keys::request(source, &text.into())).collect();
        let by_reference = Listing::Lookup(Term::Reference(text).hash());
        let of_request = |_, loaded: &LoadedRecord| {
            let wanted = loaded
                .record
                .request()
                .filter(|request| request.registration.reference.as_deref() == Some(text));
            wanted
                .map(|request| Match {
                    value: (loaded.record.source().clone(), request.id.clone()),
                    item: None,
                    bytes: 0,
                })
                .into_iter()
                .collect()
        };
        let referring = self.lists.page(by_reference, newest.window(), &Paging::LARGEST, of_request).await?;
        let mut named: BTreeSet<_> = referring.items.into_iter().map(|row| row.value).collect();
        named.extend(
            self.lists
                .existing(&keys)
                .await?
                .iter()
                .map(|loaded| (loaded.record.source().clone(), text.into())),
        );
        for (source, id) in named {
            let request = unless_unusable(self.requests.get_for_operator(&source, &id).await)?;
            requests.extend(request.map(|(request, _)| request).filter(|request| request.task_id.is_none()));
        }

        let mut found =
            SearchResults { tasks, unregistered, requests, callbacks: empty(), mentions: empty() };
        // What the indexes have found needs no scan.
        if found.is_empty() {
            found.callbacks = self.scan_for_event(&wanted).await?;
            found.mentions = self.tasks(TaskFilter { text: wanted, ..newest }, Paging::default()).await?;
        }
        Ok(found)
    }

    async fn scan_for_event(&self, event_id: &Option<String>) -> Result<Page<CallbackView>> {
        let (mut page, mut paging) = (empty(), Paging::default());
        for _ in 0..SCANNED_PAGES {
            page = self
                .callbacks
                .list(
                    CallbackFilter {
                        event_id: event_id.clone(),
                        order: Some(Order::Newest),
                        ..CallbackFilter::default()
                    },
                    paging.clone(),
                )
                .await?;
            paging.cursor.clone_from(&page.next);
            if !page.items.is_empty() || page.next.is_none() {
                break;
            }
        }
        Ok(page)
    }
}

fn empty<T>() -> Page<T> {
    Page { items: Vec::new(), next: None }
}
