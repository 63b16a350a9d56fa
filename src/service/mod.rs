//! The use cases. Each loads a record, asks the domain, and saves the result.
//!
//! | Folder | Use cases |
//! |---|---|
//! | [`ingest`] | A callback is verified and taken in |
//! | [`tasks`] | A client registers, reads or reports a task; its timers run |
//! | [`outbox`] | Notifications are pushed, pulled, paused, retried and replayed |
//! | [`calls`] | A provider is called: submissions, queries, cancels and catch-up |
//! | [`sources`] | A source is found by its name; a platform makes one from a template |
//! | [`journal`] | An operator searches, reruns or erases what is stored |
//! | [`operators`] | An operator decides conflicts, and reads the summary |
//!
//! Each use case belongs to a type with private state, and a handler or worker takes only the types that it needs.
//! [`Services`] builds them all. The files beside the folders are what those types have in common.

pub mod breakers;
pub mod calls;
pub mod filters;
mod flag;
mod in_order;
pub mod ingest;
pub mod journal;
mod lists;
pub mod live_config;
pub mod operators;
pub mod outbox;
pub mod readiness;
mod records;
mod registry;
mod services;
pub mod sources;
mod states;
pub mod tasks;
mod waiters;

pub use services::Services;
