//! Reads records, either as they are now or as they were when a snapshot began.

use std::collections::HashMap;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{Connection, Parameters};
use super::pool::{Lane, Pool, no_answer};
use super::settings::PostgresSettings;
use crate::store::contract::{Scan, StoreError, Stored};
use crate::store::interface::ReadView;
use crate::store::key::Key;

/// Something that runs statements.
pub trait Session: Sync {
    fn run(
        &self,
        template: &str,
        parameters: Parameters,
    ) -> impl Future<Output = Result<Vec<Row>, StoreError>> + Send;
}

impl Session for (&std::sync::Arc<Pool>, Lane) {
    async fn run(&self, template: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, StoreError> {
        self.0.query(self.1, template, parameters).await
    }
}

pub async fn read(session: &impl Session, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
    let bytes: Vec<_> = keys.iter().map(Key::bytes).collect();
    let wanted: Vec<&[u8]> = bytes.iter().map(AsRef::as_ref).collect();
    let rows = session.run("SELECT * FROM SCHEMA.read_records($1)", &[(&wanted, Type::BYTEA_ARRAY)]).await?;
    let mut found = HashMap::with_capacity(rows.len());
    for row in &rows {
        let (version, value): (i64, &[u8]) = (row.try_get(1)?, row.try_get(2)?);
        let stored = Stored { version: version.to_be_bytes(), value: Bytes::copy_from_slice(value) };
        found.insert(row.try_get::<_, &[u8]>(0)?, stored);
    }
    Ok(wanted.iter().map(|key| found.get(key).cloned()).collect())
}

pub async fn scan(session: &impl Session, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError> {
    let after = from.after.map(|key| key.bytes()).unwrap_or_default();
    let page = "SELECT key FROM SCHEMA.records WHERE key > $1 ORDER BY key LIMIT 1024";
    let mut keys = Vec::new();
    for row in session.run(page, &[(&after.as_slice(), Type::BYTEA)]).await? {
        keys.extend(Key::from_bytes(row.try_get(0)?));
    }
    let next = keys.last().map(|last| Scan { after: Some(*last), ..from });
    Ok((keys, next))
}

/// A read-only transaction on a connection of its own. It ends when this is dropped.
pub struct Snapshot {
    connection: Connection,
    settings: PostgresSettings,
}

impl Snapshot {
    pub async fn begin(pool: &Pool) -> Result<Self, StoreError> {
        let snapshot = Self { connection: pool.connect().await?, settings: pool.settings.clone() };
        snapshot.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", &[]).await?;
        // The server ends the transaction by itself if this instance vanishes.
        snapshot.run("SELECT set_config('idle_in_transaction_session_timeout', '10min', true)", &[]).await?;
        Ok(snapshot)
    }
}

impl Session for Snapshot {
    async fn run(&self, template: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, StoreError> {
        let sql = self.settings.sql(template);
        Ok(timeout(Lane::Slow.timeout(), self.connection.query(&sql, parameters))
            .await
            .map_err(|_| no_answer())??)
    }
}

#[async_trait]
impl ReadView for Snapshot {
    async fn values(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        read(self, keys).await
    }

    async fn keys(&self, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError> {
        scan(self, from).await
    }
}
