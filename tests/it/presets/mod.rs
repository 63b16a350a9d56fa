//! Each preset against payloads in its provider's shapes, signed by code that shares nothing with the product's.

mod stories;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use hmac::{Hmac, KeyInit, Mac};

use self::stories::{Story, stories};
use crate::support::*;

const KEY: &str = "whsec_cHJlc2V0LWtleS1mb3ItdGVzdHM=";
const PUBLIC_URL: &str = "https://hooks.example/hooks/exports";

fn hmac(key: &[u8], text: &str) -> Vec<u8> {
    Hmac::<sha2::Sha256>::new_from_slice(key).unwrap().chain_update(text).finalize().into_bytes().to_vec()
}

fn headers(preset: &str, secret: &str, at: u64, id: &str, body: &str) -> Vec<(&'static str, String)> {
    let hex = |text: String| hex::encode(hmac(secret.as_bytes(), &text));
    let standard =
        || STANDARD.encode(hmac(&STANDARD.decode(&secret[6..]).unwrap(), &format!("{id}.{at}.{body}")));
    match preset {
        "stripe" => vec![("stripe-signature", format!("t={at},v1={},v0=00", hex(format!("{at}.{body}"))))],
        "mux" => vec![("mux-signature", format!("t={at},v1={}", hex(format!("{at}.{body}"))))],
        "elevenlabs" => vec![("elevenlabs-signature", format!("t={at},v0={}", hex(format!("{at}.{body}"))))],
        "paddle" => vec![("paddle-signature", format!("ts={at};h1={};h1=00", hex(format!("{at}:{body}"))))],
        "slack" => vec![
            ("x-slack-request-timestamp", at.to_string()),
            ("x-slack-signature", format!("v0={}", hex(format!("v0:{at}:{body}")))),
        ],
        "zoom" => vec![
            ("x-zm-request-timestamp", at.to_string()),
            ("x-zm-signature", format!("v0={}", hex(format!("v0:{at}:{body}")))),
        ],
        "github" => vec![
            ("x-hub-signature-256", format!("sha256={}", hex(body.into()))),
            ("x-github-delivery", fastrand::u64(..).to_string()),
        ],
        "shopify" => vec![
            ("x-shopify-hmac-sha256", STANDARD.encode(hmac(secret.as_bytes(), body))),
            ("x-shopify-webhook-id", fastrand::u64(..).to_string()),
        ],
        "cloudconvert" => vec![("cloudconvert-signature", hex(body.into()))],
        "standard-webhooks" => vec![
            ("svix-id", id.into()),
            ("svix-timestamp", at.to_string()),
            ("svix-signature", format!("v2,AAAA v1,{}", standard())),
        ],
        "replicate" | "openai" => vec![
            ("webhook-id", id.into()),
            ("webhook-timestamp", at.to_string()),
            ("webhook-signature", format!("v1,{}", standard())),
        ],
        "twilio" => {
            let mut fields: Vec<_> = form_urlencoded::parse(body.as_bytes()).collect();
            fields.sort();
            let text = fields.iter().fold(PUBLIC_URL.to_owned(), |text, (name, value)| text + name + value);
            let mac = Hmac::<sha1::Sha1>::new_from_slice(secret.as_bytes()).unwrap().chain_update(text);
            vec![("x-twilio-signature", STANDARD.encode(mac.finalize().into_bytes()))]
        }
        _ => panic!("no signer for {preset}"),
    }
}

async fn post(server: &Address, headers: Vec<(&str, String)>, body: &str) -> Reply {
    let request = server.http.post(format!("{}/hooks/exports", server.ingress)).body(body.to_owned());
    send(headers.into_iter().fold(request, |request, (name, value)| request.header(name, value))).await
}

async fn deliver(server: &Address, preset: &str, id: &str, body: &str) -> Reply {
    post(server, headers(preset, KEY, now(), id, body), body).await
}

fn config(preset: &str) -> String {
    format!(
        "secrets = ['{KEY}']\npreset = '{preset}'\npublic_url = '{PUBLIC_URL}'\nclient = 'shop'\nunknown_task = 'adopt'\n"
    )
}

