//! Sends notifications again, one page at a time.

use futures_util::future::join_all;

use super::notifications::Notifications;
use crate::domain::bulk::BulkRules;
use crate::domain::notification::NotificationState;
use crate::domain::record::{ReplayCommand, ReplayTarget};
use crate::domain::{Recipient, Record, Refusal, Time};
use crate::schema::{Entry, indexes};

use crate::service::filters::{NotificationFilter, Paging, StateFilter};
use crate::service::lists::{Match, Row};
use crate::txn::{LoadedRecord, Mode, Result, Update, WhenFull, unless_unusable};
use crate::view::{NotificationView, Page, ReplayedView, ids};

/// This many replays are in the committers' queues at once, so that a callback never waits behind many.
const AT_ONCE: usize = 64;

#[derive(Clone, Default)]
pub struct ReplayOptions {
    /// With this, each notification gets a new id that follows from it.
    pub replay_id: Option<String>,
    pub unless_replayed_since: Option<Time>,
}

impl Notifications {
    pub async fn replay(
        &self,
        filter: NotificationFilter,
        paging: Paging,
        ReplayOptions { replay_id, unless_replayed_since }: ReplayOptions,
        mode: Mode,
        rules: &BulkRules,
        by: &str,
    ) -> Result<Page<ReplayedView>> {
        let config = self.records.config();
        let Some(client) = filter.client.as_deref().filter(|_| filter.bounds_a_replay()) else {
            return Err(Refusal::invalid(
                "the `filter` of a replay has to name `client`, and one of `since`, `deliveredSince`, `taskId` and `id`",
            )
            .into());
        };
        let recipient = Recipient::from_name(client);
        if !config.recipients.receives(&recipient) {
            return Err(Refusal::invalid(
                "`client` must name a client that has `notify` or `pull` in this instance's config",
            )
            .into());
        }
        if filter.state == Some(StateFilter::Pending) {
            return Err(Refusal::invalid(
                "a pending notification is not replayed, because it will be sent anyway",
            )
            .into());
        }
        let Some((window, message)) = self.narrow(&filter).await? else {
            return Ok(Page { items: Vec::new(), next: None });
        };
        let command = ReplayCommand { recipient, replay_id, unless_replayed_since, by: by.into() };
        let select = |entry: Entry, LoadedRecord { key, record, .. }: &LoadedRecord| {
            let candidates = record.replay_candidates(&command, config.policy(record.source())).into_iter();
            let wanted = candidates.filter(|candidate| {
                candidate.at == entry.at
                    && filter.passes(record, candidate.topic, candidate.state, candidate.first_delivered_at)
                    && message.is_none_or(|named| named == (*key, candidate.message_key))
                    && rules.includes(&ids::notification(*key, candidate.id))
            });
            wanted
                .map(|candidate| Match {
                    value: candidate.target,
                    item: Some(candidate.original_id.0),
                    bytes: 0,
                })
                .collect()
        };
        let listing = self.lists.listing(indexes::JOURNAL, &filter.source, &filter.task_id).await?;
        let Page { items: rows, next } = self.lists.page(listing, window, &paging, select).await?;

        let mut items = Vec::new();
        for rows in rows.chunks(AT_ONCE) {
            let replays: Vec<_> =
                rows.iter().map(|row| self.replay_one(row, command.clone(), mode)).collect();
            for replayed in join_all(replays).await {
                items.extend(unless_unusable(replayed)?.flatten());
            }
        }
        if mode != Mode::DryRun {
            self.breakers.probe_now(command.recipient.clone());
            tracing::info!(client, by, count = items.len(), "notifications replayed");
        }
        Ok(Page { items, next })
    }

    async fn replay_one(
        &self,
        row: &Row<ReplayTarget>,
        command: ReplayCommand,
        mode: Mode,
    ) -> Result<Option<ReplayedView>> {
        let key = row.record.key;
        let target = row.value;
        let replayed =
            self.records.update(Update::new(key, WhenFull::Refuse).in_mode(mode), move |record, cx| {
                let view = |record: &Record, id| {
                    let (message, notification) = record.journal().notification(id)?;
                    Some(NotificationView::new(key, record, message, notification))
                };
                let stored =
                    if let ReplayTarget::Notification(id) = target { view(record, id) } else { None };
                let Some(id) = record.replay(target, &command, cx) else { return Ok(None) };
                let is_stored = stored.is_some();
                let original = stored.or_else(|| {
                    Some(NotificationView { state: NotificationState::Unsent, ..view(record, id)? })
                });
                Ok(original.map(|original| ReplayedView {
                    id: ids::notification(key, id),
                    subject: original.subject.clone(),
                    original: original.into(),
                    is_stored,
                }))
            });
        Ok(replayed.await?.0)
    }
}
