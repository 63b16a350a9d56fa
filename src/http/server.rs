//! The accept loop, with the limits on connections that `axum::serve` lacks.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::http::header::{CONNECTION, HeaderValue};
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use axum::response::Response;
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_service::Service;

use super::ingress;
use super::state::HttpState;
use crate::domain::{Named, named};
use crate::telemetry::{Limit, Metrics};

/// Each port has this many. When all are in use, those that have been idle longest are closed.
pub const MAX_CONNECTIONS: usize = 4096;
const EVICTED_AT_ONCE: usize = 64;
/// A verified callback is answered sooner than this, so one that takes longer is still sending its body.
const SLOW_CALLBACK: Duration = Duration::from_secs(3);
/// This also ends an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// This ends a connection whose peer has stopped reading.
const WRITE_STALL: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(2);
const DRAIN: Duration = Duration::from_secs(5);

named! {
    pub enum Port {
        Ingress = "ingress",
        Api = "api",
        /// Both of them.
        Shared = "shared",
    }
}

pub struct Server {
    pub port: Port,
    pub router: Router,
    /// With this, callbacks go straight to their handler. The router allocates a dozen times for each request.
    pub ingress: Option<HttpState>,
    pub metrics: Arc<Metrics>,
    /// While this is set, each answer closes its connection, so that the caller's next one can go elsewhere.
    pub is_leaving: Arc<AtomicBool>,
}

struct Connection {
    activity: Mutex<Activity>,
    evicted: Notify,
}

/// These sort in the order in which connections are evicted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    IdleSince(Instant),
    BusySince(Instant),
    /// It serves a request of the API, which may wait for long. Without a token, that is refused at once.
    MayWait,
}

type Connections = Mutex<BTreeMap<u64, Arc<Connection>>>;

impl Server {
    /// Serves until `shutdown`, and then lets the requests under way finish.
    pub async fn run(self, listener: impl Borrow<TcpListener>, shutdown: CancellationToken) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let connections = Arc::new(Connections::default());
        let tasks = TaskTracker::new();
        let server = Arc::new(self);
        for number in 0.. {
            let accept = async {
                let (stream, _) = listener.borrow().accept().await?;
                Ok::<_, std::io::Error>((stream, server.make_room(&room, &connections).await))
            };
            match shutdown.run_until_cancelled(accept).await {
                None => break,
                Some(Ok((stream, permit))) => {
                    let connection = Arc::new(Connection {
                        activity: Activity::IdleSince(Instant::now()).into(),
                        evicted: Notify::new(),
                    });
                    connections.lock().insert(number, connection.clone());
                    // It gets a token of its own, so that polling it takes no lock that other connections want.
                    let (server, connections, shutdown) =
                        (server.clone(), connections.clone(), shutdown.child_token());
                    tasks.spawn(async move {
                        tokio::select! {
                            biased;
                            () = server.serve_connection(stream, &connection, shutdown) => {}
                            () = connection.evicted.notified() => {}
                        }
                        connections.lock().remove(&number);
                        drop(permit);
                    });
                }
                Some(Err(error)) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(listener);
        tasks.close();
        _ = timeout(DRAIN, tasks.wait()).await;
    }

    async fn make_room(&self, room: &Arc<Semaphore>, connections: &Connections) -> OwnedSemaphorePermit {
        loop {
            if room.available_permits() == 0 {
                self.metrics.limit_reached(Limit::Connections, self.port.name());
                self.evict(connections);
            }
            if let Ok(Ok(permit)) = timeout(Duration::from_millis(100), room.clone().acquire_owned()).await {
                return permit;
            }
        }
    }

    fn evict(&self, connections: &Connections) {
        let mut candidates: Vec<_> =
            connections.lock().values().map(|one| (*one.activity.lock(), one.clone())).collect();
        candidates.retain(|(activity, _)| match activity {
            Activity::IdleSince(_) => true,
            Activity::BusySince(since) => since.elapsed() > SLOW_CALLBACK,
            Activity::MayWait => false,
        });
        candidates.sort_unstable_by_key(|(activity, _)| *activity);
        candidates.iter().take(EVICTED_AT_ONCE).for_each(|(_, connection)| connection.evicted.notify_one());
    }

    async fn answer(&self, request: Request<Incoming>, connection: &Connection) -> Response {
        if head_size(&request) > MAX_HEAD_BYTES {
            return StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE.into_response();
        }
        let is_api = || ["/v1/", "/admin/"].iter().any(|start| request.uri().path().starts_with(start));
        let may_wait = self.port == Port::Api || (self.port == Port::Shared && is_api());
        *connection.activity.lock() =
            if may_wait { Activity::MayWait } else { Activity::BusySince(Instant::now()) };
        let mut response = match self.ingress.as_ref().filter(|_| ingress::is_hook(request.uri().path())) {
            Some(state) => ingress::answer(state, request.map(Body::new)).await,
            None => self.router.clone().call(request).await.into_response(),
        };
        if self.is_leaving.load(Ordering::Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        *connection.activity.lock() = Activity::IdleSince(Instant::now());
        response
    }

    async fn serve_connection(
        &self,
        mut stream: TcpStream,
        connection: &Connection,
        shutdown: CancellationToken,
    ) {
        _ = stream.set_nodelay(true);
        let service = service_fn(|request| self.answer(request, connection).map(Ok::<_, Infallible>));
        {
            let mut writer = TimeoutWriter::new(&mut stream);
            writer.set_timeout(Some(WRITE_STALL));
            let mut http = http1::Builder::new();
            // A provider that closes its side has sent all there is, and its callback is seen through.
            // A caller of the API that does so has gone, so its `?wait=` gives up the connection.
            http.timer(TokioTimer::new())
                .header_read_timeout(HEADER_TIMEOUT)
                .max_buf_size(MAX_HEAD_BYTES)
                .half_close(self.port != Port::Api);
            let mut serving = std::pin::pin!(http.serve_connection(TokioIo::new(Box::pin(writer)), service));
            if shutdown.run_until_cancelled(serving.as_mut()).await.is_none() {
                serving.as_mut().graceful_shutdown();
                _ = serving.await;
            }
        }
        // Closing with unread input resets the connection, and the sender would never see its refusal.
        _ = stream.shutdown().await;
        _ = shutdown
            .run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())))
            .await;
    }
}

/// hyper's own limit is on its buffer, which one read can overshoot.
fn head_size<B>(request: &Request<B>) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    target
        + request
            .headers()
            .iter()
            .map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len())
            .sum::<usize>()
}
