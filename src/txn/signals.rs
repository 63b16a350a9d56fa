//! Tells workers that a queue has work, and waiting callers that a record has changed.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::store::{Key, Version};

/// This is twice the number of callers that can wait at once.
const MAX_RECORDS: usize = 4096;

#[derive(Default)]
pub struct Signals {
    /// These are by the name of the queue's index. Only queues from a config are ever subscribed to.
    queues: Mutex<BTreeMap<String, watch::Sender<()>>>,
    /// Each record that someone waits for, with the version that was last seen of it.
    records: Mutex<BTreeMap<Key, watch::Sender<Option<Version>>>>,
}

impl Signals {
    pub fn subscribe_to_queue(&self, name: &str) -> watch::Receiver<()> {
        self.queues.lock().entry(name.into()).or_default().subscribe()
    }

    pub fn wake_queue(&self, name: &str) {
        if let Some(wakeup) = self.queues.lock().get(name) {
            wakeup.send_replace(());
        }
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
