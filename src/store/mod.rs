//! The store: keys, ordered indexes and guarded commits. It knows nothing about tasks.
//!
//! PostgreSQL, Redis, the embedded store and the in-memory store each implement [`Store`].

mod clock;
mod contract;
mod embedded;
mod format;
mod interface;
mod key;
#[cfg(test)]
pub mod memory;
mod postgres;
mod redis;
mod tls;

use std::path::PathBuf;

pub use self::redis::RedisSettings;
pub use contract::{
    Commit, CommitResult, Direction, DurabilityLevel, Health, Index, IndexChange, Member, Range, Scan,
    StoreError, Stored, Version, system_time,
};
pub use embedded::{Salvage, compact, exists, is_free, verify_file};
pub use format::VERSION as FORMAT_VERSION;
pub use interface::{ReadView, Store};
pub use key::Key;
pub use postgres::PostgresSettings;

#[derive(Clone, Debug, PartialEq)]
pub enum Settings {
    Embedded(PathBuf),
    Redis(Box<RedisSettings>),
    Postgres(Box<PostgresSettings>),
}

/// A server is connected to on first use, and checked on each new connection.
pub fn open(settings: &Settings) -> Result<Box<dyn Store>, StoreError> {
    Ok(match settings {
        Settings::Embedded(folder) => Box::new(embedded::Embedded::open(folder)?),
        Settings::Redis(settings) => Box::new(redis::Redis::new(settings)),
        Settings::Postgres(settings) => Box::new(postgres::Postgres::new(settings)?),
    })
}

#[cfg(test)]
mod conformance;
