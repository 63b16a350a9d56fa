//! One port for everything, and leaving a load balancer.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;

use super::{edit, serve_with};
use crate::support::*;

#[tokio::test]
async fn on_one_port_only_the_hooks_and_the_health_routes_need_no_token() {
    let world = World::embedded().await;
    world.configure("");
    edit(&world, "'127.0.0.1:0'", "{ env = 'PORT' }");
    let server = serve_with(&world, &[("PORT", &format!("127.0.0.1:{}", servers::free_port()))]).await;
    assert_eq!(server.api, server.ingress);
    server.settle("T-1").await;
    server.logged("short enough to be guessed").await;

    let document = server.call("viewer-token", "GET /openapi.json", Value::Null).await;
    let mut lines = vec!["GET /openapi.json".to_owned()];
    for (path, methods) in document["paths"].as_object().unwrap() {
        lines.extend(
            methods
                .as_object()
                .unwrap()
                .keys()
                .map(|method| format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""))),
        );
    }
    lines.retain(|line| !["/hooks", "/healthz", "/readyz"].iter().any(|open| line.contains(open)));
    assert!(lines.len() > 30);
    for line in &lines {
        assert_eq!(server.call("", line, Value::Null).await.gist(), "401 unauthorized", "{line}");
    }
    assert_eq!(server.shop("GET /metrics", Value::Null).await.status, 401);
    assert_eq!(server.ops("GET /metrics", Value::Null).await.status, 200);

    let routes = include_str!("../../../src/http/console/mod.rs").split(".route(\"").skip(1);
    let pages = routes.map(|rest| rest.split('"').next().unwrap());
    for page in pages.filter(|page| !["sign-in", ".css", "{*rest}"].iter().any(|end| page.ends_with(end))) {
        for method in ["GET", "POST"] {
            let reply =
                server.call("", &format!("{method} {}", page.replace(['{', '}'], "")), Value::Null).await;
            let is_wrong_method = reply.status == 405 && reply.text.contains("cannot be used in that way");
            let asks_to_sign_in =
                method == "POST" && reply.status == 401 && reply.text.contains("name=\"token\"");
            assert!(
                (reply.status == 303 && reply.text.is_empty()) || asks_to_sign_in || is_wrong_method,
                "{page}: {reply:?}"
            );
        }
    }
}

/// The balancer here sends to an instance until a check of its `/readyz` fails.
#[tokio::test]
async fn a_rolling_restart_under_load_refuses_no_connection() {
    let world = World::redis().await;
    world.configure(ADOPT);
    edit(&world, "server = {", "server = { drain_delay = '2s',");
    let mut instances = vec![world.start_again().await, world.start_again().await];
    let pool = std::sync::Mutex::new(instances.iter().map(|one| one.address.clone()).collect::<Vec<_>>());
    let (sent, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let load = async || {
        while !is_done.load(SeqCst) {
            let n = sent.fetch_add(1, SeqCst);
            let target = pool.lock().map(|pool| pool[n % pool.len()].clone()).unwrap();
            assert_eq!(target.hook(event("E-1", &format!("T-{n}"), "succeeded")).await.gist(), "200 applied");
        }
    };
    let restart = async {
        for _ in 0..2 {
            let mut old = instances.remove(0);
            old.signal("TERM");
            eventually("it is unready", async || {
                (old.call("", "GET /readyz", Value::Null).await.status == 503).then_some(())
            })
            .await;
            let late = old.hook(event("E-1", &format!("T-{}", sent.fetch_add(1, SeqCst)), "succeeded")).await;
            assert_eq!((late.status, &late.headers["connection"]), (200, &"close".parse().unwrap()));
            pool.lock().unwrap().remove(0);
            assert_eq!(old.exit_code().await, Some(0));
            let new = world.start_again().await;
            pool.lock().unwrap().push(new.address.clone());
            instances.push(new);
        }
        is_done.store(true, SeqCst);
    };
    tokio::join!(restart, join_all([load(), load()]));
    assert_eq!(world.told(&instances[0]).await.len(), sent.into_inner());
}

#[tokio::test]
async fn a_second_signal_ends_the_delay() {
    let world = World::embedded().await;
    world.configure("");
    edit(&world, "server = {", "server = { drain_delay = '1h',");
    let server = world.start_again().await;
    server.signal("TERM");
    server.logged("draining").await;
    server.stop().await;
}
