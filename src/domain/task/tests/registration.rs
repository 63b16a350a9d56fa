use proptest::array::uniform3;
use proptest::collection::vec;
use proptest::prelude::any;
use proptest::sample::select;

use super::*;
use crate::domain::{Choice, MAX_ID};

const KINDS: [&str; 3] = ["a", "b", "c"];

fn adopter() -> ClientGrant {
    ClientGrant { client: "shop".into(), owner: None }
}

#[test]
fn a_registration_gets_the_fixed_owner_and_may_name_no_other() {
    let admit = |owner: Option<&str>, fixed: Option<&str>, names_owners| {
        let asked = Registration { owner: owner.map(String::from), ..shop() };
        let grant = ClientGrant { owner: fixed.map(String::from), ..adopter() };
        asked
            .validate(grant, Some(&"T-1".into()), &Policy { names_owners, ..Policy::default() })
            .map(|admitted| admitted.owner)
    };
    for (owner, fixed) in [(Some("a"), None), (None, Some("a")), (Some("a"), Some("a"))] {
        assert_eq!(admit(owner, fixed, true), Ok(Some("a".into())));
    }
    assert_eq!(admit(None, None, false), Ok(None));
    assert!(matches!(admit(Some("b"), Some("a"), true), Err(Refusal::Forbidden(_))));
    assert!(matches!(admit(Some("a"), None, false), Err(Refusal::Invalid(_))));
    let fits =
        |length| shop().validate(adopter(), Some(&"x".repeat(length).into()), &Policy::default()).is_ok();
    assert_eq!([0, 1, MAX_ID, MAX_ID + 1].map(fits), [false, true, true, false]);
}

#[test]
fn only_ignoring_and_rejecting_store_nothing() {
    for (unknown_task, expected, blank) in [
        (UnknownTask::Ignore, "ignored", true),
        (UnknownTask::Reject, "unknown_task", true),
        (UnknownTask::Park, "parked", false),
        (UnknownTask::Adopt, "applied", false),
    ] {
        let mut task = Bench::new(Policy { unknown_task, client: Some(adopter()), ..Policy::default() });
        assert_eq!((task.send("1", "failed"), task.record.is_empty()), (expected, blank));
    }
}

#[test]
fn a_flagged_outcome_is_applied_by_a_registration_or_an_adoption() {
    for adopt in [false, true] {
        let mut task = Bench::new(Policy::default());
        task.send("1", "failed");
        task.wake();
        if adopt {
            task.resolve(Choice::Adopt(adopter()));
        } else {
            task.register(shop()).unwrap();
        }
        assert_eq!((task.open().len(), task.task().settled_at()), (0, Some(task.now)));
        assert_eq!(task.told, ["task.settled failed 1"]);
    }
}

proptest::proptest! {
    #![proptest_config(seeded(500))]

    /// Each kind finds its own state, result and owner in each body.
    #[test]
    fn parking_gives_each_kind_what_it_would_have_had_if_registered_first(
        bodies in vec((0..3_u8, uniform3((0..5_usize, any::<bool>()))), 1..12),
        kind in select(KINDS.to_vec()),
    ) {
        let callbacks: Vec<_> = bodies.iter().map(|(id, readings)| {
            let readings = KINDS.iter().zip(readings).map(|(kind, (text, ours))| {
                let text = ["pending", "running", "succeeded 1", "succeeded 2", "failed"][*text];
                let (event_id, owner) = (Some(id.to_string().into()), ours.then(|| "ours".into()));
                let said = Observation { event_id, owner, ..observation(Via::Callback, text, &Policy::default()) };
                callback(Some(kind), said).report().unwrap().suggested.clone()
            });
            callback_read_as(readings.collect())
        }).collect();
        let terms = Registration { kind: Some(kind.into()), owner: Some("ours".into()), ..shop() };
        let [first, last] = [0, callbacks.len()].map(|early| {
            let mut task = Bench::new(Policy::default());
            callbacks[..early].iter().for_each(|callback| _ = task.ingest(callback));
            task.register(terms.clone()).unwrap();
            callbacks[early..].iter().for_each(|callback| _ = task.ingest(callback));
            let mismatches = task.task().conflicts.open().filter(|conflict| conflict.kind.is_mismatch()).count();
            (task.task().state(), task.task().outcome().map(|outcome| outcome.content), mismatches, task.told)
        });
        assert_eq!(first, last);
    }
}

#[test]
fn shrinking_keeps_who_and_when_and_lets_go_of_every_value() {
    let mut task = Bench::new(Policy::default());
    let (kind, request_id) = (Some("export".into()), Some("R-1".into()));
    let (metadata, deadline) = (Some(payload("1")), Some(Deadline::Never));
    task.now = Time::from_millis(1000);
    task.register(Registration { kind, request_id, metadata, deadline, ..shop() }).unwrap();
    task.now = Time::from_millis(2000);
    task.send("1", "succeeded 1");
    task.send("2", "succeeded 2");
    assert_eq!(task.task().snapshot().unwrap().payloads().len(), 2);
    task.resolve(Choice::Keep);
    task.wake();

    let shrunk = task.task();
    assert_eq!(
        shrunk.registration,
        Registration { kind: Some("export".into()), request_id: Some("R-1".into()), ..shop() }
    );
    assert_eq!((shrunk.created_at.millis(), shrunk.settled_at().map(Time::millis)), (1000, Some(2000)));
    assert_eq!(
        (shrunk.status, shrunk.snapshot().unwrap().payloads()),
        (RegistrationStatus::Shrunk, Default::default())
    );
    assert!(shrunk.conflicts.all.is_empty() && task.record.journal.callbacks.is_empty());
}
