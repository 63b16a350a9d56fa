//! An operator's decision applies to what that operator saw.

use crate::support::*;

on_both_stores!(
    a_stale_etag_cannot_overturn_a_confirmation,
    a_set_keeps_the_result_unless_it_says_otherwise,
    a_bulk_accept_skips_a_task_that_an_operator_has_corrected,
    a_conflict_lists_what_is_parked_and_what_would_win,
    the_replay_of_a_batch_announces_only_the_last_outcome,
    a_replay_goes_by_the_time_of_delivery_or_by_an_id,
);

async fn set(server: &Address, body: Value) -> Reply {
    server.ops("POST /admin/tasks/exports/T-1/set", body).await
}

async fn contradict(server: &Address) -> Value {
    server.settle("T-1").await;
    server.hook(event("E-2", "T-1", "failed")).await;
    server.conflict("state_mismatch").await
}

async fn a_stale_etag_cannot_overturn_a_confirmation(world: World) {
    let server = world.start("").await;
    let seen = contradict(&server).await;
    server.drained().await;
    server.observe("T-1", json!({ "status": "succeeded" })).await;
    assert_eq!(server.task("T-1").await["etag"], seen["etag"]);

    let confirm = json!({ "state": "succeeded", "note": "the bank agrees", "etag": seen["etag"] });
    for _ in 0..2 {
        assert_eq!(set(&server, confirm.clone()).await.status, 200);
    }
    let accept = |shown: &Value| json!({ "action": "accept", "etag": shown["etag"] });
    assert_eq!(server.resolve(&seen["id"], accept(&seen)).await.gist(), "409 task_changed");
    let fresh = server.conflict("state_mismatch").await;
    assert_eq!(
        (&fresh["lastDecision"]["by"], &fresh["lastDecision"]["note"]),
        (&json!("ops"), &confirm["note"])
    );
    for _ in 0..2 {
        assert_eq!(server.resolve(&seen["id"], accept(&fresh)).await.status, 200);
    }
    assert_eq!(world.told(&server).await, ["task.corrected T-1 failed 2", "task.settled T-1 succeeded 1"]);
}

async fn a_set_keeps_the_result_unless_it_says_otherwise(world: World) {
    let server = world.start("").await;
    server.settle("T-1").await;
    let seen = server.task("T-1").await;
    server.hook(with(event("E-2", "T-1", "succeeded"), json!({ "result": 7 }))).await;
    assert_eq!(
        set(&server, json!({ "state": "succeeded", "etag": seen["etag"] })).await.gist(),
        "409 task_changed"
    );
    for (body, result, revision) in [
        (json!({ "state": "succeeded" }), json!(7), 1),
        (json!({ "state": "canceled", "keepResult": true }), json!(7), 2),
        (json!({ "state": "canceled", "result": null }), Value::Null, 3),
    ] {
        let task = set(&server, body).await;
        assert_eq!((&task["result"], &task["revision"]), (&result, &json!(revision)));
    }
}

async fn a_bulk_accept_skips_a_task_that_an_operator_has_corrected(world: World) {
    let server = world.start("").await;
    let seen = contradict(&server).await;
    let bulk = async |body: Value| {
        server.ops("POST /admin/conflicts/resolve", with(json!({ "filter": {} }), body)).await
    };
    server.hook(with(event("E-3", "T-1", "succeeded"), json!({ "result": 7 }))).await;
    let stale = json!({ "action": "keep", "etags": { seen["id"].as_str().unwrap(): seen["etag"] } });
    assert_eq!(bulk(stale).await["resolved"], 0);

    set(&server, json!({ "state": "canceled" })).await;
    let answer = bulk(json!({ "action": "accept" })).await;
    assert!(
        answer["resolved"] == 0 && answer["skipped"][0]["detail"].as_str().unwrap().contains("ops"),
        "{answer:?}"
    );
    assert_eq!(server.task("T-1").await["state"], "canceled");
}

