//! Signing in and out. A session is a cookie signed with the operator's token, so every instance honours it,
//! and removing the token ends it. Signing out is recorded in the store.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::header::{COOKIE, ORIGIN, REFERER, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use maud::{Markup, html};

use super::fields::FormFields;
use super::layout::{self, ErrorPage, PageResponse};
use super::parts::{alert, hidden, link};
use crate::config::{Role, Token, TokenDigest};
use crate::http::problem::{Code, Problem};
use crate::http::state::HttpState;
use crate::provider::signature::{Algorithm, KeyForm, SigningKey};
use crate::service::Services;

const COOKIE_NAME: &str = "settlehook_session";
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MAX_SIGN_IN_FORM: usize = 64 << 10;
/// The form of a bulk action names every item of its preview.
const MAX_FORM: usize = 16 << 20;

pub struct Session {
    pub operator: String,
    role: Role,
    /// The signed part of the cookie.
    id: String,
    /// What each form has to send back. Another site cannot read it.
    proof: String,
}

/// A form that a signed-in operator sent from one of our pages.
pub struct AnyForm(Session, FormFields);

/// Such a form from an operator who may change things.
pub struct Posted(pub Session, pub FormFields);

async fn read_form(request: Request, services: &HttpState, max_bytes: usize) -> Result<FormFields, Problem> {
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
    fn from_headers(services: &Services, headers: &HeaderMap) -> Option<Self> {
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
        let sign_out = html! {
            form method="post" action="/console/sign-out" {
                (self.proof()) button { "Sign out " (self.operator) @if !self.can_act() { " (viewer)" } }
            }
        };
        layout::page(Some(sign_out), title, content)
    }

    pub fn proof(&self) -> Markup {
        hidden("proof", Some(&self.proof))
    }
}

impl FromRequestParts<HttpState> for Session {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, services: &HttpState) -> Result<Self, Response> {
        let session = Self::from_headers(services, &parts.headers).ok_or_else(|| to_sign_in(parts))?;
        match services.sessions.has_ended(&session.id).await {
            Ok(false) => Ok(session),
            Ok(true) => Err(to_sign_in(parts)),
            Err(error) => Err(ErrorPage::from(error).into_response()),
        }
    }
}

/// After signing in, the operator returns to the page that was asked for, or that the form was on.
fn to_sign_in(parts: &Parts) -> Response {
    let is_form = !parts.method.is_safe();
    let referer = parts.headers.get(REFERER).and_then(|value| Uri::try_from(value.as_bytes()).ok());
    let place = referer.as_ref().filter(|_| is_form).unwrap_or(&parts.uri).path_and_query();
    let is_leaving = parts.uri.path() == "/console/sign-out";
    let query = [("next", place.map(|place| place.as_str())), ("unsent", is_form.then_some("true"))];
    Redirect::to(&link("/console/sign-in", if is_leaving { &[] } else { &query })).into_response()
}

impl FromRequest<HttpState> for AnyForm {
    type Rejection = Response;

    async fn from_request(request: Request, services: &HttpState) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let session = Session::from_request_parts(&mut parts, services).await?;
        let problem = match read_form(Request::from_parts(parts, body), services, MAX_FORM).await {
            Ok(fields) if fields.get("proof").is_some_and(|proof| same(proof, &session.proof)) => {
                return Ok(Self(session, fields));
            }
            Ok(_) => Problem::new(Code::Forbidden, "the form is from another session; load its page again"),
            Err(problem) => problem,
        };
        Err(ErrorPage::from(problem).into_response())
    }
}

impl FromRequest<HttpState> for Posted {
    type Rejection = Response;

    async fn from_request(request: Request, services: &HttpState) -> Result<Self, Response> {
        let AnyForm(session, fields) = AnyForm::from_request(request, services).await?;
        session.check_can_act().map_err(|problem| ErrorPage::from(problem).into_response())?;
        Ok(Self(session, fields))
    }
}

pub async fn form(fields: FormFields) -> Response {
    let why =
        "your sign-in had ended, so nothing was changed. Sign in to return to that page, and decide again";
    page(fields.get("next"), fields.get("unsent").map(|_| why))
}

pub async fn sign_in(
    State(services): State<HttpState>,
    headers: HeaderMap,
    request: Request,
) -> PageResponse {
    let fields = read_form(request, &services, MAX_SIGN_IN_FORM).await?;
    let config = services.config.get();
    let next = fields
        .get("next")
        .filter(|next| next.starts_with("/console") && next.bytes().all(|byte| byte.is_ascii_graphic()));
    let value = fields.get("token").and_then(|token| {
        let (name, _, token) = config.operator_by_token(TokenDigest::of(token))?;
        let id = format!(
            "{name}:{}:{:x}",
            (services.env.local_time() + LIFETIME).millis(),
            services.env.random::<u64>()
        );
        Some(format!("{id}:{}", sign(token, "session", &id)?))
    });
    let Some(value) = value else {
        services.metrics.wrong_token("console");
        let why = "that is no operator's token. A client's token does not work here";
        return Ok((StatusCode::UNAUTHORIZED, page(next, Some(why))).into_response());
    };
    let secure = headers.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
    let cookie = cookie(value, LIFETIME).secure(secure).to_string();
    Ok(([(SET_COOKIE, cookie)], Redirect::to(next.unwrap_or("/console"))).into_response())
}

pub async fn sign_out(State(services): State<HttpState>, AnyForm(session, _): AnyForm) -> PageResponse {
    // The record is kept twice as long as is needed, because the store's clock is not the cookie's.
    services.sessions.end(&session.id, services.env.now() + 2 * LIFETIME).await?;
    Ok(([(SET_COOKIE, cookie(String::new(), Duration::ZERO).to_string())], Redirect::to("/console/sign-in"))
        .into_response())
}

/// The cookie is `Lax`, so that a link in an alert opens its conflict without another sign-in.
fn cookie(value: String, lifetime: Duration) -> cookie::CookieBuilder<'static> {
    let max_age = lifetime.try_into().unwrap_or_default();
    Cookie::build((COOKIE_NAME, value))
        .path("/console")
        .max_age(max_age)
        .http_only(true)
        .same_site(SameSite::Lax)
}

fn page(next: Option<&str>, why: Option<&str>) -> Response {
    let form = html! {
        form.card.narrow method="post" action="/console/sign-in" {
            @if let Some(why) = why { (alert(why)) }
            label { "Operator token" input type="password" name="token" required autofocus autocomplete="current-password"; }
            p.quiet { "It is the " code { "token" } " under " code { "[operators.NAME]" } " in the config file." }
            (hidden("next", next))
            button.primary { "Sign in" }
        }
    };
    layout::page(None, "Sign in", form)
}
