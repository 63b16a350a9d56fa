//! The operations of [`Store`], on PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_postgres::types::Type;

use super::commit::commit;
use super::connection::Parameters;
use super::error::FULL;
use super::floors::Floors;
use super::inspect::{STATE, ServerState};
use super::pool::{Lane, Pool};
use super::read::{Snapshot, read, scan};
use super::settings::PostgresSettings;
use crate::domain::Time;
use crate::store::contract::{
    Commit, CommitResult, Direction, Durability, Health, Index, Member, Range, Scan, StoreError, Stored,
    Version, time_of,
};
use crate::store::format::Format;
use crate::store::interface::{Capabilities, ReadView, Store};
use crate::store::key::Key;

/// Only a write shows whether a full disk has room again, so the store counts as full for this long after each refusal.
const FULL_FOR: Duration = Duration::from_secs(2);
const ADD_UP_SIZES_AFTER: Duration = Duration::from_secs(1);

pub struct Postgres {
    pool: Arc<Pool>,
    floors: Mutex<Floors>,
    found_full_at: Mutex<Option<Instant>>,
    /// When the first commit was made whose changes to the indexes' sizes have not been added up.
    changed_at: Mutex<Option<Instant>>,
}

impl Postgres {
    pub fn new(settings: &PostgresSettings) -> Result<Self, StoreError> {
        Ok(Self {
            pool: Pool::new(settings)?.into(),
            floors: Mutex::default(),
            found_full_at: Mutex::default(),
            changed_at: Some(Instant::now()).into(),
        })
    }

    async fn state(&self) -> Result<ServerState, StoreError> {
        let rows = self.pool.query(Lane::Read, STATE, &[]).await?;
        self.pool.inspector.observe(&rows, &self.pool.settings).inspect_err(|_| self.pool.close_idle())
    }

    async fn heads(&self, floors: &Floors) -> Result<Vec<(String, Time)>, StoreError> {
        let (names, times): (Vec<_>, Vec<_>) =
            floors.by_name.iter().map(|(name, floor)| (name, floor.millis() as i64)).unzip();
        let other = floors.other.millis() as i64;
        let parameters: Parameters =
            &[(&names, Type::TEXT_ARRAY), (&times, Type::INT8_ARRAY), (&other, Type::INT8)];
        let rows =
            self.pool.query(Lane::Slow, "SELECT * FROM SCHEMA.read_heads($1, $2, $3)", parameters).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, time_of(row.try_get(1)?)))).collect()
    }

    fn add_up_sizes_if_due(&self) {
        if self.changed_at.lock().take_if(|at| at.elapsed() >= ADD_UP_SIZES_AFTER).is_some() {
            let pool = self.pool.clone();
            // A crash that undoes this loses nothing, so it waits for neither the disk nor a standby.
            let add_up = "SELECT SCHEMA.add_up_sizes(), set_config('synchronous_commit', 'off', true)";
            tokio::spawn(async move { pool.query(Lane::Slow, add_up, &[]).await });
        }
    }
}

