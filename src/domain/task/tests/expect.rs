//! A success that has to show what its client expects.

use super::*;
use crate::domain::Expectation;
use crate::json::Json;

const PAID: &str = r#"succeeded {"amount":"19.00"}"#;
const UNDERPAID: &str = r#"succeeded {"amount":0.01}"#;

fn order() -> Registration {
    Registration { expect: Expectation::new(&Json::parse(r#"{"/amount":19}"#).unwrap()).unwrap(), ..shop() }
}

/// Nothing is compared, so that only the expectation tells the two successes apart.
fn policy() -> Policy {
    let mut policy = allowing(&CYCLE);
    policy.rules.compare.clear();
    policy
}

fn expecting(policy: Policy) -> Bench {
    let mut task = Bench::new(policy);
    task.register(order()).unwrap();
    task
}

#[test]
fn a_success_that_fails_makes_the_task_unknown_until_one_meets_the_expectation() {
    let mut task = expecting(policy());
    assert_eq!(
        [task.send_dated(5, UNDERPAID), task.send_dated(6, UNDERPAID), task.send_dated(4, "failed")],
        ["conflict", "conflict", "stale"]
    );
    assert_eq!(
        (task.open(), &task.task().conflicts.all[0].unmet),
        (vec!["unexpected_result"], &vec!["/amount".to_owned()])
    );
    assert_eq!([task.send_dated(7, PAID), task.send_dated(8, UNDERPAID)], ["applied", "already_settled"]);
    assert_eq!(
        (task.told.clone(), task.open().len()),
        (vec!["task.unknown unknown 0".to_owned(), "task.settled succeeded 1".into()], 0)
    );
}

#[test]
fn a_later_failure_settles_the_task_and_leaves_the_conflict_open() {
    let mut task = expecting(policy());
    task.send_dated(5, UNDERPAID);
    assert_eq!((task.send_dated(6, "failed"), task.open()), ("applied", vec!["unexpected_result"]));
}

#[test]
fn a_correction_that_fails_leaves_the_task_as_it_is_until_it_is_accepted() {
    let mut task = expecting(policy());
    assert_eq!([task.send_dated(5, "failed"), task.send_dated(6, UNDERPAID)], ["applied", "conflict"]);
    assert_eq!(task.told, ["task.settled failed 1"]);
    task.decide_open(0, Choice::Accept);
    assert_eq!(task.told[1], "task.corrected succeeded 2");
}

#[test]
fn parked_successes_are_checked_one_by_one() {
    for (events, ends) in [(&[UNDERPAID][..], State::Unknown), (&[UNDERPAID, PAID], State::Succeeded)] {
        let mut task = Bench::new(policy());
        (1..).zip(events).for_each(|(minute, text)| _ = task.send_dated(minute, text));
        task.register(order()).unwrap();
        assert_eq!((task.task().state(), task.open().is_empty()), (ends, ends == State::Succeeded));
    }
}

#[test]
fn a_callback_without_the_value_is_a_hint_that_outlasts_an_old_answer() {
    for (fresh, ends) in
        [(PAID, State::Succeeded), (UNDERPAID, State::Unknown), ("succeeded", State::Unknown)]
    {
        let mut task = expecting(queried(policy()));
        assert_eq!([task.send("1", "succeeded"), task.answer_next_query("running")], ["queried", "progress"]);
        task.answer_next_query(fresh);
        assert!(task.now < at_minute(2));
        assert_eq!((task.task().state(), task.next_query()), (ends, None));
    }
}

#[test]
fn registering_an_adopted_task_checks_the_success_that_it_has() {
    let client = Some(ClientGrant { client: "shop".into(), owner: None });
    let mut task = Bench::new(Policy { unknown_task: UnknownTask::Adopt, client, ..policy() });
    task.send("1", UNDERPAID);
    task.register(order()).unwrap();
    assert_eq!(
        (task.task().state(), task.open(), task.told.len()),
        (State::Succeeded, vec!["unexpected_result"], 1)
    );
    assert_eq!(task.register(shop()), Err(Refusal::ParametersDiffer(vec!["expect".into()])));
}

#[test]
fn a_contradiction_says_where_its_success_fails_too() {
    let mut task = expecting(Policy::default());
    assert_eq!([task.send("1", "failed"), task.send("2", UNDERPAID)], ["applied", "conflict"]);
    assert_eq!(
        (task.open(), &task.task().conflicts.all[0].unmet),
        (vec!["state_mismatch"], &vec!["/amount".to_owned()])
    );
}
