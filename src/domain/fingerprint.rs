//! Stable hashes. They are stored and handed out, so their inputs must never change.

use sha2::{Digest, Sha256};

use crate::json::{Nulls, Value, write_canonical};

/// A short hash that tells apart the few things inside one record, such as its events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(pub [u8; 8]);

impl Fingerprint {
    /// Equal JSON values have equal fingerprints. A missing value counts as `null`.
    pub fn of_json(value: Option<Value>) -> Self {
        Hasher::default().json(value.unwrap_or(Value::NULL), Nulls::Count).fingerprint()
    }
}

/// SHA-256 over a sequence of parts. Each part carries its length, so no two sequences give the same input.
#[derive(Clone, Default)]
pub struct Hasher(Sha256);

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

impl Hasher {
    pub fn part(mut self, part: impl AsRef<[u8]>) -> Self {
        self.push(part.as_ref());
        self
    }

    pub fn text(self, text: &str) -> Self {
        self.part(text)
    }

    pub fn optional(self, text: Option<&str>) -> Self {
        match text {
            Some(text) => self.part([1]).part(text),
            None => self.part([0]),
        }
    }

    pub fn json(mut self, value: Value, nulls: Nulls) -> Self {
        write_canonical(value, nulls, &mut |part| self.push(part));
        self
    }

    pub fn fingerprint(self) -> Fingerprint {
        Fingerprint(self.finish())
    }

    /// The first `N` bytes of the hash, of which there are 32.
    pub fn finish<const N: usize>(self) -> [u8; N] {
        let hash = self.0.finalize();
        std::array::from_fn(|i| hash[i])
    }

    fn push(&mut self, part: &[u8]) {
        self.0.update((part.len() as u64).to_be_bytes());
        self.0.update(part);
    }
}
