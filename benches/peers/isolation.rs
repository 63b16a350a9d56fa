//! What ordinary work suffers beside each kind of troublemaker, and what large results cost.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::figures::{Figures, p99};
use crate::load::{Connection, Kind, at_rate, flat_out, read_message, signed};
use crate::servers::{Server, eventually, free_port};
use crate::subjects::Subject;

const RATE: f64 = 500.0;
const COUNT: usize = 2000;
const TROUBLES: [&str; 8] = [
    "nothing",
    "refused notifications",
    "8 MB contradictions",
    "lists of large results",
    "silent connections",
    "waiting callers",
    "failing queries",
    "a replay",
];

type Arrivals = Arc<Mutex<Vec<(usize, Instant)>>>;

/// An endpoint that refuses the tasks called `refused-…`, and notes when each ordinary task arrives.
async fn timing_sink() -> (u16, Arrivals) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let arrivals = Arrivals::default();
    let noted = arrivals.clone();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let noted = noted.clone();
            tokio::spawn(async move {
                let mut buffer = Vec::new();
                while read_message(&mut stream, &mut buffer).await {
                    let start = String::from_utf8_lossy(&buffer[..buffer.len().min(700)]).into_owned();
                    let number = start.split_once("\"task-").and_then(|(_, rest)| rest[..12].parse().ok());
                    noted.lock().unwrap().extend(
                        number.filter(|number| *number < COUNT).map(|number| (number, Instant::now())),
                    );
                    let status = if start.contains("refused-") { "500 No" } else { "200 OK" };
                    _ = stream
                        .write_all(format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n").as_bytes())
                        .await;
                }
            });
        }
    });
    (port, arrivals)
}

fn callback(event_id: &str, task_id: &str, result: &str) -> String {
    signed(&format!(
        r#"{{"eventId":"{event_id}","taskId":"{task_id}","status":"succeeded","result":{result}}}"#
    ))
}

/// A result of about `size` bytes. Two that differ in `last` differ only at their very end.
fn result(shape: &str, size: usize, last: usize) -> String {
    let items = |bytes: usize| format!("[{}{last}]", "0,".repeat(bytes / 2));
    match shape {
        "wide" => format!(
            "{{{}\"z\":{last}}}",
            (0..size / 14).map(|n| format!("\"k{n:08}\":0,")).collect::<String>()
        ),
        "deep" => format!("{}{}{}", "{\"a\":".repeat(100), items(size), "}".repeat(100)),
        _ => format!("{{\"{}\":{}}}", "k".repeat(size / 2), items(size / 2)),
    }
}

/// Prepares a trouble, and gives the work that keeps it up while the ordinary load runs.
async fn begin(trouble: &str, subject: &Subject) -> impl Future<Output = ()> {
    let mut connection = Connection::open(subject.port).await;
    let mut held = Vec::new();
    let mut repeated = Vec::new();
    match trouble {
        "refused notifications" => {
            for n in 0..30 {
                connection.exchange(&callback("E", &format!("refused-{n}"), "1"), b"200").await;
            }
        }
        "8 MB contradictions" | "lists of large results" => {
            repeated = (0..4)
                .map(|n| callback(&format!("E-{n}"), "large", &result("long names", 8_000_000, n)))
                .collect();
            for request in &repeated[..2] {
                connection.exchange(request, b"200").await;
            }
        }
        "silent connections" => {
            held = join_all((0..4200).map(|_| TcpStream::connect(("127.0.0.1", subject.port)))).await
        }
        "waiting callers" | "failing queries" => {
            _ = flat_out(subject.api, Kind::Register, COUNT..2 * COUNT).await
        }
        "a replay" => _ = flat_out(subject.port, Kind::Settle, COUNT..COUNT + 20_000).await,
        _ => {}
    }
    if trouble == "waiting callers" {
        for n in COUNT..2 * COUNT {
            let mut stream = TcpStream::connect(("127.0.0.1", subject.api)).await.unwrap();
            let request = format!(
                "GET /v1/tasks/exports/task-{n:012}?wait=60s HTTP/1.1\r\nhost: b\r\nauthorization: Bearer shop\r\n\r\n"
            );
            stream.write_all(request.as_bytes()).await.unwrap();
            held.push(Ok(stream));
        }
    }
    let until = humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string();
    let mut admin = Connection::open(subject.api).await;
    async move {
        let _held = held;
        let mut cursor = serde_json::Value::Null;
        for round in 0.. {
            match trouble {
                "8 MB contradictions" => connection.exchange(&repeated[round % repeated.len()], b"200").await,
                "lists of large results" => {
                    admin
                        .exchange(
                            "GET /admin/conflicts HTTP/1.1\r\nhost: b\r\nauthorization: Bearer ops\r\n\r\n",
                            b"200",
                        )
                        .await
                }
                "a replay" => {
                    let filter = json!({ "client": "shop", "since": "2000-01-01T00:00:00Z", "until": until });
                    cursor = subject
                        .post(
                            "admin/notifications/replay",
                            json!({ "filter": filter, "limit": 500, "cursor": cursor }),
                        )
                        .await["next"]
                        .take();
                }
                _ => std::future::pending().await,
            }
        }
    }
}

