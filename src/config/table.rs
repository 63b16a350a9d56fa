//! Typed access to TOML, with layers for presets and a line for every error.
//!
//! serde's errors quote the value that they stumble on, which can be a secret. These never do.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::header::HeaderName;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::ConfigError;
use super::inputs::Inputs;
use super::keys::{self, Keys};
use super::values::Filling;
use crate::domain::{Named, parse_duration};
use crate::json::{Json, Pointer};

pub type Result<T> = std::result::Result<T, ConfigError>;

/// The text of one config file.
pub struct File<'a> {
    pub name: Option<String>,
    /// Relative paths start here.
    pub folder: PathBuf,
    pub inputs: &'a Inputs,
    text: String,
    /// The offset of each line feed. Errors are made and dropped while a config is read, so they have to be cheap.
    line_ends: Vec<usize>,
}

impl<'a> File<'a> {
    pub fn new(name: Option<String>, text: &str, folder: &Path, inputs: &'a Inputs) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { name, folder: folder.into(), inputs, text: text.into(), line_ends }
    }

    pub fn parse(&self) -> Result<DeTable<'_>> {
        DeTable::parse(&self.text).map(Spanned::into_inner).map_err(|error| {
            self.error(
                error.span().map(|span| span.start),
                format!("this is not valid TOML: {}", error.message()),
            )
        })
    }

    pub fn root<'b>(&'b self, document: &'b DeTable<'b>) -> Table<'b> {
        Table {
            layers: vec![(document, true)],
            place: Place { file: self, path: String::new(), offset: None, own: true, filling: None },
        }
    }

    fn error(&self, offset: Option<usize>, message: String) -> ConfigError {
        let line = offset.map(|offset| self.line_ends.partition_point(|end| *end < offset) + 1);
        ConfigError { file: self.name.clone(), line, message }
    }
}

/// Where something was written. What comes from a preset is blamed on the user's nearest table.
#[derive(Clone)]
struct Place<'a> {
    file: &'a File<'a>,
    path: String,
    offset: Option<usize>,
    own: bool,
    /// This is set inside a template.
    filling: Option<&'a Filling<'a>>,
}

impl Place<'_> {
    fn error(&self, what: impl Display) -> ConfigError {
        self.file.error(self.offset, format!("`{}` {what}", self.path.escape_debug()))
    }

    fn child(&self, key: &str, offset: usize, own: bool) -> Self {
        let path = if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) };
        Self {
            file: self.file,
            path,
            offset: own.then_some(offset).or(self.offset),
            own,
            filling: self.filling,
        }
    }
}

/// One table in several layers, of which the first to have a key wins. It may have none at all.
#[derive(Clone)]
pub struct Table<'a> {
    /// Each with whether it is the user's own, and not a preset's.
    layers: Vec<(&'a DeTable<'a>, bool)>,
    place: Place<'a>,
}

impl<'a> Table<'a> {
    pub fn error(&self, what: impl Display) -> ConfigError {
        self.place.error(what)
    }

    /// The file and line of this table.
    pub fn location(&self) -> String {
        self.error("").location()
    }

    /// Whether the user wrote this table.
    pub fn is_own(&self) -> bool {
        self.layers.iter().any(|(_, own)| *own)
    }

    /// Whether the user wrote this table for any other reason than to set `key`.
    pub fn is_own_beyond(&self, key: &str) -> bool {
        self.layers.iter().any(|(layer, own)| *own && (layer.len() != 1 || !layer.contains_key(key)))
    }

    pub fn has_preset(&self) -> bool {
        self.layers.iter().any(|(_, own)| !own)
    }

    pub fn exists(&self) -> bool {
        !self.layers.is_empty()
    }

    pub fn with_preset<'b>(&self, preset: &'b DeTable<'b>) -> Table<'b>
    where
        'a: 'b,
    {
        let mut layered: Table<'b> = self.clone();
        layered.layers.push((preset, false));
        layered
    }

    /// This table as a template, in which `{ value = "NAME" }` can stand.
    pub fn filled_from<'b>(&self, filling: &'b Filling<'b>) -> Table<'b>
    where
        'a: 'b,
    {
        let mut filled: Table<'b> = self.clone();
        filled.place.filling = Some(filling);
        filled
    }

