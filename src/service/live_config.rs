//! The config that is in force, which a reload replaces.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::watch;

use crate::config::Config;
use crate::env::Env;
use crate::provider::Source;
use crate::telemetry::Metrics;

pub struct LiveConfig {
    env: Arc<Env>,
    metrics: Arc<Metrics>,
    current: ArcSwap<Config>,
    reloads: watch::Sender<()>,
}

impl LiveConfig {
    pub fn new(env: Arc<Env>, metrics: Arc<Metrics>, config: Config) -> Self {
        let live =
            Self { env, metrics, current: ArcSwap::from_pointee(config), reloads: watch::Sender::new(()) };
        live.pass_on(&live.get());
        live
    }

    pub fn get(&self) -> Arc<Config> {
        self.current.load_full()
    }

    /// A source of the config file.
    pub(super) fn source(&self, name: &str) -> Option<Arc<Source>> {
        self.current.load().sources.get(name).cloned()
    }

    /// Work under way ends under the config that it began with.
    pub fn reload(&self, config: Config) {
        self.pass_on(&config);
        self.current.store(Arc::new(config));
        self.reloads.send_replace(());
    }

    fn pass_on(&self, config: &Config) {
        self.env.transport.use_proxy(&config.proxy);
        let clients = config.clients.keys().map(|name| name.as_str());
        self.metrics.set_configured_names(config.sources.keys().map(|name| name.as_str()).chain(clients));
    }

    pub fn reloads(&self) -> watch::Receiver<()> {
        self.reloads.subscribe()
    }
}
