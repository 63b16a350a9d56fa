//! A webhook receiver that settles each long-running task exactly once, by callback or by polling.
//!
//! Most users run the `settlehook` binary. This library is for mounting the same receiver in an
//! axum application of your own:
//!
//! ```no_run
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! use settlehook::{Config, Settlehook};
//!
//! let settlehook = Settlehook::open(Config::load("settlehook.toml")?).await?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
//! tokio::spawn(axum::serve(listener, settlehook.ingress_router()).into_future());
//! settlehook.run_workers(async { _ = tokio::signal::ctrl_c().await }).await?;
//! # Ok(())
//! # }
//! ```
//!
//! With `default-features = false` it comes without the `cli` feature: the binary and its dependencies.
//! The `otlp` feature then adds the export of spans, as the `OTEL_` variables ask. It logs through `tracing`, so install a subscriber.
//!
//! # The modules
//!
//! Imports point down this list, and a test holds that.
//!
//! | Module | Its job |
//! |---|---|
//! | `cli` | The commands, and their logs |
//! | `app` | [`Settlehook`], which wires the rest together |
//! | `http`, `workers` | What starts a use case: a request, or work that falls due |
//! | `service` | The use cases: load a record, ask the domain, save the result |
//! | `maintenance` | Export, import, check, repair, and the upgrade from format 1 |
//! | `view`, `txn` | What the API shows of a record; reads, transactions and group commit |
//! | `schema` | Keys, indexes and stored bytes |
//! | `config`, `env` | The config file; the clock, randomness, the store and outbound calls |
//! | `store` | Keys, ordered indexes and guarded commits, on PostgreSQL, Redis or redb |
//! | `clock_guard` | Holds expiry back after the store's clock has jumped |
//! | `provider` | Verifying and reading what providers send |
//! | `otlp` | Exporting spans to OpenTelemetry |
//! | `outbound`, `telemetry` | The HTTP client; metrics and spans |
//! | `domain` | Every business decision, as pure functions |
//! | `json` | JSON that keeps its text |

#![cfg_attr(not(feature = "cli"), expect(unused, reason = "some items serve the commands alone"))]

#[cfg(all(test, feature = "cli"))]
mod allocations;
mod app;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod clock_guard;
mod config;
mod domain;
mod env;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod http;
mod json;
mod maintenance;
#[cfg(feature = "otlp")]
mod otlp;
mod outbound;
mod provider;
mod schema;
#[cfg(test)]
#[allow(unused, reason = "shared with the integration tests, which use the rest")]
#[path = "../tests/it/support/servers.rs"]
mod servers;
mod service;
#[cfg(test)]
mod simulation;
mod store;
mod telemetry;
mod txn;
mod view;
mod workers;

pub use app::{Error, Settlehook};
pub use config::{Config, ConfigError};
