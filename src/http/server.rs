//! The accept loop, with the limits on connections that `axum::serve` lacks.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// For each port. Further ones wait in the kernel's backlog.
pub const MAX_CONNECTIONS: usize = 4096;
/// Also ends an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Ends a connection whose peer has stopped reading.
const WRITE_STALL: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(2);
const DRAIN: Duration = Duration::from_secs(5);

/// What it means when a peer closes its side before the answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EarlyClose {
    /// It has sent all there is, and the request is seen through.
    Finished,
    /// It has gone, so a `?wait=` gives up its connection.
    Gone,
}

/// Serves until `shutdown`, and then lets the requests under way finish.
pub async fn serve(listener: TcpListener, router: Router, early: EarlyClose, shutdown: CancellationToken) {
    let (room, connections) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), TaskTracker::new());
    let accept = async || (room.clone().acquire_owned().await, listener.accept().await);
    while let Some((seat, accepted)) = shutdown.run_until_cancelled(accept()).await {
        match accepted {
            Ok((stream, _)) => {
                // Its own token, so that polling it takes no lock that other connections want.
                let conversation = converse(stream, router.clone(), early, shutdown.child_token());
                connections.spawn(async move { (conversation.await, seat) });
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    _ = timeout(DRAIN, connections.wait()).await;
}

async fn converse(mut stream: TcpStream, router: Router, early: EarlyClose, shutdown: CancellationToken) {
    _ = stream.set_nodelay(true);
    {
        let mut writer = TimeoutWriter::new(&mut stream);
        writer.set_timeout(Some(WRITE_STALL));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .half_close(early == EarlyClose::Finished);
        let connection =
            http.serve_connection(TokioIo::new(Box::pin(writer)), TowerToHyperService::new(router));
        let mut connection = std::pin::pin!(connection);
        if shutdown.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
    // Closing with unread input resets the connection, and the sender would never see its refusal.
    _ = stream.shutdown().await;
    _ = shutdown
        .run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())))
        .await;
}
