//! `{ value = "NAME" }`: the places in a template that each of its sources fills in.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::json::Json;

const MAX_BYTES: usize = 64 << 10;

/// What one source was given. It holds secrets, so it has no `Debug`.
pub struct SourceValues(pub(super) BTreeMap<String, Vec<String>>);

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
    pub fn parse(json: &Json) -> Result<Self, String> {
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
        members.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }
}
