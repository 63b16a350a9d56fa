//! The receipt of a pulled notification: where the notification is, which lease it is for, and a signature.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::domain::{ClientName, Fingerprint, Notification, NotificationId, Recipient};
use crate::schema::keys;
use crate::store::Key;

const SIGNATURE_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub struct Receipt {
    pub key: Key,
    pub id: NotificationId,
    pub lease_id: u32,
    signature: [u8; SIGNATURE_BYTES],
}

impl Receipt {
    /// This gives `None` for a notification that has never been leased to a pulling worker.
    pub fn issue(key: Key, notification: &Notification, lease_id: u32) -> Option<Self> {
        let signature = sign(notification, lease_id)?;
        Some(Self { key, id: notification.id, lease_id, signature })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (signature, rest) = bytes.split_first_chunk()?;
        let (lease_id, rest) = rest.split_first_chunk()?;
        let (id, key) = rest.split_first_chunk()?;
        let key = Key::from_bytes(key)
            .filter(|key| key.tag == keys::NOTIFICATION || keys::PARENT_TAGS.contains(&key.tag))?;
        Some(Self {
            key,
            id: NotificationId(Fingerprint(*id)),
            lease_id: u32::from_be_bytes(*lease_id),
            signature: *signature,
        })
    }

    pub fn text(&self) -> String {
        URL_SAFE_NO_PAD.encode(
            [&self.signature[..], &self.lease_id.to_be_bytes(), &self.id.0.0, &self.key.bytes()].concat(),
        )
    }

    /// Whether it was issued to `client` for this notification, since the notification was last replayed.
    pub fn is_valid_for(&self, notification: &Notification, client: &ClientName) -> bool {
        matches!(&notification.recipient, Recipient::Client(own) if own == client)
            && sign(notification, self.lease_id)
                .is_some_and(|expected| expected.ct_eq(&self.signature).into())
    }
}

fn sign(notification: &Notification, lease_id: u32) -> Option<[u8; SIGNATURE_BYTES]> {
    let mac = Hmac::<Sha256>::new_from_slice(&notification.receipt_key?).ok()?;
    mac.chain_update(lease_id.to_be_bytes()).finalize().into_bytes().first_chunk().copied()
}
