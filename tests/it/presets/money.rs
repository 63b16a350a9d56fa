//! The outcomes that are easy to get wrong: retries, wrappers around what can fail, and hosted checkouts.

use super::signers::{ACCOUNT, credentials};
use super::{config, deliver};
use crate::support::*;

/// A source of a preset that parks the callbacks of unregistered tasks.
async fn start(preset: &str, more: &str) -> (World, Instance) {
    let world = World::embedded().await;
    let server = world.start(&(credentials(preset) + more)).await;
    (world, server)
}

fn day(number: usize) -> String {
    format!("2026-03-{:02}T09:00:00Z", number + 1)
}

fn debit(number: usize, action: &str) -> Value {
    let links = json!({ "payment": "PM1" });
    json!({ "events": [{ "id": format!("EV{number}"), "created_at": day(number), "resource_type": "payments", "action": action, "links": links }] })
}

fn adyen(code: &str, success: &str, more: Value) -> Value {
    let amount = json!({ "value": 990, "currency": "EUR" });
    with(
        json!({ "pspReference": "P1", "merchantAccountCode": "Shop", "amount": amount, "eventCode": code, "success": success }),
        more,
    )
}

#[tokio::test]
async fn a_task_that_leaves_its_outcome_ends_on_the_latest_in_either_order() {
    let wise = |number, state| {
        let data = json!({ "resource": { "id": 1, "profile_id": "ACCOUNT" }, "current_state": state, "occurred_at": day(number) });
        json!({ "event_type": "transfers#state-change", "data": data })
    };
    let check = |number, conclusion| json!({ "check_run": { "id": 1, "status": "completed", "conclusion": conclusion, "completed_at": day(number) } });
    let retried = ["failed", "resubmission_requested", "submitted", "confirmed", "paid_out"];
    let none = || json!({});
    for (preset, task, kind, events, ends) in [
        (
            "gocardless",
            "PM1",
            "payment",
            (0..).zip(retried).map(|(number, action)| debit(number, action)).collect(),
            "succeeded",
        ),
        (
            "gocardless",
            "PM1",
            "payment",
            vec![debit(0, "failed"), debit(1, "confirmed"), debit(2, "failed")],
            "failed",
        ),
        ("wise", "1", "transfer", vec![wise(0, "cancelled"), wise(1, "outgoing_payment_sent")], "succeeded"),
        ("github", "1", "check_run", vec![check(0, "failure"), check(1, "success")], "succeeded"),
        (
            "adyen",
            "P1",
            "payment",
            vec![adyen("AUTHORISATION", "false", none()), adyen("AUTHORISATION", "true", none())],
            "succeeded",
        ),
        (
            "adyen",
            "P1",
            "cancellation",
            vec![adyen("CANCEL_OR_REFUND", "true", none()), adyen("REFUND_FAILED", "true", none())],
            "failed",
        ),
        ("adyen", "P1", "refund", vec![adyen("REFUND_WITH_DATA", "true", none())], "succeeded"),
    ] {
        for events in [events.clone(), events.into_iter().rev().collect()] {
            let (_world, server) = start(preset, "").await;
            server.register(task, json!({ "kind": kind })).await;
            for event in &events {
                assert_eq!(deliver(&server, preset, "m", event).await.status, 200);
            }
            let task = server.task(task).await;
            assert_eq!((&task["state"], &task["conflicts"]), (&json!(ends), &json!([])), "{events:?}");
        }
    }
}

#[tokio::test]
async fn a_debit_that_a_poll_found_failed_is_corrected_when_it_is_collected() {
    let (world, server) =
        start("gocardless", "query = { base_url = 'PROVIDER', interval = '10ms', lag = '50ms' }").await;
    world.provider.page("/payments/PM1", json!({ "payments": { "status": "failed" } }));
    server.register("PM1", json!({})).await;
    world.app.took(1).await;
    world.provider.page("/payments/PM1", json!({ "payments": { "status": "confirmed" } }));
    let mut collected = debit(1, "confirmed");
    collected["events"][0]["created_at"] = (now() + 2).into();
    deliver(&server, "gocardless", "m", collected).await;
    assert_eq!(world.told(&server).await, ["task.corrected PM1 succeeded 2", "task.settled PM1 failed 1"]);
}

