//! What clients and operators do with one task, and what its timers do.

pub mod options;
pub mod timers;
pub mod tracking;
