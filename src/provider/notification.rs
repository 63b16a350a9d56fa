//! A notification as it is pushed: signed to the Standard Webhooks specification.

use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Uri};
use smol_str::ToSmolStr;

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
        let timestamp = now.millis() / 1000;
        let signatures = self.signatures(&id, &timestamp.to_smolstr(), &body);
        let mut headers = HeaderMap::with_capacity(self.headers.len() + Self::OWN_HEADERS.len());
        headers.extend(self.headers.clone());
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        let text = |text: String| HeaderValue::try_from(text).ok();
        let own = [
            ("webhook-signature", text(signatures)),
            ("webhook-id", text(id)),
            ("webhook-timestamp", Some(timestamp.into())),
            ("settlehook-replay", (replay > 0).then(|| replay.into())),
            ("traceparent", trace.as_ref().and_then(|trace| text(trace.traceparent()))),
            ("tracestate", trace.and_then(|trace| text(trace.state?))),
        ];
        headers.extend(
            own.into_iter().filter_map(|(name, value)| Some((HeaderName::from_static(name), value?))),
        );
        Call {
            method: Method::POST,
            url: self.url.clone(),
            headers,
            body: body.into(),
            timeout: self.timeout,
            max_body: MAX_ANSWER,
            fresh: false,
        }
    }

    /// The value of `webhook-signature`.
    pub fn signatures(&self, id: &str, timestamp: &str, body: &[u8]) -> String {
        let mac = |key: &SigningKey| {
            key.mac(Algorithm::Sha256, &[id.as_bytes(), b".", timestamp.as_bytes(), b".", body])
        };
        let entries = self.keys.iter().map(|key| ["v1,", &Encoding::Base64.encode(&mac(key))].concat());
        entries.reduce(|before, next| format!("{before} {next}")).unwrap_or_default()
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
