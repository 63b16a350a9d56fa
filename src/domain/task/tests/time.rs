use super::*;
use crate::domain::Choice;
use crate::domain::policy::{OnConflict, Polling};

const DAY: u64 = 86_400;

fn polled(fetch_result: bool) -> Policy {
    let mut policy = Policy::default();
    policy.rules.polling = Some(Polling {
        interval: 10 * SECOND,
        max_interval: 40 * SECOND,
        timeout: SECOND,
        fetch_result,
        fetch_error: true,
    });
    policy
}

impl Bench {
    /// Goes to the task's timer. Gives that time in seconds, and whether the task is still there.
    pub(super) fn wake(&mut self) -> (u64, bool) {
        self.now = self.timer().unwrap();
        self.with(|record, cx| {
            record.run_deadlines(cx);
            record.expire(None, cx.now);
        });
        (self.now.millis() / 1000, self.record.task().is_some())
    }

    fn begin(&mut self) -> QueryLease {
        self.now = self.now.max(self.next_query().unwrap());
        self.with(|task, cx| task.begin_query(cx)).unwrap()
    }

    fn end(&mut self, ticket: QueryLease, answer: Option<&str>) {
        let answer = answer.map(|text| observation(Via::Query, text, &self.policy));
        self.with(|record, cx| record.end_query(ticket, answer, cx));
    }

    /// Makes the next query, and gives its time in seconds.
    fn poll(&mut self, answer: Option<&str>) -> u64 {
        let ticket = self.begin();
        self.end(ticket, answer);
        self.now.millis() / 1000
    }
}

#[test]
fn a_deadline_makes_unknown_which_stays_until_an_outcome() {
    let mut task = registered(Policy::default());
    assert_eq!(task.wake(), (DAY, true));
    assert_eq!(
        (task.send("1", "running"), task.task().state(), task.open()),
        ("progress", State::Unknown, vec!["deadline"])
    );
    task.resolve(Choice::Extend(Deadline::After(SECOND)));
    assert_eq!((task.task().state(), task.wake()), (State::Running, (DAY + 1, true)));
    task.resolve(Choice::Keep);
    assert_eq!(task.timer(), None);
    task.send("2", "succeeded");
    assert_eq!(task.told, ["task.unknown unknown 0", "task.unknown unknown 0", "task.settled succeeded 1"]);
}

#[test]
fn a_settled_task_shrinks_and_is_then_forgotten() {
    let mut task = registered(Policy::default());
    task.send("1", "succeeded 1");
    assert_eq!((task.wake(), &*task.result()), ((7 * DAY, true), "null"));
    assert_eq!(
        task.task().forgotten_no_sooner_than(task.policy.remember, task.now).millis(),
        90 * DAY * 1000
    );
    assert_eq!((task.send("1", "succeeded 2"), &*task.result()), ("already_settled", "null"));
    assert_eq!(
        (task.register(shop()), task.send("2", "failed"), task.timer()),
        (Ok(Created::Before), "conflict", None)
    );
    task.now = task.now + SECOND;
    assert_eq!(
        task.task().forgotten_no_sooner_than(task.policy.remember, task.now),
        task.now + task.policy.remember
    );
    task.now = Time::from_millis(7 * DAY * 1000);
    task.resolve(Choice::Keep);
    assert_eq!([task.wake(), task.wake()], [(14 * DAY, true), (97 * DAY, false)]);
    assert_eq!(task.told.len(), 1);
}

#[test]
fn parked_progress_expires_and_a_parked_outcome_is_flagged() {
    let mut task = Bench::new(Policy { retention: SECOND, ..Policy::default() });
    task.send("1", "running");
    assert_eq!(task.wake(), (1, false));
    task.send("2", "failed");
    assert_eq!((task.wake(), task.open(), task.timer()), ((3601, true), vec!["unknown_task"], None));
}

