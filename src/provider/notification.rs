//! A notification as it is pushed: signed to the Standard Webhooks specification.

use std::time::Duration;

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Uri};

use super::signature::{Algorithm, Encoding, SigningKey};
use crate::domain::notification::excerpt;
use crate::domain::{Time, TraceContext};
use crate::json::Redaction;
use crate::outbound::{Call, Reply};

/// Only the status of an answer counts. Its body is read to keep the connection, and to show its start.
const MAX_ANSWER: usize = 64 << 10;
/// A shorter word of a header would be found in answers that do not repeat it.
const MIN_MASKED: usize = 7;

/// Where notifications are pushed to.
pub struct NotifyEndpoint {
    pub url: Uri,
    /// Each of these signs, so that the application can change its secret at any moment.
    pub keys: Vec<SigningKey>,
    pub headers: HeaderMap,
    pub timeout: Duration,
}

pub struct Outgoing {
    pub id: String,
    /// How often it has been replayed.
    pub replay: u32,
    pub body: Vec<u8>,
    pub trace: Option<Box<TraceContext>>,
}

impl NotifyEndpoint {
    /// The config cannot set these.
    pub const OWN_HEADERS: [&str; 9] = [
        "webhook-id",
        "webhook-timestamp",
        "webhook-signature",
        "settlehook-replay",
        "traceparent",
        "tracestate",
        "content-length",
        "transfer-encoding",
        "connection",
    ];

    pub fn call(&self, Outgoing { id, replay, body, trace }: Outgoing, now: Time) -> Call {
        let body = Bytes::from(body);
        let timestamp = (now.millis() / 1000).to_string();
        let own = [
            ("webhook-signature", Some(self.signatures(&id, &timestamp, &body).join(" "))),
            ("webhook-id", Some(id)),
            ("webhook-timestamp", Some(timestamp)),
            ("settlehook-replay", (replay > 0).then(|| replay.to_string())),
            ("traceparent", trace.as_ref().map(|trace| trace.traceparent())),
            ("tracestate", trace.and_then(|trace| trace.state)),
        ];
        let mut headers = self.headers.clone();
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        headers.extend(own.into_iter().filter_map(|(name, value)| {
            Some((HeaderName::from_static(name), HeaderValue::try_from(value?).ok()?))
        }));
        Call {
            method: Method::POST,
            url: self.url.clone(),
            headers,
            body,
            timeout: self.timeout,
            max_body: MAX_ANSWER,
            fresh: false,
        }
    }

    pub fn signatures(&self, id: &str, timestamp: &str, body: &[u8]) -> Vec<String> {
        let mac = |key: &SigningKey| {
            key.mac(Algorithm::Sha256, &[id.as_bytes(), b".", timestamp.as_bytes(), b".", body])
        };
        self.keys.iter().map(|key| format!("v1,{}", Encoding::Base64.encode(&mac(key)))).collect()
    }

    /// The start of a refusal, for the journal. A gateway may repeat the headers that it was sent, so those are
    /// masked. An answer that was cut short could end inside one, and is left out.
    pub fn excerpt_of(&self, reply: &Reply) -> Option<String> {
        let words =
            self.headers.values().flat_map(|value| value.as_bytes().split(|byte| b" =;,".contains(byte)));
        let tokens =
            words.filter(|word| word.len() >= MIN_MASKED).map(|word| String::from_utf8_lossy(word).into());
        let redaction = Redaction { tokens: tokens.collect(), ..Redaction::default() };
        if redaction.is_empty() {
            return reply.excerpt.clone();
        }
        redaction
            .mask_tokens(reply.body.as_ref()?)
            .map(|masked| excerpt(&masked))
            .or_else(|| reply.excerpt.clone())
    }
}
