//! Fetches the keys that one source's provider publishes, and keeps them.
//!
//! This happens before a request is verified, so anyone can cause it. Its rate and its memory are bounded.

use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, Uri};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::signature::PublicKey;
use crate::outbound::{Call, Transport};

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER: usize = 256 << 10;
const MAX_ADDRESSES: usize = 16;
const REFRESH_AFTER: Duration = Duration::from_secs(3600);
/// Keys that cannot be refreshed are used for this long.
const USABLE_FOR: Duration = Duration::from_secs(24 * 3600);
/// There can be [`BURST`] fetches at once, and then one in each such gap.
const GAP: Duration = Duration::from_secs(30);
const BURST: u32 = 3;
/// The gap for a source that has no key at all, and so can take no callback.
const GAP_WITHOUT_KEYS: Duration = Duration::from_secs(5);

pub type Keys = Arc<[PublicKey]>;

#[derive(Default)]
pub struct KeyCache {
    state: Mutex<State>,
    /// One fetch runs at a time. A request whose keys are at hand never waits for this.
    fetching: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// The address that was fetched longest ago comes first.
    entries: Vec<(Uri, Keys, Instant)>,
    /// The allowance of fetches is used up until this time.
    spent_until: Option<Instant>,
    last_try: Option<Instant>,
}

pub enum Refresh {
    Fetched(Keys),
    /// It says why, in words that hold nothing of the address.
    Failed(String),
    TooSoon,
}

impl KeyCache {
    /// The usable keys of an address, and whether they are due to be refreshed.
    pub fn get(&self, url: &Uri) -> Option<(Keys, bool)> {
        let state = self.state.lock();
        let (_, keys, at) =
            state.entries.iter().find(|(known, _, at)| known == url && at.elapsed() < USABLE_FOR)?;
        Some((keys.clone(), at.elapsed() > REFRESH_AFTER))
    }

    /// Fetches the keys, unless another request has done so since `since`.
    pub async fn refresh(&self, transport: &dyn Transport, url: &Uri, since: Instant) -> Refresh {
        let _turn = self.fetching.lock().await;
        {
            let mut state = self.state.lock();
            if let Some((_, keys, _)) =
                state.entries.iter().find(|(known, _, at)| known == url && *at > since)
            {
                return Refresh::Fetched(keys.clone());
            } else if !state.try_spend() {
                return Refresh::TooSoon;
            }
        }
        let keys = match fetch_keys(transport, url).await {
            Ok(keys) => keys,
            Err(why) => return Refresh::Failed(why),
        };
        let entries = &mut self.state.lock().entries;
        entries.retain(|(known, ..)| known != url);
        entries.drain(..(entries.len() + 1).saturating_sub(MAX_ADDRESSES));
        entries.push((url.clone(), keys.clone(), Instant::now()));
        Refresh::Fetched(keys)
    }
}

impl State {
    fn try_spend(&mut self) -> bool {
        let now = Instant::now();
        let spent_until = self.spent_until.map_or(now, |until| until.max(now));
        let has_no_key = self.entries.iter().all(|(_, _, at)| at.elapsed() >= USABLE_FOR);
        if spent_until <= now + GAP * (BURST - 1) {
            self.spent_until = Some(spent_until + GAP);
        } else if !has_no_key || self.last_try.is_some_and(|last| last.elapsed() < GAP_WITHOUT_KEYS) {
            return false;
        }
        self.last_try = Some(now);
        true
    }
}

pub async fn fetch_keys(transport: &dyn Transport, url: &Uri) -> Result<Keys, String> {
    let body = plain_get(transport, url).await?;
    PublicKey::parse_all(&String::from_utf8_lossy(&body))
        .map(Keys::from)
        .map_err(|_| "the answer holds no usable key".into())
}

/// A short GET without credentials. No redirect is followed.
pub async fn plain_get(transport: &dyn Transport, url: &Uri) -> Result<Vec<u8>, String> {
    let call = Call {
        method: Method::GET,
        url: url.clone(),
        headers: Default::default(),
        body: Default::default(),
        timeout: TIMEOUT,
        max_body: MAX_ANSWER,
        fresh: true,
    };
    let reply = transport.send(call).await;
    match (reply.status, reply.body) {
        (Some(200..=299), Some(body)) => Ok(body),
        (Some(status), Some(_)) => Err(format!("the provider answered {status}")),
        _ => Err(reply.cause.unwrap_or_else(|| reply.end.to_string())),
    }
}
