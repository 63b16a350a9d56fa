//! The table that judges an observation of a registered task, whichever way it arrived.

use super::conflict::ConflictKind;
use super::context::Lookup;
use super::observation::{Observation, Outcome, Via};
use super::policy::Rules;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// An open state, for an open task.
    Progress,
    /// A terminal state, for an open task.
    Settle,
    /// A state that the task has already left behind.
    Stale,
    /// The task's own terminal state, with an agreeing result.
    Agree,
    /// Another terminal state, to which the source may legitimately move.
    Supersede,
    Contradict(ConflictKind),
}

impl Verdict {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Progress => Outcome::Progress,
            Self::Settle => Outcome::Applied,
            Self::Stale => Outcome::Stale,
            Self::Agree => Outcome::AlreadySettled,
            Self::Supersede => Outcome::Superseded,
            Self::Contradict(_) => Outcome::Conflict,
        }
    }
}

/// `settled` is the task's outcome, if it has one.
pub fn judge(
    settled: Option<&Observation>,
    incoming: &Observation,
    rules: &Rules,
    lookup: &dyn Lookup,
) -> Verdict {
    let Some(settled) = settled else {
        return if incoming.state.is_terminal() { Verdict::Settle } else { Verdict::Progress };
    };
    let may_move = |from: &Observation, to: &Observation| {
        settled.via != Via::Operator && rules.allow.lead(from.state, to.state)
    };
    if agree(settled, incoming, rules, lookup) {
        Verdict::Agree
    } else if !incoming.state.is_terminal() || may_move(incoming, settled) {
        Verdict::Stale
    } else if may_move(settled, incoming) {
        Verdict::Supersede
    } else {
        Verdict::Contradict(mismatch(settled, incoming))
    }
}

/// The kind of conflict between two outcomes that don't agree.
pub fn mismatch(a: &Observation, b: &Observation) -> ConflictKind {
    if a.state == b.state { ConflictKind::ResultMismatch } else { ConflictKind::StateMismatch }
}

/// Two observations agree if they have the same state, and results that do not differ. A missing result
/// agrees with any other.
pub fn agree(a: &Observation, b: &Observation, rules: &Rules, lookup: &dyn Lookup) -> bool {
    // Results that are not loaded yet are assumed to differ, so that this run asks for every further comparison
    // that a contradiction needs.
    let differ = |(a, b)| lookup.differ(a, b, &rules.compare).or_assume(true);
    // Equal fingerprints spare a look at the results, however large they are.
    a.state == b.state && (a.content == b.content || !a.result.zip(b.result).is_some_and(differ))
}
