//! URLs with placeholders, filled so that a value stays one path segment or query value.

use hyper::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::placeholder::{Placeholder, Values};

/// Everything but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// It may hold a credential, so it has no `Debug` or `Display`.
#[derive(Clone)]
pub struct UrlTemplate {
    /// The scheme and the host, which no value can reach.
    origin: String,
    /// Text, each piece followed by a placeholder; and then the rest.
    pieces: Vec<(String, Placeholder)>,
    tail: String,
}

impl UrlTemplate {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.trim().split_once("://").ok_or("must begin with http:// or https://")?;
        let rest = rest.split('#').next().unwrap_or_default();
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let origin = format!("{}://{authority}", scheme.to_ascii_lowercase());
        if !origin.starts_with("http://") && !origin.starts_with("https://") {
            return Err("must begin with http:// or https://");
        } else if authority.contains('{') {
            return Err("must have no placeholder in its host");
        } else if authority.contains('@') {
            return Err("must hold no user or password; put them in a header");
        }
        let origin =
            url::Url::parse(&origin).or(Err("has no valid host and port"))?.origin().ascii_serialization();

        let mut runs = rest.split('{');
        let mut pieces = Vec::new();
        let mut tail = runs.next().unwrap_or_default().to_owned();
        for run in runs {
            let (name, text) = run.split_once('}').ok_or("has a `{` without its `}`")?;
            let placeholder = Placeholder::parse(name).ok_or(
                "may hold only {taskId}, {taskId.N}, {requestId}, {owner} and {metadata.KEY} in braces, \
                 or for `catch_up` {since} and {until}",
            )?;
            pieces.push((std::mem::replace(&mut tail, text.to_owned()), placeholder));
        }
        let template = Self { origin, pieces, tail };
        template.assemble(|_| Some("x".into())).or(Err("is not a valid URL"))?;
        Ok(template)
    }

    /// Puts a value from outside into the text of a URL, as one segment that is never read as a placeholder.
    pub fn with_segment(text: &str, marker: &str, value: &str) -> Result<String, &'static str> {
        let authority = text.split_once("://").and_then(|(_, rest)| rest.split(['/', '?']).next());
        if authority.is_none_or(|authority| authority.contains(marker)) {
            Err("cannot be a `value` here, because it would choose a URL's host")
        } else if matches!(value, "." | "..") {
            Err("cannot be a segment of a URL")
        } else {
            Ok(text.replace(marker, &utf8_percent_encode(value, ESCAPED).to_string()))
        }
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.pieces.iter().map(|(_, placeholder)| placeholder)
    }

    /// A URL without placeholders.
    pub fn parse_fixed(text: &str) -> Result<Uri, String> {
        match Self::parse(text)? {
            url if url.pieces.is_empty() => url.fill(Values::default()),
            _ => Err("must have no placeholder".into()),
        }
    }

    /// The fixed values in its query, any of which may be a credential.
    pub fn query_values(&self) -> impl Iterator<Item = &str> {
        let texts = self.pieces.iter().map(|(text, _)| text).chain([&self.tail]);
        texts.flat_map(|text| text.split(['?', '&'])).filter_map(|pair| Some(pair.split_once('=')?.1))
    }

    /// Fails with the reason why the URL must not be called.
    pub fn fill(&self, values: Values) -> Result<Uri, String> {
        self.assemble(|placeholder| placeholder.value(values))
    }

    fn assemble(&self, value_of: impl Fn(&Placeholder) -> Option<String>) -> Result<Uri, String> {
        let mut rest = String::new();
        for (text, placeholder) in &self.pieces {
            let value = value_of(placeholder)
                .ok_or_else(|| format!("the URL needs {}, and there is none", placeholder.describe()))?;
            rest.push_str(text);
            rest.extend(utf8_percent_encode(&value, ESCAPED));
        }
        rest.push_str(&self.tail);
        // Servers fold these segments even when they are encoded.
        if rest.split('?').next().unwrap_or_default().split('/').any(|segment| matches!(segment, "." | ".."))
        {
            return Err("a value would make `.` or `..` a segment of the URL's path".into());
        }
        format!("{}{rest}", self.origin).parse().or(Err("the values make no valid URL".into()))
    }
}

