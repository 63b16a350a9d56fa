//! Stands in for the application at a client's `notify` URL, and prints what is pushed there.

use std::net::ToSocketAddrs;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use subtle::ConstantTimeEq;

use crate::cli::failure::{CliResult, Failure};
use crate::cli::output::{json, note, say};
use crate::config::Notify;

const MAX_BODY: usize = 256 << 20;

pub async fn run(notify: Arc<Notify>) -> CliResult {
    let url = &notify.endpoint.url;
    let place = format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(80));
    let addresses = place.to_socket_addrs().into_iter().flatten();
    let address =
        addresses.filter(|address| address.ip().is_loopback() && url.scheme_str() == Some("http")).min();
    let address = address.ok_or_else(|| Failure::Usage("the client's `notify.url` is not plain HTTP on this machine; give it `pull` in place of `notify`".into()))?;
    let listener = tokio::net::TcpListener::bind(address).await.map_err(|error| {
        Failure::Refused(format!("cannot listen on {address}, which `notify.url` names: {error}; is your application running there?"))
    })?;
    say(format!("Listening for notifications on {address}. Press Ctrl-C to stop."));
    let router = axum::Router::new()
        .fallback(async move |headers: HeaderMap, body: Bytes| receive(&notify, &headers, &body));
    let served = axum::serve(listener, router.layer(DefaultBodyLimit::max(MAX_BODY))).await;
    served.map_err(|error| Failure::Unavailable(error.to_string()))
}

fn receive(notify: &Notify, headers: &HeaderMap, body: &[u8]) -> StatusCode {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let expected = notify.endpoint.signatures(header("webhook-id"), header("webhook-timestamp"), body);
    let is_expected =
        |given: &str| expected.split(' ').any(|own| own.as_bytes().ct_eq(given.as_bytes()).into());
    if !header("webhook-signature").split(' ').any(is_expected) {
        note("A request was refused, because it is not signed with the client's secret.");
        return StatusCode::UNAUTHORIZED;
    }
    say(json(&String::from_utf8_lossy(body)));
    StatusCode::NO_CONTENT
}
