//! What operators see of notifications, and how they retry or discard them.

use crate::domain::Fingerprint;
use crate::domain::Time;
use crate::service::filters::Window;
use std::collections::BTreeSet;
use std::sync::Arc;

use derive_new::new;
use futures_util::future::join_all;

use super::hand_off::HandOff;
use crate::domain::notification::NotificationState;
use crate::domain::record::Discard;
use crate::domain::{Message, Notification, NotificationId, Recipient, Record, Refusal, Topic};
use crate::json::Json;
use crate::schema::keys;
use crate::schema::{Entry, indexes};
use crate::service::breakers::Breakers;
use crate::service::filters::Filter;
use crate::service::filters::{NotificationFilter, Paging, StateFilter, passes};
use crate::service::lists::{Listing, Lists, Match};
use crate::service::records::Records;
use crate::store::Key;
use crate::txn::{Error, LoadedRecord, Result, Update, WhenFull, unless_unusable};
use crate::view::{NotificationView, Page, ids};

impl NotificationFilter {
    /// Whether it is narrow enough for a replay.
    pub fn bounds_a_replay(&self) -> bool {
        self.client.is_some()
            && (self.since.is_some()
                || self.delivered_since.is_some()
                || self.task_id.is_some()
                || self.id.is_some())
    }

    fn asks_about_delivery(&self) -> bool {
        self.delivered_since.is_some() || self.delivered_until.is_some()
    }

    /// Whether something of this record, topic and state passes. The client is left to the caller.
    pub fn passes(
        &self,
        record: &Record,
        topic: Topic,
        state: NotificationState,
        first_delivered_at: Option<Time>,
    ) -> bool {
        let delivered = self.delivered_since.unwrap_or_default()..=self.delivered_until.unwrap_or(Time::MAX);
        let wanted = match self.state {
            Some(StateFilter::Pending) => NotificationState::Pending,
            Some(StateFilter::Dead) => NotificationState::Dead,
            Some(StateFilter::Delivered) => NotificationState::Delivered,
            Some(StateFilter::Unsent) => NotificationState::Unsent,
            Some(StateFilter::All) | None => state,
        };
        state == wanted
            && (!self.asks_about_delivery() || first_delivered_at.is_some_and(|at| delivered.contains(&at)))
            && self.topic.is_none_or(|wanted| wanted == topic)
            && passes(&self.source, Some(record.source()))
            && passes(&self.task_id, record.owning_task_id().map(|id| &**id))
    }

    fn select<'a>(
        &self,
        entry: Entry,
        record: &'a Record,
    ) -> impl Iterator<Item = (&'a Message, &'a Notification)> {
        record.journal().notifications().filter(move |(message, notification)| {
            message.at == entry.at
                && entry.item.is_none_or(|item| item == notification.id.0)
                && passes(&self.client, Some(notification.recipient.name()))
                && self.passes(
                    record,
                    message.topic,
                    notification.public_state(),
                    notification.first_delivered_at(),
                )
        })
    }
}

#[derive(new)]
pub struct Notifications {
    pub(super) records: Arc<Records>,
    pub(super) lists: Arc<Lists>,
    hand_off: Arc<HandOff>,
    pub(super) breakers: Arc<Breakers>,
}

impl Notifications {
    pub async fn list(
        &self,
        mut filter: NotificationFilter,
        paging: Paging,
    ) -> Result<Page<NotificationView>> {
        let is_any_state = filter.id.is_some() || filter.asks_about_delivery();
        let Some((window, _)) = self.narrow(&filter).await? else {
            return Ok(Page { items: Vec::new(), next: None });
        };
        let index = match filter.state.get_or_insert(if is_any_state {
            StateFilter::All
        } else {
            StateFilter::Pending
        }) {
            StateFilter::Pending => indexes::PENDING,
            StateFilter::Dead => indexes::DEAD,
            _ => indexes::JOURNAL,
        };
        let is_journal = index == indexes::JOURNAL;
        let listing = self.lists.listing(index, &filter.source, &filter.task_id).await?;
        let select = |entry, LoadedRecord { key, record, .. }: &LoadedRecord| {
            let view = |(message, notification): (&Message, &Notification)| Match {
                value: NotificationView::new(*key, record, message, notification),
                item: is_journal.then_some(notification.id.0),
                bytes: 0,
            };
            filter
                .select(entry, record)
                .map(view)
                .filter(|found| passes(&filter.id, Some(&found.value.id)))
                .collect()
        };
        let Page { items, next } = self.lists.page(listing, window, &paging, select).await?;
        Ok(Page { items: items.into_iter().map(|row| row.value).collect(), next })
    }

