//! Keys and index entries. They have a fixed size, and hold no text from outside.

use smallvec::SmallVec;

use crate::domain::{Hasher, Print, Time};

/// The hash of what a group of records is about. Its first byte is their partition.
pub type Home = [u8; 16];

/// The stored form of a key or an entry, which is short enough to need no allocation.
pub type Packed = SmallVec<[u8; 32]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub home: Home,
    /// What kind of record it is.
    pub tag: u8,
    /// Tells apart records of one home and tag.
    pub part: Option<Print>,
}

impl Key {
    pub fn new(tag: u8, identity: Hasher) -> Self {
        Self { home: identity.part([tag]).finish(), tag, part: None }
    }

    /// A key in the same partition, and next to this one in the embedded store.
    pub fn beside(self, tag: u8, part: Print) -> Self {
        Self { home: self.home, tag, part: Some(part) }
    }

    pub fn partition(&self) -> u8 {
        self.home[0]
    }

    pub fn bytes(&self) -> Packed {
        let mut bytes = Packed::from_slice(&self.home);
        bytes.push(self.tag);
        bytes.extend_from_slice(self.part.as_ref().map_or(&[], |part| &part.0));
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (home, rest) = bytes.split_first_chunk()?;
        let (tag, part) = rest.split_first()?;
        let part = if part.is_empty() { None } else { Some(Print(part.try_into().ok()?)) };
        Some(Self { home: *home, tag: *tag, part })
    }
}

/// A member of an index. Its bytes sort as it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub at: Time,
    pub key: Key,
}

impl Entry {
    pub fn bytes(&self) -> Packed {
        let mut bytes = Packed::from_slice(&self.at.millis().to_be_bytes()[2..]);
        bytes.extend_from_slice(&self.key.bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (time, key) = bytes.split_first_chunk::<6>()?;
        let millis = time.iter().fold(0, |millis, byte| millis << 8 | u64::from(*byte));
        Some(Self { at: Time::from_millis(millis), key: Key::from_bytes(key)? })
    }

    /// Sorts behind every entry up to `until`, and before every later one.
    pub(super) fn bound(until: Time) -> Vec<u8> {
        (until.millis() + 1).to_be_bytes()[2..].to_vec()
    }
}