/// Gives the p99 of the ordinary callbacks, and of their deliveries.
async fn beside(trouble: &str) -> [f64; 2] {
    let redis = Server::start("").await;
    let (sink_port, arrivals) = timing_sink().await;
    let query = format!(
        "query = {{ url = 'http://127.0.0.1:{}/{{taskId}}', interval = '100ms', rate = 200 }}",
        free_port()
    );
    let subject = Subject::settlehook(
        Some(&redis.url()),
        Some(sink_port),
        if trouble == "failing queries" { &query } else { "" },
    )
    .await;
    let trouble = begin(trouble, &subject).await;
    let start = Instant::now() + Duration::from_millis(300);
    let ordinary = async {
        let acknowledged = at_rate(subject.port, start, RATE, 0..COUNT).await;
        eventually("all have arrived", async || (arrivals.lock().unwrap().len() >= COUNT).then_some(()))
            .await;
        acknowledged
    };
    let acknowledged = tokio::select! {
        acknowledged = ordinary => acknowledged,
        () = trouble => unreachable!("a trouble never ends"),
    };
    let late = |&(n, at): &(usize, Instant)| at - (start + Duration::from_secs_f64(n as f64 / RATE));
    [acknowledged, p99(arrivals.lock().unwrap().iter().map(late).collect())]
}

pub async fn isolation(figures: &mut Figures) {
    rlimit::increase_nofile_limit(16_384).unwrap();
    for trouble in TROUBLES {
        let [acknowledged, delivered] = beside(trouble).await;
        figures.add(&format!("beside {trouble}: p99 of callbacks, ms"), acknowledged);
        figures.add(&format!("beside {trouble}: p99 of deliveries, ms"), delivered);
    }
}

/// One result settles a task, a second contradicts it, and the conflict is read.
pub async fn shapes(figures: &mut Figures) {
    for (shape, size) in
        ["wide", "deep", "long names"].into_iter().flat_map(|shape| [(shape, 800_000), (shape, 8_000_000)])
    {
        let redis = Server::start("").await;
        let subject = Subject::settlehook(Some(&redis.url()), None, "").await;
        let requests = [0, 1].map(|n| callback(&format!("E-{n}"), "large", &result(shape, size, n)));
        let mut connection = Connection::open(subject.port).await;
        let idle = subject.peak_mib();
        let started = Instant::now();
        for request in &requests {
            connection.exchange(request, b"200").await;
        }
        let mut admin = Connection::open(subject.api).await;
        admin
            .exchange("GET /admin/conflicts HTTP/1.1\r\nhost: b\r\nauthorization: Bearer ops\r\n\r\n", b"200")
            .await;
        figures.add(&format!("{shape}, {size} bytes: ms"), started.elapsed().as_secs_f64() * 1000.0);
        figures.add(&format!("{shape}, {size} bytes: more MiB at the peak"), subject.peak_mib() - idle);
        assert_eq!(subject.get("admin/summary").await["conflicts"]["open"], 1);
    }
}
