//! How a task gets its client, and how that client stops tracking it.

use super::model::{DeadlineState, RegistrationStatus, Task};
use crate::domain::context::Context;
use crate::domain::expectation::Expectation;
use crate::domain::policy::{ClientGrant, Deadline};
use crate::domain::refusal::Refusal;
use crate::domain::registration::Registration;

/// Whether a call created its task or request, or repeated an earlier call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Created {
    Now,
    Before,
}

/// What came of registering a task for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Bound,
    /// The task belongs to another client, owner or request.
    Taken,
}

impl Task {
    /// The same registration again changes nothing.
    pub(in crate::domain) fn register(
        &mut self,
        registration: &Registration,
        cx: &mut Context,
    ) -> Result<Created, Refusal> {
        let Some(client) = self.client() else {
            self.created_at = cx.now;
            self.accept_registration(registration, cx);
            return Ok(Created::Now);
        };
        if *client != registration.client {
            return Err(Refusal::Taken("this task belongs to another client"));
        }
        let differing = self.differing_fields(registration, cx);
        if !differing.is_empty() {
            return Err(Refusal::ParametersDiffer(differing));
        }
        if self.status == RegistrationStatus::Adopted {
            self.accept_registration(registration, cx);
        }
        self.add_expectation(registration.expect.as_ref(), cx);
        Ok(Created::Before)
    }

    /// Whether the task is free for the request that `registration` comes from.
    pub fn can_bind(&self, registration: &Registration) -> bool {
        self.check_binding(registration).is_ok()
    }

    pub fn check_binding(&self, registration: &Registration) -> Result<(), Refusal> {
        let clash =
            |ours: Option<&str>, theirs: Option<&str>| ours.is_some() && theirs.is_some() && ours != theirs;
        let own = &self.registration;
        Err(Refusal::Taken(match self.client() {
            Some(client) if *client != registration.client => "this task belongs to another client",
            Some(_) if clash(own.request_id.as_deref(), registration.request_id.as_deref()) => {
                "this task is bound to another request of the same client"
            }
            Some(_) if clash(own.owner.as_deref(), registration.owner.as_deref()) => {
                "this task is registered with another owner than the request's"
            }
            _ => return Ok(()),
        }))
    }

    /// Registers the task that a request led to.
    pub(in crate::domain) fn bind(&mut self, registration: &Registration, cx: &mut Context) -> Binding {
        if !self.can_bind(registration) {
            return Binding::Taken;
        }
        match self.status {
            RegistrationStatus::Unregistered => {
                self.created_at = cx.now;
                self.accept_registration(registration, cx);
            }
            RegistrationStatus::Adopted => self.accept_registration(registration, cx),
            RegistrationStatus::Registered { .. } => {
                let own = &mut self.registration;
                own.request_id.clone_from(&registration.request_id);
                own.reference = own.reference.take().or_else(|| registration.reference.clone());
            }
            RegistrationStatus::Shrunk => {}
        }
        self.add_expectation(registration.expect.as_ref(), cx);
        Binding::Bound
    }

    /// Ends the queries and the deadline of an open task. A callback can still settle it.
    pub(in crate::domain) fn untrack(&mut self, cx: &Context) {
        self.untracked = true;
        if self.settlement.is_none() {
            let state = if self.deadline.is_active() { DeadlineState::Inactive } else { self.deadline };
            self.end_deadline(state, "the client stopped tracking the task", cx);
            self.touch(cx);
        }
    }

    pub(in crate::domain) fn adopt(&mut self, grant: &ClientGrant, cx: &mut Context) {
        self.status = RegistrationStatus::Adopted;
        self.registration.client = grant.client.clone();
        self.registration.owner.clone_from(&grant.owner);
        self.created_at = cx.now;
        let before = self.announcement(cx);
        self.start_tracking(Deadline::Never, cx);
        self.unpark(cx);
        self.announce_only_last(before, cx);
    }

    /// A task whose kind comes with its first callback gets that kind's deadline only then.
    pub(in crate::domain) fn learn_kind(&mut self, kind: Option<&str>, cx: &Context) {
        if self.kind().is_some() || kind.is_none() {
            return;
        }
        let provisional = DeadlineState::starting(self.rules(cx).deadline, self.created_at);
        self.registration.kind = kind.map(String::from);
        if self.registration.deadline.is_none() && self.deadline == provisional {
            self.deadline = DeadlineState::starting(self.rules(cx).deadline, self.created_at);
        }
    }

    fn accept_registration(&mut self, registration: &Registration, cx: &mut Context) {
        let kind = registration.kind.clone().or(self.registration.kind.take());
        self.registration = Registration { kind, expect: None, ..registration.clone() };
        self.add_expectation(registration.expect.as_ref(), cx);
        self.status = RegistrationStatus::Registered { at: cx.now };
        if self.settlement.is_none() {
            self.start_tracking(registration.deadline.unwrap_or(self.rules(cx).deadline), cx);
        }
        self.unpark(cx);
    }

    /// The API names of the fields in which a repeated registration differs from the first.
    fn differing_fields(&self, again: &Registration, cx: &Context) -> Vec<String> {
        let own = &self.registration;
        let expects_other = own.expect.as_ref().map(Expectation::fingerprint)
            != again.expect.as_ref().map(Expectation::fingerprint);
        let may_add_owner = own.owner.is_none() && self.status == RegistrationStatus::Adopted;
        let mut checks = vec![
            ("owner", own.owner != again.owner && !may_add_owner),
            ("kind", own.kind.is_some() && again.kind.is_some() && own.kind != again.kind),
        ];
        if matches!(self.status, RegistrationStatus::Registered { .. }) {
            let deadline = |given: Option<Deadline>| given.unwrap_or(self.rules(cx).deadline);
            let has_content = self.erasure.is_none();
            checks.extend([
                ("requestId", own.request_id != again.request_id),
                ("reference", has_content && own.reference != again.reference),
                ("metadata", has_content && !cx.lookup.equal(own.metadata, again.metadata).or_assume(false)),
                ("deadline", deadline(own.deadline) != deadline(again.deadline)),
                ("expect", has_content && expects_other),
            ]);
        } else {
            // A task that an earlier release has shrunk has lost these, and an adopted one never had them.
            checks.extend([
                ("requestId", own.request_id.is_some() && own.request_id != again.request_id),
                ("reference", own.reference.is_some() && own.reference != again.reference),
                ("expect", own.expect.is_some() && expects_other),
            ]);
        }
        checks.into_iter().filter(|(_, differs)| *differs).map(|(field, _)| field.into()).collect()
    }
}
