//! Typed access to TOML, with layers for presets and a line for every error.
//!
//! serde's errors quote the value that they stumble on, which can be a secret. These never do.

use std::collections::BTreeSet;
use std::fmt::Display;

use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::ConfigError;
use super::inputs::Inputs;
use super::keys::Keys;
use super::values::Filling;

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
pub(super) struct Place<'a> {
    pub file: &'a File<'a>,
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

    /// This table without the layers under the one that gives `key`.
    pub fn down_to(mut self, key: &str) -> Self {
        let giving = self.layers.iter().position(|(layer, _)| layer.contains_key(key));
        self.layers.truncate(giving.map_or(usize::MAX, |position| position + 1));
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
    pub(super) value: &'a Spanned<DeValue<'a>>,
    pub(super) place: Place<'a>,
}

impl<'a> Value<'a> {
    /// A source's value is blamed by its own name, since whoever sent it does not know the template.
    pub fn error(&self, what: impl Display) -> ConfigError {
        match self.filling().and_then(|filling| filling.given.and(self.value_name())) {
            Some(name) => self.place.file.error(None, format!("the value `{name}` {what}")),
            None => self.place.error(what),
        }
    }

    /// The name in `{ value = "NAME" }`.
    pub fn value_name(&self) -> Option<String> {
        let table = self.is_table().then(|| self.table().ok())?.filter(|table| table.keys() == ["value"])?;
        table.get("value")?.text().ok()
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
}
