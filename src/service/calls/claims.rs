//! Binds a request to its task. The two can lie in different partitions, so this takes three commits.

use crate::domain::task::Binding;
use std::sync::Arc;

use derive_new::new;

use crate::domain::request::Claimed;
use crate::domain::{Context, Record, Refusal, Request, TaskId};
use crate::schema::Blobs;
use crate::schema::keys;
use crate::service::records::Records;
use crate::store::Key;
use crate::txn::{LoadedRecord, Result, Update, WhenFull, unless_unusable};
use crate::view::ids;

#[derive(new)]
pub struct Claims {
    records: Arc<Records>,
}

impl Claims {
    /// Lets `name_task` name the task of the request at `key`, and binds the two. Gives a `request_mismatch` that this opens.
    pub async fn claim(
        &self,
        key: Key,
        blobs: Blobs,
        name_task: impl Fn(&mut Request, &Context) -> Claimed + Send + 'static,
    ) -> Result<Option<String>> {
        let claimed =
            self.records.update(Update::new(key, WhenFull::Refuse).with_blobs(blobs), move |record, cx| {
                Ok(record.request_mut().map_or(Claimed::Nothing, |request| name_task(request, cx)))
            });
        match claimed.await? {
            (Claimed::Nothing, _) => Ok(None),
            (Claimed::Mismatch(id), _) => Ok(Some(ids::conflict(key, id))),
            (Claimed::Pending, record) => self.finish(&record).await,
        }
    }

    /// Registers the task that a request has a claim on, if it has one, and tells the request how that went.
    /// If the task is not free, this gives the id of the conflict that it opens.
    pub async fn finish(&self, loaded: &LoadedRecord) -> Result<Option<String>> {
        let Some((request, claim)) =
            loaded.record.request().and_then(|request| Some((request, request.claim.as_ref()?)))
        else {
            return Ok(None);
        };
        let source = loaded.record.source();
        let registration = request.registration.clone();
        let task_id = claim.task_id.clone();
        let observation = claim.observation.clone();
        let payloads = observation.iter().flat_map(|observation| [observation.result, observation.error]);
        let wanted: Vec<_> =
            payloads.chain([registration.metadata]).flatten().map(|payload| payload.blob).collect();
        let blobs = self.records.storage.fetch(loaded, wanted).await?;
        let update = Update::new(keys::task(source, &task_id), WhenFull::Allow)
            .belonging_to(source, Some(&task_id))
            .with_blobs(blobs);
        let bound = self.records.update(update, move |record, cx| {
            let binding = record.bind(&registration, cx);
            if let (Binding::Bound, Some(observation)) = (binding, &observation) {
                record.observe_submission(observation, cx);
            }
            Ok(binding)
        });
        let (binding, _) = bound.await?;
        let concluded = self.records.update(Update::new(loaded.key, WhenFull::Allow), move |record, cx| {
            // A failover can have lost the request since its claim. The task stays registered all the same.
            Ok(record.request_mut().ok().and_then(|request| request.conclude_claim(&task_id, binding, cx)))
        });
        Ok(concluded.await?.0.map(|id| ids::conflict(loaded.key, id)))
    }

    /// Binds a request that is in doubt to the task that its client has registered under its id.
    pub async fn bind_by_registration(&self, record: &Record) -> Result<()> {
        let Some((task, task_id)) = record.task().zip(record.task_id().cloned()) else { return Ok(()) };
        let Some(key) = task.registration.request_id.as_ref().map(|id| keys::request(record.source(), id))
        else {
            return Ok(());
        };
        let found = unless_unusable(self.records.storage.load_or_empty(key).await)?;
        if found
            .is_some_and(|found| found.record.request().is_some_and(|request| request.is_answered_by(task)))
        {
            self.claim(key, Blobs::default(), move |request, cx| request.claim_by_registration(&task_id, cx))
                .await?;
        }
        Ok(())
    }

    /// Refuses a task id that the request could not be bound to.
    pub async fn check_binding(&self, record: &Record, task_id: &TaskId) -> Result<()> {
        let request = record.request().ok_or(Refusal::NotFound("request"))?;
        let found = self.records.storage.load_or_empty(keys::task(record.source(), task_id)).await?;
        Ok(found.record.task().map_or(Ok(()), |task| task.check_binding(&request.registration))?)
    }
}
