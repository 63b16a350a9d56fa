//! What an operator asks for, and the decision that it amounts to.

use super::fingerprint::{Fingerprint, Hasher};
use super::ids::{MAX_ID, TaskId};
use super::named::{Named, named};
use super::observation::{Observation, State, Via};
use super::payload::Blob;
use super::policy::{ClientGrant, Deadline};
use super::refusal::Refusal;
use super::registration::check_length;
use super::time::Time;
use crate::json::{Document, Json, Pointer};

named! {
    /// How a conflict is closed. `auto` is settlehook's own, for a conflict that closed by itself.
    pub enum Action {
        Keep = "keep",
        Accept = "accept",
        Set = "set",
        Extend = "extend",
        Adopt = "adopt",
        Replay = "replay",
        Bind = "bind",
        Reject = "reject",
        Auto = "auto",
    }
}

/// An operator's action as it was sent, with the values that it may need.
#[derive(Clone)]
pub struct ResolveCommand {
    pub action: Action,
    pub by: String,
    pub note: Option<String>,
    pub seen: Seen,
    /// Whether a `set` without a `result` keeps the task's, even under another state.
    pub keeps_result: bool,
    /// The same for the error. Only the console asks for this, if the error is too large to edit.
    pub keeps_error: bool,
    pub state: Option<State>,
    pub result: Option<Json>,
    pub error: Option<Json>,
    pub deadline: Option<Deadline>,
    pub client: Option<String>,
    pub task_id: Option<String>,
}

/// A [`ResolveCommand`] whose values fit its action.
#[derive(Clone, Debug)]
pub struct Decision {
    pub choice: Choice,
    pub by: String,
    pub note: Option<String>,
    pub seen: Seen,
}

/// What an operator was looking at. A decision is refused if any part that is given has changed since.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seen {
    pub revision: Option<u32>,
    pub etag: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Choice {
    Keep,
    Accept,
    Set(Box<StatedOutcome>),
    Extend(Deadline),
    Adopt(ClientGrant),
    Replay,
    Bind(TaskId),
    Reject,
}

/// An outcome that an operator states.
#[derive(Clone, Debug)]
pub struct StatedOutcome {
    pub observation: Observation,
    /// The result and the error, which have to be stored with the decision.
    pub blobs: Vec<Blob>,
    fingerprints: [Fingerprint; 2],
    /// Whether the operator gave a result and an error. A `null` counts as given.
    is_given: [bool; 2],
    keeps_result: bool,
    keeps_error: bool,
}

/// How a conflict was closed.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolution {
    pub action: Action,
    pub by: String,
    pub note: Option<String>,
    pub at: Time,
    /// A hash of the action and its values, by which a repeat of the same decision is known.
    pub fingerprint: Fingerprint,
    /// The contents that were ruled against. A resend of one opens no new conflict.
    pub ruled_out: Vec<Fingerprint>,
}

impl ResolveCommand {
    pub fn new(action: Action, by: String) -> Self {
        Self {
            action,
            by,
            note: None,
            seen: Seen::default(),
            keeps_result: false,
            keeps_error: false,
            state: None,
            result: None,
            error: None,
            deadline: None,
            client: None,
            task_id: None,
        }
    }

