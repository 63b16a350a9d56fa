//! Where a fact lies in a body, and what a status word means.

use super::time::parse_time;
use crate::domain::Time;
use std::fmt;
use std::time::Duration;

use crate::domain::{MAX_ID, State};
use crate::json::{Item, Pointer, Value};
use smol_str::{SmolStr, StrExt, format_smolstr};

/// A Unix time with more digits is in milliseconds.
const SECONDS_DIGITS: usize = 11;

/// A pointer from an event, or with each leading `^` from the next object that encloses it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Path {
    pub up: usize,
    pub pointer: Pointer,
}

/// Places to look, in order. A place of several parts joins their texts with `:`.
#[derive(Clone, Debug, Default)]
pub struct Field(pub Vec<Vec<Part>>);

#[derive(Clone, Debug)]
pub struct Part {
    pub origin: Origin,
    /// The part counts only if this is there, and is not an empty string.
    pub guard: Option<Path>,
    /// The part counts only if this is not there.
    pub exclusion: Option<Path>,
    /// The part counts only if the event meets all of `wanted` and none of `unwanted`.
    pub wanted: Conditions,
    pub unwanted: Conditions,
    /// Only the text behind the last `after` and in front of the first `before` counts.
    pub after: Option<String>,
    pub before: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Origin {
    At(Path),
    Text(String),
    /// The first item of an array that meets all of `wanted` and none of `unwanted`.
    FirstOf {
        array: Path,
        wanted: Conditions,
        unwanted: Conditions,
    },
}

/// Paths, each with the words that its value may be. A `*` in a path stands for any item of an array.
#[derive(Clone, Debug, Default)]
pub struct Conditions(pub Vec<(Path, Vec<String>)>);

impl Path {
    pub fn parse(text: &str) -> Option<Self> {
        let pointer = text.trim_start_matches('^');
        Some(Self { up: text.len() - pointer.len(), pointer: Pointer::parse(pointer)? })
    }

    pub fn find<'a>(&self, item: &Item<'a>) -> Option<Value<'a>> {
        item.ancestor(self.up)?.find(&self.pointer)
    }

    /// Whether something is there other than null or an empty string.
    pub fn is_present(&self, item: &Item) -> bool {
        self.find(item).is_some_and(|value| value.text() != "\"\"")
    }
}

impl Conditions {
    /// Each path, and whether its value is one of its words.
    pub fn checks(&self, item: &Item) -> impl Iterator<Item = (&Path, bool)> {
        self.0.iter().map(|(path, words)| {
            (path, item.ancestor(path.up).is_some_and(|from| from.has_word(path.pointer.steps(), words)))
        })
    }

    pub fn any(&self, item: &Item) -> bool {
        self.checks(item).any(|(_, holds)| holds)
    }

    pub fn all(&self, item: &Item) -> bool {
        self.checks(item).all(|(_, holds)| holds)
    }
}

impl From<Origin> for Part {
    fn from(origin: Origin) -> Self {
        Self {
            origin,
            guard: None,
            exclusion: None,
            wanted: Conditions::default(),
            unwanted: Conditions::default(),
            after: None,
            before: None,
        }
    }
}

impl Part {
    fn applies(&self, item: &Item) -> bool {
        self.guard.as_ref().is_none_or(|guard| guard.is_present(item))
            && self.exclusion.as_ref().is_none_or(|exclusion| !exclusion.is_present(item))
            && self.wanted.all(item)
            && !self.unwanted.any(item)
    }

    fn value<'a>(&self, item: &Item<'a>) -> Option<Value<'a>> {
        match &self.origin {
            _ if !self.applies(item) => None,
            Origin::At(path) => path.find(item),
            Origin::Text(_) => None,
            Origin::FirstOf { array, wanted, unwanted } => array
                .find(item)?
                .items()
                .find(|one| wanted.all(&(*one).into()) && !unwanted.any(&(*one).into())),
        }
    }

    /// An empty text counts as absent.
    fn text(&self, item: &Item) -> Option<Result<SmolStr, String>> {
        let whole = match &self.origin {
            Origin::Text(text) => self.applies(item).then(|| text.into())?,
            _ => match self.value(item)?.word() {
                Some(text) => text,
                None => return Some(Err(format!("{self} is neither a string nor an integer"))),
            },
        };
        let text =
            self.after.as_ref().and_then(|after| whole.rsplit_once(after)).map_or(&*whole, |(_, rest)| rest);
        let text =
            self.before.as_ref().and_then(|before| text.split_once(before)).map_or(text, |(start, _)| start);
        match text.len() {
            0 => None,
            1..=MAX_ID => Some(Ok(text.into())),
            _ => Some(Err(format!("{self} is longer than {MAX_ID} bytes"))),
        }
    }
}

