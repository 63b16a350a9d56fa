//! Exports of a running store, and moves between the three stores.

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::faults::until_taken;
use crate::support::*;

/// Each task has a large result, which lies in a record of its own and must be exported with the task.
fn done(n: usize) -> Value {
    with(event("E-1", &format!("T-{n}"), "succeeded"), json!({ "result": random_text(n as u64, 20_000) }))
}

#[tokio::test]
async fn a_store_moves_under_load_from_embedded_to_postgres_to_redis() {
    let worlds = [World::embedded().await, World::postgres("").await, World::redis().await];
    let file = |step: usize| worlds[0].dir.path().join(format!("export-{step}")).display().to_string();
    for (step, world) in worlds.iter().enumerate() {
        world.configure(ADOPT);
        if step > 0 {
            assert_eq!(world.run(&["import", &file(step - 1)]).await.0, 0);
            assert_eq!(world.run(&["check", "--deep"]).await.0, 0);
        }
        let server = world.start_again().await;
        let answers =
            join_all((0..20 * (step + 1)).map(async |n| until_taken(&server, &done(n)).await)).await;
        assert!(answers[..20 * step].iter().all(|answer| answer == "200 duplicate"));

        let load = async {
            for n in 1000.. {
                server.hook(done(n)).await;
            }
        };
        let arguments = ["export", "--live", "--url", &server.api, &file(step)];
        let (code, output) =
            tokio::select! { ended = world.run(&arguments) => ended, () = load => unreachable!() };
        if world.redis.is_some() {
            assert!(code == 1 && output.contains("409 not_supported"), "{output}");
            assert!(!std::path::Path::new(&file(step)).exists());
        } else {
            assert_eq!(code, 0, "{output}");
            server.logged("export finished").await;
        }
        assert_eq!(
            server.call("viewer-token", "GET /admin/export", Value::Null).await.gist(),
            "403 forbidden"
        );
    }
}

#[tokio::test]
async fn an_export_ends_when_its_reader_stalls() {
    let world = World::postgres("").await;
    let server = world.start(ADOPT).await;
    for n in 0..12 {
        until_taken(&server, &with(done(n), json!({ "result": random_text(n as u64, 2_000_000) }))).await;
    }
    let mut reader = tokio::net::TcpStream::connect(server.api.trim_start_matches("http://")).await.unwrap();
    reader
        .write_all(b"GET /admin/export HTTP/1.1\r\nhost: x\r\nauthorization: Bearer ops-token\r\n\r\n")
        .await
        .unwrap();
    reader.read_exact(&mut [0; 12]).await.unwrap();
    assert_eq!(server.admin("export").await.gist(), "503 unavailable");

    server.logged("export ended early").await;
    world
        .database()
        .shows("SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction'", "0")
        .await;
    assert!(server.admin("export").await.text.lines().last().unwrap().starts_with("end "));
}
