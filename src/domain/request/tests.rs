use super::*;
use crate::domain::fixtures::*;
use crate::domain::policy::Submitting;
use crate::domain::{Deadline, End, Halt, Named, Policy, Retry, Via};

fn request(keyed: bool) -> Bench<Request> {
    let retry = Retry { attempts: 3, base: SECOND, cap: SECOND, budget: 60 * SECOND };
    let policy = Policy {
        submitting: Some(Submitting { keyed, lookup: true, timeout: SECOND, retry }),
        ..Policy::default()
    };
    let (owner, deadline) = (Some("ours".into()), Some(Deadline::After(10 * SECOND)));
    let terms = Registration { client: "shop".into(), owner, deadline, ..Registration::default() };
    let fingerprint = Fingerprint::new(None, None, &terms);
    Bench::of(Request::new(("exports", "R-1"), None, terms, fingerprint, Time::default()), policy)
}

impl Bench<Request> {
    fn begin(&mut self, may_call: bool) -> Option<Work> {
        self.now = self.now.max(self.record.due()?);
        self.with(|request, cx| request.begin(may_call, cx))
    }

    fn lease(&mut self) -> Time {
        let Some(Work::Submit(lease)) = self.begin(true) else { panic!("no attempt is due") };
        lease
    }

    fn end(&mut self, lease: Time, (status, end): (Option<u16>, End), task_id: Option<&str>) {
        let attempt = Attempt { at: lease, status, end };
        let answer = Answer { attempt, task_id: task_id.map(String::from), body: None, retry_after: None };
        self.with(|request, cx| request.end_attempt(lease, answer, cx));
    }

    fn hear(&mut self, task_id: &str, owner: &str) -> Claimed {
        let event =
            Observation { owner: Some(owner.into()), ..observation(Via::Callback, "running", &self.policy) };
        self.with(|request, cx| request.hear(task_id, &callback(None, event), cx))
    }
}

const NO_LINE: (Option<u16>, End) = (None, End::NotConnected);
const TIMEOUT: (Option<u16>, End) = (None, End::Timeout);

const fn answered(status: u16) -> (Option<u16>, End) {
    (Some(status), End::Complete)
}

#[test]
fn only_certainty_rejects() {
    for (keyed, answers, expected) in [
        (true, vec![answered(400)], "rejected"),
        (true, vec![NO_LINE, answered(404)], "rejected"),
        (false, vec![NO_LINE; 3], "rejected"),
        (true, vec![TIMEOUT, answered(400)], "unknown"),
        (true, vec![TIMEOUT, NO_LINE, NO_LINE], "unknown"),
        (true, vec![answered(408), answered(409), answered(429)], "unknown"),
        (true, vec![answered(500), answered(302), answered(200)], "unknown"),
        (false, vec![(Some(400), End::ClosedEarly)], "unknown"),
        (false, vec![NO_LINE, answered(503)], "unknown"),
    ] {
        let mut request = request(keyed);
        for answer in &answers {
            let lease = request.lease();
            request.end(lease, *answer, None);
        }
        assert_eq!(
            (request.record.attempts.len(), &request.told),
            (answers.len(), &vec![format!("request.{expected} 1")]),
            "{answers:?}"
        );
        assert_eq!(request.record.conflicts.any_open(), expected == "unknown");
    }
}

#[test]
fn a_lost_lease_is_a_doubtful_attempt_whose_late_answer_still_counts() {
    let mut request = request(false);
    let lease = request.lease();
    assert_eq!((request.begin(true), request.record.state), (None, RequestState::Unknown));
    request.end(lease, answered(200), Some("T-1"));
    assert_eq!(request.begin(true), Some(Work::Bind("T-1".into())));
    assert_eq!(request.with(|request, cx| request.conclude("T-1", true, cx)), None);
    assert_eq!(
        (request.record.state.name(), request.record.conflicts.any_open(), request.record.due()),
        ("accepted", false, None)
    );
}

