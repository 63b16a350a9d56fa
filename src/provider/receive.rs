//! Takes a request through the stages, up to the events that it holds.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, Method, Uri};
use smol_str::SmolStr;

use super::callback_url::token_of;
use super::error::ReceiveError;
use super::mapping::Event;
use super::request::{IngressResponse, RawRequest};
use super::signature::{Algorithm, Check, Encoding, Location, PublicKey, Verified};
use super::source::Source;
use crate::domain::policy::matches_any;
use crate::domain::{Arrival, Blob, BodyForm, MAX_ID, Origin, Time, WithBlobs, sha256};
use crate::json::{Item, Json, Tree};

/// The most bytes of headers that are kept with one callback.
const MAX_HEADER_BYTES: usize = 8 << 10;

type Result<T> = std::result::Result<T, ReceiveError>;

pub struct Received {
    pub decoded: Decoded,
    /// What a 200 has to carry in place of our JSON.
    pub answer: Option<IngressResponse>,
}

pub enum Decoded {
    /// It is a provider's test of the endpoint, which gets this answer.
    Handshake(IngressResponse),
    /// The provider sends nothing more until this address has been called.
    Subscription(Uri),
    Event(WithBlobs<Event>),
    Batch(Batch),
}

pub struct Batch {
    pub items: Vec<WithBlobs<Event>>,
    /// All of it, to be kept if too many items are unreadable.
    pub whole: WithBlobs<Arrival>,
}

impl Decoded {
    /// The bytes that it holds in memory.
    pub fn size(&self) -> usize {
        let of = |blobs: &[Blob]| blobs.iter().map(|blob| blob.bytes.len()).sum();
        match self {
            Self::Event(event) => of(&event.blobs),
            Self::Batch(batch) => {
                of(&batch.whole.blobs) + batch.items.iter().map(|item| of(&item.blobs)).sum::<usize>()
            }
            Self::Handshake(_) | Self::Subscription(_) => 0,
        }
    }

    fn only_event_mut(&mut self) -> Option<&mut Event> {
        match self {
            Self::Event(event) => Some(&mut event.value),
            Self::Batch(batch) if batch.items.len() == 1 => Some(&mut batch.items[0].value),
            _ => None,
        }
    }

    /// The event of a body that holds exactly one.
    pub fn into_only_event(self) -> Option<WithBlobs<Event>> {
        match self {
            Self::Event(event) => Some(event),
            Self::Batch(mut batch) if batch.items.len() == 1 => batch.items.pop(),
            _ => None,
        }
    }
}

impl Source {
    /// Verifies and reads a request. Its body is parsed before that only where the signature covers fields.
    pub fn verify_and_parse(
        &self,
        request: &RawRequest,
        fetched_keys: Option<&[PublicKey]>,
        now: Time,
        tolerance: Duration,
    ) -> Result<Received> {
        let content = self.content_of(request);
        let mut verified =
            Check { fetched_keys, now, tolerance, ..self.check(request, &content) }.verify(&self.schemes)?;
        if let Some(url) = verified.subscribe_url.take() {
            return Ok(Received { decoded: Decoded::Subscription(url), answer: None });
        }
        let header_type = self.type_headers.iter().find_map(|name| request.headers.get(name)?.to_str().ok());
        let lacks_proof = request.method == Method::GET && content != request.query;
        let body = Blob::new(content.clone());
        let arrival = Arrival {
            method: request.method.as_str().into(),
            headers: self.stored_headers(&request.headers),
            size: content.len() as u64,
            sha256: body.sha256,
            signed_id: verified.id.take(),
            header_type: header_type.filter(|text| text.len() <= MAX_ID).map(String::from),
            ..Arrival::default()
        };
        let prescribed = verified.answer.take();
        let mut decoded = self.decode_verified(body, arrival, verified, lacks_proof)?;
        if let Some(Event::Callback(callback)) = decoded.only_event_mut() {
            Arc::make_mut(callback).request_token = token_of(request);
        }
        Ok(Received { answer: prescribed.or_else(|| self.fixed_answer(&decoded)), decoded })
    }

    /// Reads a stored body again under today's config, with the ids and type that it came with.
    pub fn read_again(&self, arrival: &Arrival, body: Bytes) -> Decoded {
        let body = Blob::new(body);
        self.decode_stored(body.clone(), arrival.clone()).unwrap_or_else(|error| {
            let why = if error == ReceiveError::Undecryptable {
                "it cannot be decrypted".into()
            } else {
                error.to_string()
            };
            self.unparsed(body, arrival.clone(), why)
        })
    }

