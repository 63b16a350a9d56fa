//! Texts with placeholders: the values of headers, and the strings of a JSON body.

use secrecy::{ExposeSecret, SecretString};
use std::collections::BTreeMap;

use super::placeholder::{Placeholder, Values};
use crate::json::Json;

/// It may hold a credential, so it has no `Debug` or `Display`.
pub struct TextTemplate {
    /// Text, each piece followed by a placeholder; and then the rest.
    pieces: Vec<(String, Placeholder)>,
    tail: String,
}

/// A JSON value whose strings take placeholders. Each is filled first and encoded afterwards, so that no value can
/// break out of its string.
pub enum BodyTemplate {
    Text(TextTemplate),
    Fixed(Json),
    Secret(SecretString),
    List(Vec<Self>),
    Object(BTreeMap<String, Self>),
}

impl TextTemplate {
    /// A text that is sent as it is.
    pub fn fixed(text: &str) -> Self {
        Self { pieces: Vec::new(), tail: text.into() }
    }

    /// `{account}` is filled at once. Braces around anything but a placeholder's name stay as they are.
    pub fn parse(text: &str, account: Option<&str>) -> Self {
        let mut runs = text.split('{');
        let mut template = Self::fixed(runs.next().unwrap_or_default());
        for run in runs {
            let named = run.split_once('}').and_then(|(name, rest)| Some((Placeholder::parse(name)?, rest)));
            match (
                named.filter(|(placeholder, _)| !placeholder.is_time()),
                account.zip(run.strip_prefix("account}")),
            ) {
                (Some((placeholder, rest)), _) => {
                    template.pieces.push((std::mem::replace(&mut template.tail, rest.into()), placeholder));
                }
                (None, Some((account, rest))) => template.tail.extend([account, rest]),
                (None, None) => template.tail.extend(["{", run]),
            }
        }
        template
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.pieces.iter().map(|(_, placeholder)| placeholder)
    }

    /// The parts that are the same in every call.
    pub fn fixed_parts(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().map(|(text, _)| text.as_str()).chain([self.tail.as_str()])
    }

    pub fn is_only(&self, wanted: &Placeholder) -> bool {
        self.placeholders().eq([wanted]) && self.fixed_parts().all(str::is_empty)
    }

    /// This fails with the placeholder that has no value.
    pub fn fill(&self, values: Values) -> Result<String, &Placeholder> {
        let mut filled = String::new();
        for (text, placeholder) in &self.pieces {
            filled.extend([text.as_str(), &placeholder.value(values).ok_or(placeholder)?]);
        }
        Ok(filled + &self.tail)
    }
}

impl BodyTemplate {
    pub fn secrets(&self) -> Vec<&str> {
        match self {
            Self::Text(_) | Self::Fixed(_) => Vec::new(),
            Self::Secret(secret) => vec![secret.expose_secret()],
            Self::List(items) => items.iter().flat_map(Self::secrets).collect(),
            Self::Object(members) => members.values().flat_map(Self::secrets).collect(),
        }
    }

    pub fn fill(&self, values: Values) -> Result<Json, &Placeholder> {
        Ok(match self {
            Self::Text(text) => Json::of(&text.fill(values)?),
            Self::Fixed(json) => json.clone(),
            Self::Secret(secret) => Json::of(&secret.expose_secret()),
            Self::List(items) => {
                Json::of(&items.iter().map(|item| item.fill(values)).collect::<Result<Vec<_>, _>>()?)
            }
            Self::Object(members) => {
                let filled =
                    members.iter().map(|(name, member)| member.fill(values).map(|json| (name, json)));
                Json::of(&filled.collect::<Result<BTreeMap<_, _>, _>>()?)
            }
        })
    }
}
