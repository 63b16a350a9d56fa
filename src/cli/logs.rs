//! Logs on stderr, written in batches by a thread of their own, so that a slow reader stalls nothing.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

/// Lines beyond this many unwritten bytes are dropped, and counted.
const MAX_UNWRITTEN: usize = 4 << 20;
const BATCH_EVERY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Writes what is left when it is dropped.
pub struct Logs(Arc<Buffer>);

#[derive(Default)]
struct Buffer {
    /// The unwritten bytes, and the number of dropped lines.
    unwritten: Mutex<(Vec<u8>, u64)>,
    /// Keeps batches in order.
    writing: Mutex<()>,
}

struct Sink {
    buffer: Arc<Buffer>,
    writer: Thread,
}

impl Logs {
    /// Other crates' logs are left out, since they may quote URLs and headers.
    pub fn start(format: LogFormat, level: LevelFilter) -> Self {
        let buffer = Arc::<Buffer>::default();
        let shared = buffer.clone();
        let writer = thread::spawn(move || {
            loop {
                thread::park();
                shared.flush();
                thread::sleep(BATCH_EVERY);
            }
        });
        let sink = Arc::new(Sink { buffer: buffer.clone(), writer: writer.thread().clone() });
        let layer = fmt::layer().with_target(false).with_writer(sink);
        let layer = match format {
            LogFormat::Text => {
                layer.with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).boxed()
            }
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
        };
        _ = tracing_subscriber::registry()
            .with(Targets::new().with_target("settlehook", level))
            .with(layer)
            .try_init();
        Self(buffer)
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        // A blocked stderr must not keep the process from ending.
        let (buffer, (done, flushed)) = (self.0.clone(), std::sync::mpsc::channel());
        thread::spawn(move || {
            buffer.flush();
            done.send(())
        });
        _ = flushed.recv_timeout(Duration::from_secs(1));
    }
}

impl Buffer {
    fn flush(&self) {
        let _in_order = self.writing.lock();
        let (bytes, dropped) = std::mem::take(&mut *self.unwritten.lock());
        _ = io::stderr().write_all(&bytes);
        if dropped > 0 {
            tracing::warn!(dropped, "log lines were dropped, because stderr was not being read");
        }
    }
}

impl Write for &Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (bytes, dropped) = &mut *self.buffer.unwritten.lock();
        if bytes.is_empty() {
            self.writer.unpark();
        }
        if bytes.len() < MAX_UNWRITTEN {
            bytes.extend_from_slice(line);
        } else {
            *dropped += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
