//! The load: keep-alive connections that send distinct signed callbacks, and an endpoint that counts notifications.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use hmac::{Hmac, KeyInit, Mac};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};

use crate::figures::p99;

pub const SECRET: &str = "benchmark-secret";
pub const CONNECTIONS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Each settles a task of its own.
    Settle,
    /// The same, with a result of 10 kB.
    Settle10kB,
    /// The same, signed for adnanh/webhook, which knows no timestamp.
    Untimed,
    /// The same, signed and addressed for qhook.
    Qhook,
    Contradict,
    OneTask,
    Forged,
    Register,
    /// A registration with the `reference` that [`reference`] gives.
    RegisterOrder,
}

pub fn reference(n: usize) -> String {
    format!("order-{n}")
}

/// Random text, which compression hardly shrinks. Each callback takes another part of it.
static TEXT: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| random.alphanumeric()).take(1 << 20).collect()
});

pub fn mac(parts: &[&[u8]]) -> Hmac<sha2::Sha256> {
    parts.iter().fold(Hmac::new_from_slice(SECRET.as_bytes()).unwrap(), |mac, part| mac.chain_update(part))
}

/// A list of objects with ids, names and links, as providers send. zstd shrinks it about fivefold, as it does those.
static LINE_ITEMS: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    let item = |_| {
        let id: String = std::iter::repeat_with(|| random.alphanumeric()).take(24).collect();
        let (amount, created) = (random.u32(..100_000), random.u32(1_700_000_000..1_800_000_000));
        format!(
            r#"{{"id":"li_{id}","object":"line_item","amount":{amount},"currency":"eur","created":{created},"description":"Subscription, billed monthly","livemode":true,"metadata":{{}},"url":"https://api.example/v1/line_items/li_{id}"}}"#
        )
    };
    (0..38).map(item).collect::<Vec<_>>().join(",")
});

pub fn signed(body: &str) -> String {
    let at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string();
    post(body, &format!("t={at},v1={}", hex_mac(&[at.as_bytes(), b".", body.as_bytes()])))
}

fn hex_mac(parts: &[&[u8]]) -> String {
    hex::encode(mac(parts).finalize().into_bytes())
}

