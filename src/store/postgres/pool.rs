//! Lends checked connections, each for one statement at a time.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::{Connection, Parameters};
use super::inspect::Inspector;
use super::settings::PostgresSettings;
use crate::store::contract::StoreError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// A statement whose caller has gone gets this long to end by itself, and then as long to be cancelled.
const GRACE: Duration = Duration::from_secs(1);

/// Each kind of statement has its own share of the eight connections, so that none can hold up another.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Commit,
    Read,
    /// This is for large values, and for statements that may have to pass over many deleted rows.
    Slow,
}

impl Lane {
    pub const fn connections(self) -> usize {
        if matches!(self, Self::Read) { 4 } else { 2 }
    }

    pub fn timeout(self) -> Duration {
        Duration::from_secs(if self == Self::Slow { 30 } else { 2 })
    }
}

pub struct Pool {
    pub settings: PostgresSettings,
    pub inspector: Inspector,
    tls: MakeRustlsConnect,
    lanes: [Arc<Semaphore>; 3],
    idle: Mutex<Vec<Connection>>,
}

/// A connection that goes back to its pool when it is dropped.
struct Loan {
    pool: Arc<Pool>,
    held: Option<(Connection, OwnedSemaphorePermit)>,
    is_busy: bool,
}

impl Pool {
    pub fn new(settings: &PostgresSettings) -> Result<Self, StoreError> {
        let tls = settings.tls().map_err(|error| StoreError::Misconfigured(error.to_string()))?;
        Ok(Self {
            settings: settings.clone(),
            inspector: Inspector::default(),
            tls: MakeRustlsConnect::new(tls),
            lanes: [Lane::Commit, Lane::Read, Lane::Slow]
                .map(|lane| Semaphore::new(lane.connections()).into()),
            idle: Mutex::default(),
        })
    }

    /// Runs one statement. The time limit covers waiting for a connection too.
    pub async fn query(
        self: &Arc<Self>,
        lane: Lane,
        template: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let sql = self.settings.sql(template);
        let run = async { self.borrow(lane).await?.query(lane, &sql, parameters).await };
        timeout(lane.timeout(), run).await.unwrap_or_else(|_| Err(no_answer()))
    }

    /// A new connection, whose server and tables have been checked. It does not count towards any lane.
    pub async fn connect(&self) -> Result<Connection, StoreError> {
        let connect = async {
            let connection = Connection::open(&self.settings.hosts, &self.tls).await?;
            self.inspector.admit(&connection, &self.settings).await?;
            Ok(connection)
        };
        timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|_| Err(no_answer()))
    }

    /// Makes later statements connect again, and so find and check the primary again.
    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }

    async fn borrow(self: &Arc<Self>, lane: Lane) -> Result<Loan, StoreError> {
        let permit = self.lanes[lane as usize].clone().acquire_owned().await.map_err(|_| no_answer())?;
        let pool = self.clone();
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|idle| !idle.client.is_closed());
        if let Some(connection) = idle {
            return Ok(Loan { pool, held: Some((connection, permit)), is_busy: false });
        }
        // A connection that takes longer than its first caller can wait still serves the next one.
        let connecting = tokio::spawn(async move {
            let connection = pool.connect().await?;
            Ok(Loan { pool, held: Some((connection, permit)), is_busy: false })
        });
        connecting.await.map_err(|_| no_answer())?
    }
}

impl Loan {
    async fn query(
        mut self,
        lane: Lane,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let Some((connection, _)) = &self.held else { return Err(no_answer()) };
        connection.take_warning();
        self.is_busy = true;
        let result = connection.query(sql, parameters).await;
        self.is_busy = false;
        match result {
            // A commit whose wait for a standby is cancelled succeeds on the primary alone, with only a warning.
            Ok(_) if lane == Lane::Commit && connection.take_warning() => Err(StoreError::Unavailable(
                "PostgreSQL warned about a commit, which may not have reached its standbys".into(),
            )),
            Ok(rows) => Ok(rows),
            Err(error) => {
                let spares_connection =
                    [SqlState::DISK_FULL, SqlState::LOCK_NOT_AVAILABLE, SqlState::QUERY_CANCELED];
                if !error.code().is_some_and(|code| spares_connection.contains(code)) {
                    self.held = None;
                    self.pool.close_idle();
                }
                Err(error.into())
            }
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some((connection, permit)) = self.held.take() else { return };
        if !self.is_busy {
            return self.pool.idle.lock().push(connection);
        }
        let (pool, Ok(runtime)) = (self.pool.clone(), tokio::runtime::Handle::try_current()) else { return };
        runtime.spawn(async move {
            if let Ok(Ok(())) = timeout(GRACE, connection.client.batch_execute("")).await {
                pool.idle.lock().push(connection);
            } else {
                // A server process that waits for a standby outlives its socket. Without the cancel, such
                // processes would pile up until the application had no connection left.
                pool.close_idle();
                _ = timeout(GRACE, connection.client.cancel_token().cancel_query(pool.tls.clone())).await;
                _ = timeout(GRACE / 4, connection.client.batch_execute("")).await;
            }
            drop(permit);
        });
    }
}

pub fn no_answer() -> StoreError {
    StoreError::Unavailable("PostgreSQL did not answer in time".into())
}
