//! What the API and the notifications show of the records. These names and fields are a promise.

mod conflict;
mod operations;
mod task;

use serde::Serialize;
use utoipa::openapi::schema::{KnownFormat, Object, ObjectBuilder, SchemaFormat, SchemaType, Type};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

pub use conflict::{BulkFailure, BulkView, ConflictState, ConflictView, SideView};
pub use operations::{
    Backlog, BreakerState, Breakers, ConflictCounts, NotificationState, NotificationView, Summary,
};
pub use task::{Ack, AttemptView, EventView, RequestView, TaskView};

use crate::domain::{Json, Time, Topic};

/// One page of a list, oldest first.
#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page; null at the end.
    #[schema(required)]
    pub next: Option<String>,
}

/// The body of a notification.
#[derive(Serialize, ToSchema)]
pub struct Message<T> {
    pub r#type: Topic,
    pub timestamp: Time,
    pub data: T,
}

/// About how many bytes of values a view holds.
pub trait Weighed {
    fn weight(&self) -> usize {
        0
    }
}

fn weigh<'a>(values: impl IntoIterator<Item = &'a Option<Json>>) -> usize {
    values.into_iter().flatten().map(|value| value.text().len()).sum()
}

impl ToSchema for Json {}

impl PartialSchema for Json {
    fn schema() -> RefOr<Schema> {
        let description = Some("Any JSON value. Numbers keep their digits.");
        ObjectBuilder::new().schema_type(SchemaType::AnyValue).description(description).into()
    }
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
