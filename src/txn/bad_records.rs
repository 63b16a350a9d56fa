//! The records that this instance has lately been unable to use, for the log and the summary.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::domain::Time;
use crate::schema::{BadRecord, Defect};
use crate::store::Key;

const MAX_REMEMBERED: usize = 1000;
/// A record that has not been met for this long may have been repaired.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct BadRecords(Mutex<BTreeMap<Key, (Defect, Time)>>);

impl BadRecords {
    /// Logs a record the first time that it is met.
    pub fn note(&self, bad: BadRecord, now: Time) {
        let mut known = self.0.lock();
        let has_room = known.len() < MAX_REMEMBERED || known.contains_key(&bad.key);
        if has_room && known.insert(bad.key, (bad.defect, now)).is_none() {
            tracing::error!(key = %bad.key, "{bad}; it is left as it is, and all other work goes on");
        }
    }

    pub fn recent(&self, now: Time) -> Vec<BadRecord> {
        let mut known = self.0.lock();
        known.retain(|_, (_, met_at)| now.since(*met_at) < REMEMBERED_FOR);
        known.iter().map(|(key, (defect, _))| defect.at(*key)).collect()
    }
}
