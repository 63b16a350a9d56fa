//! Damaged data, and stores that are emptied, misconfigured or partly gone.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::deployments::take_all;
use crate::faults::until_taken;
use crate::support::*;

fn store_file(world: &World) -> PathBuf {
    world.dir.path().join("data/settlehook.redb")
}

async fn readiness_is(server: &Address, status: u16, text: &str) {
    eventually(&format!("/readyz says {text}"), async || {
        let reply = server.call("", "GET /readyz", Value::Null).await;
        (reply.status == status && reply.text.contains(text)).then_some(())
    })
    .await;
}

/// The task `damaged` is named and never served, everything else works, and `repair` takes it out.
async fn is_contained_and_repaired(world: &World) {
    let server = world.start_again().await;
    let refused = server.task("damaged").await;
    assert_eq!(refused.gist(), "500 damaged");
    assert_eq!(server.admin("tasks").await.items().len(), 5);
    assert_eq!(server.hook(event("E-1", "later", "failed")).await.gist(), "200 applied");
    let key = server.admin("summary").await["records"]["keys"][0].as_str().unwrap().to_owned();
    assert!(refused.text.contains(&key) && server.log().contains(&key));
    let metrics = server.metrics().await;
    assert!(metrics.contains("settlehook_store_up 1") && metrics.contains(r#"{defect="damaged"} 1"#));
    server.stop().await;

    for command in [&["check", "--deep"][..], &["export", "backup"]] {
        let (code, output) = world.run(command).await;
        assert!(code == 1 && output.contains(&key), "{command:?}: {output}");
    }
    let elsewhere = World::embedded().await;
    elsewhere.configure(ADOPT);
    assert_eq!(elsewhere.run(&["import", world.dir.path().join("backup").to_str().unwrap()]).await.0, 0);
    assert_eq!(elsewhere.start_again().await.admin("tasks").await.items().len(), 6);

    let (code, output) = world.run(&["repair", "removed"]).await;
    assert_eq!(code, 0, "{output}");
    assert!(std::fs::read_to_string(world.dir.path().join("removed")).unwrap().starts_with(&key));
    let server = world.start_again().await;
    assert_eq!(server.hook(event("E-1", "damaged", "succeeded")).await.gist(), "200 applied");
}

async fn fill(world: &World) {
    let server = world.start(ADOPT).await;
    take_all(&server, 0..5).await;
    server.hook(with(event("E-1", "damaged", "succeeded"), json!({ "result": "amount: 1000" }))).await;
    server.drained().await;
    server.stop().await;
}

#[tokio::test]
async fn a_redis_record_that_is_cut_short_is_contained() {
    let world = World::redis().await;
    fill(&world).await;
    let mut redis = redis::Client::open(world.node().url()).unwrap();
    for key in world.node().run::<Vec<String>>("KEYS *:r:*") {
        let value: Vec<u8> = world.node().run(&format!("GET {key}"));
        if memchr::memmem::find(&value, b"amount").is_some() {
            redis::cmd("SET").arg(key).arg(&value[..value.len() / 2]).exec(&mut redis).unwrap();
        }
    }
    is_contained_and_repaired(&world).await;
}

#[tokio::test]
async fn a_record_of_a_newer_format_is_left_alone_and_counted() {
    let mut world = World::redis().await;
    world.ends_unusable = true;
    let server = world.start(ADOPT).await;
    server.hook(event("E-1", "T-1", "running")).await;
    let name: String = world.node().run::<Vec<String>>("KEYS *:r:*").remove(0);
    let key = URL_SAFE_NO_PAD.decode(name.rsplit(':').next().unwrap()).unwrap();
    // A value is the commit's version, the format's number, the checksum and the content.
    let checksum = crc32fast::hash(&[&key[..], b"\x03future"].concat()).to_be_bytes();
    let newer = [b"12345678\x03", &checksum[..], b"future"].concat();
    let mut redis = redis::Client::open(world.node().url()).unwrap();
    redis::cmd("SET").arg(&name).arg(&newer).exec(&mut redis).unwrap();

    assert_eq!(server.hook(event("E-2", "T-1", "succeeded")).await.gist(), "503 unavailable");
    assert_eq!(server.hook(event("E-2", "T-2", "succeeded")).await.gist(), "200 applied");
    assert_eq!(server.admin("summary").await["records"]["newer"], 1);
    server.drained().await;
    server.stop().await;
    assert_eq!(world.run(&["repair"]).await.1.trim(), "Corrected 0 index entries.");
    assert_eq!(world.node().run::<Vec<u8>>(&format!("GET {name}")), newer);
}

#[tokio::test]
async fn a_flipped_bit_in_the_embedded_file_is_contained() {
    let world = World::embedded().await;
    fill(&world).await;
    let mut bytes = std::fs::read(store_file(&world)).unwrap();
    for at in memchr::memmem::find_iter(&bytes, b"amount: 1000").collect::<Vec<_>>() {
        bytes[at + "amount: ".len()] ^= 8;
    }
    std::fs::write(store_file(&world), bytes).unwrap();
    is_contained_and_repaired(&world).await;
}

#[tokio::test]
async fn an_embedded_file_that_is_empty_or_has_zeroed_pages_is_named() {
    let mut world = World::embedded().await;
    world.ends_unusable = true;
    fill(&world).await;
    let mut bytes = std::fs::read(store_file(&world)).unwrap();
    bytes
        .chunks_mut(4096)
        .filter(|page| memchr::memmem::find(page, b"amount").is_some())
        .for_each(|page| page.fill(0));
    std::fs::write(store_file(&world), bytes).unwrap();
    let (code, output) = world.run(&["check", "--deep"]).await;
    assert!(code == 1 && output.contains("damaged") && !output.contains("panicked"), "{output}");
    let (code, output) = world.run(&["export"]).await;
    assert!(code == 1 && output.contains("6 records were left out"), "{output}");

    std::fs::write(store_file(&world), "").unwrap();
    for command in ["serve", "check"] {
        let (code, output) = world.run(&[command]).await;
        assert!(code == 1 && output.contains("empty"), "{command}: {output}");
    }
}

#[tokio::test]
async fn repair_rebuilds_a_lost_index() {
    let world = World::redis().await;
    let server = world.start(ADOPT).await;
    world.app.answer(401);
    take_all(&server, 0..5).await;
    server.stop().await;
    let keys: Vec<String> = world.node().run("KEYS *");
    let indexes = keys.iter().filter(|key| world.node().says(&format!("TYPE {key}"), "zset"));
    indexes.for_each(|key| world.node().run(&format!("DEL {key}")));
    assert_eq!(world.run(&["check", "--deep"]).await.0, 1);
    assert_eq!(world.run(&["repair"]).await.0, 0);
    world.app.answer(204);
    assert_eq!(world.told(&*world.start_again().await).await.len(), 5);
}

#[tokio::test]
async fn compact_gives_the_space_of_expired_results_back() {
    let world = World::embedded().await;
    let server = world.start("").await;
    let result = json!({ "result": random_text(1, 1 << 20) });
    for n in 0..20 {
        server.register(&format!("T-{n}"), json!({})).await;
        server.hook(with(event("E-1", &format!("T-{n}"), "succeeded"), result.clone())).await;
    }
    server.drained().await;
    for n in 0..19 {
        assert_eq!(
            server.ops(&format!("POST /admin/tasks/exports/T-{n}/erase"), Value::Null).await.status,
            200
        );
    }
    assert!(world.run(&["compact"]).await.1.contains("in use by another process"));
    server.stop().await;
    let size = || std::fs::metadata(store_file(&world)).unwrap().len();
    let before = size();
    assert_eq!(world.run(&["compact"]).await.0, 0);
    assert!(size() < before / 3, "from {before} to {}", size());
    assert_eq!(world.start_again().await.task("T-19").await["result"], result["result"]);
}

#[tokio::test]
async fn a_redis_that_is_flushed_is_reported() {
    let world = World::redis().await;
    let server = world.start(ADOPT).await;
    assert_eq!(server.admin("summary").await["store"]["emptiedAt"], Value::Null);
    world.node().run::<()>("FLUSHALL");
    server.logged("the store was emptied").await;
    assert!(server.admin("summary").await["store"]["emptiedAt"].is_string());
}

#[tokio::test]
async fn redis_settings_are_watched_while_it_runs() {
    let mut world = World::redis().await;
    world.node().run::<()>("CONFIG SET maxmemory-policy volatile-lru");
    let server = world.start(ADOPT).await;
    world.node().run::<()>("CONFIG SET maxmemory-policy allkeys-lru");
    readiness_is(&server, 503, "").await;
    assert_eq!(server.hook(event("E-1", "T-1", "failed")).await.gist(), "503 unavailable");
    server.logged("allkeys-lru").await;
    world.node().run::<()>("CONFIG SET maxmemory-policy noeviction no-appendfsync-on-rewrite yes");
    assert_eq!(until_taken(&server, &event("E-1", "T-1", "failed")).await, "200 applied");
    assert_eq!(server.admin("summary").await["store"]["durability"], "weak");

    world.node().run::<()>("ACL SETUSER default -config");
    world.store += "assume_synced = true";
    assert!(world.start(ADOPT).await.metrics().await.contains("settlehook_store_synced 1"));
    world.node().run::<()>("ACL SETUSER default +config");
    world.node().run::<()>("CONFIG SET appendonly no");
    world.node().run::<()>("ACL SETUSER default -config");
    let server = world.start_again().await;
    assert!(world.run(&["status", "--url", &server.api]).await.1.contains("append-only file is off"));
}

#[tokio::test]
async fn a_cluster_whose_nodes_name_no_host_is_inspected_and_exported() {
    let world = World::on(Deployment::cluster(0).await).await;
    let nodes = &world.redis.as_ref().unwrap().nodes;
    nodes.iter().for_each(|node| node.run("CONFIG SET cluster-preferred-endpoint-type unknown-endpoint"));
    let server = world.start(ADOPT).await;
    take_all(&server, 0..20).await;
    nodes[2].run::<()>("CONFIG SET maxmemory-policy allkeys-lru");
    readiness_is(&server, 503, "").await;
    nodes[2].run::<()>("CONFIG SET maxmemory-policy noeviction");
    server.stop().await;
    assert!(world.run(&["export", "backup"]).await.1.contains("Exported 20 records"));
}

#[tokio::test]
async fn a_cluster_primary_that_is_full_or_absent_is_shown_and_stops_no_other() {
    let mut world = World::on(Deployment::cluster(0).await).await;
    let nodes = &world.redis.as_ref().unwrap().nodes;
    nodes.iter().for_each(|node| node.run("CONFIG SET cluster-require-full-coverage no"));
    let victim =
        nodes.iter().rposition(|node| node.try_run::<()>("GET settlehook:{0}:format").is_err()).unwrap();
    let server = world.start(ADOPT).await;
    server.ops("POST /admin/clients/other/pause", Value::Null).await;
    nodes[victim].run::<()>("CONFIG SET maxmemory 1");
    readiness_is(&server, 200, "degraded").await;
    let summary = server.admin("summary").await;
    assert!(summary["store"]["failingShards"].as_u64().unwrap() > 0);
    assert_eq!(summary["pausedClients"][0]["client"], "other");
    nodes[victim].run::<()>("CONFIG SET maxmemory 0");
    readiness_is(&server, 200, "ok").await;

    // These wait in the queues of all shards, from where only the background work can deliver them.
    world.app.answer(401);
    take_all(&server, 0..60).await;
    let nodes = &mut world.redis.as_mut().unwrap().nodes;
    let elsewhere = 60 - nodes[victim].run::<Vec<String>>("KEYS *:r:*").len();
    nodes[victim].kill();
    readiness_is(&server, 200, "degraded").await;
    world.app.answer(204);
    world.app.took(elsewhere).await;
    nodes[victim].restart().await;
    world.redis.as_ref().unwrap().healed().await;
    world.app.took(60).await;
}

#[tokio::test]
async fn sentinels_take_a_user_name() {
    let mut world = World::on(Deployment::sentinel().await).await;
    world.ends_unusable = true;
    for sentinel in &world.redis.as_ref().unwrap().sentinels {
        sentinel.run::<()>("ACL SETUSER watcher on >hush +@all");
        sentinel.run::<()>("ACL SETUSER default -sentinel");
    }
    world.store += "sentinel_username = 'watcher'\nsentinel_password = 'hush'";
    assert_eq!(world.start(ADOPT).await.hook(event("E-1", "T-1", "failed")).await.gist(), "200 applied");
}
