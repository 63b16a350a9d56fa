//! Content from outside: bodies, results, errors and metadata.
//!
//! The bytes are stored once, as a [`Blob`]. Records hold only [`Payload`]s, which refer to a part of one.
//! So a task's result, its notification and the callback that brought it all share the same bytes, and a
//! mutation never has to touch them.

use std::ops::Range;

use bytes::Bytes;

use super::fingerprint::{Fingerprint, sha256};
use super::ids::BlobId;

/// Bytes that never change. Their id follows from their hash.
#[derive(Clone, Debug)]
pub struct Blob {
    pub sha256: [u8; 32],
    pub bytes: Bytes,
}

/// A part of a [`Blob`]. Except for a callback's body, it is one JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Payload {
    pub blob: BlobId,
    pub start: u32,
    pub len: u32,
}

/// A value, with the blobs that its payloads refer to and that are not stored yet.
#[derive(Clone, Debug)]
pub struct WithBlobs<T> {
    pub value: T,
    pub blobs: Vec<Blob>,
}

impl Blob {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { sha256: sha256(&bytes), bytes }
    }

    pub fn id(&self) -> BlobId {
        BlobId(Fingerprint(std::array::from_fn(|i| self.sha256[i])))
    }

    pub fn whole(&self) -> Payload {
        self.part(0..self.bytes.len())
    }

    pub fn part(&self, range: Range<usize>) -> Payload {
        Payload { blob: self.id(), start: range.start as u32, len: range.len() as u32 }
    }
}

impl Payload {
    pub fn size(self) -> usize {
        self.len as usize
    }

    /// Where it lies in its blob.
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.size()
    }
}

/// The payloads of one message, which has few.
pub type Payloads = smallvec::SmallVec<[Payload; 4]>;
