//! settlehook beside its peers, on loopback. `docs/reference/performance.md` explains each row.
//!
//! Arguments pick sections: `rates`, `latency`, `size`, `idle`, `cluster`, `scale`, `baseline`, `isolation`,
//! `shapes`, `sources`, `postgres`, `steady` and `held`. `ROUNDS` is 5 by default, and `ROWS` keeps only the rates whose name holds it.

mod baseline;
mod figures;
mod isolation;
mod load;
mod postgres;
mod rates;
#[allow(unused, reason = "shared with the integration tests, which use the rest")]
#[path = "../../tests/it/support/servers.rs"]
mod servers;
mod sources;
mod subjects;

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use figures::{Figures, median};
use load::{Connection, Kind, at_rate, flat_out, reference, sink};
use servers::{Deployment, Postgres, Server, eventually};
use subjects::{Subject, cpu_seconds, used_memory};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn latency(figures: &mut Figures, rate: f64) {
    for name in ["Verify and SET NX", "settlehook"] {
        let start = async |redis: &Server, sink| match name {
            "Verify and SET NX" => Subject::naive(Some(&redis.url())).await,
            _ => Subject::settlehook(Some(&redis.url()), sink, "").await,
        };
        let redis = Server::start("").await;
        figures.add(
            &format!("{name}: p99 at {rate:.0} a second, ms"),
            at_rate(
                start(&redis, None).await.port,
                Instant::now() + Duration::from_millis(100),
                rate,
                0..rate as usize * 3,
            )
            .await,
        );

        let (redis, (sink_port, mut arrived)) = (Server::start("").await, sink().await);
        let subject = start(&redis, Some(sink_port)).await;
        let (mut connection, mut took) = (Connection::open(subject.port).await, Vec::new());
        for n in 0..200 {
            tokio::time::sleep(Duration::from_millis(3)).await;
            let started = Instant::now();
            connection.send(Kind::Settle, n).await;
            arrived.wait_for(|arrived| name == "Verify and SET NX" || *arrived > n).await.unwrap();
            took.push(started.elapsed().as_secs_f64() * 1000.0);
        }
        figures.add(&format!("{name}: a lone callback, all the way, ms"), median(took));
    }
}

fn file_bytes(subject: &Subject) -> f64 {
    subject.dir.path().join("data/settlehook.redb").metadata().unwrap().blocks() as f64 * 512.0
}

/// The instance is frozen until every task is due, so that expiry is timed by itself.
async fn size(figures: &mut Figures) {
    const COUNT: usize = 50_000;
    let (redis, (sink_port, _arrived)) = (Server::start("").await, sink().await);
    let subject = Subject::settlehook(Some(&redis.url()), Some(sink_port), "retention = '12s'").await;
    let empty = used_memory(&redis);
    flat_out(subject.port, Kind::Settle, 0..COUNT).await;
    eventually("all is delivered", async || (subject.pending().await == 0).then_some(())).await;
    servers::signal(&subject.child, "STOP");
    tokio::time::sleep(Duration::from_secs(12)).await;
    figures.add("Redis: bytes a task, during retention", (used_memory(&redis) - empty) / COUNT as f64);
    servers::signal(&subject.child, "CONT");
    let started = Instant::now();
    eventually("all have shrunk", async || {
        (redis.run::<usize>("ZCARD settlehook:{0}:i:tasks") == 0).then_some(())
    })
    .await;
    figures.add("Redis: tasks expired a second", COUNT as f64 / started.elapsed().as_secs_f64());
    tokio::time::sleep(Duration::from_secs(4)).await;
    figures.add("Redis: bytes a task, after retention", (used_memory(&redis) - empty) / COUNT as f64);

    let subject = Subject::settlehook(None, Some(sink_port), "").await;
    flat_out(subject.port, Kind::Settle, 0..COUNT).await;
    figures.add("embedded: bytes of file a task, during retention", file_bytes(&subject) / COUNT as f64);
}

async fn idle(figures: &mut Figures) {
    let redis = Server::start("").await;
    for (name, url) in [("Redis", Some(redis.url())), ("embedded", None)] {
        let query = format!(
            "query = {{ url = 'http://127.0.0.1:{}/{{taskId}}', interval = '1h' }}",
            servers::free_port()
        );
        let subject = Subject::settlehook(url.as_deref(), None, &query).await;
        flat_out(subject.api, Kind::Register, 0..100_000).await;
        let before = cpu_seconds(&subject.child);
        tokio::time::sleep(Duration::from_secs(15)).await;
        figures.add(
            &format!("{name}: idle with 100,000 open tasks, % of a core"),
            (cpu_seconds(&subject.child) - before) / 0.15,
        );
    }
}

