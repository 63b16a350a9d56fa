//! Counts the allocations of a pushed callback, on real sockets and a real Redis.
//!
//! One allocation costs too little to show in a timing, so without this count they would add up unseen.
//! The instance has this thread to itself, and only this thread's allocations are counted.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::http::StatusCode;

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
const WARM_UP_ROUNDS: usize = 10;
const COUNTED_ROUNDS: usize = 40;

/// The provider and the application, on a thread of their own.
struct Peers {
    runtime: Runtime,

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

        Self { runtime, redis, pushed, application_port }
    }

    /// Waits until `total` notifications have been pushed, and each is stored as delivered.
    async fn wait_for(&self, total: usize) {
        let (redis, pushed) = (self.redis.clone(), self.pushed.clone());
        let drained = self.runtime.spawn_blocking(move || {
            let is_drained = async || {
                (pushed.load(Relaxed) >= total && redis.run::<u64>("ZCARD settlehook:{0}:i:pending") == 0)
                    .then_some(())
            };
            tokio::runtime::Handle::current().block_on(eventually("all is delivered", is_drained));
        });
        drained.await.unwrap();
        assert_eq!(self.pushed.load(Relaxed), total);
    }
}

/// The 1 kB callback of the benchmark.
fn callback(task: usize) -> String {
    let token: String = std::iter::repeat_with(fastrand::alphanumeric).take(832).collect();
    let result = format!(r#"{{"rows":{task},"format":"csv","url":"https://files.example/?token={token}"}}"#);
    let body = format!(
        r#"{{"eventId":"event-{task:012}","taskId":"task-{task:012}","status":"succeeded","result":{result}}}"#
    );
    let at = (crate::store::system_time().millis() / 1000).to_string();
    let mac = SigningKey::new("secret", KeyForm::Text).unwrap().mac(Algorithm::Sha256, &[&at, ".", &body]);
    let (signature, length) = (hex::encode(mac), body.len());
    format!(
        "POST /hooks/exports HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\n\
         x-signature: t={at},v1={signature}\r\ncontent-length: {length}\r\n\r\n{body}"
    )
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

    // The instance stands still while a round is sent. Otherwise a busy machine would make its groups smaller, and
    // each callback's share of a commit larger.
    let mut connections = [(); CONNECTIONS].map(|()| TcpStream::connect(("127.0.0.1", port)).unwrap());
    let play = |round: usize| {
        for (connection, task) in connections.iter_mut().zip(round * CONNECTIONS..) {
            connection.write_all(callback(task).as_bytes()).unwrap();
        }
        let counted =
            allocation_counter::measure(|| runtime.block_on(peers.wait_for((round + 1) * CONNECTIONS)));
        for connection in &mut connections {
            let mut answer = [0; 1024];
            assert!(connection.read(&mut answer).unwrap() > 0 && answer.starts_with(b"HTTP/1.1 200"));
        }
        counted.count_total
    };
    let counts: Vec<_> = (0..WARM_UP_ROUNDS + COUNTED_ROUNDS).map(play).collect();
    let each = counts[WARM_UP_ROUNDS..].iter().sum::<u64>() / (COUNTED_ROUNDS * CONNECTIONS) as u64;
    println!("{each} allocations for each pushed callback");
    assert!((1..=MOST_PER_CALLBACK).contains(&each), "{each} allocations for each pushed callback");
}