fn task_path(id: &str) -> String {
    percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// `700` in a story stands for the number of its task.
fn numbered(text: &str, n: usize) -> String {
    text.replace("700", &format!("7{n:02}"))
}

#[tokio::test]
async fn every_preset_refuses_tampered_wrongly_keyed_and_stale_requests() {
    let mut presets: Vec<_> = stories().iter().map(|story| story.preset).chain(["slack"]).collect();
    presets.dedup();
    assert_eq!(presets.len(), 13);
    join_all(presets.into_iter().map(async |preset| {
        let world = World::embedded().await;
        let server = world.start(&(config(preset) + "forward = ['*']")).await;
        let body =
            if preset == "twilio" { "Other=1" } else { r#"{"id":null,"type":"other.1","event":"other.1"}"# };
        let signed = |secret, at| headers(preset, secret, at, "m1", body);
        assert_eq!(
            post(&server, signed(KEY, now()), &body.replace('1', "2")).await.gist(),
            "401 bad_signature",
            "{preset}"
        );
        assert_eq!(
            post(&server, signed("whsec_b3RoZXI=", now()), body).await.gist(),
            "401 bad_signature",
            "{preset}"
        );
        if !["github", "shopify", "cloudconvert", "twilio"].contains(&preset) {
            assert_eq!(
                post(&server, signed(KEY, now() - 4000), body).await.gist(),
                "401 stale_timestamp",
                "{preset}"
            );
        }
        // GitHub's and Shopify's delivery ids differ between these two.
        for expected in ["200 forwarded", "200 duplicate"] {
            assert_eq!(post(&server, signed(KEY, now()), body).await.gist(), expected, "{preset}");
        }
    }))
    .await;
}

#[tokio::test]
async fn every_life_cycle_ends_right_in_any_order() {
    join_all(stories().into_iter().map(async |Story { preset, task, events, ends, .. }| {
        let (world, mut random) = (World::embedded().await, fastrand::Rng::with_seed(7));
        let server = world.start(&config(preset)).await;
        for n in 0..6 {
            let mut order: Vec<_> = events.iter().enumerate().chain(events.iter().enumerate()).collect();
            random.shuffle(&mut order);
            for (position, body) in order {
                let reply = deliver(&server, preset, &format!("m{n}-{position}"), &numbered(body, n)).await;
                assert_eq!(
                    (reply.status, &reply["taskId"]),
                    (200, &json!(numbered(task, n))),
                    "{preset}: {body}: {}",
                    reply.text
                );
            }
            assert_eq!(server.task(&task_path(&numbered(task, n))).await["state"], ends, "{preset} {task}");
        }
        assert_eq!(server.admin("conflicts").await["items"], json!([]), "{preset} {task}");
        assert_eq!(
            world.told(&server).await.iter().filter(|line| line.starts_with("task.settled")).count(),
            6
        );
        assert!(!format!("{:?}", world.app.all()).contains("hush"), "{preset} passed a credential on");

        let hook = format!("{}/hooks/exports", server.ingress);
        let (code, output) = world
            .run(&["send", "exports", "--url", &hook, "--task", &numbered(task, 9), "--status", ends])
            .await;
        assert!(code == 0 && output.contains("applied"), "{preset} {task}: {output}");
    }))
    .await;
}

#[tokio::test]
async fn a_poll_and_a_callback_of_the_same_task_agree() {
    join_all(stories().into_iter().map(async |Story { preset, task, events, ends, poll }| {
        let Some((kind, path, answer)) = poll else { return };
        let world = World::embedded().await;
        world.provider.page(path, answer);
        let server = world
            .start(
                &(config(preset)
                    + "query = { base_url = 'PROVIDER', account = 'acme/app', interval = '10ms' }"),
            )
            .await;
        assert_eq!(server.register(&task_path(task), json!({ "kind": kind })).await.status, 201, "{preset}");
        assert_eq!(
            server.task(&format!("{}?wait=20s", task_path(task))).await["state"],
            ends,
            "{preset} {path}"
        );
        assert_eq!(
            deliver(&server, preset, "m1", events.last().unwrap()).await.gist(),
            "200 already_settled",
            "{preset} {path}"
        );
        assert!(world.told(&server).await.len() == 1 && !format!("{:?}", world.app.all()).contains("hush"));
    }))
    .await;
}

#[tokio::test]
async fn a_queried_source_asks_for_a_kind_that_the_id_does_not_tell() {
    let world = World::embedded().await;
    let server = world.start(&(config("stripe") + "query = { base_url = 'PROVIDER' }")).await;
    assert_eq!(server.register("po_1", json!({})).await["kind"], "payout");
    let refused = server.register("xx_1", json!({})).await;
    assert!(refused.status == 422 && refused.text.contains("payment_intent, payout"), "{}", refused.text);

    let broken = r#"{"client_secret":"hush""#;
    assert_eq!(deliver(&server, "stripe", "", broken).await.gist(), "422 unreadable");
    let conflict = server.conflict("unreadable").await;
    assert!(conflict["callback"]["size"] == broken.len() && !conflict.to_string().contains("hush"));
}

#[tokio::test]
async fn handshakes_are_answered_only_when_signed() {
    let token = json!({ "plainToken": "abc", "encryptedToken": hex::encode(hmac(KEY.as_bytes(), "abc")) });
    for (preset, body, answer) in [
        ("slack", r#"{"type":"url_verification","challenge":"abc"}"#, json!({ "challenge": "abc" })),
        ("zoom", r#"{"event":"endpoint.url_validation","payload":{"plainToken":"abc"}}"#, token),
    ] {
        let world = World::embedded().await;
        let server = world.start(&config(preset)).await;
        assert_eq!(
            post(&server, headers(preset, "guess", now(), "", body), body).await.gist(),
            "401 bad_signature"
        );
        assert_eq!(deliver(&server, preset, "", body).await.json, answer);
    }
}

#[tokio::test]
async fn the_manuals_custom_provider_works() {
    let manual = include_str!("../../../docs/configuration.md");
    let example = manual.split("```").find(|block| block.contains(r#"preset = "custom""#)).unwrap();
    let example =
        example.split_once("[sources.render]").unwrap().1.replace("sources.render", "sources.exports");
    let world = World::embedded().await;
    let server = world.start(&example.replace(r#"{ env = "RENDER_KEY" }"#, "'6b6579'")).await;
    let (at, body) = (now(), r#"{"job":{"id":7,"try":2,"phase":"DONE"}}"#);
    let mac = Hmac::<sha2::Sha512>::new_from_slice(b"key").unwrap().chain_update(format!("{at}|{body}"));
    let signed = vec![
        ("x-render-time", at.to_string()),
        ("x-render-mac", STANDARD.encode(mac.finalize().into_bytes())),
    ];
    assert_eq!(post(&server, signed, body).await["taskId"], "7:2");
    assert_eq!(server.register("7:2", json!({})).await.gist(), "201 succeeded");
}
