//! The transaction that changes shared state. Such state has no blobs, no journal and no notifications.

use std::marker::PhantomData;
use std::sync::Arc;

use super::scope::{Scope, Stop, Transaction};
use super::update::Update;
use crate::config::Config;
use crate::domain::Refusal;
use crate::domain::shared::{StateContext, StateKind, StateRecord};
use crate::domain::stored_source::SourceMarks;
use crate::schema::{decode_state, indexes, keys, v2};
use crate::store::Key;

use crate::schema::Defect;

pub struct StateTransaction<S, F> {
    pub update: Update,
    pub config: Arc<Config>,
    pub mutation: F,
    pub kind: PhantomData<fn() -> S>,
}

impl<S, T, F> Transaction for StateTransaction<S, F>
where
    S: StateKind + 'static,
    T: Send,
    F: Fn(&mut Option<S>, &StateContext) -> Result<T, Refusal> + Send + 'static,
{
    type Output = T;

    fn update(&self) -> &Update {
        &self.update
    }

    fn run(&self, scope: &Scope) -> Result<T, Stop> {
        let Update { key, source, .. } = &self.update;
        let old_value = scope.value_of(&self.update);
        let decoded = old_value.map(|value| decode_state(*key, value)).transpose();
        let (stored, old_entries) = decoded.map_err(|defect| Stop::BadRecord(defect.at(*key)))?.unzip();
        let old_entries = old_entries.unwrap_or_default();
        scope.remove_stale_entry(&self.update, &old_entries);
        let (stored_source, state) = stored.map(|stored| (stored.source, stored.state)).unzip();
        let source = stored_source.filter(|stored| !stored.is_empty()).unwrap_or_else(|| source.clone());

        let mut state = state.and_then(S::from_state);
        let cx = StateContext { now: scope.now, jitter: scope.jitter, policy: self.config.policy(&source) };
        let output = (self.mutation)(&mut state, &cx).map_err(Stop::Refused)?;

        let record = state.map(|state| StateRecord { source, state: state.into_state() });
        let value = record.as_ref().map(|record| v2::encode_state(*key, record));
        if value.as_ref() != old_value {
            if key.tag == keys::SOURCE {
                mark_change(scope, *key, value.as_deref().unwrap_or_default())?;
            }
            scope.write(*key, value);
            let entries = record.map(|record| indexes::entries_of_state(*key, &record));
            scope.replace_entries(&old_entries, &entries.unwrap_or_default());
        }
        Ok(output)
    }
}

/// Damaged marks are begun anew, which makes every instance read all sources again.
fn mark_change(scope: &Scope, source: Key, change: &[u8]) -> Result<(), Stop> {
    let stored = match scope.read(keys::SOURCE_MARKS).map(|value| decode_state(keys::SOURCE_MARKS, value)) {
        Some(Err(Defect::Newer)) => return Err(Stop::BadRecord(Defect::Newer.at(keys::SOURCE_MARKS))),
        stored => stored.and_then(Result::ok),
    };
    let mut marks = stored.and_then(|(record, _)| SourceMarks::from_state(record.state)).unwrap_or_default();
    marks.note_change(keys::group_of_source(source), change);
    let record = StateRecord { source: Default::default(), state: marks.into_state() };
    scope.write(keys::SOURCE_MARKS, Some(v2::encode_state(keys::SOURCE_MARKS, &record)));
    Ok(())
}
