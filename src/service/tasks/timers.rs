//! What happens when a record's time has come.

use std::sync::Arc;

use derive_new::new;

use crate::domain::shared::SharedState;
use crate::domain::{Task, Time};
use crate::schema::{Entry, Queue, keys};
use crate::service::records::Records;
use crate::service::states::States;
use crate::store::Key;
use crate::txn::{Result, Update, WhenFull};

/// Whether a queue's entry still had work when this instance came to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimerWork {
    Done,
    /// Another instance was first, or the record has changed.
    Gone,
}

impl TimerWork {
    fn of(due: Option<Time>, now: Time) -> Self {
        if due.is_some_and(|due| due <= now) { Self::Done } else { Self::Gone }
    }
}

#[derive(new)]
pub struct Timers {
    records: Arc<Records>,
    states: Arc<States>,
}

impl Timers {
    /// A deadline creates a conflict and notifications, so it waits while the store is full.
    pub async fn run_deadlines(&self, queue: &Queue, entry: Entry) -> Result<TimerWork> {
        let ran = self.records.update(Update::queued(queue, entry, WhenFull::Refuse), |record, cx| {
            let work = TimerWork::of(record.task().and_then(Task::next_deadline), cx.now);
            record.run_deadlines(cx);
            Ok(work)
        });
        Ok(ran.await?.0)
    }

    pub async fn expire(&self, entry: Entry) -> Result<TimerWork> {
        let update = Update::queued(&Queue::Expiry, entry, WhenFull::Allow);
        if keys::is_shared_state(entry.key) {
            let expired = self.states.update(update, |state: &mut Option<SharedState>, cx| {
                let work = TimerWork::of(state.as_ref().and_then(SharedState::expires_at), cx.now);
                state.take_if(|_| work == TimerWork::Done);
                Ok(work)
            });
            return expired.await;
        }
        let task_kept_until =
            if entry.key.tag == keys::REQUEST { self.task_kept_until(entry.key).await? } else { None };
        let expired = self.records.update(update, move |record, cx| {
            let work = TimerWork::of(record.next_expiry(), cx.now);
            record.expire(task_kept_until, cx.now);
            Ok(work)
        });
        Ok(expired.await?.0)
    }

    /// A request is kept as long as its task, which can lie in another partition.
    async fn task_kept_until(&self, request: Key) -> Result<Option<Time>> {
        let record = self.records.storage.load_or_empty(request).await?.record;
        let Some(task_id) = record.request().and_then(|request| request.task_id.as_ref()) else {
            return Ok(None);
        };
        let found = self.records.storage.load_or_empty(keys::task(record.source(), task_id)).await?;
        let remember = self.records.config().policy(record.source()).remember;
        Ok(found.record.task().map(|task| task.forgotten_no_sooner_than(remember, self.records.now())))
    }
}
