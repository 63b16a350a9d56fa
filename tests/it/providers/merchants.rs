//! Sources that a platform makes at run time.

use std::cell::Cell;

use futures_util::future::join_all;

use super::stand_in::{StandIn, answer};
use crate::presets::signers::{ACCOUNT, AES_KEY, KEY, Sender, key_file};
use crate::support::*;

const OLD_KEY: &str = "'MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY='";
const NEW_KEY: &str = "'ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA='";
const PLAIN: &str = "secrets = [{ value = 'secret' }]\nunknown_task = 'adopt'\nclient = 'platform'\n";

on_both_stores!(
    a_source_is_made_listed_replaced_and_deleted,
    its_work_goes_on_after_a_restart_and_beside_a_rate_limit
);

fn config(world: &World, keys: &str, template: &str) -> String {
    format!(
        "[encryption]\nkeys = [{keys}]
        [clients.platform]\ntoken = 'platform'\nsources = ['merchant.*', 'wechat.*']\nmanages = ['merchant', 'wechat']
        {}
        [sources.'merchant.legacy']\nsecrets = 'x'
        [templates.wechat]\npreset = 'wechatpay'\naccount = {{ value = 'account' }}
        public_keys = {{ value = 'publicKey' }}\ndecrypt_keys = {{ value = 'apiKey' }}
        query = {{ base_url = 'PROVIDER', interval = '1h', auth = {{ private_key = {{ value = 'privateKey' }}, serial = {{ value = 'serial' }} }} }}
        [templates.merchant]\n{template}",
        world.app.table("platform")
    )
}

async fn put(server: &Address, name: &str, values: Value) -> Reply {
    server.call("platform", &format!("PUT /v1/sources/{name}"), json!({ "values": values })).await
}

async fn platform(server: &Address, line: &str) -> Reply {
    server.call("platform", line, Value::Null).await
}

async fn hook(server: &Address, source: &str, secret: &str, task_id: &str) -> u16 {
    let body = event("E-1", task_id, "succeeded").to_string();
    server.post_hook(source, &sign(secret, now(), body.as_bytes()), body).await.status
}

fn wechat_values() -> Value {
    let [public, private] =
        ["rsa-right.pub", "rsa-wrong.pem"].map(|name| std::fs::read_to_string(key_file(name)).unwrap());
    json!({ "account": 1_900_000_001, "publicKey": public, "apiKey": AES_KEY, "privateKey": private, "serial": "1D" })
}

