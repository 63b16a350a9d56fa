//! Turns a verified or stored body into events: it converts, unwraps, redacts and splits it.

use bytes::Bytes;
use smol_str::SmolStr;

use super::body::{BodyDecoder, DecodeError};
use super::error::ReceiveError;
use super::mapping::Event;
use super::receive::{Batch, Decoded};
use super::signature::Verified;
use super::source::Source;
use super::unwrap::Unwrap;
use crate::domain::{Arrival, Blob, BodyForm, UnreadableCallback, WithBlobs, sha256};
use crate::json::JsonError;
use crate::json::{Document, Item, Value, split};

type Result<T> = std::result::Result<T, ReceiveError>;

/// A body, and the JSON text that it stands for.
struct OpenedBody {
    sent: Blob,
    text: Blob,
    conversion: Conversion,
}

#[derive(Clone, Copy, PartialEq)]
enum Conversion {
    None,
    /// The body was gzip or a form. Decoding it again gives the same text.
    Decoded,
    /// The text was decrypted or unwrapped, or a proof was taken out. Only the text may be stored.
    Extracted,
}

impl OpenedBody {
    fn as_sent(sent: Blob) -> Self {
        Self { text: sent.clone(), sent, conversion: Conversion::None }
    }

    fn converted(self, text: impl Into<Bytes>, conversion: Conversion) -> Self {
        Self { text: Blob::new(text.into()), conversion, ..self }
    }

    /// A form can be reordered under the same signature, so its document is what identifies it.
    fn document_hash(&self) -> Option<[u8; 32]> {
        match self.conversion {
            Conversion::None => self.sent.bytes.strip_prefix("\u{feff}".as_bytes()).map(sha256),
            Conversion::Decoded | Conversion::Extracted => Some(self.text.sha256),
        }
    }
}

impl Source {
    /// Reads a body that has just been verified. `lacks_proof` says that the proof was taken out of it.
    pub(super) fn decode_verified(
        &self,
        body: Blob,
        arrival: Arrival,
        mut verified: Verified,
        lacks_proof: bool,
    ) -> Result<Decoded> {
        let opened = match verified.plaintext.take() {
            Some(plaintext) => {
                Ok(OpenedBody::as_sent(body.clone()).converted(plaintext, Conversion::Extracted))
            }
            None => self.convert(&body, &arrival)?,
        };
        let mut opened = match opened {
            Ok(opened) => self.unwrap_event(opened, self.unwrap.as_ref())?,
            Err(why) => return Ok(self.unparsed(body, arrival, why)),
        };
        if lacks_proof {
            opened.conversion = Conversion::Extracted;
        }
        let document = match Document::parse(&opened.text.bytes) {
            Ok(document) => document,
            Err(error) => return Ok(self.not_json(&opened, arrival, error)),
        };
        match self.answer_handshake(&Item::locate(document.root(), &self.item_pointers), &verified) {
            Some(answer) => Ok(Decoded::Handshake(answer)),
            None => self.read_events(&opened, document.root(), arrival),
        }
    }

    /// Reads a body from the journal.
    pub(super) fn decode_stored(&self, body: Blob, arrival: Arrival) -> Result<Decoded> {
        let opened = if arrival.form.is_as_sent() {
            self.convert(&body, &arrival)?
        } else {
            Ok(OpenedBody::as_sent(body.clone()))
        };
        let opened = match opened {
            Ok(opened) => opened,
            Err(why) => return Ok(self.unparsed(body, arrival, why)),
        };
        // An event is stored unwrapped, unless it came before the source had its `unwrap`.
        let is_wrapped = |unwrap: &&Unwrap| {
            Document::parse(&opened.text.bytes)
                .is_ok_and(|document| document.root().find(&unwrap.field).and_then(Value::string).is_some())
        };
        let unwrap = self.unwrap.as_ref().filter(is_wrapped);
        let opened = self.unwrap_event(opened, unwrap)?;
        match Document::parse(&opened.text.bytes) {
            Ok(document) => self.read_events(&opened, document.root(), arrival),
            Err(error) => Ok(self.not_json(&opened, arrival, error)),
        }
    }

