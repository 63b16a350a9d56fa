//! The call that asks a provider to stop a task, and what its answer means.

use super::endpoint::Endpoint;
use super::field::Field;
use crate::domain::task::CancelAnswer;
use crate::json::Document;
use crate::outbound::Reply;

/// Where providers put the code of a refusal. Its message is left out, because it may repeat what was sent.
const CODE_PLACES: [&str; 3] = ["/code", "/error/code", "/name"];
const MAX_CODE_BYTES: usize = 64;

pub struct CancelCall {
    pub endpoint: Endpoint,
    /// If a successful answer has anything here, it is a refusal all the same.
    pub refusal: Field,
}

impl CancelCall {
    pub fn read_reply(&self, reply: &Reply) -> CancelAnswer {
        let document = reply.body.as_deref().and_then(|body| Document::parse(body).ok());
        let root = document.as_ref().map(|document| document.root().into());
        let is_plain = |code: &str| {
            let is_word = code.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
            is_word && code.len() <= MAX_CODE_BYTES && !self.endpoint.is_repeated_in(code)
        };
        let code = CODE_PLACES
            .iter()
            .find_map(|place| Field::at(place).text(root.as_ref()?).ok()?.filter(|code| is_plain(code)));
        let why = reply.describe() + &code.map(|code| format!(" ({code})")).unwrap_or_default();

        if reply.success().is_some() {
            match root.and_then(|root| self.refusal.value(&root)) {
                Some(_) => CancelAnswer::Refused(format!("{why}, with an error at {}", self.refusal)),
                None => CancelAnswer::Taken,
            }
        } else if reply.is_outage() || reply.is_rate_limit() {
            CancelAnswer::Unclear { why, retry_after: reply.asked_wait() }
        } else {
            CancelAnswer::Refused(why)
        }
    }
}
