//! Counts the allocations of a pushed callback, on real sockets and a real Redis.
//!
//! One allocation costs too little to show in a timing, so without this count they would add up unseen.
//! The instance has this thread to itself, and only this thread's allocations are counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::http::StatusCode;
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use crate::http::server::Port;
use crate::provider::signature::{Algorithm, KeyForm, SigningKey};
use crate::servers::{Server, eventually};
use crate::{Config, Settlehook};

const MOST_PER_CALLBACK: u64 = 120;
const CONNECTIONS: usize = 64;
/// The first callbacks open the connections and fill the buffers, and are not counted.
const WARM_UP: usize = 10 * CONNECTIONS;
const COUNTED: usize = 40 * CONNECTIONS;

/// The provider and the application, on a thread of their own.
struct Peers {
    runtime: Runtime,
    http: reqwest::Client,
    redis: Arc<Server>,
    pushed: Arc<AtomicUsize>,
    application_port: u16,
}

impl Peers {
    fn start() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let pushed = Arc::<AtomicUsize>::default();
        let counter = pushed.clone();
        let take = async move |_: bytes::Bytes| {
            counter.fetch_add(1, Relaxed);
            StatusCode::NO_CONTENT
        };
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let application_port = listener.local_addr().unwrap().port();
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
        let redis = runtime.block_on(Server::start("")).into();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        Self { runtime, http, redis, pushed, application_port }
    }

    /// Settles each of these tasks, and waits until its notification is stored as delivered.
    async fn settle(&self, port: u16, tasks: std::ops::Range<usize>) {
        let senders = (0..CONNECTIONS).map(|first| {
            let (http, own_tasks) = (self.http.clone(), tasks.clone().skip(first).step_by(CONNECTIONS));
            self.runtime.spawn(async move {
                for task in own_tasks {
                    assert_eq!(callback(&http, port, task).send().await.unwrap().status(), 200);
                }
            })
        });
        join_all(senders).await.into_iter().for_each(Result::unwrap);
        let redis = self.redis.clone();
        let drained = self.runtime.spawn_blocking(move || {
            let is_drained = async || (redis.run::<u64>("ZCARD settlehook:{0}:i:pending") == 0).then_some(());
            tokio::runtime::Handle::current().block_on(eventually("all is delivered", is_drained));
        });
        drained.await.unwrap();
        assert_eq!(self.pushed.load(Relaxed), tasks.end);
    }
}

/// The 1 kB callback of the benchmark.
fn callback(http: &reqwest::Client, port: u16, task: usize) -> reqwest::RequestBuilder {
    let token: String = std::iter::repeat_with(fastrand::alphanumeric).take(832).collect();
    let result = format!(r#"{{"rows":{task},"format":"csv","url":"https://files.example/?token={token}"}}"#);
    let body = format!(
        r#"{{"eventId":"event-{task:012}","taskId":"task-{task:012}","status":"succeeded","result":{result}}}"#
    );
    let at = (crate::store::system_time().millis() / 1000).to_string();
    let mac = SigningKey::new("secret", KeyForm::Text).unwrap().mac(Algorithm::Sha256, &[&at, ".", &body]);
    http.post(format!("http://127.0.0.1:{port}/hooks/exports"))
        .header("content-type", "application/json")
        .header("x-signature", format!("t={at},v1={}", hex::encode(mac)))
        .body(body)
}

#[test]
fn a_callback_pushed_from_redis_allocates_little() {
    let peers = Peers::start();
    let config = format!(
        "store.url = '{}'
        [clients.shop]\ntoken = 'shop'\nsources = ['exports']
        notify = {{ url = 'http://127.0.0.1:{}/', secret = 'whsec_c2VjcmV0' }}
        [sources.exports]\nsecrets = ['secret']\nclient = 'shop'\nunknown_task = 'adopt'",
        peers.redis.url(),
        peers.application_port
    );
    let logs = tracing_subscriber::fmt().with_writer(std::io::sink).finish();
    let _logs = tracing::subscriber::set_default(logs);
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let instance = runtime.block_on(Settlehook::open(Config::parse(&config, ".").unwrap())).unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(
        async move { instance.serve(vec![(Port::Ingress, listener)], CancellationToken::new()).await },
    );

    runtime.block_on(peers.settle(port, 0..WARM_UP));
    let counted =
        allocation_counter::measure(|| runtime.block_on(peers.settle(port, WARM_UP..WARM_UP + COUNTED)));
    let each = counted.count_total / COUNTED as u64;
    println!("{each} allocations for each pushed callback");
    assert!((1..=MOST_PER_CALLBACK).contains(&each), "{each} allocations for each pushed callback");
}
