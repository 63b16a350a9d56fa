//! Real PostgreSQL processes on loopback, and PgBouncer. `POSTGRES_BIN` names the folder of another build.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::{eventually, free_port, signal};

const NOBODY: u32 = 65534;
pub const PASSWORD: &str = "secret-of-postgres";

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let debian = || glob::glob("/usr/lib/postgresql/*/bin").unwrap().flatten().last();
    std::env::var_os("POSTGRES_BIN").map(PathBuf::from).or_else(debian).unwrap_or_default()
});

/// The servers refuse to run as root, so under root they and their files belong to another user.
fn unprivileged(program: impl AsRef<Path>, dir: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    if std::fs::metadata("/proc/self").unwrap().uid() == 0 {
        std::os::unix::fs::chown(dir, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(dir);
    command
}

async fn succeed(command: &mut Command) {
    let command = std::mem::replace(command, Command::new(""));
    let output = tokio::process::Command::from(command)
        .output()
        .await
        .expect("PostgreSQL is needed; run scripts/test");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn state_and_parent(process_id: &str) -> Option<(String, String)> {
    let stat = std::fs::read_to_string(format!("/proc/{process_id}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').map(String::from);
    fields.next().zip(fields.next())
}

fn log_to(dir: &Path) -> std::fs::File {
    std::fs::File::options().create(true).append(true).open(dir.join("log")).unwrap()
}

/// It has a database `shop`, and in that an empty schema for the user `settlehook`, who has no other right.
pub struct Postgres {
    pub port: u16,
    pub dir: TempDir,
    pub child: Child,
    command: Command,
}

impl Postgres {
    /// `config` has more lines for postgresql.conf.
    pub async fn start(config: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let options = "-D data -U admin -E UTF8 --no-locale --no-sync --auth-local=trust --auth-host=trust";
        succeed(unprivileged(PROGRAMS.join("initdb"), dir.path()).args(options.split(' '))).await;
        let rules = "local all all trust\nhost all,replication admin 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256";
        std::fs::write(dir.path().join("data/pg_hba.conf"), rules).unwrap();
        let server = Self::launch(dir, config).await;
        server.try_run("postgres", "CREATE DATABASE shop").unwrap();
        server.run(&format!(
            "CREATE USER settlehook PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION settlehook"
        ));
        server
    }

    /// A standby, which each commit waits for from now on.
    pub async fn standby(&self) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let options =
            format!("-D data -h 127.0.0.1 -p {} -U admin --checkpoint=fast --no-sync -R", self.port);
        succeed(unprivileged(PROGRAMS.join("pg_basebackup"), dir.path()).args(options.split(' '))).await;
        let standby = Self::launch(dir, "").await;
        self.set("synchronous_standby_names", "*").await;
        self.shows("SELECT sync_state FROM pg_stat_replication", "sync").await;
        standby
    }

    async fn launch(dir: TempDir, config: &str) -> Self {
        let port = free_port();
        let config = format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = '{}'\n{config}\n",
            dir.path().display()
        );
        std::fs::write(dir.path().join("data/postgresql.conf"), config).unwrap();
        let mut command = unprivileged(PROGRAMS.join("postgres"), dir.path());
        command.args(["-D", "data"]).stdout(Stdio::null()).stderr(log_to(dir.path()));
        let server = Self { port, dir, child: command.spawn().unwrap(), command };
        server.answers().await;
        server
    }

    pub fn url(&self) -> String {
        Self::url_at(&[self.port])
    }

    pub fn url_at(ports: &[u16]) -> String {
        let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        format!("postgres://settlehook:{PASSWORD}@{}/shop", hosts.join(","))
    }

    /// psql as the superuser, with plain output.
    pub fn psql(&self, database: &str) -> Command {
        let mut command = Command::new(PROGRAMS.join("psql"));
        command.args(["-XAtq", "-h", "127.0.0.1", "-U", "admin", "-p", &self.port.to_string(), database]);
        command
    }

    /// What `pg_dump` makes of settlehook's schema.
    pub fn dump(&self) -> Vec<u8> {
        let options =
            format!("-h 127.0.0.1 -U admin -p {} --schema settlehook --clean --if-exists shop", self.port);
        Command::new(PROGRAMS.join("pg_dump")).args(options.split(' ')).output().unwrap().stdout
    }

    fn try_run(&self, database: &str, sql: &str) -> Result<String, String> {
        let output = self.psql(database).args(["-c", sql]).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    pub fn run(&self, sql: &str) -> String {
        self.try_run("shop", sql).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub async fn shows(&self, sql: &str, wanted: &str) {
        eventually(sql, async || self.try_run("postgres", sql).ok().filter(|found| found == wanted)).await;
    }

    /// Changes a setting for all sessions.
    pub async fn set(&self, name: &str, value: &str) {
        self.run(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.run("SELECT pg_reload_conf()");
        self.shows(&format!("SHOW {name}"), value).await;
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    /// The ids of the server and of all its processes.
    pub fn processes(&self) -> Vec<String> {
        let own = self.child.id().to_string();
        let is_child = |id: &String| state_and_parent(id).is_some_and(|(_, parent)| parent == own);
        let all = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        [own.clone()].into_iter().chain(all.filter(is_child)).collect()
    }

    pub fn signal_all(&self, name: &str) {
        // The server can still fork until it has come to a stop, so its processes are listed only then.
        // A process that a kill missed could wait for ever on a dead one's lock, and prevent the restart.
        signal(&self.child, "STOP");
        let (own, started) = (self.child.id().to_string(), Instant::now());
        while state_and_parent(&own).is_some_and(|(state, _)| matches!(&*state, "R" | "S" | "D")) {
            assert!(started.elapsed() < Duration::from_secs(90), "PostgreSQL did not come to a stop");
            std::thread::sleep(Duration::from_millis(1));
        }
        let kill = format!("kill -{name} {} 2>/dev/null", self.processes().join(" "));
        Command::new("sh").args(["-c", &kill]).status().unwrap();
    }

    pub fn kill(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal_all("KILL");
            _ = self.child.wait();
        }
    }

    pub async fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
        self.answers_after_restart().await;
    }

    /// The server refuses to start for as long as one of its killed processes has not gone.
    async fn answers_after_restart(&mut self) {
        eventually("PostgreSQL answers again", async || {
            if self.child.try_wait().unwrap().is_some() {
                self.child = self.command.spawn().unwrap();
            }
            self.try_run("postgres", "SELECT 1").ok()
        })
        .await;
    }

    async fn answers(&self) {
        self.shows("SELECT 1", "1").await;
    }
}

/// Unlike a kill, this lets the server give its shared memory back.
impl Drop for Postgres {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal_all("CONT");
            signal(&self.child, "QUIT");
            _ = self.child.wait();
        }
    }
}

/// PgBouncer in transaction mode, with fewer server connections than one instance opens.
pub struct PgBouncer {
    pub port: u16,
    child: Child,
    _dir: TempDir,
}

impl PgBouncer {
    pub async fn before(server: &Postgres) -> Self {
        let (port, dir) = (free_port(), tempfile::tempdir().unwrap());
        let config = format!(
            "[databases]\nshop = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\npool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n\
             auth_type = scram-sha-256\nauth_file = users",
            server.port
        );
        std::fs::write(dir.path().join("config"), config).unwrap();
        std::fs::write(dir.path().join("users"), format!(r#""settlehook" "{PASSWORD}""#)).unwrap();
        let program =
            Some("/usr/sbin/pgbouncer").filter(|path| Path::new(path).exists()).unwrap_or("pgbouncer");
        let child = unprivileged(program, dir.path()).arg("config").stderr(log_to(dir.path())).spawn();
        let pooler = Self { port, child: child.expect("PgBouncer is needed; run scripts/test"), _dir: dir };
        eventually("PgBouncer listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok())
            .await;
        pooler
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
