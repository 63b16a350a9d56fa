//! Turns what the domain wants announced into notifications, in the same commit.

use std::time::Duration;

use serde::Serialize;

use super::loan::{MIN_LENT, complete};
use super::record::{About, Case, Record};
use super::tx::{Held, INLINE_BUDGET, Tx};
use super::view::{ConflictView, Message, RequestView, TaskView};
use super::{Parcel, ids};
use crate::domain::{Json, News, Notice, Notification, Payload, Print, Step};
use crate::store::Key;

impl Tx<'_> {
    pub(super) fn announce<R: Case>(&mut self, held: &mut Held<R>, notice: &Notice) -> Step<()> {
        let home = held.key;
        match notice {
            Notice::Task(topic, task) => {
                let Some(news) = News::of_task(*topic, task) else { return Ok(()) };
                // One commit can settle a task and correct it, and the first result is then gone.
                let current =
                    matches!(held.record.about(), About::Task(now) if now.settlement == task.settlement);
                let borrower = self.notify(home, news, |tx| {
                    let mut view = TaskView::new(home, task, &tx.shelf(home))?;
                    let lent = view.result.take_if(|result| current && result.text().len() >= MIN_LENT);
                    Ok((view, lent))
                })?;
                if let Some(settlement) = held.record.settlement().filter(|_| borrower.is_some()) {
                    settlement.lent_to = borrower;
                }
            }
            Notice::Request(topic, request) => {
                let news = News::of_request(*topic, request);
                self.notify(home, news, |tx| Ok((RequestView::new(request, &tx.shelf(home))?, None)))?;
            }
            Notice::Conflict(id) => {
                let subject = ids::conflict(home, *id);
                let news = News::of_conflict(held.record.source(), &subject, *id);
                self.notify(home, news, |tx| Ok((ConflictView::new(held, *id, tx)?, None)))?;
            }
        }
        Ok(())
    }

    /// Creates a notification beside `home`. If `data` leaves out a result for it to borrow, says which one it is.
    pub(super) fn notify<T: Serialize>(
        &mut self,
        home: Key,
        news: News,
        data: impl FnOnce(&Self) -> Step<(T, Option<Json>)>,
    ) -> Step<Option<Print>> {
        let Some(notify) = self.config.notify(&news.recipient) else { return Ok(None) };
        let Some(key) = self.first_free(news.ids().map(|id| home.beside(Notification::TAG, id)))? else {
            return Ok(None);
        };
        let (data, lent) = data(self)?;
        let body = Json::of(&Message { r#type: news.topic, timestamp: self.now, data });
        let mut notification = Notification {
            recipient: news.recipient,
            topic: news.topic,
            source: news.source.into(),
            subject: news.subject.into(),
            size: lent.iter().chain([&body]).map(|part| part.text().len() as u64).sum(),
            body: Some(Payload::Inline(body.clone())),
            borrows: lent.is_some(),
            created_at: self.now,
            due: Some(self.now),
            lease: None,
            attempts: 0,
            first_attempt: None,
            recent: Vec::new(),
        };
        let whole = || lent.as_ref().map_or(Ok(body.clone()), |result| complete(&body, result));
        self.lease_at_once(key, &mut notification, notify.timeout, whole)?;
        self.save(Held::new(key, notification))?;
        Ok(key.part.filter(|_| lent.is_some()))
    }

    /// If the client is healthy and this instance has room, saves the delivery worker a read and a commit.
    fn lease_at_once(
        &mut self,
        key: Key,
        notification: &mut Notification,
        timeout: Duration,
        body: impl FnOnce() -> Step<Json>,
    ) -> Step<()> {
        if notification.size <= INLINE_BUDGET as u64
            && let Some(outlet) = self.hub.outlet(&notification.recipient)
            && outlet.breaker.is_closed()
            && let Ok(slot) = outlet.slots.clone().try_acquire_owned()
        {
            let lease = fastrand::u32(..);
            notification.take(lease, timeout, self.now);
            let parcel = Parcel::new(key, notification, lease, Some(body()?));
            self.trail.parcels.push(parcel.with_slot(slot, Some(outlet)));
        }
        Ok(())
    }
}
