//! A bench for the domain's tests: one record, a policy and a clock.

use std::time::Duration;

use super::Choice;
use super::*;

pub const SECOND: Duration = Duration::from_secs(1);

struct NothingShelved;

impl Shelf for NothingShelved {
    fn fetch(&self, _: Print) -> Step<Json> {
        Err(Halt::Unloaded)
    }
}

pub struct Bench<R> {
    pub record: R,
    pub policy: Policy,
    pub now: Time,
    /// Each notification to the client so far, as its type, state and revision.
    pub told: Vec<String>,
    pub alerts: usize,
}

impl<R: Clone> Bench<R> {
    pub fn of(record: R, policy: Policy) -> Self {
        Self { record, policy, now: Time::default(), told: Vec::new(), alerts: 0 }
    }

    /// Like the engine, keeps nothing of a step that halts.
    pub fn step<T>(&mut self, step: impl FnOnce(&mut R, &mut Context) -> Step<T>) -> Step<T> {
        let mut cx = Context {
            now: self.now,
            jitter: 0.0,
            policy: &self.policy,
            shelf: &NothingShelved,
            notices: Vec::new(),
        };
        let mut record = self.record.clone();
        let done = step(&mut record, &mut cx)?;
        self.record = record;
        for notice in cx.notices {
            match notice {
                Notice::Task(topic, task) => {
                    self.told.push(format!("{topic} {} {}", task.state(), task.revision()))
                }
                Notice::Request(topic, request) => self.told.push(format!("{topic} {}", request.revision)),
                Notice::Conflict(_) => self.alerts += 1,
            }
        }
        Ok(done)
    }

    pub fn with<T>(&mut self, change: impl FnOnce(&mut R, &mut Context) -> T) -> T {
        self.step(|record, cx| Ok(change(record, cx))).unwrap()
    }
}

/// From `STATE` or `STATE RESULT`.
pub fn observation(via: Via, text: &str, policy: &Policy) -> Observation {
    let (state, result) = text.split_once(' ').map_or((text, None), |(state, result)| (state, Some(result)));
    let result = result.map(|result| Json::parse(result).unwrap());
    Observation {
        word: Some(state.into()),
        ..Observation::new(via, State::from_name(state).unwrap(), result, None, &policy.rules.compare)
    }
}

/// A callback that is read in one way.
pub fn callback(kind: Option<&str>, observation: Observation) -> Callback {
    let suggested = Interpretation { kind: kind.map(String::from), request_id: None, said: Ok(observation) };
    Callback { suggested, others: Vec::new() }
}

pub fn decision(choice: Choice) -> Decision {
    Decision { choice, by: "ops".into(), note: None, revision: None }
}

pub fn open_kinds(conflicts: &Conflicts) -> Vec<&'static str> {
    conflicts.open().map(|conflict| conflict.kind.name()).collect()
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(20_261_225);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
