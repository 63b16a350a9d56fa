//! Turns what the domain wants announced into notifications, in the same commit.

use serde::Serialize;

use super::loan::{MIN_LENT, complete};
use super::record::{About, Case, Record};
use super::tx::{Held, INLINE_BUDGET, Tx};
use super::view::{ConflictView, Message, RequestView, TaskView};
use super::{Parcel, ids};
use crate::domain::{Hasher, Json, Named, Notice, Notification, Payload, Print, Recipient, Step, Topic};
use crate::store::Key;

/// What a notification is about, and for whom.
pub struct News<'a> {
    pub recipient: Recipient,
    pub topic: Topic,
    pub source: &'a str,
    pub subject: &'a str,
    /// The record that it lies beside.
    pub home: Key,
    /// What sets it apart from the subject's other notifications of its topic.
    pub version: Hasher,
}

impl Tx<'_> {
    pub(super) fn announce<R: Case>(&mut self, held: &mut Held<R>, notice: &Notice) -> Step<()> {
        let (home, source) = (held.key, held.record.source());
        let news =
            |recipient, topic, subject, version| News { recipient, topic, source, subject, home, version };
        match notice {
            Notice::Task(topic, task) => {
                let Some(client) = task.client() else { return Ok(()) };
                let count = if *topic == Topic::TaskUnknown { task.watch.lapses } else { task.revision() };
                let version = Hasher::default().part(count.to_be_bytes()).part(task.state().name());
                // One commit can settle a task and correct it, and the first result is then gone.
                let current =
                    matches!(held.record.about(), About::Task(now) if now.settlement == task.settlement);
                let borrower =
                    self.notify(news(Recipient::Client(client.into()), *topic, &task.id, version), |tx| {
                        let mut view = TaskView::new(home, task, &tx.shelf(home))?;
                        let lent = view.result.take_if(|result| current && result.text().len() >= MIN_LENT);
                        Ok((view, lent))
                    })?;
                if let Some(settlement) = held.record.settlement().filter(|_| borrower.is_some()) {
                    settlement.lent_to = borrower;
                }
            }
            Notice::Request(topic, request) => {
                let recipient = Recipient::Client(request.registration.client.clone());
                let version = Hasher::default().part(request.revision.to_be_bytes());
                let news = news(
                    recipient,
                    *topic,
                    &request.id,
                    version.part(request.created_at.millis().to_be_bytes()),
                );
                self.notify(news, |tx| Ok((RequestView::new(request, &tx.shelf(home))?, None)))?;
            }
            Notice::Conflict(id) => {
                let subject = ids::conflict(home, *id);
                let news =
                    news(Recipient::Alerts, Topic::ConflictOpened, &subject, Hasher::default().part(id.0));
                self.notify(news, |tx| Ok((ConflictView::new(held, *id, tx)?, None)))?;
            }
        }
        Ok(())
    }

    /// Creates a notification. If `data` leaves out a result for it to borrow, says which one it is.
    ///
    /// Its id follows from what it reports, so a commit that a failover lost and a resend made again
    /// gives the client the same id.
    pub(super) fn notify<T: Serialize>(
        &mut self,
        news: News,
        data: impl FnOnce(&Self) -> Step<(T, Option<Json>)>,
    ) -> Step<Option<Print>> {
        let News { recipient, topic, source, subject, home, version } = news;
        let Some(notify) = self.config.notify(&recipient) else { return Ok(None) };
        let key =
            home.beside(Notification::TAG, version.part(topic.name()).part(recipient.to_string()).print());
        if !self.is_absent(key)? {
            return Ok(None);
        }
        let (data, lent) = data(self)?;
        let body = Json::of(&Message { r#type: topic, timestamp: self.now, data });
        let mut notification = Notification {
            recipient,
            topic,
            source: source.into(),
            subject: subject.into(),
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
        // Taking the lease now saves the delivery worker a read and a commit.
        if notification.size <= INLINE_BUDGET as u64
            && let Some(outlet) =
                self.hub.outlet(&notification.recipient).filter(|outlet| outlet.breaker.is_closed())
            && let Ok(slot) = outlet.slots.clone().try_acquire_owned()
        {
            let (lease, body) = (
                fastrand::u32(..),
                lent.as_ref().map_or(Ok(body.clone()), |result| complete(&body, result))?,
            );
            notification.take(lease, notify.timeout, self.now);
            self.trail
                .parcels
                .push(Parcel::new(key, &notification, lease, Some(body)).with_slot(slot, Some(outlet)));
        }
        self.save(Held::new(key, notification))?;
        Ok(key.part.filter(|_| lent.is_some()))
    }
}
