//! Looks inside a JSON text without building a tree or copying a value.
//!
//! One pass notes the length of every object and array. A walk can then step over a nested value at once,
//! so visiting every level does not read the deep ones again and again.

use super::pointer::WILDCARD;
use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserializer, Visitor};
use serde_json::value::RawValue;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::pointer::Pointer;

/// The deepest nesting that is accepted from outside. It bounds every recursion over a [`Value`].
pub const MAX_DEPTH: usize = 128;

/// Why a text is not acceptable JSON. It quotes nothing of the text.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("not UTF-8: {0}")]
    Encoding(#[from] std::str::Utf8Error),
    #[error("not JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("nested beyond {MAX_DEPTH} levels")]
    TooDeep,
}

/// A valid JSON text, with the extent of each of its objects and arrays.
pub struct Document<'a> {
    text: &'a str,
    /// These are in the order of their opening brackets.
    containers: SmallVec<[Container; 8]>,
    depth: usize,
}

#[derive(Clone, Copy)]
struct Container {
    bytes: u32,
    /// The number of containers in it, counting itself.
    containers: u32,
}

/// One value of a [`Document`].
#[derive(Clone, Copy)]
pub struct Value<'a> {
    text: &'a str,
    /// The value's own container, followed by all those in it. A scalar has none.
    containers: &'a [Container],
}

/// A member of an object. Its name is bytes, because JSON allows a lone surrogate and `str` does not.
pub struct Member<'a> {
    pub name: Cow<'a, [u8]>,
    pub value: Value<'a>,
    /// The name as it is written, with its quotes.
    pub(super) quoted_name: Value<'a>,
}

impl<'a> Document<'a> {
    /// Checks `bytes` without copying them. A leading byte order mark is skipped.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, JsonError> {
        let text = std::str::from_utf8(bytes)?;
        let raw: &RawValue = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        // `serde_json` applies no depth limit to a value that it only skips over.
        let document = Self::of_valid(raw.get());
        if document.depth > MAX_DEPTH { Err(JsonError::TooDeep) } else { Ok(document) }
    }

    pub(super) fn of_valid(text: &'a str) -> Self {
        let mut document = Self { text, containers: SmallVec::new(), depth: 0 };
        let mut open = SmallVec::<[_; 8]>::new();
        let mut at = 0;
        while let Some(byte) = text.as_bytes().get(at) {
            match byte {
                b'"' => at = closing_quote(text, at),
                b'{' | b'[' => {
                    open.push((document.containers.len(), at));
                    document.containers.push(Container { bytes: 0, containers: 0 });
                    document.depth = document.depth.max(open.len());
                }
                b'}' | b']' => {
                    if let Some((number, start)) = open.pop() {
                        let containers = (document.containers.len() - number) as u32;
                        document.containers[number] =
                            Container { bytes: (at + 1 - start) as u32, containers };
                    }
                }
                _ => {}
            }
            at += 1;
        }
        document
    }

    pub fn root(&self) -> Value<'_> {
        Value { text: self.text, containers: &self.containers }
    }
}

impl<'a> Value<'a> {
    pub const NULL: Value<'static> = Value { text: "null", containers: &[] };

