//! Removes credentials from a provider's JSON, and leaves every other byte as it was.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::document::Value;
use super::pointer::{Pointer, WILDCARD};

#[derive(Clone, Default)]
pub struct Redaction {
    /// Members of these names are removed at any depth.
    pub names: Vec<String>,
    /// Each of these removes the value at one place, or with a `*` in each item of an array.
    pub places: Vec<RedactedPlace>,
    /// A string is removed if it is one of these, or a URL or header value that carries one.
    pub tokens: Vec<String>,
    /// Tokens that are known only by their form: a prefix, and so many hexadecimal digits. They are masked.
    pub token_form: Option<(&'static str, usize)>,
}

#[derive(Clone)]
pub struct RedactedPlace {
    pub at: Pointer,
    /// A member stays if the object that holds it has one of these words at one of these pointers.
    pub unless: Vec<(Pointer, Vec<String>)>,
}

impl From<Pointer> for RedactedPlace {
    fn from(at: Pointer) -> Self {
        Self { at, unless: Vec::new() }
    }
}

/// The steps that are left of the way to a place.
type Remainder<'a> = (&'a [String], &'a RedactedPlace);

const UNMISTAKABLE_TOKEN_BYTES: usize = 12;

/// A part of the text, and what takes its place.
type Edit = (Range<usize>, &'static str);

impl Redaction {
    pub fn is_empty(&self) -> bool {
        !self.needs_document() && self.tokens.is_empty()
    }

    /// Whether it removes something that can only be found in a text that parses.
    pub fn needs_document(&self) -> bool {
        !self.names.is_empty() || !self.places.is_empty()
    }

    /// Bytes that do not parse, with an `*` for each byte of a token. This gives `None` if they hold none.
    pub fn mask_tokens(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut masked = self.mask_by_form(bytes);
        for token in &self.tokens {
            for start in memchr::memmem::find_iter(bytes, token) {
                masked.get_or_insert_with(|| bytes.to_vec())[start..start + token.len()].fill(b'*');
            }
        }
        masked
    }

    fn mask_by_form(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (prefix, length) = self.token_form?;
        let mut masked = None;
        for start in memchr::memmem::find_iter(bytes, prefix) {
            let digits = start + prefix.len()..start + prefix.len() + length;
            if bytes.get(digits.clone()).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)) {
                masked.get_or_insert_with(|| bytes.to_vec())[digits].fill(b'*');
            }
        }
        masked
    }

    /// The text of `value` without the redacted parts, or `None` if it has none.
    pub fn apply(&self, value: Value) -> Option<String> {
        self.remove(value, &self.places.iter().map(|place| (place.at.steps(), place)).collect::<Vec<_>>())
    }