#[tokio::test]
async fn a_poll_reads_what_a_finished_wrapper_holds() {
    let unit = |list: &str, states: &[&str]| json!({ "payments": { list: states.iter().map(|status| json!({ "status": status })).collect::<Vec<_>>() } });
    let order = |units: &[Value]| {
        (
            "paypal",
            "order",
            "/v2/checkout/orders/1",
            json!({ "status": "COMPLETED", "purchase_units": units }),
        )
    };
    let batch = |states: [&str; 2]| {
        let items = states.map(|status| json!({ "transaction_status": status }));
        (
            "paypal",
            "payout_batch",
            "/v1/payments/payouts/1",
            json!({ "batch_header": { "batch_status": "SUCCESS" }, "items": items }),
        )
    };
    let link = |answer| ("mollie", "payment_link", "/v2/payment-links/1", answer);
    let interaction =
        |status| ("gemini", "interaction", "/v1beta/interactions/1", json!({ "status": status }));
    for ((preset, kind, path, answer), ends) in [
        (order(&[unit("captures", &["DECLINED"])]), "failed"),
        (order(&[unit("captures", &["PENDING"])]), "running"),
        (order(&[unit("captures", &["DECLINED", "COMPLETED"])]), "succeeded"),
        (order(&[unit("captures", &["COMPLETED"]), unit("captures", &["DECLINED"])]), "running"),
        (order(&[unit("authorizations", &["DENIED"])]), "failed"),
        (order(&[unit("authorizations", &["CREATED"])]), "succeeded"),
        (batch(["FAILED", "BLOCKED"]), "failed"),
        (batch(["FAILED", "SUCCESS"]), "succeeded"),
        (link(json!({ "expiresAt": day(0) })), "canceled"),
        (link(json!({ "expiresAt": day(1), "paidAt": day(0) })), "succeeded"),
        (link(json!({ "expiresAt": "2999-01-01T00:00:00Z" })), "pending"),
        (interaction("queued"), "pending"),
        (interaction("budget_exceeded"), "failed"),
        (
            ("fal", "", "/app/requests/1/status", json!({ "status": "COMPLETED", "error": "out of memory" })),
            "failed",
        ),
    ] {
        let (world, server) =
            start(preset, "query = { base_url = 'PROVIDER', account = 'app', interval = '10ms' }").await;
        world.provider.page(path, answer.clone());
        server.register("1", json!({ "kind": (!kind.is_empty()).then_some(kind) })).await;
        let polled = async || Some(server.task("1").await).filter(|task| task["history"][0].is_object());
        assert_eq!(eventually("a poll is answered", polled).await["state"], ends, "{answer}");
    }
}

#[tokio::test]
async fn a_paypal_capture_has_its_order_queried_at_once() {
    let (world, server) = start("paypal", "query = { base_url = 'PROVIDER', interval = '1h' }").await;
    world.provider.page("/v2/checkout/orders/O1", json!({ "status": "COMPLETED" }));
    server.register("O1", json!({ "kind": "order" })).await;
    let capture = json!({ "id": "C1", "status": "COMPLETED", "supplementary_data": { "related_ids": { "order_id": "O1" } } });
    deliver(
        &server,
        "paypal",
        "m",
        json!({ "id": "WH-1", "event_type": "PAYMENT.CAPTURE.COMPLETED", "resource": capture }),
    )
    .await;
    assert_eq!(server.task("O1?wait=60s").await["state"], "succeeded");
}

#[tokio::test]
async fn adyen_explains_a_failure_and_names_the_payment_behind_it() {
    let world = World::embedded().await;
    let server = world.start(&config("adyen")).await;
    deliver(&server, "adyen", "m", adyen("AUTHORISATION", "true", json!({ "reason": "hush" }))).await;
    let failure =
        json!({ "pspReference": "C1", "originalReference": "P1", "reason": "Insufficient balance" });
    deliver(&server, "adyen", "m", adyen("CAPTURE_FAILED", "true", failure)).await;
    let capture = server.task("C1").await;
    assert_eq!((&capture["relatedId"], &capture["error"]), (&json!("P1"), &json!("Insufficient balance")));
    server.stop().await;
    assert!(!world.stores("hush").await);
}

#[tokio::test]
async fn the_documented_config_for_adyens_hosted_checkout_keeps_a_refused_order_open() {
    let page = include_str!("../../../docs/reference/presets-payments.md");
    let table = page.split("[sources.adyen.kinds.payment]").nth(1).unwrap().split("```").next().unwrap();
    let (world, server) = start("adyen", &format!("[sources.exports.kinds.payment]{table}")).await;
    server.register("order-7", json!({ "kind": "payment" })).await;
    for (attempt, success, state) in
        [("P1", "false", "running"), ("P2", "true", "succeeded"), ("P3", "true", "succeeded")]
    {
        deliver(
            &server,
            "adyen",
            "m",
            adyen(
                "AUTHORISATION",
                success,
                json!({ "pspReference": attempt, "merchantReference": "order-7" }),
            ),
        )
        .await;
        assert_eq!(server.task("order-7").await["state"], state);
    }
    assert_eq!(world.told(&server).await, ["task.settled order-7 succeeded 1"]);
    assert_eq!(server.conflict("result_mismatch").await["differs"], json!(["/pspReference"]));
}

