//! What guards safety has to hold when a clock, a record, a disk or a peer misbehaves.

use std::io::Write;

use futures_util::future::join_all;

use crate::deployments::take_all;
use crate::providers::stand_in::{StandIn, answer};
use crate::support::*;

on_both_stores!(
    an_erasure_wins_its_race_with_callbacks_that_are_stored_apart,
    an_erasure_reaches_a_batch_that_was_stored_whole
);

async fn erase(server: &Address, task_id: &str) -> Reply {
    server.ops(&format!("POST /admin/tasks/exports/{task_id}/erase"), json!({ "force": true })).await
}

async fn an_erasure_wins_its_race_with_callbacks_that_are_stored_apart(world: World) {
    let server = world.start("ignore = { '/test' = true }").await;
    let race = async |n: usize| {
        let id = format!("T-{n}");
        let holding =
            |event_id, more| with(with(event(event_id, &id, "odd"), json!({ "result": "hush" })), more);
        server.hook(holding("E-1", json!({}))).await;
        let (erased, ..) = tokio::join!(
            erase(&server, &id),
            server.hook(holding("E-2", json!({}))),
            server.hook(holding(&id, json!({ "test": true })))
        );
        assert_eq!(erased.status, 200);
        server.hook(holding("E-3", json!({}))).await;
    };
    join_all((0..40).map(race)).await;
    server.stop().await;
    assert!(!world.stores("hush").await);
}

async fn an_erasure_reaches_a_batch_that_was_stored_whole(world: World) {
    let server = world.start(&format!("{ADOPT}split = '/*'")).await;
    for round in 0..2 {
        let odd = (0..17).map(|n| event(&format!("E-{round}"), &format!("U-{n}"), "odd"));
        let batch: Value =
            odd.chain([with(event("E-1", "T-1", "succeeded"), json!({ "result": "hush" }))]).collect();
        assert_eq!(server.hook(batch).await.status, 200);
        if round == 0 {
            assert_eq!(erase(&server, "T-1").await.status, 200);
        }
    }
    server.stop().await;
    assert!(!world.stores("hush").await);
}

#[tokio::test]
async fn a_brief_jump_of_the_machines_clock_expires_nothing() {
    let world = World::embedded().await;
    world.configure("");
    let offset = world.dir.path().join("offset");
    std::fs::write(&offset, "+0").unwrap();
    let library = glob::glob("/usr/lib/*/faketime/libfaketimeMT.so.1").unwrap().flatten().next();
    let mut serve = world.command(&["serve"]);
    serve
        .env("LD_PRELOAD", library.expect("libfaketime is needed; run scripts/test"))
        .env("FAKETIME_TIMESTAMP_FILE", &offset);
    serve.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let server = world.spawn(serve);
    server.ready().await;
    server.settle("T-1").await;
    server.register("T-2", json!({})).await;

    std::fs::write(&offset, "+100d").unwrap();
    // Timers act in the order of their times, so this one's shows that they have run under the wrong clock.
    server.register("T-3", json!({ "deadline": "1s" })).await;
    server.conflict("deadline").await;
    assert_eq!(server.hook(event("E-9", "T-1", "failed")).await.gist(), "401 stale_timestamp");
    std::fs::write(&offset, "+0").unwrap();
    assert_eq!(server.hook(event("E-1", "T-1", "succeeded")).await.gist(), "200 duplicate");
    assert_eq!(server.task("T-2").await["state"], "pending");
}

