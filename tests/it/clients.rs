//! The client libraries: their own test suites, and their pull loops, on real databases and a real server.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::*;

const CONFIG: &str = "[sources.exports.submit]\nurl = 'PROVIDER/exports'
    [encryption]\nkeys = 'MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY='
    [templates.merchant]\nsecrets = { value = 'secret' }";

async fn suite_passes(program: &str, arguments: &str) {
    let (world, postgres) = (World::embedded().await, Postgres::start("fsync = off").await);
    world.configure(CONFIG);
    world.edit_config("[clients.other]", "[clients.other]\nmanages = 'merchant'");
    let server = world.start_again().await;
    let mut suite = Command::new(program);
    suite.args(arguments.split(' ')).current_dir(format!("{ROOT}/clients"));
    suite.env("DATABASE_URL", AppDatabase::url_in(&postgres)).env("SETTLEHOOK_URL", &server.api);
    let output = suite.output().await.expect("run scripts/test");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[tokio::test]
async fn the_python_suite_passes() {
    suite_passes(PYTHON, "-m pytest -q --tb=short -p no:cacheprovider python/tests").await;
}

#[tokio::test]
async fn the_typescript_suite_passes() {
    suite_passes("node", "--test --test-reporter=spec typescript/dist/test/inbox.test.js").await;
}

async fn the_loop_outlives_trouble(language: Language) {
    let (world, mut postgres) = (World::embedded().await, Postgres::start("").await);
    let database = AppDatabase::create(&world, Some(&postgres)).await;
    world.configure(
        "unknown_task = 'adopt'\nclient = 'other'
        [clients.other.pull]\nlease = '2s'\nretry = { attempts = 3, base = '10ms', cap = '10ms' }",
    );
    world.edit_config("api = '127.0.0.1:0'", &format!("api = '127.0.0.1:{}'", servers::free_port()));
    let mut server = world.start_again().await;
    let settle = async |server: &Address, task_id, result: Value| {
        server.hook(with(event("E-1", task_id, "succeeded"), json!({ "result": result }))).await;
    };
    let mut worker =
        database.worker(language, &server.api, "other-token").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(worker.stdout.take().unwrap()).lines();
    let gate = world.dir.path().join("gate");

    // A notification that always raises holds up no other, and operators see why.
    settle(&server, "raises", json!("raise")).await;
    settle(&server, "plain", Value::Null).await;
    let dead = server.listed("notifications?state=dead", 1).await;
    assert!(dead[0].to_string().contains("out of stock"), "{dead:?}");

    // A rival that waits for longer than two leases gets nothing.
    std::fs::write(&gate, "").unwrap();
    settle(&server, "slow", json!(gate)).await;
    assert_eq!(lines.next_line().await.unwrap().as_deref(), Some("waiting"));
    let rival = server.call("other-token", "POST /v1/notifications/receive", json!({ "wait": "5s" })).await;
    assert!(rival.items().is_empty(), "{rival:?}");

    // The database goes away under the handler, for longer than the attempts would last.
    postgres.kill();
    std::fs::remove_file(&gate).unwrap();
    let rival = server.call("other-token", "POST /v1/notifications/receive", json!({ "wait": "2s" })).await;
    assert!(rival.items().is_empty(), "{rival:?}");
    postgres.restart().await;
    server.drained().await;
    assert_eq!(lines.next_line().await.unwrap().as_deref(), Some("waiting"));

    server.kill();
    let server = world.start_again().await;
    std::fs::write(&gate, "").unwrap();
    settle(&server, "last", json!(gate)).await;
    assert_eq!(lines.next_line().await.unwrap().as_deref(), Some("waiting"));
    // The signal comes while the handler runs, which still commits and is acknowledged.
    let stopping = stop_cleanly(worker);
    std::fs::remove_file(&gate).unwrap();
    stopping.await;
    assert_eq!(server.admin("notifications?state=delivered&client=other").await.items().len(), 3);
    assert_eq!(json!(database.balances().await), json!({ "plain": 1, "slow": 1, "last": 1 }));
}

#[tokio::test]
async fn the_python_loop_outlives_trouble() {
    the_loop_outlives_trouble(Language::Python).await;
}

#[tokio::test]
async fn the_typescript_loop_outlives_trouble() {
    the_loop_outlives_trouble(Language::TypeScript).await;
}
