//! The one bounded read that serves submissions, queries and deliveries.
//!
//! It makes exactly one attempt, and follows no redirect.

use std::sync::LazyLock;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{Request, StatusCode};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{HttpConnector, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::{Instant, timeout_at};

use super::call::{Call, Reply, Transport};
use super::proxy::{Connector, Proxy, root_cause};
use super::waits;
use crate::domain::End;
use crate::domain::notification::{MAX_ANSWER_BYTES, excerpt};

/// This is below the 5 s after which many servers close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// This is shared out among a host's addresses, so that a silent one leaves time for the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const USER_AGENT: &str = concat!("settlehook/", env!("CARGO_PKG_VERSION"));

/// The [`Transport`] over real sockets. It reads the system's certificates at its first call.
#[derive(Default)]
pub struct HttpClient(ArcSwap<(Proxy, OnceLock<Pools>)>);

struct Pools {
    pooled: Client<HttpsConnector<Connector>, Full<Bytes>>,
    fresh: Client<HttpsConnector<Connector>, Full<Bytes>>,
    connector: Connector,
}

/// The cryptography behind every TLS connection.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The system's certificates, or those that `SSL_CERT_FILE` names.
pub fn system_roots() -> rustls::RootCertStore {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

/// Says why no HTTPS call can succeed, if that is so.
pub fn trust_warning() -> Option<String> {
    static HAS_ROOTS: LazyLock<bool> = LazyLock::new(|| !system_roots().is_empty());
    let fix =
        match ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().find(|name| std::env::var_os(name).is_some()) {
            Some(name) => format!("{name} names none, so correct or unset it"),
            None => "install the system's, which is the package ca-certificates on Debian".into(),
        };
    (!*HAS_ROOTS).then(|| format!("there are no trusted certificates, so every HTTPS call fails; {fix}"))
}

impl HttpClient {
    /// Makes a GET whose answer is too large to hold, and leaves it to the caller to read that.
    #[cfg(feature = "cli")]
    pub async fn download(
        &self,
        url: hyper::Uri,
        headers: hyper::HeaderMap,
    ) -> Result<hyper::Response<Incoming>, String> {
        let mut request = Request::default();
        (*request.uri_mut(), *request.headers_mut()) = (url, headers);
        let current = self.0.load_full();
        let (proxy, pools) = &*current;
        pools
            .get_or_init(|| Pools::new(proxy.clone()))
            .fresh
            .request(request)
            .await
            .map_err(|error| root_cause(&error))
    }
}

impl Transport for HttpClient {
    fn send(&self, call: Call) -> BoxFuture<'_, Reply> {
        let current = self.0.load_full();
        Box::pin(async move {
            let (proxy, pools) = &*current;
            pools.get_or_init(|| Pools::new(proxy.clone())).send(call).await
        })
    }

    fn use_proxy(&self, proxy: &Proxy) {
        if self.0.load().0 != *proxy {
            self.0.store(Arc::new((proxy.clone(), OnceLock::new())));
        }
    }
}

impl Pools {
    fn new(proxy: Proxy) -> Self {
        let tls = rustls::ClientConfig::builder_with_provider(Arc::new(crypto()))
            .with_safe_default_protocol_versions()
            .expect("ring supports the default TLS versions")
            .with_root_certificates(system_roots())
            .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = Connector::new(tcp, proxy);
        let with_tls = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(connector.clone());
        let mut builder = Client::builder(TokioExecutor::new());
        // It takes another connection only for a request of which nothing was written.
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
        Self {
            pooled: builder.build(with_tls.clone()),
            fresh: builder.pool_max_idle_per_host(0).retry_canceled_requests(false).build(with_tls),
            connector,
        }
    }

    async fn send(&self, call: Call) -> Reply {
        let deadline = Instant::now() + call.timeout;
        let mut request = Request::new(Full::new(call.body));
        *request.method_mut() = call.method;
        *request.uri_mut() = call.url;
        *request.headers_mut() = call.headers;
        request.headers_mut().entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        let forwarding = self.connector.forwarding(request.uri());
        request
            .headers_mut()
            .extend(forwarding.clone().flatten().map(|value| (header::PROXY_AUTHORIZATION, value)));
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
        // A proxy answers this itself, in place of forwarding. Any other answer may be the peer's.
        if forwarding.is_some() && head.status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Reply::unanswered(
                End::NotConnected,
                Some("the proxy wants credentials; put them in `outbound.proxy`".into()),
            );
        }
        let mut bytes = Vec::new();
        let end = if head.status.is_success() && body.size_hint().lower() > call.max_body as u64 {
            End::TooLarge
        } else {
            timeout_at(deadline, read(body, call.max_body, &mut bytes)).await.unwrap_or(End::Timeout)
        };
        Reply {
            status: Some(head.status.as_u16()),
            end,
            retry_after: waits::retry_after(&head.headers),
            quota_resets_in: waits::quota_resets_in(&head.headers),

            excerpt: (!head.status.is_success() && !bytes.is_empty()).then(|| excerpt(&bytes)),
            body: (end == End::Complete).then_some(bytes),
            cause: None,
            headers: head.headers,
        }
    }
}

/// Of a body that declares itself too large, only enough for an excerpt is read.
async fn read(mut body: Incoming, max: usize, bytes: &mut Vec<u8>) -> End {
    let is_too_large = body.size_hint().lower() > max as u64;
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return End::ClosedEarly };
        let Ok(data) = frame.into_data() else { continue };
        if is_too_large || bytes.len() + data.len() > max {
            bytes.extend_from_slice(&data[..data.len().min(MAX_ANSWER_BYTES)]);
            return End::TooLarge;
        }
        bytes.extend_from_slice(&data);
    }
    End::Complete
}
