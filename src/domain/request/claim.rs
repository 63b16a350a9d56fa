//! How a request gets its task: from an answer, a lookup, a callback or an operator.

use crate::domain::payload::Payload;
use std::time::Duration;

use super::model::{Claim, Request, StoredAnswer};
use crate::domain::callback::{About, Callback, Hint, RequestToken, TaskReport};
use crate::domain::conflict::{ConflictKind, DecisionStatus};
use crate::domain::context::Context;
use crate::domain::decision::{Choice, Decision, Resolution};
use crate::domain::fingerprint::{Hasher, sha256};
use crate::domain::ids::{ConflictId, TaskId};
use crate::domain::observation::Observation;
use crate::domain::refusal::Refusal;
use crate::domain::snapshot::RequestState;
use crate::domain::task::{Binding, Task};

/// How long whoever made a claim has to finish it, before a worker does.
pub(super) const CLAIM_WAIT: Duration = Duration::from_secs(2);

/// What comes of naming a task for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimed {
    /// The task has to be registered, and then [`Request::conclude_claim`] has to be called.
    Pending,
    /// There is nothing to do.
    Nothing,
    Mismatch(ConflictId),
}

impl Claim {
    fn new(task_id: &TaskId, resolution: Resolution, cx: &Context) -> Self {
        Self { task_id: task_id.clone(), due: cx.now + CLAIM_WAIT, resolution, observation: None }
    }
}

impl Request {
    /// A callback named this request. It binds nothing if it has the wrong owner, or if the request's kind
    /// cannot read it.
    pub fn claim_by_callback(&mut self, report: &TaskReport, cx: &Context) -> Claimed {
        let Ok(event) = &report.read_as(self.registration.kind.as_deref()).observation else {
            return Claimed::Nothing;
        };
        if !cx.policy.owner_case.admits(self.registration.owner.as_deref(), event.owner.as_deref()) {
            return Claimed::Nothing;
        }
        let event = Observation { at: cx.now, ..event.clone() };
        self.claim(&report.task_id, Some(&event), Resolution::auto("a callback named the task", cx.now), cx)
    }

    /// Whether the callback's token is this request's, and names a task that the request does not have yet.
    pub fn is_named_by_token(&self, callback: &Callback) -> bool {
        // Secrets are compared by digest, so that the time a comparison takes says nothing about them.
        let is_own = |token: RequestToken| {
            self.callback_secret.is_some_and(|own| sha256(&own) == sha256(&token.secret))
        };
        callback.request_token.is_some_and(is_own) && callback.task_id() != self.task_id.as_ref()
    }

    /// A callback came with this request's token. A signature seldom covers the URL, so someone who has the token
    /// could send another task's callback with it. The caller therefore passes no duplicate, and the kind has to match.
    pub fn claim_by_token(&mut self, callback: &Callback, cx: &Context) -> Claimed {
        let wanted = self.registration.kind.as_ref();
        let fits = |kind: &Option<String>| wanted.is_none() || kind.as_ref() == wanted;
        let is_own =
            cx.policy.owner_case.admits(self.registration.owner.as_deref(), callback.owner.as_deref());
        match &callback.about {
            _ if !self.is_named_by_token(callback) => Claimed::Nothing,
            About::Report(report) if report.readings().any(|reading| fits(&reading.kind)) => {
                self.claim_by_callback(report, cx)
            }
            About::Hint(Hint { task_id, kind }) if is_own && fits(kind) => {
                self.claim(task_id, None, Resolution::auto("a callback named the task", cx.now), cx)
            }
            _ => Claimed::Nothing,
        }
    }

    /// Whether `task`, which its client has registered under this request's id, ends the doubt about the request.
    pub fn is_answered_by(&self, task: &Task) -> bool {
        self.is_doubtful() && self.task_id.is_none() && task.can_bind(&self.registration)
    }

    pub fn claim_by_registration(&mut self, task_id: &TaskId, cx: &Context) -> Claimed {
        self.claim(task_id, None, Resolution::auto("the client registered the task", cx.now), cx)
    }

    pub fn claim_by_lookup(&mut self, task_id: &TaskId, cx: &Context) -> Claimed {
        self.claim(task_id, None, Resolution::auto("the lookup URL named the task", cx.now), cx)
    }

