//! DingTalk encrypts each event and signs the ciphertext, and wants the word `success` back in the same way.

use serde::Serialize;

use super::check::{Check, Result, Verified, member, parse_timestamp};
use super::scheme::{Location, Scheme};
use super::secret::{Algorithm, Encoding, SigningKey, is_among};
use crate::provider::cipher::{BLOCK_BYTES, LARGEST_PADDING, decrypt_cbc, encrypt_cbc};
use crate::provider::error::ReceiveError;
use crate::provider::request::IngressResponse;

pub const NONCE: &str = "nonce";

/// An encrypted and signed message. A callback has all but `encrypt` in its query.
#[derive(Serialize)]
pub struct Sealed<'a> {
    pub msg_signature: String,
    #[serde(rename = "timeStamp")]
    pub timestamp: &'a str,
    pub nonce: &'a str,
    pub encrypt: String,
}

pub struct Keys<'a> {
    pub token: &'a SigningKey,
    pub key: &'a SigningKey,
    pub owner: &'a str,
}

pub(super) fn verify<'a>(scheme: &Scheme, check: &Check<'a>) -> Result<Verified<'a>> {
    let offered = check.find(&scheme.proof, None)?.signatures(scheme)?;
    let timestamp = check.find(&scheme.timestamp, None)?;
    let nonce_at = [Location::Query(NONCE.into())];
    let nonce = check.find(&nonce_at, None)?;
    let encrypted = member(check.fields()?.document().root(), "encrypt");
    let encrypted = encrypted.ok_or_else(|| ReceiveError::Missing("the field /encrypt".into()))?;
    let signs = |token: &&SigningKey| {
        is_among(&signature(token, timestamp.first(), nonce.first(), &encrypted), &offered)
    };
    let token = check.credentials.secrets.iter().find(signs).ok_or(ReceiveError::Wrong)?;
    check.check_time(parse_timestamp(timestamp.first(), timestamp.at)?)?;

    let mut opened =
        check.credentials.decrypt_keys.iter().filter_map(|key| Some((key, open(key, &encrypted)?)));
    let (key, (plaintext, owner)) = opened.next().ok_or(ReceiveError::Undecryptable)?;
    check.check_account(Some(&owner))?;
    let answer = Keys { token, key, owner: &owner }.seal(b"success", timestamp.first(), nonce.first());
    Ok(Verified {
        secret: Some(token),
        plaintext: Some(plaintext),
        answer: answer.as_ref().map(IngressResponse::json),
        ..Verified::default()
    })
}

impl Keys<'_> {
    pub fn seal<'a>(&self, message: &[u8], timestamp: &'a str, nonce: &'a str) -> Option<Sealed<'a>> {
        // The first block stands in for an IV, so it must not be predictable without the key.
        let first_block = self.key.mac(Algorithm::Sha256, &[timestamp.as_bytes(), nonce.as_bytes(), message]);
        let length = u32::try_from(message.len()).ok()?.to_be_bytes();
        let plaintext = [first_block.get(..BLOCK_BYTES)?, &length, message, self.owner.as_bytes()].concat();
        let key = self.key.expose();
        let encrypt =
            Encoding::Base64.encode(&encrypt_cbc(key, key.get(..BLOCK_BYTES)?, &plaintext, LARGEST_PADDING)?);
        Some(Sealed {
            msg_signature: hex::encode(signature(self.token, timestamp, nonce, &encrypt)),
            timestamp,
            nonce,
            encrypt,
        })
    }
}

fn signature(token: &SigningKey, timestamp: &str, nonce: &str, encrypted: &str) -> Vec<u8> {
    let mut parts = [token.expose(), timestamp.as_bytes(), nonce.as_bytes(), encrypted.as_bytes()];
    parts.sort_unstable();
    Algorithm::Sha1.digest(&parts)
}

/// The plaintext is a random block, the event's length in four bytes, the event, and the owner key.
fn open(key: &SigningKey, encrypted: &str) -> Option<(Vec<u8>, String)> {
    let key = key.expose();
    let plaintext = decrypt_cbc(key, key.get(..BLOCK_BYTES)?, &Encoding::Base64.decode(encrypted)?)?;
    let (length, rest) = plaintext.get(BLOCK_BYTES..)?.split_first_chunk()?;
    let (event, owner) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    Some((event.into(), String::from_utf8(owner.into()).ok()?))
}
