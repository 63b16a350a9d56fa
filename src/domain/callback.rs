//! A callback about a task whose kind may not be known yet.

use std::iter::once;

use serde::{Deserialize, Serialize};

use super::{Observation, Payload, Print};

/// Kinds can differ in their words, fields and `compare`, so one body can say several things.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Callback {
    /// As the kind that the body suggests reads it.
    pub observation: Observation,
    /// As other kinds read it, where that differs.
    variants: Vec<(String, Observation)>,
}

impl From<Observation> for Callback {
    fn from(observation: Observation) -> Self {
        Self { observation, variants: Vec::new() }
    }
}

impl Callback {
    pub fn add(&mut self, kind: &str, observation: Observation) {
        if observation != self.observation {
            self.variants.push((kind.into(), observation));
        }
    }

    /// What it says to a task of `kind`.
    pub fn read_as(&self, kind: Option<&str>) -> &Observation {
        let variant = self.variants.iter().find(|(name, _)| Some(name.as_str()) == kind);
        variant.map_or(&self.observation, |(_, observation)| observation)
    }

    pub fn may_settle(&self) -> bool {
        self.readings().any(|observation| observation.state.is_terminal())
    }

    /// Equal for two callbacks that say the same to every kind.
    pub fn contents(&self) -> Vec<Print> {
        self.readings().map(|observation| observation.content).collect()
    }

    pub fn readings_mut(&mut self) -> impl Iterator<Item = &mut Observation> {
        once(&mut self.observation).chain(self.variants.iter_mut().map(|(_, observation)| observation))
    }

    pub fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        self.readings_mut().flat_map(Observation::payloads)
    }

    fn readings(&self) -> impl Iterator<Item = &Observation> {
        once(&self.observation).chain(self.variants.iter().map(|(_, observation)| observation))
    }
}
