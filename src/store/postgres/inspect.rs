//! Checks the server and the tables, creates the tables, and says whether the server keeps what it acknowledges.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::connection::Connection;
use super::settings::PostgresSettings;
use crate::domain::Time;
use crate::store::clock::ServerClock;
use crate::store::contract::{Durability, DurabilityLevel, StoreError};
use crate::store::format::Format;

const TABLES_VERSION: i32 = 1;
const TABLES: &str = include_str!("tables.sql");
/// Each statement in the functions has one good plan, which these settings pin whatever the statistics say.
/// The costs that they add would otherwise switch on the JIT compiler.
const PLANNER_SETTINGS: &str = "SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan";

/// The statement whose rows [`Inspector::observe`] takes.
pub const STATE: &str = "SELECT tables_version, format, (extract(epoch FROM clock_timestamp()) * 1000)::bigint,
    current_setting('transaction_read_only'), current_setting('transaction_isolation'), current_setting('fsync'),
    current_setting('synchronous_commit'), current_setting('synchronous_standby_names') FROM SCHEMA.store";

/// What this instance has learnt about the server.
#[derive(Default)]
pub struct Inspector {
    pub clock: ServerClock,
    /// When the tables were last found missing from a database that had them.
    pub emptied_at: ArcSwapOption<Time>,
    has_connected: AtomicBool,
    has_standbys: AtomicBool,
}

pub struct ServerState {
    pub format: Format,
    pub durability: Durability,
}

impl Inspector {
    /// Whether commits wait for synchronous standbys.
    pub fn has_standbys(&self) -> bool {
        self.has_standbys.load(Relaxed)
    }

    /// Checks a new connection, and creates the tables if they are not there.
    pub async fn admit(
        &self,
        connection: &Connection,
        settings: &PostgresSettings,
    ) -> Result<(), StoreError> {
        let foreign = || {
            let schema = &settings.schema;
            StoreError::Misconfigured(format!(
                "the schema `{schema}` has tables that are not settlehook's; choose another `store.schema`"
            ))
        };
        let state = settings.sql(STATE);
        let mut rows = connection.query(&state, &[]).await;
        if code_of(&rows) == Some(&SqlState::UNDEFINED_TABLE) {
            if self.has_connected.load(Relaxed) {
                self.emptied_at.store(self.clock.now().map(Into::into));
            }
            create_tables(connection, settings).await?;
            rows = connection.query(&state, &[]).await;
        }
        if matches!(code_of(&rows), Some(&(SqlState::UNDEFINED_TABLE | SqlState::UNDEFINED_COLUMN))) {
            return Err(foreign());
        }
        self.observe(&rows?, settings)?;
        self.has_connected.store(true, Relaxed);
        Ok(())
    }

    /// Refuses a server or tables that must not be served from.
    pub fn observe(&self, rows: &[Row], settings: &PostgresSettings) -> Result<ServerState, StoreError> {
        let refuse = |why: String| Err(StoreError::Misconfigured(why));
        let [row] = rows else {
            let table = settings.sql("SCHEMA.store");
            return refuse(format!(
                "the table {table} has to have one row; restore a backup, or drop the schema"
            ));
        };
        let version: i32 = row.try_get(0)?;
        if version > TABLES_VERSION {
            return refuse(format!(
                "the store's tables have version {version}, which is newer than this settlehook's version \
                 {TABLES_VERSION}; upgrade settlehook"
            ));
        }
        let text = |column| row.try_get::<_, &str>(column);
        let format = Format::parse(text(1)?.as_bytes(), 1)?;
        self.clock.observe(Time::from_millis(row.try_get::<_, i64>(2)?.unsigned_abs()));
        if text(3)? == "on" {
            return Err(StoreError::Unavailable("PostgreSQL is read-only".into()));
        }
        if text(4)? != "read committed" {
            return refuse(format!(
                "PostgreSQL's isolation level is {}; for settlehook's user, run \
                 ALTER ROLE name SET default_transaction_isolation = 'read committed'",
                text(4)?
            ));
        }
        let durability = grade(text(5)?, text(6)?, text(7)?, settings.assume_synced);
        self.has_standbys.store(durability.wait_replicas > 0, Relaxed);
        Ok(ServerState { format, durability })
    }
}