    pub fn text(self) -> &'a str {
        self.text
    }

    /// Where this value lies in `whole`, the bytes that its document was parsed from.
    pub fn range_in(self, whole: &[u8]) -> Range<usize> {
        let start = self.text.as_ptr().addr() - whole.as_ptr().addr();
        start..start + self.text.len()
    }

    pub fn is_null(self) -> bool {
        self.text == "null"
    }

    pub fn is_object(self) -> bool {
        self.text.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.text.starts_with('[')
    }

    /// An object's members in their order, repeated names included. Any other value has none.
    pub fn members(self) -> impl Iterator<Item = Member<'a>> {
        let mut children = self.children(self.is_object());
        std::iter::from_fn(move || {
            let quoted_name = children.next()?;
            Some(Member { name: quoted_name.string()?, value: children.next()?, quoted_name })
        })
    }

    /// An array's items. Any other value has none.
    pub fn items(self) -> impl Iterator<Item = Self> {
        self.children(self.is_array())
    }

    /// The value that `pointer` points to, unless it is null or absent.
    ///
    /// The last of a repeated name counts, as in most parsers that a client would use.
    pub fn find(self, pointer: &Pointer) -> Option<Self> {
        pointer
            .steps()
            .iter()
            .try_fold(self, |value, step| value.child(step))
            .filter(|value| !value.is_null())
    }

    /// Whether one of `words` is at the end of `steps`, in which a `*` stands for any item of an array.
    pub fn has_word(self, steps: &[String], words: &[String]) -> bool {
        match steps.split_first() {
            None => self.word().is_some_and(|word| words.iter().any(|known| *known == word)),
            Some((step, rest)) if step == WILDCARD && self.is_array() => {
                self.items().any(|item| item.has_word(rest, words))
            }
            Some((step, rest)) => self.child(step).is_some_and(|child| child.has_word(rest, words)),
        }
    }

    fn child(self, step: &str) -> Option<Self> {
        if self.is_object() {
            self.members().filter(|member| *member.name == *step.as_bytes()).last().map(|member| member.value)
        } else {
            self.items().nth(step.parse().ok()?)
        }
    }

    /// The text of a string, or the digits of an integer of any size. These are the two forms of an id.
    pub fn scalar(self) -> Option<String> {
        let digits = self.text.strip_prefix('-').unwrap_or(self.text);
        if digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Some(self.text.to_owned());
        }
        String::from_utf8(self.string()?.into_owned()).ok()
    }

    /// Like [`Value::scalar`], but a boolean is the word `true` or `false`.
    pub fn word(self) -> Option<SmolStr> {
        match self.string() {
            Some(bytes) => str::from_utf8(&bytes).ok().map(SmolStr::new),
            None if matches!(self.text, "true" | "false") => Some(self.text.into()),
            None => self.scalar().map(SmolStr::from),
        }
    }

    /// Whether any object in it has two members of one name, on which parsers would disagree.
    pub fn repeats_a_name(self) -> bool {
        let mut names: Vec<_> = self.members().map(|member| member.name).collect();
        names.sort_unstable();
        names.windows(2).any(|pair| pair[0] == pair[1])
            || self.children(self.is_object() || self.is_array()).any(Self::repeats_a_name)
    }

    /// Whether any name, string or number in it contains `lowercase`, whatever its case and escapes.
    pub fn mentions(self, lowercase: &str) -> bool {
        if self.is_object() || self.is_array() {
            return self.children(true).any(|child| child.mentions(lowercase));
        }
        let text = self.string().unwrap_or(self.text.as_bytes().into());
        String::from_utf8_lossy(&text).to_lowercase().contains(lowercase)
    }

    /// The unescaped bytes of a string.
    pub fn string(self) -> Option<Cow<'a, [u8]>> {
        let inner = self.text.strip_prefix('"')?.strip_suffix('"')?;
        if !inner.contains('\\') {
            return Some(Cow::Borrowed(inner.as_bytes()));
        }
        serde_json::Deserializer::from_str(self.text).deserialize_bytes(Unescape).ok().map(Cow::Owned)
    }

    /// The values one level down. In an object, names and values take turns.
    fn children(self, wanted: bool) -> impl Iterator<Item = Self> {
        let (mut rest, mut containers) =
            if wanted { (&self.text[1..], &self.containers[1..]) } else { ("", self.containers) };
        std::iter::from_fn(move || {
            rest = rest.trim_start_matches([',', ':', ' ', '\n', '\r', '\t']);
            let (bytes, nested) = match rest.as_bytes().first()? {
                b'}' | b']' => return None,
                b'{' | b'[' => containers.first().map(|own| (own.bytes as usize, own.containers as usize))?,
                b'"' => (closing_quote(rest, 0) + 1, 0),
                _ => (rest.find([',', '}', ']', ' ', '\n', '\r', '\t'])?, 0),
            };
            let child = Self { text: rest.get(..bytes)?, containers: containers.get(..nested)? };
            rest = &rest[bytes..];
            containers = &containers[nested..];
            Some(child)
        })
    }
}

/// The position of the quote that ends the string which begins at `opening`.
fn closing_quote(text: &str, opening: usize) -> usize {
    let bytes = text.as_bytes();
    let mut at = opening + 1;
    while let Some(offset) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if bytes[at + offset] == b'"' {
            return at + offset;
        }
        at += offset + 2;
    }
    text.len()
}

struct Unescape;

impl Visitor<'_> for Unescape {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.to_vec())
    }
}
