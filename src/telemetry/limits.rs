//! The shared resources that have a bound, and a log line for each that does not flood.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::domain::named;

/// Each limit is logged at most this often.
const LOG_GAP: Duration = Duration::from_secs(10);

named! {
    /// A bound that was reached, so that something was refused, dropped or closed.
    pub enum Limit {
        Connections = "connections",
        BodyMemory = "body_memory",
        SlowUpload = "slow_upload",
        WaitingCallbacks = "waiting_callbacks",
        Waiters = "waiters",
        CommitQueue = "commit_queue",
        IgnoredCallbacks = "ignored_callbacks",
        KeyFetches = "key_fetches",
    }
}

impl Limit {
    fn consequence(self) -> &'static str {
        match self {
            Self::Connections => "all connections are in use, so idle ones are closed",
            Self::BodyMemory => "the memory for request bodies is used up, so large ones get 503",
            Self::SlowUpload => "a slow upload was ended to make room for another",
            Self::WaitingCallbacks => {
                "too many callbacks of one source wait for the store, so further ones get 503"
            }
            Self::Waiters => "too many callers are waiting, so further ones get 503",
            Self::CommitQueue => "too much work waits for the store, so further work gets 503",
            Self::KeyFetches => {
                "requests keep needing keys that are not at hand, and those are not fetched so often"
            }
            Self::IgnoredCallbacks => "an ignored callback was answered, but not kept",
        }
    }
}

#[derive(Default)]
pub struct LimitLog {
    seen: BTreeMap<Limit, Logged>,
    wrong_tokens: Logged,
}

impl LimitLog {
    pub fn note_wrong_token(&mut self, place: &str) {
        if let Some(times) = due(&mut self.wrong_tokens) {
            tracing::warn!(
                place,
                times,
                "a request had a wrong token; someone may be guessing, or a client is misconfigured"
            );
        }
    }

    pub fn note(&mut self, limit: Limit, name: &str) {
        if let Some(times) = due(self.seen.entry(limit).or_default()) {
            tracing::warn!(%limit, name, times, "{}", limit.consequence());
        }
    }
}

/// When something was last logged, and how often it has happened since.
type Logged = (Option<Instant>, u64);

/// Counts an occurrence. If a line is due, this gives the number of occurrences that the line stands for.
fn due((logged_at, times): &mut Logged) -> Option<u64> {
    *times += 1;
    logged_at.is_none_or(|at| at.elapsed() >= LOG_GAP).then(|| {
        *logged_at = Some(Instant::now());
        std::mem::take(times)
    })
}
