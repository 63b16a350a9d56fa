//! Stable hashes. They are stored and handed out, so their inputs are part of the format.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Tells apart the few things inside one record: its events, contents, values and conflicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Print(pub [u8; 8]);

/// SHA-256 over a sequence of parts. Each carries its length, so no two sequences read alike.
#[derive(Clone, Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn part(mut self, part: impl AsRef<[u8]>) -> Self {
        self.push(part);
        self
    }

    pub fn optional(self, part: Option<impl AsRef<[u8]>>) -> Self {
        match part {
            Some(part) => self.part([1]).part(part),
            None => self.part([0]),
        }
    }

    pub fn push(&mut self, part: impl AsRef<[u8]>) {
        let part = part.as_ref();
        self.0.update((part.len() as u64).to_be_bytes());
        self.0.update(part);
    }

    pub fn print(self) -> Print {
        Print(self.finish())
    }

    /// The first `N` bytes of the hash, of which there are 32.
    pub fn finish<const N: usize>(self) -> [u8; N] {
        let hash = self.0.finalize();
        std::array::from_fn(|i| hash[i])
    }
}
