//! The fields of a form or of a query string, as people fill them in.

use std::collections::BTreeMap;
use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::domain::{Named, Time};
use crate::http::problem::Problem;
use crate::view::{parse_end, parse_moment};

#[derive(Clone, Default)]
pub struct FormFields(BTreeMap<String, String>);

/// Drops the space that comes along when an id is pasted.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
}

impl FormFields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// The same fields, but for one.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        Self(self.0.clone().into_iter().chain([(name.into(), value.to_string())]).collect())
    }

    pub fn without(&self, names: &[&str]) -> Self {
        Self(
            self.pairs()
                .filter(|(name, _)| !names.contains(name))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|(_, value)| !value.is_empty())
    }

    pub fn encode(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(self.pairs()).finish()
    }

    /// The address of one of the console's own pages.
    pub fn place(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|place| {
            place.starts_with("/console") && place.bytes().all(|byte| byte.is_ascii_graphic())
        })
    }

    /// A value that a person has typed. An empty one counts as left out.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| trim(value)).filter(|value| !value.is_empty())
    }

    pub fn owned(&self, name: &str) -> Option<String> {
        self.get(name).map(String::from)
    }

    /// An id that one of our links has filled in, in which space counts.
    pub fn exact(&self, name: &str) -> Result<&str, Problem> {
        let value = self.0.get(name).map(String::as_str).filter(|value| !value.is_empty());
        value.ok_or_else(|| Problem::invalid(format!("the link lacks its `{name}`")))
    }

    pub fn word<T: Named>(&self, name: &str) -> Result<Option<T>, Problem> {
        let unknown = || Problem::invalid(format!("`{name}` must be one of: {}", T::names()));
        self.get(name).map(|word| T::from_name(word).ok_or_else(unknown)).transpose()
    }

    pub fn time(&self, name: &str, now: Time) -> Result<Option<Time>, Problem> {
        let read = if name.to_lowercase().ends_with("until") { parse_end } else { parse_moment };
        let parse = |text| read(text, now).map_err(|why| Problem::invalid(format!("`{name}` {why}")));
        self.get(name).map(parse).transpose()
    }
}

impl<S: Sync> FromRequestParts<S> for FormFields {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::parse(parts.uri.query().unwrap_or_default().as_bytes()))
    }
}
