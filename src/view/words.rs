//! How the domain's plain types appear in JSON and in the OpenAPI document.

use std::borrow::Cow;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::openapi::schema::{KnownFormat, Object, ObjectBuilder, SchemaFormat, SchemaType, Type};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::domain::catch_up::RunState;
use crate::domain::journal::NotificationAction;
use crate::domain::notification::NotificationState;
use crate::domain::snapshot::RequestState;
use crate::domain::{
    Action, CallKind, ConflictKind, End, EventId, Named, Origin, Outcome, State, TaskId, Time, Topic, Via,
    parse_duration,
};
use crate::json::Json;
use crate::store::DurabilityLevel;

/// Makes each of these [`Named`] enums a string in JSON. `as` names its schema.
macro_rules! api_words {
    ($($name:ident $(as $schema:literal)?),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str($crate::domain::Named::name(*self))
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let unknown = || serde::de::Error::custom(format_args!("must be one of: {}", <Self as $crate::domain::Named>::names()));
                $crate::domain::Named::from_name(&<String as serde::Deserialize>::deserialize(from)?).ok_or_else(unknown)
            }
        }

        impl utoipa::ToSchema for $name {
            $(fn name() -> std::borrow::Cow<'static, str> { $schema.into() })?
        }

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let names = <Self as $crate::domain::Named>::ALL.iter().map(|value| $crate::domain::Named::name(*value));
                utoipa::openapi::Object::builder().schema_type(utoipa::openapi::Type::String).enum_values(Some(names)).into()
            }
        }
    )+};
}
pub(crate) use api_words;

api_words!(Action, ConflictKind, DurabilityLevel, End, NotificationAction, NotificationState);
api_words!(CallKind, Origin, RequestState, RunState, State, Topic, Via);
api_words!(Outcome as "CallbackOutcome");

/// The schema of the outcomes that a 200 or a task's history can have.
pub struct AcceptedOutcome;

impl ToSchema for AcceptedOutcome {
    fn name() -> Cow<'static, str> {
        "Outcome".into()
    }
}

impl PartialSchema for AcceptedOutcome {
    fn schema() -> RefOr<Schema> {
        let others = [Outcome::Unreadable, Outcome::NotOwner, Outcome::UnknownTask, Outcome::Batch];
        let names =
            Outcome::ALL.iter().filter(|outcome| !others.contains(outcome)).map(|outcome| outcome.name());
        Object::builder().schema_type(Type::String).enum_values(Some(names)).into()
    }
}

/// The schema of a field that is a string or an integer.
pub struct Id;

impl ToSchema for Id {}

impl PartialSchema for Id {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new().schema_type(SchemaType::from_iter([Type::String, Type::Integer])).into()
    }
}

/// Reads a field that is a string, or an integer of any size.
pub fn id<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let text = |value: Json| {
        value.document().root().scalar().ok_or_else(|| D::Error::custom("must be a string or an integer"))
    };
    Option::<Json>::deserialize(from)?.map(text).transpose()
}

impl Serialize for EventId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self)
    }
}

impl Serialize for TaskId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut text = String::deserialize(from)?;
        // The `+` of an offset turns into a space in a query string that was not encoded.
        if let Some(space) = text.trim_end().rfind(' ').filter(|space| *space >= "2000-01-01T00:00".len()) {
            text.replace_range(space..=space, "+");
        }
        let parsed: jiff::Timestamp = text.trim().parse().map_err(|_| {
            serde::de::Error::custom("must be an RFC 3339 time, such as 2026-01-31T09:00:00Z")
        })?;
        Ok(Self::from_millis(parsed.as_millisecond().try_into().unwrap_or(0)))
    }
}

/// Reads a time as people type it: how long ago, or a date and time, which is in UTC unless it has an offset.
pub fn parse_moment(text: &str, now: Time) -> Result<Time, &'static str> {
    let text = text.trim().trim_end_matches("UTC").trim_end_matches("ago").trim_end();
    let at = ["", "Z", "T00:00Z"].iter().find_map(|ending| format!("{text}{ending}").parse().ok());
    let at = at.map(|at: jiff::Timestamp| Time::from_millis(at.as_millisecond().try_into().unwrap_or(0)));
    let moment = parse_duration(text).map(|span| now.minus(span)).or(at);
    moment.ok_or("must be a time such as 2026-01-31T09:00:00Z, or how long ago, such as 2h")
}

/// Reads the end of a span. That takes in the whole of the day, minute or second that it names.
pub fn parse_end(text: &str, now: Time) -> Result<Time, &'static str> {
    let start = parse_moment(text, now)?;
    let Some(after_date) = text.trim().get(10..).filter(|_| text.trim().as_bytes()[4] == b'-') else {
        return Ok(start);
    };
    let clock = after_date
        .trim_start_matches(['T', 't', ' '])
        .chars()
        .take_while(|c| c.is_ascii_digit() || ":.,".contains(*c));
    let millis = match clock.count() {
        0 => 86_400_000,
        2 => 3_600_000,
        5 => 60_000,
        8 => 1000,
        _ => 1,
    };
    Ok(start + std::time::Duration::from_millis(millis - 1))
}

impl ToSchema for Time {}

impl PartialSchema for Time {
    fn schema() -> RefOr<Schema> {
        Object::builder()
            .schema_type(Type::String)
            .format(Some(SchemaFormat::KnownFormat(KnownFormat::DateTime)))
            .into()
    }
}

impl ToSchema for Json {}

impl PartialSchema for Json {
    fn schema() -> RefOr<Schema> {
        let description = Some("Any JSON value. Numbers keep their digits.");
        ObjectBuilder::new().schema_type(SchemaType::AnyValue).description(description).into()
    }
}