#[async_trait]
impl Store for Postgres {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            parallel_commits: Lane::Commit.connections(),
            is_shared: true,
            needs_fence: self.pool.inspector.has_standbys(),
            may_miss_heads: false,
        }
    }

    fn clock(&self) -> Option<Time> {
        self.pool.inspector.clock.now()
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        read(&(&self.pool, Lane::Read), keys).await
    }

    async fn read_large(&self, keys: &[Key]) -> Result<Vec<Option<Stored>>, StoreError> {
        read(&(&self.pool, Lane::Slow), keys).await
    }

    async fn commit(&self, version: Version, commits: Vec<Commit>) -> Vec<Result<CommitResult, StoreError>> {
        self.changed_at.lock().get_or_insert_with(Instant::now);
        let error = match commit(&self.pool, version, &commits.iter().collect::<Vec<_>>()).await {
            Ok(results) => return results.into_iter().map(Ok).collect(),
            Err(error) => error,
        };
        let mut draining = Vec::new().into_iter();
        if matches!(&error, StoreError::Unavailable(why) if why == FULL) {
            *self.found_full_at.lock() = Some(Instant::now());
            // The commits that need no room may still fit into the pages that the tables have.
            let rest: Vec<_> = commits.iter().filter(|commit| !commit.needs_room).collect();
            if (1..commits.len()).contains(&rest.len()) {
                draining = commit(&self.pool, version, &rest).await.unwrap_or_default().into_iter();
            }
        }
        let result = |commit: &Commit| if commit.needs_room { None } else { draining.next() };
        commits.iter().map(result).map(|result| result.ok_or_else(|| error.clone())).collect()
    }

    async fn range(&self, index: &Index, range: &Range, limit: usize) -> Result<Vec<Member>, StoreError> {
        let floor = if index.is_queue { self.floors.lock().of(&index.name) } else { Time::default() };
        let floor = floor.millis().to_be_bytes();
        let from = if floor == [0; 8] { &range.from[..] } else { range.from.as_slice().max(&floor[2..]) };
        let parameters: Parameters = &[
            (&index.name.as_str(), Type::TEXT),
            (&from, Type::BYTEA),
            (&range.before.as_slice(), Type::BYTEA),
            (&(range.direction == Direction::Ascending), Type::BOOL),
            (&i64::try_from(limit).unwrap_or(i64::MAX), Type::INT8),
        ];
        let rows = self
            .pool
            .query(Lane::Read, "SELECT * FROM SCHEMA.read_range($1, $2, $3, $4, $5)", parameters)
            .await?;
        rows.iter().map(|row| Ok(Member::from_slice(row.try_get(0)?))).collect()
    }

    async fn count(&self, index: &Index) -> Result<u64, StoreError> {
        let count = "SELECT (coalesce((SELECT size FROM SCHEMA.index_sizes WHERE index_name = $1), 0)
            + coalesce(sum((by_index -> $1)::bigint), 0))::bigint FROM SCHEMA.size_changes";
        let rows = self.pool.query(Lane::Read, count, &[(&index.name.as_str(), Type::TEXT)]).await?;
        let size: i64 = rows.first().map_or(Ok(0), |row| row.try_get(0))?;
        Ok(size.try_into().unwrap_or(0))
    }

    async fn queue_heads(&self) -> Result<Vec<(String, Time)>, StoreError> {
        let floors = self.floors.lock().for_next_read();
        let (began, started) = (self.clock().unwrap_or_default(), Instant::now());
        let heads = self.heads(&floors).await?;
        self.floors.lock().learn(&floors, &heads, began, started.elapsed());
        Ok(heads)
    }

    async fn index_names(&self) -> Result<Vec<String>, StoreError> {
        Ok(self.heads(&Floors::default()).await?.into_iter().map(|(name, _)| name).collect())
    }

    async fn scan(&self, from: Scan) -> Result<(Vec<Key>, Option<Scan>), StoreError> {
        scan(&(&self.pool, Lane::Slow), from).await
    }

    async fn snapshot(&self) -> Result<Option<Box<dyn ReadView>>, StoreError> {
        Ok(Some(Box::new(Snapshot::begin(&self.pool).await?)))
    }

    async fn probe(&self) -> Result<Health, StoreError> {
        self.state().await?;
        self.add_up_sizes_if_due();
        if self.found_full_at.lock().is_some_and(|at| at.elapsed() < FULL_FOR) {
            return Err(StoreError::Unavailable(FULL.into()));
        }
        // Only a commit shows whether the standbys answer.
        if self.pool.inspector.has_standbys() {
            let committed = self.commit([u8::MAX; 8], vec![Commit::default()]).await.pop().transpose();
            committed.map_err(|error| match error {
                StoreError::Unavailable(why) => StoreError::Unavailable(format!(
                    "{why}; its commits wait for a synchronous standby, which may be down"
                )),
                error => error,
            })?;
        }
        Ok(Health {
            failing_shards: 0,
            emptied_at: self.pool.inspector.emptied_at.load().as_deref().copied(),
        })
    }

    async fn durability(&self) -> Result<Durability, StoreError> {
        Ok(self.state().await?.durability)
    }

    async fn read_format(&self) -> Result<Format, StoreError> {
        Ok(self.state().await?.format)
    }

    async fn write_format(&self, format: &Format) -> Result<(), StoreError> {
        self.pool
            .query(Lane::Commit, "UPDATE SCHEMA.store SET format = $1", &[(&format.text(), Type::TEXT)])
            .await?;
        Ok(())
    }
}
