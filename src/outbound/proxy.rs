//! Connects to a host directly, or through an HTTP proxy.
//!
//! HTTPS goes through a `CONNECT` tunnel, which is set up before any of the request is written. So a proxy that
//! refuses, or cannot reach the host, is a failure to connect, and the request was certainly not sent.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper::http::uri::Scheme;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower_service::Service;

/// The proxies' URLs, which may hold credentials, by the scheme of the call. The default is none.
#[derive(Clone, Default, PartialEq)]
pub struct Proxy {
    pub http: Option<String>,
    pub https: Option<String>,
    /// The domains, addresses and networks that are called directly.
    pub exceptions: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Connector {
    tcp: HttpConnector,
    matcher: Arc<Matcher>,
}

pub(super) struct Stream {
    tcp: TokioIo<TcpStream>,
    /// Whether the peer is a proxy that reads the request, and so needs its full URL.
    is_forwarded: bool,
}

impl Connector {
    pub fn new(tcp: HttpConnector, Proxy { http, https, exceptions }: Proxy) -> Self {
        // The matcher takes `*` for every name, but not for an address.
        let (http, https) =
            if exceptions.iter().any(|entry| entry == "*") { (None, None) } else { (http, https) };
        let matcher = Matcher::builder().http(http.unwrap_or_default()).https(https.unwrap_or_default());
        Self { tcp, matcher: matcher.no(exceptions.join(",")).build().into() }
    }

    /// If a proxy reads the requests to this URL, this gives the credentials that they need, if any.
    pub fn forwarding(&self, url: &Uri) -> Option<Option<HeaderValue>> {
        let proxy = self.matcher.intercept(url).filter(|_| url.scheme() != Some(&Scheme::HTTPS))?;
        Some(proxy.basic_auth().cloned())
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = Box<dyn std::error::Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<Stream, Self::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.tcp.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        let (mut tcp, proxy) = (self.tcp.clone(), self.matcher.intercept(&url));
        let is_forwarded = self.forwarding(&url).is_some();
        Box::pin(async move {
            let Some(proxy) = proxy else { return Ok(Stream { tcp: tcp.call(url).await?, is_forwarded }) };
            let failed = |error: &(dyn std::error::Error + 'static)| {
                format!("the proxy gave no connection: {}", root_cause(error))
            };
            let tcp = if is_forwarded {
                tcp.call(proxy.uri().clone()).await.map_err(|error| failed(&error))?
            } else {
                let tunnel = proxy
                    .basic_auth()
                    .cloned()
                    .into_iter()
                    .fold(Tunnel::new(proxy.uri().clone(), tcp), Tunnel::with_auth);
                { tunnel }.call(url).await.map_err(|error| failed(&error))?
            };
            Ok(Stream { tcp, is_forwarded })
        })
    }
}

pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}
