//! How much work the queues hold, and how much of it a config does not serve.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;

use crate::config::Config;
use crate::domain::message::DeliveryQueue;
use crate::domain::task::QueryQueue;
use crate::schema::Queue;
use crate::store::{Store, StoreError};
use crate::view::Unserved;

/// The size of each queue that has work. While `is_upgrading`, the configured recipients are counted in any
/// case, because an instance of format 1 does not tell the store which queues have work.
pub async fn queue_counts(
    store: &dyn Store,
    serving: &Serving<'_>,
    is_upgrading: bool,
) -> Result<Vec<(Queue, u64)>, StoreError> {
    let mut queues: BTreeSet<_> =
        store.queue_heads().await?.iter().filter_map(|(name, _)| Queue::from_name(name)).collect();
    if is_upgrading {
        queues.extend(
            serving.config.receiving().map(|recipient| Queue::Deliveries(recipient, DeliveryQueue::New)),
        );
    }
    queues.retain(|queue| matches!(queue, Queue::Deliveries(..)) || !serving.serves(queue));
    let count = async |queue: Queue| store.count(&queue.index()).await.map(|count| (queue, count));
    try_join_all(queues.into_iter().map(count).collect::<Vec<_>>()).await
}

pub fn unserved(counts: &[(Queue, u64)], serving: &Serving) -> Unserved {
    let mut unserved = Unserved::default();
    for (queue, count) in counts.iter().filter(|(queue, count)| *count > 0 && !serving.serves(queue)) {
        let (by_name, name) = match queue {
            Queue::Expiry => continue,
            Queue::Deliveries(recipient, _) => (&mut unserved.notifications, recipient.to_string()),
            Queue::Submissions(source) => (&mut unserved.requests, source.to_string()),
            Queue::CatchUp(source) => (&mut unserved.catch_ups, source.to_string()),
            Queue::Cancels(source) | Queue::Deadlines(source) | Queue::Queries(source, _) => {
                (&mut unserved.tasks, source.to_string())
            }
        };
        *by_name.entry(name).or_default() += count;
    }
    unserved
}

/// What one instance can do.
pub struct Serving<'a> {
    pub config: &'a Config,
    /// Whether it has a usable source of this name.
    pub has_source: &'a (dyn Fn(&str) -> bool + Sync),
}

impl Serving<'_> {
    fn serves(&self, queue: &Queue) -> bool {
        match queue {
            // An open task of a source without `query` waits for its callback, which is no fault.
            Queue::Expiry | Queue::Queries(_, QueryQueue::Unconfigured) => true,
            Queue::Deliveries(recipient, _) => self.config.recipients.receives(recipient),
            _ => queue.source().is_some_and(|name| {
                (self.has_source)(name) && queue.is_worked_under(self.config.policy(name))
            }),
        }
    }
}
