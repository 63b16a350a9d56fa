//! The promises, held against each thing that a task's provider, application and operator do or are told.
//!
//! It uses nothing of the product. All that it knows comes from requests, answers and notifications.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

/// These repeat what the instances' config says.
pub const DEADLINE: Duration = Duration::from_secs(2 * 3600);
pub const RETENTION: Duration = Duration::from_secs(5 * 86_400);
pub const REMEMBER: Duration = Duration::from_secs(20 * 86_400);

/// A step of a debit: the provider reports a success whose amount is too small.
pub const UNDERPAID: &str = "underpaid";

/// The error names the promise that is broken.
pub type Verdict = Result<(), String>;

pub fn require(holds: bool, promise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(promise.into()) }
}

#[derive(Clone, Copy)]
pub struct Clock {
    /// The true time since the run began.
    pub now: Duration,
    /// The most by which the store's clock can have measured a span wrongly.
    pub error: Duration,
}

/// What is going to happen to a task.
#[derive(Clone, Copy, Debug)]
pub struct Script {
    pub number: usize,
    pub source: &'static str,
    pub client: &'static str,
    pub start: Start,
    pub news: OutcomeChannel,
    /// The state that the provider has for it in the end.
    pub outcome: &'static str,
    /// For a debit, the steps that it goes through. `outcome` is then what a person who knew them would decide.
    pub life: &'static [&'static str],
    pub result_bytes: usize,
    /// The status with which applications refuse its notifications, while there are faults.
    pub refused_with: Option<u16>,
    pub has_failing_queries: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Registered,
    /// The registration races with the callbacks.
    RegisteredLate,
    Submitted,
    /// The provider refuses to create it.
    Refused,
    OpenInFormat1,
    SettledInFormat1,
}

/// How the provider makes its outcome known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutcomeChannel {
    Callbacks,
    QueriesOnly,
    /// It has none until long after the deadline.
    AfterDeadline,
}

/// A notification's client, type and revision.
pub type Subject = (String, String, u64);

pub struct Told {
    id: String,
    body: Value,
    /// When the application first took it, and how often it has.
    pub taken_at: Option<Duration>,
    pub times_taken: u32,
}

/// The first time that an application was offered one notification.
#[derive(Clone)]
pub struct Offer {
    pub client: String,
    pub at: Duration,
    pub was_taken: bool,
}

/// All that is known of one task.
pub struct Ledger {
    pub script: Script,
    pub story: Vec<(Duration, String)>,
    pub began: Duration,
    /// The last time at which someone did something that may renew its `retention`.
    pub touched: Duration,

    /// How many tasks the provider has made for its request, and when it first saw the request's key.
    pub created: u32,
    pub key_seen_at: Option<Duration>,
    pub is_finished: bool,
    /// When each step of a debit happens.
    pub step_times: Vec<Duration>,
    /// Whether an operator has been shown a conflict about it.
    pub has_been_queued: bool,
    /// The terminal states that the provider has reported, true or not.
    pub reported: BTreeSet<String>,
    /// The body of each event that was answered 200, by its id.
    pub acknowledged: BTreeMap<String, String>,
    pub conflicts: BTreeSet<String>,
    /// From when settlehook could know the outcome.
    pub known_since: Option<Duration>,
    times_applied: u32,

    /// How often an operator, or a step of a debit, may have changed its outcome.
    pub corrections: u64,
    /// The state that was shown for each revision.
    states: BTreeMap<u64, String>,
    pub told: BTreeMap<Subject, Told>,
    /// These are by the notification's id.
    pub first_offers: BTreeMap<String, Offer>,
    /// How often its own client has to have taken its `task.settled`.
    pub times_wanted: u32,
    pub is_rejected_by_operator: bool,

    pub was_damaged: bool,
    /// The store has lost writes about it, so only some promises are left.
    pub has_lost_writes: bool,
    /// Its application and provider have yet to repeat what may have been lost.
    pub needs_repeat: bool,
}