#[test]
fn a_kind_that_comes_with_a_callback_brings_its_deadline() {
    let mut policy = Policy::default();
    policy.kinds.push(Kind {
        name: "slow".into(),
        id_prefixes: Vec::new(),
        rules: Rules { deadline: Deadline::Never, ..Rules::default() },
    });
    for (given, expected) in [(None, None), (Some(Deadline::After(SECOND)), Some(Time::from_millis(1000)))] {
        let mut task = Bench::new(policy.clone());
        task.register(Registration { deadline: given, ..shop() }).unwrap();
        task.ingest(&callback(
            Some("slow"),
            Observation { event_id: Some("1".into()), ..observation(Via::Callback, "running", &policy) },
        ));
        assert_eq!((task.task().kind(), task.timer()), (Some("slow"), expected));
    }
}

#[test]
fn a_config_that_has_just_lost_its_query_leaves_a_due_one_to_other_instances() {
    let mut task = registered(polled(false));
    task.now = task.next_query().unwrap();
    task.policy = Policy::default();
    assert_eq!(task.with(|task, cx| task.begin_query(cx)), None);
    task.policy = polled(false);
    assert!(task.with(|task, cx| task.begin_query(cx)).is_some());
}

#[test]
fn gaps_grow_and_queries_end_with_the_task_or_its_tracking() {
    let mut task = registered(polled(false));
    assert_eq!(task.with(|task, cx| task.begin_query(cx)), None);
    assert_eq!(
        [None, Some("running"), Some("running"), Some("failed")].map(|answer| task.poll(answer)),
        [10, 30, 70, 110]
    );
    assert_eq!((task.next_query(), task.task().history.entries.len()), (None, 2));

    let mut task = registered(polled(false));
    let ticket = task.begin();
    task.mutate(|record, cx| record.untrack(&"shop".into(), cx)).unwrap();
    task.end(ticket, None);
    assert_eq!((task.next_query(), task.timer()), (None, None));
}

#[test]
fn only_a_query_begun_after_the_deadline_is_the_last() {
    let mut task = registered(polled(false));
    let early = task.begin();
    task.wake();
    task.end(early, None);
    assert_eq!((task.task().state(), task.poll(None)), (State::Pending, DAY));
    assert_eq!((task.task().state(), task.next_query()), (State::Unknown, None));

    let mut starved = registered(polled(false));
    assert_eq!([starved.wake().0, starved.wake().0], [DAY, DAY + 300]);
    assert_eq!(starved.told, ["task.unknown unknown 0"]);
}

#[test]
fn a_lease_that_has_passed_on_reschedules_nothing() {
    let mut task = registered(polled(false));
    let (lost, _current) = (task.begin(), task.begin());
    let before = task.task().poll;
    task.end(lost, Some("running"));
    assert_eq!((task.task().state(), task.task().poll), (State::Running, before));
}

#[test]
fn the_wait_for_a_result_ends_with_it_or_after_30_seconds() {
    for ending in ["result", "empty answer", "timer"] {
        let mut task = registered(polled(true));
        task.send("1", "succeeded");
        assert_eq!((task.poll(Some("running")), task.told.len()), (0, 0));
        match ending {
            "result" => assert_eq!(task.query("succeeded 1"), "already_settled"),
            "empty answer" => assert_eq!(task.poll(Some("succeeded")), 1),
            _ => assert_eq!(task.wake().0, 30),
        }
        assert_eq!((task.next_query(), task.told), (None, vec!["task.settled succeeded 1".to_owned()]));
    }
    let mut complete = registered(polled(true));
    complete.send("1", "succeeded 1");
    assert_eq!(complete.told.len(), 1);
}