#[test]
fn the_first_task_id_wins_and_only_the_right_owner_binds() {
    let mut request = request(true);
    assert_eq!(
        [request.hear("T-0", "theirs"), request.hear("T-1", "ours"), request.hear("T-1", "ours")],
        [Claimed::Nothing, Claimed::Pending, Claimed::Pending]
    );
    assert!(matches!(request.hear("T-2", "ours"), Claimed::Mismatch(_)));
    request.with(|request, cx| request.conclude("T-1", true, cx));
    assert_eq!(
        (request.hear("T-1", "ours"), open_kinds(&request.record.conflicts)),
        (Claimed::Nothing, vec!["request_mismatch"])
    );
    assert_eq!(request.record.timer(), None);
}

#[test]
fn a_task_that_is_not_free_leaves_the_request_unknown() {
    let mut request = request(true);
    let lease = request.lease();
    request.end(lease, answered(201), Some("T-1"));
    assert!(request.with(|request, cx| request.conclude("T-1", false, cx)).is_some());
    assert_eq!(open_kinds(&request.record.conflicts), ["request_mismatch", "unknown_request"]);
}

#[test]
fn stopping_hears_the_attempt_out_and_a_new_round_keeps_the_doubt() {
    let mut request = request(true);
    let lease = request.lease();
    request.with(Request::stop);
    assert_eq!(request.record.state, RequestState::Submitting);
    request.end(lease, TIMEOUT, None);
    request.step(Request::retry).unwrap();
    let lease = request.lease();
    request.end(lease, answered(400), None);
    assert_eq!(
        (request.alerts, request.told),
        (1, vec!["request.unknown 1".to_owned(), "request.unknown 3".into()])
    );
}

#[test]
fn what_was_never_sent_is_rejected_and_a_callback_for_it_is_a_mismatch() {
    let (mut stopped, mut refused) = (request(true), request(true));
    stopped.with(Request::stop);
    while refused.record.due().is_some() {
        assert_eq!(refused.begin(false), None);
    }
    assert_eq!((refused.now.millis(), &refused.told), (60_000, &stopped.told));
    assert!(stopped.record.state == RequestState::Rejected && stopped.record.timer().is_some());
    assert!(matches!(stopped.hear("T-1", "ours"), Claimed::Mismatch(_)));
}

#[test]
fn lookups_go_on_until_the_deadline() {
    let mut request = request(false);
    let lease = request.lease();
    request.end(lease, TIMEOUT, None);
    let times: Vec<_> =
        std::iter::from_fn(|| request.begin(true).map(|_| request.now.millis() / 1000)).take(20).collect();
    assert_eq!((times, request.record.timer()), (vec![0, 1, 3, 7, 10], None));
}

#[test]
fn the_budget_also_runs_while_nothing_does() {
    for (resumed, expected) in [(61, RequestState::Submitting), (62, RequestState::Unknown)] {
        let mut request = request(true);
        let lease = request.lease();
        request.end(lease, TIMEOUT, None);
        request.now = request.now + resumed * SECOND;
        request.begin(true);
        assert_eq!(request.record.state, expected);
    }
}

fn unknown() -> (Bench<Request>, Print) {
    let mut request = request(true);
    let lease = request.lease();
    request.with(Request::stop);
    request.end(lease, TIMEOUT, None);
    let id = request.record.conflicts.open().next().unwrap().id;
    (request, id)
}

#[test]
fn an_operator_binds_or_rejects_it_but_not_while_something_else_is_deciding() {
    let resolve = |request: &mut Bench<Request>, id, choice| {
        request.step(|request, cx| request.resolve(id, &decision(choice), cx)).is_ok()
    };
    let bind = |task_id: &str| Choice::Bind(task_id.into());

    let (mut request, id) = unknown();
    let tries = [bind("T-1"), bind("T-1"), bind("T-2"), Choice::Reject];
    assert_eq!(tries.map(|choice| resolve(&mut request, id, choice)), [true, true, false, false]);
    request.with(|request, cx| request.conclude("T-1", true, cx));
    assert_eq!(request.record.conflicts.get(id).unwrap().resolution.as_ref().unwrap().by, "ops");
    assert_eq!([bind("T-1"), bind("T-2")].map(|choice| resolve(&mut request, id, choice)), [true, false]);
    assert!(matches!(request.hear("T-2", "ours"), Claimed::Mismatch(_)));

    let (mut request, id) = unknown();
    request.step(Request::retry).unwrap();
    assert!(!resolve(&mut request, id, Choice::Reject));
    request.with(Request::stop);
    assert!(resolve(&mut request, id, Choice::Reject));
    assert_eq!((request.record.state, request.record.conflicts.any_open()), (RequestState::Rejected, false));
}

