//! What happens over days, and between the paths by which an outcome arrives.

use super::*;
use crate::domain::{Action, ResolveCommand, State};
use crate::schema::keys;
use crate::service::tasks::tracking::Report;
use crate::txn::{Transactions, Update, WhenFull};

#[tokio::test(start_paused = true)]
async fn a_task_id_that_is_used_again_after_remember_is_still_told() {
    let instance = Instance::start("", &format!("{ADOPT}retention = '5m'\nremember = '10m'"));
    instance.settle("T-1").await;
    sleep(HOUR / 10).await;
    assert_eq!(
        instance.callback("E-2", "T-1", "succeeded", Value::Null).await.unwrap(),
        Outcome::AlreadySettled
    );
    sleep(HOUR / 2).await;
    assert!(instance.store().values.is_empty());
    instance.callback("E-1", "T-1", "succeeded", json!("another")).await.unwrap();
    sleep(SECOND).await;
    // The id follows from the task alone, so that a failover repeats it. `docs/reference/rules.md` warns of this.
    let ids: Vec<_> = instance.peers().calls.iter().map(|call| call.webhook_id.clone()).collect();
    assert!(matches!(&ids[..], [Some(first), Some(second)] if first == second));
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_sources_own_word_means_the_same_by_callback_and_by_report() {
    let instance = Instance::start("", &format!("{ADOPT}statuses.failed = ['canceled']"));
    instance.callback("E-1", "T-1", "canceled", Value::Null).await.unwrap();
    let (config, source, task_id) = (instance.services.config.get(), "exports".into(), "T-1".into());
    let report = instance.services.tasks.report(
        &config.clients["shop"],
        &source,
        &task_id,
        Report { status: "canceled".into(), result: None, error: None, occurred_at: None },
    );
    let ack = report.await.unwrap();
    assert_eq!((ack.outcome, ack.state), (Outcome::AlreadySettled, Some(State::Failed)));
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn setting_the_outcome_that_a_task_has_says_what_changed() {
    let instance = Instance::start("", ADOPT);
    instance.settle("T-1").await;
    for (state, has_notice) in [(State::Succeeded, true), (State::Failed, false)] {
        let command = ResolveCommand { state: Some(state), ..ResolveCommand::new(Action::Set, "ops".into()) };
        let task = instance.services.tasks.set(&"exports".into(), &"T-1".into(), command).await.unwrap();
        assert_eq!(task.notice.is_some_and(|notice| notice.contains("`allow`")), has_notice);
    }
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_notification_waits_while_its_client_has_another_name() {
    let instance = Instance::start("", "");
    instance.register("T-1", None).await;
    let renamed =
        "clients.store = { token = 'shop', sources = ['exports'] }\nsources.exports.secrets = ['secret']";
    instance.services.config.reload(Config::parse(renamed, ".").unwrap());
    sleep(SECOND).await;
    instance.settle("T-1").await;
    sleep(HOUR / 10).await;
    assert_eq!((instance.told().len(), instance.summary().await.unserved.notifications["shop"]), (0, 1));
    instance.services.config.reload(config("", ""));
    sleep(2 * SECOND).await;
    assert_eq!((instance.told().len(), instance.summary().await.unserved.notifications.len()), (1, 0));
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn racing_callbacks_are_decided_in_one_group_and_notify_once() {
    let instance = Instance::start("", ADOPT);
    let events: Vec<_> = (0..30).map(|n| format!("E-{}", n % 10)).collect();
    let racing = events.iter().map(|event_id| instance.callback(event_id, "T-1", "succeeded", Value::Null));
    let outcomes: Vec<_> = futures_util::future::try_join_all(racing).await.unwrap();
    let count = |outcome| outcomes.iter().filter(|found| **found == outcome).count();
    assert_eq!([Outcome::Applied, Outcome::AlreadySettled, Outcome::Duplicate].map(count), [1, 9, 20]);
    sleep(SECOND).await;
    assert_eq!(instance.told().len(), 1);
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_one_decision_fails_no_other_of_its_group() {
    let instance = Instance::start("", ADOPT);
    let transactions =
        Transactions::new(instance.services.storage.clone(), instance.services.sources.clone());
    let update = |is_faulty: bool| {
        let update = Update::new(keys::task(&"exports".into(), &"T-1".into()), WhenFull::Refuse);
        transactions.update_record(update, instance.services.config.get(), move |_, _| {
            assert!(!is_faulty, "this decision has a bug");
            Ok(())
        })
    };
    let (before, faulty, after) = tokio::join!(update(false), update(true), update(false));
    assert_eq!([before.is_ok(), faulty.is_ok(), after.is_ok()], [true, false, true]);
}