    /// This table, written as an inline table of TOML.
    pub fn own_text(&self) -> String {
        let members: Vec<_> = self
            .entries()
            .map(|(key, value)| format!("{} = {}", toml::Value::from(key), value.own_text()))
            .collect();
        format!("{{ {} }}", members.join(", "))
    }

    /// This table over `wider`, with all that the user wrote before all that a preset says.
    pub fn over(mut self, wider: &Self) -> Self {
        self.layers.extend(&wider.layers);
        self.layers.sort_by_key(|(_, own)| !own);
        self
    }

    /// This table without what a preset says.
    pub fn own_only(mut self) -> Self {
        self.layers.retain(|(_, own)| *own);
        self
    }

    /// This table before all of `wider`, whoever wrote it.
    pub fn before(mut self, wider: &Self) -> Self {
        self.layers.extend(&wider.layers);
        self
    }

    /// Only the first layer that has any of some keys, for keys that are alternatives to each other.
    pub fn first_with(&self, keys: &[&str]) -> Self {
        let has_any = |(layer, _): &&(&DeTable, bool)| keys.iter().any(|key| layer.contains_key(*key));
        Self {
            layers: self.layers.iter().find(has_any).copied().into_iter().collect(),
            place: self.place.clone(),
        }
    }

    /// Whether the user wrote this key.
    pub fn has_own(&self, key: &str) -> bool {
        self.all(key).any(|value| value.is_own())
    }

    pub fn only(self, known: Keys) -> Result<Self> {
        for (layer, own) in &self.layers {
            if let Some(key) = layer.keys().find(|key| !known.contains(&key.get_ref().as_ref())) {
                let place = self.place.child(key.get_ref(), key.span().start, *own);
                return Err(place.error(format_args!("is an unknown key; {}", suggest(key.get_ref(), known))));
            }
        }
        Ok(self)
    }

    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.all(key).next()
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Value<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    pub fn or<T>(&self, key: &str, default: T, read: impl FnOnce(&Value<'a>) -> Result<T>) -> Result<T> {
        Ok(self.optional(key, read)?.unwrap_or(default))
    }

    pub fn required(&self, key: &str) -> Result<Value<'a>> {
        self.get(key).ok_or_else(|| self.error(format_args!("needs the key `{key}`; add it")))
    }

    /// A list, or one value in place of a list. Empty if the key is absent.
    pub fn list<T>(&self, key: &str, read: impl Fn(&Value<'a>) -> Result<T>) -> Result<Vec<T>> {
        self.or(key, Vec::new(), |value| value.list(read))
    }

    pub fn table(&self, key: &str) -> Result<Self> {
        let mut table = Self { layers: Vec::new(), place: self.place.child(key, 0, false) };
        for value in self.all(key) {
            let layer = value.table()?;
            if !table.exists() {
                table.place = layer.place;
            }
            table.layers.extend(layer.layers);
        }
        Ok(table)
    }

    /// The keys of all layers, a preset's first.
    pub fn keys(&self) -> Vec<&'a str> {
        let mut seen = BTreeSet::new();
        let keys = self.layers.iter().rev().flat_map(|(layer, _)| layer.keys());
        keys.map(|key| key.get_ref().as_ref()).filter(|key| seen.insert(*key)).collect()
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.keys().into_iter().filter_map(|key| Some((key, self.get(key)?)))
    }

    /// The tables inside this one. Their names go into URLs, keys and metrics, so they are plain.
    pub fn named(&self, known: Keys) -> Result<Vec<(&'a str, Self)>> {
        let one = |name: &'a str| {
            let table = self.table(name)?.only(known)?;
            if is_plain(name) {
                Ok((name, table))
            } else {
                Err(table.error(format_args!("needs a name of {PLAIN}")))
            }
        };
        self.keys().into_iter().map(one).collect()
    }

    pub fn folder(&self) -> &Path {
        &self.place.file.folder
    }

    /// The key's value in each layer that has it.
    pub fn all(&self, key: &str) -> impl Iterator<Item = Value<'a>> {
        self.layers.iter().filter_map(move |(layer, own)| {
            let value = layer.get(key)?;
            Some(Value { value, place: self.place.child(key, value.span().start, *own) })
        })
    }
}

pub const PLAIN: &str = "1 to 64 letters, digits, `_`, `-` and `.` that does not begin with `.`";

pub fn is_plain(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
    (1..=64).contains(&name.len()) && name.chars().all(allowed) && !name.starts_with('.')
}

