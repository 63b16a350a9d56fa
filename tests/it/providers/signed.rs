//! WeChat Pay and Alipay, against stand-ins that verify each call and sign each answer with OpenSSL.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::stand_in::{Answer, Seen, StandIn, answer};
use super::{cancel, cancel_ends, settled, submit};
use crate::presets::signers::{ACCOUNT, credentials, key_file};
use crate::support::*;

/// The provider has the key pair called `right`, and the merchant the one called `wrong`.
const PROVIDER_KEY: &str = "rsa-right.pem";
const MERCHANT_KEY: &str = "rsa-wrong.pem";

fn sign(key: &str, message: &str) -> String {
    let mut openssl = Command::new("openssl");
    openssl.args(["dgst", "-sha256", "-sign", &key_file(key)]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut running = openssl.spawn().unwrap();
    running.stdin.take().unwrap().write_all(message.as_bytes()).unwrap();
    STANDARD.encode(running.wait_with_output().unwrap().stdout)
}

fn signed(answer: Answer, key: &str, [timestamp, nonce, signature]: [&'static str; 3], at: u64) -> Answer {
    let proof = sign(key, &format!("{at}\nn1\n{}\n", answer.body));
    answer.with(timestamp, at).with(nonce, "n1").with(signature, proof)
}

fn target(seen: &Seen) -> String {
    format!("{}?{}", seen.path, seen.query).trim_end_matches('?').into()
}

/// RSA with PKCS #1 has one signature for each message, so making it again verifies it.
fn is_signed_for_wechat(seen: &Seen) -> bool {
    let Some(rest) =
        seen.header("authorization").and_then(|text| text.strip_prefix("WECHATPAY2-SHA256-RSA2048 "))
    else {
        return false;
    };
    let parts: BTreeMap<_, _> = rest
        .split(',')
        .map(|part| part.split_once('=').unwrap())
        .map(|(name, text)| (name, text.trim_matches('"')))
        .collect();
    let message = format!(
        "{}\n{}\n{}\n{}\n{}\n",
        seen.method,
        target(seen),
        parts["timestamp"],
        parts["nonce_str"],
        seen.body
    );
    let is_fresh = parts["timestamp"].parse::<u64>().unwrap().abs_diff(now()) < 300;
    (parts["mchid"], parts["serial_no"], is_fresh) == (ACCOUNT, "1DDE55AD", true)
        && parts["signature"] == sign(MERCHANT_KEY, &message)
}

type Orders = Arc<Mutex<BTreeMap<String, &'static str>>>;

async fn wechat(answer_key: &'static str) -> (StandIn, Orders) {
    let orders = Orders::default();
    let books = orders.clone();
    let stand_in = StandIn::start(move |seen| {
        let mut orders = books.lock().unwrap();
        let path: Vec<_> = seen.path.split('/').skip(2).collect();
        let unsigned = match path[..] {
            _ if !is_signed_for_wechat(seen) => return answer(401, json!({ "code": "SIGN_ERROR" })),
            ["pay", "transactions", "native"] => {
                orders.entry(seen.json()["out_trade_no"].as_str().unwrap().into()).or_insert("NOTPAY");
                answer(200, json!({ "code_url": "weixin://pay" }))
            }
            ["refund", "domestic", "refunds"] if seen.json()["mchid"].is_null() => {
                answer(200, json!({ "status": "SUCCESS" }))
            }
            ["pay", "transactions", "out-trade-no", order] if seen.parameter("mchid").unwrap() == ACCOUNT => {
                answer(200, json!({ "trade_state": orders[order], "amount": { "total": 100 } }))
            }
            ["pay", "transactions", "out-trade-no", order, "close"]
                if seen.json() == json!({ "mchid": ACCOUNT }) =>
            {
                orders.insert(order.into(), "CLOSED");
                Answer { status: 204, ..Answer::default() }
            }
            _ => return answer(400, json!({ "code": "PARAM_ERROR" })),
        };
        signed(unsigned, answer_key, ["wechatpay-timestamp", "wechatpay-nonce", "wechatpay-signature"], now())
    });
    (stand_in.await, orders)
}

fn wechat_config(url: &str) -> String {
    format!(
        "{}cancel_at_deadline = true
         cancel = {{}}
         query = {{ base_url = '{url}', interval = '50ms', max_interval = '200ms', auth = {{ private_key = {{ file = '{}' }}, serial = '1DDE55AD' }} }}
         submit = {{ url = '/v3/pay/transactions/native', defaults = {{ '/mchid' = '{ACCOUNT}' }}, retry.base = '20ms' }}
         kinds.refund.submit = {{}}",
        credentials("wechatpay"),
        key_file(MERCHANT_KEY)
    )
}

on_both_stores!(a_wechat_order_is_created_polled_and_closed_or_paid_without_its_callback);

async fn a_wechat_order_is_created_polled_and_closed_or_paid_without_its_callback(world: World) {
    let (provider, orders) = wechat(PROVIDER_KEY).await;
    let server = world.start(&wechat_config(&provider.url)).await;
    assert_eq!(submit(&server, "R-0", json!({ "params": {} })).await.gist(), "422 invalid");

    let paid = submit(
        &server,
        "R-1",
        json!({ "params": { "out_trade_no": "W1" }, "expect": { "/amount/total": 100 } }),
    )
    .await;
    assert_eq!((&paid["taskId"], &paid["answer"]), (&json!("W1"), &json!({ "code_url": "weixin://pay" })));
    orders.lock().unwrap().insert("W1".into(), "SUCCESS");
    submit(&server, "R-2", json!({ "params": { "out_trade_no": "W2" }, "deadline": "1s" })).await;
    submit(&server, "R-3", json!({ "kind": "refund", "params": { "out_refund_no": "F1" } })).await;

    assert_eq!(settled(&server, "W2").await["cancel"], json!({ "state": "sent", "error": null }));
    settled(&server, "W1").await;
    let told =
        ["task.settled W1 succeeded 1", "task.settled W2 canceled 1", "task.settled refund:F1 succeeded 1"];
    assert_eq!(world.told(&server).await, told);
    assert!(provider.seen().iter().all(is_signed_for_wechat));

    let (code, output) = world.run(&["query", "exports", "W1", "--kind", "payment"]).await;
    assert!(
        code == 0 && output.contains(r#""trade_state":"SUCCESS""#) && output.contains("succeeded"),
        "{output}"
    );
    assert!(!server.log().contains("weixin://") && !server.log().contains("signature="));
}

#[tokio::test]
async fn an_answer_with_a_wrong_signature_is_one_that_never_came() {
    let (world, (provider, orders)) = (World::embedded().await, wechat(MERCHANT_KEY).await);
    let server = world.start(&wechat_config(&provider.url)).await;
    let request = submit(&server, "R-1", json!({ "params": { "out_trade_no": "W1" } })).await;
    assert!(request["state"] == "unknown" && request.text.contains("public_keys"), "{request:?}");

    orders.lock().unwrap().insert("W2".into(), "SUCCESS");
    server.register("W2", json!({ "kind": "payment" })).await;
    provider.called(6).await;
    assert_eq!(server.task("W2").await["state"], "pending");
    assert_eq!(world.run(&["query", "exports", "W2", "--kind", "payment"]).await.0, 3);
}

#[tokio::test]
async fn an_alipay_trade_that_does_not_exist_yet_is_no_failure_and_can_be_closed_later() {
    let (world, status) = (World::embedded().await, Arc::new(Mutex::new("")));
    let trade = status.clone();
    let provider = StandIn::start(move |seen| {
        let authorization =
            seen.header("authorization").unwrap().strip_prefix("ALIPAY-SHA256withRSA ").unwrap();
        let (identity, proof) = authorization.split_once(",sign=").unwrap();
        let message = format!("{identity}\nPOST\n{}\n{}\n", target(seen), seen.body);
        let is_right = proof == sign(MERCHANT_KEY, &message)
            && identity.starts_with(&format!("app_id={ACCOUNT},nonce="));
        let mut status = trade.lock().unwrap();
        if !is_right || status.is_empty() || seen.json() != json!({ "out_trade_no": "A\"1" }) {
            return answer(400, json!({ "code": "ACQ.TRADE_NOT_EXIST" }));
        } else if seen.path == "/v3/alipay/trade/close" {
            *status = "TRADE_CLOSED";
        }
        let headers = ["alipay-timestamp", "alipay-nonce", "alipay-signature"];
        signed(answer(200, json!({ "trade_status": *status })), PROVIDER_KEY, headers, now() * 1000)
    })
    .await;
    // Alipay's key tool shows a key as bare base64.
    let key: String = std::fs::read_to_string(key_file(MERCHANT_KEY))
        .unwrap()
        .lines()
        .filter(|line| !line.starts_with('-'))
        .collect();
    let query = format!(
        "base_url = '{}', interval = '50ms', max_interval = '50ms', auth.private_key = '{key}'",
        provider.url
    );
    let server = world.start(&format!("{}cancel = {{}}\nquery = {{ {query} }}", credentials("alipay"))).await;

    server.register("A%221", json!({})).await;
    provider.called(2).await;
    assert_eq!(server.task("A%221").await["state"], "pending");
    *status.lock().unwrap() = "WAIT_BUYER_PAY";
    assert_eq!(cancel(&server, "A%221").await.status, 202);
    assert_eq!(cancel_ends(&server, "A%221").await["state"], "sent");
    assert_eq!(settled(&server, "A%221").await["state"], "canceled");
}

#[tokio::test]
async fn a_bad_key_names_its_line_and_a_gateway_inherits_no_signing() {
    let world = World::embedded().await;
    world.configure(&format!(
        "{}[sources.exports.query.auth]\nserial = '1'\nprivate_key = 'hush'",
        credentials("wechatpay")
    ));
    let line = std::fs::read_to_string(world.config()).unwrap().lines().count();
    let (code, output) = world.run(&["check"]).await;
    assert!(
        code == 2
            && output.contains(&format!("line {line}:"))
            && output.contains("RSA")
            && !output.contains("hush"),
        "{output}"
    );

    world.provider.page("/gateway/W1", json!({ "status": "SUCCESS" }));
    for query in ["url = 'PROVIDER/gateway/{taskId}'", "base_url = 'PROVIDER', url = '/gateway/{taskId}'"] {
        world.configure(&format!("{}query = {{ {query} }}", credentials("wechatpay")));
        assert_eq!(world.run(&["query", "exports", "W1", "--kind", "payment"]).await.0, 0, "{query}");
    }
}
