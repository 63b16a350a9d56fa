//! Finding an order, reading its story, and erasing it.

use super::WIDE;
use super::browser::Browser;
use crate::support::*;

#[tokio::test]
async fn any_id_leads_to_the_story_of_an_order() {
    let world = World::redis().await;
    let server = world.start("submit = { url = 'PROVIDER/exports' }").await;
    let order =
        json!({ "params": {}, "reference": "order-1042", "metadata": { "customer": "Grace Example" } });
    server.shop("PUT /v1/requests/exports/R-7?wait=60s", order).await;
    server.hook(event("E-1", "P-1", "running")).await;
    for _ in 0..2 {
        server.hook(with(event("E-2", "P-1", "succeeded"), json!({ "result": { "rows": 1200 } }))).await;
    }
    let conflict = server.hook(event("E-3", "P-1", "failed")).await["conflictId"].clone();
    server.resolve(&conflict, json!({ "action": "keep", "note": "the file is there" })).await;
    server.drained().await;
    let notification =
        server.admin("notifications?state=delivered&client=shop").await.items()[0]["id"].clone();
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&server.api, "ops-token").await;
        for (typed, text) in [
            (notification.as_str().unwrap(), "task.settled to shop"),
            (conflict.as_str().unwrap(), "Resolved with keep"),
            ("nothing-like-it", "No task, request, event or reference"),
            ("E-3", "Callbacks with this event id"),
            ("grace", "P-1"),
            ("R-7", "order-1042"),
            ("order-1042", "P-1"),
            (" P-1 ", "Timeline"),
        ] {
            browser.submit("[role=search] input", typed, text).await;
            if typed == "E-3" {
                browser.photograph("search").await;
            }
        }
        for line in [
            "shop submitted the request R-7",
            "E-2 says succeeded → applied",
            "task.settled was created for shop. It is now delivered on",
            "ops resolved",
            "the file is there",
        ] {
            browser.shows(line).await;
        }
        browser.photograph("task").await;
        browser.open("/tasks", "order-1042").await;
        browser.photograph("tasks").await;
        browser.open("/callbacks?client=shop&since=1h", "E-3").await;
        assert_eq!(browser.texts("td:first-child").await[0], "E-3");
        browser.photograph("callbacks").await;
        browser.open("/callbacks?outcome=applied", "E-2").await;
        browser.follow("td a", r#""rows": 1200"#).await;

        browser.open("/tasks?source=exports&id=P-1", "Grace").await;
        browser.follow("[href*=erase]", "cannot be undone").await;
        browser.photograph("erase").await;
        browser.press(".danger").await;
        assert_eq!(server.task("P-1").await["reference"], "order-1042", "it is not confirmed yet");
        browser.keys("[name=confirmed]", " ").await;
        browser.follow(".danger", "ops erased the task's content").await;
    })
    .await;
    assert!(!world.stores("Grace").await);
}