    /// Checks that the values fit the action. `compare` is that of the task's kind, and `find_client`
    /// finds a client that may use its source.
    pub fn validate(
        self,
        compare: &[Pointer],
        find_client: impl Fn(&str) -> Option<ClientGrant>,
    ) -> Result<Decision, Refusal> {
        let Self {
            action,
            by,
            note,
            seen,
            keeps_result,
            keeps_error,
            state,
            result,
            error,
            deadline,
            client,
            task_id,
        } = self;
        check_note(note.as_deref())?;
        let has_value = |json: &Option<Json>| json.as_ref().is_some_and(|json| json.text() != "null");
        let has_outcome = state.is_some() || has_value(&result) || has_value(&error);
        let values = [
            ("`state`, `result` and `error` are", has_outcome, Action::Set),
            ("`keepResult` is", keeps_result, Action::Set),
            ("`deadline` is", deadline.is_some(), Action::Extend),
            ("`client` is", client.is_some(), Action::Adopt),
            ("`taskId` is", task_id.is_some(), Action::Bind),
        ];
        if let Some((name, _, meant)) = values.iter().find(|(_, given, meant)| *given && *meant != action) {
            return Err(Refusal::Invalid(format!(
                "{name} only for `{meant}`, and `{action}` would ignore that"
            )));
        }
        let needs = |what| Refusal::Invalid(format!("`{action}` needs {what}"));
        let choice = match action {
            Action::Keep => Choice::Keep,
            Action::Accept => Choice::Accept,
            Action::Replay => Choice::Replay,
            Action::Reject => Choice::Reject,
            Action::Set => {
                let state = state.ok_or_else(|| needs("a `state`"))?;
                if keeps_result && result.is_some() {
                    return Err(Refusal::invalid("give either `result` or `keepResult`"));
                }
                Choice::Set(
                    StatedOutcome {
                        keeps_result,
                        keeps_error,
                        ..StatedOutcome::new(state, result, error, compare)?
                    }
                    .into(),
                )
            }
            Action::Extend => Choice::Extend(deadline.ok_or_else(|| needs("a `deadline`"))?),
            Action::Bind => {
                check_length("taskId", task_id.as_deref())?;
                Choice::Bind(task_id.ok_or_else(|| needs("a `taskId`"))?.into())
            }
            Action::Adopt => {
                let grant = client.and_then(|name| find_client(&name));
                Choice::Adopt(grant.ok_or_else(|| needs("a `client` that may use the source"))?)
            }
            Action::Auto => return Err(Refusal::invalid("`auto` is not an operator's action")),
        };
        Ok(Decision { choice, by, note, seen })
    }
}

pub fn check_note(note: Option<&str>) -> Result<(), Refusal> {
    match note {
        Some(note) if note.len() > MAX_ID => {
            Err(Refusal::Invalid(format!("`note` must be at most {MAX_ID} bytes long")))
        }
        _ => Ok(()),
    }
}

impl StatedOutcome {
    pub fn new(
        state: State,
        result: Option<Json>,
        error: Option<Json>,
        compare: &[Pointer],
    ) -> Result<Self, Refusal> {
        if !state.is_terminal() {
            return Err(Refusal::invalid("`state` must be succeeded, failed or canceled"));
        }
        let is_given = [result.is_some(), error.is_some()];
        let texts = [result.as_ref(), error.as_ref()].map(|json| json.filter(|json| json.text() != "null"));
        let documents = texts.map(|json| json.map(Json::document));
        let blobs = texts.map(|json| json.map(|json| Blob::new(json.text().to_owned())));
        let values = documents.each_ref().map(|document| document.as_ref().map(Document::root));
        let [result, error] = [0, 1].map(|n| values[n].zip(blobs[n].as_ref().map(Blob::whole)));
        Ok(Self {
            observation: Observation::new(Via::Operator, state, result, error, compare),
            fingerprints: values.map(Fingerprint::of_json),
            blobs: blobs.into_iter().flatten().collect(),
            is_given,
            keeps_result: false,
            keeps_error: false,
        })
    }

    /// The outcome that this gives a task whose outcome is `current`.
    ///
    /// An operator who names only the state that the task has means to confirm it, so its values stay.
    pub(super) fn over(&self, current: Option<&Observation>) -> Observation {
        let mut stated = self.observation.clone();
        if self.keeps_error {
            stated.error = current.and_then(|current| current.error);
        }
        let [has_result, has_error] = self.is_given;
        match current.filter(|_| !has_result) {
            Some(current) if current.state == stated.state => {
                let error = if has_error { stated.error } else { current.error };
                Observation { result: current.result, content: current.content, error, ..stated }
            }
            Some(current) if self.keeps_result => {
                let content = Hasher::default().part(stated.content.0).part(current.content.0).fingerprint();
                Observation { result: current.result, content, ..stated }
            }
            _ => stated,
        }
    }
}

impl Decision {
    /// A decision that names nothing that it was based on.
    pub fn new(choice: Choice, by: String, note: Option<String>) -> Self {
        Self { choice, by, note, seen: Seen::default() }
    }

