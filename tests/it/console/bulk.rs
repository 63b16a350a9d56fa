//! Bulk actions: the preview, the run, and what is left out.

use futures_util::future::join_all;

use super::WIDE;
use super::browser::Browser;
use crate::providers::catch_up;
use crate::support::*;

#[tokio::test]
async fn a_stale_preview_overrules_nobody_and_a_task_is_corrected_once() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    server.dispute("T-1", json!(1), json!(2)).await;
    server.dispute("T-2", json!(1), json!(2)).await;
    server.hook(event("E-3", "T-2", "failed")).await;
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&format!("{}/console/conflicts", server.api), "ops-token").await;
        browser.keys("#resolve [name=action]", "accept").await;
        browser.follow("#resolve button", "changed at most once").await;
        browser.shows("Do it for 2").await;
        browser.photograph("preview").await;
        let newer = server.ops("POST /admin/tasks/exports/T-1/set", json!({ "state": "canceled" })).await;
        assert_eq!(newer["revision"], 2);
        browser.follow(".primary", "1 of").await;
        browser.shows("left out.").await;
        browser.shows("has set or confirmed").await;
        browser.photograph("run").await;
        browser.0.back().await.unwrap();
        browser.shows("1 of 2 done, and 1 left out").await;
    })
    .await;
    let corrections: Vec<_> =
        world.told(&server).await.into_iter().filter(|line| line.contains("corrected")).collect();
    assert_eq!(corrections, ["task.corrected T-1 canceled 2", "task.corrected T-2 succeeded 2"]);
}

#[tokio::test]
async fn one_run_covers_every_match_of_its_filter() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let ids: Vec<_> = (0..300).map(|n| format!("T-{n}")).collect();
    for ids in ids.chunks(30) {
        join_all(ids.iter().map(|id| server.dispute(id, json!(1), json!(2)))).await;
    }
    for n in 0..5 {
        server.register(&format!("L-{n}"), json!({ "deadline": "1ms" })).await;
    }
    server.listed("conflicts?kind=deadline", 5).await;
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&server.api, "ops-token").await;
        browser.open("/preview?job=resolve&action=extend&deadline=1h", "300 × extend does not fit").await;
        browser.follow(".primary", "5 of").await;
        server.hook("unreadable").await;
        browser.open("/conflicts?kind=result_mismatch", "Next page").await;
        browser.keys("#resolve [name=action]", "keep").await;
        browser.follow("#resolve button", "Do it for 300").await;
        browser.follow(".primary", "300 of 300 done.").await;
        browser.shows("kind result_mismatch").await;
    })
    .await;
    assert_eq!(column(server.admin("conflicts").await.items(), "kind"), ["unreadable"]);
}

#[tokio::test]
async fn dead_notifications_stand_out_and_are_retried_and_replayed() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    server.post_hook("exports", "wrong", "{}").await;
    for _ in 0..250 {
        server.post_hook("nowhere", "", "").await;
    }
    world.app.answer(400);
    for n in 0..5 {
        server.hook(event("E-1", &format!("T-{n}"), "succeeded")).await;
    }
    let dead = server.listed("notifications?state=dead", 5).await;
    world.app.answer(200);
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&server.api, "ops-token").await;
        browser.follow("[value=pause]", "were paused by ops").await;
        browser.photograph("overview").await;
        browser.follow("[value=resume]", "5 dead notifications").await;
        browser.follow(".trouble [href*=rejections]", "exports").await;
        assert_eq!(browser.texts("td:first-child").await, json!(["exports"]));

        let id = dead[0]["id"].as_str().unwrap();
        browser.open(&format!("/notifications/{id}"), "Discard for good").await;
        server.ops(&format!("POST /admin/notifications/{id}/retry"), Value::Null).await;
        server.drained().await;
        browser.follow(".primary", "Nothing was changed, because it has become delivered").await;
        browser.open("/notifications?state=dead", "Retry all that match").await;
        browser.follow("#retry button", "Do it for 4").await;
        browser.follow(".primary", "4 of 4 done.").await;
        assert_eq!(world.told(&server).await.len(), 5);

        browser.open("/notifications?client=shop&since=1h", "Replay all that match").await;
        browser.photograph("notifications").await;
        browser.keys("[name=newIds]", " ").await;
        server.ops("POST /admin/clients/shop/pause", Value::Null).await;
        server.hook(event("E-1", "pending-in-the-preview", "succeeded")).await;
        browser.follow("#replay button", "a new webhook-id").await;
        server.ops("POST /admin/clients/shop/resume", Value::Null).await;
        server.drained().await;
        browser.follow(".primary", "5 of 5 done.").await;
    })
    .await;
    assert_eq!(world.told(&server).await.len(), 11);
}

#[tokio::test]
async fn callbacks_are_run_again_after_the_config_is_mended() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    server.hook(event("E-1", "T-1", "finito")).await;
    server.stop().await;
    let server = world.start(&format!("{ADOPT}statuses.succeeded = ['finito']")).await;
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&format!("{}/console/callbacks?outcome=unreadable", server.api), "ops-token").await;
        browser.follow("#rerun button", "succeeded (applied)").await;
        assert_eq!(server.task("T-1").await.status, 404);
        browser.follow(".primary", "1 of 1 done.").await;
    })
    .await;
    assert_eq!(world.told(&server).await, ["task.settled T-1 succeeded 1"]);
}

#[tokio::test]
async fn a_catch_up_is_previewed_and_then_run() {
    let world = World::embedded().await;
    let (stripe, _) = catch_up::stripe_with_payments(7).await;
    let server = world.start(&catch_up::config("stripe", &stripe.api, "")).await;
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&server.api, "ops-token").await;
        browser.follow("td [href*=catch-up]", "no run yet").await;
        browser.submit("[name=since]", "10m", "The window has 7 events").await;
        browser.photograph("catch-up").await;
        assert_eq!(world.told(&server).await.len(), 0);
        browser.follow(".primary", "7 events were read").await;
        browser.follow("td a", "pi_6").await;
    })
    .await;
    assert_eq!(world.told(&server).await.len(), 7);
}
