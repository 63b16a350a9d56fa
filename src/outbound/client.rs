//! The one bounded read that serves submissions, queries and deliveries.
//!
//! It makes exactly one attempt, follows no redirect and uses no proxy.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Request, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{HttpConnector, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::{Instant, timeout_at};

use crate::domain::End;

/// Below the 5 s after which many servers close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// Shared out among a host's addresses, so that a silent one leaves time for the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const USER_AGENT: &str = concat!("settlehook/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub struct HttpClient {
    pooled: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    fresh: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

pub struct Call {
    pub method: Method,
    pub url: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// For the whole call, from connecting to the last byte.
    pub timeout: Duration,
    pub max_body: usize,
    /// Use a new connection. One that the peer has just closed would leave the outcome in doubt.
    pub fresh: bool,
}

pub struct Reply {
    pub status: Option<u16>,
    pub end: End,
    pub retry_after: Option<Duration>,
    /// `None` unless the answer is complete, so that a part can never be parsed.
    pub body: Option<Vec<u8>>,
    /// Why there was no connection. It holds nothing of the URL.
    pub cause: Option<String>,
}

impl Reply {
    pub fn unanswered(end: End, cause: Option<String>) -> Self {
        Self { status: None, end, retry_after: None, body: None, cause }
    }

    /// The body of a complete 2xx answer.
    pub fn success(&self) -> Option<&[u8]> {
        self.body.as_deref().filter(|_| matches!(self.status, Some(200..=299)))
    }

    /// Whether the peer is in trouble, as opposed to refusing this one call.
    pub fn is_outage(&self) -> bool {
        !matches!(self.end, End::Complete | End::TooLarge) || matches!(self.status, Some(408 | 429 | 500..))
    }
}

impl Default for HttpClient {
    /// Trusts the system's certificates, or those that `SSL_CERT_FILE` names.
    fn default() -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = rustls::ClientConfig::builder_with_provider(Arc::new(super::crypto()))
            .with_safe_default_protocol_versions()
            .expect("ring supports the default TLS versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        let mut builder = Client::builder(TokioExecutor::new());
        // It takes another connection only for a request of which nothing was written.
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
        Self {
            pooled: builder.build(connector.clone()),
            fresh: builder.pool_max_idle_per_host(0).retry_canceled_requests(false).build(connector),
        }
    }
}

impl HttpClient {
    pub async fn send(&self, call: Call) -> Reply {
        let deadline = Instant::now() + call.timeout;
        let mut request = Request::new(Full::new(call.body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (call.method, call.url, call.headers);
        request.headers_mut().entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        let connection = capture_connection(&mut request);
        let client = if call.fresh { &self.fresh } else { &self.pooled };

        // Until a connection has been given to the request, none of it can have been sent.
        let connected = || connection.connection_metadata().is_some();
        let (head, body) = match timeout_at(deadline, client.request(request)).await {
            Ok(Ok(response)) => response.into_parts(),
            Ok(Err(_)) if connected() => return Reply::unanswered(End::ClosedEarly, None),
            Ok(Err(error)) => return Reply::unanswered(End::NotConnected, Some(root_cause(&error))),
            Err(_) if connected() => return Reply::unanswered(End::Timeout, None),
            Err(_) => return Reply::unanswered(End::NotConnected, Some("connecting took too long".into())),
        };
        let body = timeout_at(deadline, read(body, call.max_body)).await.unwrap_or(Err(End::Timeout));
        Reply {
            status: Some(head.status.as_u16()),
            end: body.as_ref().err().copied().unwrap_or(End::Complete),
            retry_after: head.headers.get(header::RETRY_AFTER).and_then(retry_after),
            body: body.ok(),
            cause: None,
        }
    }
}

async fn read(mut body: Incoming, max: usize) -> Result<Vec<u8>, End> {
    if body.size_hint().lower() > max as u64 {
        return Err(End::TooLarge);
    }
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.or(Err(End::ClosedEarly))?.into_data() else { continue };
        if bytes.len() + data.len() > max {
            return Err(End::TooLarge);
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}

/// Seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
