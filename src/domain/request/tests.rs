use super::ProviderCalls::{Allowed, Blocked};
use super::*;
use crate::domain::policy::Rules;
use crate::domain::policy::Submitting;
use crate::domain::registration::Registration;
use crate::domain::snapshot::RequestState;
use crate::domain::task::Binding;
use crate::domain::testing::*;
use crate::domain::{
    Attempt, Choice, ConflictId, Context, Deadline, End, Named, Observation, Policy, Refusal, Retry, Time,
    Via,
};
use crate::json::Json;

fn request(idempotent: bool) -> Bench {
    let retry = Retry { attempts: 3, base: SECOND, cap: SECOND, budget: 60 * SECOND };
    let policy = Policy {
        rules: Rules {
            submitting: Some(Submitting {
                key_lifetime: idempotent.then_some(3600 * SECOND),
                keeps_answer: false,
                has_lookup: true,
                timeout: SECOND,
                retry,
            }),
            ..Rules::default()
        },
        ..Policy::default()
    };
    let (owner, deadline) = (Some("ours".into()), Some(Deadline::After(10 * SECOND)));
    let terms = Registration { client: "shop".into(), owner, deadline, ..Registration::default() };
    let fingerprint = RequestFingerprint::new(None, None, &terms);
    let mut bench = Bench::new(policy);
    bench
        .mutate(|record, _| {
            record.submit(Request::new("R-1".into(), None, terms, fingerprint, Time::default()), Allowed)
        })
        .unwrap();
    bench
}

impl Bench {
    fn request(&self) -> &Request {
        self.record.request().unwrap()
    }

    fn try_change<T>(
        &mut self,
        change: impl FnOnce(&mut Request, &mut Context) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.mutate(|record, cx| change(record.request_mut()?, cx))
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Request, &mut Context) -> T) -> T {
        self.try_change(|request, cx| Ok(change(request, cx))).unwrap()
    }

    fn begin_work(&mut self, calls: ProviderCalls) -> Option<RequestWork> {
        self.now = self.now.max(self.request().due()?);
        self.change(|request, cx| request.begin_work(calls, cx))
    }

    fn lease(&mut self) -> Time {
        let Some(RequestWork::Submit(lease)) = self.begin_work(Allowed) else { panic!("no attempt is due") };
        lease
    }

    fn answer(&mut self, lease: Time, (status, end): (Option<u16>, End), task_id: Option<&str>) {
        let attempt = Attempt { at: lease, status, end };
        let answer = SubmissionAnswer {
            task_id: task_id.map(Into::into),
            is_rate_limited: status == Some(429),
            ..SubmissionAnswer::bare(attempt, "no")
        };
        self.change(|request, cx| request.end_attempt(lease, answer, cx));
    }

    fn claim(&mut self, task_id: &str, owner: &str) -> Claimed {
        let event =
            Observation { owner: Some(owner.into()), ..observation(Via::Callback, "running", &self.policy) };
        let mut report = callback(None, event).report().unwrap().clone();
        report.task_id = task_id.into();
        self.change(|request, cx| request.claim_by_callback(&report, cx))
    }
}

const NO_LINE: (Option<u16>, End) = (None, End::NotConnected);
const TIMEOUT: (Option<u16>, End) = (None, End::Timeout);

const fn answered(status: u16) -> (Option<u16>, End) {
    (Some(status), End::Complete)
}

#[test]
fn only_certainty_rejects() {
    for (idempotent, answers, expected) in [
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
        let mut request = request(idempotent);
        for answer in &answers {
            let lease = request.lease();
            request.answer(lease, *answer, None);
        }
        assert_eq!(
            (request.request().attempts.len(), &request.told),
            (answers.len(), &vec![format!("request.{expected} 1")]),
            "{answers:?}"
        );
        assert_eq!(request.request().conflicts.any_open(), expected == "unknown");
    }
}

#[test]
fn a_lost_lease_is_a_doubtful_attempt_whose_late_answer_still_counts() {
    let mut request = request(false);
    let lease = request.lease();
    assert_eq!((request.begin_work(Allowed), request.request().state), (None, RequestState::Unknown));
    request.answer(lease, answered(200), Some("T-1"));
    assert_eq!(request.begin_work(Allowed), Some(RequestWork::FinishClaim));
    assert_eq!(request.change(|request, cx| request.conclude_claim(&"T-1".into(), Binding::Bound, cx)), None);
    assert_eq!(
        (request.request().state.name(), request.request().conflicts.any_open(), request.request().due()),
        ("accepted", false, None)
    );
}