    pub fn action(&self) -> Action {
        match self.choice {
            Choice::Keep => Action::Keep,
            Choice::Accept => Action::Accept,
            Choice::Set(_) => Action::Set,
            Choice::Extend(_) => Action::Extend,
            Choice::Adopt(_) => Action::Adopt,
            Choice::Replay => Action::Replay,
            Choice::Bind(_) => Action::Bind,
            Choice::Reject => Action::Reject,
        }
    }

    pub fn blobs(&self) -> Vec<Blob> {
        if let Choice::Set(stated) = &self.choice { stated.blobs.clone() } else { Vec::new() }
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        let hasher = Hasher::default().text(self.action().name());
        match &self.choice {
            Choice::Set(stated) => {
                let [result, error] = stated.fingerprints;
                let hasher = hasher.text(stated.observation.state.name()).part(result.0).part(error.0);
                if stated.keeps_result { hasher.text("keep") } else { hasher }
            }
            Choice::Extend(deadline) => hasher.text(&deadline.canonical()),
            Choice::Adopt(grant) => hasher.text(&grant.client),
            Choice::Bind(task_id) => hasher.text(task_id),
            Choice::Keep | Choice::Accept | Choice::Replay | Choice::Reject => hasher,
        }
        .fingerprint()
    }

    pub fn resolution(&self, at: Time) -> Resolution {
        Resolution {
            action: self.action(),
            by: self.by.clone(),
            note: self.note.clone(),
            at,
            fingerprint: self.fingerprint(),
            ruled_out: Vec::new(),
        }
    }
}

impl Resolution {
    /// The resolution of a conflict that closed by itself, for the reason given.
    pub fn auto(why: &str, at: Time) -> Self {
        Self {
            action: Action::Auto,
            by: "system".into(),
            note: Some(why.into()),
            at,
            fingerprint: Fingerprint::default(),
            ruled_out: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(action: Action, fill: impl FnOnce(&mut ResolveCommand)) -> Result<Decision, Refusal> {
        let mut command = ResolveCommand::new(action, "ops".into());
        fill(&mut command);
        command.validate(&[], |client| {
            (client != "stranger").then(|| ClientGrant { client: client.into(), owner: None })
        })
    }

    #[test]
    fn each_action_takes_its_own_values_and_no_others() {
        type Fill = fn(&mut ResolveCommand);
        let values: [(Action, Fill); 4] = [
            (Action::Set, |command| command.state = Some(State::Failed)),
            (Action::Extend, |command| command.deadline = Some(Deadline::Never)),
            (Action::Adopt, |command| command.client = Some("shop".into())),
            (Action::Bind, |command| command.task_id = Some("T-1".into())),
        ];
        for (action, fill) in values {
            assert_eq!(decide(action, fill).unwrap().action(), action);
            assert!(decide(action, |_| {}).is_err() && decide(Action::Keep, fill).is_err(), "{action}");
        }
        assert!(decide(Action::Accept, |command| command.result = Json::parse("1").ok()).is_err());
        assert!(decide(Action::Accept, |command| command.error = Json::parse("1").ok()).is_err());
        assert!(decide(Action::Adopt, |command| command.client = Some("stranger".into())).is_err());
        assert!(decide(Action::Auto, |_| {}).is_err());
        let noted = |length| decide(Action::Keep, |command| command.note = Some("x".repeat(length))).is_ok();
        assert_eq!([1, MAX_ID, MAX_ID + 1].map(noted), [true, true, false]);
    }

    #[test]
    fn a_repeat_has_the_same_action_and_values_whatever_its_note() {
        let extend = |deadline: &str, note: &str| {
            let fill = |command: &mut ResolveCommand| {
                command.deadline = deadline.parse().ok();
                command.note = Some(note.into());
            };
            decide(Action::Extend, fill).map(|decision| decision.fingerprint()).ok()
        };
        assert_eq!(extend("1m", "a"), extend("60s", "b"));
        assert!(extend("1m", "a") != extend("2m", "a") && extend("never", "a").is_some());
        assert_eq!([extend("0s", "a"), extend("soon", "a")], [None, None]);
    }
}
