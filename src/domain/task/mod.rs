//! A task, with everything that is known about it.
//!
//! Its methods are split by who acts: [`observe`] for callbacks and queries, [`register`] for its
//! client, [`resolve`] for operators, [`poll`] for the poller and [`timers`] for the clock.

mod history;
mod observe;
mod poll;
mod register;
mod resolve;
mod timers;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use history::{History, HistoryEntry};
pub use observe::{Heard, Receipt};
pub use poll::QueryTicket;
pub use register::Registration;

use super::policy::Rules;
use super::rules::{Verdict, judge};
use super::{
    ConflictKind, Conflicts, Context, Deadline, Notice, Observation, Payload, Print, Scope, State, Step,
    Time, Topic, Via, conflict::Resolution,
};

/// Event identities kept in the task. Further ones are stored as marks beside it.
pub const MAX_SEEN: usize = 16;
/// Observations held for an unregistered task, in one scope. Further ones are counted in an `overflow` conflict.
pub const MAX_PARKED: usize = 16;
/// How long `task.settled` waits for a query to bring the result.
const RESULT_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub source: String,
    pub id: String,
    pub kind: Option<String>,
    /// `None` until the task is registered or adopted.
    pub holder: Option<Holder>,
    pub running: bool,
    /// The source's word for the open state.
    pub word: Option<String>,
    pub settlement: Option<Settlement>,
    pub watch: Watch,
    pub seen: Vec<Print>,
    pub parked: Vec<Parked>,
    pub conflicts: Conflicts,
    pub history: History,
    pub created_at: Time,
    /// When `retention` ends; `None` once the task has shrunk.
    pub shrink_at: Option<Time>,
    /// When `remember` ends.
    pub forget_at: Time,
}

/// The client of a task, and what it said about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub client: String,
    pub owner: Option<String>,
    pub request_id: Option<String>,
    pub metadata: Option<Payload>,
    /// The deadline that the client asked for, if it did.
    pub deadline: Option<Deadline>,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Adopted,
    Registered,
    /// The details of the registration have expired.
    Shrunk,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settlement {
    pub outcome: Observation,
    pub revision: u32,
    /// `task.settled` is held back until then, while a query fetches the result.
    pub announce_by: Option<Time>,
    /// The result has expired, and must not be filled in again.
    pub expired: bool,
    /// The notification that relies on this copy of the result.
    pub lent_to: Option<Print>,
}

/// How a task is being followed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub deadline: Option<Time>,
    /// The deadline has passed, and waits for a last query.
    pub overdue: bool,
    pub unknown: bool,
    /// How often the task has become `unknown`.
    pub lapses: u32,
    pub polled: bool,
    /// The next query, or the end of the lease on the current one.
    pub query_at: Option<Time>,
    pub querying: bool,
    /// Queries so far. The count also names the current lease.
    pub queries: u32,
    /// Queries since the gaps last began to grow.
    pub streak: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parked {
    pub observation: Observation,
    pub scope: Scope,
    /// When it opens an `unknown_task` conflict, unless it has, or is not the suggested outcome.
    pub flag_at: Option<Time>,
}

impl Task {
    pub fn new(source: &str, id: &str, now: Time) -> Self {
        Self { source: source.into(), id: id.into(), created_at: now, ..Self::default() }
    }

    pub fn outcome(&self) -> Option<&Observation> {
        self.settlement.as_ref().map(|settlement| &settlement.outcome)
    }

    pub fn state(&self) -> State {
        match self.outcome() {
            Some(outcome) => outcome.state,
            None if self.watch.unknown => State::Unknown,
            None if self.running => State::Running,
            None => State::Pending,
        }
    }

    pub fn revision(&self) -> u32 {
        self.settlement.as_ref().map_or(0, |settlement| settlement.revision)
    }

    /// An event that was parked settles its task only at the registration.
    pub fn settled_at(&self) -> Option<Time> {
        self.outcome().map(|outcome| outcome.at.max(self.created_at))
    }

    pub fn client(&self) -> Option<&str> {
        self.holder.as_ref().map(|holder| holder.client.as_str())
    }

    /// Nothing has happened to it yet, so there is nothing to store.
    pub fn is_blank(&self) -> bool {
        self.holder.is_none() && self.shrink_at.is_none()
    }

    /// The outcome comes first, so that it is the last to be shelved.
    pub fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        let outcome = self.settlement.iter_mut().flat_map(|settlement| settlement.outcome.payloads());
        let metadata = self.holder.iter_mut().flat_map(|holder| &mut holder.metadata);
        let parked = self.parked.iter_mut().flat_map(|parked| parked.observation.payloads());
        outcome.chain(metadata).chain(parked).chain(self.conflicts.payloads())
    }

    fn rules<'a>(&self, cx: &Context<'a>) -> &'a Rules {
        cx.policy.rules(self.kind.as_deref())
    }

    /// Notes a change, from which expiry counts.
    fn touch(&mut self, cx: &Context) {
        self.shrink_at = Some(cx.now + cx.policy.retention);
        self.forget_at = cx.now + cx.policy.remember;
    }

    /// Makes `outcome` the task's outcome. Nothing else settles or corrects a task.
    fn settle(&mut self, outcome: Observation, cx: &mut Context) -> Step<()> {
        self.announce_held(cx);
        let revision = self.revision().saturating_add(1);
        let fetch = revision == 1
            && outcome.via == Via::Callback
            && outcome.result.is_none()
            && self.rules(cx).polling.is_some_and(|polling| polling.fetch_result);
        let announce_by = fetch.then(|| cx.now + RESULT_WAIT);
        self.settlement = Some(Settlement { outcome, revision, announce_by, expired: false, lent_to: None });
        self.word = None;
        self.stop_watching("the task settled", cx);
        self.close_answered_mismatches(cx)?;
        if fetch {
            self.query_now(cx);
        } else {
            self.announce(if revision == 1 { Topic::TaskSettled } else { Topic::TaskCorrected }, cx);
        }
        Ok(())
    }

    fn close_answered_mismatches(&mut self, cx: &Context) -> Step<()> {
        let mut answered = Vec::new();
        for conflict in self.conflicts.open().filter(|conflict| conflict.kind.is_mismatch()) {
            if let Some(incoming) = &conflict.incoming
                && let Verdict::Agree | Verdict::Stale =
                    judge(self.outcome(), incoming, self.rules(cx), cx.shelf)?
            {
                answered.push(conflict.id);
            }
        }
        for id in answered {
            self.close(id, Resolution::auto("a later change answered it", cx.now));
        }
        Ok(())
    }

    fn close(&mut self, id: Print, resolution: Resolution) {
        self.conflicts.close(id, resolution, self.settlement.as_ref().map(|settlement| &settlement.outcome));
    }

    fn stop_watching(&mut self, why: &str, cx: &Context) {
        self.watch.deadline = None;
        self.watch.overdue = false;
        self.watch.polled = false;
        self.conflicts.close_answered(ConflictKind::Deadline, why, cx.now);
        self.drop_needless_query();
    }

    /// Sends the `task.settled` that was waiting for a result, if there is one.
    fn announce_held(&mut self, cx: &mut Context) {
        if self.settlement.as_mut().and_then(|settlement| settlement.announce_by.take()).is_some() {
            self.announce(Topic::TaskSettled, cx);
            self.drop_needless_query();
        }
    }

    fn announce(&mut self, topic: Topic, cx: &mut Context) {
        let history = std::mem::take(&mut self.history);
        cx.notices.push(Notice::Task(topic, Box::new(self.clone())));
        self.history = history;
    }
}

#[cfg(test)]
mod tests;