/// `url` with a query parameter, unless it has one of that name already.
pub fn with_default_parameter(url: &Uri, name: &str, value: &str) -> Result<Uri, String> {
    let query = url.query().unwrap_or_default();
    if form_urlencoded::parse(query.as_bytes()).any(|(known, _)| known == name) {
        return Ok(url.clone());
    }
    with_parameter(url, name, value)
}

/// `url` with a query parameter, in place of any that it has of that name.
pub fn with_parameter(url: &Uri, name: &str, value: &str) -> Result<Uri, String> {
    let text = url.to_string();
    let (base, query) = text.split_once('?').unwrap_or((&text, ""));
    let is_other = |pair: &&str| form_urlencoded::parse(pair.as_bytes()).any(|(known, _)| known != name);
    let others: String = query.split('&').filter(is_other).flat_map(|pair| [pair, "&"]).collect();
    let [name, value] = [name, value].map(|text| utf8_percent_encode(text, ESCAPED));
    format!("{base}?{others}{name}={value}").parse().or(Err("the values make no valid URL".into()))
}

/// Where a link in the answer from `url` leads, if that is on the same origin and so may get its credentials.
pub fn follow_on_same_origin(url: &Uri, link: &str) -> Option<Uri> {
    let from = url::Url::parse(&url.to_string()).ok()?;
    let mut to = from.join(link).ok()?;
    to.set_fragment(None);
    let is_plain = to.username().is_empty() && to.password().is_none();
    (is_plain && to.origin() == from.origin()).then(|| to.as_str().parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Json;

    #[test]
    fn a_parameter_replaces_its_namesake_and_a_default_does_not() {
        let url = Uri::from_static("http://h/events?page=1&a=%20");
        assert_eq!(with_parameter(&url, "page", "2 3").unwrap(), "http://h/events?a=%20&page=2%203");
        assert_eq!(with_default_parameter(&url, "page", "2").unwrap(), url);
    }

    #[test]
    fn a_link_is_followed_only_on_the_same_origin() {
        let follow =
            |link| follow_on_same_origin(&Uri::from_static("https://h/a/b"), link).map(|url| url.to_string());
        assert_eq!(follow("../c?d#e").as_deref(), Some("https://h/c?d"));
        assert_eq!(follow("HTTPS://H:443/c").as_deref(), Some("https://h/c"));
        for link in
            ["http://h/c", "https://h:444/c", "//other/c", "/\\other/c", "https://h@other/", "https://u@h/"]
        {
            assert_eq!(follow(link), None, "{link}");
        }
    }

    fn fill(template: &str, task_id: &str) -> Result<String, String> {
        let metadata = Json::parse(r#"{"repo":"a/b","n":7}"#).unwrap();
        let with = Values { task_id: Some(task_id), metadata: Some(&metadata), ..Values::default() };
        UrlTemplate::parse(template)?.fill(with).map(|uri| uri.to_string())
    }

    #[test]
    fn a_value_stays_one_segment_or_query_value() {
        let url = fill("https://h/{metadata.repo}/{taskId.1}?q={taskId}&n={metadata.n}", "x&y:../@é#");
        assert_eq!(url.unwrap(), "https://h/a%2Fb/..%2F%40%C3%A9%23?q=x%26y%3A..%2F%40%C3%A9%23&n=7");
    }

    #[test]
    fn what_cannot_stay_one_is_never_sent() {
        for (template, task_id) in [
            ("https://h/a/{taskId}", ".."),
            ("https://h/a/{taskId}/b", "."),
            ("https://h/a/.{taskId}", "."),
            ("https://h/a/{taskId.1}", "x:"),
            ("https://h/{metadata.absent}", "x"),
            ("https://h{taskId}/", "x"),
        ] {
            assert!(fill(template, task_id).is_err(), "{template} with {task_id}");
        }
    }
}
