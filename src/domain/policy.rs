//! The settings that decisions depend on.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use super::catch_up::CatchingUp;
use super::ids::ClientName;
use super::named::named;
use super::notification::Recipient;
use super::observation::State;
use super::refusal::Refusal;
use super::retry::Retry;
use super::time::{Time, parse_duration};
use crate::json::Pointer;

const HOUR: Duration = Duration::from_secs(3600);

/// The settings of one source.
#[derive(Clone, Debug)]
pub struct Policy {
    pub unknown_task: UnknownTask,
    /// The client that gets adopted tasks and forwarded events.
    pub client: Option<ClientGrant>,
    /// Patterns of the event types that are forwarded to `client`.
    pub forward: Vec<String>,
    pub subscribers: Vec<Subscriber>,
    /// Whether the source's callbacks name an owner.
    pub names_owners: bool,
    pub owner_case: OwnerCase,
    /// Whether tasks of different kinds can have the same id, so that a callback counts only for its own kind.
    pub kinds_share_ids: bool,
    pub park_for: Duration,
    pub retention: Duration,
    pub remember: Duration,
    /// Whether the body and headers of each callback are kept.
    pub journal: bool,
    pub keep_ignored: Duration,
    pub on_conflict: OnConflict,
    pub on_deadline: Handling,
    /// This is for a parked outcome whose task nobody registers.
    pub on_unclaimed: OnUnclaimed,
    /// The rules for tasks that have no kind.
    pub rules: Rules,
    pub kinds: Vec<Kind>,
    pub cancels_at_deadline: bool,
    /// Without callbacks, only a query can settle a task.
    pub takes_callbacks: bool,
    pub catching_up: Option<CatchingUp>,
}

#[derive(Clone, Debug)]
pub struct Kind {
    pub name: String,
    pub id_prefixes: Vec<String>,
    pub rules: Rules,
}

/// A client that is told about a source's tasks or events without owning them.
#[derive(Clone, Debug)]
pub struct Subscriber {
    pub grant: ClientGrant,
    pub tasks: bool,
    /// Patterns of event types.
    pub events: Vec<String>,
    pub owner_case: OwnerCase,
}

/// Who can be notified, as far as this instance's config knows.
#[derive(Clone, Debug, Default)]
pub struct Recipients {
    pub clients: BTreeMap<ClientName, ClientSettings>,
    pub alerts: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ClientSettings {
    /// Whether the client has `notify` or `pull`.
    pub receives: bool,
    pub progress: bool,
}

impl Policy {
    pub fn unknown_task(&self, kind: Option<&str>) -> UnknownTask {
        match self.unknown_task {
            UnknownTask::Adopt if self.rules(kind).is_registered_only => UnknownTask::Park,
            UnknownTask::Reject if self.rules(kind).is_registered_only => UnknownTask::Ignore,
            configured => configured,
        }
    }

    pub fn on_unclaimed(&self, kind: Option<&str>) -> OnUnclaimed {
        if self.rules(kind).is_registered_only { OnUnclaimed::Dismiss } else { self.on_unclaimed }
    }

    /// The client that takes an unregistered task at its first callback, if one does.
    pub fn adopting(&self, kind: Option<&str>) -> Option<&ClientGrant> {
        self.client.as_ref().filter(|_| self.unknown_task(kind) == UnknownTask::Adopt)
    }

    /// The client that takes a task which is still unregistered after `park_for`, if one does.
    pub fn adopting_unclaimed(&self, kind: Option<&str>) -> Option<&ClientGrant> {
        self.client.as_ref().filter(|_| self.on_unclaimed(kind) == OnUnclaimed::Adopt)
    }

    pub fn rules(&self, kind: Option<&str>) -> &Rules {
        self.kinds
            .iter()
            .find(|known| Some(known.name.as_str()) == kind)
            .map_or(&self.rules, |kind| &kind.rules)
    }

    pub fn all_rules(&self) -> impl Iterator<Item = &Rules> {
        self.kinds.iter().map(|kind| &kind.rules).chain([&self.rules])
    }

    pub fn is_queried(&self) -> bool {
        self.all_rules().any(|rules| rules.polling.is_some())
    }

    pub fn is_submitted_to(&self) -> bool {
        self.all_rules().any(|rules| rules.submitting.is_some())
    }

    /// Whether settlehook makes any kind of call to the source.
    pub fn is_called(&self) -> bool {
        self.is_queried() || self.is_submitted_to() || self.is_cancelable() || self.catching_up.is_some()
    }

    pub fn is_caught_up_on_schedule(&self) -> bool {
        self.catching_up.is_some_and(|settings| settings.every.is_some())
    }

    pub fn is_cancelable(&self) -> bool {
        self.all_rules().any(|rules| rules.cancelling.is_some())
    }

    /// How a task of a kind is submitted: in that kind's own way, or else in the source's.
    pub fn submitting(&self, kind: Option<&str>) -> Option<Submitting> {
        self.own_submitting(kind).or(self.rules.submitting)
    }

