//! Extractors for the API, which all refuse with a [`Problem`].

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use utoipa::IntoParams;

use super::Shared;
use super::body::Ticket;
use super::problem::{Code, Problem};
use crate::config::{Client, TokenDigest};
use crate::domain::{Deadline, Json, json, parse_duration};

const MAX_BODY: usize = 16 << 20;
const MAX_WAIT: Duration = Duration::from_secs(60);

pub struct Caller(pub Arc<Client>);

/// Holds the operator's name.
pub struct Operator(pub String);

fn bearer(parts: &Parts) -> Option<TokenDigest> {
    let (scheme, token) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| TokenDigest::of(token.trim()))
}

impl FromRequestParts<Shared> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, service: &Shared) -> Result<Self, Problem> {
        let client = bearer(parts).and_then(|token| service.engine.config().client_by_token(token).cloned());
        client.map(Self).ok_or_else(|| {
            Problem::new(Code::Unauthorized, "send a client's token as `Authorization: Bearer`")
        })
    }
}

impl FromRequestParts<Shared> for Operator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, service: &Shared) -> Result<Self, Problem> {
        let name = bearer(parts)
            .and_then(|token| service.engine.config().operator_by_token(token).map(String::from));
        name.map(Self).ok_or_else(|| {
            Problem::new(Code::Unauthorized, "send an operator's token as `Authorization: Bearer`")
        })
    }
}

pub struct Ids<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Shared> for Ids<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, service: &Shared) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, service).await;
        path.map(|path| Self(path.0))
            .map_err(|_| Problem::invalid("an id in the path is not percent-encoded UTF-8"))
    }
}

/// The query string. A parameter that is empty counts as left out.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Shared> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self, Problem> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let given = pairs.filter(|(_, value)| !value.is_empty());
        let uri =
            form_urlencoded::Serializer::for_suffix("/?".to_owned(), 2).extend_pairs(given).finish().parse();
        let query = Query::try_from_uri(&uri.map_err(|_| Problem::invalid("the query string is too long"))?);
        query.map(|query| Self(query.0)).map_err(|rejection| Problem::invalid(rejection.body_text()))
    }
}

/// A JSON object, whatever its `Content-Type`. No body, or `null`, counts as an empty one.
pub struct Body<T> {
    pub value: T,
    /// Keeps the body's bytes counted for as long as the handler runs.
    pub _ticket: Ticket,
}

impl<T: DeserializeOwned> FromRequest<Shared> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, service: &Shared) -> Result<Self, Problem> {
        let mut ticket = service.admission.ticket("[api]");
        let bytes = ticket.read(request.into_body(), MAX_BODY).await?;
        let raw = json::parse(if matches!(bytes.trim_ascii(), b"" | b"null") { b"{}" } else { &bytes });
        let text = raw.map_err(|error| Problem::invalid(format!("the body is {error}")))?.get();
        if !text.starts_with('{') {
            return Err(Problem::invalid("the body must be a JSON object"));
        }
        let value = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text));
        value
            .map(|value| Self { value, _ticket: ticket })
            .map_err(|error| Problem::invalid(error.to_string()))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wait {
    /// How long to wait for the outcome, such as `30s`. More than `60s` counts as that.
    wait: Option<String>,
}

impl Wait {
    pub fn duration(&self) -> Result<Duration, Problem> {
        let wait = self.wait.as_deref().map_or(Some(Duration::ZERO), parse_duration);
        Ok(wait.ok_or_else(|| Problem::invalid("`wait` must be a duration, such as 30s"))?.min(MAX_WAIT))
    }
}

/// For a field that is a string, or an integer of any size.
pub fn id<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let text = |value: Json| {
        json::scalar(value.raw()).ok_or_else(|| D::Error::custom("must be a string or an integer"))
    };
    Option::<Json>::deserialize(from)?.map(text).transpose()
}

pub fn deadline<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Deadline>, D::Error> {
    Option::<String>::deserialize(from)?.map(|text| text.parse().map_err(D::Error::custom)).transpose()
}
