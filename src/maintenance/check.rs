//! Checks a stopped store against itself: records, blobs and index entries.

use std::collections::{BTreeMap, HashMap};

use super::error::MaintenanceError;
use super::scan::{Survey, survey};
use crate::domain::Fingerprint;
use crate::schema::{Defect, Entry, indexes};
use crate::store::{Index, Key, Member, Range, Store};

pub struct Report {
    pub survey: Survey,
    pub indexes: BTreeMap<Index, IndexReport>,
}

/// Each member comes with the partition that it has to be changed in.
#[derive(Default)]
pub struct IndexReport {
    /// The members that a whole record implies, but that the index lacks.
    pub missing: Vec<(u8, Member)>,
    /// The members that no whole record implies.
    pub extra: Vec<(u8, Member)>,
}

impl Report {
    /// A sentence for each thing that is wrong. A consistent store has none.
    pub fn faults(&self) -> Vec<String> {
        let mut counted =
            vec![(self.survey.unused_blobs.len(), "large values belong to no record".to_owned())];
        for (Index { name, .. }, IndexReport { missing, extra }) in &self.indexes {
            counted.push((extra.len(), format!("entries of the index `{name}` have no record")));
            counted.push((missing.len(), format!("records are missing from the index `{name}`")));
        }
        let counted = counted
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}"));
        self.survey.bad_records().map(|bad| bad.to_string()).chain(counted).collect()
    }
}

/// What may belong to a newer release is not judged: its indexes, and the entries and blobs of its records.
pub async fn check(store: &dyn Store) -> Result<Report, MaintenanceError> {
    let names = store.index_names().await?;
    let mut expected: BTreeMap<Index, HashMap<Member, Key>> =
        names.iter().filter_map(|name| Some((indexes::by_name(name)?, HashMap::new()))).collect();
    let mut survey = survey(&store, |key, footprint| {
        footprint
            .entries
            .into_iter()
            .for_each(|(index, entry)| _ = expected.entry(index).or_default().insert(entry.member(), key));
    })
    .await?;
    let unused = survey.unused_blobs.iter().filter(|blob| !survey.may_belong_to(Defect::Newer, **blob));
    survey.unused_blobs = unused.copied().collect();

    let mut reports = BTreeMap::new();
    for (index, mut members) in expected {
        members.retain(|_, record| !survey.bad.contains_key(record));
        let mut report = IndexReport::default();
        let mut range = Range::all();
        while let page @ [.., last] = &store.range(&index, &range, 2048).await?[..] {
            range.continue_after(last);
            for member in page.iter().filter(|member| members.remove(*member).is_none()) {
                let term = if index == indexes::LOOKUP {
                    member.first_chunk().copied().map(Fingerprint)
                } else {
                    None
                };
                let key = Entry::parse(member, term).map(|entry| entry.key);
                if let Some(key) = key.filter(|key| !survey.may_belong_to(Defect::Newer, *key)) {
                    report.extra.push((key.partition(), member.clone()));
                }
            }
        }
        report.missing = members.into_iter().map(|(member, record)| (record.partition(), member)).collect();
        reports.insert(index, report);
    }
    Ok(Report { survey, indexes: reports })
}