#[test]
fn the_provider_decides_only_if_allowed_clear_and_in_time() {
    let disputed = |on_conflict| {
        let mut task = registered(Policy { on_conflict, ..polled(false) });
        task.send("1", "succeeded 1");
        task.send("2", "succeeded 2");
        task
    };
    for (on_conflict, answer, result, open) in [
        (OnConflict::AskProvider, "succeeded 2", "2", 0),
        (OnConflict::AskProvider, "succeeded 1", "1", 0),
        (OnConflict::AskProvider, "succeeded", "1", 1),
        (OnConflict::Queue, "succeeded 2", "1", 1),
    ] {
        let mut task = disputed(on_conflict);
        task.poll(Some(answer));
        assert_eq!((&*task.result(), task.open().len(), task.next_query()), (result, open, None), "{answer}");
        assert_eq!(task.task().conflicts.all.first().unwrap().evidence.len(), 2);
    }

    let mut changed = disputed(OnConflict::AskProvider);
    changed.mutate(|task, cx| task.set_outcome(&decision(set(State::Failed, None)), cx)).unwrap();
    changed.poll(Some("succeeded 2"));
    assert_eq!((changed.task().state(), changed.open().len()), (State::Failed, 1));

    changed.send("3", "canceled");
    changed.poll(Some("canceled"));
    assert_eq!((changed.task().state(), changed.open().len()), (State::Failed, 2));

    let mut silent = disputed(OnConflict::Queue);
    assert_eq!(std::iter::from_fn(|| silent.next_query().map(|_| silent.poll(None))).take(99).count(), 16);

    let mut fickle = disputed(OnConflict::AskProvider);
    fickle.poll(Some("succeeded 3"));
    assert_eq!((fickle.open().len(), fickle.next_query()), (2, None));

    let mut lagging = disputed(OnConflict::AskProvider);
    lagging.poll(Some("succeeded 1"));
    lagging.send("3", "succeeded 2");
    lagging.poll(Some("succeeded 2"));
    assert_eq!((&*lagging.result(), lagging.open().len()), ("2", 0));
}

#[test]
fn the_providers_choice_settles_as_its_answer() {
    let mut task = registered(Policy { on_conflict: OnConflict::AskProvider, ..polled(false) });
    task.send("1", "failed");
    task.send("2", "succeeded");
    task.now = Time::from_millis(5000);
    task.poll(Some("succeeded 7"));
    let outcome = task.task().outcome().unwrap();
    assert_eq!((outcome.via, outcome.at, &*task.result()), (Via::Query, task.now, "7"));
    assert_eq!(outcome.content, observation(Via::Query, "succeeded 7", &task.policy).content);
}

#[test]
fn only_an_answer_asked_for_after_a_contradiction_decides_it() {
    let mut task = registered(Policy { on_conflict: OnConflict::AskProvider, ..polled(false) });
    task.send("1", "succeeded 1");
    task.send("2", "succeeded 2");
    let (lost, current) = (task.begin(), task.begin());
    task.end(lost, Some("succeeded 2"));
    task.send("3", "succeeded 3");
    task.end(current, Some("succeeded 1"));
    assert_eq!((&*task.result(), task.open().len(), task.next_query()), ("1", 1, Some(task.now)));
}

#[test]
fn an_answer_decides_nothing_once_the_task_has_moved_on() {
    let mut policy = Policy { on_conflict: OnConflict::AskProvider, ..polled(false) };
    policy.rules.allow = Moves::new(vec![(State::Succeeded, State::Failed)]);
    let mut task = registered(policy);
    for (id, text) in [("1", "succeeded"), ("2", "canceled"), ("3", "failed")] {
        task.send(id, text);
    }
    task.poll(Some("canceled"));
    assert_eq!((task.task().state(), task.open().len()), (State::Failed, 1));
}

#[test]
fn a_repeated_contradiction_does_not_ask_again() {
    let mut task = registered(polled(false));
    task.send("1", "succeeded");
    for n in 0..=MAX_OPEN {
        task.send(&format!("other-{n}"), &format!("failed {n}"));
    }
    task.poll(Some("succeeded"));
    task.send("more", "canceled");
    task.send("again", "failed 0");
    assert_eq!(task.next_query(), None);
}

#[test]
fn a_kind_does_not_bring_back_a_deadline_that_was_moved() {
    let mut policy = Policy::default();
    policy.kinds.push(Kind {
        name: "quick".into(),
        id_prefixes: Vec::new(),
        rules: Rules { deadline: Deadline::After(SECOND), ..Rules::default() },
    });
    let mut task = registered(policy);
    task.wake();
    task.resolve(Choice::Extend(Deadline::Never));
    for kind in ["quick", "other"] {
        task.ingest(&callback(
            Some(kind),
            Observation {
                event_id: Some(kind.into()),
                ..observation(Via::Callback, "running", &task.policy)
            },
        ));
    }
    assert_eq!((task.task().kind(), task.timer()), (Some("quick"), None));
}
