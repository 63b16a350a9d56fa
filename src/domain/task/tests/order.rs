//! Which of two outcomes came later.

use crate::domain::message::Content;
use crate::domain::policy::OnConflict;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const REVERSAL: [(State, State); 1] = [(State::Succeeded, State::Failed)];

#[test]
fn the_times_give_the_order_and_allow_says_whether_it_is_legitimate() {
    for (moves, first, minute, second, outcome) in [
        (&REVERSAL[..], "succeeded", 11, "failed", "superseded"),
        (&REVERSAL, "succeeded", 10, "failed", "superseded"),
        (&REVERSAL, "succeeded", 9, "failed", "conflict"),
        (&REVERSAL, "failed", 11, "succeeded", "conflict"),
        (&REVERSAL, "failed", 10, "succeeded", "stale"),
        (&REVERSAL, "failed", 9, "succeeded", "stale"),
        (&CYCLE, "failed", 11, "succeeded", "superseded"),
        (&CYCLE, "failed", 10, "succeeded", "conflict"),
        (&CYCLE, "failed", 9, "succeeded", "stale"),
    ] {
        let mut task = registered(allowing(moves));
        task.send_dated(10, first);
        assert_eq!(task.send_dated(minute, second), outcome, "{first}, then {second} of minute {minute}");
    }
}

#[test]
fn the_two_clocks_are_compared_only_beyond_the_lag() {
    for (minute, after_untimed, after_query) in [
        (58, "conflict", "stale"),
        (59, "conflict", "conflict"),
        (61, "conflict", "conflict"),
        (62, "superseded", "superseded"),
    ] {
        let mut task = registered(allowing(&CYCLE));
        task.now = at_minute(60);
        task.send("untimed", "failed");
        assert_eq!(task.send_dated(minute, "succeeded"), after_untimed, "{minute}");

        let mut task = registered(queried(allowing(&CYCLE)));
        task.answer_next_query("failed");
        assert_eq!(
            (task.now, task.send_dated(minute, "succeeded")),
            (at_minute(60), after_query),
            "{minute}"
        );
    }
}

#[test]
fn a_query_that_may_be_out_of_date_decides_nothing_and_is_made_again() {
    for (fresh, ends) in [("succeeded", State::Succeeded), ("failed", State::Failed)] {
        let mut task = registered(queried(allowing(&CYCLE)));
        task.now = task.next_query().unwrap();
        let lease = task.with(|record, cx| record.begin_query(cx)).unwrap();
        task.send_dated(60, "succeeded");
        let old = observation(Via::Query, "failed", &task.policy);
        task.with(|record, cx| record.end_query(lease, Some(old), cx));
        assert_eq!((task.task().state(), task.open().len()), (State::Succeeded, 0));

        task.answer_next_query(fresh);
        assert!(task.now > at_minute(61));
        assert_eq!((task.task().state(), task.open().len(), task.next_query()), (ends, 0, None));
    }
}

#[test]
fn a_ruling_covers_only_what_came_before_it() {
    let mut task = registered(Policy::default());
    task.send_dated(1, "failed");
    task.send_dated(2, "succeeded");
    task.now = at_minute(10);
    task.decide_open(0, Choice::Keep);
    assert_eq!((task.send_dated(9, "succeeded"), task.open().len()), ("conflict", 0));
    assert_eq!((task.send_dated(12, "succeeded"), task.open().len()), ("conflict", 1));
}

#[test]
fn a_conflict_is_as_recent_as_its_latest_evidence() {
    let mut task =
        registered(allowing(&[(State::Succeeded, State::Canceled), (State::Failed, State::Canceled)]));
    for (minute, text) in [(1, "succeeded"), (2, "failed"), (5, "failed"), (3, "canceled")] {
        task.send_dated(minute, text);
    }
    assert_eq!((task.task().state(), task.open()), (State::Canceled, vec!["state_mismatch"]));
}

#[test]
fn a_shrunk_task_keeps_its_ids_and_its_time() {
    let mut task = Bench::new(allowing(&CYCLE));
    task.register(Registration { reference: Some("order-7".into()), request_id: Some("R".into()), ..shop() })
        .unwrap();
    task.send_dated(10, "succeeded");
    task.now = task.timer().unwrap();
    task.with(|record, cx| record.expire(None, cx.now));
    assert_eq!([task.send_dated(9, "failed"), task.send_dated(11, "failed")], ["stale", "superseded"]);
    let shown = task.task().snapshot().unwrap();
    assert_eq!((shown.reference.as_deref(), shown.request_id.as_deref()), (Some("order-7"), Some("R")));
}

