//! Redis in each form, and moving between stores.

use futures_util::future::join_all;

use crate::faults::until_taken;
use crate::support::*;

fn done(n: usize) -> Value {
    event("E-1", &format!("T-{n}"), "succeeded")
}

pub async fn take_all(server: &Address, tasks: std::ops::Range<usize>) -> Vec<String> {
    join_all(tasks.map(async |n| until_taken(server, &done(n)).await)).await
}

#[tokio::test]
async fn tls_a_unix_socket_and_an_acl_user_all_work() {
    let (mut world, tls_port) = (World::embedded().await, servers::free_port());
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (world.dir.path().join("ca.pem"), world.dir.path().join("key.pem"));
    std::fs::write(&certificate, issued.cert.pem()).unwrap();
    std::fs::write(&key, issued.signing_key.serialize_pem()).unwrap();
    let acl = include_str!("../../docs/guides/stores.md")
        .lines()
        .find(|line| line.starts_with("user settlehook"))
        .unwrap();
    let tls = format!(
        "tls-port {tls_port}\ntls-cert-file {certificate:?}\ntls-key-file {key:?}\ntls-auth-clients no"
    );
    let redis = Server::start(&format!("{tls}\nunixsocket DIR/socket\n{acl}")).await;

    let stores = [
        format!("url = 'rediss://127.0.0.1:{tls_port}'\nca_file = 'ca.pem'"),
        format!("url = 'unix://{}/socket'", redis.dir.path().display()),
        format!("url = 'redis://settlehook:PASSWORD@127.0.0.1:{}'", redis.port),
    ];
    for (n, store) in stores.into_iter().enumerate() {
        world.store = store;
        let server = world.start(ADOPT).await;
        assert_eq!(server.hook(done(n)).await.gist(), "200 applied");
        assert_eq!(world.told(&server).await.len(), n + 1);
        assert_eq!(server.admin("summary").await["store"]["durability"], "synced");
        world.audit(server).await;
    }
    for store in
        [format!("url = 'rediss://127.0.0.1:{tls_port}'"), world.store.replace("PASSWORD", "wrong-password")]
    {
        world.store = store;
        world.configure("");
        let (code, output) = world.run(&["check"]).await;
        assert!(code == 3 && !output.contains("wrong-password"), "{output}");
    }
}

#[tokio::test]
async fn the_server_is_waited_for_and_checked() {
    let mut world = World::redis().await;
    world.configure("");
    world.redis.as_mut().unwrap().nodes[0].kill();
    let server = world.spawn(world.command(&["serve"]));
    assert_eq!(server.call("", "GET /readyz", Value::Null).await.gist(), "503 unavailable");
    world.redis.as_mut().unwrap().nodes[0].restart().await;
    server.ready().await;

    for (change, durability) in
        [("CONFIG SET appendfsync everysec", "weak"), ("ACL SETUSER default -config", "unknown")]
    {
        world.node().run::<()>(change);
        assert_eq!(server.admin("summary").await["store"]["durability"], durability);
        assert_eq!((world.run(&["check"]).await.0, world.run(&["check", "--strict"]).await.0), (0, 1));
    }
    world.node().run::<()>("ACL SETUSER default +config");
    world.node().run::<()>("CONFIG SET maxmemory-policy allkeys-lru");
    world.ends_unusable = true;
    let (code, output) = world.run(&["serve"]).await;
    assert!(
        code == 1 && output.contains("allkeys-lru") && output.contains("maxmemory-policy noeviction"),
        "{output}"
    );
}

