//! The presets that are polled, and a provider of the user's own that has no callbacks.

use super::stand_in::{StandIn, answer};
use super::{cancel, cancel_ends, settled, submit};
use crate::support::*;

const KEY: &str = "headers.Authorization = 'Bearer key-of-the-provider'";

/// The world's own source has `secrets`, which a source without callbacks must not have.
async fn start(world: &World, config: &str) -> Instance {
    world.configure(config);
    let text = std::fs::read_to_string(world.config()).unwrap();
    std::fs::write(world.config(), text.replace(&format!("secrets = ['old', '{SECRET}']"), "")).unwrap();
    world.start_again().await
}

fn config(preset: &str, url: &str) -> String {
    format!(
        "preset = '{preset}'\nquery = {{ base_url = '{url}', interval = '20ms', {KEY} }}\nsubmit = {{ url = '/new', {KEY} }}\n"
    )
}

#[tokio::test]
async fn a_dashscope_job_that_is_cancelled_too_late_is_told_as_succeeded() {
    let (world, mut status) = (World::embedded().await, "RUNNING");
    let provider = StandIn::start(move |seen| match (seen.header("authorization"), seen.path.as_str()) {
        (Some("Bearer key-of-the-provider"), "/api/v1/tasks/D1/cancel") => {
            status = "SUCCEEDED";
            answer(400, json!({ "code": "UnsupportedOperation", "message": "key-of-the-provider" }))
        }
        (Some(_), "/new") if seen.header("x-dashscope-async") == Some("enable") => {
            answer(200, json!({ "output": { "task_id": "D1", "task_status": "PENDING" } }))
        }
        _ => answer(200, json!({ "output": { "task_id": "D1", "task_status": status } })),
    })
    .await;
    let server = start(&world, &(config("dashscope", &provider.url) + "cancel = {}")).await;
    assert_eq!(submit(&server, "R-1", json!({})).await["taskId"], "D1");
    assert_eq!(server.hook(event("E-1", "D1", "failed")).await.gist(), "404 unknown_source");
    assert_eq!(server.shop("DELETE /v1/tasks/exports/D1", Value::Null).await.gist(), "409 in_use");

    assert_eq!(cancel(&server, "D1").await.status, 202);
    let refused = json!({ "state": "refused", "error": "the provider answered 400 (UnsupportedOperation)" });
    assert_eq!(cancel_ends(&server, "D1").await, refused);
    settled(&server, "D1").await;
    assert_eq!(world.told(&server).await, ["task.settled D1 succeeded 1"]);
}

#[tokio::test]
async fn an_error_inside_a_200_accepts_no_request_and_ends_no_task() {
    let presets = [
        (
            "dashscope",
            json!({ "output": { "task_id": "J", "task_status": "UNKNOWN" } }),
            json!({ "output": { "task_id": "J" } }),
            json!({ "output": { "task_status": "SUCCEEDED", "video_url": "link" } }),
        ),
        (
            "ark",
            json!({ "error": { "code": "x" } }),
            json!({ "id": "J" }),
            json!({ "status": "succeeded", "content": { "video_url": "link" } }),
        ),
        (
            "kling",
            json!({ "code": 1201, "data": [{ "status": "failed" }] }),
            json!({ "code": 0, "data": { "id": "J" } }),
            json!({ "code": 0, "data": [{ "status": "succeeded", "outputs": [{ "url": "link" }] }] }),
        ),
        (
            "minimax",
            json!({ "task_id": "0", "status": "Fail", "base_resp": { "status_code": 1002 } }),
            json!({ "task_id": "J" }),
            json!({ "task": { "status": "succeeded", "content": { "url": "link" } } }),
        ),
    ];
    for (preset, error, created, done) in presets {
        let world = World::embedded().await;
        let provider =
            StandIn::answering([&error, &created, &error, &done].map(|body| answer(200, body.clone()))).await;
        let server = start(&world, &config(preset, &provider.url)).await;
        assert_eq!(submit(&server, "R-1", json!({})).await["state"], "unknown", "{preset}");
        assert_eq!(submit(&server, "R-2", json!({})).await["taskId"], "J", "{preset}");
        let task = settled(&server, "J").await;
        assert!(
            task["state"] == "succeeded" && task["result"].to_string().contains("link"),
            "{preset}: {task:?}"
        );
        assert_eq!(cancel(&server, "J").await.gist(), "409 already_settled");
    }
}

