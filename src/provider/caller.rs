//! Makes one call to a provider: adds its token or signature, follows its redirects, and verifies its answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use hyper::Method;
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::endpoint::Endpoint;
use super::oauth::{OAuth2, TokenCache, authorization};
use super::url::follow_on_same_origin;
use crate::domain::{End, Fingerprint, Time};
use crate::json::Redaction;
use crate::outbound::{Call, Reply, Transport};

use super::endpoint::MIN_CREDENTIAL_BYTES;

const MAX_REDIRECTS: usize = 3;

/// What a call needs from the world around it.
pub trait CallContext: Sync {
    fn transport(&self) -> &dyn Transport;

    /// This machine's time, which the provider checks a signature against.
    fn time(&self) -> Time;

    fn nonce(&self) -> [u8; 16];
}

/// It keeps one access token for each set of OAuth 2 credentials.
#[derive(Default)]
pub struct Caller(Mutex<BTreeMap<Fingerprint, Arc<TokenCache>>>);

impl Caller {
    /// Makes a call within its timeout.
    pub async fn call(&self, cx: &impl CallContext, endpoint: &Endpoint, mut call: Call) -> Reply {
        let deadline = Instant::now() + call.timeout;
        if call.method != Method::GET && call.body.is_empty() {
            call.headers.insert(CONTENT_LENGTH, 0.into());
        }
        let mut reply = self.send(cx, endpoint, &call, deadline).await;
        // Any other method may change something, so it is never sent twice on a redirect's word.
        let redirects = if call.method == Method::GET { MAX_REDIRECTS } else { 0 };
        for _ in 0..redirects {
            let link =
                reply.header("location").filter(|_| matches!(reply.status, Some(301..=303 | 307 | 308)));
            let Some(url) = link.and_then(|link| follow_on_same_origin(&call.url, link)) else { break };
            call.url = url;
            reply = self.send(cx, endpoint, &call, deadline).await;
        }
        reply
    }

    async fn send(
        &self,
        cx: &impl CallContext,
        endpoint: &Endpoint,
        call: &Call,
        deadline: Instant,
    ) -> Reply {
        if let Some(oauth2) = &endpoint.oauth2 {
            return self.send_with_token(cx.transport(), oauth2, call, deadline).await;
        }
        let mut call = ending_at(deadline, call);
        let Some(signer) = &endpoint.signer else { return cx.transport().send(call).await };
        if let Err(why) = signer.sign(&mut call, cx.time(), cx.nonce()) {
            return Reply::unanswered(End::NotConnected, Some(why.into()));
        }
        let reply = cx.transport().send(call).await;
        // The call may have arrived all the same, so an answer that cannot be trusted counts as one that was lost.
        signer
            .verify(&reply, cx.time())
            .map_or_else(|why| Reply::unanswered(End::ClosedEarly, Some(why.into())), |()| reply)
    }

    /// Credentials that are rotated or deleted are never used again, so each new set clears out the spent tokens.
    fn tokens_for(&self, oauth2: &OAuth2) -> Arc<TokenCache> {
        let (mut caches, identity) = (self.0.lock(), oauth2.identity());
        if !caches.contains_key(&identity) {
            caches.retain(|_, cache| Arc::strong_count(cache) > 1 || !cache.is_spent());
        }
        caches.entry(identity).or_default().clone()
    }

    /// A 401 did nothing at the provider, so the call is made once more with a new token.
    async fn send_with_token(
        &self,
        transport: &dyn Transport,
        oauth2: &OAuth2,
        call: &Call,
        deadline: Instant,
    ) -> Reply {
        let tokens = self.tokens_for(oauth2);
        let mut may_renew = true;
        loop {
            let token = match tokens.get(oauth2, transport, deadline).await {
                Ok(token) => token,
                Err(unsent) => return unsent,
            };
            let mut call = ending_at(deadline, call);
            call.headers
                .extend(authorization("Bearer", token.expose_secret()).map(|value| (AUTHORIZATION, value)));
            let mut reply = transport.send(call).await;
            if reply.success().is_some() {
                tokens.taken();
            } else if reply.status == Some(401)
                && tokens.refused(&token).await
                && std::mem::take(&mut may_renew)
            {
                continue;
            }
            // Some providers repeat what they were sent. A short token would be found where it is not.
            let tokens =
                Some(token.expose_secret().to_owned()).filter(|token| token.len() >= MIN_CREDENTIAL_BYTES);
            let redaction = Redaction { tokens: tokens.into_iter().collect(), ..Redaction::default() };
            reply.body = reply.body.map(|body| redaction.mask_tokens(&body).unwrap_or(body));
            return reply;
        }
    }
}

fn ending_at(deadline: Instant, call: &Call) -> Call {
    Call { timeout: deadline.duration_since(Instant::now()), ..call.clone() }
}
