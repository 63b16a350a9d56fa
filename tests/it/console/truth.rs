//! A page never claims more than it knows, and an operator never loses their place.

use futures_util::future::join_all;

use super::browser::Browser;
use super::{WIDE, conflict_page};
use crate::providers::stand_in::{StandIn, answer};
use crate::support::*;

#[tokio::test]
async fn a_replay_goes_by_delivery_and_is_resumed_on_another_instance_without_acting_twice() {
    const COUNT: usize = 450;
    let (mut world, link) = World::linked().await;
    let first = world.start(ADOPT).await;
    first.ops("POST /admin/clients/shop/pause", Value::Null).await;
    for numbers in (0..COUNT).collect::<Vec<_>>().chunks(50) {
        join_all(numbers.iter().map(|n| first.hook(event("E-1", &format!("T-{n}"), "succeeded")))).await;
    }
    let came_back = first.admin("summary").await["at"].as_str().unwrap().to_owned();
    first.ops("POST /admin/clients/shop/resume", Value::Null).await;
    first.drained().await;
    // The pause keeps deliveries from making commits, so that the fault strikes the run.
    first.ops("POST /admin/clients/shop/pause", Value::Null).await;
    world.store = format!("url = '{}'", world.node().url());
    let second = world.start(ADOPT).await;

    Browser::run(WIDE, async |browser| {
        browser.sign_in(&format!("{}/console/notifications?client=shop", first.api), "ops-token").await;
        assert_eq!(browser.texts(".time").await[0], "First delivered since (UTC)");
        browser.submit("[name=deliveredSince]", &came_back, "Replay all that match").await;
        browser.keys("[name=newIds]", " ").await;
        browser.follow("#replay button", "task.settled: delivered → sent, saying succeeded").await;
        browser.photograph("replay-preview").await;
        let preview = browser.0.current_url().await.unwrap();
        link.arm(Fault::Delay, 2);
        browser.press(".primary").await;
        link.struck().await;
        first.signal("TERM");
        link.mend();

        browser.0.goto(&preview.as_str().replace(&first.api, &second.api)).await.unwrap();
        browser.shows("It stopped after at least").await;
        browser.photograph("interrupted").await;
        browser.follow("#resume", "has left to do").await;
        browser.follow(".primary", &format!("of {COUNT} done")).await;
        browser.0.back().await.unwrap();
        browser.shows(&format!("of {COUNT} done")).await;
        browser.follow("#back", "Replay all that match").await;
        assert_eq!(browser.script("document.querySelector('[name=deliveredSince]').value").await, came_back);
        second.ops("POST /admin/clients/shop/resume", Value::Null).await;
        second.drained().await;
    })
    .await;
    assert_eq!((world.app.all().len(), world.app.inbox().taken.len()), (2 * COUNT, 2 * COUNT));
}

#[tokio::test]
async fn a_second_tab_sends_nothing_twice_and_a_page_keeps_the_first_delivery() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    server.hook(event("E-1", "T-1", "succeeded")).await;
    server.drained().await;
    let created = server.admin("notifications?state=delivered").await["items"][0]["createdAt"]
        .as_str()
        .unwrap()
        .to_owned();
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&server.api, "ops-token").await;
        for (since, until) in [(&created[..10], &created[..10]), ("1h", &created[..19])] {
            browser
                .open(&format!("/notifications?client=shop&since={since}&until={until}"), "1 in all")
                .await;
        }
        browser.follow("#replay button", "Do it for 1").await;
        let other_tab = browser.0.current_url().await.unwrap();
        world.app.answer(400);
        browser.open("/preview?job=replay&client=shop&taskId=T-1", "Do it for 1").await;
        browser.follow(".primary", "1 of 1 done").await;
        let dead = server.listed("notifications?state=dead", 1).await.remove(0);
        browser.0.goto(other_tab.as_str()).await.unwrap();
        browser.shows("There is nothing to do").await;

        browser
            .open(&format!("/notifications/{}", dead["id"].as_str().unwrap()), "It was first delivered")
            .await;
        browser.shows("with the status 400").await;
        browser.press("#discard summary").await;
        browser.follow("#discard button", "The notification was discarded").await;
        browser.open("/tasks?source=exports&id=T-1", "ops discarded a notification to shop").await;
    })
    .await;
    assert_eq!(world.app.inbox().calls, 2);
}

#[tokio::test]
async fn the_queue_counts_keeps_its_filter_and_says_what_is_cut() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let lines = |step: u32| json!({ "lines": (0..40).map(|n| n * step).collect::<Vec<_>>(), "total": step });
    let older = server.dispute("T-1", lines(1), lines(2)).await;
    let newer = server.dispute("T-2", json!(1), json!(2)).await;
    server.register("T-3", json!({ "owner": "ours" })).await;
    server.hook(with(event("E-1", "T-3", "succeeded"), json!({ "owner": "theirs" }))).await;
    server.hook(event("E-1", "T-1", &"w".repeat(300))).await;
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&server.api, "ops-token").await;
        assert_eq!(browser.texts(".done").await, json!([]));
        browser.follow(".trouble a", "4 are open in all").await;
        browser.photograph("queue").await;
        browser.submit("[name=since]", "yesterdya", "must be a time").await;
        assert_eq!(browser.script("document.querySelector('[name=since]').value").await, "yesterdya");
        browser.open("/preview?job=resolve&back=/console/conflicts", "Back to the list").await;
        browser.open("/preview?job=resolve&action=accept", "names another owner").await;
        browser.shows("result_mismatch: succeeded → succeeded, with the incoming result").await;
        browser.open("/callbacks?client=shop&outcome=unreadable", "1 in all").await;

        server.resolve(&newer, json!({ "action": "keep" })).await;
        browser.open("/conflicts?kind=result_mismatch&taskId=T-1", "1 in all").await;
        browser.follow("td a", "This list is cut").await;
        browser.shows("result/total").await;
        browser.keys("[value=keep]", " ").await;
        browser.follow("[name=note]", "Resolved with keep").await;
        browser.follow(".done a", "Nothing matches").await;
        assert_eq!(browser.script("document.querySelector('[name=taskId]').value").await, "T-1");
        browser.open("/conflicts?state=resolved", "Resolved since (UTC)").await;
        assert_eq!(browser.texts("td:nth-child(2)").await, json!(["T-1", "T-2"]));
        let resolved_at = server.admin(&conflict_page(&older)[1..]).await["resolution"]["at"].clone();
        browser
            .open(&format!("/conflicts?state=resolved&since={}", resolved_at.as_str().unwrap()), "1 in all")
            .await;
        browser.open("/no-such-page", "Sign out").await;
        browser.photograph("error").await;
    })
    .await;
}

