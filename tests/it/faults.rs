//! The promises when the store, the link to it or the load goes wrong.

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;

use crate::support::*;

pub async fn until_taken(server: &Address, body: &Value) -> String {
    eventually("it is taken", async || Some(server.hook(body).await).filter(|reply| reply.status == 200))
        .await
        .gist()
}

pub async fn is_unavailable(server: &Address, body: &Value) {
    let reply = server.hook(body).await;
    assert_eq!((reply.gist().as_str(), reply.headers.contains_key("retry-after")), ("503 unavailable", true));
}

#[tokio::test]
async fn a_fault_around_the_commit_is_503_and_the_retry_notifies_once() {
    survives_faults_around_the_commit(World::linked).await;
}

pub async fn survives_faults_around_the_commit(linked: impl AsyncFn() -> (World, Link)) {
    let cases = [
        (Fault::CutBefore, "200 applied"),
        (Fault::CutAfter, "200 duplicate"),
        (Fault::DropReply, "200 duplicate"),
        (Fault::Delay, "200 applied"),
    ];
    join_all(cases.map(async |(fault, retried)| {
        let (world, link) = linked().await;
        let (server, done) = (world.start("").await, event("E-1", "T-1", "succeeded"));
        server.register("T-1", json!({})).await;
        link.arm(fault, 0);
        is_unavailable(&server, &done).await;
        assert_eq!(until_taken(&server, &done).await, retried, "{fault:?}");
        // The delayed commit now arrives behind its own retry.
        link.mend();
        assert_eq!(world.told(&server).await, ["task.settled T-1 succeeded 1"]);
        world.audit(server).await;
    }))
    .await;
}

#[tokio::test]
async fn a_lost_record_of_a_delivery_repeats_it_under_the_same_id() {
    let (world, link) = World::linked().await;
    let mut server = world.start("").await;
    link.arm(Fault::Delay, 2);
    server.settle("T-1").await;
    link.struck().await;
    server.kill();
    assert_eq!(world.told(&*world.start_again().await).await, ["task.settled T-1 succeeded 1"]);
    assert_eq!(world.app.inbox().taken.len(), 2);
}

#[tokio::test]
async fn a_store_that_is_frozen_read_only_or_down_is_503_until_it_is_back() {
    let mut world = World::redis().await;
    let server = world.start(ADOPT).await;
    let done = |n| event("E-1", &format!("T-{n}"), "succeeded");

    servers::signal(&world.node().child, "STOP");
    is_unavailable(&server, &done(1)).await;
    assert_eq!(server.task("T-1").await.gist(), "503 unavailable");
    servers::signal(&world.node().child, "CONT");
    until_taken(&server, &done(1)).await;

    world.node().run::<()>(&format!("REPLICAOF 127.0.0.1 {}", servers::free_port()));
    is_unavailable(&server, &done(2)).await;
    world.node().run::<()>("REPLICAOF NO ONE");
    until_taken(&server, &done(2)).await;

    world.node().run::<()>("SCRIPT FLUSH");
    assert_eq!(server.hook(done(3)).await.gist(), "200 applied");

    let redis = &mut world.redis.as_mut().unwrap().nodes[0];
    redis.kill();
    is_unavailable(&server, &done(4)).await;
    eventually("it is not ready", async || {
        (server.call("", "GET /readyz", Value::Null).await.status == 503).then_some(())
    })
    .await;
    assert_eq!(server.call("", "GET /healthz", Value::Null).await.status, 200);
    redis.restart().await;
    assert_eq!(until_taken(&server, &done(3)).await, "200 duplicate");
    until_taken(&server, &done(4)).await;
    assert_eq!(world.told(&server).await.len(), 4);
}

#[tokio::test]
async fn a_full_redis_takes_nothing_in_but_delivers_and_cleans_up() {
    let world = World::redis().await;
    let server = world.start(&format!("{ADOPT}retention = '1s'\nremember = '2s'")).await;
    world.app.answer(401);
    server.hook(event("E-1", "T-1", "succeeded")).await;
    world.node().run::<()>("CONFIG SET maxmemory 1");
    is_unavailable(&server, &event("E-1", "T-2", "succeeded")).await;
    // Those that lose to another in their group are refused at first, and run again when that one fails.
    let rivals = join_all((0..40).map(|n| server.register("T-3", json!({ "metadata": n })))).await;
    assert!(rivals.iter().all(|reply| reply.status == 503));
    world.app.answer(204);
    assert_eq!(world.told(&server).await, ["task.settled T-1 succeeded 1"]);
    eventually("only the format is left", async || (world.node().run::<u64>("DBSIZE") == 1).then_some(()))
        .await;
    world.node().run::<()>("CONFIG SET maxmemory 0");
    assert_eq!(server.hook(event("E-1", "T-2", "succeeded")).await.gist(), "200 applied");
}

