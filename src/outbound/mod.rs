//! Calls to providers and clients: one bounded HTTP read, and a circuit breaker.

mod breaker;
mod client;

pub use breaker::{Breaker, Cooldown};
pub use client::{Call, HttpClient, Reply};
