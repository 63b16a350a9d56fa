//! The `etag` of a task and of its conflicts: a hash of everything that an operator's decision rests on.
//!
//! Deliveries and repeats are left out, so that a busy task can still be decided.

use super::model::Record;
use crate::domain::decision::Decision;
use crate::domain::fingerprint::Hasher;
use crate::domain::named::Named;
use crate::domain::observation::Observation;
use crate::domain::observation::Via;
use crate::domain::registration::Registration;
use crate::domain::task::Task;

impl Record {
    pub fn etag(&self) -> String {
        let mut hasher = Hasher::default();
        if let Some(task) = self.task() {
            hasher = hash_task(hasher, task);
        }
        if let Some(request) = self.request() {
            let claimed = request.claim.as_ref().map(|claim| &*claim.task_id);
            hasher = hasher.part(request.revision.to_be_bytes()).optional(claimed);
        }
        for conflict in self.conflicts().iter().flat_map(|conflicts| &conflicts.all) {
            hasher = hasher.part(conflict.id.0.0).part([conflict.is_open().into()]);
            hasher = conflict.incoming.iter().fold(hasher, hash_outcome);
        }
        hex::encode(hasher.fingerprint().0)
    }

    pub(super) fn is_etag_current(&self, decision: &Decision) -> bool {
        decision.seen.etag.as_ref().is_none_or(|seen| *seen == self.etag())
    }
}

fn hash_task(hasher: Hasher, task: &Task) -> Hasher {
    let decisions = task.history.entries.iter().filter(|entry| entry.via == Via::Operator);
    let hasher = decisions.fold(hasher, |hasher, entry| hasher.part(entry.at.millis().to_be_bytes()));
    let outcomes = task.outcome().into_iter().chain(task.parked.iter().map(|parked| &parked.observation));
    let Registration { reference, request_id, expect, .. } = &task.registration;
    outcomes
        .fold(hasher, hash_outcome)
        .part(task.created_at.millis().to_be_bytes())
        .part(task.revision().to_be_bytes())
        .text(task.state().name())
        .optional(task.client().map(|client| &**client))
        .optional(reference.as_deref())
        .optional(request_id.as_deref())
        .optional(expect.as_ref().map(|expect| expect.json().text()))
        .part([task.untracked, task.erasure.is_some()].map(u8::from))
}

fn hash_outcome(hasher: Hasher, outcome: &Observation) -> Hasher {
    hasher
        .part(outcome.content.0)
        .text(outcome.via.name())
        .part([outcome.result.is_some(), outcome.error.is_some()].map(u8::from))
        .part(outcome.timing.occurred_at.unwrap_or_default().millis().to_be_bytes())
}
