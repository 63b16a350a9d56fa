//! Real workers of the Python and TypeScript libraries, which write a ledger in an application's database.

use std::collections::BTreeMap;
use std::process::Stdio;

use tokio::process::Command;

use super::{Postgres, World};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/bin/python");

#[derive(Clone, Copy, Debug)]
pub enum Language {
    Python,
    TypeScript,
}

/// The application's database: a URL of PostgreSQL, or the file of SQLite.
pub struct AppDatabase(pub String);

impl AppDatabase {
    /// It lies in the PostgreSQL that is given, and else in the world's folder.
    pub async fn create(world: &World, postgres: Option<&Postgres>) -> Self {
        let file = world.dir.path().join("app.db").display().to_string();
        let database = Self(postgres.map_or(file, Self::url_in));
        database.balances().await;
        database
    }

    pub fn url_in(postgres: &Postgres) -> String {
        format!("postgres://admin@127.0.0.1:{}/postgres", postgres.port)
    }

    pub fn worker(&self, language: Language, api: &str, token: &str) -> Command {
        let (program, script) = match language {
            Language::Python => (PYTHON, "python/tests/worker.py"),
            Language::TypeScript => ("node", "typescript/dist/test/worker.js"),
        };
        let mut worker = Command::new(program);
        worker.arg(format!("{ROOT}/clients/{script}")).stderr(Stdio::null()).kill_on_drop(true);
        worker.envs([
            ("DATABASE_URL", self.0.as_str()),
            ("SETTLEHOOK_URL", api),
            ("SETTLEHOOK_TOKEN", token),
        ]);
        worker
    }

    /// The sum of the ledger's lines for each task.
    pub async fn balances(&self) -> BTreeMap<String, i64> {
        let mut reader = self.worker(Language::Python, "", "");
        let output = reader.arg("balances").stderr(Stdio::piped()).output().await.expect("run scripts/test");
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }
}

/// Sends SIGTERM at once, and gives a future that expects a clean end.
pub fn stop_cleanly(mut process: tokio::process::Child) -> impl Future<Output = ()> {
    let signal = format!("kill -TERM {}", process.id().unwrap());
    std::process::Command::new("sh").args(["-c", &signal]).status().unwrap();
    async move { assert_eq!(process.wait().await.unwrap().code(), Some(0)) }
}