async fn a_conflict_lists_what_is_parked_and_what_would_win(world: World) {
    let server = world.start("park_for = '50ms'").await;
    server.hook(event("E-1", "T-1", "succeeded")).await;
    server.hook(event("E-2", "T-1", "failed")).await;
    let both = server.listed("conflicts", 2).await;
    let about = |state| both.iter().find(|conflict| conflict["incoming"]["state"] == state).unwrap();
    let parked =
        server.resolve(&about("succeeded")["id"], json!({ "action": "keep" })).await["parked"].clone();
    let parked = parked.as_array().unwrap();
    assert_eq!([column(parked, "ruledOut"), column(parked, "wouldWin")], [[true, false], [false, true]]);
    server.resolve(&about("failed")["id"], json!({ "action": "adopt", "client": "shop" })).await;
    assert_eq!(world.told(&server).await, ["task.settled T-1 failed 1"]);
}

async fn the_replay_of_a_batch_announces_only_the_last_outcome(world: World) {
    let server = world.start("").await;
    server.register("T-1", json!({})).await;
    let refused = server.hook(json!([event("E-1", "T-1", "succeeded"), event("E-2", "T-1", "failed")])).await;
    server.stop().await;
    let server = world.start("split = '/*'\nallow = ['succeeded->failed']").await;
    assert_eq!(server.resolve(&refused["conflictId"], json!({ "action": "replay" })).await.status, 200);
    assert_eq!(world.told(&server).await, ["task.settled T-1 failed 1"]);
}

async fn a_replay_goes_by_the_time_of_delivery_or_by_an_id(world: World) {
    let server = world.start("").await;
    server.settle("T-1").await;
    server.drained().await;
    server.ops("POST /admin/clients/shop/pause", Value::Null).await;
    server.settle("T-2").await;
    server.ops("POST /admin/clients/shop/resume", Value::Null).await;
    server.drained().await;
    let all = server.listed("notifications?state=delivered", 2).await;
    let (id, delivered) = (all[0]["id"].as_str().unwrap(), all[1]["deliveredAt"].as_str().unwrap());
    for (name, value, subject) in [("id", id, "T-1"), ("deliveredSince", delivered, "T-2")] {
        assert_eq!(
            column(server.admin(&format!("notifications?{name}={value}")).await.items(), "subject"),
            [subject]
        );
        let replayed = server
            .ops("POST /admin/notifications/replay", json!({ "filter": { "client": "shop", name: value } }))
            .await;
        assert_eq!(column(replayed.items(), "subject"), [subject]);
    }
}

#[tokio::test]
async fn a_stored_batch_is_kept_until_each_item_is_taken_and_changes_a_task_once_in_a_bulk_replay() {
    let world = World::embedded().await;
    let server = world.start("").await;
    server.register("T-1", json!({})).await;
    let first =
        server.hook(json!([event("E-1", "T-1", "succeeded"), event("E-2", "T-2", "succeeded")])).await;
    server.hook(json!([event("E-3", "T-1", "failed"), event("E-4", "T-1", "running")])).await;
    server.stop().await;

    let server = world.start("split = '/*'\nallow = ['succeeded->failed']\nunknown_task = 'reject'").await;
    let bulk = json!({ "filter": { "kind": "unreadable" }, "action": "replay" });
    let answer = server.ops("POST /admin/conflicts/resolve", bulk).await;
    assert!(answer["resolved"] == 0 && answer.text.contains("a second time"), "{answer:?}");
    server.register("T-2", json!({})).await;
    assert_eq!(server.resolve(&first["conflictId"], json!({ "action": "replay" })).await.status, 200);
    assert_eq!(world.told(&server).await, ["task.settled T-1 succeeded 1", "task.settled T-2 succeeded 1"]);
}

#[tokio::test]
async fn a_bulk_accept_skips_a_contradiction_whose_success_is_not_as_expected() {
    let world = World::embedded().await;
    let server = world.start("").await;
    server.register("T-1", json!({ "expect": { "/amount": 1900 } })).await;
    server.hook(event("E-1", "T-1", "failed")).await;
    server.hook(with(event("E-2", "T-1", "succeeded"), json!({ "result": { "amount": 1 } }))).await;
    assert_eq!(server.conflict("state_mismatch").await["unmet"], json!(["/amount"]));
    let answer =
        server.ops("POST /admin/conflicts/resolve", json!({ "filter": {}, "action": "accept" })).await;
    assert!(answer["resolved"] == 0 && answer.text.contains("not the one that was expected"), "{answer:?}");
}
