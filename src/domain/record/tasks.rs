//! What clients and the poller do with a task or a request.

use super::model::{Record, Subject};
use crate::domain::context::Context;
use crate::domain::ids::ClientName;
use crate::domain::observation::{Observation, Timing};
use crate::domain::refusal::Refusal;
use crate::domain::registration::Registration;
use crate::domain::request::{ProviderCalls, Request};
use crate::domain::task::{Applied, Binding, CancelAnswer, CancelLease, Created, QueryLease, Task};

impl Record {
    pub fn register(&mut self, registration: &Registration, cx: &mut Context) -> Result<Created, Refusal> {
        self.with_task(cx.now, |task| task.register(registration, cx))
    }

    /// Registers the task that a request led to. Its id may tell the kind that the request left open.
    pub fn bind(&mut self, registration: &Registration, cx: &mut Context) -> Binding {
        let kind = cx.policy.kind_of(registration.kind.as_deref(), self.task_id.as_deref());
        let registration =
            Registration { kind: kind.unwrap_or_else(|_| registration.kind.clone()), ..registration.clone() };
        self.with_task(cx.now, |task| task.bind(&registration, cx))
    }

    /// Applies what the answer to a submission said of the task that [`Record::bind`] has just registered.
    pub fn observe_submission(&mut self, observation: &Observation, cx: &mut Context) {
        // Whatever else is known of the task is newer, so an open state could only be out of date.
        let is_news = |task: &&mut Task| observation.state.is_terminal() || task.history.entries.is_empty();
        if let Some(task) = self.task_mut().filter(is_news) {
            let timing = Timing { is_of_submission: true, ..Timing::default() };
            task.observe(Observation { at: cx.now, timing, ..observation.clone() }, cx);
        }
    }

    /// `client` is `None` for an operator.
    pub fn request_cancel(
        &mut self,
        client: Option<&ClientName>,
        by: &str,
        cx: &Context,
    ) -> Result<(), Refusal> {
        self.visible_task(client)?;
        self.with_task(cx.now, |task| task.request_cancel(by, cx))
    }

    pub fn begin_cancel(&mut self, cx: &Context) -> Option<CancelLease> {
        self.task_mut()?.begin_cancel(cx)
    }

    pub fn end_cancel(&mut self, lease: CancelLease, answer: CancelAnswer, cx: &Context) {
        if let Some(task) = self.task_mut() {
            task.end_cancel(lease, answer, cx);
        }
    }

    pub fn untrack(&mut self, client: &ClientName, cx: &Context) -> Result<(), Refusal> {
        if self.visible_task(Some(client))?.settlement.is_none() && !cx.policy.takes_callbacks {
            return Err(Refusal::InUse(
                "this source has no callbacks, so nothing could settle the task without its queries",
            ));
        }
        self.with_task(cx.now, |task| task.untrack(cx));
        Ok(())
    }

    /// Applies what a client found with a query of its own.
    pub fn report(
        &mut self,
        client: &ClientName,
        observation: &Observation,
        cx: &mut Context,
    ) -> Result<Applied, Refusal> {
        self.visible_task(Some(client))?;
        let observation =
            Observation { reported_by: Some(client.clone()), ..observation.clone() }.received_at(cx.now);
        Ok(self.with_task(cx.now, |task| task.observe(observation, cx)))
    }

    pub fn begin_query(&mut self, cx: &Context) -> Option<QueryLease> {
        self.task_mut()?.begin_query(cx)
    }

    pub fn end_query(
        &mut self,
        lease: QueryLease,
        answer: Option<Observation>,
        cx: &mut Context,
    ) -> Option<Applied> {
        self.task_mut()
            .filter(|task| task.client().is_some() || task.hint.is_some())?
            .end_query(lease, answer, cx)
    }

    /// Another task's event has named this record's task.
    pub fn query_if_open(&mut self, cx: &Context) {
        if let Some(task) = self.task_mut() {
            task.query_if_open(cx);
        }
    }

    pub fn bring_query_forward(&mut self, cx: &Context) {
        if let Some(task) = self.task_mut() {
            task.bring_query_forward(cx);
        }
    }

    pub fn run_deadlines(&mut self, cx: &mut Context) {
        if let Some(task) = self.task_mut() {
            task.run_deadlines(cx);
        }
    }

    /// Stores a request, or checks that it repeats the stored one. A new one is refused while the provider fails.
    pub fn submit(&mut self, request: Request, calls: ProviderCalls) -> Result<Created, Refusal> {
        match self.request() {
            Some(stored) => stored
                .check_repeat(&request.registration.client, &request.fingerprint)
                .map(|()| Created::Before),
            None if calls == ProviderCalls::Blocked => Err(Refusal::ProviderUnavailable),
            None => {
                self.subject = Some(Subject::Request(request.into()));
                Ok(Created::Now)
            }
        }
    }

    /// The request, for its own entry points.
    pub fn request_mut(&mut self) -> Result<&mut Request, Refusal> {
        match &mut self.subject {
            Some(Subject::Request(request)) => Ok(request),
            _ => Err(Refusal::NotFound("request")),
        }
    }
}
