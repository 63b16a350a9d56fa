//! A callback about a task whose kind may not be known yet.
//!
//! Kinds can differ in their words, fields and `compare`, so one body can say several things. Until a
//! registration names the kind, each is parked as an event of its own, and the others are then dropped.

use std::iter::once;

use serde::{Deserialize, Serialize};

use super::{Hasher, Observation, Print, Stray};

/// A body, as each kind that it fits reads it.
#[derive(Clone, Debug)]
pub struct Callback {
    /// By the kind that the body suggests.
    pub suggested: Interpretation,
    pub others: Vec<Interpretation>,
}

#[derive(Clone, Debug)]
pub struct Interpretation {
    pub kind: Option<String>,
    pub request_id: Option<String>,
    /// If the kind cannot read the body, what is kept of it instead.
    pub said: Result<Observation, Box<Stray>>,
}

/// What a task is told of a callback.
pub struct Statement<'a> {
    pub kind: Option<&'a str>,
    pub observation: &'a Observation,
    pub scope: Scope,
}

/// The kinds of task that a parked statement is meant for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    /// The suggested reading, which also serves kinds that the body doesn't fit.
    AllBut(Vec<String>),
    Only(String),
    /// This kind cannot read the body, so the suggested reading stands in as evidence.
    Unreadable(String),
}

impl Callback {
    pub fn read_as(&self, kind: Option<&str>) -> &Interpretation {
        self.others.iter().find(|other| other.kind.as_deref() == kind).unwrap_or(&self.suggested)
    }

    pub fn request_id(&self) -> Option<&str> {
        once(&self.suggested).chain(&self.others).find_map(|read| read.request_id.as_deref())
    }

    /// What is kept of it, if no kind can read it.
    pub fn unread(&self) -> Option<&Stray> {
        let stray = self.suggested.said.as_ref().err()?;
        self.others.iter().all(|other| other.said.is_err()).then_some(stray)
    }

    /// What it says to a task of `kind`.
    pub fn statement(&self, kind: Option<&str>) -> Result<Statement<'_>, &Stray> {
        let Interpretation { kind, said, .. } = self.read_as(kind);
        let scope = Scope::AllBut(self.others.iter().filter_map(|other| other.kind.clone()).collect());
        Ok(Statement { kind: kind.as_deref(), observation: said.as_ref().map_err(Box::as_ref)?, scope })
    }

    /// What it says to the kinds that it doesn't suggest.
    pub fn alternatives(&self) -> impl Iterator<Item = Statement<'_>> {
        self.others.iter().filter_map(|Interpretation { kind, said, .. }| {
            let (observation, scope) = match said {
                Ok(observation) => (observation, Scope::Only(kind.clone()?)),
                Err(_) => (self.suggested.said.as_ref().ok()?, Scope::Unreadable(kind.clone()?)),
            };
            Some(Statement { kind: kind.as_deref(), observation, scope })
        })
    }
}

impl Statement<'_> {
    /// What makes an event the same event, within its task. One that was not read is not used up.
    pub fn identity(&self) -> Option<Print> {
        let Observation { event_id, owner, content, .. } = self.observation;
        let id = event_id.as_ref().filter(|_| !matches!(self.scope, Scope::Unreadable(_)))?;
        let identity = Hasher::default().part(id).optional(owner.as_ref()).part(content.0);
        Some(identity.optional(self.kind).print())
    }
}

impl Scope {
    pub fn covers(&self, kind: Option<&str>) -> bool {
        let is_it = |name: &String| Some(name.as_str()) == kind;
        match self {
            Self::AllBut(others) => !others.iter().any(is_it),
            Self::Only(name) | Self::Unreadable(name) => is_it(name),
        }
    }
}
