//! The lives of tasks at providers of payments, messages and cloud jobs.

use super::stories::{Story, story};
use crate::support::{Value, json, with};

pub fn stories() -> Vec<Story> {
    [china(), payments(), banks(), messages(), jobs()].into_iter().flatten().collect()
}

fn china() -> Vec<Story> {
    let payment = |state| json!({ "type": "TRANSACTION.SUCCESS", "mchid": "ACCOUNT", "out_trade_no": "o700", "trade_state": state, "amount": { "total": 100 } });
    let refund = |state| json!({ "type": format!("REFUND.{state}"), "mchid": "ACCOUNT", "out_trade_no": "o1", "out_refund_no": "r700", "refund_status": state });
    let trade = |state| {
        format!(
            "app_id=ACCOUNT&notify_id=n{state}&out_trade_no=o700&subject=%E4%B9%A6%2B%26&total_amount=9.90&trade_status={state}"
        )
    };
    let task = |state| json!({ "header": { "event_id": state, "event_type": "task", "token": "TOKEN" }, "event": { "id": "f700", "state": state } });
    vec![
        story("wechatpay", "o700", "succeeded", ["SUCCESS", "REFUND"].map(payment)),
        story("wechatpay", "refund:r700", "succeeded", ["ABNORMAL", "SUCCESS"].map(refund)),
        story(
            "alipay",
            "o700",
            "succeeded",
            ["WAIT_BUYER_PAY", "TRADE_SUCCESS", "TRADE_FINISHED"].map(trade),
        ),
        story("alipay", "o700", "canceled", ["TRADE_SUCCESS", "TRADE_CLOSED"].map(trade)),
        story("feishu", "f700", "succeeded", ["busy", "done"].map(task)),
        story(
            "dingtalk",
            "d700",
            "succeeded",
            ["busy", "done"]
                .map(|state| json!({ "EventType": "task", "event": { "id": "d700", "state": state } })),
        ),
    ]
}

fn payments() -> Vec<Story> {
    let capture = |status| json!({ "id": "C700", "status": status, "amount": { "value": "9.90", "currency_code": "EUR" } });
    let paypal = |name: String, resource: Value| json!({ "id": format!("WH-{name}"), "event_type": name, "resource": resource });
    let item = |(name, status)| {
        paypal(
            format!("PAYMENT.PAYOUTS-ITEM.{name}"),
            json!({ "payout_item_id": "I700", "transaction_status": status }),
        )
    };
    let adyen = |(code, success)| json!({ "pspReference": "P700", "merchantAccountCode": "Shop", "amount": { "value": 990, "currency": "EUR" }, "eventCode": code, "success": success });
    let square_payment = |status| json!({ "id": "S700", "status": status, "amount_money": { "amount": 990, "currency": "USD" } });
    let square = |status| json!({ "event_id": status, "type": "payment.updated", "merchant_id": "M", "data": { "id": "S700", "object": { "payment": square_payment(status) } } });
    let entity = |id, status| json!({ "id": id, "status": status, "captured": status == "captured", "amount": 990, "currency": "INR", "token_id": "hush" });
    let razorpay = |kind: &'static str, id| move |status| json!({ "event": format!("{kind}.{status}"), "payload": { kind: { "entity": entity(id, status) } } });
    let mollie = |id| move |name| json!({ "id": format!("event_{name}"), "type": name, "entityId": id });
    vec![
        story(
            "paypal",
            "C700",
            "succeeded",
            ["PENDING", "COMPLETED"]
                .map(|status| paypal(format!("PAYMENT.CAPTURE.{status}"), capture(status))),
        )
        .polled(Some("capture"), "/v2/payments/captures/C700", capture("REFUNDED")),
        story(
            "paypal",
            "I700",
            "failed",
            [("UNCLAIMED", "UNCLAIMED"), ("SUCCEEDED", "SUCCESS"), ("RETURNED", "RETURNED")].map(item),
        ),
        story("adyen", "P700", "succeeded", [("PENDING", "true"), ("AUTHORISATION", "true")].map(adyen)),
        story("adyen", "P700", "failed", [("REFUND", "true"), ("REFUND_FAILED", "true")].map(adyen)),
        story("square", "S700", "succeeded", ["APPROVED", "COMPLETED"].map(square)).polled(
            Some("payment"),
            "/v2/payments/S700",
            json!({ "payment": square_payment("COMPLETED") }),
        ),
        story(
            "razorpay",
            "pay_700",
            "succeeded",
            ["failed", "authorized", "captured"].map(razorpay("payment", "pay_700")),
        )
        .polled(
            None,
            "/v1/payments/pay_700",
            with(entity("pay_700", "captured"), json!({ "status": "refunded" })),
        ),
        story(
            "razorpay",
            "pout_700",
            "failed",
            ["queued", "processed", "reversed"].map(razorpay("payout", "pout_700")),
        ),
        story("mollie", "tr_700", "succeeded", ["payment.authorized", "payment.paid"].map(mollie("tr_700")))
            .polled(None, "/v2/payments/tr_700", json!({ "status": "paid", "amount": { "value": "9.90" } })),
        story(
            "mollie",
            "re_700",
            "failed",
            ["refund.queued", "refund.refunded", "refund.failed"].map(mollie("re_700")),
        ),
    ]
}

