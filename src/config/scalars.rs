//! Reads the plain types of a config: flags, numbers, durations, sizes, pointers and paths.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::header::HeaderName;
use toml::de::DeValue;

use super::table::{Result, Value};
use crate::domain::{Named, parse_duration};
use crate::json::{Json, Pointer};

impl Value<'_> {
    pub fn flag(&self) -> Result<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.error("must be true or false"))
    }

    /// A string, or the text of a boolean or an integer.
    pub fn scalar(&self) -> Result<String> {
        match self.value.get_ref() {
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            DeValue::Integer(integer) if integer.radix() == 10 => Ok(integer.as_str().into()),
            _ => self.text(),
        }
    }

    /// An id, which may be written as an integer or be kept like a secret.
    pub fn id(&self) -> Result<String> {
        let id = if self.is_table() { self.credential()? } else { self.scalar()? }.trim().to_owned();
        if id.contains(char::is_control) { Err(self.error("must be one line of text")) } else { Ok(id) }
    }

    /// A string, a boolean, an integer or a list of those, as JSON.
    pub fn json(&self) -> Result<Json> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(Json::of(text)),
            DeValue::Array(_) => Ok(Json::of(&self.list(Self::json)?)),
            _ => {
                let parsed = self.scalar().ok().and_then(|text| Json::parse(text).ok());
                parsed.ok_or_else(|| self.error("must be a string, a boolean, an integer or a list"))
            }
        }
    }

    pub fn number(&self) -> Option<f64> {
        match self.value.get_ref() {
            DeValue::Integer(integer) => {
                i64::from_str_radix(integer.as_str(), integer.radix()).ok().map(|n| n as f64)
            }
            DeValue::Float(float) => float.as_str().parse().ok(),
            _ => None,
        }
    }

    pub fn integer(&self, range: RangeInclusive<u32>) -> Result<u32> {
        let (min, max) = range.into_inner();
        let number = self
            .number()
            .filter(|number| number.fract() == 0.0 && (min.into()..=max.into()).contains(number));
        number
            .map(|number| number as u32)
            .ok_or_else(|| self.error(format_args!("must be a whole number from {min} to {max}")))
    }

    pub fn word<T: Named>(&self) -> Result<T> {
        T::from_name(&self.text()?).ok_or_else(|| self.error(format_args!("must be one of: {}", T::names())))
    }

    pub fn duration(&self) -> Result<Duration> {
        const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
        let span = self.text().ok().and_then(|text| parse_duration(&text));
        span.filter(|span| (Duration::from_millis(1)..=CENTURY).contains(span)).ok_or_else(|| {
            self.error(r#"must be a duration from "1ms" to 100 years, such as "250ms", "30s" or "7d""#)
        })
    }

    pub fn duration_or_zero(&self) -> Result<Duration> {
        match self.text().ok().and_then(|text| parse_duration(&text)) {
            Some(Duration::ZERO) => Ok(Duration::ZERO),
            _ => self.duration(),
        }
    }

    pub fn size(&self) -> Result<usize> {
        let size = self
            .text()
            .ok()
            .and_then(|text| text.parse::<bytesize::ByteSize>().ok())
            .map(|size| size.as_u64());
        let size =
            size.or(self.number().map(|bytes| bytes as u64)).filter(|bytes| (1..=64 << 20).contains(bytes));
        size.map(|bytes| bytes as usize)
            .ok_or_else(|| self.error(r#"must be a size up to "64MiB", such as "64KiB""#))
    }

    pub fn pointer(&self) -> Result<Pointer> {
        self.parsed(|text| Pointer::parse(text).ok_or(r#"must be a JSON pointer, such as "/data/id""#))
    }

    pub fn header(&self) -> Result<HeaderName> {
        self.parsed(|text| text.parse().or(Err("must be the name of a header")))
    }

    pub fn path(&self) -> Result<PathBuf> {
        self.parsed(|text| {
            if text.is_empty() { Err("is empty; name a path") } else { Ok(self.place.file.folder.join(text)) }
        })
    }

    /// The bytes of the file whose path this is.
    pub fn file(&self) -> Result<Vec<u8>> {
        self.read(&self.path()?)
    }

    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        self.place.file.inputs.read(path).map_err(|error| {
            self.error(format_args!(
                "needs the file {}, which cannot be read: {error}; check its path and permissions",
                path.display()
            ))
        })
    }
}
