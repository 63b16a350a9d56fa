//! Extractors for the API, which all refuse with a [`Problem`].

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::body::Ticket;
use super::problem::{Code, Problem};
use super::state::HttpState;
use crate::config::{Client, Role, TokenDigest};
use crate::json::Document;
use crate::service::filters::{Filter, Paging};

const MAX_BODY: usize = 16 << 20;

/// The answer of a handler.
pub type JsonResult<T> = Result<axum::Json<T>, Problem>;

/// The client whose token the request has.
pub struct Caller(pub Arc<Client>);

/// The name of the operator whose token the request has. A viewer is refused anything but reading.
pub struct Operator(pub String);

/// The name of an operator who is no viewer, for the reading that a viewer may not do.
pub struct Admin(pub String);

/// The values in the path.
pub struct Ids<T>(pub T);

/// The query string. A parameter that is empty counts as left out.
pub struct Params<T>(pub T);

/// The query string of a list. With `IGNORES_UNKNOWN`, a parameter that the list does not have is no error.
pub struct ListQuery<F, const IGNORES_UNKNOWN: bool = false>(pub F, pub Paging);

/// A JSON object, whatever its `Content-Type`. No body, or `null`, counts as an empty one.
pub struct Body<T> {
    pub value: T,
    /// This keeps the body's bytes counted for as long as the handler runs, or until it drops this.
    pub ticket: Ticket,
}

fn bearer(parts: &Parts) -> Option<TokenDigest> {
    let (scheme, token) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| TokenDigest::of(token.trim()))
}

fn unauthorized(parts: &Parts, state: &HttpState, place: &'static str, whose: &str) -> Problem {
    if parts.headers.contains_key(AUTHORIZATION) {
        state.metrics.wrong_token(place);
    }
    Problem::new(Code::Unauthorized, format!("send {whose} token as `Authorization: Bearer`"))
}

impl FromRequestParts<HttpState> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &HttpState) -> Result<Self, Problem> {
        let client = bearer(parts).and_then(|token| state.config.get().client_by_token(token).cloned());
        client.map(Self).ok_or_else(|| unauthorized(parts, state, "v1", "a client's"))
    }
}

impl FromRequestParts<HttpState> for Operator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &HttpState) -> Result<Self, Problem> {
        let config = state.config.get();
        match bearer(parts).and_then(|token| config.operator_by_token(token)) {
            Some((_, operator, _)) if operator.role == Role::Viewer && !parts.method.is_safe() => {
                Err(Problem::viewer())
            }
            Some((name, ..)) => Ok(Self(name.into())),
            None => Err(unauthorized(parts, state, "admin", "an operator's")),
        }
    }
}

impl FromRequestParts<HttpState> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &HttpState) -> Result<Self, Problem> {
        let Operator(name) = Operator::from_request_parts(parts, state).await?;
        match state.config.get().operators.get(&name).map(|operator| operator.role) {
            Some(Role::Admin) => Ok(Self(name)),
            _ => Err(Problem::new(
                Code::Forbidden,
                "this operator has the role `viewer`, and this needs an admin",
            )),
        }
    }
}

impl<T: DeserializeOwned + Send> FromRequestParts<HttpState> for Ids<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &HttpState) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|_| Problem::invalid("an id in the path is not percent-encoded UTF-8"))
    }
}

impl<T: DeserializeOwned> FromRequestParts<HttpState> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &HttpState) -> Result<Self, Problem> {
        let given = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters(parts)).finish();
        let parsed =
            serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(given.as_bytes()));
        parsed.map(Self).map_err(bad_query)
    }
}

impl<F: Filter + Send, const IGNORES_UNKNOWN: bool> FromRequestParts<HttpState>
    for ListQuery<F, IGNORES_UNKNOWN>
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &HttpState) -> Result<Self, Problem> {
        let Params(paging) = Params::from_request_parts(parts, state).await?;
        let (own, of_paging) = (names_of::<F>(), names_of::<Paging>());
        let is_of_filter =
            |name: &String| if IGNORES_UNKNOWN { own.contains(name) } else { !of_paging.contains(name) };
        let filter = read_filter(parameters(parts).filter(|(name, _)| is_of_filter(name)));
        Ok(Self(filter.map_err(bad_query)?, paging))
    }
}

fn parameters(parts: &Parts) -> impl Iterator<Item = (String, String)> {
    form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
        .into_owned()
        .filter(|(_, value)| !value.is_empty())
}

fn bad_query(error: impl std::fmt::Display) -> Problem {
    Problem::invalid(format!("the query string is not valid: {error}"))
}

/// The names that a struct takes in a query string.
pub fn names_of<T: IntoParams>() -> Vec<String> {
    T::into_params(|| None).into_iter().map(|parameter| parameter.name).collect()
}

/// Reads a filter from names and texts, as it would be read from a JSON object of strings.
pub fn read_filter<F: Filter>(
    pairs: impl Iterator<Item = (String, String)>,
) -> Result<F, serde_path_to_error::Error<serde_json::Error>> {
    let members = pairs.map(|(name, text)| (name, serde_json::Value::String(text)));
    serde_path_to_error::deserialize(serde::de::value::MapDeserializer::new(members))
}

impl<T: DeserializeOwned + Send + 'static> FromRequest<HttpState> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &HttpState) -> Result<Self, Problem> {
        let mut ticket = state.admission.ticket("[api]");
        let bytes = ticket.read(request.into_body(), MAX_BODY, None).await?;
        let value = state.env.compute(bytes.len(), move || parse_object(&bytes)).await?;
        Ok(Self { value, ticket })
    }
}

fn parse_object<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    let document = Document::parse(if matches!(bytes.trim_ascii(), b"" | b"null") { b"{}" } else { bytes });
    let document = document.map_err(|error| Problem::invalid(format!("the body is {error}")))?;
    if !document.root().is_object() {
        return Err(Problem::invalid("the body must be a JSON object"));
    }
    let parsed =
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(document.root().text()));
    parsed.map_err(|error| Problem::invalid(error.to_string()))
}
