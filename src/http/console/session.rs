//! A session is a cookie signed with the operator's token, so every instance honours it,
//! and removing the token ends it. Signing out is recorded in the store.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::COOKIE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use maud::Markup;

use super::fields::FormFields;
use super::layout::{self, ErrorPage, Menu};
use super::parts::{hidden, link};
use super::unsent::{send_again_page, sign_in_page};
use crate::config::{Role, Token, TokenDigest};
use crate::http::problem::Problem;
use crate::http::state::HttpState;
use crate::provider::signature::{Algorithm, KeyForm, SigningKey};
use crate::service::Services;

const COOKIE_NAME: &str = "settlehook_session";
pub const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// A form that comes without a session is kept for after the sign-in, up to this size.
pub const MAX_UNSENT_FORM: usize = 256 << 10;
/// The form of a bulk action names every item of its preview.
const MAX_FORM: usize = 16 << 20;

pub struct Session {
    pub operator: String,
    role: Role,
    /// The signed part of the cookie.
    pub id: String,
    /// What each form has to send back. Another site cannot read it.
    proof: String,
}

/// A form that an operator who may change things has sent from one of our pages.
pub struct Posted(pub Session, pub FormFields);

pub async fn read_form(
    request: Request,
    services: &HttpState,
    max_bytes: usize,
) -> Result<FormFields, Problem> {
    Ok(FormFields::parse(
        &services.admission.ticket("[console]").read(request.into_body(), max_bytes, None).await?,
    ))
}

fn sign(token: &Token, purpose: &str, id: &str) -> Option<String> {
    let key = SigningKey::new(token.expose(), KeyForm::Text).ok()?;
    Some(hex::encode(key.mac(Algorithm::Sha256, &[format!("{purpose}:{id}").as_bytes()])))
}

fn same(a: &str, b: &str) -> bool {
    TokenDigest::of(a) == TokenDigest::of(b)
}

impl Session {
    /// Gives a new session for an operator's token, with the value of its cookie.
    pub fn begin(services: &Services, token: &str) -> Option<(Self, String)> {
        let config = services.config.get();
        let (name, _, token) = config.operator_by_token(TokenDigest::of(token))?;
        let id = format!(
            "{name}:{}:{:x}",
            (services.env.local_time() + LIFETIME).millis(),
            services.env.random::<u64>()
        );
        let value = format!("{id}:{}", sign(token, "session", &id)?);
        Some((Self::from_cookie(services, &value)?, value))
    }

    /// The session of a request, unless its operator has signed out.
    async fn current(services: &Services, headers: &HeaderMap) -> Result<Option<Self>, Problem> {
        let Some(session) = Self::from_headers(services, headers) else { return Ok(None) };
        Ok((!services.sessions.has_ended(&session.id).await?).then_some(session))
    }

    pub fn from_headers(services: &Services, headers: &HeaderMap) -> Option<Self> {
        let lines = headers.get_all(COOKIE).iter().filter_map(|value| value.to_str().ok());
        let cookies = lines.flat_map(Cookie::split_parse).flatten();
        cookies
            .filter(|cookie| cookie.name() == COOKIE_NAME)
            .find_map(|cookie| Self::from_cookie(services, cookie.value()))
    }

    /// A cookie is `operator:until:nonce:signature`.
    fn from_cookie(services: &Services, value: &str) -> Option<Self> {
        let config = services.config.get();
        let (id, signature) = value.rsplit_once(':')?;
        let mut parts = id.split(':');
        let (name, operator) = config.operators.get_key_value(parts.next()?)?;
        parts.next()?.parse().ok().filter(|until: &u64| *until > services.env.local_time().millis())?;
        let token = operator
            .tokens
            .iter()
            .find(|token| sign(token, "session", id).is_some_and(|own| same(&own, signature)))?;
        Some(Self {
            operator: name.clone(),
            role: operator.role,
            id: id.into(),
            proof: sign(token, "form", id)?,
        })
    }

    pub fn can_act(&self) -> bool {
        self.role == Role::Admin
    }

    pub fn check_can_act(&self) -> Result<(), Problem> {
        if self.can_act() { Ok(()) } else { Err(Problem::viewer()) }
    }

    pub fn page(&self, title: &str, content: Markup) -> Response {
        let role = if self.can_act() { "" } else { " (viewer)" };
        layout::page(Menu::Shown(&format!("{}{role}", self.operator)), title, content)
    }

    pub fn proof(&self) -> Markup {
        hidden("proof", Some(&self.proof))
    }
}

impl FromRequestParts<HttpState> for Session {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, services: &HttpState) -> Result<Self, Response> {
        let session = Self::current(services, &parts.headers).await;
        session.map_err(|problem| ErrorPage::from(problem).into_response())?.ok_or_else(|| to_sign_in(parts))
    }
}

/// After signing in, the operator returns to the page that was asked for.
fn to_sign_in(parts: &Parts) -> Response {
    let place = parts.uri.path_and_query().map(|place| place.as_str());
    Redirect::to(&link("/console/sign-in", &[("next", place)])).into_response()
}

impl FromRequest<HttpState> for Posted {
    type Rejection = Response;

    async fn from_request(request: Request, services: &HttpState) -> Result<Self, Response> {
        let refuse = |problem: Problem| ErrorPage::from(problem).into_response();
        let action = request.uri().path_and_query().map(ToString::to_string).unwrap_or_default();
        let Some(session) = Session::current(services, request.headers()).await.map_err(refuse)? else {
            let unsent = read_form(request, services, MAX_UNSENT_FORM).await.ok().map(|typed| typed.encode());
            let why = "your sign-in had ended, so nothing was changed. Sign in to go on";
            let page = sign_in_page(unsent.as_ref().map(|_| &*action), unsent.as_deref(), Some(why));
            return Err((StatusCode::UNAUTHORIZED, page).into_response());
        };
        session.check_can_act().map_err(refuse)?;
        let fields = read_form(request, services, MAX_FORM).await.map_err(refuse)?;
        if fields.get("proof").is_some_and(|proof| same(proof, &session.proof)) {
            Ok(Self(session, fields))
        } else {
            Err((StatusCode::FORBIDDEN, send_again_page(&action, &fields, session.proof())).into_response())
        }
    }
}

/// The cookie is `Lax`, so that a link in an alert opens its conflict without another sign-in.
pub fn cookie(value: String, lifetime: Duration) -> cookie::CookieBuilder<'static> {
    let max_age = lifetime.try_into().unwrap_or_default();
    Cookie::build((COOKIE_NAME, value))
        .path("/console")
        .max_age(max_age)
        .http_only(true)
        .same_site(SameSite::Lax)
}
