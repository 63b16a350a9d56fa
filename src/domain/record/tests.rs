//! The journal's rules: who is told, what is kept, and what a replay or an erasure does.

use super::*;
use crate::domain::notification::{DeliveryState, NotificationState};
use crate::domain::policy::{ClientGrant, ClientSettings, OwnerCase, Subscriber};
use crate::domain::registration::Registration;
use crate::domain::testing::*;
use crate::domain::{Named, NotificationId, Policy, Recipient, Refusal, State, Time};

fn subscriber(client: &str, owner: Option<&str>, events: &[&str]) -> Subscriber {
    let grant = ClientGrant { client: client.into(), owner: owner.map(String::from) };
    Subscriber {
        grant,
        owner_case: OwnerCase::Sensitive,
        tasks: true,
        events: events.iter().map(|pattern| pattern.to_string()).collect(),
    }
}

fn replay_to(client: &str, replay_id: Option<&str>) -> ReplayCommand {
    ReplayCommand {
        unless_replayed_since: None,
        recipient: Recipient::Client(client.into()),
        replay_id: replay_id.map(String::from),
        by: "ops".into(),
    }
}

impl Bench {
    /// Each notification, as its type, recipient and state.
    fn notifications(&self) -> Vec<String> {
        self.record
            .journal
            .notifications()
            .map(|(message, one)| format!("{} {} {}", message.topic, one.recipient, one.public_state()))
            .collect()
    }

    fn ids(&self) -> Vec<NotificationId> {
        self.record.journal.notifications().map(|(_, one)| one.id).collect()
    }

    fn deliver_all(&mut self) {
        let all: Vec<_> = self.record.journal.notifications().map(|(_, one)| (one.id, one.replay)).collect();
        self.with(|record, cx| {
            all.into_iter().for_each(|(id, replay)| record.record_delivery(id, replay, cx))
        });
    }

    fn replay_all(&mut self, command: &ReplayCommand) -> Vec<NotificationId> {
        let candidates = self.record.replay_candidates(command, &self.policy);
        self.with(|record, cx| {
            candidates.iter().filter_map(|candidate| record.replay(candidate.target, command, cx)).collect()
        })
    }

    fn erase(&mut self, force: bool) -> Result<(), Refusal> {
        self.mutate(|record, cx| record.erase(&EraseCommand { by: "ops".into(), note: None, force }, cx))
    }
}

#[test]
fn a_notification_is_recorded_whatever_the_config_knows_of_its_client() {
    for (settings, state) in [(None, "pending"), (Some(true), "pending"), (Some(false), "unsent")] {
        let mut task = registered(Policy::default());
        task.recipients.clients = settings
            .map(|receives| ("shop".into(), ClientSettings { receives, progress: false }))
            .into_iter()
            .collect();
        task.send("1", "succeeded");
        assert_eq!(task.notifications(), [format!("task.settled shop {state}")]);
    }
}

#[test]
fn each_recipient_is_told_once_and_an_owner_narrows_a_subscription() {
    let subscribers = [("shop", None), ("books", None), ("ours", Some("a")), ("theirs", Some("b"))];
    for (owner, expected) in [(Some("a"), &["shop", "books", "ours"][..]), (None, &["shop", "books"])] {
        let subscribers = subscribers.map(|(client, owner)| subscriber(client, owner, &[])).into();
        let mut task = Bench::new(Policy { subscribers, ..Policy::default() });
        task.register(Registration { owner: owner.map(String::from), ..shop() }).unwrap();
        task.send_from(owner, "1", "succeeded");
        let recipients: Vec<_> =
            task.record.journal.notifications().map(|(_, one)| one.recipient.name()).collect();
        assert_eq!(recipients, expected);
        assert_eq!(task.ids().into_iter().collect::<std::collections::BTreeSet<_>>().len(), expected.len());
    }
}

#[test]
fn an_id_follows_from_what_is_reported_unless_an_earlier_task_still_has_it() {
    let settled_at = |now| {
        let mut task = Bench::new(Policy::default());
        task.now = Time::from_millis(now);
        task.register(shop()).unwrap();
        task.send("1", "succeeded");
        task
    };
    let mut first = settled_at(0);
    assert_eq!(first.ids(), settled_at(5000).ids());

    first.now = first.now + first.policy.remember;
    first.record.expire(None, first.now);
    first.register(shop()).unwrap();
    first.send("1", "succeeded");
    assert!(matches!(first.ids()[..], [old, new] if old != new));
}

#[test]
fn only_the_latest_progress_waits_and_none_once_the_task_has_settled() {
    let mut task = registered(Policy::default());
    task.send("0", "running 0");
    assert!(task.notifications().is_empty());
    task.recipients.clients.values_mut().for_each(|settings| settings.progress = true);
    for (event_id, text) in [("1", "running 1"), ("2", "running 1.0"), ("3", "running 2")] {
        task.send(event_id, text);
    }
    assert_eq!(
        (task.notifications(), task.task().progress.unwrap().0.sequence),
        (vec!["task.progress shop pending".into()], 2)
    );
    task.send("4", "succeeded");
    task.send("5", "running 3");
    assert_eq!(task.notifications(), ["task.settled shop pending"]);
}