#[test]
fn adoption_announces_only_the_last_outcome_that_was_not_ruled_out() {
    let grant = ClientGrant { client: "shop".into(), owner: None };
    for (dismissed, told) in [(None, "task.settled failed 1"), (Some(1), "task.settled succeeded 1")] {
        let mut task = Bench::new(allowing(&REVERSAL));
        task.send("1", "succeeded");
        task.send("2", "failed");
        task.now = task.timer().unwrap();
        task.with(|record, cx| record.run_deadlines(cx));
        dismissed.into_iter().for_each(|position| task.decide_open(position, Choice::Keep));
        let winner = task.task().winner_of_parked(&task.policy.rules).unwrap();
        let announced = task.task().parked[winner].observation.state;
        task.decide_open(0, Choice::Adopt(grant.clone()));
        assert_eq!((task.told.clone(), task.task().state()), (vec![told.to_owned()], announced));
    }
}

/// Events of distinct minutes, in the order of their arrival, with repeats.
fn arrivals() -> impl Strategy<Value = Vec<(u32, &'static str)>> {
    let lives =
        proptest::collection::vec((select(&["succeeded", "failed", "canceled"][..]), 1..3_usize), 1..7);
    let copies = |life: Vec<(&'static str, usize)>| {
        (1..)
            .zip(life)
            .flat_map(|(minute, (state, copies))| vec![(minute, state); copies])
            .collect::<Vec<_>>()
    };
    lives.prop_map(copies).prop_shuffle()
}

fn play(policy: Policy, events: &[(u32, &'static str)], registration: usize) -> Bench {
    let mut task = Bench::new(policy);
    for (position, (minute, state)) in events.iter().enumerate() {
        if position == registration {
            task.register(shop()).unwrap();
        }
        task.send_dated(*minute, state);
    }
    task.register(shop()).unwrap();
    task
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn dated_events_end_on_the_latest_in_any_order(events in arrivals(), registration in 0..12_usize) {
        let task = play(allowing(&CYCLE), &events, registration);
        prop_assert_eq!((task.task().state().name(), task.open().len()), (events.iter().max().unwrap().1, 0));
        let outcomes = task.record.journal.messages.iter().filter(|message| matches!(message.content, Content::Task(_)));
        let timestamps: Vec<_> = outcomes.map(|message| message.at).collect();
        prop_assert!(timestamps.is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn the_latest_outcome_is_applied_or_a_person_sees_it(events in arrivals(), registration in 0..12_usize, allowed in 0..64_u8) {
        let all = CYCLE.into_iter().flat_map(|(from, to)| [(from, to), (to, from)]);
        let moves: Vec<_> = all.enumerate().filter(|(bit, _)| allowed & (1 << bit) != 0).map(|(_, one)| one).collect();
        let task = play(allowing(&moves), &events, registration);
        let queued = task.task().conflicts.open().filter_map(|conflict| conflict.incoming.as_ref());
        let latest = events.iter().max().unwrap().1;
        prop_assert!(queued.chain(task.task().outcome()).any(|seen| seen.state.name() == latest));
    }
}

#[test]
fn a_query_that_may_not_have_seen_a_later_outcome_does_not_dismiss_it() {
    let mut task = registered(Policy { on_conflict: OnConflict::AskProvider, ..queried(allowing(&CYCLE)) });
    task.send("1", "failed");
    task.now = at_minute(10);
    assert_eq!(task.send("2", "succeeded"), "conflict");
    task.answer_next_query("failed");
    assert_eq!(task.open(), ["state_mismatch"]);
    task.answer_next_query("succeeded");
    assert_eq!((task.task().state(), task.open().len(), task.next_query()), (State::Succeeded, 0, None));
}

#[test]
fn a_time_far_in_the_future_does_not_outrank_true_events() {
    let mut task = registered(allowing(&CYCLE));
    task.send_dated(1_000_000, "failed");
    task.now = at_minute(10);
    assert_eq!(task.send_dated(10, "succeeded"), "superseded");
}
