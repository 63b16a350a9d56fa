//! The circuit breakers of one instance.

use std::collections::BTreeMap;
use std::sync::Arc;

use derive_new::new;
use parking_lot::Mutex;

use super::flag::Flag;
use super::live_config::LiveConfig;
use super::registry::Registry;
use crate::domain::breaker::Breaker;
use crate::domain::{Recipient, SourceName};
use crate::env::Env;
use crate::view::{BreakerState, BreakersView};

/// Each of these has a breaker of its own.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Recipient(Recipient),
    Queries(SourceName),
    Submissions(SourceName),
}

#[derive(Default)]
pub struct SharedBreaker {
    breaker: Mutex<Breaker>,
    is_open: Flag,
}

impl SharedBreaker {
    pub fn is_open(&self) -> bool {
        self.is_open.get()
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut Breaker) -> T) -> T {
        let mut breaker = self.breaker.lock();
        let result = action(&mut breaker);
        self.is_open.set(!breaker.is_closed());
        result
    }

    pub async fn until_open(&self) {
        self.is_open.until(true).await;
    }

    pub async fn until_closed(&self) {
        self.is_open.until(false).await;
    }
}

#[derive(new)]
pub struct Breakers {
    env: Arc<Env>,
    config: Arc<LiveConfig>,
    #[new(default)]
    by_peer: Registry<Peer, SharedBreaker>,
}

impl Breakers {
    pub fn of(&self, peer: Peer) -> Arc<SharedBreaker> {
        self.by_peer.get(&peer)
    }

    /// Lets the recipient's next probe go at once. An operator who retries or replays has mended the endpoint.
    pub fn probe_now(&self, recipient: Recipient) {
        if self.config.get().notify(&recipient).is_some() {
            self.of(Peer::Recipient(recipient)).with(|breaker| breaker.probe_now(self.env.now()));
        }
    }

    pub fn view(&self) -> BreakersView {
        let config = self.config.get();
        let state = |peer| if self.of(peer).is_open() { BreakerState::Open } else { BreakerState::Closed };
        let queried = config.sources.values().filter(|source| source.policy.is_queried());
        let mut queries: BTreeMap<_, _> = queried
            .map(|source| (source.name.to_string(), state(Peer::Queries(source.name.clone()))))
            .collect();
        let submitted = config.sources.values().filter(|source| source.policy.is_submitted_to());
        let mut submissions: BTreeMap<_, _> = submitted
            .map(|source| (source.name.to_string(), state(Peer::Submissions(source.name.clone()))))
            .collect();
        // Stored sources can be thousands, so only their open breakers are shown.
        for peer in self.by_peer.keys_where(SharedBreaker::is_open) {
            let (states, source) = match peer {
                Peer::Queries(source) => (&mut queries, source),
                Peer::Submissions(source) => (&mut submissions, source),
                Peer::Recipient(_) => continue,
            };
            states.extend(config.template_of(&source).map(|_| (source.to_string(), BreakerState::Open)));
        }
        let mut sources = queries.clone();
        for (name, state) in &submissions {
            sources
                .entry(name.clone())
                .and_modify(|either| *either = (*either).max(*state))
                .or_insert(*state);
        }
        let clients = config
            .pushed()
            .map(|(recipient, _)| (recipient.to_string(), state(Peer::Recipient(recipient))))
            .collect();
        BreakersView { clients, sources, queries, submissions }
    }
}
