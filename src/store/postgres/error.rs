//! Turns the driver's errors into ones that say what to do.

use std::error::Error as _;

use tokio_postgres::Error;
use tokio_postgres::error::SqlState;

use crate::store::contract::StoreError;

pub const FULL: &str = "PostgreSQL's disk is full";

/// Only the server's main message is kept, because its details can quote a row.
impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            return if cause.contains("password missing") {
                Self::Misconfigured("PostgreSQL asks for a password; put it in `store.url`".into())
            } else if cause.contains("invalid peer certificate") || cause.contains("does not support TLS") {
                Self::Misconfigured(format!(
                    "PostgreSQL's TLS cannot be used{cause}; check `sslmode`, and `sslrootcert` or `store.ca_file`"
                ))
            } else {
                Self::Unavailable(format!("PostgreSQL: {error}{cause}"))
            };
        };
        let message = refusal.message();
        let fix = match *refusal.code() {
            SqlState::DISK_FULL => return Self::Unavailable(FULL.into()),
            SqlState::INVALID_PASSWORD => "correct the user and the password in `store.url`",
            // PgBouncer has one code for all its errors.
            SqlState::PROTOCOL_VIOLATION if message.contains("authentication failed") => {
                "correct the user and the password in `store.url`"
            }
            SqlState::INVALID_AUTHORIZATION_SPECIFICATION => {
                "check the user and the `sslmode` in `store.url` against the server's pg_hba.conf"
            }
            SqlState::INVALID_CATALOG_NAME => "create that database, or correct `store.url`",
            SqlState::INSUFFICIENT_PRIVILEGE => {
                "the user needs CONNECT on the database, and has to own the schema and its tables; \
                 as an administrator, run CREATE SCHEMA name AUTHORIZATION user"
            }
            _ => return Self::Unavailable(format!("PostgreSQL: {message}")),
        };
        Self::Misconfigured(format!("PostgreSQL says: {message}; {fix}"))
    }
}