fn banks() -> Vec<Story> {
    // A story lists its events in the order in which they happened.
    let minute = std::cell::Cell::new(0);
    let next_time = || format!("2026-01-01T00:{:02}:00Z", minute.replace(minute.get() + 1));
    let wise = |state| {
        let data = json!({ "resource": { "id": 700, "profile_id": "ACCOUNT" }, "current_state": state, "occurred_at": next_time() });
        json!({ "event_type": "transfers#state-change", "data": data })
    };
    let debit = |(action, retried)| {
        let details = json!({ "will_attempt_retry": retried });
        json!({ "events": [{ "id": format!("EV{action}"), "created_at": next_time(), "resource_type": "payments", "action": action, "details": details, "links": { "payment": "PM700" } }] })
    };
    vec![
        story(
            "wise",
            "700",
            "succeeded",
            ["processing", "outgoing_payment_sent", "bounced_back", "outgoing_payment_sent"].map(wise),
        )
        .polled(None, "/v1/transfers/700", json!({ "status": "outgoing_payment_sent" })),
        story(
            "wise",
            "700",
            "failed",
            ["outgoing_payment_sent", "bounced_back", "cancelled", "funds_refunded"].map(wise),
        ),
        story(
            "gocardless",
            "PM700",
            "succeeded",
            [("submitted", false), ("failed", true), ("confirmed", false), ("paid_out", false)].map(debit),
        )
        .polled(None, "/payments/PM700", json!({ "payments": { "status": "paid_out" } })),
        story("gocardless", "PM700", "failed", [("confirmed", false), ("failed", false)].map(debit)),
    ]
}

fn messages() -> Vec<Story> {
    let sendgrid = |name| json!([{ "event": name, "sg_event_id": name, "sg_message_id": "m700.filter-1.0", "email": "hush" }]);
    let text = |status| json!({ "id": "t700", "to": [{ "status": status }] });
    let telnyx = |name, payload| json!({ "data": { "id": name, "event_type": name, "payload": payload }, "meta": { "attempt": fastrand::u8(..) } });
    let whatsapp = |status| {
        let value = json!({ "metadata": { "phone_number_id": "1" }, "statuses": [{ "id": "wamid.700", "status": status, "recipient_id": "hush" }] });
        json!({ "object": "whatsapp_business_account", "entry": [{ "id": "9", "changes": [{ "field": "messages", "value": value }] }] })
    };
    let resend = |name| json!({ "type": format!("email.{name}"), "data": { "email_id": "e700" } });
    let mailgun = |(name, severity): (&str, Option<&str>)| json!({ "id": format!("{name}{severity:?}"), "event": name, "severity": severity, "message": { "headers": { "message-id": "700@mg.example" } } });
    vec![
        story("sendgrid", "m700", "failed", ["processed", "deferred", "delivered", "bounce"].map(sendgrid)),
        story(
            "telnyx",
            "t700",
            "succeeded",
            [telnyx("message.sent", text("sent")), telnyx("message.finalized", text("delivered"))],
        )
        .polled(Some("message"), "/v2/messages/t700", json!({ "data": text("delivered") })),
        story(
            "telnyx",
            "f700",
            "failed",
            ["fax.queued", "fax.failed"].map(|name| telnyx(name, json!({ "fax_id": "f700" }))),
        ),
        story("whatsapp", "wamid.700", "succeeded", ["sent", "failed", "delivered", "read"].map(whatsapp)),
        story("resend", "e700", "succeeded", ["sent", "delivery_delayed", "delivered"].map(resend)).polled(
            None,
            "/emails/e700",
            json!({ "last_event": "clicked" }),
        ),
        story(
            "mailgun",
            "700@mg.example",
            "succeeded",
            [("accepted", None), ("failed", Some("temporary")), ("delivered", None)].map(mailgun),
        ),
        story(
            "mailgun",
            "700@mg.example",
            "failed",
            [("delivered", None), ("failed", Some("permanent"))].map(mailgun),
        ),
    ]
}

