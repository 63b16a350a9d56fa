//! The poller's side of a task, and the rate that all instances share.

use std::time::Duration;

use super::record::{Pace, Record};
use super::{Engine, Mode, Queue, Result};
use crate::domain::task::QueryTicket;
use crate::domain::{Hasher, Json, Observation, Outcome, Task};
use crate::store::{Entry, Key};

/// A leased query, with what its URL may need.
pub struct QueryJob {
    pub key: Key,
    pub ticket: QueryTicket,
    pub task_id: String,
    pub kind: Option<String>,
    pub owner: Option<String>,
    pub request_id: Option<String>,
    pub metadata: Option<Json>,
}

impl Engine {
    /// Books `count` queries to a source, and says how long it is until their turn.
    pub async fn book_queries(&self, source: &str, rate: f64, count: usize) -> Result<Duration> {
        let key = Key::new(Pace::TAG, Hasher::default().part(source));
        let span = (count as f64 * 1e6 / rate).ceil() as u64;
        self.run(Mode::Upkeep, key, move |tx| {
            let (mut pace, now) = (tx.load_or(key, Pace::default)?, tx.now.millis() * 1000);
            let turn = pace.record.free_at_micros.max(now);
            pace.record.free_at_micros = turn.saturating_add(span);
            tx.save(pace)?;
            Ok(Duration::from_micros(turn - now))
        })
        .await
    }

    pub async fn begin_query(&self, queue: Queue, entry: Entry) -> Result<Option<QueryJob>> {
        self.run(Mode::Upkeep, entry.key, move |tx| {
            let Some(held) = tx.load_queued::<Task>(&queue, entry)? else { return Ok(None) };
            tx.update(held, |task, cx| {
                let Some((ticket, holder)) = task.begin_query(cx).zip(task.holder.as_ref()) else {
                    return Ok(None);
                };
                Ok(Some(QueryJob {
                    key: entry.key,
                    ticket,
                    task_id: task.id.clone(),
                    kind: task.kind.clone(),
                    owner: holder.owner.clone(),
                    request_id: holder.request_id.clone(),
                    metadata: cx.shelf.open(&holder.metadata)?,
                }))
            })
        })
        .await
    }

    /// `answer` is `None` for a failed query.
    pub async fn end_query(&self, job: &QueryJob, answer: Option<Observation>) -> Result<Option<Outcome>> {
        let QueryJob { key, ticket, .. } = *job;
        self.run(Mode::Upkeep, key, move |tx| {
            let Some(held) = tx.load::<Task>(key)?.filter(|task| task.record.holder.is_some()) else {
                return Ok(None);
            };
            tx.update(held, |task, cx| {
                Ok(task.end_query(ticket, answer.clone(), cx)?.map(|receipt| receipt.outcome))
            })
        })
        .await
    }
}
