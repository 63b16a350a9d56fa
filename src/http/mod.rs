//! The two HTTP surfaces: the ingress for providers, and the API for clients and operators.
//!
//! A handler checks the caller, reads the input, calls one use case and turns its result into an answer.

mod admin;
mod body;
mod cancel;
mod console;
mod extract;
mod health;
mod ingress;
mod input;
mod openapi;
mod problem;
mod routes;
pub mod server;
mod state;
mod v1;

pub use problem::Problem;
pub use routes::{api_router, health_router, ingress_router, port_router, starting};
pub use state::HttpState;
