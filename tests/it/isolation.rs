//! One caller or one large item cannot use up what the others need.

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::deployments::take_all;
use crate::support::*;

on_both_stores!(
    large_contradictions_of_any_shape_are_decided_while_other_callbacks_go_on,
    a_list_loads_only_what_it_shows,
);

async fn connect(url: &str, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

async fn status_of(stream: &mut TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).await.unwrap();
    String::from_utf8_lossy(&line[9..]).into()
}

async fn limit_is_shown(server: &Instance, limit: &str) {
    let counted = async || server.metrics().await.contains(&format!(r#"limit="{limit}""#)).then_some(());
    eventually("the limit is in the metrics", counted).await;
    server.logged(limit).await;
    assert!((1..10).contains(&server.log().matches(limit).count()), "{}", server.log());
}

fn commands_run(redis: &Server) -> u64 {
    redis.run::<redis::InfoDict>("INFO stats").get("total_commands_processed").unwrap()
}

async fn large_contradictions_of_any_shape_are_decided_while_other_callbacks_go_on(world: World) {
    world.configure(ADOPT);
    let mut serve = world.command(&["serve"]);
    serve.env("TOKIO_WORKER_THREADS", "1");
    let server = world.spawn(serve);
    server.ready().await;
    let shapes: [fn(u8) -> String; 2] = [
        |last| format!(r#"{{"{}":[{}{last}]}}"#, "k".repeat(400_000), "0,".repeat(100_000)),
        |last| format!("{}{}{last}{}", "[".repeat(100), "0,".repeat(100_000), "]".repeat(100)),
    ];
    let mut others = 0..;
    for (n, shape) in shapes.iter().enumerate() {
        let large = |last: u8| {
            format!(
                r#"{{"eventId":"E-{last}","taskId":"L-{n}","status":"succeeded","result":{}}}"#,
                shape(last)
            )
        };
        assert_eq!(server.hook(large(1)).await.gist(), "200 applied");
        // The bound is a count, not a time. Work that held up the server's one thread would let two or three pass.
        let mut passed = 0;
        let bystander = async {
            for other in others.by_ref() {
                assert_eq!(
                    server.hook(event("E-1", &format!("T-{other}"), "succeeded")).await.gist(),
                    "200 applied"
                );
                passed += 1;
            }
        };
        tokio::select! {
            answer = server.hook(large(2)) => assert_eq!(answer.gist(), "200 conflict"),
            () = bystander => {}
        }
        assert!(passed >= 8, "only {passed} callbacks were answered beside the contradiction");
    }
    for conflict in server.listed("conflicts", 2).await {
        assert_eq!(server.resolve(&conflict["id"], json!({ "action": "accept" })).await.status, 200);
    }
}

async fn a_list_loads_only_what_it_shows(world: World) {
    let config = "unknown_task = 'adopt'\nclient = 'other'";
    let server = world.start(config).await;
    server.hook(event("E-1", "small", "succeeded")).await;
    let large = |n: usize| json!({ "result": format!("{n}{}", "x".repeat(4 << 20)) });
    for n in 0..12 {
        assert_eq!(
            server.hook(with(event("E-1", &format!("T-{n}"), "succeeded"), large(n))).await.status,
            200
        );
    }
    for n in 0..8 {
        assert_eq!(
            server.hook(with(event(&format!("C-{n}"), "T-0", "failed"), large(n))).await.gist(),
            "200 conflict"
        );
    }
    server.drained().await;
    server.stop().await;

    let server = world.start(config).await;
    let before = server.peak_mib();
    assert_eq!(column(server.admin("tasks?source=exports&limit=1").await.items(), "taskId"), ["small"]);
    assert_eq!(server.admin("callbacks").await.items().len(), 21);
    assert_eq!(server.admin("notifications?state=unsent").await.items().len(), 13);
    assert!(server.peak_mib() - before < 32, "from {before} to {} MiB", server.peak_mib());
    let conflict = &server.admin("conflicts").await["items"][0];
    assert_eq!(server.resolve(&conflict["id"], json!({ "action": "keep" })).await.status, 200);
}

#[tokio::test]
async fn unfinished_uploads_give_way_to_a_signed_callback() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let head = |signature: &str| {
        format!("POST /hooks/exports HTTP/1.1\r\nhost: x\r\n{signature}content-length: 8000000\r\n\r\n")
    };
    assert_eq!(status_of(&mut connect(&server.ingress, &head("")).await).await, "401");

    // Together these hold all of the source's share of memory.
    let upload = head(&format!("x-signature: t={},v1=00\r\n", now())) + &" ".repeat(6_700_000);
    let signed = with(event("E-1", "T-1", "succeeded"), json!({ "result": "x".repeat(2 << 20) }));
    let _uploads = join_all([(); 5].map(|()| connect(&server.ingress, &upload))).await;
    eventually("the server has read the uploads", async || {
        has_read_everything(&server.ingress).then_some(())
    })
    .await;
    // An upload counts as slow once it has stood still for 250 ms.
    tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    assert_eq!(server.hook(&signed).await.gist(), "200 applied");
    limit_is_shown(&server, "slow_upload").await;
}

#[tokio::test]
async fn silent_connections_give_way() {
    rlimit::increase_nofile_limit(16_384).unwrap();
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let mut silent = Vec::new();
    for _ in 0..4200 {
        silent.push(connect(&server.ingress, "").await);
    }
    assert_eq!(server.hook(event("E-1", "T-1", "succeeded")).await.gist(), "200 applied");
    limit_is_shown(&server, "connections").await;
}

#[tokio::test]
async fn waiting_callers_are_capped() {
    rlimit::increase_nofile_limit(16_384).unwrap();
    let world = World::embedded().await;
    let server = world.start("").await;
    server.register("T-1", json!({})).await;
    let wait =
        "GET /v1/tasks/exports/T-1?wait=60s HTTP/1.1\r\nhost: x\r\nauthorization: Bearer shop-token\r\n\r\n";
    let mut waiting = Vec::new();
    for _ in 0..2100 {
        waiting.push(connect(&server.api, wait).await);
    }
    limit_is_shown(&server, "waiters").await;
    assert_eq!(server.register("T-2", json!({})).await.status, 201);
    server.hook(event("E-1", "T-1", "succeeded")).await;
    let statuses = join_all(waiting.iter_mut().map(status_of)).await;
    assert!(
        statuses.iter().filter(|status| *status == "200").count() >= 2048 && statuses.contains(&"503".into())
    );
}

#[tokio::test]
async fn a_submission_that_waits_holds_no_memory_for_its_body() {
    let world = World::embedded().await;
    world.provider.script([Act::Hang; 3]);
    let server = world.start("submit = { url = 'PROVIDER/exports', timeout = '60s' }").await;
    // Three of these are more than all bodies of the API may hold together.
    let body = format!("{{{}}}", " ".repeat(12 << 20));
    let mut waiting = Vec::new();
    for n in 0..3 {
        let head = format!("PUT /v1/requests/exports/R-{n}?wait=60s HTTP/1.1\r\nhost: x");
        let headers = format!("authorization: Bearer shop-token\r\ncontent-length: {}", body.len());
        waiting.push(connect(&server.api, &format!("{head}\r\n{headers}\r\n\r\n{body}")).await);
        let is_sent = async || (world.provider.books().submissions.len() > n).then_some(());
        eventually("the request reaches the provider", is_sent).await;
    }
    assert!(!server.metrics().await.contains("body_memory"));
}

#[tokio::test]
async fn a_head_over_the_limit_is_refused() {
    let world = World::embedded().await;
    let server = world.start("").await;
    for (size, expected) in [(60_000, "200"), (70_000, "431"), (100_000, "431")] {
        let request = format!("GET /healthz HTTP/1.1\r\nhost: x\r\nx-padding: {}\r\n\r\n", "x".repeat(size));
        assert_eq!(status_of(&mut connect(&server.api, &request).await).await, expected);
    }
}

/// Commands are counted against the probes between them, so the speed of the machine plays no part.
#[tokio::test]
async fn idle_sources_cost_redis_almost_nothing() {
    let world = World::redis().await;
    let mut costs = Vec::new();
    for sources in [3, 300] {
        let source = |n| format!("[sources.s{n}]\nsecrets = ['s']\nquery.url = 'PROVIDER/{{taskId}}'\n");
        let server = world.start(&(0..sources).map(source).collect::<String>()).await;
        let commands_after = async |probes: u64| {
            world.node().run::<()>("CONFIG RESETSTAT");
            eventually("it has probed", async || (world.node().calls("time") >= probes).then_some(())).await;
            commands_run(world.node()) - world.node().calls("info")
        };
        commands_after(2).await;
        costs.push(commands_after(4).await);
        server.stop().await;
    }
    assert!(costs[1] < 2 * costs[0], "{costs:?}");
}

#[tokio::test]
async fn instances_divide_due_work() {
    let config = "unknown_task = 'adopt'\nclient = 'other'\nretention = '1s'\nremember = '1s'";
    let mut costs = Vec::new();
    for instances in [1, 3] {
        let world = World::redis().await;
        let server = world.start(config).await;
        take_all(&server, 0..600).await;
        let mut servers = vec![server];
        while servers.len() < instances {
            servers.push(world.start_again().await);
        }
        world.node().run::<()>("CONFIG RESETSTAT");
        take_all(&servers[0], 600..1600).await;
        eventually("all have expired", async || (world.node().run::<u64>("DBSIZE") == 1).then_some(())).await;
        costs.push(world.node().run::<redis::InfoDict>("INFO stats").get::<u64>("keyspace_hits").unwrap());
    }
    assert!(costs[1] < costs[0] * 3 / 2, "{costs:?}");
}

/// Whether the kernel holds no unread bytes for any connection to this address.
fn has_read_everything(address: &str) -> bool {
    let port = format!(":{:04X} ", address.rsplit(':').next().unwrap().parse::<u16>().unwrap());
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    sockets.lines().filter(|line| line.contains(&port)).all(|line| line.contains(" 00000000:00000000 "))
}