fn jobs() -> Vec<Story> {
    let bridge = |name: &str, detail| json!({ "detail-type": format!("{name} Job State Change"), "account": "1", "detail": detail });
    let video = |state| json!({ "uid": "v700", "status": { "state": state, "errorReasonCode": "" } });
    let assembly =
        |state: Value| with(json!({ "assembly_id": "a700", "account_id": "1", "results": {} }), state);
    let runpod = |status| json!({ "id": "j700", "status": status, "output": status, "webhook": format!("https://h/?token={}", super::signers::KEY) });
    vec![
        story(
            "fal",
            "q700",
            "succeeded",
            [json!({ "request_id": "q700", "status": "OK", "payload": { "seed": 9007199254740993u64 } })],
        )
        .polled(None, "/acme/app/requests/q700", json!({ "seed": 1 })),
        story(
            "aws-sns",
            "j700",
            "failed",
            [json!({ "JobId": "j700", "Status": "ERROR", "API": "StartDocumentAnalysis" })],
        ),
        story(
            "aws-sns",
            "n700",
            "succeeded",
            [bridge(
                "Transcribe",
                json!({ "TranscriptionJobName": "n700", "TranscriptionJobStatus": "COMPLETED" }),
            )],
        ),
        story(
            "aws-sns",
            "c700",
            "succeeded",
            ["PROGRESSING", "NEW_WARNING", "COMPLETE"]
                .map(|status| bridge("MediaConvert", json!({ "jobId": "c700", "status": status }))),
        ),
        story(
            "google-pubsub",
            "g700",
            "succeeded",
            ["busy", "done"].map(|state| json!({ "event": { "id": "g700", "state": state } })),
        ),
        story("cloudflare-stream", "v700", "succeeded", ["inprogress", "ready"].map(video)).polled(
            None,
            "/accounts/acme/app/stream/v700",
            json!({ "result": video("ready") }),
        ),
        story(
            "gemini",
            "b700",
            "succeeded",
            [json!({ "type": "batch.succeeded", "data": { "id": "batches/b700" } })],
        )
        .polled(
            Some("batch"),
            "/v1beta/batches/b700",
            json!({ "metadata": { "state": "BATCH_STATE_SUCCEEDED" } }),
        ),
        story(
            "transloadit",
            "a700",
            "failed",
            [json!({ "ok": "ASSEMBLY_EXECUTING" }), json!({ "error": "FILE_FILTER_DECLINED_FILE" })]
                .map(assembly),
        )
        .polled(None, "/assemblies/a700", assembly(json!({ "error": "FILE_FILTER_DECLINED_FILE" }))),
        story("assemblyai", "s700", "succeeded", [json!({ "transcript_id": "s700", "status": "completed" })])
            .polled(
                None,
                "/v2/transcript/s700",
                json!({ "status": "completed", "text": "hello", "webhook_auth_header_value": "hush" }),
            ),
        story("runpod", "j700", "succeeded", ["TIMED_OUT", "IN_QUEUE", "COMPLETED"].map(runpod)).polled(
            None,
            "/v2/acme/app/status/j700",
            runpod("COMPLETED"),
        ),
    ]
}
