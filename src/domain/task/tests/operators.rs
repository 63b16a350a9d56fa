use super::*;
use crate::domain::conflict::MAX_RESOLVED;
use crate::domain::{Choice, Decision};

impl Bench {
    pub(super) fn resolve(&mut self, choice: Choice) -> ConflictId {
        let id = self.task().conflicts.open().next().unwrap().id;
        self.mutate(|task, cx| task.resolve(id, &decision(choice), cx)).unwrap();
        id
    }
}

#[test]
fn what_an_operator_ruled_against_opens_nothing() {
    let mut task = registered(Policy::default());
    task.send("1", "succeeded 1");
    task.send("2", "failed");
    let kept = task.resolve(Choice::Keep);
    assert_eq!(task.conflict_of("3", "failed"), Some(kept));

    task.send("4", "succeeded 2");
    let overruled = task.resolve(set(State::Succeeded, Some("3")));
    for (id, text) in [("5", "succeeded 1"), ("6", "succeeded 2")] {
        assert_eq!(task.conflict_of(id, text), Some(overruled));
    }
    assert_eq!((&*task.result(), task.open().len(), task.told.len()), ("3", 0, 2));
}

#[test]
fn allow_does_not_move_what_an_operator_set() {
    let mut task =
        registered(allowing(&[(State::Succeeded, State::Failed), (State::Canceled, State::Succeeded)]));
    task.mutate(|task, cx| task.set_outcome(&decision(set(State::Succeeded, None)), cx)).unwrap();
    assert_eq!([task.send("1", "failed"), task.send("2", "canceled")], ["conflict"; 2]);
    assert_eq!(task.told, ["task.settled succeeded 1"]);
}

#[test]
fn a_set_is_safe_to_repeat_and_respects_the_revision() {
    let mut task = registered(Policy::default());
    task.send("1", "succeeded");
    let mut set_at = |revision, result| {
        let decision = Decision {
            seen: crate::domain::Seen { revision: Some(revision), etag: None },
            ..decision(set(State::Failed, Some(result)))
        };
        task.mutate(|task, cx| task.set_outcome(&decision, cx))
    };
    let changed = |revision| Err(Refusal::TaskChanged(revision));
    assert_eq!(
        [set_at(0, "1"), set_at(1, "1"), set_at(1, "1.0"), set_at(1, "2"), set_at(2, "1")],
        [changed(1), Ok(SetResult::Changed), Ok(SetResult::Repeated), changed(2), Ok(SetResult::Confirmed)]
    );
    assert_eq!((task.send("2", "succeeded"), task.open().len(), task.told.len()), ("conflict", 0, 2));
}

#[test]
fn a_foreign_outcome_can_be_accepted_only_if_it_is_one() {
    let mut task = Bench::new(Policy::default());
    task.register(Registration { owner: Some("ours".into()), ..shop() }).unwrap();
    let refused = task.send_from(None, "1", "running");
    assert_eq!(refused.outcome, Outcome::NotOwner);
    let open = refused.conflict.unwrap();
    assert!(task.mutate(|task, cx| task.resolve(open, &decision(Choice::Accept), cx)).is_err());
    task.resolve(Choice::Keep);
    assert_eq!(task.send_from(None, "1", "running"), refused);
    task.send_from(None, "2", "failed");
    task.resolve(Choice::Accept);
    assert_eq!((task.open().len(), task.told), (0, vec!["task.settled failed 1".to_owned()]));
}

#[test]
fn endless_decisions_stay_bounded_and_keep_the_first_settlement() {
    let mut task = registered(Policy::default());
    task.send("first", "succeeded 0");
    for n in 1..100 {
        task.query(&format!("succeeded {n}"));
        task.resolve(Choice::Accept);
    }
    let history = &task.task().history.entries;
    assert_eq!(
        (history.len(), history[0].outcome.name(), history[1].outcome.name()),
        (MAX_ENTRIES, "applied", "superseded")
    );
    assert_eq!((task.task().conflicts.all.len(), task.task().revision()), (MAX_RESOLVED, 100));
}

#[test]
fn a_closed_conflict_takes_its_own_decision_again_and_no_other() {
    let mut task = registered(Policy::default());
    task.send("1", "succeeded");
    task.send("2", "failed");
    let id = task.resolve(set(State::Canceled, Some("1")));
    let mut again = |choice| task.mutate(|task, cx| task.resolve(id, &decision(choice), cx));
    assert_eq!(again(set(State::Canceled, Some("1.0"))), Ok(None));
    for other in [set(State::Canceled, Some("2")), Choice::Keep] {
        assert_eq!(again(other), Err(Refusal::AlreadyResolved));
    }
    assert!(task.told.len() == 2 && task.task().conflicts.get(id).unwrap().actions().is_empty());
}

#[test]
fn what_an_operator_accepts_is_theirs_and_names_them() {
    let mut task = registered(allowing(&[(State::Failed, State::Canceled)]));
    task.send("1", "succeeded");
    task.send("2", "failed");
    task.now = Time::from_millis(5000);
    task.resolve(Choice::Accept);
    let entry = task.task().history.entries.last().unwrap();
    assert_eq!((entry.by.as_deref(), task.task().settled_at()), (Some("ops"), Some(task.now)));
    assert_eq!(task.send("3", "canceled"), "conflict");
}

#[test]
fn resolved_conflicts_alone_count_towards_their_cap() {
    let mut task = registered(Policy::default());
    task.send("first", "succeeded");
    for n in 0..MAX_RESOLVED - 1 {
        task.send(&n.to_string(), &format!("failed {n}"));
        task.resolve(Choice::Keep);
    }
    task.send("a", "canceled 1");
    task.send("b", "canceled 2");
    assert_eq!(task.task().conflicts.all.len(), MAX_RESOLVED + 1);
}
