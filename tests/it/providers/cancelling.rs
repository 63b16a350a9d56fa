//! A wish to cancel: who may have it, and how often the provider hears of it.

use super::stand_in::{StandIn, answer};
use super::{cancel, cancel_ends};
use crate::support::*;

fn config(provider: &StandIn, retry: &str) -> String {
    format!("cancel = {{ url = '{}/{{taskId}}', timeout = '1s', retry = {{ {retry} }} }}", provider.url)
}

on_both_stores!(
    a_cancel_survives_a_restart_and_settles_nothing,
    no_cancel_is_begun_once_the_task_has_settled
);

async fn a_cancel_survives_a_restart_and_settles_nothing(world: World) {
    let down = StandIn::answering([answer(503, json!({}))]).await;
    let mut server = world.start(&config(&down, "base = '200ms', cap = '200ms', attempts = 1000")).await;
    server.register("T-1", json!({})).await;
    let foreign = server.call("other-token", "POST /v1/tasks/exports/T-1/cancel", Value::Null).await;
    assert_eq!(
        (foreign.status, &cancel(&server, "T-1").await["cancel"]["state"]),
        (404, &json!("requested"))
    );
    down.called(1).await;
    server.kill();

    let provider = StandIn::answering([answer(200, json!({ "status": "canceled" }))]).await;
    let server = world.start(&config(&provider, "attempts = 1000")).await;
    assert_eq!(cancel_ends(&server, "T-1").await["state"], "sent");
    assert_eq!(cancel(&server, "T-1").await.gist(), "202 pending");
    assert_eq!(world.run(&["tasks", "cancel", "exports", "T-1", "--url", &server.api]).await.0, 0);
    server.hook(event("E-1", "T-1", "canceled")).await;
    assert_eq!((cancel(&server, "T-1").await.gist(), provider.seen().len()), ("200 canceled".into(), 1));

    let mut timeline = server.admin("tasks/exports/T-1/timeline").await.items().to_vec();
    timeline.retain(|item| item["what"] == "cancel");
    assert_eq!(
        (column(&timeline, "state"), &timeline[0]["by"]),
        (vec![json!("requested"), json!("sent")], &json!("shop"))
    );
}

async fn no_cancel_is_begun_once_the_task_has_settled(world: World) {
    let provider = StandIn::answering([answer(500, json!({}))]).await;
    let server = world.start(&config(&provider, "base = '5m', cap = '5m'")).await;
    server.register("T-1", json!({})).await;
    server.ops("POST /admin/tasks/exports/T-1/cancel", Value::Null).await;
    eventually("the call has failed", async || {
        server.task("T-1").await["cancel"]["error"].as_str().map(drop)
    })
    .await;
    server.hook(event("E-1", "T-1", "succeeded")).await;
    assert_eq!(
        server.task("T-1").await["cancel"],
        json!({ "state": "failed", "error": "the task settled first" })
    );
}
