//! Stores written by a release have to open whole in every later one.
//!
//! The files in `tests/fixtures` are never rewritten. Each run leaves today's in `target/tmp`, to be
//! added beside them when the format changes. Every time in them is either past or a lifetime away.

use std::path::Path;
use std::process::Command;

use crate::requests::submit;
use crate::support::*;

const FORMATS: [u32; 2] = [1, 2];
pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
pub const CONFIG: &str = "deadline = '90y'\npark_for = '1ms'\nretention = '90y'\nclient = 'shop'\nforward = ['note']
    submit = { url = 'PROVIDER/exports' }\nquery = { url = 'PROVIDER/{taskId}', interval = '90y', rate = 1000 }";

async fn fill(world: &World) {
    let server = world.start("retention = '1ms'\nremember = '90y'").await;
    server.settle("shrunk").await;
    eventually("it shrinks", async || (server.task("shrunk").await["history"] == json!([])).then_some(()))
        .await;
    server.drained().await;
    server.stop().await;

    let server = world.start(CONFIG).await;
    world.app.answer(400);
    server.settle("dead").await;
    server.drained().await;
    world.app.answer(401);
    server.register("open", json!({ "owner": "ours", "metadata": { "order": 7 } })).await;
    for n in 0..20 {
        server.hook(with(event(&format!("P-{n}"), "open", "running"), json!({ "owner": "ours" }))).await;
    }
    server.register("settled", json!({})).await;
    server.register("late", json!({ "deadline": "1ms" })).await;
    let large = with(event("E-1", "settled", "succeeded"), json!({ "result": "x".repeat(5000) }));
    let others = [
        event("E-2", "settled", "failed"),
        event("E-1", "open", "failed"),
        event("E-1", "parked", "failed"),
        event("E-2", "dead", "failed"),
    ];
    let results = (0..17).map(|n| with(event("E-3", "settled", "succeeded"), json!({ "result": n })));
    for body in [large, json!({ "eventId": "N-1", "type": "note" }), json!({})]
        .into_iter()
        .chain(others)
        .chain(results)
    {
        server.hook(body).await;
    }
    server
        .resolve(
            &server.admin("conflicts?taskId=dead").await.items()[0]["id"],
            json!({ "action": "keep", "note": "checked" }),
        )
        .await;
    world.provider.script([Act::Answer, Act::Refuse(400), Act::Close]);
    for id in ["accepted", "rejected", "unknown"] {
        submit(&server, id).await;
    }
    server.hook(with(event("E-1", "second", "running"), json!({ "requestId": "accepted" }))).await;
    server.conflict("deadline").await;
    server.conflict("unknown_task").await;
    world.provider.script([Act::Hang]);
    server
        .shop("PUT /v1/requests/exports/submitting", json!({ "params": { "rows": 10 }, "metadata": "m" }))
        .await;
    eventually("it is in flight", async || (world.provider.books().submissions.len() == 4).then_some(()))
        .await;
}

pub async fn verify(world: &World) {
    world.app.answer(401);
    world.configure(CONFIG);
    assert_eq!(world.run(&["check", "--deep"]).await.0, 0);
    let server = world.start_again().await;
    for (id, state) in [
        ("accepted", "accepted"),
        ("rejected", "rejected"),
        ("unknown", "unknown"),
        ("submitting", "unknown"),
    ] {
        assert_eq!(submit(&server, id).await.gist(), format!("200 {state}"));
    }
    let summary = server.admin("summary").await;
    let kinds = json!({
        "state_mismatch": 1, "result_mismatch": 15, "ownership": 1, "deadline": 1, "unknown_task": 1, "unreadable": 1,
        "unknown_request": 2, "request_mismatch": 1, "overflow": 1, "unconfirmed": 0, "unexpected_result": 0,
    });
    assert_eq!((&summary["conflicts"]["byKind"], &summary["notifications"]["dead"]), (&kinds, &json!(1)));
    assert_eq!(server.admin("conflicts?state=resolved").await.items()[0]["resolution"]["note"], "checked");
    assert_eq!(
        (
            server.task("settled").await["result"].clone(),
            server.task("open").await["metadata"]["order"].clone()
        ),
        (json!("x".repeat(5000)), json!(7))
    );

    let ours = |id, status| with(event(id, "open", status), json!({ "owner": "ours" }));
    for (body, expected) in [
        (ours("P-0", "running"), "200 duplicate"),
        (ours("P-19", "running"), "200 duplicate"),
        (with(event("E-1", "settled", "succeeded"), json!({ "result": "x".repeat(5000) })), "200 duplicate"),
        (json!({ "eventId": "N-1", "type": "note" }), "200 duplicate"),
        (event("E-1", "shrunk", "succeeded"), "200 already_settled"),
        (ours("E-9", "succeeded"), "200 applied"),
    ] {
        assert_eq!(server.hook(&body).await.gist(), expected, "{body}");
    }
    assert_eq!(server.register("parked", json!({})).await.gist(), "201 failed");
    world.app.answer(204);
    server.ops("POST /admin/notifications/retry", Value::Null).await;
    let mut told = world.told(&server).await;
    told.retain(|line| !line.contains("shrunk"));
    assert_eq!(
        told,
        [
            "event.received N-1",
            "request.rejected rejected rejected 1",
            "request.unknown submitting unknown 1",
            "request.unknown unknown unknown 1",
            "task.settled dead succeeded 1",
            "task.settled open succeeded 1",
            "task.settled parked failed 1",
            "task.settled settled succeeded 1",
            "task.unknown late unknown 0",
        ]
    );
}

