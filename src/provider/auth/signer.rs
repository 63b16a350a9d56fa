//! What all schemes have in common: RSA with SHA-256, and answers whose timestamp, nonce and body are signed.

use std::time::Duration;

use hyper::header::{AUTHORIZATION, HeaderValue};

use super::scheme::{Merchant, Scheme, Signing, lines};
use super::{alipay, wechatpay};
use crate::domain::{Time, named};
use crate::outbound::{Call, Reply};
use crate::provider::signature::{Algorithm, Encoding, PrivateKey, PublicKey};
use crate::provider::time::parse_time;

named! {
    pub enum AuthScheme {
        WechatPay = "wechatpay",
        Alipay = "alipay",
    }
}

pub struct Signer {
    pub scheme: AuthScheme,
    pub merchant: Merchant,
    pub private_key: PrivateKey,
    /// The provider's keys, one of which has to have signed each successful answer.
    pub public_keys: Vec<PublicKey>,
    pub tolerance: Duration,
}

impl Signer {
    fn scheme(&self) -> Scheme {
        match self.scheme {
            AuthScheme::WechatPay => wechatpay::SCHEME,
            AuthScheme::Alipay => alipay::SCHEME,
        }
    }

    pub fn sign(&self, call: &mut Call, now: Time, nonce: [u8; 16]) -> Result<(), &'static str> {
        const FAILED: &str = "the call cannot be signed with `auth.private_key`";
        let signing = Signing { call, merchant: &self.merchant, now, nonce: &hex::encode(nonce) };
        let signature =
            self.private_key.sign(Algorithm::Sha256, &(self.scheme().message)(&signing)).ok_or(FAILED)?;
        let text = (self.scheme().authorization)(&signing, &Encoding::Base64.encode(&signature));
        let mut value = HeaderValue::try_from(text).or(Err(FAILED))?;
        value.set_sensitive(true);
        call.headers.insert(AUTHORIZATION, value);
        Ok(())
    }

    /// Providers do not sign all of their errors, so only a success is verified.
    pub fn verify(&self, reply: &Reply, now: Time) -> Result<(), &'static str> {
        let Some(body) = reply.success() else { return Ok(()) };
        let [Some(timestamp), Some(nonce), Some(signature)] =
            self.scheme().answer_headers.map(|name| reply.header(name))
        else {
            return Err("the provider's answer has no signature");
        };
        let message = lines(&[timestamp.as_bytes(), nonce.as_bytes(), body]);
        let signature = Encoding::Base64.decode_exactly(signature).unwrap_or_default();
        if !self.public_keys.iter().any(|key| key.verifies(Algorithm::Sha256, &message, &signature)) {
            return Err("the provider's answer is not signed by any of the source's `public_keys`");
        }
        match parse_time(timestamp) {
            Some(at) if at.since(now).max(now.since(at)) <= self.tolerance => Ok(()),
            _ => Err(
                "the time of the provider's answer is outside the source's `tolerance`; check this machine's clock",
            ),
        }
    }
}
