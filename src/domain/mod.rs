//! Every business decision, as pure functions: no I/O, no clock, no randomness and no serialisation.
//!
//! A [`Record`] is the unit that is loaded, changed and saved. It has a subject, such as a [`Task`] or a
//! [`Request`], and a [`Journal`] of the callbacks and notifications about it. Each use case has one entry
//! point on the record, which takes a [`Context`]. [`rules`] is the table that judges what a provider reports.
//!
//! What instances share besides records, such as pauses and rate limits, is in [`shared`].

pub mod breaker;
pub mod bulk;
mod callback;
pub mod catch_up;
pub mod conflict;
mod context;
mod decision;
mod expectation;
mod fingerprint;
mod ids;
pub mod journal;
pub mod message;
mod named;
pub mod notification;
mod observation;
mod order;
pub mod pause;
mod payload;
pub mod policy;
mod rate_limit;
pub mod record;
mod refusal;
pub mod registration;
pub mod request;
mod retry;
pub mod rules;
pub mod shared;
pub mod snapshot;
pub mod stored_source;
pub mod task;
#[cfg(test)]
pub mod testing;
mod time;
mod trace;
mod unreadable;

pub use callback::{About, Arrival, BodyForm, Callback, Hint, Origin, Reading, RequestToken, TaskReport};
pub use conflict::{Conflict, ConflictKind, Conflicts};
pub use context::{Context, Fact, Lookup};
pub use decision::{Action, Choice, Decision, Resolution, ResolveCommand, Seen};
pub use expectation::{Expectation, Unmet};
pub use fingerprint::{Fingerprint, Hasher, sha256};
pub use ids::{
    BlobId, CallbackId, ClientName, ConflictId, EventId, MAX_ID, NotificationId, RequestId, SourceName,
    TaskId,
};
pub use journal::Journal;
pub use message::{Message, Topic};
pub use named::Named;
pub(crate) use named::named;
pub use notification::{Notification, Recipient};
pub use observation::{Observation, Outcome, State, Timing, Via};
pub use payload::{Blob, Payload, WithBlobs};
pub use policy::{Deadline, Policy};
pub use rate_limit::{CallKind, LONGEST_THROTTLE, RateLimitState, Throttle};
pub use record::{Record, Subject};
pub use refusal::Refusal;
pub use request::Request;
pub use retry::{Attempt, End, LEASE_MARGIN, Retry};
pub use task::Task;
pub use time::{Time, parse_duration};
pub use trace::TraceContext;
pub use unreadable::{Unreadable, UnreadableCallback};