#[test]
fn the_first_task_id_wins_and_only_the_right_owner_binds() {
    let mut request = request(true);
    assert_eq!(
        [request.claim("T-0", "theirs"), request.claim("T-1", "ours"), request.claim("T-1", "ours")],
        [Claimed::Nothing, Claimed::Pending, Claimed::Pending]
    );
    assert!(matches!(request.claim("T-2", "ours"), Claimed::Mismatch(_)));
    request.change(|request, cx| request.conclude_claim(&"T-1".into(), Binding::Bound, cx));
    assert_eq!((request.claim("T-1", "ours"), request.open()), (Claimed::Nothing, vec!["request_mismatch"]));
    assert_eq!(request.request().expires_at(), None);
}

#[test]
fn a_task_that_is_not_free_leaves_the_request_unknown() {
    let mut request = request(true);
    let lease = request.lease();
    request.answer(lease, answered(201), Some("T-1"));
    assert!(
        request.change(|request, cx| request.conclude_claim(&"T-1".into(), Binding::Taken, cx)).is_some()
    );
    assert_eq!(request.open(), ["request_mismatch", "unknown_request"]);
}

#[test]
fn stopping_hears_the_attempt_out_and_a_new_round_keeps_the_doubt() {
    let mut request = request(true);
    let lease = request.lease();
    request.change(Request::stop);
    assert_eq!(request.request().state, RequestState::Submitting);
    request.answer(lease, TIMEOUT, None);
    request.try_change(Request::retry).unwrap();
    let lease = request.lease();
    request.answer(lease, answered(400), None);
    assert_eq!(
        (request.alerts, request.told),
        (1, vec!["request.unknown 1".to_owned(), "request.unknown 3".into()])
    );
}

#[test]
fn what_was_never_sent_is_rejected_and_a_callback_for_it_is_a_mismatch() {
    let (mut stopped, mut refused) = (request(true), request(true));
    stopped.change(Request::stop);
    while refused.request().due().is_some() {
        assert_eq!(refused.begin_work(Blocked), None);
    }
    assert_eq!((refused.now.millis(), &refused.told), (60_000, &stopped.told));
    assert!(stopped.request().state == RequestState::Rejected && stopped.request().expires_at().is_some());
    assert!(matches!(stopped.claim("T-1", "ours"), Claimed::Mismatch(_)));
}

#[test]
fn lookups_go_on_until_the_deadline() {
    let mut request = request(false);
    let lease = request.lease();
    request.answer(lease, TIMEOUT, None);
    let times: Vec<_> =
        std::iter::from_fn(|| request.begin_work(Allowed).map(|_| request.now.millis() / 1000))
            .take(20)
            .collect();
    assert_eq!((times, request.request().expires_at()), (vec![0, 1, 3, 7, 10], None));
}

#[test]
fn the_budget_also_runs_while_nothing_does() {
    for (resumed, expected) in [(61, RequestState::Submitting), (62, RequestState::Unknown)] {
        let mut request = request(true);
        let lease = request.lease();
        request.answer(lease, TIMEOUT, None);
        request.now = request.now + resumed * SECOND;
        request.begin_work(Allowed);
        assert_eq!(request.request().state, expected);
    }
}

fn unknown() -> (Bench, ConflictId) {
    let mut request = request(true);
    let lease = request.lease();
    request.change(Request::stop);
    request.answer(lease, TIMEOUT, None);
    let id = request.request().conflicts.open().next().unwrap().id;
    (request, id)
}

#[test]
fn an_operator_binds_or_rejects_it_but_not_while_something_else_is_deciding() {
    let resolve = |request: &mut Bench, id, choice| {
        request.try_change(|request, cx| request.resolve(id, &decision(choice), cx)).is_ok()
    };
    let bind = |task_id: &str| Choice::Bind(task_id.into());

    let (mut request, id) = unknown();
    let tries = [bind("T-1"), bind("T-1"), bind("T-2"), Choice::Reject];
    assert_eq!(tries.map(|choice| resolve(&mut request, id, choice)), [true, true, false, false]);
    request.change(|request, cx| request.conclude_claim(&"T-1".into(), Binding::Bound, cx));
    assert_eq!(request.request().conflicts.get(id).unwrap().resolution.as_ref().unwrap().by, "ops");
    assert_eq!([bind("T-1"), bind("T-2")].map(|choice| resolve(&mut request, id, choice)), [true, false]);
    assert!(matches!(request.claim("T-2", "ours"), Claimed::Mismatch(_)));

    let (mut request, id) = unknown();
    request.try_change(Request::retry).unwrap();
    assert!(!resolve(&mut request, id, Choice::Reject));
    request.change(Request::stop);
    assert!(resolve(&mut request, id, Choice::Reject));
    assert_eq!(
        (request.request().state, request.request().conflicts.any_open()),
        (RequestState::Rejected, false)
    );
}

