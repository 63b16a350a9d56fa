//! What a mutation is given besides its record.

use super::callback::{Arrival, Reading};
use super::expectation::Expectation;
use super::expectation::Unmet;
use super::fingerprint::Fingerprint;
use super::ids::NotificationId;
use super::ids::TaskId;
use super::message::DomainEvent;
use super::payload::Payload;
use super::policy::{Policy, Recipients};
use super::time::Time;
use super::trace::TraceContext;
use crate::json::Pointer;

pub struct Context<'a> {
    pub now: Time,
    /// A random number in `0..1`.
    pub jitter: f64,
    /// The settings of the record's source.
    pub policy: &'a Policy,
    pub recipients: &'a Recipients,
    pub lookup: &'a dyn Lookup,
    /// What has happened in this mutation. The record turns each into a notification.
    pub events: Vec<DomainEvent>,
    /// Event identities that the caller has to store beside the record, for [`Lookup::has_seen`].
    pub newly_seen: Vec<Fingerprint>,
    /// The span of the work that this mutation is a part of, if spans are exported.
    pub span: Option<Box<TraceContext>>,
}

/// Answers the questions that a record cannot answer from its own fields. It never waits for the store.
///
/// A mutation that was told [`Fact::NotLoaded`], or a wrong "no" about a key, is never committed. The caller
/// loads what was asked about, and runs the mutation again.
pub trait Lookup {
    /// Whether two results disagree at any of the `compare` pointers.
    fn differ(&self, a: Payload, b: Payload, compare: &[Pointer]) -> Fact<bool>;

    /// Whether two payloads are the same JSON value. A missing one counts as `null`.
    fn equal(&self, a: Option<Payload>, b: Option<Payload>) -> Fact<bool>;

    /// Where a result fails an expectation.
    fn unmet(&self, expectation: &Expectation, result: Payload) -> Fact<Unmet>;

    /// How a parked callback reads for a task of `kind`, if it can still be read at all.
    fn read_as(&self, arrival: &Arrival, kind: Option<&str>) -> Fact<Option<Reading>>;

    /// Whether a task of the record's source has been erased. The task has to lie in the record's partition.
    fn is_erased(&self, task_id: &TaskId) -> bool;

    /// Whether an event identity is stored under a key of its own.
    fn has_seen(&self, identity: Fingerprint) -> bool;

    /// Whether a notification of this id is stored under a key of its own.
    fn has_notification(&self, id: NotificationId) -> bool;
}

/// Something that only the bytes of a payload can tell.
pub enum Fact<T> {
    Known(T),
    NotLoaded,
}

impl<T> Fact<T> {
    /// An assumption is never stored. It only decides which further facts this run of the mutation asks for.
    pub fn or_assume(self, assumption: T) -> T {
        if let Self::Known(fact) = self { fact } else { assumption }
    }
}

impl Context<'_> {
    pub(super) fn emit(&mut self, event: DomainEvent) {
        self.events.push(event);
    }
}