#[tokio::test]
async fn a_preview_counts_a_task_once_and_the_unsent_list_has_what_was_never_given() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    server.hook(event("E-1", "T-1", "finito")).await;
    server.hook(event("E-2", "T-1", "finito")).await;
    server.hook(with(event("E-3", "T-2", "succeeded"), json!({ "type": "invoice.paid" }))).await;
    server.drained().await;
    server.stop().await;
    let server = world.start(&format!("{ADOPT}statuses.succeeded = ['finito']\nforward = 'invoice.*'")).await;
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&server.api, "ops-token").await;
        for job in ["resolve&action=replay", "rerun&outcome=unreadable"] {
            browser.open(&format!("/preview?job={job}"), "no outcome → succeeded (applied)").await;
            browser.shows("An earlier callback changes its task first").await;
            browser.shows("Do it for 1").await;
        }
        browser.open("/notifications?state=unsent&client=shop&since=1h", "Never given to this client").await;
        browser.shows("event.received").await;
    })
    .await;
}

#[tokio::test]
async fn support_finds_a_rejected_order_a_wrong_amount_and_one_merchant_among_many() {
    let (world, api) =
        (World::embedded().await, StandIn::answering([answer(400, json!({ "card": "Ada" }))]).await);
    world.configure(&format!(
        "submit.url = '{0}/jobs'\nquery = {{ url = '{0}/{{taskId}}', interval = '1h' }}\ncancel.url = '{0}/{{taskId}}/cancel'
        catch_up = {{ url = '{0}/events', items = '/data', time = '/at', next_url = '/next' }}
        [encryption]\nkeys = 'MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY='\n[templates.merchant]\nsecrets = {{ value = 's' }}",
        api.url
    ));
    world.edit_config("[clients.shop]", "[clients.shop]\nmanages = 'merchant'");
    let server = world.start_again().await;
    server
        .shop(
            "PUT /v1/requests/exports/R-1?wait=30s",
            json!({ "reference": "order-9", "params": { "name": "Ada" } }),
        )
        .await;
    server.register("T-1", json!({ "expect": { "/amount": 1900 } })).await;
    let paid =
        json!({ "result": { "amount": 1900 }, "occurredAt": "2026-03-01T09:00:00Z", "relatedId": "T-2" });
    server.hook(with(event("E-1", "T-1", "succeeded"), paid)).await;
    server.register("T-2", json!({})).await;
    for n in 0..120 {
        server.shop(&format!("PUT /v1/sources/merchant.m{n}"), json!({ "values": { "s": "secret" } })).await;
    }
    server.drained().await;
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&server.api, "ops-token").await;
        browser.submit("[role=search] input", "order-9", "Requests without a task").await;
        browser.follow("td a", "Ada").await;
        browser.follow("[href*=erase]", "cannot be undone").await;
        browser.keys("[name=confirmed]", " ").await;
        browser.follow(".danger", "ops erased").await;

        browser.open("/tasks?source=exports&id=T-1", "dated 2026-03-01 09:00:00 UTC by the provider").await;
        assert_eq!(browser.texts(".differences td").await, json!(["result/amount", "1900", "1900"]));
        browser.photograph("expected").await;
        browser.follow("dd a", "pending").await;
        browser.press("#cancel summary").await;
        browser.follow("#cancel button", "ops asked the provider to cancel").await;
        crate::providers::cancel_ends(&server, "T-2").await;
        browser.open("/tasks?source=exports&id=T-2", "The provider refused to cancel").await;
        browser.photograph("cancel").await;

        browser.open("", "120 sources").await;
        browser.follow("td [href*=sources]", "50 on this page").await;
        browser.submit("[name=text]", "M11", "11 in all").await;
        browser.photograph("sources").await;

        for is_dry in [false, true] {
            server.ops("POST /admin/sources/exports/catch-up", json!({ "dryRun": is_dry })).await;
            let latest = async || server.admin("sources/exports/catch-up").await["state"] == "failed";
            eventually("the run ends", async || latest().await.then_some(())).await;
        }
        assert_eq!(server.admin("summary").await["catchUps"][0]["dryRun"], false);
    })
    .await;
    assert_eq!(
        server.shop("POST /v1/requests/exports/R-1/retry", Value::Null).await.gist(),
        "409 not_retryable"
    );
    std::fs::write(world.config(), "broken").unwrap();
    server.signal("HUP");
    let status = async || world.run(&["status", "--url", &server.api, "--token", "ops-token"]).await.1;
    let shown = eventually("status says so", async || {
        Some(status().await).filter(|text| text.contains("reload failed"))
    })
    .await;
    assert!(shown.starts_with("Needs attention") && shown.lines().count() < 24, "{shown}");
    server.stop().await;
    world.configure("");
    assert!(!world.stores("Ada").await && !world.stores("order-9").await);
}