fn post(body: &str, signature: &str) -> String {
    let head = "POST /hooks/exports HTTP/1.1\r\nhost: b\r\ncontent-type: application/json";
    format!("{head}\r\nx-signature: {signature}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

pub fn as_client(method: &str, path: impl std::fmt::Display, body: &str) -> String {
    let headers = "host: b\r\nauthorization: Bearer shop";
    format!("{method} {path} HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

fn request(kind: Kind, n: usize) -> String {
    let path = format_args!("/v1/tasks/exports/task-{n:012}");
    match kind {
        Kind::Register => return as_client("PUT", path, ""),
        Kind::RegisterOrder => {
            return as_client("PUT", path, &format!(r#"{{"reference":"{}"}}"#, reference(n)));
        }
        _ => {}
    }
    let task = if kind == Kind::OneTask { 0 } else { n };
    let status = if kind == Kind::Contradict { "failed" } else { "succeeded" };
    let result = match kind {
        Kind::Settle10kB => format!(r#"{{"rows":{task},"items":[{}]}}"#, *LINE_ITEMS),
        _ => format!(
            r#"{{"rows":{task},"format":"csv","url":"https://files.example/{task:012}?token={}"}}"#,
            &TEXT[task * 997 % 1_000_000..][..832]
        ),
    };
    let body = format!(
        r#"{{"eventId":"event-{n:012}","taskId":"task-{task:012}","status":"{status}","result":{result}}}"#
    );
    match kind {
        Kind::Untimed => post(&body, &hex_mac(&[body.as_bytes()])),
        Kind::Qhook => post(&body, &hex_mac(&[body.as_bytes()]))
            .replacen("/hooks/", "/webhooks/", 1)
            .replacen("x-signature", "x-webhook-signature", 1),
        Kind::Forged => post(&body, &format!("t=1,v1={}", hex_mac(&[body.as_bytes()]))),
        _ => signed(&body),
    }
}

/// Reads one HTTP message, and says whether there was one.
pub async fn read_message(stream: &mut TcpStream, buffer: &mut Vec<u8>) -> bool {
    buffer.clear();
    while stream.read_buf(buffer).await.is_ok_and(|size| size > 0) {
        let Some(end) = buffer.windows(4).position(|window| window == b"\r\n\r\n") else { continue };
        let mut lines =
            std::str::from_utf8(&buffer[..end]).unwrap().lines().filter_map(|line| line.split_once(": "));
        let length = lines.find(|(name, _)| name.eq_ignore_ascii_case("content-length"));
        if buffer.len() >= end + 4 + length.map_or(0, |(_, length)| length.parse().unwrap()) {
            return true;
        }
    }
    false
}

pub struct Connection(TcpStream, Vec<u8>);

impl Connection {
    pub async fn open(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream, Vec::with_capacity(4096))
    }

    /// Any answer but the expected one ends the benchmark.
    pub async fn send(&mut self, kind: Kind, n: usize) {
        let expected: &[u8] = match kind {
            Kind::Register | Kind::RegisterOrder => b"201",
            Kind::Forged => b"401",
            _ => b"200",
        };
        self.exchange(&request(kind, n), expected).await;
    }

    pub async fn exchange(&mut self, request: &str, expected: &[u8]) {
        self.0.write_all(request.as_bytes()).await.unwrap();
        let answered = read_message(&mut self.0, &mut self.1).await;
        assert!(answered && &self.1[9..12] == expected, "{}", String::from_utf8_lossy(&self.1));
    }
}

/// Sends as fast as the answers come, and gives the requests a second.
pub async fn flat_out(port: u16, kind: Kind, numbers: std::ops::Range<usize>) -> f64 {
    flat_out_over(&[port], kind, numbers).await
}

/// Like [`flat_out`], with the connections divided among several instances.
pub async fn flat_out_over(ports: &[u16], kind: Kind, numbers: std::ops::Range<usize>) -> f64 {
    let (next, started) = (Arc::new(AtomicUsize::new(numbers.start)), Instant::now());
    let mut senders = tokio::task::JoinSet::new();
    for (next, &port) in vec![next; CONNECTIONS].into_iter().zip(ports.iter().cycle()) {
        senders.spawn(async move {
            let mut connection = Connection::open(port).await;
            while let Some(n) = Some(next.fetch_add(1, Relaxed)).filter(|n| *n < numbers.end) {
                connection.send(kind, n).await;
            }
        });
    }
    senders.join_all().await;
    numbers.len() as f64 / started.elapsed().as_secs_f64()
}

/// The p99 in milliseconds. Each request counts from when it was due, so a stall is not left out.
pub async fn at_rate(port: u16, start: Instant, rate: f64, numbers: std::ops::Range<usize>) -> f64 {
    let (first, count) = (numbers.start, numbers.len());
    let (due, next) = (Arc::new(Semaphore::new(0)), Arc::new(AtomicUsize::new(0)));

    let due_at = move |n: usize| start + Duration::from_secs_f64(n as f64 / rate);
    let mut senders = tokio::task::JoinSet::new();
    for (due, next) in vec![(due.clone(), next); CONNECTIONS] {
        senders.spawn(async move {
            let (mut connection, mut took) = (Connection::open(port).await, Vec::new());
            while let Some(n) = due
                .acquire()
                .await
                .ok()
                .map(|turn| (turn.forget(), next.fetch_add(1, Relaxed)).1)
                .filter(|n| *n < count)
            {
                connection.send(Kind::Settle, first + n).await;
                took.push(due_at(n).elapsed());
            }
            took
        });
    }
    // A thread, because tokio's timer ticks only every millisecond.
    std::thread::spawn(move || {
        for n in 0..count + CONNECTIONS {
            std::thread::sleep(due_at(n).saturating_duration_since(Instant::now()));
            due.add_permits(1);
        }
    });
    p99(senders.join_all().await.concat())
}

/// A notify endpoint. Gives its port, and the count of what has arrived.
pub async fn sink() -> (u16, watch::Receiver<usize>) {
    let (listener, (count, counted)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::channel(0));
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (count, mut buffer) = (count.clone(), Vec::with_capacity(4096));
            tokio::spawn(async move {
                while read_message(&mut stream, &mut buffer).await {
                    count.send_modify(|count| *count += 1);
                    _ = stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await;
                }
            });
        }
    });
    (port, counted)
}

/// Two workers that pull batches of 100 and ack them. Gives the count of what has been acked.
/// They end when the set is dropped.
pub fn pull(port: u16) -> (tokio::task::JoinSet<()>, watch::Receiver<usize>) {
    let (mut workers, (count, counted)) = (tokio::task::JoinSet::new(), watch::channel(0));
    for count in vec![count; 2] {
        workers.spawn(async move {
            let mut connection = Connection::open(port).await;
            let receive = as_client("POST", "/v1/notifications/receive", r#"{"max":100,"wait":"1s"}"#);
            loop {
                connection.exchange(&receive, b"200").await;
                // Like the endpoint, a worker does not parse the bodies.
                let answer = std::str::from_utf8(&connection.1).unwrap();
                let receipts: Vec<_> = memchr::memmem::find_iter(answer.as_bytes(), r#""receipt":"#)
                    .filter_map(|start| answer[start..].split('"').nth(3))
                    .collect();
                let (received, body) = (receipts.len(), serde_json::json!({ "receipts": receipts }));
                connection
                    .exchange(&as_client("POST", "/v1/notifications/ack", &body.to_string()), b"200")
                    .await;
                count.send_modify(|count| *count += received);
            }
        });
    }
    (workers, counted)
}
