//! On PostgreSQL at its defaults: beside a hand-written endpoint, in a steady state, and beside an open transaction.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::figures::Figures;
use crate::load::{Kind, at_rate, flat_out, sink};
use crate::servers::{Postgres, Server, eventually};
use crate::subjects::{Subject, serve, verify};

const POOL: usize = 16;
const COUNT: usize = 30_000;

/// Checks the HMAC, and inserts the event with a prepared statement over a pool of connections.
pub async fn hand_written(port: u16, url: &str) {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Event<'a> {
        event_id: &'a str,
    }
    let mut idle = Vec::new();
    for _ in 0..POOL {
        let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client
            .batch_execute("CREATE TABLE IF NOT EXISTS events (id text PRIMARY KEY, body bytea)")
            .await
            .unwrap();
        let insert =
            client.prepare("INSERT INTO events VALUES ($1, $2) ON CONFLICT DO NOTHING").await.unwrap();
        idle.push((client, insert));
    }
    let pool = Arc::new((Semaphore::new(POOL), Mutex::new(idle)));
    let receive = async move |headers: HeaderMap, body: Bytes| {
        verify(&headers, &body)?;
        let event: Event = serde_json::from_slice(&body).unwrap();
        let _turn = pool.0.acquire().await;
        let (client, insert) = pool.1.lock().pop().unwrap();
        client.execute(&insert, &[&event.event_id, &&body[..]]).await.unwrap();
        pool.1.lock().push((client, insert));
        Ok::<_, StatusCode>("{}")
    };
    serve(port, axum::routing::post(receive)).await;
}

pub async fn rates(figures: &mut Figures) {
    let database = Postgres::start("").await;
    let subject = Subject::naive(Some(&database.url())).await;
    figures.add("PostgreSQL, hand-written endpoint", flat_out(subject.port, Kind::Settle, 0..COUNT).await);
    assert_eq!(database.run("SELECT count(*) FROM settlehook.events"), COUNT.to_string());
    drop((subject, database));

    let database = Postgres::start("").await;
    let subject = Subject::settlehook(Some(&database.url()), None, "").await;
    figures.add("PostgreSQL, acknowledged", flat_out(subject.port, Kind::Settle, 0..COUNT).await);
    assert_eq!(subject.pending().await, COUNT);
    drop((subject, database));

    let (database, redis) = (Postgres::start("").await, Server::start("").await);
    let baseline =
        std::env::var("BASELINE").expect("BASELINE has to name a settlehook binary; run scripts/bench");
    for (row, program, url) in [
        ("PostgreSQL, delivered", crate::subjects::TODAY, database.url()),
        ("Redis, delivered by the baseline", &baseline, redis.url()),
    ] {
        let (sink_port, mut arrived) = sink().await;
        let subject = Subject::build(program, Some(&url), Some(sink_port), "").await;
        let started = Instant::now();
        flat_out(subject.port, Kind::Settle, 0..COUNT).await;
        arrived.wait_for(|arrived| *arrived >= COUNT).await.unwrap();
        figures.add(row, COUNT as f64 / started.elapsed().as_secs_f64());
    }
    figures.add(
        "PostgreSQL, bytes of disk for a delivered task",
        mebibytes(&database) * 1_048_576.0 / COUNT as f64,
    );
}

fn mebibytes(database: &Postgres) -> f64 {
    let size = "SELECT sum(pg_total_relation_size(relid)) / 1048576 FROM pg_stat_user_tables";
    database.run(size).parse().unwrap()
}

/// Sends 300 callbacks a second for so many minutes, and notes the tables' size as it goes.
async fn run_for(figures: &mut Figures, name: &str, database: &Postgres, minutes: usize) -> Subject {
    const RATE: usize = 300;
    let (sink_port, mut arrived) = sink().await;
    let subject =
        Subject::settlehook(Some(&database.url()), Some(sink_port), "retention = '20s'\nremember = '40s'")
            .await;
    for minute in 1..=minutes {
        let numbers = (minute - 1) * 60 * RATE..minute * 60 * RATE;
        let p99 = at_rate(subject.port, Instant::now(), RATE as f64, numbers.clone()).await;
        arrived.wait_for(|arrived| *arrived >= numbers.end).await.unwrap();
        if minute == 1 || minute % 5 == 0 {
            figures.add(&format!("PostgreSQL, {name}, minute {minute}: p99, ms"), p99);
            figures.add(&format!("PostgreSQL, {name}, minute {minute}: MiB of tables"), mebibytes(database));
        }
    }
    subject
}

/// Tasks expire as fast as they come. In the end the instance is idle, and its statements are counted.
pub async fn steady(figures: &mut Figures) {
    let database = Postgres::start("").await;
    let _subject = run_for(figures, "steady", &database, 20).await;
    eventually("all has expired", async || {
        (database.run("SELECT count(*) FROM settlehook.records") == "0").then_some(())
    })
    .await;
    database.set("log_statement", "all").await;
    let statements = || database.log().matches("execute <unnamed>").count();
    let before = statements();
    tokio::time::sleep(Duration::from_secs(20)).await;
    figures.add("PostgreSQL, idle: statements a second", (statements() - before) as f64 / 20.0);
    let connections = database.run("SELECT count(*) FROM pg_stat_activity WHERE usename = 'settlehook'");
    figures.add("PostgreSQL, idle: connections", connections.parse().unwrap());
}

/// The application keeps a transaction open all the time, so that no deleted row can be removed.
pub async fn held(figures: &mut Figures) {
    let database = Postgres::start("").await;
    let mut psql = database.psql("shop").stdin(std::process::Stdio::piped()).spawn().unwrap();
    writeln!(psql.stdin.as_mut().unwrap(), "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current();")
        .unwrap();
    let subject = run_for(figures, "open transaction", &database, 10).await;
    let started = Instant::now();
    subject.pending().await;
    figures.add(
        "PostgreSQL, open transaction, at the end: the summary, ms",
        started.elapsed().as_secs_f64() * 1000.0,
    );
    psql.wait().unwrap();
}
