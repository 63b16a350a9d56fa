//! Reads a request's body within limits on its size, its time, and the memory of all bodies together.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::problem::{Code, Problem};
use crate::telemetry::{Limit, Metrics};

const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// This much of each body is bounded by the number of connections, so large ones never crowd out small ones.
const FREE_BYTES: usize = 32 << 10;
const MAX_BYTES: usize = 64 << 20;
/// One source or caller has at most this share, which leaves room for the others.
const MAX_SHARE_BYTES: usize = 32 << 20;
const MAX_SHARE_WAITING: usize = 1024;
/// An upload is slow if it takes longer than [`SLOW_AFTER`] for this many further bytes.
const PROGRESS_BYTES: usize = 64 << 10;
const SLOW_AFTER: Duration = Duration::from_millis(250);
/// How long a body waits for memory, which slow uploads have to give up to it.
const ROOM_WAIT: Duration = Duration::from_millis(400);

/// Refuses load before it is taken on.
pub struct Admission {
    metrics: Arc<Metrics>,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    bytes: usize,
    shares: BTreeMap<SmolStr, Share>,
    /// The bodies that hold memory and have not fully arrived, by their tickets' numbers.
    uploads: BTreeMap<u64, Upload>,
    tickets: u64,
}

#[derive(Default)]
struct Share {
    bytes: usize,
    waiting: usize,
}

struct Upload {
    share: SmolStr,
    /// When it last made progress, and how many bytes it held then.
    progress: (Instant, usize),
    evicted: Arc<Notify>,
}

/// What one request holds, until this is dropped.
pub struct Ticket {
    admission: Arc<Admission>,
    /// This has to be the name of a source or client that exists, so that strangers cannot add shares.
    share: SmolStr,
    number: Option<u64>,
    bytes: usize,
    is_waiting: bool,
}

impl Admission {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, usage: Mutex::default() }
    }

    pub fn ticket(self: &Arc<Self>, share: &str) -> Ticket {
        Ticket { admission: self.clone(), share: share.into(), number: None, bytes: 0, is_waiting: false }
    }
}

impl Usage {
    fn share(&mut self, name: &SmolStr) -> &mut Share {
        self.shares.entry(name.clone()).or_default()
    }
}

impl Ticket {
    /// Counts a verified callback that is about to wait for the store.
    pub fn start_waiting(&mut self) -> Result<(), Problem> {
        let mut usage = self.admission.usage.lock();
        let share = usage.share(&self.share);
        self.is_waiting = share.waiting < MAX_SHARE_WAITING;
        share.waiting += usize::from(self.is_waiting);
        drop(usage);
        if self.is_waiting { Ok(()) } else { Err(self.refuse(Limit::WaitingCallbacks)) }
    }

    /// Only what has arrived is counted, so that a declared length alone holds nothing.
    ///
    /// `refusal` is for a request that is known to fail. It is given as soon as the body would need memory.
    pub async fn read(
        &mut self,
        mut body: Body,
        max: usize,
        mut refusal: Option<Problem>,
    ) -> Result<Bytes, Problem> {
        let too_large =
            || Problem::new(Code::BodyTooLarge, format!("the body is over the limit of {max} bytes"));
        let declared = usize::try_from(body.size_hint().lower())
            .ok()
            .filter(|size| *size <= max)
            .ok_or_else(too_large)?;
        refusal.take_if(|_| declared > FREE_BYTES).map_or(Ok(()), Err)?;
        let mut bytes = Vec::with_capacity(declared.min(FREE_BYTES));
        let end = Instant::now() + BODY_TIMEOUT;
        let evicted = Arc::new(Notify::new());
        while !body.is_end_stream() {
            let frame = tokio::select! {
                biased;
                frame = timeout_at(end.min(Instant::now() + STALL_TIMEOUT), body.frame()) => frame,
                () = evicted.notified() => return Err(self.refuse(Limit::SlowUpload)),
            };
            let frame = match frame {
                Ok(Some(Ok(frame))) => frame,
                Ok(None) => break,
                Ok(Some(Err(_))) => return Err(Problem::new(Code::BodyIncomplete, "the body ended early")),
                Err(_) => return Err(Problem::new(Code::BodyTimeout, "the body stalled, or took too long")),
            };
            let Ok(data) = frame.into_data() else { continue };
            let size = bytes.len() + data.len();
            if size > max {
                return Err(too_large());
            } else if size > FREE_BYTES {
                refusal.take().map_or(Ok(()), Err)?;
                self.hold(size - FREE_BYTES, &evicted).await?;
            }
            bytes.extend_from_slice(&data);
        }
        self.end_upload();
        Ok(bytes.into())
    }

    /// Counts what a body has grown to by being inflated or split.
    pub async fn grow_to(&mut self, size: usize) -> Result<(), Problem> {
        let bytes = size.saturating_sub(FREE_BYTES).min(MAX_SHARE_BYTES);
        if bytes > self.bytes {
            self.hold(bytes, &Arc::default()).await?;
            self.end_upload();
        }
        Ok(())
    }

    fn end_upload(&self) {
        if let Some(number) = self.number {
            self.admission.usage.lock().uploads.remove(&number);
        }
    }

    async fn hold(&mut self, bytes: usize, evicted: &Arc<Notify>) -> Result<(), Problem> {
        let give_up = Instant::now() + ROOM_WAIT;
        while !self.try_hold(bytes, evicted) {
            if Instant::now() >= give_up {
                return Err(self.refuse(Limit::BodyMemory));
            }
            tokio::select! {
                () = sleep(ROOM_WAIT / 16) => {}
                () = evicted.notified() => return Err(self.refuse(Limit::BodyMemory)),
            }
        }
        Ok(())
    }

    /// If there is no room, this tells the slow uploads that are in the way to end.
    fn try_hold(&mut self, bytes: usize, evicted: &Arc<Notify>) -> bool {
        let mut usage = self.admission.usage.lock();
        let more = bytes - self.bytes;
        let is_all_full = usage.bytes + more > MAX_BYTES;
        let share = usage.share(&self.share);
        // A body that is alone in its share may be as large as the config allows.
        if is_all_full || (share.bytes + more > MAX_SHARE_BYTES && share.bytes > self.bytes) {
            let others = usage.uploads.iter().filter(|(number, upload)| {
                Some(**number) != self.number && (is_all_full || *upload.share == *self.share)
            });
            others
                .filter(|(_, upload)| upload.progress.0.elapsed() > SLOW_AFTER)
                .for_each(|(_, upload)| upload.evicted.notify_one());
            return false;
        }
        share.bytes += more;
        usage.bytes += more;
        self.bytes = bytes;
        usage.tickets += 1;
        let number = *self.number.get_or_insert(usage.tickets);
        let now = (Instant::now(), bytes);
        let upload = usage.uploads.entry(number).or_insert_with(|| Upload {
            share: self.share.clone(),
            progress: now,
            evicted: evicted.clone(),
        });
        if bytes >= upload.progress.1 + PROGRESS_BYTES {
            upload.progress = now;
        }
        true
    }

    fn refuse(&self, limit: Limit) -> Problem {
        self.admission.metrics.limit_reached(limit, &self.share);
        Problem::new(Code::Unavailable, "too much is in flight; send it again shortly")
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut usage = self.admission.usage.lock();
        usage.bytes -= self.bytes;
        self.number.map(|number| usage.uploads.remove(&number));
        if let Some(share) = usage.shares.get_mut(&*self.share) {
            share.bytes -= self.bytes;
            share.waiting -= usize::from(self.is_waiting);
        }
    }
}
