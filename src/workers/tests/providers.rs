//! Queries and submissions: what goes first, and who is charged for a failure.

use super::*;
use crate::provider::KeyCache;

const QUERY: &str = "[sources.exports.query]\nurl = 'http://provider.test/tasks/{taskId}'\n";
const SUBMIT: &str = "[sources.exports.submit]\nurl = 'http://provider.test/submit'\n";

fn running() -> Answer {
    ok(json!({ "status": "running" }))
}

#[tokio::test(start_paused = true)]
async fn urgent_queries_go_before_a_backlog_of_routine_ones() {
    let instance = Instance::start("", &format!("on_conflict = 'ask_provider'\n{QUERY}fetch_result = true"));
    instance.answer(|call| {
        if call.contains("open-") { running() } else { ok(json!({ "status": "succeeded", "result": 1 })) }
    });
    for n in 0..1000 {
        instance.register(&format!("open-{n}"), None).await;
    }
    sleep(40 * SECOND).await;
    assert!((1..500).contains(&instance.calls("open-").len()), "there is no backlog");

    instance.register("late", Some("1ms")).await;
    instance.register("fetched", None).await;
    instance.settle("fetched").await;
    sleep(2 * SECOND).await;
    assert_eq!(instance.told().iter().map(|message| &message["data"]["result"]).collect::<Vec<_>>(), [1, 1]);
    instance.callback("E-2", "fetched", "failed", Value::Null).await.unwrap();
    sleep(2 * SECOND).await;
    assert_eq!(instance.summary().await.conflicts.open, 0);
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn failing_queries_stop_neither_submissions_nor_healthy_queries() {
    let instance =
        Instance::start("", &format!("{QUERY}interval = '5s'\nmax_interval = '5s'\nrate = 100\n{SUBMIT}"));
    let created = std::cell::Cell::new(0);
    instance.answer(move |call| match call {
        _ if call.contains("bad-") => status(500),
        _ if call.starts_with("/submit") => {
            ok(json!({ "taskId": format!("P-{}", created.replace(created.get() + 1)) }))
        }
        _ => running(),
    });
    for n in 0..100 {
        instance.register(&format!("bad-{n}"), None).await;
    }
    sleep(2 * SECOND).await;
    instance.register("good", None).await;
    for n in 0..50 {
        sleep(2 * SECOND).await;
        instance.submit(&format!("R-{n}")).await.unwrap();
    }
    sleep(SECOND).await;
    assert_eq!(instance.calls("/submit").len(), 50);
    let polls = instance.calls("/tasks/good");
    assert!(polls.len() >= 14 && polls.windows(2).all(|pair| pair[1] - pair[0] < 8 * SECOND), "{polls:?}");

    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn polling_goes_on_after_the_clock_was_a_day_ahead() {
    let instance =
        Instance::start("", &format!("deadline = '30d'\n{QUERY}interval = '1s'\nmax_interval = '1s'"));
    instance.answer(|_| running());
    instance.register("T-1", None).await;
    let right = instance.store().epoch;
    instance.store().epoch = right + 24 * HOUR;
    sleep(13 * SECOND).await;
    instance.store().epoch = right;
    let before = instance.calls("/tasks/T-1").len();
    sleep(40 * SECOND).await;
    assert!(before > 0 && instance.calls("/tasks/T-1").len() > before + 10);
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn open_tasks_are_polled_once_their_source_gets_a_query() {
    let instance = Instance::start("", "");
    instance.answer(|_| ok(json!({ "status": "failed" })));
    instance.register("T-1", None).await;
    sleep(60 * SECOND).await;
    instance.services.config.reload(config("", QUERY));
    sleep(60 * SECOND).await;
    assert_eq!(instance.told()[0]["data"]["settledBy"], "query");
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_with_the_fetched_result() {
    let instance = Instance::start("", &format!("{QUERY}fetch_result = true"));
    let result = json!({ "status": "succeeded", "result": "the file" });
    instance.answer(move |_| Answer { takes: 3 * SECOND, ..ok(result.clone()) });
    instance.register("T-1", None).await;
    let (source, task_id) = ("exports".into(), "T-1".into());
    let (task, ()) = tokio::join!(
        instance.services.tasks.get(None, &source, &task_id, 60 * SECOND),
        instance.settle("T-1")
    );
    assert_eq!(json!(task.unwrap())["result"], "the file");
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_hint_during_a_query_gets_a_query_of_its_own() {
    let instance = Instance::start("", &format!("confirm = true\n{QUERY}interval = '1h'"));
    instance.answer(|_| Answer { takes: 2 * SECOND, ..running() });
    instance.register("T-1", None).await;
    for _ in 0..5 {
        assert_eq!(instance.callback("E-1", "T-1", "", Value::Null).await.unwrap(), Outcome::Queried);
        sleep(SECOND / 10).await;
    }
    instance.answer(|_| ok(json!({ "status": "failed" })));
    sleep(3 * SECOND).await;
    assert_eq!((instance.calls("/tasks/T-1").len(), instance.told().len()), (2, 1));
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_source_without_any_key_keeps_trying_but_seldom() {
    let instance = Instance::start("", "");
    let (cache, url) = (KeyCache::default(), "https://provider.test/keys".parse().unwrap());
    instance.answer(|_| status(500));
    for _ in 0..600 {
        cache.refresh(&instance.peers, &url, Instant::now()).await;
        sleep(SECOND / 10).await;
    }
    let tries = instance.calls("/keys");
    assert!(
        (12..18).contains(&tries.len()) && tries.windows(2).all(|pair| pair[1] - pair[0] < 10 * SECOND),
        "{tries:?}"
    );
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_reload_at_any_moment_leaves_no_query_waiting_for_its_lease() {
    let source = &format!("{QUERY}interval = '1s'\ntimeout = '30s'");
    for step in 0..40 {
        let instance = Instance::start("", source);
        instance.peers().commit_takes = SECOND / 10;
        instance.answer(|_| ok(json!({ "status": "succeeded" })));
        instance.register("T-1", None).await;
        sleep(SECOND / 20 * step).await;
        instance.services.config.reload(config("", source));
        sleep(5 * SECOND).await;
        assert_eq!(instance.told().len(), 1, "step {step}");
        instance.check().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_callback_is_taken_when_a_failover_loses_the_request_that_it_is_binding() {
    let instance = Instance::start("", SUBMIT);
    instance.answer(|call| status(if call.starts_with("/submit") { 500 } else { 200 }));
    instance.store().stop_replicating();
    instance.submit("R-1").await.unwrap();
    sleep(SECOND).await;

    instance.peers().commit_takes = SECOND / 10;
    let event = json!({ "eventId": "E-1", "taskId": "T-1", "requestId": "R-1", "status": "succeeded" });
    let fail_over = async {
        sleep(SECOND / 20).await;
        instance.store().fail_over();
    };
    let (outcome, ()) = tokio::join!(instance.ingest(event), fail_over);
    assert_eq!(outcome.unwrap(), Outcome::Applied);
    sleep(SECOND).await;
    assert_eq!(instance.calls("task.settled").len(), 1);
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn an_unknown_task_is_queried_after_its_cancel_until_a_query_is_answered() {
    let instance = Instance::start("", &format!("cancel.url = 'http://provider.test/stop'\n{QUERY}"));
    instance.answer(|call| status(if call.starts_with("/tasks") { 500 } else { 200 }));
    instance.register("T-1", Some("1s")).await;
    sleep(HOUR).await;
    instance.services.tasks.cancel(None, "ops", &"exports".into(), &"T-1".into()).await.unwrap();
    sleep(10 * SECOND).await;
    instance.answer(|_| ok(json!({ "status": "canceled" })));
    sleep(HOUR).await;
    assert_eq!(instance.told().last().unwrap()["data"]["state"], "canceled");
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_request_for_a_kinds_own_url_waits_while_the_config_lacks_that() {
    let kind = "kinds.refund.id_prefix = ['re_']\n";
    let with_own = format!("{kind}kinds.refund.submit.url = 'http://provider.test/refund'\n{SUBMIT}");
    let instance = Instance::start("", &with_own);
    instance.answer(|_| Answer { retry_after: Some(10 * SECOND), ..status(429) });
    let options = TaskOptions { kind: Some("refund".into()), ..TaskOptions::default() };
    let (client, source, id) =
        (instance.services.config.get().clients["shop"].clone(), "exports".into(), "R-1".into());
    instance
        .services
        .requests
        .submit(&client, &source, &id, Submission { params: None, options })
        .await
        .unwrap();
    sleep(SECOND).await;
    instance.services.config.reload(config("", &format!("{kind}{SUBMIT}")));
    sleep(30 * SECOND).await;
    instance.answer(|_| ok(json!({ "taskId": "re_1" })));
    instance.services.config.reload(config("", &with_own));
    sleep(30 * SECOND).await;
    assert_eq!((instance.calls("/submit").len(), instance.calls("/refund").len()), (0, 2));
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_may_have_a_task_is_not_erased() {
    let instance = Instance::start("", SUBMIT);
    instance.answer(|call| status(if call.starts_with("/submit") { 500 } else { 200 }));
    instance.submit("R-1").await.unwrap();
    sleep(HOUR).await;
    let command = crate::domain::record::EraseCommand { by: "ops".into(), note: None, force: true };
    let refused = instance.services.requests.erase(&"exports".into(), &"R-1".into(), command).await;
    assert!(refused.is_err_and(|why| why.to_string().contains("may have created a task")));
    instance.check().await;
}
