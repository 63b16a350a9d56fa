//! The record, and the entry point of each use case.
//!
//! | File | Use cases |
//! |---|---|
//! | [`ingest`] | A callback arrives |
//! | [`rerun`] | A stored callback is read again |
//! | [`tasks`] | A client registers, reports or untracks a task; the poller queries it |
//! | [`conflicts`] | An operator looks at a conflict, or decides it |
//! | [`etag`] | A decision is checked against what its operator saw |
//! | [`delivery`] | A notification is leased, pushed or pulled, and answered |
//! | [`outbox`] | An operator retries or discards a notification |
//! | [`replay`] | Notifications are sent again |
//! | [`erase`] | A task's content is removed |
//! | [`expiry`] | A record's time is up |
//! | [`publish`] | Every mutation ends here, where its events become notifications |

mod conflicts;
mod delivery;
mod erase;
mod etag;
mod expiry;
mod ingest;
mod model;
mod outbox;
mod publish;
mod replay;
mod rerun;
mod tasks;

pub use delivery::{PullAnswer, PullResult, PushFailure};
pub use erase::EraseCommand;
pub use ingest::IngestResult;
pub use model::{Record, Subject};
pub use outbox::Discard;
pub use replay::{ReplayCommand, ReplayTarget};
pub use rerun::Rerun;

#[cfg(test)]
mod tests;
