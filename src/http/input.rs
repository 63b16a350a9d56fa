//! The pieces of paths, query strings and bodies that several routes take.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use utoipa::IntoParams;

use crate::domain::{Deadline, SourceName, TaskId, parse_duration};
use crate::json::Json;

pub const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Path)]
pub struct TaskPath {
    #[param(value_type = String)]
    #[serde(deserialize_with = "from_text")]
    pub source: SourceName,
    #[param(value_type = String)]
    #[serde(deserialize_with = "from_text")]
    pub task_id: TaskId,
}

/// The query string or the body of a route that takes none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParams {}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wait {
    /// How long to wait for the outcome, such as `30s`. More than `60s` counts as that.
    #[serde(default, deserialize_with = "duration")]
    #[param(value_type = Option<String>)]
    wait: Option<Duration>,
}

impl Wait {
    pub fn duration(&self) -> Duration {
        self.wait.unwrap_or_default().min(MAX_WAIT)
    }
}

pub fn from_text<'de, D: Deserializer<'de>, T: From<String>>(from: D) -> Result<T, D::Error> {
    String::deserialize(from).map(T::from)
}

pub fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let parse = |text: String| {
        parse_duration(&text).ok_or_else(|| D::Error::custom("must be a duration, such as 30s"))
    };
    Option::<String>::deserialize(from)?.map(parse).transpose()
}

pub fn deadline<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Deadline>, D::Error> {
    Option::<String>::deserialize(from)?.map(|text| text.parse().map_err(D::Error::custom)).transpose()
}

/// Reads a field in which `null` differs from leaving it out.
pub fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(from).map(Some)
}
