//! `{ value = "NAME" }`: the places in a template that each of its sources fills in.
//!
//! Only a key that is read by a method of this file can take a value. No such key can choose a host.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::table::{Result, Value};
use crate::json::Json;

const MAX_BYTES: usize = 64 << 10;
/// This stands for a single value while a template is checked by itself.
const STAND_IN: &str = "value";

/// What one source was given. It holds secrets, so it has no `Debug`.
pub struct SourceValues(BTreeMap<String, Vec<String>>);

/// The values with which a template is being read.
#[derive(Default)]
pub struct Filling<'a> {
    /// This is `None` while the template is checked by itself.
    pub given: Option<&'a SourceValues>,
    /// The names that the template has asked for.
    pub asked: RefCell<BTreeSet<String>>,
}

impl SourceValues {
    /// Space around a value is dropped, since people paste these. An error never repeats a value.
    pub fn parse(json: &Json) -> std::result::Result<Self, String> {
        let document = json.document();
        if !document.root().is_object() || document.root().repeats_a_name() {
            return Err("`values` must be an object that has each name once".into());
        } else if json.text().len() > MAX_BYTES {
            return Err("`values` must have at most 64 KiB".into());
        }
        let members: BTreeMap<String, Json> =
            serde_json::from_str(json.text()).or(Err("`values` has a name that is not text"))?;
        let read = |(name, member): (String, Json)| {
            let document = member.document();
            let items = if document.root().is_array() {
                document.root().items().collect()
            } else {
                vec![document.root()]
            };
            let text = |item: crate::json::Value| {
                Some(item.scalar()?.trim().to_owned()).filter(|text| !text.is_empty())
            };
            match items.into_iter().map(text).collect::<Option<Vec<_>>>() {
                Some(texts) if !texts.is_empty() => Ok((name, texts)),
                _ => Err(format!(
                    "the value `{}` must be a string that is not empty, or a list of such",
                    name.escape_debug()
                )),
            }
        };
        members.into_iter().map(read).collect::<std::result::Result<_, _>>().map(Self)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }
}

impl Value<'_> {
    /// The name in `{ value = "NAME" }`.
    pub fn value_name(&self) -> Option<String> {
        let table = self.is_table().then(|| self.table().ok())?.filter(|table| table.keys() == ["value"])?;
        table.get("value")?.text().ok()
    }

    /// Whether this is, or holds, a value that is not known yet.
    pub fn is_unfilled(&self) -> bool {
        let has_value =
            self.list(|item| Ok(item.value_name().is_some())).is_ok_and(|items| items.contains(&true));
        has_value && self.filling().is_some_and(|filling| filling.given.is_none())
    }

    /// A secret, or a source's value for it.
    pub fn credential(&self) -> Result<String> {
        let mut texts = self.texts()?;
        if texts.len() > 1 {
            return Err(self.error("must be one string, and not a list"));
        }
        Ok(texts.pop().unwrap_or_else(|| STAND_IN.into()))
    }

    /// One secret or a list of them, in which a source's value can be a list too. Unfilled values are left out.
    pub fn credentials<T, E: Display>(
        &self,
        parse: impl Fn(&str) -> std::result::Result<T, E>,
    ) -> Result<Vec<T>> {
        let read = |item: &Self| {
            item.texts()?
                .iter()
                .map(|text| parse(text).map_err(|why| item.error(why)))
                .collect::<Result<Vec<_>>>()
        };
        Ok(self.list(read)?.into_iter().flatten().collect())
    }

    fn texts(&self) -> Result<Vec<String>> {
        let Some((name, filling)) = self.value_name().zip(self.filling()) else {
            return Ok(vec![self.secret()?]);
        };
        filling.asked.borrow_mut().insert(name.clone());
        let Some(SourceValues(given)) = filling.given else { return Ok(Vec::new()) };
        given.get(&name).cloned().ok_or_else(|| self.error("is missing"))
    }
}