#[tokio::test]
async fn a_razorpay_order_is_a_task_only_for_a_shop_that_registers_it() {
    let world = World::embedded().await;
    let server = world.start(&config("razorpay")).await;
    for id in ["order_1", "order_2"] {
        deliver(&server, "razorpay", "m", json!({ "event": "order.paid", "payload": { "order": { "entity": { "id": id, "status": "paid" } } } })).await;
    }
    server.register("order_1", json!({})).await;
    let details = json!({ "reason": "bank_account_closed" });
    let payout = json!({ "id": "pout_1", "status": "reversed", "status_details": details });
    deliver(
        &server,
        "razorpay",
        "m",
        json!({ "event": "payout.reversed", "payload": { "payout": { "entity": payout } } }),
    )
    .await;
    assert_eq!(
        world.told(&server).await,
        ["task.settled order_1 succeeded 1", "task.settled pout_1 failed 1"]
    );
    assert_eq!(server.task("pout_1").await["error"], details);
}

#[tokio::test]
async fn wechat_pays_combined_orders_and_transfers_are_tasks() {
    let world = World::embedded().await;
    let server = world.start(&config("wechatpay")).await;
    for (id, second) in [("WC", "SUCCESS"), ("WP", "CLOSED")] {
        let parts = ["SUCCESS", second].map(|state| json!({ "out_trade_no": state, "trade_state": state }));
        let order = json!({ "type": "TRANSACTION.SUCCESS", "combine_mchid": "ACCOUNT", "combine_out_trade_no": id, "sub_orders": parts });
        deliver(&server, "wechatpay", id, order).await;
    }
    deliver(&server, "wechatpay", "t", json!({ "type": "MCHTRANSFER.BILL.FINISHED", "mch_id": "ACCOUNT", "out_bill_no": "B1", "state": "FAIL" })).await;
    assert_eq!(
        world.told(&server).await,
        ["task.settled WC succeeded 1", "task.settled transfer:B1 failed 1"]
    );
}

#[tokio::test]
async fn a_config_that_queries_only_the_older_kinds_stays_valid() {
    let world = World::embedded().await;
    let queries = "confirm = true\nquery.interval = '1m'\nkinds.payment.query.url = 'PROVIDER/{taskId}'\nkinds.refund.query.url = 'PROVIDER/{taskId}'";
    world.configure(&(credentials("wechatpay") + queries));
    let (code, output) = world.run(&["check"]).await;
    assert_eq!(code, 0, "{output}");
}

#[tokio::test]
async fn alipay_is_read_in_the_charset_that_its_message_declares() {
    for (setting, charset, subject) in
        [("", "GBK", "%D4%C2%BF%A8"), ("charset = 'gbk'", "utf-8", "%E6%9C%88%E5%8D%A1")]
    {
        let (_world, server) = start("alipay", setting).await;
        server.register("o1", json!({})).await;
        let form = format!(
            "app_id={ACCOUNT}&charset={charset}&notify_id=n&out_trade_no=o1&subject={subject}&trade_status=TRADE_SUCCESS"
        );
        deliver(&server, "alipay", "m", form).await;
        assert_eq!(server.task("o1").await["result"]["subject"], "月卡");
    }
}

#[tokio::test]
async fn an_empty_id_is_about_no_task_and_a_failure_waits_for_no_result() {
    let (_world, server) = start("sendgrid", "").await;
    let answer = deliver(
        &server,
        "sendgrid",
        "m",
        json!([{ "event": "bounce", "sg_event_id": "2", "sg_message_id": "" }]),
    )
    .await;
    assert_eq!(column(answer.items(), "outcome"), ["ignored"]);

    let (_world, server) =
        start("fal", "query = { base_url = 'PROVIDER', account = 'app', interval = '1h' }").await;
    server.register("f1", json!({})).await;
    deliver(&server, "fal", "m", json!({ "request_id": "f1", "status": "ERROR", "payload": null })).await;
    assert_eq!(
        column(server.admin("notifications?state=all&client=shop").await.items(), "type"),
        ["task.settled"]
    );
}