    /// How a task of a kind is submitted, if that kind has a `submit` of its own.
    pub fn own_submitting(&self, kind: Option<&str>) -> Option<Submitting> {
        self.kinds.iter().find(|known| Some(known.name.as_str()) == kind)?.rules.submitting
    }

    /// Whether any request keeps a part of the provider's answer for its client.
    pub fn keeps_answers(&self) -> bool {
        self.all_rules().any(|rules| rules.submitting.is_some_and(|submitting| submitting.keeps_answer))
    }

    /// The client to which an event of this type is forwarded.
    pub fn forwards_to(&self, event_type: Option<&str>) -> Option<&ClientName> {
        let listed = matches_any(&self.forward, event_type.unwrap_or_default());
        if listed { self.client.as_ref().map(|grant| &grant.client) } else { None }
    }

    /// Whether any client is told of such an event.
    pub fn has_event_recipient(&self, event_type: Option<&str>, owner: Option<&str>) -> bool {
        self.forwards_to(event_type).is_some()
            || self.subscribers.iter().any(|subscriber| subscriber.wants_event(event_type, owner))
    }

    /// The kind of a task that is being registered: the one `given`, or else the one that its id implies.
    ///
    /// A source that is queried has to know the kind, because the query's URL depends on it.
    pub fn kind_of(&self, given: Option<&str>, task_id: Option<&str>) -> Result<Option<String>, Refusal> {
        let found = match (given, self.kinds.as_slice()) {
            (Some(given), kinds) => kinds.iter().find(|kind| kind.name == given),
            (None, [only]) => Some(only),
            (None, kinds) => task_id.and_then(|id| kinds.iter().find(|kind| kind.has_prefix_of(id))),
        };
        let id_may_tell = task_id.is_none() && self.kinds.iter().all(|kind| !kind.id_prefixes.is_empty());
        match found {
            Some(kind) => Ok(Some(kind.name.clone())),
            None if self.kinds.is_empty() && given.is_some() => {
                Err(Refusal::invalid("`kind` must be left out: this source has no kinds"))
            }
            None if given.is_some() || (!self.kinds.is_empty() && self.is_queried() && !id_may_tell) => {
                let names: Vec<_> = self.kinds.iter().map(|kind| kind.name.as_str()).collect();
                Err(Refusal::Invalid(format!("`kind` must be one of: {}", names.join(", "))))
            }
            None => Ok(None),
        }
    }
}

impl Recipients {
    /// Whether this config pushes the recipient's notifications, or lets it pull them.
    pub fn receives(&self, recipient: &Recipient) -> bool {
        match recipient {
            Recipient::Client(name) => self.clients.get(name).is_some_and(|settings| settings.receives),
            Recipient::Alerts => self.alerts,
        }
    }

    /// A client that this instance does not know may want progress. An instance that knows it decides later.
    pub fn may_want_progress(&self, client: &ClientName) -> bool {
        self.clients.get(client).is_none_or(|settings| settings.progress)
    }
}

impl Kind {
    pub fn has_prefix_of(&self, task_id: &str) -> bool {
        self.id_prefixes.iter().any(|prefix| task_id.starts_with(prefix))
    }
}

impl Subscriber {
    pub fn wants_task(&self, owner: Option<&str>) -> bool {
        self.tasks && self.may_see(owner)
    }

    pub fn wants_event(&self, event_type: Option<&str>, owner: Option<&str>) -> bool {
        matches_any(&self.events, event_type.unwrap_or_default()) && self.may_see(owner)
    }

    /// A subscriber with a fixed owner sees only that owner's, and nothing that has no owner.
    fn may_see(&self, owner: Option<&str>) -> bool {
        self.owner_case.admits(self.grant.owner.as_deref(), owner)
    }
}

/// Whether `text` matches any of `patterns`, in which `*` stands for any run of characters.
pub fn matches_any(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| {
        let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
        let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
        let Some(inner) = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail)) else {
            return false;
        };
        middle.split('*').try_fold(inner, |left, piece| Some(left.split_once(piece)?.1)).is_some()
    })
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            unknown_task: UnknownTask::Park,
            client: None,
            forward: Vec::new(),
            subscribers: Vec::new(),
            names_owners: false,
            owner_case: OwnerCase::Sensitive,
            kinds_share_ids: false,
            journal: true,
            keep_ignored: 24 * HOUR,
            park_for: HOUR,
            retention: 7 * 24 * HOUR,
            remember: 90 * 24 * HOUR,
            on_conflict: OnConflict::Queue,
            on_deadline: Handling::Queue,
            on_unclaimed: OnUnclaimed::Queue,
            rules: Rules::default(),
            kinds: Vec::new(),
            cancels_at_deadline: false,
            takes_callbacks: true,
            catching_up: None,
        }
    }
}

named! {
    /// What happens to a callback about a task that nobody has registered.
    pub enum UnknownTask {
        Park = "park",
        Adopt = "adopt",
        Ignore = "ignore",
        Reject = "reject",
    }
}

