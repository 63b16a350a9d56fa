//! Shared state for each source or client.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// A value is made on first use, and outlives a reload. Keys are the names of sources and clients that have
/// existed, so no caller from outside can add one.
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

    pub fn keys_where(&self, wanted: impl Fn(&V) -> bool) -> Vec<K> {
        self.0.lock().iter().filter(|(_, value)| wanted(value)).map(|(key, _)| key.clone()).collect()
    }
}
