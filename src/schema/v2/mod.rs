//! Format 2: every field has a number, so a later release can add one without a migration.
//!
//! [`layout`] gives the numbers, and [`codec`] turns them into code. A stored value has its record in field 1, and
//! in field 2 each blob that the record refers to.

mod codec;
mod layout;
mod values;

use bilrost::encoding::WireType;
use bytes::Bytes;

use self::codec::{BlobIds, Decoder, Encoder, FieldReader, FieldWriter, Result, WireField, WireValue};
use super::blob::{BlobTable, Location, PackedBlob};
use super::checksum::{frame, unframe};
use crate::domain::shared::StateRecord;
use crate::domain::{BlobId, Record};
use crate::store::Key;

/// A larger blob would make each read of its record pay for it.
const MAX_INLINE_BLOB: usize = 4 << 10;
const MAX_INLINE_TOTAL: usize = 8 << 10;
/// A blob this small costs less inline than a key of its own would.
const ALWAYS_INLINE: usize = 96;
/// A task with one callback of 1 kB and one notification is smaller than this.
const USUAL_RECORD_BYTES: usize = 2 << 10;

/// Encodes a record, and gives the table of exactly the blobs that it refers to.
///
/// A blob that is in `stored` stays where it is. Any other has to come from `new`; the error lists those that don't.
pub fn encode<'a>(
    key: Key,
    record: &Record,
    stored: &BlobTable,
    new: impl Fn(BlobId) -> Option<&'a PackedBlob>,
) -> std::result::Result<(Bytes, BlobTable), Vec<BlobId>> {
    let mut table = Ok(BlobTable::default());
    let value = write_fields(key, USUAL_RECORD_BYTES, |fields| {
        record.write_field(1, fields);
        table = place_blobs(&fields.encoder.blobs, stored, new);
        for (id, location) in table.iter().flat_map(BlobTable::iter) {
            fields.put(2, &TableEntry { id, inline: location.inline().cloned() });
        }
    });
    Ok((value, table?))
}

pub fn decode(key: Key, value: &Bytes) -> Result<(Record, BlobTable)> {
    read_fields(key, value, |fields| {
        // The record refers to its blobs by their position, so the table behind it is read first.
        let has_record = fields.enter(1, WireType::LengthDelimited);
        let record = fields.decoder;
        if has_record {
            fields.decoder.bytes()?;
        }
        let (mut ids, mut table) = (BlobIds::new(), BlobTable::default());
        while let Some(TableEntry { id, inline }) = fields.optional(2)? {
            ids.push(id);
            table.insert(id, inline.map_or(Location::External(None), Location::Inline));
        }
        let record = has_record.then(|| Record::read(&mut Decoder { blobs: &ids, ..record })).transpose()?;
        Ok((record.unwrap_or_default(), table))
    })
}

pub fn encode_state(key: Key, record: &StateRecord) -> Bytes {
    write_fields(key, USUAL_RECORD_BYTES, |fields| record.write_field(1, fields))
}

pub fn decode_state(key: Key, value: &Bytes) -> Result<StateRecord> {
    read_fields(key, value, |fields| StateRecord::read_field(1, fields))
}

/// The value of a blob that has a key of its own.
pub fn encode_blob(key: Key, blob: &PackedBlob) -> Bytes {
    write_fields(key, blob.stored_size() + 16, |fields| write_blob(blob, fields))
}

pub fn decode_blob(key: Key, value: &Bytes) -> Result<PackedBlob> {
    read_fields(key, value, read_blob)
}

/// Decides which of the blobs lie inside their record.
fn place_blobs<'a>(
    ids: &[BlobId],
    stored: &BlobTable,
    new: impl Fn(BlobId) -> Option<&'a PackedBlob>,
) -> std::result::Result<BlobTable, Vec<BlobId>> {
    let already_inline = ids.iter().filter_map(|id| stored.get(*id)?.inline());
    let mut inline_bytes: usize = already_inline.map(PackedBlob::stored_size).sum();
    let mut place = |blob: &PackedBlob| {
        let size = blob.stored_size();
        if size <= ALWAYS_INLINE || (size <= MAX_INLINE_BLOB && inline_bytes + size <= MAX_INLINE_TOTAL) {
            inline_bytes += size;
            Location::Inline(blob.clone())
        } else {
            Location::External(Some(blob.clone()))
        }
    };
    let (mut table, mut missing) = (BlobTable::default(), Vec::new());
    for &id in ids {
        match stored.get(id).cloned().or_else(|| new(id).map(&mut place)) {
            Some(location) => table.insert(id, location),
            None => missing.push(id),
        }
    }
    if missing.is_empty() { Ok(table) } else { Err(missing) }
}

struct TableEntry {
    id: BlobId,
    /// This is `None` for a blob that has a key of its own.
    inline: Option<PackedBlob>,
}

codec::message!(TableEntry { 1 id: BlobId, 2 inline: Option<PackedBlob>, });

impl WireValue for PackedBlob {
    fn write(&self, encoder: &mut Encoder) {
        encoder.out.reserve(self.stored_size() + 16);
        encoder.message(|fields| write_blob(self, fields));
    }

    fn read(decoder: &mut Decoder) -> Result<Self> {
        decoder.message(read_blob)
    }
}

fn write_blob(blob: &PackedBlob, fields: &mut FieldWriter) {
    blob.stored.write_field(1, fields);
    blob.original_size.write_field(2, fields);
}

fn read_blob(fields: &mut FieldReader) -> Result<PackedBlob> {
    Ok(PackedBlob {
        stored: Bytes::read_field(1, fields)?,
        original_size: fields.optional(2)?,
        original: None,
    })
}

fn write_fields(key: Key, size: usize, write: impl FnOnce(&mut FieldWriter)) -> Bytes {
    frame(key, size, |out| write(&mut Encoder { out, blobs: BlobIds::new() }.fields()))
}

fn read_fields<T>(key: Key, value: &Bytes, read: impl FnOnce(&mut FieldReader) -> Result<T>) -> Result<T> {
    Decoder { whole: value, rest: unframe(key, value)?, blobs: &[] }.fields(read)
}
