//! One notification in trouble holds up no other.

use super::*;
use crate::schema::keys;
use crate::service::outbox::pull::PullRequest;

fn long_result(seed: u64, length: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect::<String>().into()
}

#[tokio::test(start_paused = true)]
async fn notifications_that_the_application_refuses_delay_no_other_and_end_in_dead() {
    for (refusal, refused) in [(500, 30), (403, 30), (403, 1)] {
        let instance = Instance::start("retry = { attempts = 4 }", ADOPT);
        instance.answer(move |call| status(if call.contains("bad-") { refusal } else { 200 }));
        for n in 0..refused {
            instance.settle(&format!("bad-{n}")).await;
        }
        let mut healthy = 0;
        while instance.summary().await.notifications.dead < refused {
            sleep(7 * SECOND).await;
            healthy += 1;
            instance.settle(&format!("good-{healthy}")).await;
            sleep(SECOND + SECOND / 2).await;
            assert_eq!(instance.told().len(), healthy, "beside {refused} that get {refusal}");
            assert!(healthy < 100, "those that get {refusal} never die");
        }
        instance.check().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_is_down_is_probed_seldom_and_costs_no_notification() {
    let instance = Instance::start("", ADOPT);
    instance.answer(|_| status(503));
    for n in 0..50 {
        instance.settle(&format!("T-{n}")).await;
    }
    sleep(HOUR / 6).await;
    assert!(instance.calls("/events").len() < 80);
    instance.answer(|_| status(200));
    sleep(HOUR).await;
    assert_eq!(instance.told().len(), 50);
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_wait_beyond_the_budget_is_cut_to_it() {
    let instance = Instance::start("retry = { budget = '10m' }", ADOPT);
    instance.answer(|_| Answer { retry_after: Some(24 * HOUR), ..status(429) });
    instance.settle("T-1").await;
    sleep(SECOND).await;
    instance.answer(|_| status(200));
    sleep(HOUR / 5).await;
    assert_eq!((instance.calls("/events").len(), instance.told().len()), (2, 1));
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn small_notifications_pass_large_ones() {
    let instance = Instance::start("concurrency = 4", ADOPT);
    instance.answer(|call| Answer {
        takes: if call.len() > 1 << 20 { 9 * SECOND } else { Duration::ZERO },
        ..status(200)
    });
    for n in 0..8 {
        instance
            .callback("E-1", &format!("large-{n}"), "succeeded", "x".repeat(6 << 20).into())
            .await
            .unwrap();
    }
    sleep(SECOND).await;
    instance.settle("small").await;
    sleep(SECOND / 10).await;
    assert_eq!(instance.calls("\"small\"").len(), 1);
    sleep(60 * SECOND).await;
    assert_eq!(instance.told().len(), 9);
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn reloads_do_not_add_to_the_concurrency() {
    let instance = Instance::start("concurrency = 4", ADOPT);
    instance.answer(|_| Answer { takes: 5 * SECOND, ..status(200) });
    for n in 0..40 {
        instance.settle(&format!("T-{n}")).await;
    }
    for _ in 0..5 {
        sleep(SECOND / 2).await;
        instance.services.config.reload(config("concurrency = 4", ADOPT));
    }
    sleep(120 * SECOND).await;
    assert_eq!(instance.peers().most_in_flight, 4);
    assert_eq!(instance.told().len(), 40);
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_reload_during_a_commit_does_not_delay_its_notification() {
    let instance = Instance::start("", ADOPT);
    sleep(SECOND).await;
    let mut commit = Box::pin(instance.settle("T-1"));
    assert!(futures_util::FutureExt::now_or_never(&mut commit).is_none());
    instance.services.config.reload(config("", ADOPT));
    sleep(SECOND / 10).await;
    commit.await;
    sleep(SECOND).await;
    assert_eq!(instance.told().len(), 1);
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_reload_at_any_moment_leaves_no_retry_waiting_for_its_lease() {
    // The first status leaves the breaker closed, and the second opens it, so that the retry is a probe.
    for (refusal, step) in [500, 401].into_iter().flat_map(|refusal| (0..40).map(move |step| (refusal, step)))
    {
        let notify = "timeout = '30s'\nretry = { base = '1s', cap = '1s' }";
        let instance = Instance::start(notify, ADOPT);
        instance.peers().commit_takes = SECOND / 10;
        instance.answer(move |_| status(refusal));
        instance.settle("T-1").await;
        sleep(SECOND / 2).await;
        instance.answer(|_| status(200));
        sleep(SECOND / 20 * step).await;
        instance.services.config.reload(config(notify, ADOPT));
        sleep(5 * SECOND).await;
        assert_eq!(instance.told().len(), 1, "status {refusal}, step {step}");
        instance.check().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_notification_whose_content_is_damaged_is_never_sent_and_ends_in_dead() {
    let instance = Instance::start("retry = { attempts = 3 }", ADOPT);
    instance.answer(|_| status(500));
    instance.callback("E-1", "damaged", "succeeded", long_result(1, 500_000)).await.unwrap();
    sleep(SECOND / 100).await;
    let (key, whole) = {
        let mut store = instance.store();
        let (key, stored) = store.values.iter_mut().find(|(key, _)| key.tag == keys::BLOB).unwrap();
        let mut flipped = stored.value.to_vec();
        flipped[1000] ^= 1;
        (*key, std::mem::replace(&mut stored.value, flipped.into()))
    };
    instance.answer(|_| status(200));
    instance.settle("healthy").await;
    sleep(120 * SECOND).await;
    let summary = instance.summary().await;
    assert_eq!((instance.told().len(), summary.notifications.dead), (1, 1));
    assert_eq!(summary.records.keys, [key.to_string()]);
    instance.store().values.get_mut(&key).unwrap().value = whole;
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_full_store_delivers_while_deadlines_wait_for_room() {
    let instance = Instance::start("retry = { cap = '2s' }", ADOPT);
    instance.answer(|_| status(401));
    instance.settle("settled").await;
    for n in 0..20 {
        instance.register(&format!("late-{n}"), Some("5s")).await;
    }
    instance.store().is_full = true;
    sleep(10 * SECOND).await;
    instance.answer(|_| status(200));
    sleep(10 * SECOND).await;
    assert_eq!((instance.told().len(), instance.summary().await.conflicts.open), (1, 0));
    instance.store().is_full = false;
    sleep(2 * SECOND).await;
    assert_eq!((instance.told().len(), instance.summary().await.conflicts.open), (21, 20));
    instance.check().await;
}

#[tokio::test(start_paused = true)]
async fn a_worker_gets_what_was_leased_for_it_although_another_commit_failed() {
    let source = "unknown_task = 'adopt'\nclient = 'worker'
        [clients.worker]\ntoken = 'worker'\nsources = ['exports']\npull = {}";
    for refused in [[true, false], [false, true]] {
        let instance = Instance::start("", source);
        for n in 0..20 {
            instance.settle(&format!("T-{n}")).await;
        }
        let worker = &instance.services.config.get().clients["worker"];
        let receive = async || {
            let wanted = PullRequest { max: 20, wait: Duration::ZERO, lease: None };
            instance.services.pulls.pull(worker, wanted).await.unwrap().len()
        };
        instance.peers().refused_commits = refused.into();
        let first = receive().await;
        assert!((1..20).contains(&first), "{first}");
        assert_eq!(receive().await, 20 - first);
        instance.check().await;
    }
}

#[tokio::test(start_paused = true)]
async fn pushes_go_on_while_the_store_is_slow() {
    let instance = Instance::start("", ADOPT);
    instance.answer(|_| status(500));
    instance.settle("T-1").await;
    sleep(SECOND / 10).await;
    instance.answer(|_| status(200));
    instance.peers().commit_takes = Duration::from_millis(400);
    instance.peers().read_takes = Duration::from_millis(400);
    sleep(HOUR / 10).await;
    assert_eq!(instance.told().len(), 1);
    instance.check().await;
}
