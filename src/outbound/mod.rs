//! Calls to providers and clients.

mod call;
mod client;
mod proxy;
mod waits;

pub use call::{Call, Reply, Transport};
pub use client::{HttpClient, crypto, system_roots, trust_warning};
pub use proxy::Proxy;