#[tokio::test]
async fn with_secrets_a_polled_presets_callbacks_are_hints() {
    for (preset, callback) in [
        ("ark", json!({ "id": "J" })),
        ("kling", json!({ "id": "J" })),
        ("minimax", json!({ "task_id": "J" })),
    ] {
        let (world, provider) = (World::embedded().await, StandIn::answering([answer(404, json!({}))]).await);
        let server = world.start(&config(preset, &provider.url)).await;
        server.register("J", json!({})).await;
        let hook = format!("exports?token={SECRET}");
        let body = with(callback, json!({ "status": "succeeded" })).to_string();
        assert_eq!(server.post_hook(&hook, "", body).await.gist(), "200 queried", "{preset}");
        assert_eq!(cancel(&server, "J").await.gist(), "409 not_cancelable");
        if preset == "minimax" {
            assert_eq!(
                server.post_hook(&hook, "", r#"{"challenge":"c"}"#).await.json,
                json!({ "challenge": "c" })
            );
        }
    }
}

#[tokio::test]
async fn shopify_is_asked_by_graphql_and_its_refusal_comes_inside_a_200() {
    let (world, mut status) = (World::embedded().await, "RUNNING");
    let provider = StandIn::start(move |seen| {
        assert_eq!(seen.json()["variables"]["id"], "gid://shopify/BulkOperation/1");
        if !seen.json()["query"].as_str().unwrap().starts_with("mutation") {
            return answer(200, json!({ "data": { "node": { "status": status } } }));
        }
        status = "COMPLETED";
        answer(
            200,
            json!({ "data": { "bulkOperationCancel": { "userErrors": [{ "message": "too late" }] } } }),
        )
    })
    .await;
    let server =
        world.start(&format!("preset = 'shopify'\ncancel = {{}}\nquery.base_url = '{}'", provider.url)).await;
    let id = "gid%3A%2F%2Fshopify%2FBulkOperation%2F1";
    server.register(id, json!({})).await;
    cancel(&server, id).await;
    let task = settled(&server, id).await;
    assert_eq!((&task["state"], &task["cancel"]["state"]), (&json!("succeeded"), &json!("refused")));
}

#[tokio::test]
async fn a_provider_without_callbacks_needs_no_secret_and_a_full_cancel_url_gets_no_credentials() {
    let (world, mut status) = (World::embedded().await, "running");
    let provider = StandIn::start(move |seen| {
        status = if seen.method == "DELETE" { "canceled" } else { status };
        answer(200, json!({ "status": status }))
    })
    .await;
    let config = format!(
        "preset = 'custom'\ncallbacks = false
         query = {{ url = '{0}/status', method = 'POST', body = {{ id = '{{taskId}}', full = true }}, {KEY} }}
         cancel = {{ url = '{0}/jobs/{{taskId}}', method = 'DELETE' }}",
        provider.url
    );
    let server = start(&world, &config).await;
    let id = "a%22,%22b%22:%7BtaskId%7D";
    server.register(id, json!({})).await;
    cancel(&server, id).await;
    assert_eq!(settled(&server, id).await["state"], "canceled");
    let [cancelled, queried] = &provider.seen()[..] else { panic!("{:?}", provider.seen()) };
    assert_eq!(cancelled.header("authorization"), None);
    assert_eq!(queried.json(), json!({ "id": r#"a","b":{taskId}"#, "full": true }));
}