impl Field {
    pub fn at(pointer: &str) -> Self {
        Self(Path::parse(pointer).map(|path| vec![Origin::At(path).into()]).into_iter().collect())
    }

    pub fn is_unset(&self) -> bool {
        self.0.is_empty()
    }

    /// The places within the event that it points to.
    pub fn pointers(&self) -> impl Iterator<Item = &Pointer> {
        self.0.iter().flatten().filter_map(|part| match &part.origin {
            Origin::At(Path { up: 0, pointer }) => Some(pointer),
            _ => None,
        })
    }

    /// The first value that is there.
    pub fn value<'a>(&self, item: &Item<'a>) -> Option<Value<'a>> {
        self.0.iter().find_map(|place| place.first()?.value(item))
    }

    /// The first time that is there and can be read.
    pub fn time(&self, item: &Item) -> Option<Time> {
        self.0.iter().find_map(|place| event_time(place.first()?.value(item)?))
    }

    /// The first text that is there. Fails, with the reason, on a value that cannot serve as one.
    pub fn text(&self, item: &Item) -> Result<Option<SmolStr>, String> {
        self.texts(item).next().transpose()
    }

    pub fn texts(&self, item: &Item) -> impl Iterator<Item = Result<SmolStr, String>> {
        self.0.iter().filter_map(move |place| {
            let mut joined = None;
            for part in place {
                joined = Some(match (joined, part.text(item)?) {
                    (_, Err(why)) => return Some(Err(why)),
                    (Some(before), Ok(text)) => format_smolstr!("{before}:{text}"),
                    (None, Ok(text)) => text,
                });
            }
            joined.map(Ok)
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", "^".repeat(self.up), self.pointer)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.origin, &self.guard) {
            (Origin::At(path) | Origin::FirstOf { array: path, .. }, _) | (_, Some(path)) => {
                write!(f, "`{path}`")
            }
            (Origin::Text(text), None) => write!(f, "{text:?}"),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |place: &Vec<Part>| place.iter().map(Part::to_string).collect::<Vec<_>>().join(" with ");
        f.write_str(&self.0.iter().map(place).collect::<Vec<_>>().join(" or "))
    }
}

/// A source's status words, in lower case.
#[derive(Clone, Debug, Default)]
pub struct Statuses {
    pub words: Vec<(String, State)>,
    /// The words that say only that something has changed, so that the provider has to be asked.
    pub hints: Vec<String>,
}

impl Statuses {
    pub fn state(&self, word: &str) -> Option<State> {
        let word = word.trim().to_lowercase_smolstr();
        self.words.iter().find(|(known, _)| *known == word).map(|(_, state)| *state)
    }

    /// The first of a field's words that is known. If none is, this gives all that are there, without a state.
    pub fn read(&self, field: &Field, item: &Item) -> Result<(SmolStr, Option<State>), String> {
        let mut unknown = Vec::new();
        for word in field.texts(item) {
            let word = word?;
            match self.state(&word) {
                Some(state) => return Ok((word, Some(state))),
                None => unknown.push(word),
            }
        }
        if unknown.is_empty() {
            Err(format!("the status is missing: there is no {field}"))
        } else {
            Ok((unknown.join(", ").into(), None))
        }
    }

    /// Whether the words that [`Statuses::read`] found no state for are a hint.
    pub fn is_hint(&self, unknown: &str) -> bool {
        self.hints.contains(&unknown.trim().to_lowercase())
    }
}

/// Reads a provider's time of an event: RFC 3339, or Unix seconds or milliseconds, with or without a fraction.
/// Zero is what some providers write for "not set".
pub fn event_time(value: Value) -> Option<Time> {
    let word = value.word().unwrap_or_else(|| value.text().into());
    let text = word.trim();
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let time = match text.split_once('.').filter(|(whole, fraction)| is_digits(whole) && is_digits(fraction))
    {
        Some((whole, fraction)) if whole.len() <= SECONDS_DIGITS => {
            parse_time(whole)? + Duration::from_millis(format!("{fraction:0<3.3}").parse().ok()?)
        }
        Some((whole, _)) => parse_time(whole)?,
        None => parse_time(text)?,
    };
    // Microseconds and nanoseconds would all become the last possible time.
    Some(time).filter(|time| time.millis() > 0 && *time < Time::MAX)
}

pub(super) fn unknown_status(word: &str) -> String {
    format!("the status {:?} is none of the source's words", word.chars().take(100).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Json;

    #[test]
    fn a_time_that_only_begins_like_a_number_is_no_evidence() {
        let read = |text: &str| event_time(Json::of(&text).document().root()).map(Time::millis);
        assert_eq!(["1767085047.25", "1767085047250.9"].map(read), [Some(1_767_085_047_250); 2]);
        assert_eq!(["1.767085047E9", "30.12.2026 10:00", "2026.12.30"].map(read), [None; 3]);
    }
}
