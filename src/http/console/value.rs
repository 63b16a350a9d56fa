//! Shows JSON so that it can be read and copied, however large it is.

use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::fields::FormFields;
use super::parts::text;
use crate::json::{Json, pretty};
use crate::service::Services;
use crate::telemetry::clip;

/// A larger value is shown by its start, with a link to all of it.
pub const MAX_INLINE: usize = 64 << 10;
const PREVIEW_CHARS: usize = 2000;
/// Indenting can multiply a deep value's size. Beyond this, it is served as it is stored.
const MAX_INDENTED: usize = 32 << 20;

/// The JSON values on one page, by name. `?whole=NAME` on that page serves one as plain text.
pub struct JsonValues<'a> {
    /// The page's own URL.
    pub page: String,
    pub named: Vec<(String, Option<&'a Json>)>,
}

impl<'a> JsonValues<'a> {
    pub fn new(page: String, named: impl IntoIterator<Item = (&'a str, Option<&'a Json>)>) -> Self {
        Self { page, named: named.into_iter().map(|(name, value)| (name.into(), value)).collect() }
    }

    /// The answer to `?whole=`, if the request has that.
    pub async fn whole(&self, fields: &FormFields, services: &Services) -> Option<Response> {
        let value = self.get(fields.get("whole")?)?.clone();
        let indent =
            move |value: Json| pretty(value.text(), MAX_INDENTED).unwrap_or_else(|| value.text().into());
        Some(services.env.compute(value.text().len(), move || indent(value)).await.into_response())
    }

    pub fn show(&self, name: &str) -> Markup {
        let Some(value) = self.get(name) else { return html! { p.quiet { "None." } } };
        let whole = format!("{}{}whole={name}", self.page, if self.page.contains('?') { '&' } else { '?' });
        html! { @match pretty(value.text(), MAX_INLINE) {
            Some(indented) => pre.value tabindex="0" { (indented) },
            None => {
                pre.value tabindex="0" { (text(&clip(value.text(), PREVIEW_CHARS))) }
                p { a href=(whole) { "Open all " (bytesize::ByteSize(value.text().len() as u64).display().si()) " as text" } }
            }
        } }
    }

    /// A card for each of these names that has a value.
    pub fn cards(&self, names: &[&str]) -> Markup {
        html! { div.sides { @for name in names.iter().filter(|name| self.get(name).is_some()) {
            section.card { h2.name { (name) } (self.show(name)) }
        } } }
    }

    fn get(&self, name: &str) -> Option<&'a Json> {
        self.named.iter().find(|(known, _)| known == name)?.1
    }
}
