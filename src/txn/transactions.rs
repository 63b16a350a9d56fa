//! Hands a transaction to its committer, and does whatever heavy work it turns out to need.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::comparisons::{Comparison, SourceLookup};
use super::error::{Error, Result};
use super::group::{Job, Tried, run_committer};
use super::record::RecordTransaction;
use super::scope::{Scope, Stop, Transaction};
use super::state::StateTransaction;
use super::storage::{LoadedRecord, Storage};
use super::update::Update;
use crate::config::Config;
use crate::domain::shared::{StateContext, StateKind};
use crate::domain::{BlobId, Context, Record, Refusal};
use crate::schema::{Blobs, Contents};
use crate::store::{StoreError, Stored};
use crate::telemetry::Limit;

/// How long a caller waits for a commit. With the rest of a request, a 503 then leaves within 2.5 s.
const TIMEOUT: Duration = Duration::from_secs(2);
/// This many jobs can wait for one committer. More are refused.
const MAX_WAITING: usize = 8192;
/// An update is given up once its caller has loaded something for it this often.
const MAX_ROUNDS: usize = 64;

/// The committers end when this is dropped.
pub struct Transactions {
    storage: Arc<Storage>,
    sources: Arc<dyn SourceLookup>,
    committers: Vec<mpsc::Sender<Box<dyn Job>>>,
}

/// A transaction on its way to a committer, and back to its caller with the result.
struct Pending<T: Transaction> {
    transaction: T,
    result: Option<Result<T::Output, Stop>>,
    /// The value of the transaction's key after the group's commit.
    stored: Option<Stored>,
    caller: Option<oneshot::Sender<Result<Box<Self>, StoreError>>>,
}

impl<T: Transaction> Job for Pending<T> {
    fn update(&self) -> &Update {
        self.transaction.update()
    }

    fn run(&mut self, scope: &Scope) -> Tried {
        // Drop the previous result first. It may hold semaphore permits that this run needs.
        self.result = None;
        if self.result.insert(self.transaction.run(scope)).is_ok() {
            Tried::DependsOnCommit
        } else {
            Tried::ReadOnly
        }
    }

    fn finish(mut self: Box<Self>, committed: Result<Option<Stored>, StoreError>) {
        let Some(caller) = self.caller.take() else { return };
        _ = caller.send(committed.map(|stored| {
            self.stored = stored;
            self
        }));
    }

    fn is_abandoned(&self) -> bool {
        self.caller.as_ref().is_none_or(oneshot::Sender::is_closed)
    }
}

impl<T: Transaction> Pending<T> {
    fn new(transaction: T) -> Box<Self> {
        Box::new(Self { transaction, result: None, stored: None, caller: None })
    }
}

impl Transactions {
    /// Starts the committers.
    pub fn new(storage: Arc<Storage>, sources: Arc<dyn SourceLookup>) -> Self {
        let start_one = |_| {
            let (sender, jobs) = mpsc::channel(MAX_WAITING);
            tokio::spawn(run_committer(storage.clone(), jobs));
            sender
        };
        Self {
            committers: (0..storage.env.store.capabilities().parallel_commits).map(start_one).collect(),
            storage,
            sources,
        }
    }

    /// Lets `mutation` change a record, and gives its result with the record as it was committed.
    ///
    /// `mutation` can be run more than once, so it must have no effect but on the record and in its result.
    pub fn update_record<T: Send + 'static>(
        &self,
        update: Update,
        config: Arc<Config>,
        mutation: impl Fn(&mut Record, &mut Context) -> Result<T, Refusal> + Send + 'static,
    ) -> impl Future<Output = Result<(T, Arc<LoadedRecord>)>> {
        // The transaction is boxed before the future is made, so that the future is small and cheap to move.
        let mut pending = Pending::new(RecordTransaction { update, config, mutation, compared: Vec::new() });
        async move {
            for _ in 0..MAX_ROUNDS {
                pending = self.submit(pending).await?;
                // These futures are boxed, so that the many updates which need neither do not carry them around.
                let loaded = match pending.result.take() {
                    Some(Ok((output, record))) => {
                        return Ok((
                            output,
                            Arc::new(LoadedRecord { stored: pending.stored.take(), ..record }),
                        ));
                    }
                    Some(Err(Stop::NeedsUpgrade)) => {
                        Box::pin(self.storage.upgrade(pending.update().key)).await
                    }
                    Some(Err(Stop::NeedsBlobs { stored, comparisons, copies })) => {
                        Box::pin(self.load_and_compare(&mut pending.transaction, stored, comparisons, copies))
                            .await
                    }
                    stopped => return Err(self.error_of(stopped.and_then(Result::err))),
                };
                if !matches!(loaded, Err(Error::Changed)) {
                    loaded?;
                }
            }
            Err(Error::Changed)
        }
    }

    /// Like [`Transactions::update_record`], for shared state. `None` stands for state that is not stored.
    pub async fn update_state<S: StateKind + 'static, T: Send + 'static>(
        &self,
        update: Update,
        config: Arc<Config>,
        mutation: impl Fn(&mut Option<S>, &StateContext) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T> {
        let pending = self
            .submit(Pending::new(StateTransaction { update, config, mutation, kind: PhantomData }))
            .await?;
        pending.result.ok_or(Error::Changed)?.map_err(|stop| self.error_of(Some(stop)))
    }

    /// Gives the transaction back once it has run, and its group has been committed.
    async fn submit<T: Transaction>(
        &self,
        mut pending: Box<Pending<T>>,
    ) -> Result<Box<Pending<T>>, StoreError> {
        let committer =
            &self.committers[usize::from(pending.update().key.partition()) % self.committers.len()];
        let (caller, finished) = oneshot::channel();
        pending.caller = Some(caller);
        if committer.try_send(pending).is_err() {
            self.storage.metrics.limit_reached(Limit::CommitQueue, "");
            return Err(StoreError::Unavailable("too much work is waiting for it".into()));
        }
        let Ok(Ok(finished)) = tokio::time::timeout(TIMEOUT, finished).await else {
            return Err(StoreError::timeout());
        };
        finished
    }

    fn error_of(&self, stop: Option<Stop>) -> Error {
        match stop {
            Some(Stop::Refused(refusal)) => refusal.into(),
            Some(Stop::BadRecord(bad)) => self.storage.bad(bad),
            _ => Error::Changed,
        }
    }

    async fn load_and_compare<F>(
        &self,
        RecordTransaction { update, compared, .. }: &mut RecordTransaction<F>,
        stored: Box<LoadedRecord>,
        comparisons: Vec<Comparison>,
        copies: Vec<BlobId>,
    ) -> Result<()> {
        update.blobs.append(self.storage.fetch(&stored, copies).await?);
        for comparison in comparisons {
            let ids = comparison.payloads().into_iter().map(|payload| payload.blob);
            let (new, old): (Vec<_>, Vec<_>) = ids.partition(|id| update.blobs.get(*id).is_some());
            let mut blobs: Blobs =
                new.into_iter().filter_map(|id| Some((id, update.blobs.get(id)?.clone()))).collect();
            blobs.append(self.storage.fetch(&stored, old).await?);

            let (asked, sources, key, source) =
                (comparison.clone(), self.sources.clone(), stored.key, stored.record.source().clone());
            let result = self.storage.env.compute(blobs.size(), move || {
                asked.make(&Contents::unpack(key, &blobs), &*sources, &source)
            });
            let result = result.await.map_err(|bad| self.storage.bad(bad))?;
            update.blobs.append(self.storage.pack(result.blobs).await);
            compared.push((comparison, result.value));
        }
        Ok(())
    }
}
