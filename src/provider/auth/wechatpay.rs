//! WeChat Pay's API v3.

use super::scheme::{Scheme, Signing, lines};

pub const SCHEME: Scheme = Scheme {
    message,
    authorization,
    answer_headers: ["wechatpay-timestamp", "wechatpay-nonce", "wechatpay-signature"],
};

fn message(signing: &Signing) -> Vec<u8> {
    let Signing { call, now, nonce, .. } = signing;
    let (method, seconds) = (call.method.as_str(), (now.millis() / 1000).to_string());
    lines(&[
        method.as_bytes(),
        signing.path_and_query().as_bytes(),
        seconds.as_bytes(),
        nonce.as_bytes(),
        &call.body,
    ])
}

fn authorization(Signing { merchant, now, nonce, .. }: &Signing, signature: &str) -> String {
    format!(
        r#"WECHATPAY2-SHA256-RSA2048 mchid="{}",nonce_str="{nonce}",timestamp="{}",serial_no="{}",signature="{signature}""#,
        merchant.account,
        now.millis() / 1000,
        merchant.serial.as_deref().unwrap_or_default()
    )
}