async fn cluster(figures: &mut Figures) {
    const COUNT: usize = 30_000;
    let cluster = Deployment::cluster(0).await;
    let subject = Subject::settlehook(Some(&cluster.url), None, "").await;
    figures.add("Cluster, adopted", flat_out(subject.port, Kind::Settle, 0..COUNT).await);
    figures.add("Cluster: own CPU, µs each", cpu_seconds(&subject.child) * 1e6 / COUNT as f64);
    assert_eq!(subject.pending().await, COUNT);
    for (n, node) in cluster.nodes.iter().enumerate() {
        let tasks = node.run::<f64>("DBSIZE");
        figures.add(&format!("Cluster, primary {n}: % of the tasks"), tasks * 100.0 / COUNT as f64);
        figures.add(&format!("Cluster, primary {n}: CPU, µs each"), cpu_seconds(&node.child) * 1e6 / tasks);
    }
}

/// Both sizes are held at once and measured in turns, so that the machine's moods hit them alike.
async fn scale(figures: &mut Figures, rows: &str) {
    const BURST: usize = 5000;
    for name in ["Redis", "embedded", "PostgreSQL"].into_iter().filter(|name| name.contains(rows)) {
        let mut stores = Vec::new();
        for size in [100_000, 1_000_000] {
            let servers = (Server::start("").await, Postgres::start("").await);
            let url =
                (name != "embedded").then(|| if name == "Redis" { servers.0.url() } else { servers.1.url() });
            let subject = Subject::settlehook(url.as_deref(), None, "").await;
            flat_out(subject.api, Kind::RegisterOrder, 0..size / 4).await;
            flat_out(subject.port, Kind::Settle, 0..size).await;
            flat_out(subject.port, Kind::Contradict, size - 500..size).await;
            stores.push((size, subject, servers));
        }
        for turn in 0..9 {
            for (size, subject, _) in &stores {
                let (row, from) = (format!("{name}, {size} stored"), size + turn * BURST);
                figures.add(&row, flat_out(subject.port, Kind::Settle, from..from + BURST).await);
                for n in 0..11 {
                    let started = Instant::now();
                    subject.get("metrics").await;
                    figures.add(
                        &format!("{row}: a scrape of the metrics, ms"),
                        started.elapsed().as_secs_f64() * 1000.0,
                    );
                    let order = format!("admin/tasks?reference={}", reference((turn * 11 + n) * size / 400));
                    for (name, path, items) in
                        [("a page of conflicts", "admin/conflicts", 50), ("finding an order", &order, 1)]
                    {
                        let started = Instant::now();
                        assert_eq!(subject.get(path).await["items"].as_array().unwrap().len(), items);
                        figures.add(&format!("{row}: {name}, ms"), started.elapsed().as_secs_f64() * 1000.0);
                    }
                }
            }
        }
        for (size, subject, _) in &stores {
            assert_eq!(subject.pending().await, size + 9 * BURST);
            figures.add(&format!("{name}, {size} stored: peak MiB"), subject.peak_mib());
        }
    }
}

async fn run(wanted: impl Fn(&str) -> bool) {
    let rounds = std::env::var("ROUNDS").map_or(5, |rounds| rounds.parse().unwrap());
    let (rows, mut figures) = (std::env::var("ROWS").unwrap_or_default(), Figures::default());
    for _ in (0..rounds).filter(|_| wanted("rates")) {
        for (row, count) in
            rates::ROWS.iter().filter(|(row, _)| rows.split('|').any(|part| row.contains(part)))
        {
            rates::measure(&mut figures, row, *count).await;
        }
    }
    if wanted("latency") && figures.median("Redis, adopted").is_none() {
        rates::measure(&mut figures, "Redis, adopted", 60_000).await;
    }
    let half = figures.median("Redis, adopted").unwrap_or_default() / 2.0;
    for _ in (0..rounds).filter(|_| wanted("latency")) {
        latency(&mut figures, half).await;
    }
    for _ in 0..rounds {
        if wanted("baseline") {
            baseline::compare(&mut figures, &rows).await;
        }
        if wanted("postgres") {
            postgres::rates(&mut figures).await;
        }
        if wanted("sources") {
            sources::measure(&mut figures).await;
        }
        if wanted("isolation") {
            isolation::isolation(&mut figures).await;
        }
        if wanted("shapes") {
            isolation::shapes(&mut figures).await;
        }
    }
    for section in
        ["size", "idle", "cluster", "scale", "steady", "held"].into_iter().filter(|section| wanted(section))
    {
        match section {
            "size" => size(&mut figures).await,
            "idle" => idle(&mut figures).await,
            "cluster" => cluster(&mut figures).await,
            "steady" => postgres::steady(&mut figures).await,
            "held" => postgres::held(&mut figures).await,
            _ => scale(&mut figures, &rows).await,
        }
    }
    println!("Medians, with the least and the most. A row without a unit is requests a second.");
    figures.print();
}

fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    if let [command, port, store @ ..] = args.as_slice()
        && command == "naive"
    {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        return match store.first().map(String::as_str) {
            Some(url) if url.starts_with("postgres") => {
                runtime.block_on(postgres::hand_written(port.parse().unwrap(), url))
            }
            redis => runtime.block_on(subjects::naive_receiver(port.parse().unwrap(), redis)),
        };
    }
    let one_thread = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    one_thread.block_on(run(|section| args.is_empty() || args.iter().any(|arg| arg == section)));
}
