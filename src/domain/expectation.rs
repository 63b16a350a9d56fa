//! What a client says that a success has to show, such as the amount and the currency of a payment.

use super::fingerprint::Fingerprint;
use super::refusal::Refusal;
use crate::json::{Decimal, Json, Pointer, Value};

const MAX_POINTERS: usize = 16;
const MAX_BYTES: usize = 2 << 10;

/// A JSON object in which each key is a pointer into a result, and each value is what has to be there.
#[derive(Clone, Debug, PartialEq)]
pub struct Expectation(Json);

/// The places at which a result fails an [`Expectation`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unmet {
    pub pointers: Vec<String>,
    /// Whether the result has nothing at one of them.
    pub lacks_value: bool,
}

enum Wanted<'a> {
    Exactly(Value<'a>),
    Between { min: Option<Decimal>, max: Option<Decimal> },
}

impl Expectation {
    /// Checks what a client has sent. An empty object expects nothing.
    pub fn new(json: &Json) -> Result<Option<Self>, Refusal> {
        let refuse = |why: String| Err(Refusal::Invalid(format!("`expect` {why}")));
        let document = json.document();
        if !document.root().is_object() {
            return refuse(r#"must be an object of JSON pointers, such as {"/amount": 1900}"#.into());
        }
        let mut names = Vec::new();
        let mut entries = Vec::new();
        let mut bytes = "{".len();
        for member in document.root().members() {
            let name = String::from_utf8_lossy(&member.name).into_owned();
            let entry = format!("{}:{}", Json::of(&name).text(), without_spacing(member.value));
            bytes += entry.len() + ",".len();
            if names.len() == MAX_POINTERS {
                return refuse(format!("has more than {MAX_POINTERS} pointers, from {name:?} on"));
            } else if bytes > MAX_BYTES {
                return refuse(format!("is over 2 KiB, from {name:?} on"));
            } else if names.contains(&name) {
                return refuse(format!("has {name:?} twice"));
            } else if Pointer::parse(&name).is_none() {
                return refuse(format!(
                    r#"has the key {name:?}, which is no JSON pointer such as "/amount""#
                ));
            } else if let Err(why) = Wanted::read(member.value) {
                return refuse(format!("at {name:?} {why}"));
            }
            names.push(name);
            entries.push(entry);
        }
        let compact = Json::parse(format!("{{{}}}", entries.join(",")));
        Ok(compact.ok().filter(|_| !entries.is_empty()).map(Self))
    }

    /// Takes an expectation that was checked before it was stored.
    pub fn restore(json: Json) -> Self {
        Self(json)
    }

    pub fn json(&self) -> &Json {
        &self.0
    }

    /// Equal expectations have equal fingerprints, in whatever order their pointers stand.
    pub(super) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of_json(Some(self.0.document().root()))
    }

    pub fn unmet_by(&self, result: Option<Value>) -> Unmet {
        let mut unmet = Unmet::default();
        for member in self.0.document().root().members() {
            let name = String::from_utf8_lossy(&member.name);
            let found = Pointer::parse(&name).and_then(|pointer| result?.find(&pointer));
            unmet.lacks_value |= found.is_none();
            if !found.zip(Wanted::read(member.value).ok()).is_some_and(|(found, wanted)| wanted.admits(found))
            {
                unmet.pointers.push(name.into());
            }
        }
        unmet
    }
}

impl Unmet {
    pub fn is_empty(&self) -> bool {
        self.pointers.is_empty()
    }
}

impl<'a> Wanted<'a> {
    fn read(value: Value<'a>) -> Result<Self, &'static str> {
        const FORMS: &str = "must be a string, a number, a boolean, or an object with `min`, `max` or both";
        if value.is_null() || value.is_array() {
            return Err(FORMS);
        } else if !value.is_object() {
            return Ok(Self::Exactly(value));
        }
        let (mut min, mut max) = (None, None);
        for member in value.members() {
            let bound = match &*member.name {
                b"min" if min.is_none() => &mut min,
                b"max" if max.is_none() => &mut max,
                _ => return Err(FORMS),
            };
            *bound = Some(Decimal::of(member.value).ok_or("has a bound that is no decimal number")?);
        }
        match (&min, &max) {
            (None, None) => Err(FORMS),
            (Some(min), Some(max)) if min > max => Err("has a `min` above its `max`"),
            _ => Ok(Self::Between { min, max }),
        }
    }

    fn admits(&self, found: Value) -> bool {
        match (self, Decimal::of(found)) {
            (Self::Exactly(wanted), Some(number)) => Decimal::of(*wanted) == Some(number),
            (Self::Exactly(wanted), None) => match wanted.string() {
                Some(text) => found.string() == Some(text),
                None => wanted.text() == found.text(),
            },
            (Self::Between { min, max }, number) => number.is_some_and(|number| {
                min.as_ref().is_none_or(|min| *min <= number) && max.as_ref().is_none_or(|max| number <= *max)
            }),
        }
    }
}

/// The size limit counts no spacing, so that an indented request is treated like a compact one.
fn without_spacing(value: Value) -> String {
    if value.is_object() { value.text().split_ascii_whitespace().collect() } else { value.text().into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new(text: &str) -> Result<Option<Expectation>, Refusal> {
        Expectation::new(&Json::parse(text).unwrap())
    }

    #[test]
    fn numbers_are_compared_exactly_and_other_text_letter_by_letter() {
        for (wanted, found, is_met) in [
            ("19", r#""19.00""#, true),
            (r#""19.0""#, "1.9e1", true),
            ("19", "19.000000000000000001", false),
            ("9007199254740993", "9007199254740992", false),
            (r#""eur""#, r#""e\u0075r""#, true),
            (r#""eur""#, r#""EUR""#, false),
            (r#""0e12""#, r#""0e34""#, false),
            ("true", "true", true),
            ("true", r#""true""#, false),
            ("19", "[19]", false),
            (r#"{"min":0,"max":"50"}"#, r#""50.00""#, true),
            (r#"{"min":0,"max":50}"#, "-0.01", false),
            (r#"{"max":50}"#, r#""free""#, false),
            (r#"{"min":0}"#, "null", false),
        ] {
            let expectation = new(&format!(r#"{{"/a":{wanted}}}"#)).unwrap().unwrap();
            let result = Json::parse(format!(r#"{{"a":{found}}}"#)).unwrap();
            let unmet = expectation.unmet_by(Some(result.document().root()));
            assert_eq!((unmet.is_empty(), unmet.lacks_value), (is_met, found == "null"), "{wanted} {found}");
        }
    }

    #[test]
    fn a_refusal_names_the_pointer() {
        let many: Vec<_> = (0..16).map(|n| format!(r#""/{n}":1"#)).collect();
        let long = format!(r#""{}""#, "x".repeat(MAX_BYTES));
        for value in [
            "null",
            "[1]",
            "{}",
            r#"{"min":"a"}"#,
            r#"{"min":2,"max":1}"#,
            r#"{"least":1}"#,
            r#"1,"/fee":2"#,
            &long,
        ] {
            assert!(
                new(&format!(r#"{{"/fee":{value}}}"#)).unwrap_err().to_string().contains("/fee"),
                "{value}"
            );
        }
        assert!(new(r#"{"fee":1}"#).unwrap_err().to_string().contains(r#""fee""#));
        assert!(
            new(&format!(r#"{{{},"/fee":1}}"#, many.join(","))).unwrap_err().to_string().contains("/fee")
        );
        assert!(new(&format!("{{{}}}", many.join(&format!(",{}", " ".repeat(500))))).unwrap().is_some());
        assert_eq!(new("{ }"), Ok(None));
    }
}
