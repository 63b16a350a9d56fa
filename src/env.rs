//! Everything that is not a function of its input: the clock, random numbers, the store and outbound calls.
//!
//! The use cases and the workers reach these only through [`Env`], so a test can replace all of them.

use crate::clock_guard::ClockGuard;
use crate::provider::CallContext;
use std::sync::Arc;
use tokio::time::Instant;

use parking_lot::Mutex;
use rand::RngExt;
use rand::distr::{Distribution, StandardUniform};
use rand::rngs::StdRng;
use tokio::sync::Semaphore;

use crate::domain::Time;
use crate::outbound::{HttpClient, Transport};
use crate::store::{Store, Version};
use crate::telemetry::{Span, SpanExporter, SpanName};

/// Work on more bytes than this is kept off the threads that serve requests.
pub const LARGE_WORK_BYTES: usize = 64 << 10;

pub struct Env {
    pub store: Box<dyn Store>,
    pub transport: Box<dyn Transport>,
    pub spans: Option<Arc<dyn SpanExporter>>,
    clock: ClockGuard,
    /// This is a cryptographic generator, because receipts are signed with keys drawn from it.
    random: Mutex<StdRng>,
    /// Large work runs on all cores but one, which leaves that one for everything else.
    /// Without this it runs in place, so that no other thread has a say in the order of events.
    large_work: Option<LargeWorkTurns>,
}

/// One permit for each thread that may do large work.
pub struct LargeWorkTurns(pub Semaphore);

impl Default for LargeWorkTurns {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self(Semaphore::new((cores - 1).max(1)))
    }
}

impl Env {
    /// The real world around `store`.
    pub fn real(store: Box<dyn Store>) -> Self {
        let large_work = Some(LargeWorkTurns::default());
        Self { large_work, ..Self::new(store, Box::new(HttpClient::default()), rand::make_rng()) }
    }

    /// A world that uses no thread of its own.
    pub fn new(store: Box<dyn Store>, transport: Box<dyn Transport>, random: StdRng) -> Self {
        Self {
            store,
            transport,
            spans: None,
            clock: ClockGuard::default(),
            random: random.into(),
            large_work: None,
        }
    }

    /// The store's clock, which all instances share. Everything stored or scheduled goes by it.
    pub fn now(&self) -> Time {
        self.store
            .clock()
            .map_or_else(|| self.local_time(), |reading| self.clock.check(reading, Instant::now()))
    }

    /// This machine's clock. Signatures go by it, because the peers that check them know nothing of the store.
    pub fn local_time(&self) -> Time {
        self.store.local_time()
    }

    /// A random value. An `f64` lies in `0..1`.
    pub fn random<T>(&self) -> T
    where
        StandardUniform: Distribution<T>,
    {
        self.random.lock().random()
    }

    /// This gives `None` unless spans are exported.
    pub fn begin_span(&self, name: SpanName) -> Option<Box<Span>> {
        Some(Span::begin(self.spans.clone()?, name, self.random(), self.random()))
    }

    pub fn new_version(&self) -> Version {
        self.random::<u64>().clamp(1, u64::MAX - 1).to_be_bytes()
    }

    /// Runs work whose time grows with `bytes`: here if that is little, and otherwise on another thread.
    pub async fn compute<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let Some(turns) = self.large_work.as_ref().filter(|_| bytes > LARGE_WORK_BYTES) else {
            return work();
        };
        let _turn = turns.0.acquire().await;
        match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(done) => done,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

impl CallContext for Env {
    fn transport(&self) -> &dyn Transport {
        &*self.transport
    }

    fn time(&self) -> Time {
        self.local_time()
    }

    fn nonce(&self) -> [u8; 16] {
        self.random()
    }
}
