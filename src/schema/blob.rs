//! How blobs are stored: compressed where that pays, inside their record when small, and otherwise under a key of their own.

use std::cell::RefCell;

use bytes::Bytes;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::unreadable::{BadRecord, Defect};
use crate::domain::{Blob, BlobId, Payload};
use crate::json::Json;
use crate::store::Key;

/// Compressing takes about 10 µs however small the blob is. Below this size, that saves too little memory.
const MIN_COMPRESSED_BYTES: usize = 2 << 10;
const COMPRESSION_LEVEL: i32 = 1;
/// A larger blob keeps only its compressed bytes, because its notification waits in a queue before it is sent.
const MAX_KEPT_ORIGINAL: usize = 64 << 10;
/// This is above any body that a config allows, even after a form has become JSON.
const MAX_BYTES: u32 = 1 << 30;

/// A blob's bytes as they are stored.
#[derive(Clone, Debug)]
pub struct PackedBlob {
    pub(super) stored: Bytes,
    /// If `stored` is compressed with zstd, this is the size before that.
    pub(super) original_size: Option<u32>,
    /// The bytes that were compressed a moment ago, so that their first push need not unpack them.
    pub(super) original: Option<Bytes>,
}

/// Where one of a record's blobs lies.
#[derive(Clone, Debug)]
pub enum Location {
    Inline(PackedBlob),
    /// The blob has a key of its own. Its bytes are loaded only in the commit that wrote it.
    External(Option<PackedBlob>),
}

/// A value for each of a few blobs, in the order in which they were added. Most records have one blob.
#[derive(Clone, Debug)]
pub struct BlobMap<V>(SmallVec<[(BlobId, V); 1]>);

/// The blobs that one record refers to.
pub type BlobTable = BlobMap<Location>;

/// Blobs that are ready to be stored, or have just been read.
pub type Blobs = BlobMap<PackedBlob>;

/// Blobs that have been read and unpacked, from which payloads can be taken.
pub struct Contents {
    record: Key,
    blobs: BlobMap<Bytes>,
}

thread_local! {
    static COMPRESSOR: RefCell<Option<zstd::bulk::Compressor<'static>>> =
        RefCell::new(zstd::bulk::Compressor::new(COMPRESSION_LEVEL).ok());
    static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

impl PackedBlob {
    /// Compresses a blob, if that saves at least an eighth.
    pub fn pack(Blob { bytes, .. }: &Blob) -> Self {
        let compress = || COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(bytes).ok());
        match (bytes.len() >= MIN_COMPRESSED_BYTES).then(compress).flatten() {
            Some(compressed) if compressed.len() <= bytes.len() - bytes.len() / 8 => Self {
                stored: compressed.into_boxed_slice().into(),
                original_size: Some(bytes.len() as u32),
                original: (bytes.len() <= MAX_KEPT_ORIGINAL).then(|| bytes.clone()),
            },
            _ => Self { stored: bytes.clone(), original_size: None, original: None },
        }
    }

    pub fn stored_size(&self) -> usize {
        self.stored.len()
    }

    pub fn size(&self) -> usize {
        self.original_size.map_or(self.stored.len(), |size| size as usize)
    }

    fn unpack(&self) -> Option<Bytes> {
        let Some(size) = self.original_size else { return Some(self.stored.clone()) };
        self.original.clone().or_else(|| {
            let size = size.min(MAX_BYTES) as usize;
            DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&self.stored, size)).ok().map(Bytes::from)
        })
    }
}

impl Location {
    pub fn inline(&self) -> Option<&PackedBlob> {
        if let Self::Inline(blob) = self { Some(blob) } else { None }
    }

    /// The bytes, unless they have to be read first.
    pub fn loaded(&self) -> Option<&PackedBlob> {
        match self {
            Self::Inline(blob) | Self::External(Some(blob)) => Some(blob),
            Self::External(None) => None,
        }
    }
}

impl<V> BlobMap<V> {
    pub fn get(&self, id: BlobId) -> Option<&V> {
        self.iter().find(|(known, _)| *known == id).map(|(_, value)| value)
    }

    /// A blob that is there already keeps its value, since equal ids stand for equal bytes.
    pub fn insert(&mut self, id: BlobId, value: V) {
        if self.get(id).is_none() {
            self.0.push((id, value));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (BlobId, &V)> {
        self.0.iter().map(|(id, value)| (*id, value))
    }

    pub fn append(&mut self, other: Self) {
        other.0.into_iter().for_each(|(id, value)| self.insert(id, value));
    }
}

impl Blobs {
    /// The bytes of all of them, once they are unpacked.
    pub fn size(&self) -> usize {
        self.iter().map(|(_, blob)| blob.size()).sum()
    }
}

impl BlobTable {
    /// The blobs that have keys of their own, each with its bytes if they are new.
    pub fn external(&self) -> impl Iterator<Item = (BlobId, Option<&PackedBlob>)> {
        self.iter()
            .filter(|(_, location)| location.inline().is_none())
            .map(|(id, location)| (id, location.loaded()))
    }
}

impl<V> Default for BlobMap<V> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<V> FromIterator<(BlobId, V)> for BlobMap<V> {
    fn from_iter<I: IntoIterator<Item = (BlobId, V)>>(pairs: I) -> Self {
        let mut map = Self::default();
        pairs.into_iter().for_each(|(id, value)| map.insert(id, value));
        map
    }
}

impl Contents {
    /// A blob that cannot be unpacked is left out, and reported when it is asked for.
    pub fn unpack(record: Key, blobs: &Blobs) -> Self {
        Self { record, blobs: blobs.iter().filter_map(|(id, blob)| Some((id, blob.unpack()?))).collect() }
    }

    pub fn bytes(&self, payload: Payload) -> Result<Bytes, BadRecord> {
        Ok(self.blob_of(payload)?.slice(payload.range()))
    }

    pub fn json(&self, payload: Option<Payload>) -> Result<Option<Json>, BadRecord> {
        Ok(self.raw_json(payload)?.map(Json::from))
    }

    /// Like [`Contents::json`], but without a copy.
    pub fn raw_json(&self, payload: Option<Payload>) -> Result<Option<&RawValue>, BadRecord> {
        let check = |payload: Payload| {
            serde_json::from_slice(&self.blob_of(payload)?[payload.range()])
                .or(Err(Defect::Damaged.at(self.record)))
        };
        payload.map(check).transpose()
    }

    fn blob_of(&self, payload: Payload) -> Result<&Bytes, BadRecord> {
        let blob = self.blobs.get(payload.blob).filter(|blob| payload.range().end <= blob.len());
        blob.ok_or(Defect::Damaged.at(self.record))
    }
}