    /// Inflates gzip and converts a form. The inner error says why a body that is to be kept cannot be read.
    fn convert(&self, body: &Blob, arrival: &Arrival) -> Result<std::result::Result<OpenedBody, String>> {
        let as_sent = OpenedBody::as_sent(body.clone());
        match self.decoder.to_json(&body.bytes, &arrival.method) {
            Ok(None) => Ok(Ok(as_sent)),
            Ok(Some(text)) => Ok(Ok(as_sent.converted(text, Conversion::Decoded))),
            Err(DecodeError::Unreadable(why)) => {
                self.check_account_of_undecoded(body, arrival).map(|()| Err(why))
            }
            Err(too_large) => Err(too_large.into()),
        }
    }

    /// A text that is not JSON is given back as it is, for the next stage to report.
    fn unwrap_event(&self, opened: OpenedBody, unwrap: Option<&Unwrap>) -> Result<OpenedBody> {
        let Some(unwrap) = unwrap else { return Ok(opened) };
        let Ok(document) = Document::parse(&opened.text.bytes) else { return Ok(opened) };
        let event = unwrap.open(document.root(), &self.credentials.decrypt_keys)?;
        drop(document);
        Ok(match event {
            Some(event) => opened.converted(event, Conversion::Extracted),
            None => opened,
        })
    }

    /// Checks the account, redacts the document at `root`, and reads its events.
    fn read_events(&self, opened: &OpenedBody, root: Value, mut arrival: Arrival) -> Result<Decoded> {
        // Any other form has passed the account check before it was stored, and may have had its account redacted.
        let is_as_sent = arrival.form.is_as_sent();
        let first = Item::locate(root, &self.item_pointers);
        if is_as_sent {
            arrival.document_hash = opened.document_hash();
            if !first.is_in_batch {
                self.check_account(&first)?;
            }
        }

        let redacted = self.redaction.apply(root).map(Blob::new);
        let redacted_document = redacted.as_ref().and_then(|blob| Document::parse(&blob.bytes).ok());
        let root = redacted_document.as_ref().map_or(root, Document::root);
        let text = redacted.as_ref().unwrap_or(&opened.text);
        (arrival.form, arrival.body) = (BodyForm::Document, Some(text.whole()));
        if first.is_in_batch {
            return self.split_batch(
                root,
                WithBlobs { value: arrival, blobs: vec![text.clone()] },
                is_as_sent,
            );
        }

        let item = Item::locate(root, &self.item_pointers);
        if !item.parents.is_empty() {
            (arrival.form, arrival.body) = (BodyForm::Enclosed, Some(text.part(root.range_in(&text.bytes))));
        } else if is_as_sent && redacted.is_none() && self.may_store_as_sent(opened) {
            (arrival.form, arrival.body) = (BodyForm::Exact, Some(opened.sent.whole()));
        }
        let mut event = self.map(&item, text, &arrival);
        if arrival.form == BodyForm::Exact && opened.sent.sha256 != text.sha256 {
            event.blobs.push(opened.sent.clone());
        }
        Ok(Decoded::Event(event))
    }

    fn may_store_as_sent(&self, OpenedBody { sent, conversion, .. }: &OpenedBody) -> bool {
        match conversion {
            Conversion::None => true,
            // Where one field of a form carries the JSON, the other fields have not been redacted.
            Conversion::Decoded => {
                self.decoder.form_field.is_none()
                    || (self.redaction.is_empty() && self.redaction.mask_tokens(&sent.bytes).is_none())
            }
            Conversion::Extracted => false,
        }
    }

    fn not_json(&self, opened: &OpenedBody, arrival: Arrival, error: JsonError) -> Decoded {
        if opened.conversion != Conversion::Extracted {
            return self.unparsed(opened.sent.clone(), arrival, format!("the body is {error}"));
        }
        let arrival = Arrival { form: BodyForm::Document, document_hash: opened.document_hash(), ..arrival };
        self.unparsed(opened.text.clone(), arrival, format!("the event in the body is {error}"))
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
        let is_ours = |named: std::result::Result<SmolStr, String>| {
            named.ok().as_deref() == self.credentials.account.as_deref()
        };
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
        let any_bytes =
            BodyDecoder { charset: encoding_rs::WINDOWS_1252, charset_field: None, ..self.decoder.clone() };
        let Ok(Some(text)) = any_bytes.to_json(&body.bytes, &arrival.method) else { return Ok(()) };
        Document::parse(&text).map_or(Ok(()), |document| self.check_account(&document.root().into()))
    }

    /// A body that is no document cannot be redacted, except for the tokens in it.
    pub(super) fn unparsed(&self, mut body: Blob, mut arrival: Arrival, parse_error: String) -> Decoded {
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
}