pub fn gzip(flag: &str, from: &Path, to: &Path) {
    std::fs::create_dir_all(to.parent().unwrap()).unwrap();
    assert!(
        Command::new("gzip")
            .arg(flag)
            .arg(from)
            .stdout(std::fs::File::create(to).unwrap())
            .status()
            .unwrap()
            .success()
    );
}

on_both_stores!(todays_store_holds_every_kind_of_record,);

async fn todays_store_holds_every_kind_of_record(world: World) {
    fill(&world).await;
    let out = Path::new(env!("CARGO_TARGET_TMPDIR"));
    if world.redis.is_some() {
        world.node().run::<()>("SAVE");
        std::fs::copy(world.node().dir.path().join("dump.rdb"), out.join("format.rdb")).unwrap();
    } else if world.postgres.is_none() {
        gzip("-9nc", &world.dir.path().join("data/settlehook.redb"), &out.join("format.redb.gz"));
    }
    verify(&world).await;
}

#[tokio::test]
async fn each_format_opens_in_the_embedded_store() {
    for format in FORMATS {
        let world = World::embedded().await;
        let file = Path::new(FIXTURES).join(format!("format-{format}.redb.gz"));
        gzip("-dc", &file, &world.dir.path().join("data/settlehook.redb"));
        verify(&world).await;
    }
}

pub async fn redis_of_format(format: u32) -> Deployment {
    let mut redis = Server::start("appendonly no").await;
    let file = Path::new(FIXTURES).join(format!("format-{format}.rdb"));
    std::fs::copy(file, redis.dir.path().join("dump.rdb")).unwrap();
    redis.restart().await;
    Deployment::of(redis)
}

#[tokio::test]
async fn each_format_opens_in_redis() {
    for format in FORMATS {
        verify(&World::on(redis_of_format(format).await).await).await;
    }
}

#[tokio::test]
async fn a_newer_format_or_another_layout_is_refused_untouched() {
    let (mut embedded, mut redis) = (World::embedded().await, World::redis().await);
    (embedded.ends_unusable, redis.ends_unusable) = (true, true);
    embedded.start("").await.stop().await;
    redis.configure("");
    let file = embedded.dir.path().join("data/settlehook.redb");
    for (format, says) in [
        (r#"{"format":3}"#, "upgrade"),
        (r#"{"format":1,"partitions":256,"hash":"sha256","shards":64}"#, "export"),
    ] {
        let database = redb::Database::open(&file).unwrap();
        let write = database.begin_write().unwrap();
        write
            .open_table(redb::TableDefinition::<&str, &str>::new("format"))
            .unwrap()
            .insert("format", format)
            .unwrap();
        write.commit().unwrap();
        drop(database);
        redis.node().run::<()>(&format!("SET settlehook:{{0}}:format {format}"));
        let state = || {
            (
                std::fs::read(&file).unwrap(),
                redis.node().run::<redis::InfoDict>("INFO").get::<u64>("rdb_changes_since_last_save"),
            )
        };
        let before = state();
        for world in [&embedded, &redis] {
            let (code, output) = world.run(&["serve"]).await;
            assert!(code == 1 && output.contains(says), "{output}");
        }
        assert!(state() == before);
    }
}
