//! One kind of call to a provider: its method, URL, body, headers and credentials.
//!
//! Queries, submissions, cancels and catch-ups are all described this way, and [`super::caller`] makes them all.

use std::time::Duration;

use bytes::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method};

use super::auth::Signer;
use super::oauth::OAuth2;
use super::placeholder::{Placeholder, Values};
use super::text::{BodyTemplate, TextTemplate};
use super::url::UrlTemplate;
use crate::outbound::Call;

/// A shorter text is found in too many bodies to be taken for a credential.
pub(super) const MIN_CREDENTIAL_BYTES: usize = 6;

pub struct Endpoint {
    pub method: Method,
    pub url: UrlTemplate,
    pub body: Option<BodyTemplate>,
    pub headers: Vec<(HeaderName, TextTemplate)>,
    pub oauth2: Option<OAuth2>,
    pub signer: Option<Signer>,
    pub timeout: Duration,
    pub max_body: usize,
}

/// A header that is only `{owner}` is left out for a task without an owner, which is the account's own.
fn fill_header(
    name: &HeaderName,
    template: &TextTemplate,
    values: Values,
) -> Result<Option<HeaderValue>, String> {
    let is_printable = |value: String| value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if let Some(unfit) = template.placeholders().find(|one| !one.value(values).is_none_or(is_printable)) {
        return Err(format!("the header `{name}` needs {} in printable ASCII", unfit.describe()));
    }
    let text = match template.fill(values) {
        Ok(text) => text,
        Err(_) if template.is_only(&Placeholder::Owner) => return Ok(None),
        Err(absent) => {
            return Err(format!("the header `{name}` needs {}, and there is none", absent.describe()));
        }
    };
    let mut value = HeaderValue::try_from(text).map_err(|_| format!("the header `{name}` is not valid"))?;
    value.set_sensitive(true);
    Ok(Some(value))
}

impl Endpoint {
    /// The call, without its token or signature. This fails with the reason why it must not be made.
    pub fn call(&self, values: Values) -> Result<Call, String> {
        let mut call = Call { method: self.method.clone(), ..self.get(&self.url, values)? };
        if let Some(body) = &self.body {
            let body = body
                .fill(values)
                .map_err(|absent| format!("the body needs {}, and there is none", absent.describe()))?;
            call.body = body.text().to_owned().into();
            call.headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        Ok(call)
    }

    /// A GET of another URL, with the same headers.
    pub fn get(&self, url: &UrlTemplate, values: Values) -> Result<Call, String> {
        let mut headers = HeaderMap::new();
        for (name, template) in &self.headers {
            headers.extend(fill_header(name, template, values)?.map(|value| (name.clone(), value)));
        }
        let Self { timeout, max_body, .. } = *self;
        Ok(Call {
            method: Method::GET,
            url: url.fill(values)?,
            headers,
            body: Bytes::new(),
            timeout,
            max_body,
            fresh: false,
        })
    }

    /// The secrets in its body, and the fixed parts of its headers and of its URL's query that may be credentials.
    pub fn credentials(&self) -> impl Iterator<Item = &str> {
        let public = [header::ACCEPT, header::CONTENT_TYPE, header::USER_AGENT];
        let private = self.headers.iter().filter(move |(name, _)| !public.contains(name));
        let in_headers = private
            .flat_map(|(_, template)| template.fixed_parts())
            .filter_map(|text| text.rsplit(' ').next());
        in_headers
            .chain(self.url.query_values())
            .chain(self.body.iter().flat_map(BodyTemplate::secrets))
            .filter(|secret| secret.len() >= MIN_CREDENTIAL_BYTES)
    }

    pub fn is_repeated_in(&self, text: &str) -> bool {
        self.credentials().any(|secret| text.contains(secret))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(template: &str, owner: Option<&str>) -> Result<Option<String>, String> {
        let filled = fill_header(
            &header::FROM,
            &TextTemplate::parse(template, None),
            Values { owner, ..Values::default() },
        )?;
        Ok(filled.map(|value| value.to_str().unwrap().into()))
    }

    #[test]
    fn only_exact_names_are_replaced_and_a_value_stays_in_its_header() {
        let filled = fill(r#"{"as":"{owner}"} {Owner} {since} {"#, Some("{requestId}"));
        assert_eq!(filled.unwrap().unwrap(), r#"{"as":"{requestId}"} {Owner} {since} {"#);
        assert_eq!(fill("{owner}", None), Ok(None));
        assert!(fill("of {owner}", None).is_err());
        assert!(fill("{owner}", Some("a\r\nCookie: b")).is_err());
    }
}