impl Script {
    pub fn result(&self, state: &str) -> Value {
        let number = self.number;
        let mut random = fastrand::Rng::with_seed(number as u64);
        let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(self.result_bytes).collect();
        json!({ "task": number, "state": state, "amount": if state == UNDERPAID { 1 } else { 1900 }, "text": text })
    }

    pub fn is_debit(&self) -> bool {
        !self.life.is_empty()
    }

    pub fn is_submitted(&self) -> bool {
        matches!(self.start, Start::Submitted | Start::Refused)
    }
}

impl Ledger {
    pub fn new(script: Script, now: Duration) -> Self {
        Self {
            script,
            story: Vec::new(),
            began: now,
            touched: now,
            created: 0,
            key_seen_at: None,
            is_finished: false,
            step_times: Vec::new(),
            has_been_queued: false,
            reported: BTreeSet::new(),
            acknowledged: BTreeMap::new(),
            conflicts: BTreeSet::new(),
            known_since: None,
            times_applied: 0,
            // A query that is out of date can add a step back, and another one forward.
            corrections: 3 * script.life.len() as u64,
            states: BTreeMap::new(),
            told: BTreeMap::new(),
            first_offers: BTreeMap::new(),
            times_wanted: 1,
            is_rejected_by_operator: false,
            was_damaged: false,
            has_lost_writes: false,
            needs_repeat: false,
        }
    }

    pub fn note_lost_writes(&mut self) {
        self.has_lost_writes = true;
        self.needs_repeat = true;
    }

    /// Whether the store's clock can have measured `span` since the task began.
    pub fn may_be_older_than(&self, span: Duration, clock: Clock) -> bool {
        clock.now - self.began + clock.error >= span
    }

    pub fn told(&self, client: &str, topic: &str, revision: u64) -> Option<&Told> {
        self.told.get(&(client.into(), topic.into(), revision))
    }

    pub fn has_taken(&self, client: &str, topic: &str, revision: u64) -> bool {
        self.told(client, topic, revision).is_some_and(|told| told.times_taken > 0)
    }

    /// The provider has got an answer to a callback that it signed.
    pub fn on_answer(
        &mut self,
        event_id: &str,
        body: &str,
        status: u16,
        answer: &Value,
        clock: Clock,
    ) -> Verdict {
        require(
            status == 200,
            "promise 5: a signed callback is stored, or refused only for a passing reason",
        )?;
        self.acknowledged.insert(event_id.into(), body.into());
        self.conflicts.extend(answer["conflictId"].as_str().map(String::from));
        self.touched = clock.now;
        if self.has_lost_writes {
            return Ok(());
        }
        if answer["outcome"] == "applied" {
            self.times_applied += 1;
            self.known_since.get_or_insert(clock.now);
            require(self.times_applied == 1, "promise 2: a task is settled once")?;
        }
        match answer["state"].as_str() {
            Some(state) if is_terminal(state) && self.corrections == 0 => self.on_state(state, 1, clock),
            _ => Ok(()),
        }
    }

    /// A task has been shown, in an answer or in a notification.
    pub fn on_task(&mut self, task: &Value, clock: Clock) -> Verdict {
        let state = task["state"].as_str().unwrap_or_default();
        self.on_state(state, task["revision"].as_u64().unwrap_or_default(), clock)?;
        let may_lack_result = !is_terminal(state) || self.may_be_older_than(RETENTION, clock);
        require(
            (may_lack_result && task["result"].is_null()) || task["result"] == self.script.result(state),
            "promise 1: a task has the result that came with its state",
        )
    }

    fn on_state(&mut self, state: &str, revision: u64, clock: Clock) -> Verdict {
        if !is_terminal(state) {
            return require(
                state != "unknown"
                    || self.script.life.contains(&UNDERPAID)
                    || self.may_be_older_than(DEADLINE, clock),
                "promise 4: a task is unknown only after its deadline",
            );
        }
        require(
            self.reported.contains(state),
            "promises 4 and 5: a task ends only as its provider has reported",
        )?;
        require(
            (1..=1 + self.corrections).contains(&revision),
            "promise 3: only an operator changes an outcome",
        )?;
        let first = self.states.entry(revision).or_insert_with(|| state.into());
        require(first == state || self.has_lost_writes, "promise 3: one revision has one state")
    }

