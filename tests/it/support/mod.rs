//! A test's world: a store, an application, a provider, and instances of the real binary.

mod instance;
mod nginx;
mod peers;
pub mod servers;
mod workers;

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub use instance::*;
pub use nginx::Nginx;
pub use peers::*;
pub use serde_json::{Value, json};
pub use servers::{Deployment, Postgres, Server, eventually};
pub use workers::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_settlehook");
pub const ADOPT: &str = "unknown_task = 'adopt'\nclient = 'shop'\n";
pub const SECRET: &str = "exports-signing-secret";
pub const NOTIFY_SECRET: &str = "whsec_bm90aWZ5LXNlY3JldC1mb3ItdGVzdHM=";

/// Runs each named `async fn(World)` once on the embedded store, and once on a [shared](World::shared) one.
/// A function that is left out of the list is reported as dead code.
macro_rules! on_both_stores {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn embedded() {
                super::$name(super::World::embedded().await).await;
            }

            #[tokio::test]
            async fn shared() { super::$name(super::World::shared(module_path!()).await).await; }
        }
    )+};
}
pub(crate) use on_both_stores;

pub struct World {
    pub dir: tempfile::TempDir,
    /// The lines of the `[store]` table.
    pub store: String,
    /// More lines for the shop's `notify` table.
    pub notify: String,
    pub redis: Option<Deployment>,
    pub postgres: Option<Postgres>,
    pub app: App,
    pub alerts: App,
    pub provider: Provider,
    /// Set by a test that ends with a store that is broken or gone on purpose.
    pub ends_unusable: bool,
}

