//! What a scheme is given, and what it has to say.

use crate::domain::Time;
use crate::outbound::Call;

/// Who makes the calls. Neither text holds a quote, a comma or a space.
pub struct Merchant {
    pub account: String,
    /// The serial number of the certificate that belongs to the private key.
    pub serial: Option<String>,
}

pub struct Signing<'a> {
    pub call: &'a Call,
    pub merchant: &'a Merchant,
    pub now: Time,
    pub nonce: &'a str,
}

pub struct Scheme {
    /// The text that is signed.
    pub message: fn(&Signing) -> Vec<u8>,
    /// The value of the `Authorization` header, given the signature in base64.
    pub authorization: fn(&Signing, &str) -> String,
    /// The headers of an answer that hold its timestamp, its nonce and its signature.
    pub answer_headers: [&'static str; 3],
}

impl Signing<'_> {
    pub fn path_and_query(&self) -> &str {
        self.call.url.path_and_query().map_or("/", |target| target.as_str())
    }
}

/// Each part, followed by a line feed.
pub fn lines(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| [*part, b"\n"]).collect::<Vec<_>>().concat()
}