async fn a_source_is_made_listed_replaced_and_deleted(world: World) {
    let server = world.start(&config(&world, OLD_KEY, PLAIN)).await;
    assert_eq!(hook(&server, "merchant.acme", "hush-1", "T-1").await, 404);
    let made = put(&server, "merchant.acme", json!({ "secret": " hush-1\r\n" })).await;
    assert_eq!((made.status, &made["template"], &made["error"]), (201, &json!("merchant"), &Value::Null));
    assert_eq!(hook(&server, "merchant.acme", "hush-1", "T-1").await, 200);
    let replaced = put(&server, "merchant.acme", json!({ "secret": ["hush-2", "hush-3"] })).await;
    assert_eq!((replaced.status, &replaced["createdAt"]), (200, &made["createdAt"]));
    assert_eq!(
        [
            hook(&server, "merchant.acme", "hush-1", "T-2").await,
            hook(&server, "merchant.acme", "hush-3", "T-2").await
        ],
        [401, 200]
    );

    for (name, values, named) in [
        ("merchant.b", json!({}), "`secret` is missing"),
        ("merchant.b", json!({ "secret": "hush", "secert": "hush" }), "`secert` is unknown"),
        ("merchant.b", json!({ "secret": { "env": "hush" } }), "`secret` must be a string"),
        ("merchant.b", json!("hush"), "must be an object"),
        ("merchant.", json!({ "secret": "hush" }), "TEMPLATE.ID"),
        ("merchant.*", json!({ "secret": "hush" }), "TEMPLATE.ID"),
        ("wechat.b", with(wechat_values(), json!({ "apiKey": "hush" })), "`apiKey` gives a key of 4 bytes"),
        ("wechat.b", with(wechat_values(), json!({ "privateKey": "hush" })), "`privateKey` must be an RSA"),
        ("wechat.b", with(wechat_values(), json!({ "account": ["1", "2"] })), "`account` must be one string"),
    ] {
        let refused = put(&server, name, values).await;
        assert!(
            refused.gist() == "422 invalid" && refused.text.contains(named) && !refused.text.contains("hush"),
            "{refused:?}"
        );
    }
    assert_eq!(put(&server, "merchant.legacy", json!({ "secret": "s" })).await.gist(), "409 taken");
    assert_eq!(platform(&server, "PUT /v1/tasks/merchant.legacy/T").await.gist(), "403 forbidden");
    assert_eq!(platform(&server, "PUT /v1/tasks/merchant.nobody/T").await.gist(), "404 not_found");
    for line in [
        "GET /v1/sources/merchant.acme",
        "GET /v1/sources/merchant.b",
        "DELETE /v1/sources/merchant.acme",
        "GET /v1/sources",
    ] {
        assert_eq!(server.shop(line, Value::Null).await.gist(), "403 forbidden");
    }

    put(&server, "merchant.zeta", json!({ "secret": "hush-4" })).await;
    assert_eq!(
        column(&server.all_pages("sources?limit=1").await, "name"),
        ["merchant.acme", "merchant.zeta"]
    );
    assert_eq!(
        column(platform(&server, "GET /v1/sources?template=merchant&text=ZET").await.items(), "name"),
        ["merchant.zeta"]
    );
    assert_eq!(server.admin("tasks?taskId=T-1").await["items"][0]["source"], "merchant.acme");
    let metrics = server.metrics().await;
    assert!(
        metrics.contains(r#"{source="merchant",outcome="applied"} 2"#) && !metrics.contains("acme"),
        "{metrics}"
    );

    assert_eq!(platform(&server, "PUT /v1/tasks/merchant.acme/open").await.status, 201);
    assert_eq!(platform(&server, "DELETE /v1/sources/merchant.acme").await.status, 204);
    assert_eq!(hook(&server, "merchant.acme", "hush-3", "T-3").await, 404);
    assert_eq!(platform(&server, "GET /v1/tasks/merchant.acme/T-1").await["state"], "succeeded");
    assert_eq!(server.admin("summary").await["unserved"]["tasks"], json!({ "merchant.acme": 1 }));
    assert!(!server.log().contains("hush"));
    server.stop().await;
    assert!(!world.stores("hush").await && world.stores("merchant.zeta").await);
}

async fn its_work_goes_on_after_a_restart_and_beside_a_rate_limit(world: World) {
    let api = StandIn::start(|seen| match (seen.header("authorization"), seen.path.ends_with("/events")) {
        (Some("limited"), _) => answer(429, json!({})).with("retry-after", 3000),
        (_, true) => {
            answer(200, json!({ "data": [with(event("E-9", "listed", "failed"), json!({ "at": now() }))] }))
        }
        _ => answer(200, json!({ "status": "succeeded" })),
    })
    .await;
    let template = format!(
        "{PLAIN}query = {{ base_url = '{}', url = '/{{account}}/{{taskId}}', interval = '1s', account = {{ value = 'account' }}, headers.Authorization = {{ value = 'key' }} }}
        catch_up = {{ url = '/{{account}}/events', items = '/data', time = '/at', every = '2s', next_url = '/next' }}",
        api.url
    );
    let mut server = world.start(&config(&world, OLD_KEY, &template)).await;
    for (name, key) in [("merchant.a", "limited"), ("merchant.b", "Bearer {taskId}")] {
        assert_eq!(
            put(&server, name, json!({ "secret": "s", "account": "@x/{taskId}?", "key": key })).await.status,
            201
        );
        platform(&server, &format!("PUT /v1/tasks/{name}/T")).await;
    }
    server.kill();

    let server = world.start_again().await;
    assert_eq!(platform(&server, "GET /v1/tasks/merchant.b/T?wait=30s").await["settledBy"], "query");
    eventually("the catch-up runs", async || {
        (platform(&server, "GET /v1/tasks/merchant.b/listed").await.status == 200).then_some(())
    })
    .await;
    let polled = api
        .seen()
        .into_iter()
        .find(|seen| seen.path.ends_with("/T") && seen.header("authorization") != Some("limited"))
        .unwrap();
    assert_eq!(
        (&*polled.path, polled.header("authorization")),
        ("/%40x%2F%7BtaskId%7D%3F/T", Some("Bearer {taskId}"))
    );
    let limits = async || server.admin("summary").await["rateLimits"].as_array().unwrap().clone();
    eventually("the limits show", async || (limits().await.len() == 2).then_some(())).await;
    let before = limits().await;
    put(&server, "merchant.c", json!({ "secret": "s", "account": "c", "key": "k" })).await;
    assert_eq!((limits().await, &before[0]["source"]), (before.clone(), &json!("merchant.a")));
}

#[tokio::test]
async fn no_value_can_choose_a_host() {
    let world = World::embedded().await;
    for (template, fix) in [
        ("query.url = { value = 'u' }", "cannot be a `value`"),
        ("query = { url = '/x', base_url = { value = 'u' } }", "cannot be a `value`"),
        ("keys_url = { value = 'u' }", "cannot be a `value`"),
        ("query = { url = 'https://{account}.example/x', account = { value = 'a' } }", "host"),
        ("query = { url = 'https://api.example{account}', account = { value = 'a' } }", "host"),
        ("preset = 'aws-sns'\naccount = { value = 'a' }", "host"),
        ("[sources.b]\nsecrets = { value = 's' }", "only in a template"),
        ("[clients.c]\ntoken = 'c'\nsources = 'merchant.a*'", "unknown source"),
    ] {
        world.configure(&config(&world, OLD_KEY, &format!("{PLAIN}{template}")));
        let (code, output) = world.run(&["check"]).await;
        assert!(code == 2 && output.contains(fix), "{template}: {output}");
    }
}

#[tokio::test]
async fn an_instance_that_cannot_use_a_source_answers_503_and_serves_the_others() {
    let world = World::redis().await;
    let first = world.start(&config(&world, OLD_KEY, PLAIN)).await;
    put(&first, "merchant.old", json!({ "secret": "s" })).await;
    let without_template = world.start("").await;
    let without_key = world.start(&config(&world, NEW_KEY, PLAIN)).await;
    let edited =
        world.start(&config(&world, OLD_KEY, &format!("{PLAIN}account = {{ value = 'account' }}"))).await;
    for server in [&without_template, &without_key, &edited] {
        assert_eq!(
            [hook(server, "merchant.old", "s", "T").await, hook(server, "merchant.none", "s", "T").await],
            [503, 404]
        );
    }
    assert_eq!(
        platform(&edited, "GET /v1/sources/merchant.old").await["error"],
        "the value `account` is missing"
    );
    put(&edited, "merchant.new", json!({ "secret": "s", "account": "a" })).await;
    assert_eq!(hook(&edited, "merchant.new", "s", "T").await, 200);

    let reads =
        || world.node().run::<redis::InfoDict>("INFO stats").get::<u64>("total_commands_processed").unwrap();
    drop((without_template, without_key, edited));
    let before = reads();
    let names: Vec<_> = (0..500).map(|n| format!("merchant.flood-{n}")).collect();
    assert_eq!(join_all(names.iter().map(|name| hook(&first, name, "s", "T"))).await, [404; 500]);
    assert!(reads() - before < 400, "{} commands", reads() - before);
}

#[tokio::test]
async fn merchants_sign_up_on_one_instance_settle_on_another_and_rotate_keys_under_load() {
    for world in [World::redis().await, World::postgres("").await] {
        let template = "preset = 'stripe'\nsecrets = { value = 'secret' }";
        let servers = [world.start(&config(&world, OLD_KEY, template)).await, world.start_again().await];
        let [signing_up, settling] = &servers;
        assert_eq!(put(signing_up, "merchant.acme", json!({ "secret": KEY })).await.status, 201);
        assert_eq!(put(signing_up, "wechat.li", wechat_values()).await.status, 201);
        let (stripe_key, paid, is_rotated) = (Cell::new("right"), Cell::new(0), Cell::new(false));
        let load = async {
            while !is_rotated.get() {
                let id = format!("pi_{}", paid.get());
                let stripe = json!({ "id": id, "type": "payment_intent.succeeded", "data": { "object": { "id": id, "status": "succeeded" } } });
                let wechat = json!({ "type": "TRANSACTION.SUCCESS", "mchid": ACCOUNT, "out_trade_no": id, "trade_state": "SUCCESS" });
                for (source, preset, key, event) in [
                    ("merchant.acme", "stripe", stripe_key.get(), stripe),
                    ("wechat.li", "wechatpay", "right", wechat),
                ] {
                    let kind = if preset == "stripe" { "payment_intent" } else { "payment" };
                    let registered = settling
                        .call("platform", &format!("PUT /v1/tasks/{source}/{id}"), json!({ "kind": kind }))
                        .await;
                    assert_eq!(registered.status, 201, "{registered:?}");
                    let reply = Sender { key, ..Sender::of(preset) }
                        .wire(&event.to_string())
                        .post_to(settling, source)
                        .await;
                    assert_eq!(reply.status, 200, "{reply:?}");
                }
                paid.set(paid.get() + 1);
            }
        };
        let rotate = async {
            let more_is_paid = async || {
                let wanted = paid.get() + 2;
                eventually("more is paid", async || (paid.get() >= wanted).then_some(())).await;
            };
            let new = Sender { key: "wrong", ..Sender::of("stripe") };
            put(signing_up, "merchant.acme", json!({ "secret": [KEY, new.secret()] })).await;
            let probe = new.wire(r#"{"id":"evt","type":"ping"}"#);
            eventually("the new secret works", async || {
                (probe.post_to(settling, "merchant.acme").await.status == 200).then_some(())
            })
            .await;
            stripe_key.set("wrong");
            more_is_paid().await;
            put(signing_up, "merchant.acme", json!({ "secret": new.secret() })).await;
            let steps = [format!("{OLD_KEY}, {NEW_KEY}"), format!("{NEW_KEY}, {OLD_KEY}"), NEW_KEY.into()];
            for (step, keys) in steps.iter().enumerate() {
                world.configure(&config(&world, keys, template));
                for server in &servers {
                    server.signal("HUP");
                    eventually("it reloads", async || {
                        (server.log().matches("reloaded").count() > step).then_some(())
                    })
                    .await;
                }
                if step == 1 {
                    let (code, output) = world.run(&["reencrypt"]).await;
                    assert!(code == 0 && output.contains("Moved 2 "), "{output}");
                    // A read brings the instance up to date, as two seconds of waiting would.
                    join_all(servers.iter().map(|server| server.admin("sources"))).await;
                }
                more_is_paid().await;
            }
            is_rotated.set(true);
        };
        tokio::join!(load, rotate);
        let told = world.told(settling).await;
        assert!(
            told.len() == 2 * paid.get() && told.iter().all(|line| line.ends_with("succeeded 1")),
            "{told:?}"
        );
    }
}

#[tokio::test]
async fn reencrypt_refuses_while_the_server_has_another_first_key_than_the_file() {
    let world = World::embedded().await;
    let server = world.start(&config(&world, OLD_KEY, PLAIN)).await;
    put(&server, "merchant.acme", json!({ "secret": "s" })).await;
    assert_eq!(world.run(&["reencrypt", "--url", &server.api]).await.0, 0);
    world.configure(&config(&world, &format!("{NEW_KEY}, {OLD_KEY}"), PLAIN));
    let (code, output) = world.run(&["reencrypt", "--url", &server.api]).await;
    assert!(code == 1 && output.contains("reload it"), "{output}");
}

#[tokio::test]
async fn a_source_that_cannot_be_used_stops_no_rerun_of_another() {
    let world = World::embedded().await;
    let server = world.start(&config(&world, OLD_KEY, PLAIN)).await;
    put(&server, "merchant.acme", json!({ "secret": "s" })).await;
    server.post_hook("merchant.acme", &sign("s", now(), b"{}"), "{}".to_owned()).await;
    server.hook(json!({})).await;
    server.stop().await;

    let server = world.start(&config(&world, NEW_KEY, PLAIN)).await;
    let rerun =
        server.ops("POST /admin/callbacks/rerun", json!({ "filter": { "outcome": "unreadable" } })).await;
    assert_eq!(column(rerun.items(), "outcome"), ["unreadable"; 2]);
}