#[tokio::test]
async fn deliveries_wait_while_the_pauses_cannot_be_read() {
    let world = World::redis().await;
    let server = world.start(ADOPT).await;
    server.ops("POST /admin/clients/shop/pause", Value::Null).await;
    let key: String = world.node().run::<Vec<String>>("KEYS *:r:*").remove(0);
    take_all(&server, 0..20).await;
    server.stop().await;
    world.node().run::<()>(&format!("APPEND {key} damage"));

    let server = world.start_again().await;
    take_all(&server, 20..40).await;
    assert!(server.admin("summary").await["pausesUnknown"].as_str().unwrap().contains("damaged"));
    assert_eq!(server.admin("summary").await["notifications"]["pending"], 40);
    assert_eq!(world.app.inbox().calls, 0);
    server.stop().await;
    assert_eq!(world.run(&["repair", "removed"]).await.0, 0);
    assert_eq!(world.told(&*world.start_again().await).await.len(), 40);
}

#[tokio::test]
async fn one_bad_page_of_the_embedded_file_costs_only_what_was_on_it() {
    let world = World::embedded().await;
    let mut server = world.start(ADOPT).await;
    take_all(&server, 0..300).await;
    server.drained().await;
    server.kill();
    let whole = std::fs::read(world.dir.path().join("data/settlehook.redb")).unwrap();
    let holding =
        |text: &[u8]| memchr::memmem::find_iter(&whole, text).map(|at| at / 4096 * 4096).collect::<Vec<_>>();
    let mut random = fastrand::Rng::with_seed(3);
    let used: Vec<_> = (4096..whole.len()).step_by(4096).filter(|at| whole[*at] != 0).collect();
    let mut damages =
        vec![(holding(br#""T-17""#), 0), (holding(br#""T-18""#), 2), (holding(br#""T-19""#), 2000)];
    damages.extend((0..5).map(|_| (vec![used[random.usize(..used.len())]], random.usize(..4096))));
    for (pages, offset) in damages {
        let copy = World::embedded().await;
        copy.configure(ADOPT);
        let mut bytes = whole.clone();
        pages.iter().for_each(|page| bytes[page + offset] = !whole[page + offset]);
        std::fs::create_dir(copy.dir.path().join("data")).unwrap();
        std::fs::write(copy.dir.path().join("data/settlehook.redb"), bytes).unwrap();
        assert!(copy.run(&["export"]).await.1.lines().count() > 280, "{pages:?} {offset}");
        let (code, output) = copy.run(&["repair", "removed"]).await;
        assert_eq!(code, 0, "{output}");
        let server = copy.start_again().await;
        assert!(server.admin("tasks?limit=500").await.items().len() > 280, "{output}");
        copy.audit(server).await;
    }
}

#[tokio::test]
async fn a_small_gzip_passes_another_sources_large_ones() {
    let world = World::embedded().await;
    let server = world.start(&format!("[sources.small]\nsecrets = ['{SECRET}']")).await;
    let send = async |source: &str, n: usize, padding: usize| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        write!(gzip, r#"{{"taskId":"T-{n}","status":"running","padding":[{}0]}}"#, "0,".repeat(padding))
            .unwrap();
        let body = gzip.finish().unwrap();
        server.post_hook(source, &sign(SECRET, now(), &body), body).await.status
    };
    let small = async {
        server.logged("callback").await;
        assert_eq!(send("small", 0, 0).await, 200);
    };
    tokio::join!(join_all((0..12).map(|n| send("exports", n, 500_000))), small);
    let sources = column(server.admin("callbacks").await.items(), "source");
    assert!(sources.iter().position(|source| source == "small").unwrap() < 9, "{sources:?}");
}

#[tokio::test]
async fn a_catch_up_whose_cursors_go_in_a_circle_fails_and_any_other_can_be_stopped() {
    let list = StandIn::start(|seen| {
        let page: u64 = seen.parameter("page").map_or(0, |page| page.parse().unwrap());
        answer(
            200,
            json!({ "events": [], "next": if seen.path == "/circle" { page % 3 + 1 } else { page + 1 } }),
        )
    })
    .await;
    for (path, flags, state) in [("circle", &[][..], "failed"), ("endless", &["--stop"], "stopped")] {
        let world = World::embedded().await;
        let keys = "items = '/events', time = '/at', next_cursor = '/next', cursor_query = 'page'";
        let server = world.start(&format!("catch_up = {{ url = '{}/{path}', {keys} }}", list.url)).await;
        if state == "stopped" {
            server.ops("POST /admin/sources/exports/catch-up", json!({})).await;
        }
        let (_, output) = world.run(&[&["catch-up", "exports", "--url", &server.api], flags].concat()).await;
        assert_eq!(server.admin("sources/exports/catch-up").await["state"], state, "{output}");
    }
}

#[tokio::test]
async fn a_query_that_is_asked_to_wait_holds_the_others_back() {
    let provider = StandIn::start(|_| answer(503, json!({})).with("retry-after", 120)).await;
    let world = World::embedded().await;
    let server =
        world.start(&format!("query = {{ url = '{}/{{taskId}}', interval = '10ms' }}", provider.url)).await;
    server.register("T-1", json!({})).await;
    let throttled = async || server.admin("summary").await["rateLimits"].get(0).cloned();
    assert_eq!(eventually("the queries wait", throttled).await["calls"], "queries");
}

#[tokio::test]
async fn wrong_tokens_are_counted_and_logged_once() {
    let world = World::embedded().await;
    let server = world.start("[operators.weak]\ntoken = 'abc'").await;
    join_all((0..50).map(|_| server.call("guess", "GET /admin/summary", Value::Null))).await;
    assert!(server.metrics().await.contains(r#"settlehook_wrong_tokens_total{place="admin"} 50"#));
    server.logged("wrong token").await;
    assert_eq!(server.log().matches("wrong token").count(), 1);
    assert!(world.run(&["check"]).await.1.contains("the token of `weak` is short"));
}

#[tokio::test]
async fn a_start_without_trusted_certificates_says_so() {
    let world = World::embedded().await;
    world.configure("");
    let output = world
        .command(&["check"])
        .env("SSL_CERT_FILE", "missing.pem")
        .env_remove("SSL_CERT_DIR")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("SSL_CERT_FILE names none"));
}

#[tokio::test]
async fn a_redis_with_a_self_signed_authority_can_be_trusted_or_left_unchecked() {
    let (mut world, port) = (World::embedded().await, servers::free_port());
    let mut params = rcgen::CertificateParams::new(["elsewhere.example".to_owned()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let (key, folder) = (rcgen::KeyPair::generate().unwrap(), world.dir.path().to_owned());
    std::fs::write(folder.join("own.pem"), params.self_signed(&key).unwrap().pem()).unwrap();
    std::fs::write(
        folder.join("other.pem"),
        params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem(),
    )
    .unwrap();
    std::fs::write(folder.join("key.pem"), key.serialize_pem()).unwrap();
    let (certificate, key) = (folder.join("own.pem"), folder.join("key.pem"));
    let _redis = Server::start(&format!(
        "tls-port {port}\ntls-cert-file {certificate:?}\ntls-key-file {key:?}\ntls-auth-clients no"
    ))
    .await;
    for (ending, code, warns) in [
        ("'\nca_file = 'own.pem'", 0, false),
        ("'\nca_file = 'other.pem'", 3, false),
        ("/#insecure'", 0, true),
    ] {
        world.store = format!("url = 'rediss://127.0.0.1:{port}{ending}");
        world.configure("");
        let (found, output) = world.run(&["check"]).await;
        assert_eq!((found, output.contains("#insecure")), (code, warns), "{output}");
    }
}

#[tokio::test]
async fn the_workers_cannot_be_run_twice() {
    let world = World::redis().await;
    world.configure("");
    let instance =
        settlehook::Settlehook::open(settlehook::Config::load(world.config()).unwrap()).await.unwrap();
    let run = || instance.run_workers(std::future::pending());
    let ended = tokio::select! { ended = run() => ended, ended = run() => ended };
    assert!(ended.unwrap_err().to_string().contains("running already"));
}
