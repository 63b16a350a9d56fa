//! Commits on Redis.

use futures_util::future::join_all;
use redis::{Pipeline, Value};

use super::script::{Call, Shard};
use super::{Redis, parse};
use crate::store::{StoreError, Token, Txn};

const WAIT_MILLIS: u32 = 1000;

type Landed = Result<bool, StoreError>;

impl Redis {
    pub async fn commit(&self, token: Token, txns: Vec<Txn>) -> Vec<Landed> {
        let by_shard = self.by_shard(txns.iter().map(|txn| txn.partition));
        let commits = by_shard.iter().map(|(shard, positions)| {
            self.commit_shard(shard, token, positions.iter().map(|&position| &txns[position]).collect())
        });
        let mut landed = vec![Ok(false); txns.len()];
        for (results, (_, positions)) in join_all(commits).await.into_iter().zip(&by_shard) {
            for (result, &position) in results.into_iter().zip(positions) {
                landed[position] = result;
            }
        }
        landed
    }

    /// Guards nearly always hold, so everything is first tried as one call. If that is refused,
    /// each transaction gets a call of its own, and one of them cannot hold back the others.
    async fn commit_shard(&self, shard: &Shard, token: Token, txns: Vec<&Txn>) -> Vec<Landed> {
        let call = |txns| Call { shard, token, txns, fence: self.waits_for_replicas() };
        let mut replies = self.run(shard, &[call(txns.clone())]).await;
        if txns.len() > 1 && matches!(replies.as_deref(), Ok([Value::Int(0) | Value::ServerError(_)])) {
            let singly: Vec<_> = txns.iter().map(|txn| call(vec![txn])).collect();
            replies = self.run(shard, &singly).await;
        }
        match replies {
            Ok(replies) => replies.into_iter().map(parse).cycle().take(txns.len()).collect(),
            Err(error) => vec![Err(error); txns.len()],
        }
    }

    /// Sends the calls, with one `WAIT` behind them on the same connection, and gives their replies.
    async fn run(&self, shard: &Shard, calls: &[Call<'_>]) -> Result<Vec<Value>, StoreError> {
        let wanted = self.settings.wait_replicas;
        let send = async |cached| {
            let mut pipeline = Pipeline::with_capacity(calls.len() + 1);
            calls.iter().for_each(|call| _ = pipeline.add_command(call.command(cached)));
            if wanted > 0 {
                pipeline.cmd("WAIT").arg(wanted).arg(WAIT_MILLIS);
            }
            self.send(shard, &pipeline, true).await
        };
        let forgotten =
            |reply: &Value| matches!(reply, Value::ServerError(error) if error.code() == "NOSCRIPT");
        let mut replies = send(true).await?;
        if replies.iter().any(forgotten) {
            // A call that did land knows its own token, so sending all of them again is safe.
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
        Ok(replies)
    }
}