#[tokio::test]
async fn the_embedded_store_survives_a_full_disk_and_keeps_other_processes_out() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let (code, output) = world.run(&["serve"]).await;
    assert!(code == 1 && output.contains("in use by another process"), "{output}");

    let limit = |bytes: &str| {
        let args = ["--pid", &server.child.id().to_string(), &format!("--fsize={bytes}:")];
        assert!(std::process::Command::new("prlimit").args(args).status().unwrap().success());
    };
    let large = |n: usize| {
        with(event("E-1", &format!("T-{n}"), "succeeded"), json!({ "result": random_text(n as u64, 20_000) }))
    };
    world.app.answer(401);
    limit("5000000");
    let mut taken = 0;
    while server.hook(large(taken)).await.status == 200 {
        taken += 1;
        assert!(taken < 1000, "the limit never struck");
    }
    world.app.answer(204);
    assert!(taken > 0 && world.told(&server).await.len() >= taken);
    limit("unlimited");
    until_taken(&server, &large(taken)).await;
    for n in 0..taken {
        assert_eq!(server.hook(large(n)).await.gist(), "200 duplicate");
    }
    assert_eq!(world.told(&server).await.len(), taken + 1);
}

#[tokio::test]
async fn stalled_connections_and_a_flood_of_large_bodies_starve_no_other_source() {
    rlimit::increase_nofile_limit(8192).unwrap();
    let world = World::embedded().await;
    let server = world.start(&format!("{ADOPT}[sources.flooded]\nsecrets = ['flood']")).await;
    let mut stalled = Vec::new();
    for _ in 0..1000 {
        let mut stream =
            tokio::net::TcpStream::connect(server.ingress.trim_start_matches("http://")).await.unwrap();
        stream
            .write_all(b"POST /hooks/flooded HTTP/1.1\r\nhost: x\r\ncontent-length: 8000000\r\n\r\n{")
            .await
            .unwrap();
        stalled.push(stream);
    }
    let body = bytes::Bytes::from(vec![b' '; 8 << 20]);
    let flood = join_all((0..200).map(|_| server.post_hook("flooded", "t=1,v1=00", body.clone())));
    // This body is large enough to need memory of the shared budget, and is sent while the flood holds its share.
    let bystander = async {
        eventually("the flood is being shed", async || server.log().contains("unavailable").then_some(()))
            .await;
        server.hook(with(event("E-1", "T-1", "succeeded"), json!({ "result": "x".repeat(4 << 20) }))).await
    };
    let (flood, other) = tokio::join!(flood, bystander);
    assert_eq!(other.gist(), "200 applied");
    assert!(
        flood.iter().any(|reply| reply.status == 503)
            && flood.iter().all(|reply| matches!(reply.status, 0 | 401 | 503))
    );
    assert!(server.peak_mib() < 512, "{} MiB", server.peak_mib());
    drop(stalled);
    // The server learns only by and by that the flood's senders have gone. A 401 shows that a body was read whole.
    eventually("the flood's memory has been given back", async || {
        let reply = server.post_hook("flooded", "t=1,v1=00", body.clone()).await;
        (reply.gist() == "401 bad_signature").then_some(())
    })
    .await;
}

on_both_stores!(a_reload_drops_no_request_and_a_bad_file_changes_nothing,);

async fn a_reload_drops_no_request_and_a_bad_file_changes_nothing(world: World) {
    let server = world.start(ADOPT).await;
    for n in 0..5 {
        let sending = join_all((0..20).map(|m| server.hook(event("E-1", &format!("T-{n}-{m}"), "failed"))));
        let (replies, ()) = tokio::join!(sending, async { server.signal("HUP") });
        assert!(replies.iter().all(|reply| reply.gist() == "200 applied"));
    }
    world.configure("tolerence = '1m'");
    server.signal("HUP");
    server.logged("did you mean `tolerance`").await;
    assert_eq!(server.hook(event("E-1", "last", "failed")).await.gist(), "200 applied");
    assert_eq!(world.told(&server).await.len(), 101);

    world.configure("secrets = ['rotated']");
    server.signal("HUP");
    eventually("the old secret is refused", async || (server.hook("{}").await.status == 401).then_some(()))
        .await;
}