    /// The provider's answer named the task. A callback may have done so first, and the answer still counts.
    pub(super) fn claim_by_answer(
        &mut self,
        task_id: &TaskId,
        for_client: Option<Payload>,
        observation: Option<Box<Observation>>,
        cx: &Context,
    ) {
        let why = || Resolution::auto("the provider's answer named the task", cx.now);
        if matches!(self.claim(task_id, None, why(), cx), Claimed::Mismatch(_)) {
            return;
        }
        if let Some(fields) = for_client {
            self.answer = Some(StoredAnswer { fields, expires_at: cx.now + cx.policy.retention });
        }
        // The observation waits in the claim, so that it reaches the task even if this instance stops.
        if observation.is_some() {
            self.claim.get_or_insert_with(|| Claim::new(task_id, why(), cx)).observation = observation;
        }
    }

    /// Names the request's task. The first id wins.
    pub(super) fn claim(
        &mut self,
        task_id: &TaskId,
        event: Option<&Observation>,
        why: Resolution,
        cx: &Context,
    ) -> Claimed {
        match (&self.task_id, &self.claim) {
            (Some(known), _) if known == task_id => Claimed::Nothing,
            (_, Some(claim)) if claim.task_id == *task_id => Claimed::Pending,
            (None, None) if self.state != RequestState::Rejected => {
                self.claim = Some(Claim::new(task_id, why, cx));
                Claimed::Pending
            }
            _ => Claimed::Mismatch(self.raise_mismatch(task_id, event, cx)),
        }
    }

    /// Ends the claim on `task_id`. If the task was taken, this gives the conflict that it opens.
    pub fn conclude_claim(
        &mut self,
        task_id: &TaskId,
        binding: Binding,
        cx: &mut Context,
    ) -> Option<ConflictId> {
        let claim = self.claim.take_if(|claim| claim.task_id == *task_id)?;
        if self.state == RequestState::Accepted {
            return None;
        }
        if binding == Binding::Taken {
            self.answer = None;
            self.round.doubtful_since.get_or_insert(self.round.started);
            let conflict = self.raise_mismatch(task_id, None, cx);
            if self.state == RequestState::Submitting && self.round.due.is_none() {
                self.give_up("the provider named a task that is another client's or request's", cx);
            }
            return Some(conflict);
        }
        self.close_unknown(claim.resolution);
        self.task_id = Some(claim.task_id);
        self.params = None;
        self.error = None;
        self.round.last_failure = None;
        // The lease of an attempt whose answer is still wanted runs on, so that the wait for that answer has an end.
        if self.round.in_flight.is_none()
            || !self.submitting(cx).is_some_and(|submitting| submitting.keeps_answer)
        {
            self.round.due = None;
        }
        self.move_to(RequestState::Accepted, cx);
        None
    }

    /// Closes one of the request's conflicts. After a `bind`, the claim has yet to be concluded.
    pub(in crate::domain) fn resolve(
        &mut self,
        id: ConflictId,
        decision: &Decision,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        if self.conflicts.get(id)?.check(decision)? == DecisionStatus::Repeated {
            return Ok(());
        }
        let resolution = decision.resolution(cx.now);
        let busy = |what: &str| Err(Refusal::Invalid(format!("{what}; look at the request again shortly")));
        match (&decision.choice, &self.claim) {
            (Choice::Bind(task_id), Some(claim)) if claim.task_id == *task_id => {}
            (Choice::Bind(_) | Choice::Reject, Some(_)) => {
                return busy("the request is being bound to a task");
            }
            (Choice::Reject, None) if self.state == RequestState::Submitting => {
                return busy("it is being retried");
            }
            (Choice::Bind(task_id), None) => _ = self.claim(task_id, None, resolution, cx),
            (Choice::Reject, None) => {
                self.close_unknown(resolution);
                self.round.doubtful_since = None;
                self.give_up("an operator found that the task was not created", cx);
            }
            _ => {
                self.conflicts.close(id, resolution, None);
                self.review_at = self.review_at.max(cx.now + cx.policy.retention);
            }
        }
        Ok(())
    }

    fn raise_mismatch(&mut self, task_id: &TaskId, event: Option<&Observation>, cx: &Context) -> ConflictId {
        let cause = Hasher::default().text(task_id).fingerprint();
        let conflict = self.conflicts.raise(ConflictKind::RequestMismatch, cause, event, cx.now);
        conflict.other_task.get_or_insert_with(|| task_id.clone());
        conflict.id
    }

    fn close_unknown(&mut self, resolution: Resolution) {
        let unknown = self.conflicts.open().find(|conflict| conflict.kind == ConflictKind::UnknownRequest);
        if let Some(id) = unknown.map(|conflict| conflict.id) {
            self.conflicts.close(id, resolution, None);
        }
    }
}
