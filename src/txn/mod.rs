//! Reads and changes what is stored. It knows no use case.
//!
//! [`Storage`] reads, and never waits for a commit. [`Transactions`] changes one value at a time: it loads the
//! value, runs a mutation, and commits the result together with whatever else is waiting.
//!
//! A transaction is generic over what it stores. [`record`] is the one for tasks, requests and events, and
//! [`state`] the one for what instances share.

mod bad_records;
mod comparisons;
mod error;
mod group;
mod record;
mod retry;
mod scope;
mod signals;
mod state;
mod storage;
mod transactions;
mod update;
mod upgrade;

pub use comparisons::SourceLookup;
pub use error::{Error, Result, unless_unusable};
pub use retry::retry_store;
pub use storage::{LoadedRecord, Storage};
pub use transactions::Transactions;
pub use update::{Mode, Update, WhenFull};
