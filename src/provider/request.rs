//! A request as it arrived, and an answer that is not our JSON.

use std::borrow::Cow;

use bytes::Bytes;
use hyper::header::HeaderValue;
use hyper::{HeaderMap, Method};
use percent_encoding::percent_decode_str;

use crate::json::Json;

#[derive(Clone, Default)]
pub struct RawRequest {
    pub method: Method,
    /// What follows the source's name in the path, with its slash.
    pub path_suffix: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Clone)]
pub struct IngressResponse {
    pub content_type: HeaderValue,
    pub body: Bytes,
}

impl RawRequest {
    /// Each value of a query parameter. One with a `+` comes twice, since senders differ on whether that is a space.
    pub fn parameter<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Cow<'a, str>> {
        let raw = self.query.split('&').filter(move |pair| name_of(pair) == name);
        raw.filter_map(|pair| Some(pair.split_once('=')?.1)).flat_map(|value| {
            let spaced = value.contains('+').then(|| decode(&value.replace('+', " ")).into_owned().into());
            [decode(value)].into_iter().chain(spaced)
        })
    }

    /// What is verified and read: the body, or for a GET the query without the parameters that hold the proof.
    pub fn content(&self, is_proof: impl Fn(&str) -> bool) -> Bytes {
        if self.method != Method::GET {
            return self.body.clone();
        }
        self.query.split('&').filter(|pair| !is_proof(&name_of(pair))).collect::<Vec<_>>().join("&").into()
    }
}

impl IngressResponse {
    pub fn json(value: &impl serde::Serialize) -> Self {
        Self {
            content_type: HeaderValue::from_static("application/json"),
            body: Json::of(value).text().to_owned().into(),
        }
    }

    pub fn text(text: String) -> Self {
        Self { content_type: HeaderValue::from_static("text/plain; charset=utf-8"), body: text.into() }
    }
}

fn name_of(pair: &str) -> Cow<'_, str> {
    decode(pair.split('=').next().unwrap_or_default())
}

fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}
