//! Runs deadlines and expiry.
//!
//! Instances divide this work without a leader. Each goes through a page by partition, and begins at a random
//! one. One that finds its entries already done leaves the rest of the page to whoever did them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::due_queue::DueQueue;
use crate::domain::SourceName;
use crate::schema::{Entry, Queue};
use crate::service::tasks::timers::{TimerWork, Timers};
use crate::txn::{Result, Storage};

const PAGE: usize = 1024;
/// A page begins with a small batch, which costs little if another instance is at it too. Then they double.
const FIRST_BATCH: usize = 4;
const LARGEST_BATCH: usize = 128;
/// An instance that was second waits for up to this long, unless there is more than a page of work.
const GIVE_WAY_FOR: Duration = Duration::from_millis(800);

pub async fn expire(storage: Arc<Storage>, timers: Arc<Timers>) {
    drain(&storage, Queue::Expiry, |entry| timers.expire(entry)).await;
}

pub async fn run_deadlines(storage: Arc<Storage>, timers: Arc<Timers>, source: SourceName) {
    let queue = Queue::Deadlines(source);
    drain(&storage, queue.clone(), |entry| timers.run_deadlines(&queue, entry)).await;
}

async fn drain<F: Future<Output = Result<TimerWork>>>(
    storage: &Arc<Storage>,
    queue: Queue,
    work: impl Fn(Entry) -> F,
) {
    let mut queue = DueQueue::new(storage, queue);
    loop {
        let mut due = queue.next(PAGE).await;
        let has_backlog = due.len() == PAGE;
        let first: u8 = storage.env.random();
        due.sort_by_key(|entry| entry.key.partition().wrapping_sub(first));
        let mut size = FIRST_BATCH;
        while !due.is_empty() {
            let batch: Vec<_> = due.drain(..size.min(due.len())).collect();
            size = LARGEST_BATCH.min(2 * size);
            let results = join_all(batch.iter().copied().map(&work).collect::<Vec<_>>()).await;
            let checked = batch.iter().zip(results).map(|(entry, result)| queue.check(*entry, result));
            let gone = checked.filter(|work| *work == Some(TimerWork::Gone)).count();
            if 2 * gone > batch.len() && storage.env.store.capabilities().is_shared {
                if !has_backlog {
                    tokio::time::sleep(GIVE_WAY_FOR.mul_f64(0.5 + storage.env.random::<f64>() / 2.0)).await;
                }
                queue.restart();
                break;
            }
        }
    }
}
