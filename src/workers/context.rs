//! What every worker has.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::domain::Time;
use crate::txn::Storage;

const PAUSE_AFTER_PANIC: Duration = Duration::from_millis(500);

/// The limits on calls, by what they limit, whose they are and their size.
type Limits = BTreeMap<(&'static str, String, usize), Arc<Semaphore>>;

#[derive(Clone)]
pub struct WorkerContext {
    pub storage: Arc<Storage>,
    pub tasks: TaskTracker,
    pub limits: Arc<Mutex<Limits>>,
    /// This ends the taking of new work, at shutdown and before a reload.
    pub stop: CancellationToken,
}

impl WorkerContext {
    pub fn now(&self) -> Time {
        self.storage.env.now()
    }

    /// Runs a loop that takes new work, until `stop`. If a bug ends it, all workers are started again.
    pub fn spawn_loop(&self, work: impl Future<Output = ()> + Send + 'static) {
        let stop = self.stop.clone();
        // Each loop has a token of its own, so that polling it takes no lock that other loops want.
        self.tasks.spawn(self.stop.child_token().run_until_cancelled_owned(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                tokio::time::sleep(PAUSE_AFTER_PANIC).await;
                stop.cancel();
            }
        }));
    }

    /// Runs work that takes a lease and then starts its call. It is a task of its own, so that a reload or a
    /// shutdown cannot come between the two and leave the item waiting for its lease to run out.
    pub fn run_to_end<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = T> + use<T, F> {
        // A bug in the work counts as one in the loop that waits for it.
        self.tasks.spawn(work).map(|ended| ended.unwrap_or_else(|error| resume_unwind(Box::new(error))))
    }

    /// A limit outlives a reload, so that the calls under way still count against it.
    pub fn limit(&self, what: &'static str, name: &str, size: usize) -> Arc<Semaphore> {
        let mut limits = self.limits.lock();
        limits.entry((what, name.into(), size)).or_insert_with(|| Semaphore::new(size).into()).clone()
    }
}
