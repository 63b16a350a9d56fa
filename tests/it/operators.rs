//! Roles, pausing a client, and bulk resolution after a preview.

use crate::pull::PULL;
use crate::support::*;

on_both_stores!(
    a_pause_outlasts_the_budget_and_a_restart,
    revisions_leave_out_what_has_moved_on,
    a_bulk_decision_leaves_out_what_a_colleague_has_confirmed,
    a_bulk_replay_goes_in_order_of_arrival_and_changes_an_outcome_once,
);

#[tokio::test]
async fn a_viewer_reads_and_is_refused_every_change() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let document = server.call("", "GET /openapi.json", Value::Null).await;
    let mut refused = 0;
    for (path, methods) in
        document["paths"].as_object().unwrap().iter().filter(|(path, _)| path.starts_with("/admin"))
    {
        for method in methods.as_object().unwrap().keys() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            for token in ["viewer-token", "new-viewer-token"] {
                let reply = server.call(token, &line, json!({})).await;
                assert_eq!(
                    reply.gist() == "403 forbidden",
                    method != "get" || path == "/admin/export",
                    "{line}: {reply:?}"
                );
                assert_ne!(reply.status, 401);
                refused += usize::from(reply.status == 403);
            }
        }
    }
    assert!(refused >= 20);
}

async fn a_pause_outlasts_the_budget_and_a_restart(mut world: World) {
    world.notify = "retry = { base = '10ms', cap = '10ms', budget = '1s' }".into();
    let server = world.start(ADOPT).await;
    assert_eq!(server.ops("POST /admin/clients/nobody/pause", Value::Null).await.status, 404);
    assert_eq!(server.ops("POST /admin/clients/shop/pause", json!({ "for": "1h" })).await.status, 422);
    assert_eq!(server.ops("POST /admin/clients/shop/pause", Value::Null).await["paused"], true);
    server.hook(event("E-1", "T-1", "succeeded")).await;
    server.stop().await;

    let server = world.start_again().await;
    server.register("T-2", json!({ "deadline": "1500ms" })).await;
    server.conflict("deadline").await;
    assert_eq!(server.admin("summary").await["pausedClients"][0]["by"], "ops");
    assert_eq!(world.app.inbox().calls, 0);
    assert!(server.metrics().await.contains(r#"settlehook_client_paused{client="shop"} 1"#));
    // The first attempt after the pause fails, which would be the last if the pause had used the budget.
    world.app.answer(500);
    server.ops("POST /admin/clients/shop/resume", Value::Null).await;
    world.app.called(2).await;
    world.app.answer(200);
    assert_eq!(world.told(&server).await, ["task.settled T-1 succeeded 1", "task.unknown T-2 unknown 0"]);
}

#[tokio::test]
async fn a_pause_holds_on_every_instance_and_for_pulling_workers() {
    let world = World::redis().await;
    let (one, two) = (world.start(PULL).await, world.start_again().await);
    for client in ["shop", "other"] {
        one.ops(&format!("POST /admin/clients/{client}/pause"), Value::Null).await;
    }
    two.settle("T-1").await;
    two.hook(event("E-1", "T-2", "succeeded")).await;
    let receive =
        async |wait| two.call("other-token", "POST /v1/notifications/receive", json!({ "wait": wait })).await;
    assert!(receive("500ms").await.items().is_empty());
    assert_eq!(world.app.inbox().calls, 0);

    let resume = async |client| one.ops(&format!("POST /admin/clients/{client}/resume"), Value::Null).await;
    let (pulled, ..) = tokio::join!(receive("60s"), resume("other"), resume("shop"));
    assert_eq!(column(pulled.items(), "attempt"), [1]);
    assert_eq!(world.app.took(1).await[0]["data"]["taskId"], "T-1");
}

async fn revisions_leave_out_what_has_moved_on(world: World) {
    let server = world.start(ADOPT).await;
    let (one, two) =
        (server.dispute("T-1", json!(1), json!(2)).await, server.dispute("T-2", json!(1), json!(2)).await);
    let again = server.hook(event("E-3", "T-2", "failed")).await["conflictId"].clone();
    server.ops("POST /admin/tasks/exports/T-1/set", json!({ "state": "canceled" })).await;
    let revisions: serde_json::Map<_, _> =
        [&one, &two, &again].map(|id| (id.as_str().unwrap().into(), json!(1))).into_iter().collect();
    let done = server
        .ops(
            "POST /admin/conflicts/resolve",
            json!({ "filter": {}, "action": "accept", "revisions": revisions }),
        )
        .await;
    assert_eq!((column(done.items(), "id"), done["skipped"].as_array().unwrap().len()), (vec![two], 2));
    assert_eq!(
        [&server.task("T-1").await["state"], &server.task("T-2").await["state"]],
        ["canceled", "succeeded"]
    );
}

async fn a_bulk_decision_leaves_out_what_a_colleague_has_confirmed(world: World) {
    let server = world.start(&format!("{ADOPT}[operators.colleague]\ntoken = 'colleague-token'")).await;
    let one = server.dispute("T-1", json!(1), json!(2)).await;
    let other = server.hook(event("E-3", "T-1", "failed")).await["conflictId"].clone();
    let line = format!("POST /admin/conflicts/{}/resolve", one.as_str().unwrap());
    let same = json!({ "action": "set", "state": "succeeded", "result": 1 });
    let confirmed = server.call("colleague-token", &line, same).await;
    assert!(confirmed["notice"].as_str().unwrap().contains("nobody was notified"), "{confirmed:?}");

    let stale = json!({ "filter": {}, "action": "accept", "revisions": { other.as_str().unwrap(): 1 } });
    let done = server.ops("POST /admin/conflicts/resolve", stale).await;
    assert!(
        done["skipped"][0]["detail"].as_str().unwrap().contains("colleague has set or confirmed"),
        "{done:?}"
    );
    assert_eq!(world.told(&server).await, ["task.settled T-1 succeeded 1"]);
}

async fn a_bulk_replay_goes_in_order_of_arrival_and_changes_an_outcome_once(world: World) {
    let server = world.start(ADOPT).await;
    for status in ["paid", "returned"] {
        for n in 0..12 {
            server.hook(json!({ "eventId": status, "job": n, "status": status })).await;
        }
    }
    server.stop().await;

    let mended = "fields.task_id = '/job'\nallow = ['succeeded->failed']
        statuses = { succeeded = ['paid'], failed = ['returned'] }";
    let server = world.start(&format!("{ADOPT}{mended}")).await;
    for (state, skipped) in [("succeeded", 12), ("failed", 0)] {
        let all = json!({ "filter": { "order": "newest" }, "action": "replay" });
        let done = server.ops("POST /admin/conflicts/resolve", all).await;
        assert_eq!((done.items().len(), done["skipped"].as_array().unwrap().len()), (12, skipped));
        assert_eq!(column(server.admin("tasks").await.items(), "state"), [state; 12]);
    }
}
