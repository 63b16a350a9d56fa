//! Gets and keeps an access token, by OAuth 2's client credentials grant.
//!
//! A token lives only in this process's memory.

use std::sync::Arc;
use std::time::Duration;

use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Method, Uri};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::signature::Encoding;
use crate::domain::{End, Fingerprint, Hasher, named};
use crate::json::{Document, Pointer};
use crate::outbound::{Call, Reply, Transport};

const MAX_ANSWER: usize = 256 << 10;
/// A token whose lifetime is not given is renewed after this long, or when it is refused.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(3600);
const LONGEST_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
/// A token is renewed when a quarter of its lifetime is left, or this much if that is less.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
/// After a failure, the token's URL is left alone for this long.
const GAP_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// A token that replaced a refused one, and has only been refused itself, is kept for this long.
const GAP_AFTER_REFUSALS: Duration = Duration::from_secs(30);
/// The error codes of RFC 6749. Any other text in an answer could repeat the credentials.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

named! {
    /// Where the client's id and secret are sent.
    pub enum ClientAuth {
        Basic = "basic",
        Body = "body",
    }
}

pub struct OAuth2 {
    pub token_url: Uri,
    pub client_id: String,
    pub client_secret: SecretString,
    pub scope: Option<String>,
    pub client_auth: ClientAuth,
}

pub type AccessToken = Arc<SecretString>;

/// The token of one set of credentials. Callers wait for one fetch, and do not each make their own.
#[derive(Default)]
pub struct TokenCache(Mutex<State>);

#[derive(Default)]
struct State {
    current: Option<Cached>,
    /// Whether the last token was refused, and none has been taken since.
    was_refused: bool,
    /// Until when no fetch is made, and why.
    failure: Option<(Instant, String)>,
}

struct Cached {
    token: AccessToken,
    fetched_at: Instant,
    lifetime: Duration,
}

impl OAuth2 {
    /// Equal settings share a token.
    pub fn identity(&self) -> Fingerprint {
        let hasher = Hasher::default().text(&self.token_url.to_string()).text(&self.client_id);
        hasher.text(self.client_secret.expose_secret()).optional(self.scope.as_deref()).fingerprint()
    }

    fn token_call(&self, timeout: Duration) -> Call {
        let (id, secret) = (self.client_id.as_str(), self.client_secret.expose_secret());
        let mut headers = HeaderMap::from_iter([
            (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
            (ACCEPT, HeaderValue::from_static("application/json")),
        ]);
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials")
            .extend_pairs(self.scope.iter().map(|scope| ("scope", scope)));
        match self.client_auth {
            ClientAuth::Body => _ = form.extend_pairs([("client_id", id), ("client_secret", secret)]),
            ClientAuth::Basic => {
                let pair = [id, secret]
                    .map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
                let value = authorization("Basic", &Encoding::Base64.encode(pair.join(":").as_bytes()));
                headers.extend(value.map(|value| (AUTHORIZATION, value)));
            }
        }
        let (url, body) = (self.token_url.clone(), form.finish().into());
        Call { method: Method::POST, url, headers, body, timeout, max_body: MAX_ANSWER, fresh: true }
    }
}

impl TokenCache {
    /// A token to use now. Without one, the error is the reply of a call that was certainly not sent.
    pub async fn get(
        &self,
        settings: &OAuth2,
        transport: &dyn Transport,
        deadline: Instant,
    ) -> Result<AccessToken, Reply> {
        let unsent = |why: &str| {
            Reply::unanswered(End::NotConnected, Some(format!("there is no OAuth 2 token, because {why}")))
        };
        let mut state = tokio::time::timeout_at(deadline, self.0.lock())
            .await
            .map_err(|_| unsent("getting one took too long"))?;
        if let Some(cached) = &state.current
            && cached.fetched_at.elapsed() < cached.lifetime - (cached.lifetime / 4).min(RENEWAL_MARGIN)
        {
            return Ok(cached.token.clone());
        }
        if state.failure.as_ref().is_none_or(|(until, _)| *until <= Instant::now()) {
            let fetched_at = Instant::now();
            // Half of the time is left for the call that needs the token.
            let reply = transport.send(settings.token_call(deadline.duration_since(fetched_at) / 2)).await;
            match read_token(&reply) {
                Ok((token, lifetime)) => {
                    state.failure = None;
                    return Ok(state.current.insert(Cached { token, fetched_at, lifetime }).token.clone());
                }
                Err(why) => {
                    let gap =
                        reply.asked_wait().unwrap_or_default().clamp(GAP_AFTER_FAILURE, DEFAULT_LIFETIME);
                    state.failure = Some((Instant::now() + gap, why));
                }
            }
        }
        // A token that is due to be renewed serves until it ends.
        let usable = state.current.as_ref().filter(|cached| cached.fetched_at.elapsed() < cached.lifetime);
        usable
            .map(|cached| cached.token.clone())
            .ok_or_else(|| unsent(state.failure.as_ref().map_or("", |(_, why)| why)))
    }

