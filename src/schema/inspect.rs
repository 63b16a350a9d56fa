//! What a stored value of any format implies about the rest of the store.

use bytes::Bytes;

use super::indexes::{self, Entries};
use super::unreadable::{BadRecord, Defect};
use super::{keys, v1, v2};
use crate::domain::shared::StateRecord;
use crate::store::Key;

#[derive(Default)]
pub struct Footprint {
    pub entries: Entries,
    /// The keys of the blobs that it needs.
    pub blobs: Vec<Key>,
}

/// Checks a value, and gives its index entries and blobs.
pub fn footprint(key: Key, value: &Bytes) -> Result<Footprint, BadRecord> {
    let found = match key.tag {
        keys::BLOB => v2::decode_blob(key, value).map(|_| Footprint::default()),
        keys::V1_VALUE => v1::check_value(value).map(|()| Footprint::default()),
        _ if keys::is_shared_state(key) => {
            decode_state(key, value).map(|(_, entries)| Footprint { entries, blobs: Vec::new() })
        }
        _ if v1::is_v1(value) => v1::Record::decode(key, value)
            .map(|record| Footprint { entries: record.entries(key), blobs: record.values(key) }),
        _ => v2::decode(key, value).map(|(record, blobs)| Footprint {
            entries: indexes::entries(key, &record),
            blobs: blobs.external().map(|(id, _)| keys::blob(key, id)).collect(),
        }),
    };
    found.map_err(|defect: Defect| defect.at(key))
}

/// Reads shared state of any format, with the index entries that it has in the store.
pub fn decode_state(key: Key, value: &Bytes) -> Result<(StateRecord, Entries), Defect> {
    if v1::is_v1(value) {
        let old = v1::Record::decode(key, value)?;
        return Ok((old.upgrade_state()?, old.entries(key)));
    }
    let record = v2::decode_state(key, value)?;
    let entries = indexes::entries_of_state(key, &record);
    Ok((record, entries))
}
