//! What is known of one case, and what may be told of it. Like [`super::model`], it uses nothing of the product.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use super::model::{Verdict, require};

/// The feature that a case is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plot {
    ForeignOwner,
    Forward,
    Contradiction,
    /// An operator confirms an outcome, and then everything tries to move it.
    Confirmation,
    Batch,
    Erasure,
    Discard,
    Hint,
    UnansweredHint,
    /// Its callback never comes.
    CatchUp,
    /// Its status word is one that only the newer config knows.
    Rerun,
    Overflow,
    SecondTask,
    /// A wish to cancel races with the task's success.
    Cancel,
}

pub struct Case {
    pub plot: Plot,
    pub began: Duration,
    pub story: Vec<(Duration, String)>,
    /// Its event in the provider's own list.
    pub listed: Option<Value>,
    /// Whether the provider answers queries about it.
    pub is_answered: bool,
    /// The state that the provider has for it.
    pub provider_state: &'static str,
    /// When its client was first offered its outcome.
    pub settled_at: Option<Duration>,
    /// When its erasure or its discard was answered.
    pub silenced_at: Option<Duration>,
    /// The ids and bodies of the notifications that its client has taken.
    taken: Vec<(String, Value)>,
    has_alert: bool,
}

impl Plot {
    pub const ALL: [Self; 14] = [
        Self::ForeignOwner,
        Self::Forward,
        Self::Contradiction,
        Self::Confirmation,
        Self::Batch,
        Self::Erasure,
        Self::Discard,
        Self::Hint,
        Self::UnansweredHint,
        Self::CatchUp,
        Self::Rerun,
        Self::Overflow,
        Self::SecondTask,
        Self::Cancel,
    ];

    /// The state that its client has to end on, if there is one.
    fn outcome(self) -> Option<&'static str> {
        match self {
            Self::ForeignOwner | Self::Batch | Self::Hint | Self::UnansweredHint => Some("failed"),
            Self::Confirmation | Self::CatchUp | Self::Rerun | Self::Overflow | Self::SecondTask => {
                Some("succeeded")
            }
            Self::Contradiction => Some("canceled"),
            Self::Forward | Self::Erasure | Self::Discard | Self::Cancel => None,
        }
    }
}

impl Case {
    pub fn new(plot: Plot, began: Duration) -> Self {
        Self {
            plot,
            began,
            story: Vec::new(),
            listed: None,
            is_answered: true,
            provider_state: if plot == Plot::Cancel { "running" } else { "failed" },
            settled_at: None,
            silenced_at: None,
            taken: Vec::new(),
            has_alert: false,
        }
    }

    /// The content that an erasure has to remove.
    pub fn secret(&self, number: usize) -> String {
        format!("secret of {number}.")
    }

    /// An application has been offered a notification about it.
    pub fn on_notification(
        &mut self,
        number: usize,
        client: &str,
        id: &str,
        body: Value,
        is_taken: bool,
    ) -> Verdict {
        require(client != "rival", "nobody hears of another owner's task")?;
        if self.silenced_at.is_some() {
            require(self.plot != Plot::Discard, "a discarded notification is not sent")?;
            require(!body.to_string().contains(&self.secret(number)), "no content outlives its erasure")?;
        }
        require(
            !body.to_string().contains("for the client alone"),
            "a request's answer is in no notification",
        )?;
        let is_false = body["data"]["state"] == "succeeded";
        require(
            !(is_false && self.plot == Plot::ForeignOwner),
            "a callback that names another owner settles nothing",
        )?;
        require(
            !(is_false && matches!(self.plot, Plot::Hint | Plot::UnansweredHint)),
            "only a query decides after a hint",
        )?;
        if client == "alerts" {
            self.has_alert = true;
        } else if is_taken {
            self.taken.push((id.into(), body));
        }
        Ok(())
    }

    /// All has drained.
    pub fn on_end(&self) -> Verdict {
        let ids: BTreeSet<_> = self.taken.iter().map(|(id, _)| id).collect();
        require(self.plot != Plot::Forward || ids.len() == 1, "each forwarded event is told once")?;
        require(self.plot != Plot::Contradiction || self.has_alert, "each conflict has its alert")?;
        let outcomes = self
            .taken
            .iter()
            .map(|(_, body)| body)
            .filter(|body| matches!(body["type"].as_str(), Some("task.settled" | "task.corrected")));
        let last = outcomes.max_by_key(|body| body["timestamp"].as_str());
        let has_providers_end = last.is_some_and(|body| body["data"]["state"] == self.provider_state);
        require(self.plot != Plot::Cancel || has_providers_end, "a task ends as the provider ended it")?;
        require(
            self.plot
                .outcome()
                .is_none_or(|outcome| last.is_some_and(|body| body["data"]["state"] == outcome)),
            "the application ends on the true outcome",
        )
    }
}
