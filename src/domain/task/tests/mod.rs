//! The rules, row by row, and what surrounds them.

mod expect;
mod operators;
mod order;
mod properties;
mod registration;
mod time;

use super::*;
use crate::domain::conflict::{MAX_EVIDENCE, MAX_OPEN};
use crate::domain::journal::{MAX_ENTRIES, MAX_ROUTINE};
use crate::domain::policy::Polling;
use crate::domain::policy::{ClientGrant, Kind, Moves, Rules, UnknownTask};
use crate::domain::record::IngestResult;
use crate::domain::registration::Registration;
use crate::domain::testing::*;
use crate::domain::{Choice, Timing};
use crate::domain::{ConflictId, Deadline, Named, Observation, Outcome, Policy, Refusal, State, Time, Via};
use crate::json::Pointer;
use std::time::Duration;

const CYCLE: [(State, State); 3] = [
    (State::Succeeded, State::Failed),
    (State::Failed, State::Canceled),
    (State::Canceled, State::Succeeded),
];
const MINUTE: Duration = Duration::from_secs(60);

fn at_minute(minute: u32) -> Time {
    Time::default() + MINUTE * minute
}

fn queried(mut policy: Policy) -> Policy {
    let (interval, timeout) = (MINUTE * 60, Duration::from_secs(1));
    policy.rules.polling =
        Some(Polling { interval, max_interval: interval, timeout, fetch_result: false, fetch_error: false });
    policy
}

fn allowing(moves: &[(State, State)]) -> Policy {
    let mut policy = Policy::default();
    policy.rules.allow = Moves::new(moves.into());
    policy
}

impl Bench {
    fn conflict_of(&mut self, event_id: &str, text: &str) -> Option<ConflictId> {
        self.send_from(None, event_id, text).conflict
    }

    fn query(&mut self, text: &str) -> &'static str {
        let answer = observation(Via::Query, text, &self.policy);
        self.mutate(|record, cx| record.report(&"shop".into(), &answer, cx)).unwrap().outcome.name()
    }

    /// Sends a callback whose event the provider has dated to a minute.
    fn send_dated(&mut self, minute: u32, text: &str) -> &'static str {
        let timing = Timing { occurred_at: Some(at_minute(minute)), ..Timing::default() };
        let event = Observation {
            event_id: Some(minute.to_string().into()),
            timing,
            ..observation(Via::Callback, text, &self.policy)
        };
        self.ingest(&callback(None, event)).outcome.name()
    }

    /// Lets the time pass until the next query is due, and answers it.
    fn answer_next_query(&mut self, text: &str) -> &'static str {
        self.now = self.now.max(self.next_query().unwrap());
        let (lease, answer) = (
            self.with(|record, cx| record.begin_query(cx)).unwrap(),
            observation(Via::Query, text, &self.policy),
        );
        self.with(|record, cx| record.end_query(lease, Some(answer), cx)).unwrap().outcome.name()
    }

    fn decide_open(&mut self, position: usize, choice: Choice) {
        let id = self.task().conflicts.open().nth(position).unwrap().id;
        self.mutate(|record, cx| record.resolve(id, &decision(choice), cx)).unwrap();
    }

    fn result(&self) -> String {
        json_of(self.task().outcome().unwrap().result).text().into()
    }

    /// When the task's deadlines or its expiry next have something to do.
    fn timer(&self) -> Option<Time> {
        self.task().next_deadline().into_iter().chain(self.task().expires_at()).min()
    }

    fn next_query(&self) -> Option<Time> {
        self.task().next_query().filter(|(queue, _)| *queue != QueryQueue::Unconfigured).map(|(_, at)| at)
    }
}

