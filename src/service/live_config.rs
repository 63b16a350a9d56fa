//! The config that is in force, which a reload replaces.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::watch;

use crate::config::Config;
use crate::domain::Refusal;
use crate::env::Env;
use crate::provider::Source;
use crate::txn::Result;

pub struct LiveConfig {
    env: Arc<Env>,
    current: ArcSwap<Config>,
    reloads: watch::Sender<()>,
}

impl LiveConfig {
    pub fn new(env: Arc<Env>, config: Config) -> Self {
        env.transport.use_proxy(&config.proxy);
        Self { env, current: ArcSwap::from_pointee(config), reloads: watch::Sender::new(()) }
    }

    pub fn get(&self) -> Arc<Config> {
        self.current.load_full()
    }

    pub fn source(&self, name: &str) -> Result<Arc<Source>, Refusal> {
        self.current.load().sources.get(name).cloned().ok_or(Refusal::NotFound("source"))
    }

    /// Work under way ends under the config that it began with.
    pub fn reload(&self, config: Config) {
        self.env.transport.use_proxy(&config.proxy);
        self.current.store(Arc::new(config));
        self.reloads.send_replace(());
    }

    pub fn reloads(&self) -> watch::Receiver<()> {
        self.reloads.subscribe()
    }
}