/// Redis 7.0 hides the fault: its `WAIT` covers other connections' writes too.
#[tokio::test]
async fn a_duplicate_is_not_acknowledged_before_a_replica_holds_the_event() {
    let primary = Server::start_with(servers::valkey(), "").await;
    let mut replica =
        Server::start_with(servers::valkey(), &format!("replicaof 127.0.0.1 {}", primary.port)).await;
    let mut world = World::on(Deployment::of(primary)).await;
    world.store += "wait_replicas = 1";
    let (one, two) = (world.start(ADOPT).await, world.start_again().await);
    servers::signal(&replica.child, "STOP");
    eventually("the primary has the task", async || {
        assert_eq!(one.hook(done(1)).await.gist(), "503 unavailable");
        (two.task("T-1").await.status == 200).then_some(())
    })
    .await;
    assert_eq!(two.hook(done(1)).await.gist(), "503 unavailable");
    assert_eq!(world.app.inbox().calls, 0);
    replica.restart().await;
    assert_eq!(until_taken(&two, &done(1)).await, "200 duplicate");
    assert_eq!(world.told(&two).await, ["task.settled T-1 succeeded 1"]);
}

#[tokio::test]
async fn sentinel_failovers_are_followed() {
    let mut world = World::on(Deployment::sentinel().await).await;
    world.store += "wait_replicas = 1";
    let server = world.start(ADOPT).await;
    take_all(&server, 0..20).await;

    let redis = world.redis.as_mut().unwrap();
    redis.nodes[0].kill();
    eventually("the replica is promoted", async || (redis.primaries() == [1]).then_some(())).await;
    redis.nodes[0].restart().await;
    redis.healed().await;
    assert!(take_all(&server, 0..20).await.iter().all(|gist| gist == "200 duplicate"));
    take_all(&server, 20..40).await;
    assert_eq!(world.told(&server).await.len(), 40);
}

