//! What a client says about a task, when it registers or submits it.

use super::expectation::Expectation;
use super::ids::{ClientName, MAX_ID, RequestId, TaskId};
use super::payload::Payload;
use super::policy::{ClientGrant, Deadline, Policy};
use super::refusal::Refusal;
use super::trace::TraceContext;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registration {
    pub client: ClientName,
    pub owner: Option<String>,
    pub request_id: Option<RequestId>,
    /// The application's own id, such as an order number. It need not be unique.
    pub reference: Option<String>,
    pub kind: Option<String>,
    pub metadata: Option<Payload>,
    /// The deadline that the client asked for, if it did.
    pub deadline: Option<Deadline>,
    /// What a success has to show.
    pub expect: Option<Expectation>,
    /// The trace that the task's notifications continue.
    pub trace: Option<Box<TraceContext>>,
}

impl Registration {
    /// Checks the values, and fills in the client, its fixed owner and the kind.
    /// A submission has no `task_id` yet.
    pub fn validate(
        self,
        grant: ClientGrant,
        task_id: Option<&TaskId>,
        policy: &Policy,
    ) -> Result<Self, Refusal> {
        let task_id = task_id.map(|id| &**id);
        check_length("taskId", task_id)?;
        check_length("owner", self.owner.as_deref())?;
        check_length("requestId", self.request_id.as_deref())?;
        check_length("reference", self.reference.as_deref())?;
        if self.owner.is_some() && !policy.names_owners {
            return Err(Refusal::invalid("`owner` must be left out: this source's callbacks name none"));
        }
        if self.owner.is_some() && !policy.owner_case.admits(grant.owner.as_deref(), self.owner.as_deref()) {
            return Err(Refusal::Forbidden("`owner` is not this client's fixed owner on this source".into()));
        }
        let kind = policy.kind_of(self.kind.as_deref(), task_id)?;
        Ok(Self { client: grant.client, owner: grant.owner.or(self.owner), kind, ..self })
    }

    pub(super) fn remove_content(&mut self) {
        self.reference = None;
        self.expect = None;
        self.metadata = None;
    }
}

pub(super) fn check_length(field: &str, text: Option<&str>) -> Result<(), Refusal> {
    match text {
        Some(text) if !(1..=MAX_ID).contains(&text.len()) => {
            Err(Refusal::Invalid(format!("`{field}` must be 1 to {MAX_ID} bytes long")))
        }
        _ => Ok(()),
    }
}
