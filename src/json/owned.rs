//! An owned JSON text.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::document::{Document, JsonError, Value};

/// A valid JSON text. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Json(Arc<RawValue>);

impl Json {
    pub fn parse(bytes: impl AsRef<[u8]>) -> Result<Self, JsonError> {
        Document::parse(bytes.as_ref()).map(|document| document.root().into())
    }

    /// Takes a text that was checked before it was stored. Unlike [`Json::parse`], this has no depth limit,
    /// because a notification nests a value that may already be at the limit.
    pub fn from_stored(bytes: Vec<u8>) -> Option<Self> {
        RawValue::from_string(String::from_utf8(bytes).ok()?).ok().map(|raw| Self(raw.into()))
    }

    /// The JSON form of a value of our own, or `null` if it has none.
    pub fn of(value: &impl Serialize) -> Self {
        serde_json::value::to_raw_value(value).map_or_else(|_| Self::null(), |raw| Self(raw.into()))
    }

    fn null() -> Self {
        Self(RawValue::NULL.to_owned().into())
    }

    pub fn document(&self) -> Document<'_> {
        Document::of_valid(self.text())
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }
}

impl From<Value<'_>> for Json {
    fn from(value: Value) -> Self {
        RawValue::from_string(value.text().into()).map_or_else(|_| Self::null(), |raw| Self(raw.into()))
    }
}

impl From<&RawValue> for Json {
    fn from(raw: &RawValue) -> Self {
        Self(raw.to_owned().into())
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(from).map(|raw| Self(raw.into()))
    }
}
