//! Background work: deliveries, queries, submissions, catch-up, timers, the upgrade, and watching the store.
//!
//! Any instance may do any of it, under leases. A worker carries out what the domain decided and
//! reports back. If that report is lost, the lease runs out and the work is taken up again.

mod cancelling;
mod catch_up;
mod context;
mod delivery;
mod due_queue;
mod polling;
mod provider_calls;
mod push;
mod run;
mod scheduler;
mod sources;
mod store_watch;
mod submission;
mod timers;
mod upgrade;

pub use run::run;

#[cfg(test)]
mod tests;
