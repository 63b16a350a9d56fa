//! The application gets the right outcome: by the order of events, by what it expects, and with its own ids.

use crate::support::*;

const CYCLE: &str = "allow = ['succeeded->failed', 'failed->succeeded']\n";

on_both_stores!(
    a_retried_payment_is_corrected_with_increasing_timestamps,
    an_underpayment_waits_for_an_operator,
    a_success_without_the_expected_value_is_checked_by_a_query,
    an_unclaimed_outcome_is_adopted_after_the_wait,
    an_event_has_its_related_task_queried_at_once,
    the_items_of_one_task_apply_in_their_order_whatever_their_size,
    a_correction_after_retention_still_carries_the_clients_ids,
);

fn dated(event_id: &str, status: &str, occurred_at: Value) -> Value {
    with(event(event_id, "T-1", status), json!({ "occurredAt": occurred_at }))
}

async fn a_retried_payment_is_corrected_with_increasing_timestamps(world: World) {
    let server = world.start(CYCLE).await;
    server.hook(dated("E-1", "succeeded", json!("2026-03-01T10:00:00+01:00"))).await;
    server.hook(dated("E-2", "failed", json!(1_772_400_000.25))).await;
    assert_eq!(server.register("T-1", json!({})).await["occurredAt"], "2026-03-01T21:20:00.250Z");
    let reported = json!({ "status": "succeeded", "occurredAt": "1772500000000" });
    assert_eq!(server.observe("T-1", reported).await.gist(), "200 superseded");
    assert_eq!(server.hook(dated("E-3", "failed", json!(1_772_450_000))).await.gist(), "200 stale");
    assert_eq!(server.hook(dated("E-4", "failed", json!("last week"))).await.gist(), "200 conflict");

    let mut told = world.app.took(3).await;
    told.sort_by_key(|message| message["data"]["revision"].as_u64());
    assert!(told.is_sorted_by(|a, b| a["timestamp"].as_str() < b["timestamp"].as_str()), "{told:?}");
    assert_eq!(
        (&told[2]["data"]["reportedBy"], &told[2]["data"]["settledBy"]),
        (&json!("shop"), &json!("query"))
    );
}

async fn an_underpayment_waits_for_an_operator(world: World) {
    let server = world.start("").await;
    let refused = server.register("T-1", json!({ "expect": { "/fee": { "most": 50 } } })).await;
    assert!(refused.gist() == "422 invalid" && refused.text.contains("/fee"), "{refused:?}");
    let expect = json!({ "/amount": 1900, "/currency": "eur", "/fee": { "min": 0, "max": 50 } });
    assert_eq!(server.register("T-1", json!({ "expect": expect })).await["expect"], expect);
    assert_eq!(server.register("T-1", json!({})).await.gist(), "409 parameters_differ");

    let result = json!({ "result": { "amount": 1, "currency": "eur", "padding": random_text(1, 100_000) } });
    let answer = server.hook(with(event("E-1", "T-1", "succeeded"), result)).await;
    assert_eq!((answer.gist(), &answer["state"]), ("200 conflict".into(), &json!("unknown")));
    let conflict = server.conflict("unexpected_result").await;
    assert_eq!((&conflict["differs"], &conflict["expect"]), (&json!(["/amount", "/fee"]), &expect));
    let shown = ["conflicts", "show", conflict["id"].as_str().unwrap(), "--url", &server.api];
    assert!(world.run(&shown).await.1.contains("result/amount"));
    assert_eq!(world.told(&server).await, ["task.unknown T-1 unknown 0"]);

    assert_eq!(server.resolve(&conflict["id"], json!({ "action": "accept" })).await.status, 200);
    assert_eq!(world.told(&server).await[0], "task.settled T-1 succeeded 1");
}

