//! What one instance shares between its handlers, commit tasks and workers. None of it is durable.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{Parcel, Queue};
use crate::config::Config;
use crate::domain::Recipient;
use crate::outbound::Breaker;
use crate::store::{Index, Store};
use crate::telemetry::Metrics;

pub struct Hub {
    pub store: Store,
    pub metrics: Metrics,
    /// The store was found to be whole.
    pub(super) admitted: AtomicBool,
    /// The store took commits at the last probe.
    pub(super) ready: AtomicBool,
    /// Cancelled at shutdown, which ends every `?wait=`.
    pub draining: CancellationToken,
    config: ArcSwap<Config>,
    reloads: watch::Sender<()>,
    bells: Registry<Index, Notify>,
    client_breakers: Registry<Recipient, Breaker>,
    source_breakers: Registry<String, Breaker>,
    outlets: ArcSwap<HashMap<Recipient, Arc<Outlet>>>,
    /// For each partition, rung after a commit in it.
    changes: Vec<Notify>,
}

/// The way by which a new notification reaches a running delivery worker without a second commit.
pub struct Outlet {
    pub breaker: Arc<Breaker>,
    /// One for each notification that this instance has leased and not yet finished.
    pub slots: Arc<Semaphore>,
    pub parcels: mpsc::UnboundedSender<Parcel>,
}

impl Hub {
    pub(super) fn new(store: Store, config: Config) -> Self {
        Self {
            store,
            metrics: Metrics::new(),
            admitted: AtomicBool::new(false),
            ready: AtomicBool::new(false),
            draining: CancellationToken::new(),
            config: ArcSwap::from_pointee(config),
            reloads: watch::Sender::new(()),
            bells: Registry::default(),
            client_breakers: Registry::default(),
            source_breakers: Registry::default(),
            outlets: ArcSwap::default(),
            changes: (0..=u8::MAX).map(|_| Notify::new()).collect(),
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    /// Work under way ends under the config that it began with.
    pub fn reload(&self, config: Config) {
        self.config.store(Arc::new(config));
        self.reloads.send_replace(());
    }

    pub fn reloads(&self) -> watch::Receiver<()> {
        self.reloads.subscribe()
    }

    /// Rung when this instance adds to `queue` something that is due soon.
    pub fn bell(&self, queue: &Queue) -> Arc<Notify> {
        self.bells.get(queue.index())
    }

    pub fn client_breaker(&self, recipient: &Recipient) -> Arc<Breaker> {
        self.client_breakers.get(recipient.clone())
    }

    pub fn source_breaker(&self, source: &str) -> Arc<Breaker> {
        self.source_breakers.get(source.into())
    }

    pub fn set_outlets(&self, outlets: HashMap<Recipient, Arc<Outlet>>) {
        self.outlets.store(Arc::new(outlets));
    }

    pub(super) fn outlet(&self, recipient: &Recipient) -> Option<Arc<Outlet>> {
        self.outlets.load().get(recipient).cloned()
    }

    pub(super) fn ring(&self, index: &Index) {
        if let Some(bell) = self.bells.0.lock().unwrap_or_else(PoisonError::into_inner).get(index) {
            bell.notify_one();
        }
    }

    pub(super) fn changes(&self, partition: u8) -> &Notify {
        &self.changes[usize::from(partition)]
    }
}

/// Made on first use, and only for names from the config.
struct Registry<K, V>(Mutex<HashMap<K, Arc<V>>>);

impl<K, V> Default for Registry<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Default> Registry<K, V> {
    fn get(&self, key: K) -> Arc<V> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone()
    }
}