#[test]
fn it_is_kept_while_it_is_looked_up_and_as_long_as_its_task() {
    let (mut request, id) = unknown();
    request.step(|request, cx| request.resolve(id, &decision(Choice::Keep), cx)).unwrap();
    assert_eq!(request.record.timer(), None);
    request.hear("T-1", "ours");
    request.with(|request, cx| request.conclude("T-1", true, cx));
    assert!(request.record.review(Some(Time::from_millis(9000)), Time::default()));
    assert_eq!(request.record.timer(), Some(Time::from_millis(10_000)));
    assert!(!request.record.review(None, Time::default()));
}

#[test]
fn a_repeat_with_other_values_is_told_which() {
    let terms = Registration { client: "shop".into(), ..Registration::default() };
    let print = |params: &str, metadata: &str| {
        Fingerprint::new(Json::parse(params).ok().as_ref(), Json::parse(metadata).ok().as_ref(), &terms)
    };
    let first = print(r#"{"a":0,"a":1,"b":2}"#, "1");
    let request = Request::new(("exports", "R-1"), None, terms.clone(), first.clone(), Time::default());
    let differing = |params, metadata| match request.admit_repeat("shop", &print(params, metadata)) {
        Err(Halt::Refused(Refusal::ParametersDiffer(names))) => names.join(" "),
        other => format!("{other:?}"),
    };
    assert_eq!(differing(r#"{"b":2.0,"a":1}"#, "1"), "Ok(())");
    assert_eq!(differing(r#"{"a":1,"b":2}"#, "2"), "metadata");
    assert_eq!(differing(r#"{"a":0,"a":1,"b":3,"c":4}"#, "1"), "params params/b params/c");
    assert_eq!(request.admit_repeat("other", &first), Err(Refusal::Taken("request").into()));
}

#[test]
fn without_a_key_nothing_doubtful_is_sent_again() {
    let mut request = request(false);
    let lease = request.lease();
    request.end(lease, TIMEOUT, None);
    let retried = request.step(Request::retry);
    assert!(matches!(retried, Err(Halt::Refused(Refusal::NotRetryable(_)))));
}

#[test]
fn a_new_round_has_a_new_budget() {
    let mut request = request(true);
    let lease = request.lease();
    request.end(lease, answered(400), None);
    request.now = request.now + 600 * SECOND;
    request.step(Request::retry).unwrap();
    for _ in 0..3 {
        let lease = request.lease();
        request.end(lease, NO_LINE, None);
    }
    assert_eq!((request.record.state, request.record.attempts.len()), (RequestState::Rejected, 4));
}

#[test]
fn the_failure_of_a_lease_that_has_passed_on_changes_nothing() {
    let mut request = request(true);
    let lost = request.lease();
    assert_eq!(request.begin(true), None);
    request.lease();
    let before = request.record.clone();
    request.end(lost, answered(400), None);
    assert_eq!(request.record, before);
}

#[test]
fn a_claim_that_fails_leaves_an_attempt_under_way_to_be_heard() {
    let mut request = request(true);
    request.lease();
    request.hear("T-1", "ours");
    assert!(request.with(|request, cx| request.conclude("T-1", false, cx)).is_some());
    assert_eq!(request.record.state, RequestState::Submitting);
}

#[test]
fn nothing_is_called_behind_an_open_breaker_or_without_a_submit_table() {
    let mut unknown = request(false);
    let lease = unknown.lease();
    unknown.end(lease, TIMEOUT, None);
    assert_eq!([unknown.begin(false), unknown.begin(true)], [None, Some(Work::Lookup)]);

    let mut orphan = request(true);
    orphan.policy.submitting = None;
    assert_eq!((orphan.begin(true), orphan.record.state), (None, RequestState::Rejected));
}
