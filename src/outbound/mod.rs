//! Calls to providers and clients: one bounded HTTP read, and a circuit breaker.

mod breaker;
mod client;

pub use breaker::{Breaker, Cooldown};
pub use client::{Call, HttpClient, Reply};

/// The cryptography behind every TLS connection.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
