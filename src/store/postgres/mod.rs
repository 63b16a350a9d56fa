//! The store on PostgreSQL: five tables and a few functions, all in one schema.
//!
//! Each operation is one unnamed statement, and nothing is kept in a session. So no lock is held across a round
//! trip, and a pooler in transaction mode may send each statement to another server connection.

mod commit;
mod connection;
mod error;
mod floors;
mod inspect;
mod operations;
mod pool;
mod read;
mod settings;

pub use operations::Postgres;
pub use settings::PostgresSettings;
