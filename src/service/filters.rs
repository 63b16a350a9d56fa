//! The filter of each list. A query string, the body of a bulk action and the console all read the same struct.

use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::domain::{ConflictKind, Outcome, Refusal, State, Time, Topic, named};
use crate::store::Direction;
use crate::view::{ConflictState, Id, api_words, id};

const DEFAULT_LIMIT: usize = 50;
pub const MAX_LIMIT: usize = 500;

named! {
    pub enum Order {
        Oldest = "oldest",
        Newest = "newest",
    }
}

named! {
    /// Which notifications a list shows.
    pub enum StateFilter {
        Pending = "pending",
        Dead = "dead",
        Delivered = "delivered",
        Unsent = "unsent",
        All = "all",
    }
}
api_words!(Order, StateFilter);

/// Which page of a list is wanted.
#[derive(Clone, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// 50 by default. More than 500 counts as that.
    #[param(minimum = 1)]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// The times that a list covers, and its order.
#[derive(Clone, Copy)]
pub struct Window {
    pub since: Time,
    pub until: Time,
    pub direction: Direction,
}

/// Declares a filter: the given fields, and those that every list takes.
///
/// An unknown field is refused, since ignoring it would widen the filter.
macro_rules! filter {
    ($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        #[derive(Clone, Default, Deserialize, IntoParams, ToSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        #[into_params(parameter_in = Query)]
        $(#[$meta])*
        pub struct $name {
            $($fields)*
            /// Only what is from this time or later, in RFC 3339.
            pub since: Option<Time>,
            /// Only what is from this time or earlier, in RFC 3339.
            pub until: Option<Time>,
            /// `oldest` first by default.
            #[param(inline)]
            pub order: Option<Order>,
        }

        impl Filter for $name {
            fn window(&self) -> Window {
                let direction = if self.order == Some(Order::Newest) { Direction::Descending } else { Direction::Ascending };
                Window { since: self.since.unwrap_or_default(), until: self.until.unwrap_or(Time::MAX), direction }
            }
        }
    };
}

pub trait Filter: serde::de::DeserializeOwned + IntoParams {
    fn window(&self) -> Window;
}

filter! {
    pub struct TimeFilter {}
}

filter! {
    pub struct TaskFilter {
        #[param(inline)]
        pub state: Option<State>,
        pub source: Option<String>,
        pub client: Option<String>,
        pub reference: Option<String>,
        pub request_id: Option<String>,
        pub task_id: Option<String>,
        /// A text in the task's ids or metadata, in any case. Each call scans up to 2,000 tasks.
        #[serde(rename = "q")]
        pub text: Option<String>,
    }
}

filter! {
    /// What a client may filter its own tasks by.
    pub struct OwnTaskFilter {
        pub reference: Option<String>,
        pub request_id: Option<String>,
        #[param(inline)]
        pub state: Option<State>,
        pub source: Option<String>,
    }
}

filter! {
    #[schema(as = Filter)]
    pub struct ConflictFilter {
        /// `open` by default.
        #[param(inline)]
        pub state: Option<ConflictState>,
        pub source: Option<String>,
        #[param(inline)]
        pub kind: Option<ConflictKind>,
        pub client: Option<String>,
        #[serde(default, deserialize_with = "id")]
        #[schema(value_type = Option<Id>)]
        pub task_id: Option<String>,
    }
}

filter! {
    /// A replay has to name `client`, and one of `since`, `deliveredSince`, `taskId` and `id`.
    #[schema(as = ReplayFilter)]
    pub struct NotificationFilter {
        /// By default a list shows `pending` ones, and a replay sends all others.
        #[param(inline)]
        pub state: Option<StateFilter>,
        pub client: Option<String>,
        pub source: Option<String>,
        #[serde(default, deserialize_with = "id")]
        #[schema(value_type = Option<Id>)]
        pub task_id: Option<String>,
        #[serde(rename = "type")]
        #[param(inline)]
        pub topic: Option<Topic>,
        /// A notification's `webhook-id`.
        pub id: Option<String>,
        /// Only what was first delivered at this time or later. `since` goes by the time of creation.
        pub delivered_since: Option<Time>,
        /// Only what was first delivered at this time or earlier.
        pub delivered_until: Option<Time>,
    }
}

filter! {
    #[schema(as = RerunFilter)]
    pub struct CallbackFilter {
        pub source: Option<String>,
        /// The client that owns the callback's task.
        pub client: Option<String>,
        #[serde(default, deserialize_with = "id")]
        #[schema(value_type = Option<Id>)]
        pub task_id: Option<String>,
        #[serde(default, deserialize_with = "id")]
        #[schema(value_type = Option<Id>)]
        pub event_id: Option<String>,
        pub event_type: Option<String>,
        #[param(inline)]
        pub outcome: Option<Outcome>,
        /// `catch_up` for the events that were read from the provider's list.
        #[param(inline)]
        pub origin: Option<crate::domain::Origin>,
    }
}

impl Paging {
    /// The first page, as large as a page can be.
    pub const LARGEST: Self = Self { limit: Some(MAX_LIMIT), cursor: None };

    pub fn limit(&self) -> Result<usize, Refusal> {
        match self.limit {
            Some(0) => Err(Refusal::Invalid(format!("`limit` must be from 1 to {MAX_LIMIT}"))),
            limit => Ok(limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT)),
        }
    }
}

impl Window {
    pub fn includes(self, at: Time) -> bool {
        (self.since..=self.until).contains(&at)
    }

    pub fn is_ascending(self) -> bool {
        self.direction == Direction::Ascending
    }
}

pub fn bad_cursor() -> Refusal {
    Refusal::invalid("`cursor` is not the `next` of an earlier page")
}

/// Whether a value passes a filter that may be left out.
pub fn passes(wanted: &Option<String>, found: Option<&str>) -> bool {
    wanted.is_none() || wanted.as_deref() == found
}

filter! {
    /// Sources are always listed in the order of their names. `since` and `until` go by their creation.
    pub struct SourceFilter {
        pub template: Option<String>,
        /// A part of the name, in any case.
        pub text: Option<String>,
    }
}

impl SourceFilter {
    pub fn matches(&self, name: &crate::domain::SourceName, created_at: Time) -> bool {
        passes(&self.template, Some(name.template()))
            && self.text.as_ref().is_none_or(|text| name.to_lowercase().contains(&text.to_lowercase()))
            && self.window().includes(created_at)
    }
}
