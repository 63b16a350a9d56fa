//! Tells workers that a queue has work, and waiting callers that a record has changed.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::store::{Key, Version};

/// This is twice the number of callers that can wait at once.
const MAX_RECORDS: usize = 4096;

#[derive(Default)]
pub struct Signals {
    /// These are by the name of the queue's index.
    queues: Mutex<BTreeMap<String, watch::Sender<()>>>,
    /// The queues that were woken while no worker listened, and that may be those of a stored source.
    unheard: Mutex<BTreeSet<String>>,
    has_unheard: Notify,
    /// Each record that someone waits for, with the version that was last seen of it.
    records: Mutex<BTreeMap<Key, watch::Sender<Option<Version>>>>,
}

impl Signals {
    pub fn subscribe_to_queue(&self, name: &str) -> watch::Receiver<()> {
        self.queues.lock().entry(name.into()).or_default().subscribe()
    }

    pub fn wake_queue(&self, name: &str) {
        let is_heard = self.queues.lock().get(name).is_some_and(|wakeup| wakeup.send(()).is_ok());
        if !is_heard && name.contains('.') {
            self.unheard.lock().insert(name.into());
            self.has_unheard.notify_one();
        }
    }

    /// Waits for queues that were woken while no worker listened.
    pub async fn unheard_queues(&self) -> BTreeSet<String> {
        self.has_unheard.notified().await;
        std::mem::take(&mut self.unheard.lock())
    }

    pub fn subscribe_to_record(&self, key: Key) -> watch::Receiver<Option<Version>> {
        let mut records = self.records.lock();
        // Without workers nothing else removes the records that nobody waits for any more.
        if records.len() >= MAX_RECORDS {
            records.retain(|_, watched| watched.receiver_count() > 0);
        }
        records.entry(key).or_default().subscribe()
    }

    /// The records that someone still waits for.
    pub(super) fn watched_records(&self) -> Vec<Key> {
        let mut records = self.records.lock();
        records.retain(|_, watched| watched.receiver_count() > 0);
        records.keys().copied().collect()
    }

    /// Wakes those who wait for any of these records, if its version is news to them.
    pub(super) fn report_versions(&self, versions: impl Iterator<Item = (Key, Version)>) {
        let records = self.records.lock();
        for (watched, version) in versions.filter_map(|(key, version)| Some((records.get(&key)?, version))) {
            watched.send_if_modified(|seen| seen.replace(version) != Some(version));
        }
    }
}