/// Every test ends by checking each record against the indexes. Its instances are dropped before this.
impl Drop for World {
    fn drop(&mut self) {
        let has_store = self.is_shared() || self.dir.path().join("data").exists();
        if std::thread::panicking() || self.ends_unusable || !has_store {
            return;
        }
        // A faulty link runs on the test's own thread, which is blocked here, so the store is reached directly.
        let url =
            self.redis.as_ref().map(|redis| redis.url.clone()).or(self.postgres.as_ref().map(Postgres::url));
        self.store = url.map(|url| format!("url = '{url}'")).unwrap_or_default();
        self.configure("");
        let output = self.command(&["check", "--deep"]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

impl World {
    pub async fn embedded() -> Self {
        let (app, alerts, provider) = (App::start().await, App::start().await, Provider::start().await);
        let notify = "timeout = '2s'\nretry = { base = '20ms', cap = '100ms' }".into();
        Self {
            dir: tempfile::tempdir().unwrap(),
            store: String::new(),
            notify,
            redis: None,
            postgres: None,
            app,
            alerts,
            provider,
            ends_unusable: false,
        }
    }

    pub async fn redis() -> Self {
        Self::on(Deployment::of(Server::start("").await)).await
    }

    pub async fn postgres(config: &str) -> Self {
        let (mut world, server) = (Self::embedded().await, Postgres::start(config).await);
        world.store = format!("url = '{}'\n", server.url());
        world.postgres = Some(server);
        world
    }

    /// A third of the tests get PostgreSQL, by their names, and the rest Redis. `TEST_STORE` chooses for all of them.
    pub async fn shared(test: &str) -> Self {
        let by_name = if crc32fast::hash(test.as_bytes()).is_multiple_of(3) { "postgres" } else { "redis" };
        match std::env::var("TEST_STORE").as_deref().unwrap_or(by_name) {
            "postgres" => Self::postgres("").await,
            "redis" => Self::redis().await,
            other => panic!("TEST_STORE is {other}, and has to be postgres or redis"),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.redis.is_some() || self.postgres.is_some()
    }

    pub fn database(&self) -> &Postgres {
        self.postgres.as_ref().unwrap()
    }

    pub async fn on(redis: Deployment) -> Self {
        let mut world = Self::embedded().await;
        world.store = format!("url = '{}'\n", redis.url);
        world.redis = Some(redis);
        world
    }

    /// Redis behind a link that can be made to fail.
    pub async fn linked() -> (Self, Link) {
        let mut world = Self::redis().await;
        let link = Link::to(world.node().port).await;
        world.store = format!("url = '{}'", link.url);
        (world, link)
    }

    pub fn node(&self) -> &Server {
        &self.redis.as_ref().unwrap().nodes[0]
    }

    pub fn config(&self) -> PathBuf {
        self.dir.path().join("settlehook.toml")
    }

    /// `more` goes on in the table of the source `exports`. `PROVIDER` in it stands for the provider's URL.
    pub fn configure(&self, more: &str) {
        let (Self { store, notify, app, alerts, .. }, more) =
            (self, more.replace("PROVIDER", &self.provider.url));
        let secrets = if more.split('[').next().unwrap().contains("secrets =") {
            String::new()
        } else {
            format!("secrets = ['old', '{SECRET}']")
        };
        let text = format!(
            "server = {{ ingress = '127.0.0.1:0', api = '127.0.0.1:0' }}
            operators.ops.token = 'ops-token'
            operators.support = {{ token = ['new-viewer-token', 'viewer-token'], role = 'viewer' }}
            alerts = {{ url = '{}', secret = '{NOTIFY_SECRET}' }}
            [store]\n{store}
            [clients.shop]\ntoken = 'shop-token'\nsources = ['exports']
            [clients.shop.notify]\nurl = '{}'\nsecret = '{NOTIFY_SECRET}'\n{notify}
            [clients.other]\ntoken = 'other-token'\nsources = ['exports']
            [sources.exports]\n{secrets}\n{more}",
            alerts.url, app.url
        );
        std::fs::write(self.config(), text).unwrap();
    }

    pub fn edit_config(&self, old: &str, new: &str) {
        let text = std::fs::read_to_string(self.config()).unwrap();
        assert!(text.contains(old), "the config lacks {old}");
        std::fs::write(self.config(), text.replacen(old, new, 1)).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(args).current_dir(&self.dir);
        command
    }

    /// A command's exit code, and its stdout followed by its stderr.
    pub async fn run(&self, args: &[&str]) -> (i32, String) {
        let output = tokio::process::Command::from(self.command(args)).output().await.unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap_or_else(|| panic!("{args:?} ended by {}: {text}", output.status)), text)
    }

    pub fn spawn(&self, command: Command) -> Instance {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Instance::spawn(
            command,
            self.dir.path().join(format!("{}.log", COUNT.fetch_add(1, Ordering::Relaxed))),
        )
    }

    pub async fn start(&self, more: &str) -> Instance {
        self.configure(more);
        self.start_again().await
    }

    pub async fn start_again(&self) -> Instance {
        let instance = self.spawn(self.command(&["serve"]));
        instance.ready().await;
        instance
    }

    /// All that the shop was told, once the outbox is empty: sorted lines of type, subject, state and revision.
    pub async fn told(&self, instance: &Address) -> Vec<String> {
        instance.drained().await;
        let line = |message: &Value| {
            let data = &message["data"];
            let subject =
                ["taskId", "requestId", "eventId"].iter().map(|name| &data[name]).find(|id| !id.is_null());
            let parts = [&message["type"], subject.unwrap(), &data["state"], &data["revision"]];
            parts
                .iter()
                .filter(|part| !part.is_null())
                .map(|part| part.to_string().replace('"', ""))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let mut lines: Vec<_> = self.app.all().iter().map(line).collect();
        lines.sort();
        lines
    }

    /// Whether any stored value holds the text, which has to be in a body too small to be compressed.
    pub async fn stores(&self, text: &str) -> bool {
        let (code, export) = self.run(&["export"]).await;
        assert_eq!(code, 0, "{export}");
        let mut values = export.lines().filter_map(|line| STANDARD.decode(line.split_once(' ')?.1).ok());
        values.any(|value| memchr::memmem::find(&value, text.as_bytes()).is_some())
    }

    /// Stops the last instance, checks the store, and gives the report, for a test that looks at it.
    pub async fn audit(&self, instance: Instance) -> String {
        instance.stop().await;
        let (code, output) = self.run(&["check", "--deep"]).await;
        assert_eq!(code, 0, "{output}");
        output
    }
}

/// `base` with the members of `more`.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// Text that hardly compresses, and is the same for the same seed.
pub fn random_text(seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

/// One member of each item, such as its `outcome`.
pub fn column(items: &[Value], name: &str) -> Vec<Value> {
    items.iter().map(|item| item[name].clone()).collect()
}
