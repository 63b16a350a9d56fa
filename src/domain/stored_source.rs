//! A source that a platform has made from a template, as the store holds it.

use bytes::Bytes;

use super::fingerprint::{Fingerprint, Hasher};
use super::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub struct StoredSource {
    /// Its values, encrypted and bound to its name.
    pub sealed: Bytes,
    pub created_at: Time,
    pub updated_at: Time,
}

/// Tells instances which stored sources have changed, in one read whose size does not grow with their number.
///
/// The sources fall into 256 groups, and each change gives its group a new mark in the same commit. Marks are only
/// compared for equality, so neither a wrong clock nor a restore can hide a change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceMarks {
    pub by_group: Vec<Fingerprint>,
}

impl SourceMarks {
    /// `change` is what was written, which is empty for a deletion.
    pub fn note_change(&mut self, group: u8, change: &[u8]) {
        self.by_group.resize(256, Fingerprint([0; 8]));
        let mark = &mut self.by_group[usize::from(group)];
        *mark = Hasher::default().part(mark.0).part(change).fingerprint();
    }

    pub fn differs_in(&self, other: &Self, group: u8) -> bool {
        self.by_group.get(usize::from(group)) != other.by_group.get(usize::from(group))
    }
}