    /// Notes that the provider answered 401, and says whether a call with another token is worth making.
    pub async fn refused(&self, token: &AccessToken) -> bool {
        let mut state = self.0.lock().await;
        let Some(cached) = state.current.as_ref().filter(|cached| Arc::ptr_eq(&cached.token, token)) else {
            return true;
        };
        if state.was_refused && cached.fetched_at.elapsed() < GAP_AFTER_REFUSALS {
            return false;
        }
        state.current = None;
        state.was_refused = true;
        true
    }

    /// Whether it has neither a token that is still valid, nor a failure to wait after.
    pub fn is_spent(&self) -> bool {
        self.0.try_lock().is_ok_and(|state| {
            state.current.as_ref().is_none_or(|cached| cached.fetched_at.elapsed() >= cached.lifetime)
                && state.failure.as_ref().is_none_or(|(until, _)| *until <= Instant::now())
        })
    }

    /// Notes that the provider took a token.
    pub fn taken(&self) {
        if let Ok(mut state) = self.0.try_lock() {
            state.was_refused = false;
        }
    }
}

pub fn authorization(scheme: &str, credentials: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("{scheme} {credentials}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn read_token(reply: &Reply) -> Result<(AccessToken, Duration), String> {
    let document = reply.body.as_deref().and_then(|body| Document::parse(body).ok());
    let member = |pointer| document.as_ref()?.root().find(&Pointer::parse(pointer)?);
    if reply.success().is_none() {
        let code = member("/error")
            .and_then(|code| code.scalar())
            .filter(|code| ERROR_CODES.contains(&code.as_str()));
        return Err(format!(
            "at `token_url` {}{}",
            reply.describe(),
            code.map(|code| format!(" ({code})")).unwrap_or_default()
        ));
    }
    if member("/token_type")
        .is_some_and(|kind| kind.scalar().is_none_or(|kind| !kind.eq_ignore_ascii_case("bearer")))
    {
        return Err("the answer from `token_url` has a `token_type` other than bearer".into());
    }
    let token = member("/access_token").and_then(|token| token.scalar());
    let token = token.filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()));
    let token = token.ok_or("the answer from `token_url` has no usable `access_token`")?;
    let seconds = member("/expires_in").and_then(|seconds| seconds.text().trim_matches('"').parse().ok());
    let lifetime =
        seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|span| !span.is_zero());
    Ok((Arc::new(token.into()), lifetime.unwrap_or(DEFAULT_LIFETIME).min(LONGEST_LIFETIME)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::End;

    #[test]
    fn only_a_bearer_token_is_taken() {
        for (kind, is_taken) in [("bearer", true), ("Bearer", true), ("DPoP", false)] {
            let body = format!(r#"{{"access_token":"a","token_type":"{kind}"}}"#);
            let reply = Reply {
                status: Some(200),
                body: Some(body.into()),
                ..Reply::unanswered(End::Complete, None)
            };
            assert_eq!(read_token(&reply).is_ok(), is_taken, "{kind}");
        }
    }
}