fn code_of<T>(result: &Result<T, tokio_postgres::Error>) -> Option<&SqlState> {
    result.as_ref().err()?.code()
}

/// All is created in one transaction. Of several instances that start at once, one succeeds, and the others wait
/// for it and then find their first name taken.
async fn create_tables(connection: &Connection, settings: &PostgresSettings) -> Result<(), StoreError> {
    let facts = "SELECT current_setting('server_version_num')::integer, EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)";
    let facts = connection.client.query_typed_one(facts, &[(&settings.schema, Type::TEXT)]).await?;
    refuse_old_server(facts.try_get(0)?)?;
    // Even with IF NOT EXISTS, creating a schema takes a right that the owner of an existing one may lack.
    let schema =
        if facts.try_get(1)? { String::new() } else { format!("CREATE SCHEMA \"{}\";", settings.schema) };
    let format = Format::current(1).text();
    let first_row = format!("INSERT INTO SCHEMA.store VALUES ({TABLES_VERSION}, '{format}')");
    let script = schema
        + &settings.sql(&(TABLES.replace(" SETTINGS ", &format!(" {PLANNER_SETTINGS} ")) + &first_row));
    let created = connection.client.batch_execute(&script).await;
    match code_of(&created) {
        Some(
            &(SqlState::UNIQUE_VIOLATION
            | SqlState::DUPLICATE_SCHEMA
            | SqlState::DUPLICATE_TABLE
            | SqlState::DUPLICATE_OBJECT),
        ) => Ok(()),
        _ => Ok(created?),
    }
}

fn refuse_old_server(version_number: i32) -> Result<(), StoreError> {
    match version_number / 10_000 {
        major @ ..14 => {
            Err(StoreError::Misconfigured(format!("PostgreSQL {major} is too old; use 14 or later")))
        }
        _ => Ok(()),
    }
}

fn grade(fsync: &str, synchronous_commit: &str, standby_names: &str, assume_synced: bool) -> Durability {
    use DurabilityLevel::{Synced, Weak};
    let standbys =
        if matches!(synchronous_commit, "off" | "local") { 0 } else { standby_count(standby_names) };
    let (level, detail) = match (fsync, synchronous_commit) {
        (_, "off") => (
            Weak,
            "PostgreSQL has `synchronous_commit = off`, so a crash can lose the latest events; \
             for settlehook's user, run ALTER ROLE name SET synchronous_commit = on",
        ),
        ("off", _) if assume_synced => (
            Synced,
            "PostgreSQL has `fsync = off`, and only the config's `assume_synced` says that it keeps commits in another way",
        ),
        ("off", _) => (
            Weak,
            "PostgreSQL has `fsync = off`, so a power cut can lose acknowledged events; set it to `on`",
        ),
        _ if standbys > 0 => (Synced, "PostgreSQL syncs each commit, and waits for its synchronous standbys"),
        _ => (Synced, "PostgreSQL syncs each commit, and waits for no standby"),
    };
    Durability { kind: "postgres", level, detail: detail.into(), wait_replicas: standbys }
}

/// The setting is a list of names, of which one has to answer, or has a count first, as in `ANY 2 (a, b, c)`.
fn standby_count(names: &str) -> u32 {
    let stated = names.split_once('(').and_then(|(before, _)| before.split_whitespace().last()?.parse().ok());
    stated.unwrap_or((!names.trim().is_empty()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn standbys_are_counted_only_if_commits_wait_for_them() {
        let names = ["", "*", "a, b", "ANY 2 (a, b, c)", "3(a,b,c)"];
        assert_eq!(names.map(|names| grade("on", "on", names, false).wait_replicas), [0, 1, 1, 2, 3]);
        assert_eq!(grade("on", "local", "*", false).wait_replicas, 0);
    }

    #[test]
    fn an_old_server_is_named() {
        assert_eq!(
            refuse_old_server(130_020).unwrap_err().to_string(),
            "PostgreSQL 13 is too old; use 14 or later"
        );
        refuse_old_server(140_000).unwrap();
    }
}