#[tokio::test]
async fn one_source_spreads_over_a_cluster_through_a_resharding_and_a_failover() {
    let mut world = World::on(Deployment::cluster(1).await).await;
    world.store += "wait_replicas = 1";
    let server = world.start(ADOPT).await;
    take_all(&server, 0..100).await;
    let redis = world.redis.as_mut().unwrap();
    let primaries = redis.primaries();
    assert!(primaries.iter().all(|node| redis.nodes[*node].run::<u64>("DBSIZE") > 30));

    let [from, to] = [0, 1].map(|n| redis.nodes[primaries[n]].run::<String>("CLUSTER MYID"));
    let mut reshard = tokio::process::Command::new("redis-cli");
    reshard.args(["--cluster", "reshard", &format!("127.0.0.1:{}", redis.nodes[0].port), "--cluster-yes"]);
    reshard.args(["--cluster-from", &from, "--cluster-to", &to, "--cluster-slots", "1000"]);
    let (mut resharding, mut sent) =
        (reshard.stdout(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap(), 100);
    while resharding.try_wait().unwrap().is_none() {
        take_all(&server, sent..sent + 10).await;
        sent += 10;
    }
    assert!(resharding.wait().await.unwrap().success());

    redis.nodes[primaries[2]].kill();
    eventually("a replica is promoted", async || (redis.primaries().len() == 3).then_some(())).await;
    redis.nodes[primaries[2]].restart().await;
    redis.healed().await;
    assert!(take_all(&server, 0..100).await.iter().all(|gist| gist == "200 duplicate"));
    take_all(&server, sent..sent + 50).await;
    assert_eq!(world.told(&server).await.len(), sent + 50);
    world.audit(server).await;
}

/// A frozen node closes no socket, as a host that has lost power closes none.
#[tokio::test]
async fn a_cluster_primary_that_goes_silent_is_left_for_its_replica() {
    let mut world = World::on(Deployment::cluster(1).await).await;
    world.ends_unusable = true;
    let server = world.start(ADOPT).await;
    let redis = world.redis.as_ref().unwrap();
    servers::signal(&redis.nodes[0].child, "STOP");
    take_all(&server, 0..60).await;
    // An empty outbox would prove nothing yet, because its count leaves out the shards that were just down.
    eventually("all are told", async || (world.told(&server).await.len() >= 60).then_some(())).await;
    assert_eq!(world.told(&server).await.len(), 60);
}

#[tokio::test]
async fn an_instance_starts_on_a_cluster_that_serves_without_one_primary() {
    let mut world = World::on(Deployment::cluster(0).await).await;
    world.ends_unusable = true;
    let nodes = &mut world.redis.as_mut().unwrap().nodes;
    nodes.iter().for_each(|node| node.run::<()>("CONFIG SET cluster-require-full-coverage no"));
    let spare = nodes.iter().rposition(|node| node.try_run::<()>("GET settlehook:{0}:format").is_err());
    nodes[spare.unwrap()].kill();
    let server = world.start(ADOPT).await;
    eventually("a task of a living primary is taken", async || {
        let replies = join_all((0..20).map(|n| server.hook(done(n)))).await;
        replies.iter().any(|reply| reply.status == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn half_an_import_is_never_served_not_even_before_the_workers_have_looked() {
    let world = World::redis().await;
    world.configure(ADOPT);
    // The marker of an import: 16 zero bytes and `!`.
    world.node().run::<()>("SET settlehook:{0}:r:AAAAAAAAAAAAAAAAAAAAACE unfinished");
    let (code, output) = world.run(&["serve"]).await;
    assert!(code == 1 && output.contains("import into this store has not finished"), "{output}");

    let embedded =
        settlehook::Settlehook::open(settlehook::Config::load(world.config()).unwrap()).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, embedded.ingress_router()).into_future());
    let address = Address::new(url.clone(), url);
    let refused = address.hook(done(1)).await;
    assert_eq!(refused.gist(), "503 unavailable");
    assert!(!refused["detail"].as_str().unwrap().contains("import"), "the cause is no provider's business");
    world.node().run::<()>("DEL settlehook:{0}:r:AAAAAAAAAAAAAAAAAAAAACE");
    assert_eq!(address.hook(done(1)).await.gist(), "200 applied");
}

#[tokio::test]
async fn a_move_between_stores_keeps_events_ids_and_conflicts() {
    let mut world = World::embedded().await;
    let mut server = world.start(ADOPT).await;
    world.app.answer(401);
    take_all(&server, 0..30).await;
    let conflict = server
        .hook(with(event("E-2", "T-1", "failed"), json!({ "result": "x".repeat(9000) })))
        .await["conflictId"]
        .clone();
    let ids = async |server: &Instance| {
        server
            .admin("notifications?client=shop")
            .await
            .items()
            .iter()
            .map(|one| one["id"].clone())
            .collect::<Vec<_>>()
    };
    let pending = ids(&server).await;

    let (cluster, single) = (Deployment::cluster(0).await, Server::start("").await);
    for (n, store) in
        [format!("url = '{}'", cluster.url), format!("url = '{}'", single.url()), "path = 'again'".into()]
            .into_iter()
            .enumerate()
    {
        server.stop().await;
        let file = format!("export-{n}");
        assert_eq!(world.run(&["export", &file]).await.0, 0);
        assert_eq!(world.run(&["export", &file]).await.0, 1);
        world.store = store;
        world.configure(ADOPT);

        let text = std::fs::read_to_string(world.dir.path().join(&file)).unwrap();
        let second_line = text.lines().nth(1).unwrap();
        for spoilt in [
            &text[..text.len() - 1],
            &text[..text.len() / 2],
            &text.replace(&format!("{second_line}\n"), ""),
            &text.replacen("export 2", "export 3", 1),
            "",
        ] {
            std::fs::write(world.dir.path().join("spoilt"), spoilt).unwrap();
            let (code, output) = world.run(&["import", "spoilt"]).await;
            assert!(code == 1 && output.contains("nothing was imported"), "{output}");
        }
        assert_eq!(world.run(&["import", &file]).await.0, 0);
        assert!(world.run(&["import", &file]).await.1.contains("already holds data"));

        server = world.start_again().await;
        assert_eq!(server.hook(done(7)).await.gist(), "200 duplicate");
        assert_eq!(
            (ids(&server).await, &server.conflict("state_mismatch").await["id"]),
            (pending.clone(), &conflict)
        );
    }
    world.app.answer(204);
    assert_eq!(world.told(&server).await.len(), 30);
    world.audit(server).await;
}
