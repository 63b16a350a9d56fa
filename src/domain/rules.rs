//! The table that judges an observation of a registered task, whichever way it arrived.

use super::conflict::ConflictKind;
use super::context::Lookup;
use super::observation::{Observation, Outcome, Via};
use super::order::{Order, order};
use super::policy::Rules;
use super::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// An open state, for an open task.
    Progress,
    /// A terminal state, for an open task.
    Settle,
    /// A state that the task has already left behind.
    Stale,
    /// A query may have read a state that the task has left behind. One that begins at this time can tell.
    AskAgain(Time),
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
            Self::Stale | Self::AskAgain(_) => Outcome::Stale,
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
    match settled {
        None if incoming.state.is_terminal() => Verdict::Settle,
        None => Verdict::Progress,
        Some(settled) if agree(settled, incoming, rules, lookup) => Verdict::Agree,
        Some(_) if !incoming.state.is_terminal() => Verdict::Stale,
        Some(settled) if settled.state == incoming.state => Verdict::Contradict(ConflictKind::ResultMismatch),
        Some(settled) => judge_other_state(settled, incoming, rules),
    }
}

/// Judges two different terminal states. Evidence gives their order, and without any, `allow` has to.
pub fn judge_other_state(settled: &Observation, incoming: &Observation, rules: &Rules) -> Verdict {
    let leads = |from: &Observation, to: &Observation| {
        settled.via != Via::Operator && rules.allow.lead(from.state, to.state)
    };
    let (forward, backward) = (leads(settled, incoming), leads(incoming, settled));
    match order(settled, incoming, rules.lag) {
        _ if incoming.timing.is_of_submission => Verdict::Stale,
        Order::Later if forward => Verdict::Supersede,
        Order::Earlier if backward => Verdict::Stale,
        Order::Unknown if backward && incoming.is_query_answer() => {
            Verdict::AskAgain(settled.readable_from(rules.lag))
        }
        Order::Unknown if forward && !backward => Verdict::Supersede,
        Order::Unknown if backward && !forward => Verdict::Stale,
        _ => Verdict::Contradict(ConflictKind::StateMismatch),
    }
}

/// Judges a failure or a cancellation of an open task, whose `success` has not passed its expectation.
/// It settles the task unless it came before that success.
pub fn judge_after_success(success: &Observation, incoming: &Observation, rules: &Rules) -> Verdict {
    match judge_other_state(success, incoming, rules) {
        verdict @ (Verdict::Stale | Verdict::AskAgain(_)) => verdict,
        _ if order(success, incoming, rules.lag) == Order::Earlier => Verdict::Stale,
        _ => Verdict::Settle,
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