named! {
    /// Whether `Acme` and `acme` are two owners.
    pub enum OwnerCase {
        Sensitive = "sensitive",
        Insensitive = "insensitive",
    }
}

impl OwnerCase {
    /// Whether `named` is the `expected` owner. Where none is expected, any will do.
    pub fn admits(self, expected: Option<&str>, named: Option<&str>) -> bool {
        expected.is_none_or(|expected| {
            named.is_some_and(|named| {
                named == expected || (self == Self::Insensitive && named.eq_ignore_ascii_case(expected))
            })
        })
    }
}

named! {
    /// Who decides a contradiction.
    pub enum OnConflict {
        Queue = "queue",
        AskProvider = "ask_provider",
    }
}

named! {
    /// Whether something opens a conflict.
    pub enum Handling {
        Queue = "queue",
        Dismiss = "dismiss",
    }
}

named! {
    /// What happens to a parked outcome whose task nobody has registered within `park_for`.
    pub enum OnUnclaimed {
        Queue = "queue",
        Dismiss = "dismiss",
        Adopt = "adopt",
    }
}

/// A client that may use a source, with its fixed owner there if it has one.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientGrant {
    pub client: ClientName,
    pub owner: Option<String>,
}

/// The settings that can differ from one kind of task to another.
#[derive(Clone, Debug)]
pub struct Rules {
    pub compare: Vec<Pointer>,
    pub allow: Moves,
    pub deadline: Deadline,
    /// How far the provider's reads and clock may be behind.
    pub lag: Duration,
    /// Whether its events matter only to a task that a client registers. Most shops never register a provider's
    /// orders, for example, and must not get a task or a conflict for each.
    pub is_registered_only: bool,
    pub polling: Option<Polling>,
    pub submitting: Option<Submitting>,
    pub cancelling: Option<Cancelling>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            compare: vec![Pointer::default()],
            allow: Moves::default(),
            deadline: Deadline::After(24 * HOUR),
            lag: Duration::from_secs(60),
            is_registered_only: false,
            polling: None,
            submitting: None,
            cancelling: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Polling {
    pub interval: Duration,
    pub max_interval: Duration,
    pub timeout: Duration,
    pub fetch_result: bool,
    /// Whether a failure that a callback reports waits for its result too.
    pub fetch_error: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Submitting {
    /// How long the provider remembers an idempotency key, if it takes one. For that long, an attempt that may
    /// have arrived can be repeated.
    pub key_lifetime: Option<Duration>,
    pub has_lookup: bool,
    /// Whether it has `answer_fields`.
    pub keeps_answer: bool,
    pub timeout: Duration,
    pub retry: Retry,
}

#[derive(Clone, Copy, Debug)]
pub struct Cancelling {
    pub timeout: Duration,
    pub retry: Retry,
}

/// The legitimate moves between terminal states, closed under transitivity.
#[derive(Clone, Debug, Default)]
pub struct Moves(Vec<(State, State)>);

impl Moves {
    pub fn new(mut moves: Vec<(State, State)>) -> Self {
        let missing = |moves: &[(State, State)]| {
            let onward = |&(from, via): &(State, State)| {
                moves.iter().filter(move |next| next.0 == via).map(move |next| (from, next.1))
            };
            moves.iter().flat_map(onward).find(|implied| !moves.contains(implied))
        };
        while let Some(implied) = missing(&moves) {
            moves.push(implied);
        }
        Self(moves)
    }

    /// A state that lies on a cycle, if one does. Without evidence, the order of such states cannot be told.
    pub fn cycle(&self) -> Option<State> {
        self.0.iter().find(|(from, to)| from == to).map(|(state, _)| *state)
    }

    pub fn lead(&self, from: State, to: State) -> bool {
        self.0.contains(&(from, to))
    }
}

/// How long a task may stay open before it becomes `unknown`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    Never,
    After(Duration),
}

impl Deadline {
    pub fn starting(self, start: Time) -> Option<Time> {
        match self {
            Self::Never => None,
            Self::After(span) => Some(start + span),
        }
    }

    /// A text that is the same for equal deadlines, however they were written. It goes into stored hashes.
    pub fn canonical(self) -> String {
        match self {
            Self::Never => "never".into(),
            Self::After(span) => span.as_millis().to_string(),
        }
    }
}

impl FromStr for Deadline {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match parse_duration(text) {
            Some(span) if !span.is_zero() => Ok(Self::After(span)),
            _ if text == "never" => Ok(Self::Never),
            _ => Err("must be a duration above zero, such as \"30s\" or \"24h\", or \"never\""),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_matches_any_run() {
        for (pattern, text, matches) in [
            ("customer.*", "customer.source.created", true),
            ("customer.*", "customers", false),
            ("*", "", true),
            ("a*b*c", "a-b-c", true),
            ("a*b*c", "a-c", false),
            ("ab*ba", "aba", false),
            ("ping", "ping2", false),
        ] {
            assert_eq!(super::matches_any(&[pattern.into()], text), matches, "{pattern} on {text}");
        }
    }
}