    /// Once all has drained, the application has a debit's true outcome, or a person has been asked.
    pub fn on_end_of_debit(&self, task: &Value, clock: Clock) -> Verdict {
        let is_own_outcome = |(client, topic, _): &Subject| {
            client == self.script.client && matches!(topic.as_str(), "task.settled" | "task.corrected")
        };
        let mut told: Vec<_> = self
            .told
            .iter()
            .filter(|(subject, _)| is_own_outcome(subject))
            .map(|(_, told)| &told.body)
            .collect();
        told.sort_by_key(|body| body["data"]["revision"].as_u64());
        require(
            told.windows(2).all(|pair| pair[0]["timestamp"].as_str() < pair[1]["timestamp"].as_str()),
            "each outcome of a task has a later `timestamp` than the one before",
        )?;
        // Queries are dated by the store's clock, so they prove no order once that is wrong by more than `lag`.
        if task["conflicts"][0].is_string() || !clock.error.is_zero() {
            return Ok(());
        }
        require(
            self.has_been_queued || self.script.life.last() != Some(&UNDERPAID),
            "a person sees a debit that collected too little",
        )?;
        require(
            told.last().is_some_and(|body| body["data"]["state"] == self.script.outcome),
            "the application ends on the true outcome, or a conflict is open",
        )
    }

    /// `may_be_blocked` says whether the provider has been out of reach, or has limited calls, in this run.
    pub fn on_request(&mut self, request: &Value, may_be_blocked: bool) -> Verdict {
        if request["state"] != "rejected" || self.has_lost_writes {
            return Ok(());
        }
        require(self.created == 0, "promise 4: a request that created a task is never rejected")?;
        let has_cause = self.script.start == Start::Refused || self.is_rejected_by_operator || may_be_blocked;
        require(has_cause, "promise 8: a request that the provider would take is not rejected")
    }

    pub fn on_creation(&mut self) -> Verdict {
        self.created += 1;
        require(self.created == 1 || self.has_lost_writes, "a request creates at most one task")
    }

    /// An application has been offered a notification, and has taken it or not.
    pub fn on_notification(
        &mut self,
        client: &str,
        id: &str,
        body: Value,
        is_taken: bool,
        clock: Clock,
    ) -> Verdict {
        let topic = body["type"].as_str().unwrap_or_default().to_owned();
        require(
            client == self.script.client || (client == "audit" && self.script.source == "exports"),
            "only a task's client and subscribers are told",
        )?;
        let offer = || Offer { client: client.into(), at: clock.now, was_taken: is_taken };
        self.first_offers.entry(id.into()).or_insert_with(offer);
        if topic == "task.progress" {
            return Ok(());
        } else if topic.starts_with("task.") {
            self.on_task(&body["data"], clock)?;
        }
        let subject = (client.into(), topic, body["data"]["revision"].as_u64().unwrap_or_default());
        let is_settlement = subject.1 == "task.settled";
        require(!is_settlement || subject.2 == 1, "promise 2: `task.settled` is the first revision")?;
        let told = self.told.entry(subject).or_insert_with(|| Told {
            id: id.into(),
            body: body.clone(),
            taken_at: None,
            times_taken: 0,
        });
        if is_taken {
            told.taken_at.get_or_insert(clock.now);
            told.times_taken += 1;
        }
        // If the store has lost a settlement, the task can settle otherwise, which is another notification.
        let is_same_settlement = is_settlement && told.body["data"]["state"] == body["data"]["state"];
        require(
            told.id == id || (self.has_lost_writes && !is_same_settlement),
            "promise 2: a notification has one id",
        )?;
        require(told.body == body || self.has_lost_writes, "promise 2: a notification has one body")
    }
}

pub fn is_terminal(state: &str) -> bool {
    matches!(state, "succeeded" | "failed" | "canceled")
}
