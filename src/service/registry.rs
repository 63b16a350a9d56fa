//! Shared state for each name of a config.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// A value is made on first use, and outlives a reload. Keys come only from configs, which bounds their number.
pub struct Registry<K, V>(Mutex<BTreeMap<K, Arc<V>>>);

impl<K, V> Default for Registry<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord + Clone, V: Default> Registry<K, V> {
    pub fn get(&self, key: &K) -> Arc<V> {
        self.0.lock().entry(key.clone()).or_default().clone()
    }
}