/// The nearest of the `known` names if one is near, and else all of them.
pub fn suggest(wrong: &str, known: &[&str]) -> String {
    let distance = |name: &&&str| strsim::damerau_levenshtein(&wrong.to_lowercase(), name);
    match known.iter().min_by_key(distance) {
        Some(near) if distance(&near) <= 2 => format!("did you mean `{near}`?"),
        Some(_) => format!("use one of: {}", known.join(", ")),
        None => "none is defined".into(),
    }
}

pub struct Value<'a> {
    value: &'a Spanned<DeValue<'a>>,
    place: Place<'a>,
}

impl<'a> Value<'a> {
    /// A source's value is blamed by its own name, since whoever sent it does not know the template.
    pub fn error(&self, what: impl Display) -> ConfigError {
        match self.filling().and_then(|filling| filling.given.and(self.value_name())) {
            Some(name) => self.place.file.error(None, format!("the value `{name}` {what}")),
            None => self.place.error(what),
        }
    }

    pub fn filling(&self) -> Option<&'a Filling<'a>> {
        self.place.filling
    }

    fn own_text(&self) -> String {
        match self.table() {
            Ok(table) => table.own_text(),
            Err(_) if self.is_list() => {
                format!("[{}]", self.list(|item| Ok(item.own_text())).unwrap_or_default().join(", "))
            }
            Err(_) => self.place.file.text[self.value.span()].into(),
        }
    }

    pub fn is_own(&self) -> bool {
        self.place.own
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn is_list(&self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn table(&self) -> Result<Table<'a>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.error("must be a table"))?;
        Ok(Table { layers: vec![(table, self.place.own)], place: self.place.clone() })
    }

    pub fn list<T>(&self, mut read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        let Some(items) = self.value.get_ref().as_array() else { return Ok(vec![read(self)?]) };
        let place = |item: &Spanned<_>| {
            let offset = if self.place.own { Some(item.span().start) } else { self.place.offset };
            Place { offset, ..self.place.clone() }
        };
        items.iter().map(|value| read(&Self { value, place: place(value) })).collect()
    }

    /// A list that has at least one item, or one value in its place.
    pub fn one_or_more<T>(&self, read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.list(read)?;
        if items.is_empty() {
            Err(self.error("is an empty list; give at least one value"))
        } else {
            Ok(items)
        }
    }

    pub fn text(&self) -> Result<String> {
        self.value
            .get_ref()
            .as_str()
            .map(String::from)
            .ok_or_else(|| self.error("must be a string, in quotes"))
    }

    pub fn parsed<T, E: Display>(&self, parse: impl FnOnce(&str) -> std::result::Result<T, E>) -> Result<T> {
        parse(&self.text()?).map_err(|why| self.error(why))
    }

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

    /// A string, `{ env = "NAME" }` or `{ file = "path" }`. It is never empty.
    pub fn secret(&self) -> Result<String> {
        const FORMS: &str = r#"must be a string, { env = "NAME" } or { file = "path" }"#;
        if self.value_name().is_some() {
            return Err(self.error(match self.filling() {
                Some(_) => {
                    "cannot be a `value`: only a secret, a key, an account, a header or a credential can"
                }
                None => "can be a `value` only in a template",
            }));
        }
        let secret = if self.is_table() {
            let table = self.table()?.only(keys::SECRET)?;
            let found = match (table.optional("env", Self::text)?, table.get("file")) {
                (Some(name), None) => std::env::var(&name).map_err(|_| {
                    format!(
                        "needs the environment variable {}, which is not set; set it",
                        name.escape_debug()
                    )
                }),
                (None, Some(file)) => String::from_utf8(Self { place: self.place.clone(), ..file }.file()?)
                    .map_err(|_| "names a file that is not UTF-8; save it as UTF-8".into()),
                _ => Err(FORMS.into()),
            };
            found
                .map_err(|why| self.error(why))?
                .trim_start_matches('\u{feff}')
                .trim_end_matches(['\r', '\n'])
                .into()
        } else {
            self.text().map_err(|_| self.error(FORMS))?
        };
        if secret.trim().is_empty() { Err(self.error("is empty; give it a value")) } else { Ok(secret) }
    }

    pub fn parsed_secret<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<T> {
        parse(&self.secret()?).map_err(|why| self.error(why))
    }
}
