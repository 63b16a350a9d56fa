//! Reads secrets: from the file, from the environment, from other files, and from the values of a stored source.
//!
//! Only a key that is read as a credential can take a source's value. No such key can choose a host.

use std::fmt::Display;

use super::keys;
use super::table::{Result, Value};
use super::values::SourceValues;

/// This stands for a single value while a template is checked by itself.
const STAND_IN: &str = "value";

impl Value<'_> {
    /// Whether this is, or holds, a value that is not known yet.
    pub fn is_unfilled(&self) -> bool {
        let has_value =
            self.list(|item| Ok(item.value_name().is_some())).is_ok_and(|items| items.contains(&true));
        has_value && self.filling().is_some_and(|filling| filling.given.is_none())
    }

    /// Whether it is `{ env = … }` or `{ file = … }`, or in a template `{ value = … }`.
    pub fn names_secret(&self) -> bool {
        let is_reference = self.table().is_ok_and(|table| matches!(table.keys()[..], ["env" | "file"]));
        is_reference || (self.value_name().is_some() && self.filling().is_some())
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
