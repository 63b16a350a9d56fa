//! The one way in which use cases change a record.

use crate::store::Key;
use std::collections::BTreeSet;
use std::sync::Arc;

use derive_new::new;
use futures_util::TryFutureExt;

use super::live_config::LiveConfig;
use crate::service::sources::lookup::Sources;

use crate::config::Config;
use crate::domain::{Context, NotificationId, Record, Refusal, SourceName, TaskId, Time};
use crate::env::Env;
use crate::json::Json;

use crate::schema::keys;
use crate::service::outbox::hand_off::HandOff;
use crate::txn::{Error, LoadedRecord, Result, Storage, Transactions, Update, WhenFull};
use crate::view::render_message;

use crate::txn::Mode;

/// A handle for reading and changing the records of tasks, requests and events.
#[derive(new)]
pub struct Records {
    pub env: Arc<Env>,
    pub storage: Arc<Storage>,
    config: Arc<LiveConfig>,
    pub sources: Arc<Sources>,
    transactions: Arc<Transactions>,
    hand_off: Arc<HandOff>,
}

impl Records {
    pub fn config(&self) -> Arc<Config> {
        self.config.get()
    }

    pub fn now(&self) -> Time {
        self.env.now()
    }

    /// Lets the domain change one record, and commits that together with the notifications that follow.
    /// New notifications then go to their delivery workers; see [`HandOff`].
    ///
    /// `mutation` can be run more than once, so it must have no effect but on the record and in its result.
    pub fn update<T: Send + 'static>(
        &self,
        update: Update,
        mutation: impl Fn(&mut Record, &mut Context) -> Result<T, Refusal> + Send + 'static,
    ) -> impl Future<Output = Result<(T, Arc<LoadedRecord>)>> {
        let (offer, is_real) = (self.hand_off.offer(update.mode()), update.mode() == Mode::Commit);
        let committed = self.transactions.update_record(update, self.config(), move |record, cx| {
            let was_open = record.task().is_none_or(|task| task.settlement.is_none());
            let output = record.mutate(cx, &mutation)?;
            Ok((output, offer.lease_new_notifications(record, cx.now), was_open && cx.policy.keeps_answers()))
        });
        committed.map_ok(move |((output, leased, may_have_answer), record)| {
            leased.hand_over(&record);
            if is_real && may_have_answer {
                self.drop_answer_if_settled(&record.record);
            }
            (output, record)
        })
    }

    /// Removes the provider's answer from the request of a task that has settled.
    ///
    /// The request lies in another partition, so this takes a commit of its own, which nobody waits for. If that is
    /// lost, the answer is hidden all the same, and expires with `retention`.
    pub fn drop_answer_if_settled(&self, task: &Record) {
        let settled = task.task().filter(|task| task.settlement.is_some());
        let Some(request_id) = settled.and_then(|task| task.registration.request_id.as_ref()) else { return };
        let (key, transactions, config) =
            (keys::request(task.source(), request_id), self.transactions.clone(), self.config());
        let task_id = task.task_id().cloned();
        tokio::spawn(async move {
            let drop_answer = move |record: &mut Record, _: &mut Context| {
                record.request_mut().map(|request| request.drop_answer_of(task_id.as_ref()))
            };
            transactions.update_record(Update::new(key, WhenFull::Allow), config, drop_answer).await
        });
    }

    /// Changes a notification that was last seen in the record of `update`, and follows it if it has moved since.
    pub async fn update_notification<T: Send + 'static>(
        &self,
        update: Update,
        id: NotificationId,
        mutation: impl Fn(&mut Record, &mut Context) -> Result<T, Refusal> + Clone + Send + 'static,
    ) -> Result<(T, Arc<LoadedRecord>)> {
        let own_key = keys::notification(update.key(), id);
        let (is_own_record, first) = (update.key() == own_key, mutation.clone());
        let if_here = move |record: &mut Record, cx: &mut Context| {
            (is_own_record || record.journal().notification(id).is_some())
                .then(|| first(record, cx))
                .transpose()
        };
        match self.update(update, if_here).await? {
            (Some(output), record) => Ok((output, record)),
            (None, _) => self.update(Update::new(own_key, WhenFull::Allow), mutation).await,
        }
    }

    /// What is sent for one of a record's notifications.
    pub async fn message_body(&self, loaded: &Arc<LoadedRecord>, id: NotificationId) -> Result<Vec<u8>> {
        let (message, _) =
            loaded.record.journal().notification(id).ok_or(Refusal::NotFound("notification"))?;
        let body = self.storage.render(
            loaded,
            message.content.payloads(),
            move |LoadedRecord { key, record, .. }, contents| {
                let found = record.journal().notification(id);
                found.map(|(message, _)| render_message(*key, record, message, contents)).transpose()
            },
        );
        body.await?.ok_or(Error::Changed)
    }

    /// [`Records::message_body`], as a value to put into an answer of the API.
    pub async fn message_json(&self, loaded: &Arc<LoadedRecord>, id: NotificationId) -> Result<Json> {
        let body = self.message_body(loaded, id).await?;
        self.env.compute(body.len(), move || Json::from_stored(body)).await.ok_or(Error::Changed)
    }

    /// A task whose record cannot be read is an error, because it may have been erased.
    pub async fn is_any_erased(&self, source: &SourceName, tasks: &BTreeSet<TaskId>) -> Result<bool> {
        let keys: Vec<_> = tasks.iter().map(|task_id| keys::task(source, task_id)).collect();
        for keys in keys.chunks(256) {
            for (stored, key) in self.storage.read(keys).await?.into_iter().zip(keys) {
                if let Some(stored) = stored
                    && self.storage.decode(*key, stored).await?.record.is_task_erased()
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Erases a record that has just been filed under some tasks, if one of them is erased by now.
    ///
    /// An erasure marks its task, and then lists the task's records. This check follows the filing, so at least
    /// one of the two sees the other.
    pub async fn follow_erasure(
        &self,
        key: Key,
        source: &SourceName,
        tasks: &BTreeSet<TaskId>,
    ) -> Result<()> {
        if self.is_any_erased(source, tasks).await? {
            let erased = self.update(Update::new(key, WhenFull::Allow), |record, _| {
                record.erase_content();
                Ok(())
            });
            erased.await?;
        }
        Ok(())
    }
}
