//! Signs calls to a provider with the user's private key, and verifies the provider's signed answers.
//!
//! A scheme is one file that says what is signed, and where the signature goes.

mod alipay;
mod scheme;
mod signer;
mod wechatpay;

pub use scheme::Merchant;
pub use signer::{AuthScheme, Signer};
