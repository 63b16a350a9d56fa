//! The provider's answer to a submission: the parts that its client gets, and the state that it may tell.

use super::stand_in::{StandIn, answer};
use super::{request, submit};
use crate::support::*;

on_both_stores!(only_the_client_sees_the_answer_and_only_until_the_task_settles);

async fn only_the_client_sees_the_answer_and_only_until_the_task_settles(world: World) {
    let created = json!({ "taskId": "T-1", "next": { "url": "hush-link", "other": 1 } });
    let provider = StandIn::answering([answer(200, created)]).await;
    let server = world
        .start(&format!(
            "redact = ['url']\nsubmit = {{ url = '{}', answer_fields = ['/next/url', '/absent'] }}",
            provider.url
        ))
        .await;
    assert_eq!(submit(&server, "R-1", json!({})).await["answer"], json!({ "next": { "url": "hush-link" } }));
    assert!(!server.admin("tasks/exports/T-1/timeline").await.text.contains("hush"));

    server.hook(event("E-1", "T-1", "succeeded")).await;
    assert_eq!(request(&server, "R-1").await.json.get("answer"), Some(&Value::Null));
    server.drained().await;
    assert!(!format!("{:?} {}", world.app.all(), server.log()).contains("hush"));
    server.stop().await;
    assert!(!world.stores("hush-link").await);
}

#[tokio::test]
async fn the_answers_state_is_earlier_than_everything_else() {
    let world = World::embedded().await;
    let provider = StandIn::start(|seen| answer(200, seen.json())).await;
    let config =
        format!("allow = ['succeeded->failed']\nsubmit = {{ url = '{}', read_status = true }}", provider.url);
    let server = world.start(&config).await;
    let ended = |task: &str, status: &str| json!({ "params": { "taskId": task, "status": status } });

    submit(&server, "R-1", ended("T-1", "succeeded")).await;
    assert_eq!(server.task("T-1").await["settledBy"], "query");
    let long_ago = with(event("E-1", "T-1", "failed"), json!({ "occurredAt": "2001-01-01T00:00:00Z" }));
    assert_eq!(server.hook(long_ago).await.gist(), "200 superseded");

    server.hook(event("E-1", "T-2", "canceled")).await;
    submit(&server, "R-2", ended("T-2", "failed")).await;
    let task = server.task("T-2").await;
    assert_eq!(
        (&task["state"], &task["conflicts"], &task["history"][1]["outcome"]),
        (&json!("canceled"), &json!([]), &json!("stale"))
    );
}

#[tokio::test]
async fn a_dry_run_that_would_settle_the_task_leaves_its_answer() {
    let world = World::embedded().await;
    let provider = StandIn::answering([answer(200, json!({ "taskId": "T-1", "url": "link" }))]).await;
    let config = format!("submit = {{ url = '{}', answer_fields = ['/url'] }}", provider.url);
    let server = world.start(&config).await;
    submit(&server, "R-1", json!({})).await;
    server.hook(event("E-1", "T-1", "paid")).await;
    server.stop().await;

    let server = world.start(&format!("{config}\nstatuses.succeeded = ['paid']")).await;
    let preview = json!({ "filter": { "outcome": "unreadable" }, "dryRun": true });
    assert_eq!(
        column(server.ops("POST /admin/callbacks/rerun", preview).await.items(), "outcome"),
        ["applied"]
    );
    server.stop().await;
    assert_eq!(request(&*world.start_again().await, "R-1").await["answer"], json!({ "url": "link" }));
}
