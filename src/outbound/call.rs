//! One outbound call and its reply, whatever carries them.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::{HeaderMap, Method, Uri};

use super::proxy::Proxy;
use crate::domain::End;

/// Makes exactly one attempt at a call.
pub trait Transport: Send + Sync {
    fn send(&self, call: Call) -> BoxFuture<'_, Reply>;

    /// Sends later calls by way of `proxy`. This means nothing to a transport without sockets.
    fn use_proxy(&self, _proxy: &Proxy) {}
}

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub url: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// This covers the whole call, from connecting to the last byte.
    pub timeout: Duration,
    pub max_body: usize,
    /// Whether to use a new connection. One that the peer has just closed would leave the outcome in doubt.
    pub fresh: bool,
}

pub struct Reply {
    pub status: Option<u16>,
    pub end: End,
    pub retry_after: Option<Duration>,
    /// If the headers say that the caller's quota is used up, how long it is until there is more.
    pub quota_resets_in: Option<Duration>,
    pub headers: HeaderMap,
    /// This is `None` unless the answer is complete, so that a part can never be parsed.
    pub body: Option<Vec<u8>>,
    /// The start of an answer that is not a success, even if it is not complete. It is only ever shown.
    pub excerpt: Option<String>,
    /// Why there was no connection, or why the answer does not count. It holds nothing of the URL.
    pub cause: Option<String>,
}

impl Reply {
    pub fn unanswered(end: End, cause: Option<String>) -> Self {
        Self {
            status: None,
            end,
            retry_after: None,
            quota_resets_in: None,
            headers: HeaderMap::new(),
            body: None,
            excerpt: None,
            cause,
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body of a complete 2xx answer.
    pub fn success(&self) -> Option<&[u8]> {
        self.body.as_deref().filter(|_| matches!(self.status, Some(200..=299)))
    }

    pub fn is_rate_limit(&self) -> bool {
        self.status == Some(429) || (self.status == Some(403) && self.asked_wait().is_some())
    }

    /// How long the peer asks its caller to wait.
    pub fn asked_wait(&self) -> Option<Duration> {
        self.retry_after.or(self.quota_resets_in)
    }

    /// What happened, in words that hold nothing of the call or of the answer's body.
    pub fn describe(&self) -> String {
        let answered = self.status.map(|status| format!("the provider answered {status}"));
        let trouble = match self.end {
            End::Complete if self.is_rate_limit() => return answered.unwrap_or_default() + ", a rate limit",
            End::Complete => return answered.unwrap_or_default(),
            End::NotConnected => self.cause.as_deref().unwrap_or("there was no connection"),
            End::ClosedEarly => {
                self.cause.as_deref().unwrap_or("the connection closed before the answer was complete")
            }
            End::Timeout => "the answer was not complete within the `timeout`",
            End::TooLarge => "the answer is larger than `max_body`",
        };
        answered.map_or(trouble.into(), |answered| format!("{answered}, but {trouble}"))
    }

    /// Whether the peer is in trouble, as opposed to refusing this one call.
    pub fn is_outage(&self) -> bool {
        !matches!(self.end, End::Complete | End::TooLarge) || matches!(self.status, Some(408 | 429 | 500..))
    }
}