    /// Reads an event from the provider's own list, as if a callback had brought it.
    pub fn read_listed(&self, event: &Json) -> Option<WithBlobs<Event>> {
        let mut body = Tree::default();
        body.put(self.item_pointers.first().map_or(&[], |pointer| pointer.steps()), event);
        let bytes = event.text().as_bytes();
        let arrival = Arrival {
            method: Method::GET.as_str().into(),
            size: bytes.len() as u64,
            sha256: sha256(bytes),
            form: BodyForm::Document,
            origin: Origin::CatchUp,
            ..Arrival::default()
        };
        self.read_again(&arrival, Json::of(&body).text().to_owned().into()).into_only_event()
    }

    /// Refuses a request whose head lacks the proof.
    pub fn check_head(&self, request: &RawRequest) -> Result<()> {
        self.check(request, &request.body).check_head(&self.schemes)
    }

    /// The answer to a provider's test by GET, if the request is one.
    pub fn answer_query_handshake(&self, request: &RawRequest) -> Option<Result<IngressResponse>> {
        let handshake = self.query_handshake.as_ref().filter(|_| request.method == Method::GET)?;
        let challenge = request.parameter(&handshake.challenge_parameter).last()?;
        let mut offered = request.parameter(&handshake.token_parameter);
        let holds = offered.any(|offered| handshake.tokens.iter().any(|token| token.is(offered.as_bytes())));
        Some(if holds { Ok(IngressResponse::text(challenge.into())) } else { Err(ReceiveError::Wrong) })
    }

    pub fn content_of(&self, request: &RawRequest) -> Bytes {
        let proofs = || self.schemes.iter().flat_map(|scheme| &scheme.proof);
        request.content(|name| proofs().any(|at| matches!(at, Location::Query(proof) if proof == name)))
    }

    /// A check that takes a timestamp of any age.
    pub fn check<'a>(&'a self, request: &'a RawRequest, content: &'a Bytes) -> Check<'a> {
        Check {
            request,
            content,
            credentials: &self.credentials,
            fetched_keys: None,
            decoder: &self.decoder,
            item_pointers: &self.item_pointers,
            now: Time::default(),
            tolerance: Duration::MAX,
        }
    }

    fn stored_headers(&self, headers: &HeaderMap) -> Vec<(SmolStr, SmolStr)> {
        let mut stored = Vec::new();
        let mut bytes = 0;
        for name in &self.journal_headers {
            let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
            let value = values.reduce(|joined, next| format!("{joined}, {next}").into());
            let may_stay = |value: &Cow<str>| {
                bytes + value.len() <= MAX_HEADER_BYTES
                    && self.redaction.mask_tokens(value.as_bytes()).is_none()
            };
            if let Some(value) = value.filter(may_stay) {
                bytes += value.len();
                stored.push((name.as_str().into(), value.into()));
            }
        }
        stored
    }

    pub(super) fn answer_handshake(&self, item: &Item, verified: &Verified) -> Option<IngressResponse> {
        let handshake = self.handshake.as_ref().filter(|handshake| handshake.when.all(item))?;
        if handshake.event.is_some()
            && self.mapping.event_type.text(item).ok()?.as_deref() != handshake.event.as_deref()
        {
            return None;
        }
        let mut answer = BTreeMap::new();
        for (name, pointer) in &handshake.echo {
            answer.insert(name, Json::from(item.value.find(pointer)?));
        }
        let (algorithm, encoding) = self
            .schemes
            .first()
            .map_or((Algorithm::Sha256, Encoding::Hex), |scheme| (scheme.algorithm(), scheme.encoding));
        for (name, pointer) in &handshake.sign {
            let mac = verified.secret?.mac(algorithm, &[item.value.find(pointer)?.scalar()?]);
            answer.insert(name, Json::of(&encoding.encode(&mac)));
        }
        Some(IngressResponse::json(&answer))
    }

    fn fixed_answer(&self, decoded: &Decoded) -> Option<IngressResponse> {
        let fixed = self.answer.as_ref()?;
        let applies = match decoded {
            Decoded::Handshake(_) => false,
            Decoded::Event(WithBlobs { value: Event::Callback(callback), .. })
                if !fixed.events.is_empty() =>
            {
                matches_any(&fixed.events, callback.event_type.as_deref().unwrap_or_default())
            }
            _ => fixed.events.is_empty(),
        };
        applies.then(|| fixed.answer.clone())
    }
}
