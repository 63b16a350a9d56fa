//! Counts what the runs have done and reached, so that a feature cannot drop out of the simulation unseen.

use std::collections::BTreeMap;
use std::fmt;

use super::case_model::Plot;

const FEATURES: [&str; 7] = [
    "a debit",
    "a pause",
    "a cancel that is too late",
    "a replay",
    "a task of format 1",
    "a rerun that settles",
    "a list that goes in a circle",
];
const ANSWERS: [&str; 17] = [
    "already_settled",
    "applied",
    "bad_signature",
    "batch",
    "conflict",
    "damaged",
    "duplicate",
    "forwarded",
    "ignored",
    "not_owner",
    "parked",
    "progress",
    "queried",
    "stale",
    "superseded",
    "task_changed",
    "unavailable",
];
pub const CHECKED_IN_FULL: &str = "tasks checked in full";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub tasks: u64,
    /// Duplicates and resends count too.
    pub callbacks: u64,
    pub notifications: u64,
    pub faults: u64,
    pub crashes: u64,
    pub days: u64,
    /// How often each feature, answer and kind of conflict was reached.
    pub reached: BTreeMap<String, u64>,
}

impl Counts {
    pub fn add(&mut self, more: Self) {
        self.tasks += more.tasks;
        self.callbacks += more.callbacks;
        self.notifications += more.notifications;
        self.faults += more.faults;
        self.crashes += more.crashes;
        self.days += more.days;
        more.reached.into_iter().for_each(|(name, count)| *self.reached.entry(name).or_default() += count);
    }

    /// What has to be reached, but was not. The kinds of conflict are the product's, so a new one is wanted at once.
    pub fn unreached(&self) -> Vec<String> {
        let plots = Plot::ALL.map(|plot| format!("feature: {plot:?}"));
        let features = FEATURES.map(|name| format!("feature: {name}"));
        let answers = ANSWERS.map(|name| format!("answer: {name}"));
        let kinds = <crate::domain::ConflictKind as crate::domain::Named>::ALL
            .iter()
            .map(|kind| format!("conflict: {kind}"));
        let wanted = plots
            .into_iter()
            .chain(features)
            .chain(answers)
            .chain(kinds)
            .chain([CHECKED_IN_FULL.into(), super::merchants::FEATURE.into()]);
        wanted.filter(|name| !self.reached.contains_key(name)).collect()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tasks, callbacks, notifications, faults, crashes, days, .. } = self;
        write!(
            f,
            "{tasks} tasks, {callbacks} callbacks, {notifications} notifications, {faults} faults, {crashes} crashes, {days} days"
        )
    }
}