#[test]
fn a_replay_keeps_the_id_and_the_expiry_and_new_ids_are_safe_to_repeat() {
    let mut task = registered(Policy::default());
    task.send("1", "succeeded");
    assert!(task.replay_all(&replay_to("shop", None)).is_empty());
    task.deliver_all();
    let (ids, expiry) = (task.ids(), task.record.next_expiry());

    task.now = task.now + 3600 * SECOND;
    assert_eq!(task.replay_all(&replay_to("shop", None)), ids);
    task.with(|record, cx| record.record_delivery(ids[0], 0, cx));
    assert_eq!(task.notifications(), ["task.settled shop pending"]);
    task.deliver_all();

    let renamed = task.replay_all(&replay_to("shop", Some("r-1")));
    task.deliver_all();
    let before = task.record.clone();
    assert_eq!((task.replay_all(&replay_to("shop", Some("r-1"))), &task.record), (renamed.clone(), &before));
    assert!(renamed != ids && task.record.next_expiry() == expiry);
    task.record.expire(None, expiry.unwrap());
    assert!(task.record.journal.is_empty());
}

#[test]
fn a_new_subscriber_can_start_in_the_past() {
    let mut task = registered(Policy::default());
    task.send("1", "succeeded");
    task.deliver_all();
    task.policy.subscribers.push(subscriber("books", None, &["export.*"]));
    let planned: Vec<_> = task
        .record
        .replay_candidates(&replay_to("books", None), &task.policy)
        .iter()
        .map(|one| one.id)
        .collect();
    assert_eq!(task.replay_all(&replay_to("books", None)), planned);
    assert_eq!(
        task.notifications(),
        ["task.settled shop delivered", "task.settled books pending", "event.received books pending"]
    );
    assert!(task.replay_all(&replay_to("books", None)).is_empty());
}

#[test]
fn a_replay_after_new_ids_sends_only_the_latest_id() {
    let mut task = registered(Policy::default());
    task.send("1", "succeeded");
    task.deliver_all();
    let renamed = task.replay_all(&replay_to("shop", Some("r-1")));
    task.deliver_all();
    assert_eq!(task.replay_all(&replay_to("shop", None)), renamed);
}

#[test]
fn a_stale_queue_entry_does_not_remove_progress_that_was_delivered() {
    let mut task = registered(Policy::default());
    task.recipients.clients.values_mut().for_each(|settings| settings.progress = true);
    task.send("1", "running 1");
    task.deliver_all();
    task.send("2", "running 2");
    let ids = task.ids();
    task.with(|record, cx| _ = record.notification_to_lease(ids[0], cx));
    assert_eq!(task.ids(), ids);
}

#[test]
fn a_discard_is_kept_for_retention_even_if_nothing_else_is() {
    let mut task = registered(Policy::default());
    task.send("1", "succeeded");
    task.now = task.now + task.policy.remember;
    task.record.expire(None, task.now);
    let id = task.ids()[0];
    task.with(|record, cx| record.discard_notification(id, Discard::Forced, "ops", cx)).unwrap();
    assert!(!task.record.is_empty() && task.record.journal.actions.len() == 1);
    assert_eq!(task.record.next_expiry(), Some(task.now + task.policy.retention));
    task.record.expire(None, task.now + task.policy.retention);
    assert!(task.record.is_empty());
}

#[test]
fn an_erased_task_keeps_its_verdicts_and_stores_no_further_content() {
    let mut task = Bench::new(Policy::default());
    task.register(Registration { reference: Some("order-7".into()), metadata: Some(payload("1")), ..shop() })
        .unwrap();
    assert!(matches!(task.erase(true), Err(Refusal::InUse(_))));
    task.send("1", "succeeded 1");
    task.send("2", "failed 2");
    assert!(matches!(task.erase(false), Err(Refusal::InUse(_))));
    task.erase(true).unwrap();
    assert!(task.notifications().is_empty() && task.open().is_empty());

    assert_eq!([task.send("1", "succeeded 1"), task.send("3", "canceled 3")], ["duplicate", "conflict"]);
    let stored = format!("{:?}", task.record);
    assert!(!stored.contains("Payload") && !stored.contains("order-7"), "{stored}");
    assert_eq!((task.task().state(), task.task().revision()), (State::Succeeded, 1));
}

#[test]
fn without_the_journal_only_a_parked_body_is_kept() {
    let mut task = Bench::new(Policy { journal: false, ..Policy::default() });
    let bodies = |task: &Bench| {
        task.record.journal.callbacks.iter().filter(|entry| entry.arrival.body.is_some()).count()
    };
    task.send("1", "running");
    assert_eq!(bodies(&task), 1);
    task.register(shop()).unwrap();
    task.send("2", "succeeded");
    let outcomes: Vec<_> = task.record.journal.callbacks.iter().map(|entry| entry.outcome.name()).collect();
    assert_eq!((bodies(&task), outcomes), (0, vec!["parked", "applied"]));
}

#[test]
fn an_undelivered_notification_never_expires_and_moves_out_of_a_full_record_under_its_id() {
    let mut task = registered(Policy::default());
    for n in 0..40 {
        task.mutate(|record, cx| record.set_outcome(&decision(set(State::Failed, Some(&n.to_string()))), cx))
            .unwrap();
    }
    let ids = task.ids();
    let moved: Vec<_> = task.record.split_off_notifications(None).into_iter().map(|(id, _)| id).collect();
    assert_eq!((moved.len(), [moved, task.ids()].concat()), (8, ids));

    task.record.journal.messages[0].notifications[0].state = DeliveryState::Dead;
    task.record.expire(None, Time::MAX);
    let states: Vec<_> = task.record.journal.notifications().map(|(_, one)| one.public_state()).collect();
    assert_eq!((task.record.task(), states.len(), states[0]), (None, 32, NotificationState::Dead));
}
