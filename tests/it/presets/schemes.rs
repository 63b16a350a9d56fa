//! Schemes that a user writes, and the commands that try them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Digest;

use super::config;
use super::signers::{AES_KEY, KEY, Sender, Wire, cbc, hmac, key_file, openssl};
use crate::support::*;

const CUSTOM: &str =
    "preset = 'custom'\nsecrets = ['to+ken', 'ann:pw']\nunknown_task = 'adopt'\nclient = 'shop'
    fields = { task_id = '/id', status = '/status' }\nstatuses.succeeded = ['done']\n";
const DONE: &str = r#"{"id":"a","status":"done"}"#;

#[tokio::test]
async fn the_manuals_custom_provider_works() {
    let manual = include_str!("../../../docs/reference/provider-keys.md");
    let example = manual.split("```").find(|block| block.contains(r#"preset = "custom""#)).unwrap();
    let example =
        example.split_once("[sources.render]").unwrap().1.replace("sources.render", "sources.exports");
    let world = World::embedded().await;
    let server = world.start(&example.replace(r#"{ env = "RENDER_KEY" }"#, "'6b6579'")).await;
    let (at, body) = (now(), r#"{"job":{"id":7,"try":2,"phase":"DONE"}}"#);
    let mac = Hmac::<sha2::Sha512>::new_from_slice(b"key").unwrap().chain_update(format!("{at}|{body}"));
    let headers = vec![
        ("x-render-time", at.to_string()),
        ("x-render-mac", STANDARD.encode(mac.finalize().into_bytes())),
    ];
    assert_eq!(Wire { headers, body: body.into(), ..Wire::default() }.post(&server).await["taskId"], "7:2");
    assert_eq!(server.register("7:2", json!({})).await.gist(), "201 succeeded");
}

#[tokio::test]
async fn each_building_block_verifies_refuses_and_can_be_sent() {
    let wire = |query: &str, headers: &[(&'static str, &str)], body: &str| Wire {
        query: query.into(),
        headers: headers.iter().map(|(name, value)| (*name, (*value).into())).collect(),
        body: body.into(),
    };
    let time =
        humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string().replace('Z', "+00:00");
    let mac = |text: &str| hex::encode(hmac(b"to+ken", text));
    let basic = format!("Basic {}", STANDARD.encode("ann:pw"));
    let encrypted = json!({ "data": STANDARD.encode(cbc("-e", AES_KEY.as_bytes(), &[7; 16], DONE.as_bytes())), "iv": STANDARD.encode([7; 16]) }).to_string();
    let cases = [
        ("signature = { scheme = 'token', query = 'token' }", wire("token=to+ken", &[], DONE), "ken"),
        (
            "signature = { scheme = 'token', header = 'Authorization' }",
            wire("", &[("authorization", "Bearer to+ken")], DONE),
            "ken",
        ),
        ("signature.scheme = 'basic'", wire("", &[("authorization", &basic)], DONE), "YW5u"),
        (
            "signature = { query = 'sig', signed = '{body}' }",
            wire(&format!("sig={}", mac(DONE)), &[], DONE),
            "done",
        ),
        (
            "signature = { field = '/sig', signed = '{/id}|{/status}' }",
            wire("", &[], &json!({ "id": "a", "status": "done", "sig": mac("a|done") }).to_string()),
            "done",
        ),
        (
            "signature = { header = 'sig', timestamp_header = 'time', signed = '{timestamp}.{body}' }",
            wire("", &[("time", &time), ("sig", &mac(&format!("{time}.{DONE}")))], DONE),
            "+00:00",
        ),
        (
            "signature = { scheme = 'digest', algorithm = 'md5', header = 'sig', signed = '{secret}|{body.base64}' }",
            wire(
                "",
                &[("sig", &hex::encode(md5::Md5::digest(format!("to+ken|{}", STANDARD.encode(DONE)))))],
                DONE,
            ),
            "done",
        ),
        (
            "signature = { header = 'sig', signed = '{body}' }\ndecrypt_keys = '0123456789abcdef0123456789ABCDEF'\nunwrap = { field = '/data', cipher = 'aes-cbc', nonce = '/iv' }",
            wire("", &[("sig", &mac(&encrypted))], &encrypted),
            "BwcH",
        ),
    ];
    for (config, right, part) in cases {
        let world = World::embedded().await;
        let server = world.start(&format!("{CUSTOM}{config}")).await;
        let alter = |text: &String| text.replace(part, &part.replace(['n', '0', 'w', 'u'], "1"));
        let headers = right.headers.iter().map(|(name, value)| (*name, alter(value))).collect();
        assert_eq!(
            Wire { query: alter(&right.query), headers, body: alter(&right.body) }.post(&server).await.gist(),
            "401 bad_signature",
            "{config}"
        );
        assert_eq!(right.post(&server).await.gist(), "200 applied", "{config}");
        let hook = format!("{}/hooks/exports", server.ingress);
        let (code, output) =
            world.run(&["send", "exports", "--url", &hook, "--task", "b", "--status", "done"]).await;
        assert!(code == 0 && output.contains("applied"), "{config}: {output}");
    }
}

#[tokio::test]
async fn a_public_key_is_read_however_it_was_saved() {
    let pem = std::fs::read_to_string(key_file("ed-right.pub")).unwrap();
    let der = openssl("pkey -pubin -outform DER", pem.as_bytes());
    let raw = &der[der.len() - 32..];
    let certificate = String::from_utf8(openssl(
        &format!("req -x509 -subj /CN=test -key {}", key_file("ed-right.pem")),
        b"",
    ))
    .unwrap();
    let forms = [
        format!("\u{feff}{}", pem.replace('\n', "\r\n")),
        pem.replace('\n', "\\n"),
        pem.replace('\n', " "),
        certificate,
        STANDARD.encode(&der),
        format!("whpk_{}\n", STANDARD.encode(raw)),
        hex::encode(raw),
    ];
    let world = World::embedded().await;
    world.configure("preset = 'standard-webhooks'\nsecrets = []\npublic_keys = { file = 'key' }");
    let (sender, body) = (Sender::of("standard-webhooks"), event("E-1", "T-1", "failed").to_string());
    std::fs::write(world.dir.path().join("body"), &body).unwrap();
    let signature = format!(
        "webhook-signature: v1,AAAA v1a,{}",
        STANDARD.encode(sender.sign("ed", "", format!("m1.{}.{body}", sender.at)))
    );
    let time = format!("webhook-timestamp: {}", sender.at);
    let verify = async |key: &str| {
        std::fs::write(world.dir.path().join("key"), key).unwrap();
        world
            .run(&[
                "verify",
                "exports",
                "--body",
                "body",
                "-H",
                "webhook-id: m1",
                "-H",
                &time,
                "-H",
                &signature,
            ])
            .await
    };
    for form in forms {
        assert_eq!(verify(&form).await.0, 0, "{form}");
    }
    for (file, says) in [
        ("ed-right.pem", "is a private key"),
        ("rsa-right.pub", "signs with Ed25519"),
        ("ed-wrong.pub", "a wrong public key"),
    ] {
        let (code, output) = verify(&std::fs::read_to_string(key_file(file)).unwrap()).await;
        assert!(code != 0 && output.contains(says), "{output}");
    }
}

#[tokio::test]
async fn verify_names_the_stage_that_failed_and_send_asks_for_a_key() {
    let world = World::embedded().await;
    let verify = async |wire: Wire| {
        std::fs::write(world.dir.path().join("body"), &wire.body).unwrap();
        let lines: String = wire.headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
        std::fs::write(world.dir.path().join("headers"), lines).unwrap();
        world.run(&["verify", "exports", "--body", "body", "--headers", "headers"]).await.1
    };
    world.configure(&config("wechatpay"));
    let sender = Sender::of("wechatpay");
    let event =
        r#"{"type":"TRANSACTION.SUCCESS","mchid":"ACCOUNT","out_trade_no":"o1","trade_state":"SUCCESS"}"#;
    for (wire, says) in [
        (sender.wire(event), "succeeded"),
        (Sender { key: "wrong", ..sender }.wire(event), "failed at verifying"),
        (sender.wechatpay(event, &AES_KEY.to_lowercase()), "failed at decrypting"),
        (Sender { account: "2", ..sender }.wire(event), "failed at checking the account"),
        (Sender { at: 1, ..sender }.wire(event), "failed at checking the time"),
        (sender.wire(&event.replace("trade_state", "other")), "failed at reading"),
    ] {
        let output = verify(wire).await;
        assert!(output.contains(says), "{output}");
    }
    let (code, output) = world.run(&["send", "exports", "--task", "o1", "--status", "succeeded"]).await;
    assert!(code == 2 && output.contains("--key"), "{output}");

    world.configure(&config("stripe").replace(KEY, &format!("{KEY} ")));
    assert!(world.run(&["check"]).await.1.contains("ends with a space"));
    assert!(verify(Sender::of("stripe").wire("{}")).await.contains("ends with a space"));
}

#[tokio::test]
async fn check_warns_of_an_empty_config_and_of_a_short_notify_secret() {
    let world = World::embedded().await;
    world.configure("");
    assert!(!world.run(&["check"]).await.1.contains("Warning"));
    let short = std::fs::read_to_string(world.config()).unwrap().replace(NOTIFY_SECRET, "whsec_YQ==");
    for (text, says) in [(short.as_str(), "short enough to be guessed"), ("", "there is no source")] {
        std::fs::write(world.config(), text).unwrap();
        let (code, output) = world.run(&["check"]).await;
        assert!(code == 0 && output.contains(says), "{output}");
    }
}
