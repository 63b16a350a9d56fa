//! The stored format: keys, index entries, and the bytes of records and blobs. Nothing else knows them.
//!
//! Format 2 is what is written. Format 1 is read for good, and turned into format 2 before it is changed.

pub mod blob;
mod checksum;
mod entry;
pub mod indexes;
mod inspect;
pub mod keys;
mod unreadable;
pub mod v1;
pub mod v2;

pub use blob::{BlobTable, Blobs, Contents, PackedBlob};
pub use entry::Entry;
pub use indexes::Queue;
pub use inspect::{Footprint, decode_state, footprint};
pub use unreadable::{BadRecord, Defect};

#[cfg(test)]
mod tests;
