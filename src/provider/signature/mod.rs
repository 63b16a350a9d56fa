//! Proves that a request comes from its provider.
//!
//! Most schemes are data: where the proof lies, a [`template`] of the signed text, and an algorithm.
//! [`general`] verifies those. The few that fit no template have a file each.

pub mod alipay;
mod check;
pub mod dingtalk;
pub mod feishu;
pub mod general;
pub mod jwt;
mod private_key;
mod public_key;
mod scheme;
mod secret;
pub mod sns;
mod template;
mod token;
pub mod twilio;
mod verify;

pub use check::{Check, Verified};
pub use private_key::PrivateKey;
pub use public_key::{KeyType, PublicKey};
pub use scheme::{Credentials, KeyAddress, Location, Scheme, SchemeKind};
pub use secret::{Algorithm, Encoding, KeyForm, SigningKey};
pub use template::{Piece, Template};
