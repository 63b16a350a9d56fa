//! Callbacks a second: settlehook's cases beside the naive receivers and its peers.

use std::time::Instant;

use crate::figures::Figures;
use crate::load::{Kind, flat_out, flat_out_over, pull, sink};
use crate::servers::{Server, eventually};
use crate::subjects::{Subject, TODAY, cpu_seconds};

/// Each row, and how many callbacks it gets.
pub const ROWS: [(&str, usize); 19] = [
    ("Verify only", 150_000),
    ("Verify and SET NX", 100_000),
    ("adnanh/webhook", 8000),
    ("qhook, delivered", 200),
    ("Redis, adopted", 60_000),
    ("Redis, registered", 60_000),
    ("Redis, delivered", 40_000),
    ("Redis, pulled", 40_000),
    ("Redis, three instances", 40_000),
    ("Redis, expiring", 40_000),
    ("Redis, duplicates", 30_000),
    ("Redis, one task", 40_000),
    ("Redis, forged", 80_000),
    ("embedded, adopted", 25_000),
    ("embedded, registered", 25_000),
    ("embedded, delivered", 15_000),
    ("embedded, pulled", 15_000),
    ("embedded, expiring", 15_000),
    ("embedded, duplicates", 15_000),
];

pub async fn measure(figures: &mut Figures, row: &str, count: usize) {
    let redis = Server::start("").await;
    let (store, case) = row.split_once(", ").unwrap_or((row, ""));
    let url = matches!(store, "Redis" | "Verify and SET NX").then(|| redis.url());
    match case {
        "delivered" | "pulled" | "three instances" => {
            with_delivery(figures, row, count, url.as_deref()).await
        }
        _ => without_delivery(figures, row, count, url.as_deref(), &redis).await,
    }
}

/// The time runs until the last notification has arrived.
async fn with_delivery(figures: &mut Figures, row: &str, count: usize, url: Option<&str>) {
    let (sink_port, mut arrived) = sink().await;
    let (mut subjects, mut kind, mut _workers) = (Vec::new(), Kind::Settle, None);
    if row.starts_with("qhook") {
        subjects.push(Subject::qhook(sink_port).await);
        kind = Kind::Qhook;
    } else if row.ends_with("pulled") {
        subjects.push(Subject::with_client(TODAY, url, "pull = {}", "").await);
        let (workers, acked) = pull(subjects[0].api);
        (_workers, arrived) = (Some(workers), acked);
    } else {
        for _ in 0..if row.ends_with("three instances") { 3 } else { 1 } {
            subjects.push(Subject::settlehook(url, Some(sink_port), "").await);
        }
    }
    let ports: Vec<_> = subjects.iter().map(|subject| subject.port).collect();
    let started = Instant::now();
    let acknowledged = flat_out_over(&ports, kind, 0..count).await;
    let backlog = count.saturating_sub(*arrived.borrow());
    arrived.wait_for(|arrived| *arrived >= count).await.unwrap();
    figures.add(row, count as f64 / started.elapsed().as_secs_f64());
    figures.add(&format!("{row}: backlog at the end"), backlog as f64);
    if kind == Kind::Qhook {
        return figures.add("qhook, acknowledged", acknowledged);
    }
    eventually("none is pending", async || (subjects[0].pending().await == 0).then_some(())).await;
    assert_eq!(*arrived.borrow(), count, "each notification arrives once");
    figures.add(&format!("{row}: peak MiB"), subjects[0].peak_mib());
}

async fn without_delivery(figures: &mut Figures, row: &str, count: usize, url: Option<&str>, redis: &Server) {
    let (store, case) = row.split_once(", ").unwrap_or((row, ""));
    let (subject, kind) = match (store, case) {
        ("Verify only" | "Verify and SET NX", _) => (Subject::naive(url).await, Kind::Settle),
        ("adnanh/webhook", _) => (Subject::webhook().await, Kind::Untimed),
        (_, "one task") => (Subject::settlehook(url, None, "").await, Kind::OneTask),
        (_, "expiring") => (Subject::settlehook(url, None, "retention = '1s'").await, Kind::Settle),
        (_, "forged") => (Subject::settlehook(url, None, "").await, Kind::Forged),
        _ => (Subject::settlehook(url, None, "").await, Kind::Settle),
    };
    match case {
        "registered" => _ = flat_out(subject.api, Kind::Register, 0..count).await,
        "duplicates" => _ = flat_out(subject.port, kind, 0..count).await,
        _ => {}
    }
    let before = [cpu_seconds(&subject.child), cpu_seconds(&redis.child)];
    figures.add(row, flat_out(subject.port, kind, 0..count).await);
    if case == "expiring" {
        let oldest = subject.get("admin/tasks?limit=1").await["items"][0]["createdAt"].take();
        let age = humantime::parse_rfc3339(oldest.as_str().unwrap()).unwrap().elapsed().unwrap();
        figures.add(&format!("{row}: expiry is late at the end by, s"), (age.as_secs_f64() - 1.0).max(0.0));
    }
    if matches!(case, "" | "adopted" | "registered") && store != "adnanh/webhook" {
        let each = |process, before| (cpu_seconds(process) - before) * 1e6 / count as f64;
        figures.add(&format!("{row}: own CPU, µs each"), each(&subject.child, before[0]));
        if url.is_some() {
            figures.add(&format!("{row}: Redis CPU, µs each"), each(&redis.child, before[1]));
        }
    }
    // Every request has been answered, so exactly as many outcomes have to be stored.
    match (store, case) {
        ("Verify and SET NX", _) => assert_eq!(redis.run::<usize>("DBSIZE"), count),
        (_, "adopted" | "registered" | "duplicates" | "expiring") => {
            assert_eq!(subject.pending().await, count)
        }
        (_, "one task" | "forged") => assert_eq!(subject.pending().await, usize::from(kind == Kind::OneTask)),
        _ => {}
    }
}