#[test]
fn it_is_kept_while_it_is_looked_up_and_as_long_as_its_task() {
    let (mut request, id) = unknown();
    request.try_change(|request, cx| request.resolve(id, &decision(Choice::Keep), cx)).unwrap();
    assert_eq!(request.request().expires_at(), None);
    request.claim("T-1", "ours");
    request.change(|request, cx| request.conclude_claim(&"T-1".into(), Binding::Bound, cx));
    request.now = request.request().expires_at().unwrap();
    let until = request.now + 9 * SECOND;
    request.record.expire(Some(until), request.now);
    assert_eq!(request.request().expires_at(), Some(until + SECOND));
    request.record.expire(None, until + SECOND);
    assert!(request.record.request().is_none());
}

#[test]
fn a_repeat_with_other_values_is_told_which() {
    let terms = Registration { client: "shop".into(), ..Registration::default() };
    let print = |params: &str, metadata: &str| {
        RequestFingerprint::new(
            Json::parse(params).ok().as_ref(),
            Json::parse(metadata).ok().as_ref(),
            &terms,
        )
    };
    let first = print(r#"{"a":0,"a":1,"b":2}"#, "1");
    let request = Request::new("R-1".into(), None, terms.clone(), first.clone(), Time::default());
    let differing = |params, metadata| match request.check_repeat(&"shop".into(), &print(params, metadata)) {
        Err(Refusal::ParametersDiffer(names)) => names.join(" "),
        other => format!("{other:?}"),
    };
    assert_eq!(differing(r#"{"b":2.0,"a":1}"#, "1"), "Ok(())");
    assert_eq!(differing(r#"{"a":1,"b":2}"#, "2"), "metadata");
    assert_eq!(differing(r#"{"a":0,"a":1,"b":3,"c":4}"#, "1"), "params params/b params/c");
    assert_eq!(
        request.check_repeat(&"other".into(), &first),
        Err(Refusal::Taken("this request belongs to another client"))
    );
}

#[test]
fn without_a_key_nothing_doubtful_is_sent_again() {
    let mut request = request(false);
    let lease = request.lease();
    request.answer(lease, TIMEOUT, None);
    let retried = request.try_change(Request::retry);
    assert!(matches!(retried, Err(Refusal::NotRetryable(_))));
}

#[test]
fn a_new_round_has_a_new_budget() {
    let mut request = request(true);
    let lease = request.lease();
    request.answer(lease, answered(400), None);
    request.now = request.now + 600 * SECOND;
    request.try_change(Request::retry).unwrap();
    for _ in 0..3 {
        let lease = request.lease();
        request.answer(lease, NO_LINE, None);
    }
    assert_eq!((request.request().state, request.request().attempts.len()), (RequestState::Rejected, 4));
}

#[test]
fn the_failure_of_a_lease_that_has_passed_on_changes_nothing() {
    let mut request = request(true);
    let lost = request.lease();
    assert_eq!(request.begin_work(Allowed), None);
    request.lease();
    let before = request.record.clone();
    request.answer(lost, answered(400), None);
    assert_eq!(request.record, before);
}

#[test]
fn a_claim_that_fails_leaves_an_attempt_under_way_to_be_heard() {
    let mut request = request(true);
    request.lease();
    request.claim("T-1", "ours");
    assert!(
        request.change(|request, cx| request.conclude_claim(&"T-1".into(), Binding::Taken, cx)).is_some()
    );
    assert_eq!(request.request().state, RequestState::Submitting);
}

#[test]
fn nothing_is_called_behind_an_open_breaker_or_without_a_submit_table() {
    let mut unknown = request(false);
    let lease = unknown.lease();
    unknown.answer(lease, TIMEOUT, None);
    assert_eq!([unknown.begin_work(Blocked), unknown.begin_work(Allowed)], [None, Some(RequestWork::Lookup)]);

    let mut orphan = request(true);
    orphan.policy.rules.submitting = None;
    let before = orphan.record.clone();
    assert_eq!((orphan.begin_work(Allowed), orphan.record), (None, before));
}

#[test]
fn a_wait_goes_on_for_an_answer_that_a_callback_has_overtaken_but_not_beyond_its_lease() {
    let mut bench = Bench::new(Policy::default());
    let retry = Retry { attempts: 1, base: SECOND, cap: SECOND, budget: SECOND };
    bench.policy.rules.submitting = Some(Submitting {
        key_lifetime: None,
        has_lookup: false,
        keeps_answer: true,
        timeout: SECOND,
        retry,
    });
    let fingerprint = RequestFingerprint::new(None, None, &shop());
    bench.with(|record, cx| {
        record.submit(Request::new("R-1".into(), None, shop(), fingerprint, cx.now), Allowed).unwrap();
        let request = record.request_mut().unwrap();
        request.begin_work(Allowed, cx).unwrap();
        request.claim_by_lookup(&"T-1".into(), cx);
        request.conclude_claim(&"T-1".into(), Binding::Bound, cx);
        assert_eq!((request.state.name(), request.ends_wait()), ("accepted", false));

        cx.now = request.due().unwrap();
        assert_eq!(request.begin_work(Allowed, cx), None);
        assert_eq!((request.state.name(), request.ends_wait()), ("accepted", true));
    });
}
