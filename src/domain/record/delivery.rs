//! Leases a record's notifications, and applies the result of each push and each answer from a pulling worker.

use std::time::Duration;

use super::model::Record;
use super::publish::wants_topic;
use crate::domain::breaker::Blame;
use crate::domain::context::Context;
use crate::domain::ids::NotificationId;
use crate::domain::notification::{
    Backoff, DeliveryOutcome, DeliveryState, FailedAttempt, Nack, Notification, Pull, Recipient,
};
use crate::domain::pause::DeliveryPauses;
use crate::domain::retry::Retry;
use crate::domain::time::Time;

/// A push that did not deliver.
#[derive(Clone)]
pub struct PushFailure {
    pub attempt: FailedAttempt,
    pub blame: Blame,
    /// The wait that the endpoint asked for.
    pub retry_after: Option<Duration>,
    pub retry: Retry,
}

/// What a pulling worker says about a notification that it has leased.
#[derive(Clone)]
pub enum PullAnswer {
    Ack,
    Nack(Nack),
    Extend,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PullResult {
    /// The answer ended an attempt.
    Ended(DeliveryOutcome),
    /// The answer extended the lease, or repeated an `ack`.
    Accepted,
    LeaseLost,
}

impl Record {
    /// Leases the notifications that this mutation created, and that can be pushed without waiting in a queue.
    /// `reserve` gives the timeout of the push, or `None` to leave a notification in its queue.
    pub fn lease_new_notifications(
        &mut self,
        lease_id: u32,
        now: Time,
        mut reserve: impl FnMut(&Recipient, NotificationId) -> Option<Duration>,
    ) {
        let messages =
            self.journal.messages.iter_mut().filter(|message| message.at == now && !message.is_large());
        for one in messages.flat_map(|message| &mut message.notifications) {
            let is_new = one.state == DeliveryState::Due(now) && one.replay == 0 && one.failures.is_empty();
            if is_new && let Some(timeout) = reserve(&one.recipient, one.id) {
                one.lease_for_push(lease_id, timeout, now);
            }
        }
    }

    /// Leases a notification that is due for one push, or renews the lease if `lease_id` holds it already.
    pub fn lease_for_push(&mut self, id: NotificationId, lease_id: u32, timeout: Duration, cx: &Context) {
        if let Some(notification) = self.notification_to_lease(id, cx) {
            notification.lease_for_push(lease_id, timeout, cx.now);
        }
    }

    /// Leases a notification that is due to a pulling worker, and says whether `lease_id` holds it now.
    pub fn lease_for_pull(
        &mut self,
        id: NotificationId,
        lease_id: u32,
        receipt_key: [u8; 16],
        pull: Pull,
        cx: &Context,
    ) -> bool {
        self.notification_to_lease(id, cx).is_some_and(|notification| {
            notification.lease_for_pull(lease_id, pull.lease, receipt_key, backoff(&pull.retry, cx));
            notification.holds_lease(lease_id)
        })
    }

    /// Gives a lease back unused. `due` is where the notification returns to in its queue.
    pub fn release(&mut self, id: NotificationId, lease_id: u32, due: Time) {
        if let Some(notification) = self.journal.notification_mut(id) {
            notification.release(lease_id, due);
        }
    }

    /// Records a delivery, unless the notification has been replayed since the attempt began.
    pub fn record_delivery(&mut self, id: NotificationId, replay: u32, cx: &Context) {
        let retention = self.journal.notification(id).and_then(|(message, _)| message.retention);
        if let Some(notification) = self.journal.notification_mut(id).filter(|found| found.replay == replay) {
            notification.deliver(retention.unwrap_or(cx.policy.retention), cx.now);
        }
    }

    /// Records a failed push. The time for which the recipient was paused does not count against the retry budget.
    pub fn record_push_failure(
        &mut self,
        id: NotificationId,
        lease_id: u32,
        PushFailure { attempt, blame, retry_after, retry }: &PushFailure,
        pauses: &DeliveryPauses,
        cx: &Context,
    ) -> DeliveryOutcome {
        let Some(notification) = self.journal.notification_mut(id) else { return DeliveryOutcome::Failed };
        if notification.holds_lease(lease_id) {
            notification.discount_pauses(
                |recipient, from, to| pauses.time_paused(recipient, from, to),
                attempt.attempt.at,
            );
        }
        notification.fail_push(lease_id, attempt.clone(), *blame, *retry_after, backoff(retry, cx));
        notification.outcome_of_failure()
    }

    /// An `ack` counts even after its lease has run out, because the work was done. The other answers need the lease.
    pub fn answer_pull(
        &mut self,
        id: NotificationId,
        lease_id: u32,
        answer: &PullAnswer,
        pull: Pull,
        cx: &Context,
    ) -> PullResult {
        let Some(notification) = self.journal.notification_mut(id) else { return PullResult::LeaseLost };
        match answer {
            PullAnswer::Ack if notification.is_undelivered() => {
                let replay = notification.replay;
                self.record_delivery(id, replay, cx);
                PullResult::Ended(DeliveryOutcome::Delivered)
            }
            PullAnswer::Ack => PullResult::Accepted,
            _ if !notification.has_live_lease(lease_id, cx.now) => PullResult::LeaseLost,
            PullAnswer::Nack(nack) => {
                notification.nack(nack, backoff(&pull.retry, cx));
                PullResult::Ended(notification.outcome_of_failure())
            }
            PullAnswer::Extend => {
                notification.set_pull_lease(lease_id, pull.lease, backoff(&pull.retry, cx));
                PullResult::Accepted
            }
        }
    }

    /// Progress that is outdated, or that its recipient turns out not to want, is dropped here and not leased.
    pub(super) fn notification_to_lease(
        &mut self,
        id: NotificationId,
        cx: &Context,
    ) -> Option<&mut Notification> {
        let (message, notification) = self.journal.notification(id)?;
        let is_unwanted =
            self.is_outdated_progress(message) || !wants_topic(&notification.recipient, message.topic, cx);
        // The worker's queue entry can be stale, if another instance has leased or delivered the notification.
        if is_unwanted && !notification.is_under_way(cx.now) {
            self.journal.discard(|_, notification| notification.id == id);
        }
        self.journal.notification_mut(id)
    }
}

fn backoff<'a>(retry: &'a Retry, cx: &Context) -> Backoff<'a> {
    Backoff { retry, now: cx.now, jitter: cx.jitter }
}
