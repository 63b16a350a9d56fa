//! Takes a request through the stages, up to the events that it holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, Method, Uri};

use super::body::{BodyDecoder, DecodeError};
use super::callback_url::token_of;
use super::error::ReceiveError;
use super::mapping::Event;
use super::request::{IngressResponse, RawRequest};
use super::signature::{Algorithm, Check, Encoding, Location, PublicKey, Verified};
use super::source::Source;
use crate::domain::policy::matches_any;
use crate::domain::{Arrival, Blob, BodyForm, MAX_ID, Origin, Time, UnreadableCallback, WithBlobs, sha256};
use crate::json::{Document, Item, Json, Tree, Value, split};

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
        let is_whole = request.method != Method::GET || content == request.query;
        let body = Blob::new(content.clone());
        let arrival = Arrival {
            method: request.method.to_string(),
            headers: self.stored_headers(&request.headers),
            size: content.len() as u64,
            sha256: body.sha256,
            signed_id: verified.id.take(),
            header_type: header_type.filter(|text| text.len() <= MAX_ID).map(String::from),
            ..Arrival::default()
        };
        let prescribed = verified.answer.take();
        let mut decoded = self.decode(body, arrival, Some(verified), is_whole)?;
        if let Some(Event::Callback(callback)) = decoded.only_event_mut() {
            Arc::make_mut(callback).request_token = token_of(request);
        }
        Ok(Received { answer: prescribed.or_else(|| self.fixed_answer(&decoded)), decoded })
    }

    /// Reads a stored body again under today's config, with the ids and type that it came with.
    pub fn read_again(&self, arrival: &Arrival, body: Bytes) -> Decoded {
        let body = Blob::new(body);
        self.decode(body.clone(), arrival.clone(), None, true).unwrap_or_else(|error| {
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
            method: Method::GET.to_string(),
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

    fn stored_headers(&self, headers: &HeaderMap) -> Vec<(String, String)> {
        let mut stored = Vec::new();
        let mut bytes = 0;
        for name in &self.journal_headers {
            let values = headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
            let value = values.reduce(|joined, next| format!("{joined}, {next}"));
            let may_stay = |value: &String| {
                bytes + value.len() <= MAX_HEADER_BYTES
                    && self.redaction.mask_tokens(value.as_bytes()).is_none()
            };
            if let Some(value) = value.filter(may_stay) {
                bytes += value.len();
                stored.push((name.as_str().into(), value));
            }
        }
        stored
    }

    /// `verified` is `None` for a stored body. `is_whole` is false if the proof was taken out of `body`.
    fn decode(
        &self,
        body: Blob,
        mut arrival: Arrival,
        mut verified: Option<Verified>,
        is_whole: bool,
    ) -> Result<Decoded> {
        let is_original = matches!(arrival.form, BodyForm::Exact | BodyForm::Unredacted);
        let decrypted = verified.as_mut().and_then(|verified| verified.plaintext.take());
        let was_decrypted = decrypted.is_some();
        let converted = match decrypted {
            Some(plaintext) => Some(plaintext.into()),
            None if !is_original => None,
            None => match self.decoder.to_json(&body.bytes, &arrival.method) {
                Err(DecodeError::Unreadable(why)) => {
                    self.check_account_of_undecoded(&body, &arrival)?;
                    return Ok(self.unparsed(body, arrival, why));
                }
                converted => converted?,
            },
        };
        let converted = converted.map(Blob::new);
        let text = converted.as_ref().unwrap_or(&body);
        let document = match Document::parse(&text.bytes) {
            Ok(document) => document,
            Err(error) if was_decrypted => return Ok(self.unparsed_event(text.clone(), arrival, error)),
            Err(error) => return Ok(self.unparsed(body.clone(), arrival, format!("the body is {error}"))),
        };

        let unwrap = self.unwrap.as_ref().filter(|unwrap| {
            // What is stored has mostly been unwrapped already.
            verified.is_some() || document.root().find(&unwrap.field).and_then(Value::string).is_some()
        });
        let unwrapped = unwrap
            .map_or(Ok(None), |unwrap| unwrap.open(document.root(), &self.credentials.decrypt_keys))?
            .map(Blob::new);
        let text = unwrapped.as_ref().unwrap_or(text);
        let inner = match unwrapped.as_ref().map(|blob| Document::parse(&blob.bytes)).transpose() {
            Ok(inner) => inner,
            Err(error) => return Ok(self.unparsed_event(text.clone(), arrival, error)),
        };
        let root = inner.as_ref().unwrap_or(&document).root();

        let first = Item::locate(root, &self.item_pointers);
        if let Some(answer) = verified.as_ref().and_then(|verified| self.answer_handshake(&first, verified)) {
            return Ok(Decoded::Handshake(answer));
        }
        // An unreadable body was stored without this check. Any other may have had its account redacted.
        let checks_account = verified.is_some() || is_original;
        if checks_account && !first.is_in_batch {
            self.check_account(&first)?;
        }
        if is_original {
            // A form can be reordered under the same signature, so its document is what identifies it.
            let without_bom = body.bytes.strip_prefix("\u{feff}".as_bytes()).map(sha256);
            arrival.document_hash =
                unwrapped.as_ref().or(converted.as_ref()).map(|blob| blob.sha256).or(without_bom);
        }

        let redacted = self.redaction.apply(root).map(Blob::new);
        let redacted_document = redacted.as_ref().and_then(|blob| Document::parse(&blob.bytes).ok());
        let root = redacted_document.as_ref().map_or(root, Document::root);
        let text = redacted.as_ref().unwrap_or(text);
        // The other fields of a form that carries its JSON in one field have not been redacted.
        let may_hold_secrets = converted.is_some()
            && self.decoder.form_field.is_some()
            && (!self.redaction.is_empty() || self.redaction.mask_tokens(&body.bytes).is_some());
        let is_changed =
            redacted.is_some() || unwrapped.is_some() || was_decrypted || may_hold_secrets || !is_whole;
        let item = if redacted.is_some() { Item::locate(root, &self.item_pointers) } else { first.clone() };
        let is_enclosed = !item.parents.is_empty() && !first.is_in_batch;
        let is_exact = is_original && !is_changed && !is_enclosed && !first.is_in_batch;
        let stored = if is_exact { &body } else { text };
        (arrival.form, arrival.body) = match (is_exact, is_enclosed) {
            (true, _) => (BodyForm::Exact, Some(body.whole())),
            (false, false) => (BodyForm::Document, Some(text.whole())),
            (false, true) => (BodyForm::Enclosed, Some(text.part(root.range_in(&text.bytes)))),
        };
        if first.is_in_batch {
            return self.split_batch(
                root,
                WithBlobs { value: arrival, blobs: vec![text.clone()] },
                checks_account,
            );
        }
        let mut event = self.map(&item, text, &arrival);
        event.blobs.extend((stored.sha256 != text.sha256).then(|| stored.clone()));
        Ok(Decoded::Event(event))
    }

    fn split_batch(&self, root: Value, whole: WithBlobs<Arrival>, checks_account: bool) -> Result<Decoded> {
        let texts =
            split(root, &self.item_pointers).map_err(|error| ReceiveError::TooLarge(error.to_string()))?;
        let mut items = Vec::with_capacity(texts.len());
        for text in texts.into_iter().map(Blob::new) {
            let document = Document::parse(&text.bytes).or(Err(ReceiveError::Wrong))?;
            let item = Item::locate(document.root(), &self.item_pointers);
            if checks_account {
                self.check_account(&item)?;
            }
            // An id from a header is the batch's, and would make its items duplicates of each other.
            let arrival = Arrival {
                body: Some(text.whole()),
                form: if item.parents.is_empty() { BodyForm::Document } else { BodyForm::Enclosed },
                document_hash: Some(text.sha256),
                signed_id: None,
                ..whole.value.clone()
            };

            items.push(self.map(&item, &text, &arrival));
        }
        Ok(Decoded::Batch(Batch { items, whole }))
    }

    fn check_account(&self, item: &Item) -> Result<()> {
        let is_ours = |named: std::result::Result<String, String>| named.ok() == self.credentials.account;
        if self.account_field.is_unset() || self.account_field.texts(item).any(is_ours) {
            Ok(())
        } else {
            Err(ReceiveError::WrongAccount)
        }
    }

    /// A form in another charset still names its account, which is ASCII.
    fn check_account_of_undecoded(&self, body: &Blob, arrival: &Arrival) -> Result<()> {
        if self.account_field.is_unset() {
            return Ok(());
        }
        let any_bytes = BodyDecoder { charset: encoding_rs::WINDOWS_1252, ..self.decoder.clone() };
        let Ok(Some(text)) = any_bytes.to_json(&body.bytes, &arrival.method) else { return Ok(()) };
        Document::parse(&text).map_or(Ok(()), |document| self.check_account(&document.root().into()))
    }

    /// Keeps an event that was decrypted or unwrapped, and is not JSON.
    fn unparsed_event(&self, text: Blob, arrival: Arrival, error: impl std::fmt::Display) -> Decoded {
        let arrival = Arrival { form: BodyForm::Document, document_hash: Some(text.sha256), ..arrival };
        self.unparsed(text, arrival, format!("the event in the body is {error}"))
    }

    /// A body that is no document cannot be redacted, except for the tokens in it.
    fn unparsed(&self, mut body: Blob, mut arrival: Arrival, parse_error: String) -> Decoded {
        let inflated = self.decoder.inflate(&body.bytes).ok().flatten();
        if let Some(masked) = self.redaction.mask_tokens(inflated.as_ref().unwrap_or(&body.bytes)) {
            body = Blob::new(masked);
            arrival.form = BodyForm::Document;
        }
        if self.redaction.needs_document() {
            arrival.form = BodyForm::Unredacted;
        }
        arrival.body = Some(body.whole());
        let event_id = arrival.signed_id.as_deref().map(Into::into);
        let event_type = arrival.header_type.clone();
        let callback = UnreadableCallback { arrival, parse_error, task_id: None, event_id, event_type };
        Decoded::Event(WithBlobs { value: Event::Refused(callback.into()), blobs: vec![body] })
    }

    fn answer_handshake(&self, item: &Item, verified: &Verified) -> Option<IngressResponse> {
        let handshake = self.handshake.as_ref().filter(|handshake| handshake.when.all(item))?;
        if handshake.event.is_some() && self.mapping.event_type.text(item).ok()? != handshake.event {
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
