//! Sends a group of commits as one call of `commit_group`, which `tables.sql` defines.

use std::sync::Arc;

use tokio_postgres::types::Type;

use super::pool::{Lane, Pool};
use crate::store::contract::{Commit, CommitResult, IndexChange, StoreError, Version};
use crate::store::key::Key;

/// A group that would take more locks than this takes one lock on everything.
const MAX_LOCKS: usize = 320;

/// The second column makes sure that a warning about this commit is sent to us.
const COMMIT: &str = "SELECT SCHEMA.commit_group($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12),
    set_config('client_min_messages', 'warning', true)";

/// A record and its children share a lock.
fn lock_of(key: &Key) -> i32 {
    i32::from_be_bytes([0, key.prefix[0], key.prefix[1], key.prefix[2]])
}

/// The items of one list of all commits, and beside them the partition of each item's commit.
fn columns<'a, T>(commits: &[&'a Commit], list: impl Fn(&'a Commit) -> &'a [T]) -> (Vec<i16>, Vec<&'a T>) {
    commits
        .iter()
        .flat_map(|commit| list(commit).iter().map(|item| (i16::from(commit.partition), item)))
        .unzip()
}

pub async fn commit(
    pool: &Arc<Pool>,
    version: Version,
    commits: &[&Commit],
) -> Result<Vec<CommitResult>, StoreError> {
    let (check_partitions, checks) = columns(commits, |commit| &commit.preconditions);
    let (write_partitions, writes) = columns(commits, |commit| &commit.writes);
    let (entry_partitions, entries) = columns(commits, |commit| &commit.index_changes);

    let keys: Vec<_> = checks.iter().map(|(key, _)| key).chain(writes.iter().map(|(key, _)| key)).collect();
    let mut locks: Vec<_> = keys.iter().copied().map(lock_of).collect();
    locks.sort_unstable();
    locks.dedup();
    let key_bytes: Vec<_> = keys.into_iter().map(Key::bytes).collect();
    let keys: Vec<&[u8]> = key_bytes.iter().map(AsRef::as_ref).collect();
    let (check_keys, write_keys) = keys.split_at(checks.len());

    let versions: Vec<_> = checks.iter().map(|(_, version)| version.map_or(0, i64::from_be_bytes)).collect();
    let values: Vec<_> = writes.iter().map(|(_, value)| value.as_deref()).collect();
    let indexes: Vec<_> = entries.iter().map(|(index, ..)| index.name.as_str()).collect();
    let members: Vec<_> = entries.iter().map(|(_, member, _)| member.as_slice()).collect();
    let additions: Vec<_> = entries.iter().map(|(.., change)| *change == IndexChange::Add).collect();
    let rows = pool
        .query(
            Lane::Commit,
            COMMIT,
            &[
                (&i64::from_be_bytes(version), Type::INT8),
                (&(locks.len() <= MAX_LOCKS).then_some(&locks), Type::INT4_ARRAY),
                (&check_partitions, Type::INT2_ARRAY),
                (&check_keys, Type::BYTEA_ARRAY),
                (&versions, Type::INT8_ARRAY),
                (&write_partitions, Type::INT2_ARRAY),
                (&write_keys, Type::BYTEA_ARRAY),
                (&values, Type::BYTEA_ARRAY),
                (&entry_partitions, Type::INT2_ARRAY),
                (&indexes, Type::TEXT_ARRAY),
                (&members, Type::BYTEA_ARRAY),
                (&additions, Type::BOOL_ARRAY),
            ],
        )
        .await?;

    let failed: Vec<i16> = rows.first().ok_or_else(StoreError::timeout)?.try_get(0)?;
    let result = |commit: &&Commit| match failed.contains(&commit.partition.into()) {
        true => CommitResult::PreconditionFailed,
        false => CommitResult::Committed,
    };
    Ok(commits.iter().map(result).collect())
}
