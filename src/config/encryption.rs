//! The keys with which the values of stored sources are encrypted.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::keys;
use super::table::{Result, Table};

/// The first key encrypts, and any decrypts.
#[derive(Default)]
pub struct Encryption(Vec<LessSafeKey>);

pub struct Decrypted {
    pub plain: Vec<u8>,
    pub has_first_key: bool,
}

impl Encryption {
    pub(super) fn read(root: &Table) -> Result<Self> {
        let table = root.table("encryption")?.only(keys::ENCRYPTION)?;
        if !table.exists() {
            return Ok(Self::default());
        }
        let key = |text: &str| {
            let key = STANDARD
                .decode(text.trim())
                .ok()
                .and_then(|bytes| UnboundKey::new(&AES_256_GCM, &bytes).ok());
            key.map(LessSafeKey::new)
                .ok_or("must be 32 bytes in base64; use what `openssl rand -base64 32` prints")
        };
        table.required("keys")?.one_or_more(|value| value.parsed_secret(key)).map(Self)
    }

    pub(super) fn has_keys(&self) -> bool {
        !self.0.is_empty()
    }

    /// Gives the nonce, which has to be random, followed by the ciphertext. That decrypts only under the same name.
    pub fn encrypt(&self, name: &str, mut plain: Vec<u8>, nonce: [u8; NONCE_LEN]) -> Option<Vec<u8>> {
        let key = self.0.first()?;
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut plain)
            .ok()?;
        Some([&nonce[..], &plain].concat())
    }

    pub fn decrypt(&self, name: &str, sealed: &[u8]) -> Option<Decrypted> {
        let (nonce, ciphertext) = sealed.split_first_chunk()?;
        self.0.iter().enumerate().find_map(|(position, key)| {
            let mut buffer = ciphertext.to_vec();
            let plain =
                key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), &mut buffer).ok()?;
            Some(Decrypted { plain: plain.to_vec(), has_first_key: position == 0 })
        })
    }
}
