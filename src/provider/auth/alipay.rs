//! Alipay's API v3.

use super::scheme::{Scheme, Signing, lines};

pub const SCHEME: Scheme = Scheme {
    message,
    authorization,
    answer_headers: ["alipay-timestamp", "alipay-nonce", "alipay-signature"],
};

fn identity(Signing { merchant, now, nonce, .. }: &Signing) -> String {
    let certificate =
        merchant.serial.as_ref().map(|serial| format!(",app_cert_sn={serial}")).unwrap_or_default();
    format!("app_id={}{certificate},nonce={nonce},timestamp={}", merchant.account, now.millis())
}

fn message(signing: &Signing) -> Vec<u8> {
    let (call, identity) = (signing.call, identity(signing));
    let mut parts = vec![
        identity.as_bytes(),
        call.method.as_str().as_bytes(),
        signing.path_and_query().as_bytes(),
        &call.body,
    ];
    // A service provider that calls for one of its merchants signs that merchant's token too.
    parts.extend(call.headers.get("alipay-app-auth-token").map(|token| token.as_bytes()));
    lines(&parts)
}

fn authorization(signing: &Signing, signature: &str) -> String {
    format!("ALIPAY-SHA256withRSA {},sign={signature}", identity(signing))
}
