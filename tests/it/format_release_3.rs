//! What release 0.3.0 added to format 2 has to open whole in every later release, on each store and as an export.
//!
//! Its files in `tests/fixtures` are never rewritten. Each run leaves today's in `target/tmp`.

use std::path::{Path, PathBuf};

use crate::format::{FIXTURES, gzip};
use crate::support::*;

const FOR_LIFE: &str = "deadline = '90y'\nretention = '90y'\nremember = '90y'";

fn configure(world: &World) {
    world.configure(&format!(
        "{FOR_LIFE}\nallow = ['succeeded->failed', 'failed->succeeded']
        submit = {{ url = 'PROVIDER/exports', answer_fields = '/taskId' }}
        cancel.url = 'PROVIDER/{{metadata.absent}}'
        [encryption]\nkeys = 'MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY='
        [clients.platform]\ntoken = 'platform'\nsources = 'merchant.*'\nmanages = 'merchant'
        [templates.merchant]\nsecrets = {{ value = 'secret' }}\n{FOR_LIFE}"
    ));
}

fn dated(event_id: &str, status: &str, day: u8) -> Value {
    with(
        event(event_id, "dated", status),
        json!({ "occurredAt": format!("2026-03-0{day}T09:00:00Z"), "relatedId": "short" }),
    )
}

async fn fill(world: &World) {
    configure(world);
    let server = world.start_again().await;
    server
        .call("platform", "PUT /v1/sources/merchant.acme", json!({ "values": { "secret": "of acme" } }))
        .await;
    server.register("dated", json!({})).await;
    server.hook(dated("E-5", "succeeded", 5)).await;
    server.register("short", json!({ "expect": { "/amount": 19 } })).await;
    server.hook(with(event("E-1", "short", "succeeded"), json!({ "result": { "amount": 1 } }))).await;
    server.register("unwanted", json!({})).await;
    crate::providers::cancel(&server, "unwanted").await;
    crate::providers::cancel_ends(&server, "unwanted").await;
    world.provider.script([Act::Answer, Act::Refuse(400), Act::Refuse(400)]);
    for id in ["answered", "rejected", "erased"] {
        server
            .shop(
                &format!("PUT /v1/requests/exports/{id}?wait=30s"),
                json!({ "reference": id, "params": {} }),
            )
            .await;
    }
    server.drained().await;
    assert_eq!(server.ops("POST /admin/requests/exports/erased/erase", json!({})).await.status, 200);
    let replay =
        json!({ "filter": { "client": "shop", "taskId": "dated" }, "newIds": true, "replayId": "again" });
    server.ops("POST /admin/notifications/replay", replay).await;
    server.drained().await;
    server.stop().await;
}

async fn verify(world: &World) {
    configure(world);
    let (code, report) = world.run(&["check", "--deep"]).await;
    assert_eq!(code, 0, "{report}");
    let server = world.start_again().await;
    let body = event("E-1", "T", "succeeded").to_string();
    assert_eq!(
        server.post_hook("merchant.acme", &sign("of acme", now(), body.as_bytes()), body).await.gist(),
        "200 parked"
    );
    assert_eq!(server.hook(dated("E-5", "succeeded", 5)).await.gist(), "200 duplicate");
    assert_eq!(server.hook(dated("E-4", "failed", 4)).await.gist(), "200 stale");
    assert_eq!(server.task("dated").await["relatedId"], "short");
    assert_eq!(server.admin("notifications?taskId=dated&state=delivered").await.items().len(), 2);
    let conflict = server.conflict("unexpected_result").await;
    assert_eq!((&conflict["differs"], &conflict["expect"]), (&json!(["/amount"]), &json!({ "/amount": 19 })));
    assert_eq!(server.task("unwanted").await["cancel"]["state"], "refused");
    let request = async |id: &str| server.shop(&format!("GET /v1/requests/exports/{id}"), Value::Null).await;
    assert_eq!(request("answered").await["answer"], json!({ "taskId": "P-1" }));
    assert_eq!(
        [&request("rejected").await["reference"], &request("erased").await["reference"]],
        [&json!("rejected"), &Value::Null]
    );
    assert_eq!(
        server.shop("POST /v1/requests/exports/erased/retry", Value::Null).await.gist(),
        "409 not_retryable"
    );
}

fn file(folder: &str, ending: &str) -> PathBuf {
    Path::new(folder).join(format!("release-0.3.0.{ending}"))
}

#[tokio::test]
async fn today_each_store_holds_it() {
    let today = |ending| file(env!("CARGO_TARGET_TMPDIR"), ending);
    for world in [World::embedded().await, World::redis().await, World::postgres("").await] {
        fill(&world).await;
        if let Some(postgres) = &world.postgres {
            std::fs::write(today("sql"), postgres.dump()).unwrap();
        } else if world.redis.is_some() {
            world.node().run::<()>("SAVE");
            std::fs::copy(world.node().dir.path().join("dump.rdb"), today("rdb")).unwrap();
        } else {
            gzip("-9nc", &world.dir.path().join("data/settlehook.redb"), &today("redb.gz"));
            std::fs::write(today("export"), world.command(&["export"]).output().unwrap().stdout).unwrap();
        }
        verify(&world).await;
    }
}

#[tokio::test]
async fn the_released_embedded_store_opens() {
    let world = World::embedded().await;
    gzip("-dc", &file(FIXTURES, "redb.gz"), &world.dir.path().join("data/settlehook.redb"));
    verify(&world).await;
}

#[tokio::test]
async fn the_released_redis_opens() {
    let mut redis = Server::start("appendonly no").await;
    std::fs::copy(file(FIXTURES, "rdb"), redis.dir.path().join("dump.rdb")).unwrap();
    redis.restart().await;
    verify(&World::on(Deployment::of(redis)).await).await;
}

#[tokio::test]
async fn the_released_postgres_opens() {
    let world = World::postgres("").await;
    let restored = world
        .database()
        .psql("shop")
        .args(["-v", "ON_ERROR_STOP=1", "-f"])
        .arg(file(FIXTURES, "sql"))
        .output()
        .unwrap();
    assert!(restored.status.success(), "{restored:?}");
    verify(&world).await;
}

#[tokio::test]
async fn the_released_export_is_imported_into_each_store() {
    for world in [World::embedded().await, World::redis().await, World::postgres("").await] {
        configure(&world);
        assert_eq!(world.run(&["import", file(FIXTURES, "export").to_str().unwrap()]).await.0, 0);
        verify(&world).await;
    }
}
