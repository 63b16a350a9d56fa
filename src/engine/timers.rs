//! What happens when a record's time has come.

use super::record::{Pace, Record, task_key};
use super::tx::Tx;
use super::{Engine, Mode, Queue, Result};
use crate::domain::{Mark, Request, Step, Stray, Task};
use crate::store::Entry;

impl Engine {
    /// Acts on an entry of [`Queue::Timers`] that is due.
    pub async fn wake(&self, entry: Entry) -> Result<()> {
        let step: fn(&mut Tx, Entry) -> Step<()> = match entry.key.tag {
            Request::TAG => return self.review_request(entry).await,
            Task::TAG => wake_task,
            Stray::TAG => expire::<Stray>,
            Pace::TAG => expire::<Pace>,
            _ => expire::<Mark>,
        };
        self.run(Mode::Upkeep, entry.key, move |tx| step(tx, entry)).await
    }

    /// A request is kept as long as its task, which lies in another partition.
    async fn review_request(&self, entry: Entry) -> Result<()> {
        let task = self.run(Mode::Read, entry.key, move |tx| {
            let request = tx.load::<Request>(entry.key)?.map(|held| held.record);
            Ok(request.and_then(|request| Some(task_key(&request.source, request.task_id.as_ref()?))))
        });
        let mut keep_until = None;
        if let Some(key) = task.await? {
            let looked = self.run(Mode::Read, key, move |tx| {
                let Some(mut task) = tx.load::<Task>(key)? else { return Ok(None) };
                tx.decide(&mut task, |task, cx| Ok(Some(task.forgotten_no_sooner_than(cx))))
            });
            keep_until = looked.await?;
        }
        self.run(Mode::Upkeep, entry.key, move |tx| {
            let Some(mut request) = tx.load_queued::<Request>(&Queue::Timers, entry)? else { return Ok(()) };
            if request.record.review(keep_until, tx.now) {
                return tx.save(request);
            }
            tx.delete(request);
            Ok(())
        })
        .await
    }
}

fn wake_task(tx: &mut Tx, entry: Entry) -> Step<()> {
    let Some(mut task) = tx.load_queued::<Task>(&Queue::Timers, entry)? else { return Ok(()) };
    if tx.decide(&mut task, |task, cx| Ok(task.wake(cx)))? {
        return tx.save(task);
    }
    tx.delete(task);
    Ok(())
}

fn expire<R: Record>(tx: &mut Tx, entry: Entry) -> Step<()> {
    if let Some(held) = tx.load_queued::<R>(&Queue::Timers, entry)? {
        tx.delete(held);
    }
    Ok(())
}
