//! Real Redis processes on loopback: one server, a Sentinel group, or a Cluster.

#[path = "postgres.rs"]
mod postgres;

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

pub use self::postgres::{PASSWORD, PgBouncer, Postgres};

/// Polls until `check` gives something. The limit only ends a test that would hang.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Below the ephemeral range, so that no outgoing connection takes the port of a server that restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(10_000..28_000)));
    let ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}

pub fn signal(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

pub fn valkey() -> PathBuf {
    let fetched = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("target/valkey/bin/valkey-server");
    if fetched.exists() { fetched } else { "valkey-server".into() }
}

pub struct Server {
    pub port: u16,
    pub dir: TempDir,
    pub child: Child,
    command: Command,
}

impl Server {
    pub async fn start(config: &str) -> Self {
        Self::start_with("redis-server".into(), config).await
    }

    pub async fn start_with(program: PathBuf, config: &str) -> Self {
        let (port, dir) = (free_port(), tempfile::tempdir().unwrap());
        let sentinel = config.contains("sentinel monitor");
        let storage = if sentinel {
            ""
        } else {
            "save \"\"\nappendonly yes\nappendfsync always\nrepl-diskless-sync-delay 0"
        };
        let file = dir.path().join("server.conf");
        let config = config.replace("DIR", dir.path().to_str().unwrap());
        std::fs::write(&file, format!("port {port}\nbind 127.0.0.1\nlogfile log\n{storage}\n{config}\n"))
            .unwrap();
        let mut command = Command::new(&program);
        command.arg(file).args(sentinel.then_some("--sentinel")).current_dir(&dir).stdout(Stdio::null());
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("{program:?} is needed ({error}); run scripts/test"));
        let server = Self { port, dir, child, command };
        server.answers().await;
        server
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn try_run<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        let mut connection =
            redis::Client::open(self.url())?.get_connection_with_timeout(Duration::from_secs(10))?;
        redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).query(&mut connection)
    }

    pub fn run<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_run(line).unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    pub fn says(&self, line: &str, wanted: &str) -> bool {
        self.try_run::<String>(line).is_ok_and(|answer| answer.contains(wanted))
    }

    /// How often a command has been called since the statistics were reset.
    pub fn calls(&self, command: &str) -> u64 {
        let line =
            self.run::<redis::InfoDict>("INFO commandstats").get::<String>(&format!("cmdstat_{command}"));
        line.map_or(0, |line| line.split(['=', ',']).nth(1).unwrap().parse().unwrap())
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    pub async fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
        self.answers().await;
    }

    async fn answers(&self) {
        eventually("Redis answers", async || self.says("PING", "PONG").then_some(())).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Deployment {
    pub url: String,
    pub nodes: Vec<Server>,
    pub sentinels: Vec<Server>,
}

fn addresses(servers: &[Server]) -> Vec<String> {
    servers.iter().map(|server| format!("127.0.0.1:{}", server.port)).collect()
}

impl Deployment {
    pub fn of(server: Server) -> Self {
        Self { url: server.url(), nodes: vec![server], sentinels: Vec::new() }
    }

    /// A primary, one replica and three Sentinels.
    pub async fn sentinel() -> Self {
        let primary = Server::start("").await;
        let replica = Server::start(&format!("replicaof 127.0.0.1 {}", primary.port)).await;
        eventually("the replica is up", async || {
            primary.says("INFO replication", "state=online").then_some(())
        })
        .await;
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000",
            primary.port
        );
        let sentinels =
            vec![Server::start(&config).await, Server::start(&config).await, Server::start(&config).await];
        let url = format!("redis+sentinel://{}/main", addresses(&sentinels).join(","));
        let deployment = Self { url, nodes: vec![primary, replica], sentinels };
        deployment.healed().await;
        deployment
    }

    /// Three primaries, each with `replicas`.
    pub async fn cluster(replicas: usize) -> Self {
        let mut nodes = Vec::new();
        for _ in 0..3 * (replicas + 1) {
            let config = "cluster-enabled yes\ncluster-node-timeout 1500\ncluster-replica-validity-factor 0\ncluster-allow-replica-migration no";
            nodes.push(Server::start(&format!("{config}\ncluster-port {}", free_port())).await);
        }
        let mut create = tokio::process::Command::new("redis-cli");
        create.args(["--cluster", "create"]).args(addresses(&nodes));
        let output = create
            .args(["--cluster-replicas", &replicas.to_string(), "--cluster-yes"])
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        let deployment = Self {
            url: format!("redis+cluster://{}", addresses(&nodes).join(",")),
            nodes,
            sentinels: Vec::new(),
        };
        deployment.healed().await;
        deployment
    }

    pub fn primaries(&self) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|node| self.nodes[*node].says("INFO replication", "role:master"))
            .collect()
    }

    /// Waits until the deployment could survive the next loss of a node.
    pub async fn healed(&self) {
        let clustered = self.url.contains("cluster");
        let primaries = if clustered { 3 } else { 1 };
        let node_is_well = |node: &Server| {
            (node.says("INFO replication", "role:master")
                || node.says("INFO replication", "master_link_status:up"))
                && (!clustered
                    || (node.says("CLUSTER INFO", "cluster_state:ok") && !node.says("CLUSTER NODES", "fail")))
        };
        let sentinel_is_well = |sentinel: &Server| {
            sentinel.says("INFO sentinel", "status=ok")
                && sentinel.says("INFO sentinel", "slaves=1,sentinels=3")
        };
        eventually("the deployment is whole", async || {
            let well = self.nodes.iter().all(node_is_well) && self.sentinels.iter().all(sentinel_is_well);
            (well && self.primaries().len() == primaries).then_some(())
        })
        .await;
    }
}