#[test]
fn row_1_an_event_is_its_id_and_its_content() {
    let mut task = registered(Policy::default());
    assert_eq!(task.send("E-1", r#"succeeded {"a":1,"b":null}"#), "applied");
    let before = task.record.clone();
    assert_eq!(task.send("E-1", r#"succeeded { "a": 1.0 }"#), "duplicate");
    assert_eq!(task.record, before);
    assert_eq!(task.send("E-1", r#"succeeded {"a":2}"#), "conflict");
    assert_eq!(task.send("E-1", "failed"), "conflict");
}

#[test]
fn row_2_parking_holds_the_furthest_open_state_and_each_terminal_content() {
    let mut task = Bench::new(Policy::default());
    for (id, text) in [
        ("1", "pending"),
        ("2", "running"),
        ("3", "pending"),
        ("4", "failed"),
        ("5", "failed"),
        ("6", "succeeded"),
    ] {
        assert_eq!(task.send_from(None, id, text), IngestResult::new(Outcome::Parked, ""));
    }
    let held: Vec<_> =
        task.task().parked.iter().map(|parked| parked.observation.event_id.as_deref().unwrap()).collect();
    assert_eq!(held, ["2", "4", "6"]);
    assert_eq!(task.register(shop()), Ok(Created::Now));
    assert_eq!(
        (task.open(), task.told.clone()),
        (vec!["state_mismatch"], vec!["task.settled failed 1".to_owned()])
    );
    assert_eq!([task.send("3", "pending"), task.send("5", "failed")], ["duplicate"; 2]);
}

#[test]
fn rows_3_to_5_nothing_moves_back() {
    let mut task = registered(Policy::default());
    assert_eq!((task.send("0", "pending"), task.task().state()), ("progress", State::Pending));
    assert_eq!(task.task().provider_status.as_deref(), Some("pending"));
    assert_eq!([task.send("1", "running"), task.query("pending")], ["progress"; 2]);
    assert_eq!(
        (task.task().state(), task.task().provider_status.as_deref()),
        (State::Running, Some("running"))
    );
    assert_eq!([task.query("canceled"), task.send("2", "running")], ["applied", "stale"]);
    assert_eq!(task.told, ["task.settled canceled 1"]);
}

#[test]
fn rows_6_and_7_a_result_is_filled_in_whole_and_never_merged() {
    let mut task = registered(Policy::default());
    task.send("1", "succeeded");
    assert_eq!(
        [task.query(r#"succeeded {"a":1}"#), task.send("2", r#"succeeded {"b":2}"#), task.query("succeeded")],
        ["already_settled"; 3]
    );
    assert_eq!(task.send("3", r#"succeeded {"a":2}"#), "conflict");
    assert_eq!((&*task.result(), task.open(), task.told.len()), (r#"{"a":1}"#, vec!["result_mismatch"], 1));
}

#[test]
fn only_the_compared_parts_count() {
    let mut policy = Policy::default();
    policy.rules.compare = vec![Pointer::parse("/rows").unwrap()];
    let mut task = registered(policy);
    task.send("1", r#"succeeded {"rows":1,"url":"a"}"#);
    assert_eq!(task.send("1", r#"succeeded {"rows":1,"url":"b"}"#), "duplicate");
    assert_eq!(task.query(r#"succeeded {"rows":2,"url":"a"}"#), "conflict");
}

#[test]
fn rows_8_to_10_allow_is_transitive_and_one_way() {
    let policy = allowing(&[(State::Succeeded, State::Failed), (State::Failed, State::Canceled)]);
    let mut task = registered(policy);
    assert_eq!(
        [task.send("1", "succeeded 1"), task.send("2", "canceled"), task.send("3", "failed")],
        ["applied", "superseded", "stale"]
    );
    assert_eq!(
        (&*task.result(), task.told.clone()),
        ("null", vec!["task.settled succeeded 1".into(), "task.corrected canceled 2".into()])
    );

    let mut task = registered(allowing(&[(State::Succeeded, State::Failed)]));
    assert_eq!([task.send("1", "succeeded"), task.send("2", "canceled")], ["applied", "conflict"]);
    assert_eq!((task.task().state(), task.open()), (State::Succeeded, vec!["state_mismatch"]));
}

#[test]
fn a_conflict_that_a_later_change_answers_closes_by_itself() {
    let mut task = registered(allowing(&[(State::Succeeded, State::Failed)]));
    task.send("1", "succeeded 1");
    task.send("2", "succeeded 2");
    task.send("3", "canceled");
    assert_eq!(task.send("4", "failed"), "superseded");
    assert_eq!(task.open(), ["state_mismatch"]);
}

#[test]
fn ownership_is_checked_first_and_on_parked_events_too() {
    let mut task = Bench::new(Policy::default());
    task.send_from(Some("theirs"), "1", "failed");
    task.send_from(Some("ours"), "2", "running");
    task.register(Registration { owner: Some("ours".into()), ..shop() }).unwrap();
    assert_eq!((task.task().state(), task.open()), (State::Running, vec!["ownership"]));
    assert_eq!(task.send_from(Some("theirs"), "1", "failed").outcome, Outcome::NotOwner);
    assert_eq!(task.send_from(None, "1", "failed").outcome, Outcome::NotOwner);
    assert_eq!(task.send_from(Some("ours"), "1", "failed").outcome, Outcome::Applied);
    assert_eq!((task.alerts, task.told.len()), (2, 1));
}

#[test]
fn adoption_has_no_deadline_and_takes_no_foreign_task() {
    let client = Some(ClientGrant { client: "shop".into(), owner: Some("ours".into()) });
    let mut task = Bench::new(Policy { unknown_task: UnknownTask::Adopt, client, ..Policy::default() });
    assert_eq!(task.send_from(Some("theirs"), "1", "failed").outcome, Outcome::NotOwner);
    assert_eq!(task.task().client(), None);
    task.send_from(Some("ours"), "1", "running");
    assert_eq!((task.task().client(), task.task().deadline), (Some(&"shop".into()), DeadlineState::Never));

    let ours = Registration { owner: Some("ours".into()), request_id: Some("R".into()), ..shop() };
    assert_eq!(
        task.register(Registration { client: "other".into(), ..ours.clone() }),
        Err(Refusal::Taken("this task belongs to another client"))
    );
    assert_eq!(task.register(shop()), Err(Refusal::ParametersDiffer(vec!["owner".into()])));
    assert_eq!(task.register(ours.clone()), Ok(Created::Before));
    assert!(task.task().next_deadline().is_some());
    let other = Registration { request_id: None, deadline: Some(Deadline::Never), ..ours };
    assert_eq!(
        task.register(other),
        Err(Refusal::ParametersDiffer(vec!["requestId".into(), "deadline".into()]))
    );
}

#[test]
fn a_request_binds_only_a_task_that_is_free_for_it() {
    let terms = |request: &str, owner: &str| Registration {
        request_id: Some(request.into()),
        owner: Some(owner.into()),
        ..shop()
    };
    let mut task = Bench::new(Policy::default());
    task.register(Registration { request_id: None, ..terms("", "ours") }).unwrap();
    let offers = [
        terms("R-1", "theirs"),
        Registration { client: "other".into(), ..terms("R-1", "ours") },
        terms("R-1", "ours"),
        terms("R-2", "ours"),
        terms("R-1", "ours"),
    ];
    assert_eq!(
        offers.map(|offer| task.with(|record, cx| record.bind(&offer, cx)) == Binding::Bound),
        [false, false, true, false, true]
    );
}

#[test]
fn every_cap_holds_and_shows() {
    let mut task = registered(Policy::default());
    task.send("first", "succeeded 0");
    for n in 1..100 {
        assert_eq!(task.send(&format!("again-{n}"), "failed"), "conflict");
        assert_eq!(task.send(&format!("other-{n}"), &format!("succeeded {n}")), "conflict");
    }
    let repeated = task.task().conflicts.all.first().unwrap();
    assert_eq!((repeated.seen, repeated.evidence.len(), repeated.evidence_dropped), (99, MAX_EVIDENCE, 91));
    assert_eq!(
        (task.open().len(), task.open()[MAX_OPEN], task.alerts),
        (MAX_OPEN + 1, "overflow", MAX_OPEN + 1)
    );
    assert_eq!(task.task().history.entries.len(), 1 + MAX_OPEN + 1 + MAX_ROUTINE);
    assert_eq!(task.record.journal.callbacks.len(), 1 + MAX_OPEN + 1 + MAX_ROUTINE);
    assert_eq!((task.task().seen.len(), task.external.seen.len()), (apply::MAX_SEEN, 199 - apply::MAX_SEEN));
    assert_eq!(task.send("again-99", "failed"), "duplicate");

    let mut task = Bench::new(Policy::default());
    let outcomes: Vec<_> =
        (0..=MAX_PARKED).map(|n| task.send(&n.to_string(), &format!("failed {n}"))).collect();
    assert_eq!(
        (outcomes[MAX_PARKED], task.external.seen.len(), task.open()),
        ("conflict", 0, vec!["overflow"])
    );
}

#[test]
fn an_error_that_has_been_announced_is_not_filled_in_later() {
    let mut task = registered(Policy::default());
    task.send("1", "failed");
    let error = Some(payload(r#""late""#));
    let answer = Observation { error, ..observation(Via::Query, "failed", &task.policy) };
    task.mutate(|task, cx| task.report(&"shop".into(), &answer, cx)).unwrap();
    assert_eq!(task.task().outcome().unwrap().error, None);
}
