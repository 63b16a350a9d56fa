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
    config: &Config,
    is_upgrading: bool,
) -> Result<Vec<(Queue, u64)>, StoreError> {
    let mut queues: BTreeSet<_> =
        store.queue_heads().await?.iter().filter_map(|(name, _)| Queue::from_name(name)).collect();
    if is_upgrading {
        queues.extend(config.receiving().map(|recipient| Queue::Deliveries(recipient, DeliveryQueue::New)));
    }
    queues.retain(|queue| matches!(queue, Queue::Deliveries(..)) || !is_served(queue, config));
    let count = async |queue: Queue| store.count(&queue.index()).await.map(|count| (queue, count));
    try_join_all(queues.into_iter().map(count).collect::<Vec<_>>()).await
}

pub fn unserved(counts: &[(Queue, u64)], config: &Config) -> Unserved {
    let mut unserved = Unserved::default();
    for (queue, count) in counts.iter().filter(|(queue, count)| *count > 0 && !is_served(queue, config)) {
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

fn is_served(queue: &Queue, config: &Config) -> bool {
    match queue {
        // An open task of a source without `query` waits for its callback, which is no fault.
        Queue::Expiry | Queue::Queries(_, QueryQueue::Unconfigured) => true,
        Queue::Deadlines(source) => config.sources.contains_key(source),
        Queue::Queries(source, _) => config.policy(source).is_queried(),
        Queue::Submissions(source) => config.policy(source).is_submitted_to(),
        Queue::Cancels(source) => config.policy(source).is_cancelable(),
        Queue::CatchUp(source) => config.policy(source).catching_up.is_some(),
        Queue::Deliveries(recipient, _) => config.recipients.receives(recipient),
    }
}
