//! Shows everything that is stored about one task, or erases its content. Both go through all of its records.

use crate::txn::{Error, LoadedRecord};
use std::sync::Arc;

use derive_new::new;

use crate::domain::record::EraseCommand;
use crate::domain::{Refusal, SourceName, TaskId};
use crate::schema::keys;
use crate::service::filters::bad_cursor;
use crate::service::filters::{Paging, Window};
use crate::service::lists::Lists;
use crate::service::outbox::hand_off::HandOff;
use crate::service::records::Records;
use crate::txn::{Result, Update, WhenFull};
use crate::view::{ErasedView, Timeline, timeline};

#[derive(new)]
pub struct Histories {
    records: Arc<Records>,
    lists: Arc<Lists>,
    hand_off: Arc<HandOff>,
}

impl Histories {
    /// A cursor is a time, and the number of the items at that time that have been shown.
    pub async fn timeline(
        &self,
        source: &SourceName,
        task_id: &TaskId,
        window: Window,
        paging: Paging,
    ) -> Result<Timeline> {
        let limit = paging.limit()?;
        let parse = |cursor: &str| {
            cursor.split_once('-').and_then(|(at, count)| Some((at.parse().ok()?, count.parse().ok()?)))
        };
        let cursor: Option<(u64, usize)> =
            paging.cursor.as_deref().map(|cursor| parse(cursor).ok_or_else(bad_cursor)).transpose()?;
        // The task's own record is read first, so that damage to it is reported and not passed over.
        self.records.storage.load(keys::task(source, task_id)).await?;
        let records = self.lists.records_of_task(Some(source), task_id).await?;
        if records.is_empty() {
            return Err(Refusal::NotFound("task").into());
        }

        let mut timeline = timeline(records.iter().map(|loaded| (loaded.key, &loaded.record)));
        let items = &mut timeline.items;
        items.retain(|item| window.includes(item.at));
        let is_ascending = window.is_ascending();
        if !is_ascending {
            items.reverse();
        }
        let start = cursor.map_or(0, |(at, count)| {
            let earlier = items.partition_point(|item| {
                if is_ascending { item.at.millis() < at } else { item.at.millis() > at }
            });
            earlier + items[earlier..].iter().take(count).filter(|item| item.at.millis() == at).count()
        });
        if let [.., last, _] = &items[..items.len().min(start + limit + 1)]
            && items.len() > start + limit
        {
            let count = items[..start + limit].iter().filter(|item| item.at == last.at).count();
            timeline.next = Some(format!("{}-{count}", last.at.millis()));
        }
        items.truncate(start + limit);
        items.drain(..start);
        Ok(timeline)
    }

    /// The task's own record is erased first, which stops every other record from storing its content. Only then are
    /// those listed, so none can be missed. If one of them fails, the same call again finishes the work.
    pub async fn erase(
        &self,
        source: &SourceName,
        task_id: &TaskId,
        command: EraseCommand,
    ) -> Result<ErasedView> {
        let records = self.records_to_erase(source, task_id).await?;
        if records.is_empty() {
            return Err(Refusal::NotFound("task").into());
        }
        records.iter().try_for_each(|loaded| loaded.record.check_erasable(&command))?;
        let (task_key, own_command) = (keys::task(source, task_id), command.clone());
        let update = Update::new(task_key, WhenFull::Allow).belonging_to(source, Some(task_id));
        let erased = self.records.update(update, move |record, cx| {
            let was_leased = record.journal().has_lease();
            record.erase_task(&own_command, cx).map(|()| was_leased)
        });
        let (mut was_leased, erased) = erased.await?;
        // A record that has appeared since the check must not keep its content for the sake of its conflict.
        let command = EraseCommand { force: true, ..command };
        for loaded in
            self.records_to_erase(source, task_id).await?.iter().filter(|loaded| loaded.key != task_key)
        {
            let command = command.clone();
            let erased = self.records.update(Update::new(loaded.key, WhenFull::Allow), move |record, cx| {
                let was_leased = record.journal().has_lease();
                record.erase(&command, cx).map(|()| was_leased)
            });
            was_leased |= erased.await?.0;
        }
        self.hand_off.invalidate_leases(was_leased).await;
        tracing::info!(source = &**source, task_id = &**task_id, by = command.by, "task erased");
        let task = erased.record.task().ok_or(Error::Changed)?;
        Ok(ErasedView {
            source: source.to_string(),
            task_id: task_id.to_string(),
            state: task.visible_state(),
            revision: task.revision(),
            erased_at: task.erasure.as_ref().map_or(self.records.now(), |erasure| erasure.at),
        })
    }

    /// An erasure must not report success while a record that cannot be read may still hold the content.
    async fn records_to_erase(&self, source: &SourceName, task_id: &TaskId) -> Result<Vec<LoadedRecord>> {
        let mut records = Vec::new();
        for key in self.lists.keys_of_task(Some(source), task_id).await? {
            records.extend(self.records.storage.load(key).await?);
        }
        records.retain(|loaded| loaded.record.source() == source && loaded.record.mentions(task_id));
        Ok(records)
    }
}
