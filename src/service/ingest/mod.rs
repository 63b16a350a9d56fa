//! Verifies what providers send, and takes it in.

pub mod batch;
pub mod binding;
pub mod ignored;
pub mod intake;
pub mod listed;
pub mod rerun;
pub mod verifier;
