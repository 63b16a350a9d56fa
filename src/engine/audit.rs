//! Checks a stopped store against itself: records, shelved values and index entries.

use std::collections::{BTreeMap, HashSet};

use super::record::{VALUE, footprint, list};
use super::transfer::each_record;
use super::{Queue, TransferError};
use crate::config::Config;
use crate::domain::{ConflictKind, Named, Time};
use crate::store::{Entry, Index, Store};

/// Counts the records, and describes what is wrong.
pub async fn audit(store: &Store, config: &Config) -> Result<(u64, Vec<String>), TransferError> {
    let mut expected: BTreeMap<Index, HashSet<Entry>> =
        indexes(config).map(|index| (index, HashSet::new())).collect();
    let (mut count, mut unreadable, mut values, mut needed) = (0, 0, HashSet::new(), HashSet::new());
    each_record(store, |key, value| {
        count += 1;
        values.extend(Some(key).filter(|key| key.tag == VALUE));
        let Some((entries, shelved)) = footprint(key, &value) else {
            unreadable += 1;
            return Ok(());
        };
        needed.extend(shelved);
        entries.into_iter().for_each(|(index, entry)| _ = expected.entry(index).or_default().insert(entry));
        Ok(())
    })
    .await?;

    let mut faults = vec![
        (unreadable, "records cannot be read".to_owned()),
        (needed.difference(&values).count(), "large values are missing".into()),
        (values.difference(&needed).count(), "large values belong to no record".into()),
    ];
    for (index, mut entries) in expected {
        let (mut after, mut strays) = (None, 0);
        loop {
            let page = store.range(&index, after, Time::MAX, 2048).await?;
            let Some(last) = page.last() else { break };
            after = Some(*last);
            strays += page.iter().filter(|entry| !entries.remove(entry)).count();
        }
        faults.push((strays, format!("entries of the index `{index}` have no record")));
        faults.push((entries.len(), format!("records are missing from the index `{index}`")));
    }
    let faults =
        faults.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    Ok((count, faults.collect()))
}

/// Those that may have entries even if no record implies one.
fn indexes(config: &Config) -> impl Iterator<Item = Index> {
    let by_source = config
        .sources
        .keys()
        .flat_map(|name| [Queue::Queries(name.clone()), Queue::Submissions(name.clone())]);
    let queues = by_source.chain(config.recipients().map(Queue::Deliveries)).chain([Queue::Timers]);
    let lists = [list::TASKS, list::PENDING, list::DEAD, list::OPEN, list::RESOLVED].map(Index::from);
    queues
        .map(|queue| queue.index())
        .chain(lists)
        .chain(ConflictKind::ALL.iter().map(|kind| list::open_of(*kind)))
}
