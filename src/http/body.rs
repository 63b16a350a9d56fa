//! Reads a request's body within limits on its size, its time, and the memory of all bodies together.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use foldhash::HashMap;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::problem::{Code, Problem};

const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// This much of each body is bounded by the number of connections, so large ones never crowd out small ones.
const FREE_BYTES: usize = 32 << 10;
const MAX_BYTES: usize = 64 << 20;
/// For one source or caller, which leaves room for the others.
const MAX_SHARE_BYTES: usize = 32 << 20;
const MAX_SHARE_WAITING: usize = 1024;

/// Sheds load before it is taken on.
#[derive(Default)]
pub struct Admission {
    bytes: Arc<AtomicUsize>,
    shares: Mutex<HashMap<String, Arc<Share>>>,
}

#[derive(Default)]
struct Share {
    bytes: AtomicUsize,
    waiting: AtomicUsize,
}

/// What one request holds, until it is dropped.
pub struct Ticket {
    total: Arc<AtomicUsize>,
    share: Arc<Share>,
    bytes: usize,
    waiting: bool,
}

impl Admission {
    /// `name` has to be from the config, which keeps the shares few.
    pub fn ticket(&self, name: &str) -> Ticket {
        let mut shares = self.shares.lock().unwrap_or_else(PoisonError::into_inner);
        let share =
            shares.get(name).cloned().unwrap_or_else(|| shares.entry(name.into()).or_default().clone());
        Ticket { total: self.bytes.clone(), share, bytes: 0, waiting: false }
    }
}

impl Ticket {
    /// Counts a verified callback that is about to wait for the store.
    pub fn queue(&mut self) -> Result<(), Problem> {
        self.waiting = true;
        if self.share.waiting.fetch_add(1, Relaxed) < MAX_SHARE_WAITING { Ok(()) } else { Err(overloaded()) }
    }

    /// Only what has arrived is counted, so that a declared length alone holds nothing.
    pub async fn read(&mut self, mut body: Body, max: usize) -> Result<Vec<u8>, Problem> {
        let too_large =
            || Problem::new(Code::BodyTooLarge, format!("the body is over the limit of {max} bytes"));
        let declared = usize::try_from(body.size_hint().lower())
            .ok()
            .filter(|size| *size <= max)
            .ok_or_else(too_large)?;
        let (mut bytes, end) = (Vec::with_capacity(declared.min(FREE_BYTES)), Instant::now() + BODY_TIMEOUT);
        while !body.is_end_stream() {
            let frame = match timeout_at(end.min(Instant::now() + STALL_TIMEOUT), body.frame()).await {
                Ok(Some(Ok(frame))) => frame,
                Ok(None) => break,
                Ok(Some(Err(_))) => return Err(Problem::new(Code::BodyIncomplete, "the body ended early")),
                Err(_) => return Err(Problem::new(Code::BodyTimeout, "the body stalled, or took too long")),
            };
            let Ok(data) = frame.into_data() else { continue };
            if bytes.len() + data.len() > max {
                return Err(too_large());
            }
            self.hold((bytes.len() + data.len()).saturating_sub(FREE_BYTES))?;
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    }

    fn hold(&mut self, bytes: usize) -> Result<(), Problem> {
        let more = bytes - self.bytes;
        if more == 0 {
            return Ok(());
        }
        self.bytes = bytes;
        let (total, share) =
            (self.total.fetch_add(more, Relaxed) + more, self.share.bytes.fetch_add(more, Relaxed) + more);
        // A body that is alone in its share may be as large as the config allows.
        if total > MAX_BYTES || (share > MAX_SHARE_BYTES && share > bytes) {
            Err(overloaded())
        } else {
            Ok(())
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
        self.share.bytes.fetch_sub(self.bytes, Relaxed);
        self.share.waiting.fetch_sub(self.waiting.into(), Relaxed);
    }
}

fn overloaded() -> Problem {
    Problem::new(Code::Unavailable, "too much is in flight; send it again shortly")
}
