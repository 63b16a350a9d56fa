//! Ten thousand sources that were made from a Stripe template, beside ten.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::figures::{Figures, median};
use crate::load::{CONNECTIONS, Connection, SECRET, as_client, signed};
use crate::servers::{Server, free_port};
use crate::subjects::{Subject, cpu_seconds};

const CALLBACKS: usize = 30_000;

async fn put(connection: &mut Connection, n: usize) {
    let values = format!(r#"{{"values":{{"secret":"{SECRET}","authorization":"Bearer sk_{n}"}}}}"#);
    connection.exchange(&as_client("PUT", format_args!("/v1/sources/merchant.{n}"), &values), b"201").await;
}

fn callback(n: usize, sources: usize) -> String {
    let object = format!(r#"{{"id":"pi_{n}","status":"succeeded","description":"{}"}}"#, "x".repeat(850));
    signed(&format!(r#"{{"id":"evt_{n}","type":"payment_intent.succeeded","data":{{"object":{object}}}}}"#))
        .replacen("exports", &format!("merchant.{}", n % sources), 1)
        .replacen("x-signature", "stripe-signature", 1)
}

/// Gives the requests a second.
async fn spread(port: u16, count: usize, send: impl AsyncFn(&mut Connection, usize)) -> f64 {
    let started = Instant::now();
    let one = async |first| {
        let mut connection = Connection::open(port).await;
        for n in (first..count).step_by(CONNECTIONS) {
            send(&mut connection, n).await;
        }
    };
    join_all((0..CONNECTIONS).map(one)).await;
    count as f64 / started.elapsed().as_secs_f64()
}

pub async fn measure(figures: &mut Figures) {
    for count in [10, 10_000] {
        let redis = Server::start("").await;
        let config = format!(
            "server = {{ ingress = '127.0.0.1:PORT', api = '127.0.0.1:API' }}\nstore.url = '{}'\noperators.ops.token = 'ops'
            encryption.keys = 'MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY='
            clients.shop = {{ token = 'shop', sources = 'merchant.*', manages = 'merchant' }}
            [templates.merchant]\npreset = 'stripe'\nsecrets = {{ value = 'secret' }}\nunknown_task = 'adopt'\nclient = 'shop'
            query = {{ base_url = 'http://127.0.0.1:{}', headers.Authorization = {{ value = 'authorization' }} }}",
            redis.url(),
            free_port()
        );
        let mut add = |row: &str, value| figures.add(&format!("{count} sources: {row}"), value);
        let subject = Subject::serve(crate::subjects::TODAY, &config).await;
        spread(subject.api, count, put).await;
        drop(subject);

        let started = Instant::now();
        let subject = Subject::serve(crate::subjects::TODAY, &config).await;
        Connection::open(subject.port).await.exchange(&callback(usize::MAX, count), b"200").await;
        add("start, until a callback is taken, ms", started.elapsed().as_secs_f64() * 1000.0);

        let commands =
            || redis.run::<redis::InfoDict>("INFO stats").get::<f64>("total_commands_processed").unwrap();
        let before = (cpu_seconds(&subject.child), commands());
        tokio::time::sleep(Duration::from_secs(10)).await;
        add("idle, % of a core", (cpu_seconds(&subject.child) - before.0) * 10.0);
        add("idle, store commands a second", (commands() - before.1) / 10.0);
        add("idle, MiB", subject.peak_mib());

        for (round, (row, sources)) in
            [("first callbacks", count), ("callbacks, spread", count), ("callbacks to one", 1)]
                .into_iter()
                .enumerate()
        {
            let send = async |connection: &mut Connection, n| {
                connection.exchange(&callback(round * CALLBACKS + n, sources), b"200").await
            };
            add(row, spread(subject.port, CALLBACKS, send).await);
        }
        add("all in use, MiB", subject.peak_mib());

        let (mut connection, mut took) = (Connection::open(subject.api).await, Vec::new());
        for n in count..count + 51 {
            let started = Instant::now();
            put(&mut connection, n).await;
            took.push(started.elapsed().as_secs_f64() * 1000.0);
        }
        add("one PUT, ms", median(took));
    }
}
