//! The keys with which the values of stored sources are encrypted.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::keys;
use super::table::{Result, Table};

use crate::domain::Hasher;
use crate::provider::cipher::{decrypt_gcm, encrypt_gcm};
use secrecy::{ExposeSecret, SecretSlice};

const KEY_BYTES: usize = 32;
const NONCE_BYTES: usize = 12;

/// The first key encrypts, and any decrypts.
#[derive(Default)]
pub struct Encryption(Vec<SecretSlice<u8>>);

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
            let key = STANDARD.decode(text.trim()).ok().filter(|bytes| bytes.len() == KEY_BYTES);
            key.map(SecretSlice::from)
                .ok_or("must be 32 bytes in base64; use what `openssl rand -base64 32` prints")
        };
        table.required("keys")?.one_or_more(|value| value.parsed_secret(key)).map(Self)
    }

    pub(super) fn has_keys(&self) -> bool {
        !self.0.is_empty()
    }

    /// Tells the first key from others, and gives nothing of it away.
    pub fn first_key_id(&self) -> Option<String> {
        let hasher = Hasher::default().text("encryption key").part(self.0.first()?.expose_secret());
        Some(hex::encode(hasher.fingerprint().0))
    }

    /// Gives the nonce, which has to be random, followed by the ciphertext. That decrypts only under the same name.
    pub fn encrypt(&self, name: &str, plain: &[u8], nonce: [u8; NONCE_BYTES]) -> Option<Vec<u8>> {
        let ciphertext = encrypt_gcm(self.0.first()?.expose_secret(), &nonce, name.as_bytes(), plain)?;
        Some([&nonce[..], &ciphertext].concat())
    }

    pub fn decrypt(&self, name: &str, sealed: &[u8]) -> Option<Decrypted> {
        let (nonce, ciphertext) = sealed.split_at_checked(NONCE_BYTES)?;
        self.0.iter().enumerate().find_map(|(position, key)| {
            let plain = decrypt_gcm(key.expose_secret(), nonce, name.as_bytes(), ciphertext)?;
            Some(Decrypted { plain, has_first_key: position == 0 })
        })
    }
}