    /// The times of creation that a filter can match, and the message that its `id` names.
    /// This gives `None` if there is no notification of that id.
    pub(super) async fn narrow(
        &self,
        filter: &NotificationFilter,
    ) -> Result<Option<(Window, Option<(Key, Fingerprint)>)>> {
        let window = filter.window();
        let Some(id) = &filter.id else { return Ok(Some((window, None))) };
        let Ok((own_key, id)) = ids::parse_notification(id) else { return Ok(None) };
        let loaded = match self.find_notification(own_key, id).await {
            Err(Error::Refused(Refusal::NotFound(_))) => return Ok(None),
            loaded => loaded?,
        };
        let found = loaded.record.journal().notification(id);
        let wanted = found.filter(|(message, one)| {
            window.includes(message.at) && passes(&filter.client, Some(one.recipient.name()))
        });
        Ok(wanted.map(|(message, _)| {
            (Window { since: message.at, until: message.at, ..window }, Some((loaded.key, message.key)))
        }))
    }

    /// One notification, with its body.
    pub async fn get(&self, id: &str) -> Result<NotificationView> {
        let (own_key, id) = ids::parse_notification(id)?;
        let loaded = self.find_notification(own_key, id).await?;
        let is_erased = loaded.record.journal().notification(id).is_some_and(|(message, _)| message.erased);
        let body = if is_erased { Json::of(&()) } else { self.records.message_json(&loaded, id).await? };
        Ok(NotificationView { body: Some(body), ..view_of(&loaded, id)? })
    }

    pub async fn retry(&self, id: &str, by: &str) -> Result<NotificationView> {
        let (own_key, id) = ids::parse_notification(id)?;
        let key = self.find_notification(own_key, id).await?.key;
        let by = by.to_owned();
        let (_, loaded) = self
            .records
            .update_notification(Update::new(key, WhenFull::Allow), id, move |record, cx| {
                record.retry_notification(id, &by, cx.now)
            })
            .await?;
        let view = view_of(&loaded, id)?;
        self.breakers.probe_now(Recipient::from_name(&view.client));
        Ok(view)
    }

    /// Retries the notifications that are dead now, of one client or of all, and counts them.
    pub async fn retry_dead(&self, client: Option<String>, by: &str) -> Result<u64> {
        let mut range = Entry::due_by(self.records.now());
        let mut recipients = BTreeSet::new();
        let mut count = 0;
        loop {
            let entries = self.lists.next_entries(&Listing::Index(indexes::DEAD), &mut range, 128).await?;
            if entries.is_empty() {
                recipients.into_iter().for_each(|recipient| self.breakers.probe_now(recipient));
                return Ok(count);
            }
            let retries: Vec<_> = entries
                .into_iter()
                .map(|entry| self.retry_if_dead(entry, client.clone(), by.into()))
                .collect();
            for retried in join_all(retries).await {
                if let Some(recipient) = unless_unusable(retried)?.flatten() {
                    recipients.insert(recipient);
                    count += 1;
                }
            }
        }
    }

    pub async fn discard(&self, text: &str, discard: Discard, by: &str) -> Result<()> {
        let (own_key, id) = ids::parse_notification(text)?;
        let key = self.find_notification(own_key, id).await?.key;
        let operator = by.to_owned();
        let discarded =
            self.records.update_notification(Update::new(key, WhenFull::Allow), id, move |record, cx| {
                let was_leased = record.journal().has_lease();
                record.discard_notification(id, discard, &operator, cx).map(|()| was_leased)
            });
        self.hand_off.invalidate_leases(discarded.await?.0).await;
        tracing::info!(id = text, by, "notification discarded");
        Ok(())
    }

    /// Gives the notification's recipient if it was retried.
    async fn retry_if_dead(
        &self,
        entry: Entry,
        client: Option<String>,
        by: String,
    ) -> Result<Option<Recipient>> {
        let Some(id) = entry.notification() else { return Ok(None) };
        let retried = self.records.update_notification(
            Update::new(entry.key, WhenFull::Allow),
            id,
            move |record, cx| Ok(record.retry_if_dead(id, client.as_deref(), &by, cx.now)),
        );
        Ok(retried.await?.0)
    }

    /// The record that holds a notification. `own_key` is the key that its `webhook-id` spells.
    async fn find_notification(&self, own_key: Key, id: NotificationId) -> Result<Arc<LoadedRecord>> {
        // A notification only ever moves from its parent to a record of its own, so that is read last.
        let parents = keys::PARENT_TAGS.map(|tag| Key { tag, child: None, ..own_key });
        let keys = [&parents[..], &[own_key]].concat();
        let mut failure = Error::from(Refusal::NotFound("notification"));
        for (stored, key) in self.records.storage.read(&keys).await?.into_iter().zip(keys) {
            let Some(stored) = stored else { continue };
            match self.records.storage.decode(key, stored).await {
                Ok(loaded) if loaded.record.journal().notification(id).is_some() => return Ok(loaded.into()),
                Ok(_) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

fn view_of(
    LoadedRecord { key, record, .. }: &LoadedRecord,
    id: NotificationId,
) -> Result<NotificationView, Refusal> {
    let (message, notification) =
        record.journal().notification(id).ok_or(Refusal::NotFound("notification"))?;
    Ok(NotificationView::new(*key, record, message, notification))
}