async fn a_success_without_the_expected_value_is_checked_by_a_query(world: World) {
    let server = world.start("query = { url = 'PROVIDER/{taskId}', interval = '1h' }").await;
    world.provider.page("/T-1", json!({ "status": "succeeded", "result": { "amount": "19.00" } }));
    let register = [
        "register",
        "exports",
        "T-1",
        "--expect",
        r#"{"/amount": 19}"#,
        "--url",
        &server.api,
        "--client",
        "shop",
    ];
    assert_eq!(world.run(&register).await.0, 0);
    assert_eq!(server.hook(event("E-1", "T-1", "succeeded")).await.gist(), "200 queried");
    assert_eq!(world.app.took(1).await[0]["data"]["result"]["amount"], "19.00");
}

async fn an_unclaimed_outcome_is_adopted_after_the_wait(world: World) {
    let server = world.start("on_unclaimed = 'adopt'\nclient = 'shop'\npark_for = '100ms'").await;
    assert_eq!(server.hook(event("E-1", "T-1", "succeeded")).await.gist(), "200 parked");
    world.app.took(1).await;
    assert_eq!(world.told(&server).await, ["task.settled T-1 succeeded 1"]);
    assert_eq!(server.admin("summary").await["conflicts"]["open"], 0);
}

async fn an_event_has_its_related_task_queried_at_once(world: World) {
    let server = world
        .start(
            "client = 'shop'\nforward = ['dispute']\nquery = { url = 'PROVIDER/{taskId}', interval = '1h' }",
        )
        .await;
    world.provider.page("/T-1", json!({ "status": "failed" }));
    server.register("T-1", json!({})).await;
    server.hook(json!({ "eventId": "E-1", "type": "dispute", "relatedId": "T-1" })).await;
    let told = world.app.took(2).await;
    assert!(
        told.iter()
            .any(|message| message["type"] == "event.received" && message["data"]["relatedId"] == "T-1")
    );
    assert_eq!(server.task("T-1").await["state"], "failed");
}

async fn the_items_of_one_task_apply_in_their_order_whatever_their_size(world: World) {
    let server = world.start(&format!("{ADOPT}split = '/*'")).await;
    for n in 0..10 {
        let large =
            with(event("E-1", &format!("T-{n}"), "succeeded"), json!({ "result": random_text(n, 100_000) }));
        let answer = server.hook(json!([large, event("E-2", &format!("T-{n}"), "failed")])).await;
        assert_eq!(column(answer.items(), "outcome"), ["applied", "conflict"]);
    }
}

async fn a_correction_after_retention_still_carries_the_clients_ids(world: World) {
    let server = world.start("allow = ['succeeded->failed']\nretention = '200ms'").await;
    server.register("T-1", json!({ "reference": "order-7", "requestId": "R-7" })).await;
    server.hook(event("E-1", "T-1", "succeeded")).await;
    server.listed("tasks", 0).await;
    for filter in ["reference=order-7", "requestId=R-7"] {
        assert_eq!(column(server.admin(&format!("tasks?{filter}")).await.items(), "taskId"), ["T-1"]);
    }
    server.hook(event("E-2", "T-1", "failed")).await;
    let corrected = &world.app.took(2).await[1]["data"];
    assert_eq!((&corrected["reference"], &corrected["requestId"]), (&json!("order-7"), &json!("R-7")));
}

#[tokio::test]
async fn check_names_a_config_that_cannot_give_the_right_outcome() {
    let world = World::embedded().await;
    let catch_up = "preset = 'stripe'\nclient = 'shop'\nforward = ['charge.dispute.*']\ncatch_up.events = ['payment_intent.*']";
    for (config, is_valid, says) in [
        (&*format!("{CYCLE}fields.occurred_at = []\nquery.lag = '5s'"), false, "fields.occurred_at"),
        ("on_unclaimed = 'adopt'", false, "client"),
        ("answer.body = 'OK{/InvId}'", false, "answer.body"),
        (catch_up, true, "catch_up.events"),
    ] {
        world.configure(config);
        let (code, output) = world.run(&["check"]).await;
        assert!((code == 0) == is_valid && output.contains(says), "{config}: {output}");
    }
}
