//! What the placeholders in a call about one task are filled with.

use std::sync::Arc;

use crate::domain::registration::Registration;
use crate::domain::{Refusal, TaskId};
use crate::json::Json;
use crate::provider::Values;
use crate::txn::{LoadedRecord, Result, Storage};

pub struct TaskValues {
    pub task_id: TaskId,
    pub registration: Registration,
    metadata: Option<Json>,
}

impl TaskValues {
    pub async fn load(storage: &Storage, loaded: &Arc<LoadedRecord>) -> Result<Self> {
        let (task, task_id) =
            loaded.record.task().zip(loaded.record.task_id()).ok_or(Refusal::NotFound("task"))?;
        let metadata = task.registration.metadata;
        let metadata = storage.render(loaded, metadata, move |_, contents| contents.json(metadata)).await?;
        Ok(Self { task_id: task_id.clone(), registration: task.registration.clone(), metadata })
    }

    pub fn kind(&self) -> Option<&str> {
        self.registration.kind.as_deref()
    }

    pub fn values(&self) -> Values<'_> {
        Values {
            task_id: Some(&self.task_id),
            request_id: self.registration.request_id.as_deref(),
            owner: self.registration.owner.as_deref(),
            metadata: self.metadata.as_ref(),
            window: None,
        }
    }
}
