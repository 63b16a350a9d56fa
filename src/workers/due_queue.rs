//! Hands a worker the entries of its queue as they fall due.
//!
//! A queue with nothing due soon is not read at all. A commit of this instance, or the scheduler, wakes it.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::schema::{Entry, Queue};
use crate::store::Member;
use crate::txn::{Error, Storage};

/// An entry that is due within this time is waited for here. The scheduler watches the later ones.
pub const LOOK_AHEAD: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// An entry whose record cannot be read is passed over for this long.
const PAUSE_FOR_BAD_RECORD: Duration = Duration::from_secs(30);
/// An entry that something else is working on is passed over for this long.
const PAUSE_FOR_BUSY_RECORD: Duration = Duration::from_secs(1);

pub struct DueQueue {
    pub queue: Queue,
    storage: Arc<Storage>,
    wakeup: watch::Receiver<()>,
    /// Whether there may be work, so that the queue is read without waiting for a wakeup.
    is_awake: bool,
    /// How far this pass has come. An entry that cannot be worked off thus holds up no other.
    position: Option<Member>,
    /// Whether the store has failed in this pass, so that the next one must not follow at once.
    has_failed: bool,
    passed_over: HashMap<Entry, Instant>,
}

impl DueQueue {
    pub fn new(storage: &Arc<Storage>, queue: Queue) -> Self {
        Self {
            wakeup: storage.signals.subscribe_to_queue(&queue.index().name),
            queue,
            storage: storage.clone(),
            is_awake: false,
            position: None,
            has_failed: false,
            passed_over: HashMap::default(),
        }
    }

    /// Waits for entries that are due, and gives up to `limit` of them, earliest first.
    pub async fn next(&mut self, limit: usize) -> Vec<Entry> {
        loop {
            if !self.is_awake {
                _ = self.wakeup.changed().await;
                self.is_awake = true;
            }
            if std::mem::take(&mut self.has_failed) {
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            let mut range = Entry::due_by(self.storage.env.now() + LOOK_AHEAD);
            let begins_pass = self.position.is_none();
            match self.position.take() {
                Some(position) => range.continue_after(&position),
                None => self.wakeup.mark_unchanged(),
            }
            let Ok(mut entries) = self.storage.entries(&self.queue.index(), &range, limit).await else {
                self.has_failed = true;
                continue;
            };
            let now = self.storage.env.now();
            let later = entries.split_off(entries.partition_point(|entry| entry.at <= now));
            if entries.len() == limit {
                self.position = entries.last().map(Entry::member);
            }
            self.passed_over.retain(|_, until| *until > Instant::now());
            entries.retain(|entry| !self.passed_over.contains_key(entry));
            if !entries.is_empty() {
                return entries;
            }
            match later.first() {
                _ if self.position.is_some() || (!begins_pass && self.passed_over.is_empty()) => {}
                Some(next) => _ = timeout(next.at.since(now), self.wakeup.changed()).await,
                None => self.is_awake = false,
            }
        }
    }

    /// Goes back to the earliest entry, for a worker that has left some of the last ones alone.
    pub fn restart(&mut self) {
        self.position = None;
        self.is_awake = true;
    }

    /// Notes how the work on an entry went.
    pub fn check<T>(&mut self, entry: Entry, result: Result<T, Error>) -> Option<T> {
        match &result {
            Ok(_) => {}
            Err(Error::Store(_)) => self.has_failed = true,
            Err(Error::BadRecord(_)) => {
                _ = self.passed_over.insert(entry, Instant::now() + PAUSE_FOR_BAD_RECORD)
            }
            Err(_) => _ = self.passed_over.insert(entry, Instant::now() + PAUSE_FOR_BUSY_RECORD),
        }
        result.ok()
    }
}
