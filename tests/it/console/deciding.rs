//! One conflict at a time: what the page shows, and what a decision does.

use super::browser::Browser;
use super::{MARKUP, WIDE, conflict_page};
use crate::support::*;

fn export(rows: u32) -> Value {
    json!({ "format": "csv", "rows": rows, "title": "December orders", "url": "https://files.example.com/exports/92.csv" })
}

#[tokio::test]
async fn a_paged_operator_signs_in_and_resolves_by_keyboard() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let id = server.dispute("T-92", export(1200), export(1187)).await;
    Browser::run(WIDE, async |browser| {
        browser.0.goto(&format!("{}/console{}", server.api, conflict_page(&id))).await.unwrap();
        browser.submit("[name=token]", "shop-token", "no operator's token").await;
        browser.photograph("sign-in").await;
        browser.submit("[name=token]", "ops-token", "with a different result").await;
        assert_eq!(browser.texts(".differences td").await, json!(["result/rows", "1200", "1187"]));
        browser.photograph("conflict").await;

        browser.keys("[value=set]", " ").await;
        let prefilled = browser.script("JSON.parse(document.querySelector('[name=result]').value)").await;
        assert_eq!(prefilled, export(1200));
        browser.submit("[name=note]", "recounted", "state").await;
        assert_eq!(server.task("T-92").await["revision"], 1, "no state is chosen beforehand");
        browser.keys("[name=result]", "{broken").await;
        browser.follow("[name=note]", "The result is not JSON").await;
        browser.keys("[value=accept]", " ").await;
        browser.follow("[name=note]", "Resolved with accept by ops").await;
        browser.open("/conflicts?state=resolved", "accept by ops").await;
        browser.shows("recounted").await;
        browser.follow(".brand", "Nothing needs attention").await;
    })
    .await;
    assert_eq!(
        world.told(&server).await,
        ["task.corrected T-92 succeeded 2", "task.settled T-92 succeeded 1"]
    );
}

#[tokio::test]
async fn a_difference_is_found_wherever_it_lies_and_the_whole_can_be_copied() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let result = |word: &str, odd: u32| {
        let items: Vec<_> = (0..400).map(|n| if n == 350 { odd } else { n }).collect();
        let text = format!("{}{word}{}", "The quarter's summary. ".repeat(40), " And so on.".repeat(9000));
        json!({ "items": items, "name": word, "text": text })
    };
    server.hook(with(event("E-1", "T-1", "succeeded"), json!({ "result": result("余额", 1) }))).await;
    let escaped = with(event("E-2", "T-1", "succeeded"), json!({ "result": result("退款", 2) })).to_string();
    let id = server.hook(escaped.replace("退款", r"\u9000\u6b3e")).await["conflictId"].clone();
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&format!("{}/console{}", server.api, conflict_page(&id)), "ops-token").await;
        assert_eq!(
            browser.texts(".differences code").await,
            json!(["result/items/350", "result/name", "result/text"])
        );
        assert_eq!(browser.texts("mark").await, json!(["1", "2", "余额", "退款", "余额", "退款"]));
        browser.shows("from character 921").await;
        browser.photograph("comparison").await;
        browser.0.goto(&format!("/console{}?whole=incoming", conflict_page(&id))).await.unwrap();
        assert_eq!(browser.script("JSON.parse(document.body.innerText)").await, result("退款", 2));
    })
    .await;
}

#[tokio::test]
async fn the_second_of_two_operators_is_told_what_happened() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let id = server.dispute("T-1", json!(1), json!(2)).await;
    let page = format!("{}/console{}", server.api, conflict_page(&id));
    Browser::run(WIDE, async |first| {
        Browser::run(WIDE, async |second| {
            for browser in [first, second] {
                browser.sign_in(&page, "ops-token").await;
                browser.keys("[value=keep]", " ").await;
            }
            first.submit("[name=note]", "asked the provider", "Resolved with keep").await;
            second.submit("[name=note]", "looks fine", "Your note was not stored: looks fine").await;
            assert_eq!(second.texts(".done").await, json!([]));
        })
        .await;
    })
    .await;
    assert_eq!(world.told(&server).await, ["task.settled T-1 succeeded 1"]);
}

#[tokio::test]
async fn a_deadline_and_an_unknown_request_show_what_the_decision_needs() {
    let world = World::embedded().await;
    let server = world.start("submit = { url = 'PROVIDER/exports' }").await;
    server
        .register("T-1", json!({ "deadline": "1ms", "requestId": "R-0", "metadata": { "customer": "Ada" } }))
        .await;
    world.provider.script([Act::Close]);
    server.shop("PUT /v1/requests/exports/R-1", json!({ "params": { "rows": 10 } })).await;
    let (late, lost) = (server.conflict("deadline").await, server.conflict("unknown_request").await);
    Browser::run(WIDE, async |browser| {
        browser.sign_in(&server.api, "ops-token").await;
        browser.open("/conflicts", "unknown_request").await;
        browser.photograph("conflicts").await;
        browser.open(&conflict_page(&late["id"]), r#""customer": "Ada""#).await;
        browser.keys("[value=keep]", " ").await;
        browser.follow("[name=note]", "Resolved with keep").await;
        browser.follow("dd a", "unknown").await;
        browser.press("#set summary").await;
        browser.keys("[name=newState]", "failed").await;
        browser.follow("#set [name=note]", "The outcome is set").await;

        browser.open(&conflict_page(&lost["id"]), r#""rows": 10"#).await;
        browser.shows("How it ended").await;
        browser.photograph("unknown-request").await;
        browser.keys("[value=bind]", " ").await;
        browser.submit("[name=bindTo]", "T-1", "T-1 was not bound").await;
        browser.script("document.querySelector('[name=bindTo]').value = ''").await;
        browser.submit("[name=bindTo]", "P-1 ", "Resolved with bind").await;
        browser.open("/requests?source=exports&id=R-1", "accepted").await;
        browser.photograph("request").await;
    })
    .await;
    assert_eq!(server.task("P-1").await["requestId"], "R-1");
    assert_eq!(server.task("T-1").await["state"], "failed");
}

#[tokio::test]
async fn in_the_dark_a_providers_markup_and_long_ids_stay_text() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    world.app.answer(400);
    server.dispute(MARKUP, json!({ MARKUP: MARKUP }), json!({ MARKUP: 1 })).await;
    server.hook(MARKUP).await;
    server.dispute(&"i".repeat(4000), json!(1), json!(2)).await;
    server.post_hook("exports", MARKUP, "").await;
    server.post_hook("%3Cimg%20src=x%3E", "", "").await;
    server.drained().await;
    Browser::run("--force-dark-mode", async |browser| {
        browser.sign_in(&server.api, "ops-token").await;
        browser.photograph("dark-overview").await;
        for (link, text, name) in [
            ("a.conflicts", "What happened", "queue"),
            ("td a", "Differences", "conflict"),
            ("dd a", "answered 400", "task"),
            (".timeline [href*=callbacks]", "Download", "callback"),
            ("nav [href$=callbacks]", "unreadable", "callbacks"),
            ("nav [href$=rejections]", "<img src=x>", "rejections"),
            ("nav [href$=notifications]", "answered 400", "notifications"),
            ("tr:has(.dead) a", "the application says no", "notification"),
        ] {
            browser.follow(link, text).await;
            browser.photograph(&format!("dark-{name}")).await;
        }
        for address in ["/conflicts/%ff", "/sign-out"] {
            browser.open(address, "That did not work").await;
        }
    })
    .await;
}
