//! Turns the bytes that were sent into JSON: it inflates gzip, and converts forms.
//!
//! `Content-Type` and `Content-Encoding` are not signed, so the bytes themselves say what they are.

use std::io::Read;

use bytes::Bytes;
use encoding_rs::Encoding;
use flate2::read::MultiGzDecoder;
use hyper::Method;

use super::error::ReceiveError;
use super::form;
use crate::domain::named;
use crate::json::Json;

/// Inflating this much takes no noticeable time.
const SMALL_BYTES: usize = 32 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

named! {
    /// `form` also reads a body that is plainly JSON.
    pub enum BodyFormat {
        Json = "json",
        Form = "form",
    }
}

#[derive(Clone)]
pub struct BodyDecoder {
    pub format: BodyFormat,
    /// The form field that holds the JSON, where one does.
    pub form_field: Option<String>,
    /// The charset of forms.
    pub charset: &'static Encoding,
    /// The field in which a form declares its own charset, which then wins.
    pub charset_field: Option<String>,
    /// This bounds a body both before and after it is inflated.
    pub max_body: usize,
}

pub enum DecodeError {
    TooLarge(usize),
    Unreadable(String),
}

/// A body that has to be read for its signature, and cannot be, is not verified.
impl From<DecodeError> for ReceiveError {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::TooLarge(max) => {
                Self::TooLarge(format!("the inflated body is over the limit of {max} bytes"))
            }
            DecodeError::Unreadable(_) => Self::Malformed("the body".into(), "signature"),
        }
    }
}

impl BodyDecoder {
    /// About how many bytes decoding has to work on. Only inflating shows whether a gzip stays small.
    pub fn work(&self, sent: &[u8]) -> usize {
        if !sent.starts_with(&GZIP_MAGIC) {
            return sent.len();
        }
        let trial = (sent.len() <= SMALL_BYTES).then(|| {
            std::io::copy(&mut MultiGzDecoder::new(sent).take(SMALL_BYTES as u64), &mut std::io::sink())
        });
        match trial {
            Some(Ok(size)) if size < SMALL_BYTES as u64 => size as usize,
            Some(Err(_)) => SMALL_BYTES,
            _ => self.max_body,
        }
    }

    /// This gives `None` for a body that is not compressed.
    pub fn inflate(&self, sent: &[u8]) -> Result<Option<Bytes>, DecodeError> {
        if !sent.starts_with(&GZIP_MAGIC) {
            return Ok(None);
        }
        let mut inflated = Vec::new();
        match MultiGzDecoder::new(sent).take(self.max_body as u64 + 1).read_to_end(&mut inflated) {
            Ok(size) if size > self.max_body => Err(DecodeError::TooLarge(self.max_body)),
            Ok(_) => Ok(Some(inflated.into())),
            Err(error) => Err(DecodeError::Unreadable(format!("the body is not whole gzip: {error}"))),
        }
    }

    /// The JSON text that `sent` stands for, or `None` if it is to be parsed as it is.
    pub fn to_json(&self, sent: &Bytes, method: &str) -> Result<Option<Bytes>, DecodeError> {
        let inflated = self.inflate(sent)?;
        let body = inflated.as_ref().unwrap_or(sent);
        let start = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start();
        let is_json = self.format == BodyFormat::Json || start.starts_with(b"{") || start.starts_with(b"[");
        if is_json && method != Method::GET {
            return Ok(inflated);
        }
        let json = self.convert_form(start).map_err(DecodeError::Unreadable)?;
        Ok(Some(json.text().to_owned().into()))
    }

    /// The reverse of [`BodyDecoder::to_json`], for a made-up callback.
    pub fn to_form(&self, fields: &Json) -> Bytes {
        let encode = |charset| form::from_json(fields.document().root(), charset, form::FormArrays::Indexed);
        let declared =
            form::fields(encode(self.charset).as_bytes()).and_then(|fields| self.charset_of(&fields));
        encode(declared.unwrap_or(self.charset)).into()
    }

    fn charset_of(&self, fields: &[form::RawField]) -> Result<&'static Encoding, String> {
        let is_declaration = |(name, value): &&form::RawField| {
            Some(&**name) == self.charset_field.as_deref().map(str::as_bytes) && !value.is_empty()
        };
        let Some((_, label)) = fields.iter().find(is_declaration) else { return Ok(self.charset) };
        let known = Encoding::for_label(label).filter(|charset| charset.is_ascii_compatible());
        known.ok_or_else(|| "the form declares a charset that is unknown".into())
    }

    fn convert_form(&self, body: &[u8]) -> Result<Json, String> {
        let fields = form::fields(body)?;
        let texts = form::texts(&fields, self.charset_of(&fields)?)?;
        match texts.iter().find(|(name, _)| Some(name.as_ref()) == self.form_field.as_deref()) {
            Some((_, inner)) => Json::parse(inner.as_bytes()).map_err(|error| format!("the body is {error}")),
            None if body.contains(&b'=') => Ok(form::to_json(&texts)),
            None => Err("the body is neither a form nor JSON".into()),
        }
    }
}
