//! Wakes the queues that have work due soon, whichever instance put it there.
//!
//! It asks the store for the queues that are not empty, so idle sources and clients cost nothing.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::due_queue::LOOK_AHEAD;
use crate::config::Config;
use crate::domain::message::DeliveryQueue;
use crate::domain::policy::Rules;
use crate::domain::task::QueryQueue;
use crate::domain::{Policy, Time};
use crate::schema::{Entry, Queue};
use crate::service::calls::queries::Queries;
use crate::store::Direction;
use crate::txn::Storage;

const TICK: Duration = Duration::from_millis(500);
/// Each tick wakes this many queues in turn, whatever the store says. An instance of format 1 does not
/// tell the store which queues it has filled.
const WOKEN_IN_TURN: usize = 3;
/// Every so many ticks, the query queues are searched for entries that lie too far ahead.
const TICKS_PER_REVIEW: usize = 10;
const REVIEWED_AT_ONCE: usize = 64;

pub async fn run(storage: Arc<Storage>, queries: Arc<Queries>, config: Arc<Config>) {
    let signals = &storage.signals;
    let in_turn = if storage.env.store.capabilities().may_miss_heads {
        queues_of_format_1(&config)
    } else {
        Vec::new()
    };
    let mut turns = in_turn.iter().cycle();
    for tick in 0.. {
        let heads = storage.env.store.queue_heads().await.unwrap_or_default();
        let soon = storage.env.now() + LOOK_AHEAD;
        heads.iter().filter(|(_, due)| *due <= soon).for_each(|(name, _)| signals.wake_queue(name));
        turns.by_ref().take(WOKEN_IN_TURN).for_each(|name| signals.wake_queue(name));
        if tick % TICKS_PER_REVIEW == 0 {
            // With thousands of stored sources, each review takes only the next few of their queues.
            let skipped = (tick / TICKS_PER_REVIEW * REVIEWED_AT_ONCE) % heads.len().max(1);
            for (name, _) in heads.iter().cycle().skip(skipped).take(REVIEWED_AT_ONCE.min(heads.len())) {
                if let Some(Queue::Queries(source, kind @ (QueryQueue::Routine | QueryQueue::Urgent))) =
                    Queue::from_name(name)
                {
                    let policy = config.policy(&source);
                    bring_queries_forward(&storage, &queries, Queue::Queries(source, kind), policy).await;
                }
            }
        }
        tokio::time::sleep(TICK).await;
    }
}

fn queues_of_format_1(config: &Config) -> Vec<String> {
    let deliveries = config.receiving().map(|recipient| Queue::Deliveries(recipient, DeliveryQueue::New));
    let sources = config.sources.values();
    let queries = sources
        .clone()
        .filter(|source| source.policy.is_queried())
        .map(|source| Queue::Queries(source.name.clone(), QueryQueue::Routine));
    let submissions = sources
        .filter(|source| source.policy.is_submitted_to())
        .map(|source| Queue::Submissions(source.name.clone()));
    deliveries
        .chain(queries)
        .chain(submissions)
        .chain([Queue::Expiry])
        .map(|queue| queue.index().name.into())
        .collect()
}

/// A query that was scheduled while the clock was wrong would otherwise wait for that time to come.
async fn bring_queries_forward(storage: &Storage, queries: &Queries, queue: Queue, policy: &Policy) {
    let Some(longest_gap) = policy.all_rules().filter_map(Rules::longest_query_gap).max() else {
        return;
    };
    let too_late =
        Entry::between(None, storage.env.now() + longest_gap + LOOK_AHEAD, Time::MAX, Direction::Descending);
    let entries = storage.entries(&queue.index(), &too_late, 512).await.unwrap_or_default();
    join_all(entries.into_iter().map(|entry| queries.bring_forward(&queue, entry)).collect::<Vec<_>>()).await;
}
