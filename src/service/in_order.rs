//! Works on many items side by side, without changing the order within any task.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use crate::domain::TaskId;
use crate::txn::{Error, Result};

/// Each item comes with its task, if it has one. The results are in the items' order. A record that cannot be
/// read is a result of its own, and any other error ends the work on its task and is given back.
pub async fn in_order_by_task<I, T, F: Future<Output = Result<T>>>(
    items: Vec<(Option<TaskId>, I)>,
    work: impl Fn(I) -> F,
) -> Result<Vec<Result<T>>> {
    let mut by_task = BTreeMap::<_, Vec<_>>::new();
    for (position, (task_id, item)) in items.into_iter().enumerate() {
        by_task.entry(task_id.ok_or(position)).or_default().push((position, item));
    }
    let work = &work;
    let in_turn = |items: Vec<(usize, I)>| async move {
        let mut results = Vec::with_capacity(items.len());
        for (position, item) in items {
            match work(item).await {
                Err(error) if !matches!(error, Error::BadRecord(_)) => return Err(error),
                result => results.push((position, result)),
            }
        }
        Ok(results)
    };
    let by_task = join_all(by_task.into_values().map(in_turn).collect::<Vec<_>>()).await;
    let mut results: Vec<_> =
        by_task.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    results.sort_by_key(|(position, _)| *position);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
