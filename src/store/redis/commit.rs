//! Commits on Redis.

use futures_util::future::join_all;
use redis::{Pipeline, Value};

use super::client::{Redis, parse};
use super::connection::Lane;
use super::script::{ScriptCall, Shard};
use crate::store::contract::{Commit, CommitResult, StoreError, Version};

const WAIT_MILLIS: u32 = 1000;

type Results = Vec<Result<CommitResult, StoreError>>;

impl Redis {
    pub(super) async fn commit_by_shard(&self, version: Version, commits: Vec<Commit>) -> Results {
        let by_shard = self.by_shard(commits.iter().map(|commit| commit.partition));
        let calls = by_shard.iter().map(|(shard, positions)| {
            self.commit_shard(shard, version, positions.iter().map(|&position| &commits[position]).collect())
        });
        let mut results = vec![Ok(CommitResult::PreconditionFailed); commits.len()];
        for (of_shard, (_, positions)) in join_all(calls).await.into_iter().zip(&by_shard) {
            for (result, &position) in of_shard.into_iter().zip(positions) {
                results[position] = result;
            }
        }
        results
    }

    /// Preconditions nearly always hold, so a shard's commits go as one call. If some do not, the script
    /// names them, and the other commits go again as one call.
    async fn commit_shard(&self, shard: &Shard, version: Version, commits: Vec<&Commit>) -> Results {
        let call = |positions: &[usize]| ScriptCall {
            shard,
            version,
            commits: positions.iter().map(|&position| commits[position]).collect(),
            fence: self.waits_for_replicas(),
        };
        let mut results = vec![Ok(CommitResult::PreconditionFailed); commits.len()];
        let mut batches: Vec<Vec<usize>> = vec![(0..commits.len()).collect()];
        while let Some(batch) = batches.pop() {
            let reply = self.run(&call(&batch)).await;
            let (growing, shrinking): (Vec<_>, Vec<_>) =
                batch.iter().partition(|&&position| commits[position].needs_room);
            if matches!(reply, Ok(Value::ServerError(_))) && !growing.is_empty() && !shrinking.is_empty() {
                // A full server refuses a call that needs room, but not the commits in it that need none.
                batches.extend([growing, shrinking]);
                continue;
            }
            match reply.and_then(parse::<Vec<usize>>) {
                Ok(failed) if failed.is_empty() => {
                    batch.iter().for_each(|&position| results[position] = Ok(CommitResult::Committed))
                }
                Ok(failed) => {
                    let owners: Vec<_> = batch
                        .iter()
                        .flat_map(|&position| commits[position].preconditions.iter().map(move |_| position))
                        .collect();
                    let losers: Vec<_> =
                        failed.iter().filter_map(|precondition| owners.get(*precondition)).collect();
                    let rest: Vec<_> =
                        batch.iter().filter(|position| !losers.contains(position)).copied().collect();
                    if !rest.is_empty() && rest.len() < batch.len() {
                        batches.push(rest);
                    }
                }
                Err(error) => batch.iter().for_each(|&position| results[position] = Err(error.clone())),
            }
        }
        results
    }

    /// Sends the call, with a `WAIT` behind it on the same connection, and gives its reply.
    async fn run(&self, call: &ScriptCall<'_>) -> Result<Value, StoreError> {
        let wanted = self.settings.wait_replicas;
        let send = async |is_cached| {
            let mut pipeline = Pipeline::with_capacity(2);
            pipeline.add_command(call.command(is_cached));
            if wanted > 0 {
                pipeline.cmd("WAIT").arg(wanted).arg(WAIT_MILLIS);
            }
            self.send(call.shard, &pipeline, Lane::Write).await
        };
        let mut replies = send(true).await?;
        if matches!(replies.first(), Some(Value::ServerError(error)) if error.code() == "NOSCRIPT") {
            replies = send(false).await?;
        }
        if wanted > 0 {
            let holding: u32 = parse(replies.pop().unwrap_or(Value::Nil))?;
            if holding < wanted {
                return Err(StoreError::Unavailable(format!(
                    "only {holding} of {wanted} replicas hold the commit"
                )));
            }
        }
        replies.pop().ok_or_else(StoreError::timeout)
    }
}