    /// Redacts a value that came without a callback, as if it lay at each of `places` in one.
    /// Gives `None` if the whole of it is redacted.
    pub fn apply_at<'a>(&self, places: impl Iterator<Item = &'a Pointer>, value: Value) -> Option<String> {
        let mut paths = Vec::new();
        for place in places.map(Pointer::steps) {
            for redacted in &self.places {
                if place.starts_with(redacted.at.steps()) && redacted.unless.is_empty() {
                    return None;
                }
                paths.extend(redacted.at.steps().strip_prefix(place).map(|rest| (rest, redacted)));
            }
        }
        Some(self.remove(value, &paths).unwrap_or_else(|| value.text().into()))
    }

    fn remove(&self, value: Value, paths: &[Remainder]) -> Option<String> {
        let removed = self.remove_members(value, paths);
        let masked = self.mask_by_form(removed.as_deref().unwrap_or(value.text()).as_bytes());
        masked.and_then(|masked| String::from_utf8(masked).ok()).or(removed)
    }

    fn remove_members(&self, value: Value, paths: &[Remainder]) -> Option<String> {
        let text = value.text();
        let mut edits = Vec::new();
        self.find_edits(text.as_bytes(), value, paths, &mut edits);
        if edits.is_empty() {
            return None;
        }
        let mut redacted = String::with_capacity(text.len());
        let mut copied = 0;
        for (range, replacement) in edits {
            redacted.extend([&text[copied..range.start], replacement]);
            copied = range.end;
        }
        Some(redacted + &text[copied..])
    }

    fn find_edits(&self, whole: &[u8], value: Value, paths: &[Remainder], edits: &mut Vec<Edit>) {
        if self.names.is_empty() && paths.is_empty() && self.tokens.is_empty() {
            return;
        }
        // A value that is not an array is its own only item.
        let as_own_item = if value.is_object() { below(paths, |step| step == WILDCARD) } else { Vec::new() };
        let paths = &[paths, &as_own_item].concat();
        let mut previous_end = None;
        let mut kept_one = false;
        for member in value.members() {
            let paths = below(paths, |step| *step.as_bytes() == *member.name);
            let stays = |place: &RedactedPlace| {
                place.unless.iter().any(|(at, words)| value.has_word(at.steps(), words))
            };
            let removed = paths.iter().any(|(rest, place)| rest.is_empty() && !stays(place))
                || self.carries_token(member.quoted_name)
                || self.carries_token(member.value)
                || self.names.iter().any(|name| *name.as_bytes() == *member.name);
            let range = member.quoted_name.range_in(whole).start..member.value.range_in(whole).end;
            // A comma stays only between two members that both stay.
            if let Some(end) = previous_end.replace(range.end)
                && (removed || !kept_one)
            {
                edits.push((end..range.start, ""));
            }
            if removed {
                edits.push((range, ""));
            } else {
                kept_one = true;
                self.find_edits(whole, member.value, &paths, edits);
            }
        }
        for (position, item) in value.items().enumerate() {
            let paths = below(paths, |step| step == WILDCARD || step.parse() == Ok(position));
            if paths.iter().any(|(rest, _)| rest.is_empty()) || self.carries_token(item) {
                // An item becomes null, so that the others keep their positions.
                edits.push((item.range_in(whole), "null"));
            } else {
                self.find_edits(whole, item, &paths, edits);
            }
        }
    }

    /// A short token counts only as a whole word, so that it does not remove text that contains it by chance.
    fn carries_token(&self, value: Value) -> bool {
        let is_in = |token: &String, text: &[u8]| {
            memchr::memmem::find_iter(text, token).any(|start| {
                let neighbours = [text[..start].last(), text.get(start + token.len())];
                token.len() >= UNMISTAKABLE_TOKEN_BYTES
                    || neighbours
                        .into_iter()
                        .flatten()
                        .all(|byte| !byte.is_ascii_alphanumeric() && !b"-_.".contains(byte))
            })
        };
        let holds_one = |text: &[u8]| self.tokens.iter().any(|token| is_in(token, text));
        let basic_credentials = |text: &[u8]| STANDARD.decode(text.strip_prefix(b"Basic ")?).ok();
        !self.tokens.is_empty()
            && value.string().is_some_and(|text| {
                holds_one(&text) || basic_credentials(&text).is_some_and(|pair| holds_one(&pair))
            })
    }
}

/// The remainders of those paths whose first step matches.
fn below<'a>(paths: &[Remainder<'a>], matches: impl Fn(&str) -> bool) -> Vec<Remainder<'a>> {
    let split = paths.iter().filter_map(|(steps, place)| Some((steps.split_first()?, *place)));
    split.filter(|((first, _), _)| matches(first)).map(|((_, rest), place)| (rest, place)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Document;

    #[test]
    fn a_string_that_holds_a_token_is_removed_however_it_is_quoted() {
        let redaction =
            Redaction { tokens: vec!["a-long-secret-token".into(), "pin".into()], ..Redaction::default() };
        let text =
            r#"["POST \"/x?t=a-long-secret-token\" failed","t%3Da-long-secret-token","(t=pin)","spin"]"#;
        let redacted = redaction.apply(Document::parse(text.as_bytes()).unwrap().root());
        assert_eq!(redacted.unwrap(), r#"[null,null,null,"spin"]"#);

        let text = r#"{"a-long-secret-token":1,"echo":"Basic dXNlcjpwaW4=","other":"Basic dXNlcjp4"}"#;
        let redacted = redaction.apply(Document::parse(text.as_bytes()).unwrap().root());
        assert_eq!(redacted.unwrap(), r#"{"other":"Basic dXNlcjp4"}"#);
    }
}
