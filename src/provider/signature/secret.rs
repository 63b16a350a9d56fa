//! Shared secrets, and the hashes and encodings that are used with them.

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use md5::Md5;
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};
use subtle::ConstantTimeEq;

use crate::domain::{named, sha256};

/// DingTalk's keys end in bits that strict base64 forbids.
const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
    .with_decode_padding_mode(DecodePaddingMode::Indifferent)
    .with_decode_allow_trailing_bits(true);
const BASE64: GeneralPurpose = GeneralPurpose::new(&STANDARD, LENIENT);
const BASE64_URL: GeneralPurpose = GeneralPurpose::new(&URL_SAFE, LENIENT.with_encode_padding(false));

named! {
    /// `md5` is only for plain digests.
    pub enum Algorithm {
        Sha1 = "sha1",
        Sha256 = "sha256",
        Sha384 = "sha384",
        Sha512 = "sha512",
        Md5 = "md5",
    }
}

named! {
    pub enum Encoding {
        Hex = "hex",
        Base64 = "base64",
        Base64Url = "base64url",
    }
}

named! {
    /// How a secret becomes a key. `whsec` decodes what follows that prefix, and takes any other secret as text.
    pub enum KeyForm {
        Text = "text",
        Base64 = "base64",
        Hex = "hex",
        Whsec = "whsec",
        Sha256 = "sha256",
    }
}

#[derive(Clone)]
pub struct SigningKey {
    bytes: SecretSlice<u8>,
    written: SecretString,
}

impl SigningKey {
    pub fn new(secret: &str, form: KeyForm) -> Result<Self, &'static str> {
        let bytes = match (form, secret.strip_prefix("whsec_")) {
            (KeyForm::Text, _) | (KeyForm::Whsec, None) => secret.into(),
            (KeyForm::Sha256, _) => sha256(secret.as_bytes()).into(),
            (KeyForm::Hex, _) => Encoding::Hex.decode(secret.trim()).ok_or("must be hexadecimal")?,
            (KeyForm::Base64 | KeyForm::Whsec, rest) => Encoding::Base64
                .decode(rest.unwrap_or(secret).trim())
                .ok_or("must be `whsec_` followed by base64")?,
        };
        if bytes.is_empty() {
            Err("holds no key; give the whole secret")
        } else {
            Ok(Self { bytes: bytes.into(), written: secret.into() })
        }
    }

    pub fn expose(&self) -> &[u8] {
        self.bytes.expose_secret()
    }

    /// The secret as it stands in the config.
    pub fn expose_written(&self) -> &str {
        self.written.expose_secret()
    }

    /// Whether space around the secret went into its key, which is nearly always a slip in pasting it.
    pub fn has_stray_space(&self) -> bool {
        let written = self.expose_written();
        written.trim() != written
            && [written.as_bytes(), &sha256(written.as_bytes())].contains(&self.expose())
    }

    /// Compares hashes, so that the time tells neither the secret's bytes nor its length.
    pub fn is(&self, offered: &[u8]) -> bool {
        sha256(self.expose()).ct_eq(&sha256(offered)).into()
    }

    pub fn mac(&self, algorithm: Algorithm, message: &[impl AsRef<[u8]>]) -> Vec<u8> {
        match algorithm {
            Algorithm::Sha1 => hmac::<Sha1>(self.expose(), message),
            // The config allows `md5` only for plain digests.
            Algorithm::Sha256 | Algorithm::Md5 => hmac::<Sha256>(self.expose(), message),
            Algorithm::Sha384 => hmac::<Sha384>(self.expose(), message),
            Algorithm::Sha512 => hmac::<Sha512>(self.expose(), message),
        }
    }
}

fn hmac<Hash: EagerHash>(key: &[u8], message: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mac = Hmac::<Hash>::new_from_slice(key).expect("HMAC takes a key of any length");
    message.iter().fold(mac, Mac::chain_update).finalize().into_bytes().to_vec()
}

fn digest<Hash: Digest>(message: &[impl AsRef<[u8]>]) -> Vec<u8> {
    message.iter().fold(Hash::new(), Hash::chain_update).finalize().to_vec()
}

impl Algorithm {
    pub fn digest(self, message: &[impl AsRef<[u8]>]) -> Vec<u8> {
        match self {
            Self::Sha1 => digest::<Sha1>(message),
            Self::Sha256 => digest::<Sha256>(message),
            Self::Sha384 => digest::<Sha384>(message),
            Self::Sha512 => digest::<Sha512>(message),
            Self::Md5 => digest::<Md5>(message),
        }
    }

    pub fn output_bytes(self) -> usize {
        match self {
            Self::Sha1 => Sha1::output_size(),
            Self::Sha256 => Sha256::output_size(),
            Self::Sha384 => Sha384::output_size(),
            Self::Sha512 => Sha512::output_size(),
            Self::Md5 => Md5::output_size(),
        }
    }
}

impl Encoding {
    pub fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Hex => hex::encode(bytes),
            Self::Base64 => BASE64.encode(bytes),
            Self::Base64Url => BASE64_URL.encode(bytes),
        }
    }

    pub fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => BASE64.decode(text.trim_end_matches('=')).ok(),
            Self::Base64Url => BASE64_URL.decode(text.trim_end_matches('=')).ok(),
        }
    }

    /// Like [`Encoding::decode`], but only for the one spelling of the bytes, so that no altered signature passes.
    pub fn decode_exactly(self, text: &str) -> Option<Vec<u8>> {
        let is_exact = |bytes: &Vec<u8>| {
            self == Self::Hex || self.encode(bytes).trim_end_matches('=') == text.trim_end_matches('=')
        };
        self.decode(text).filter(is_exact)
    }
}

/// Compares in constant time.
pub(super) fn is_among(expected: &[u8], offered: &[Vec<u8>]) -> bool {
    offered.iter().any(|signature| expected.ct_eq(signature).into())
}
