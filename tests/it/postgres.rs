//! What is particular to PostgreSQL: its faults, its pooler, its TLS and its messages.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Command, Stdio};

use futures_util::future::join_all;

use crate::faults::{is_unavailable, survives_faults_around_the_commit, until_taken};
use crate::support::servers::{PASSWORD, PgBouncer};
use crate::support::*;

fn done(n: usize) -> Value {
    event("E-1", &format!("T-{n}"), "succeeded")
}

/// A session of the application's, which has run `sql` and stays open until it is dropped.
struct Session(Child);

impl Session {
    fn open(database: &Postgres, sql: &str) -> Self {
        let mut psql = database.psql("shop").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        writeln!(psql.stdin.as_mut().unwrap(), "{sql}").unwrap();
        Self(psql)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[tokio::test]
async fn a_connection_that_is_cut_in_a_commit_is_503_and_the_retry_notifies_once() {
    survives_faults_around_the_commit(async || {
        let mut world = World::postgres("").await;
        let link = Link::to(world.database().port).await;
        world.store = format!("url = '{}'", Postgres::url_at(&[link.port]));
        (world, link)
    })
    .await;
}

#[tokio::test]
async fn a_server_that_is_frozen_read_only_out_of_connections_or_crashed_is_503_until_it_is_back() {
    let mut world = World::postgres("").await;
    let server = world.start(ADOPT).await;
    let database = world.postgres.as_mut().unwrap();
    assert_eq!(server.admin("summary").await["store"]["kind"], "postgres");

    database.signal_all("STOP");
    is_unavailable(&server, &done(1)).await;
    assert_eq!(server.task("T-1").await.gist(), "503 unavailable");
    database.signal_all("CONT");
    until_taken(&server, &done(1)).await;

    database.set("default_transaction_read_only", "on").await;
    is_unavailable(&server, &done(2)).await;
    database.set("default_transaction_read_only", "off").await;
    until_taken(&server, &done(2)).await;

    database.run("ALTER ROLE settlehook CONNECTION LIMIT 0");
    database
        .run("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = 'settlehook'");
    is_unavailable(&server, &done(3)).await;
    database.run("ALTER ROLE settlehook CONNECTION LIMIT -1");
    until_taken(&server, &done(3)).await;

    database.kill();
    is_unavailable(&server, &done(4)).await;
    database.restart().await;
    assert_eq!(until_taken(&server, &done(3)).await, "200 duplicate");
    until_taken(&server, &done(4)).await;
    assert_eq!(world.told(&server).await.len(), 4);
    assert!(!server.log().contains(PASSWORD));
}

/// The limit on the size of files stops the tables from growing, and leaves the write-ahead log its room.
#[tokio::test]
async fn a_full_disk_is_503_and_loses_nothing() {
    let world = World::postgres("").await;
    let server = world.start(ADOPT).await;
    let limit = |bytes: &str| {
        for id in world.database().processes() {
            let owner = world.database().dir.path().metadata().unwrap();
            let mut prlimit = Command::new("prlimit");
            std::os::unix::process::CommandExt::uid(&mut prlimit, owner.uid());
            std::os::unix::process::CommandExt::gid(&mut prlimit, owner.gid());
            prlimit.args(["--pid", &id, &format!("--fsize={bytes}:")]).status().unwrap();
        }
    };
    let large = |n: usize| with(done(n), json!({ "result": random_text(n as u64, 900_000) }));
    world.app.answer(401);
    limit("17000000");
    let mut taken = 0;
    while server.hook(large(taken)).await.status == 200 {
        taken += 1;
        assert!(taken < 100, "the limit never struck");
    }
    is_unavailable(&server, &large(taken)).await;
    assert!(taken > 0 && world.database().log().contains("could not extend file"));

    limit("unlimited");
    world.app.answer(204);
    until_taken(&server, &large(taken)).await;
    assert_eq!(world.told(&server).await.len(), taken + 1);
}

#[tokio::test]
async fn nothing_is_acknowledged_that_the_synchronous_standby_lacks() {
    let mut world = World::postgres("").await;
    let standby = world.database().standby().await;
    world.store = format!("url = '{}'", Postgres::url_at(&[standby.port, world.database().port]));
    let server = world.start(ADOPT).await;
    assert_eq!(server.admin("summary").await["store"]["waitReplicas"], 1);
    assert_eq!(server.hook(done(1)).await.gist(), "200 applied");
    assert_eq!(world.told(&server).await.len(), 1);

    // Each wait is cancelled at once, which leaves its commit on the primary alone.
    standby.signal_all("STOP");
    let cancel =
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep' \\watch 0.05";
    let cancelling = Session::open(world.database(), cancel);
    eventually("the primary has the task", async || {
        is_unavailable(&server, &done(2)).await;
        (server.task("T-2").await.status == 200).then_some(())
    })
    .await;
    is_unavailable(&server, &done(2)).await;
    assert_eq!(world.app.all().len(), 1);

    // Waits that nobody else cancels must not use up the server's connections.
    drop(cancelling);
    for n in 3..6 {
        is_unavailable(&server, &done(n)).await;
    }
    let waiting = world.database().run("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    assert!(waiting.parse::<u32>().unwrap() <= 2, "{waiting}");
    let (_, output) = world.run(&["check"]).await;
    assert!(output.contains("wait for a synchronous standby"), "{output}");

    world.postgres.as_mut().unwrap().kill();
    standby.signal_all("CONT");
    standby.run("SELECT pg_promote()");
    world.postgres = Some(standby);
    assert_eq!(until_taken(&server, &done(1)).await, "200 duplicate");
    join_all((2..6).map(async |n| until_taken(&server, &done(n)).await)).await;
    assert_eq!(world.told(&server).await.len(), 5);
}

#[tokio::test]
async fn three_instances_start_at_once_behind_pgbouncer_and_race_without_a_deadlock() {
    let mut world = World::postgres("").await;
    world.database().run("DROP SCHEMA settlehook; GRANT CREATE ON DATABASE shop TO settlehook");
    let pooler = PgBouncer::before(world.database()).await;
    world.store = format!("url = '{}'", Postgres::url_at(&[pooler.port]));
    world.configure(ADOPT);
    let servers: Vec<_> = (0..3).map(|_| world.spawn(world.command(&["serve"]))).collect();
    join_all(servers.iter().map(|server| server.ready())).await;

    let races = servers.iter().enumerate().flat_map(|(turn, server)| {
        (0..100)
            .map(move |n| async move { until_taken(server, &done(if turn == 1 { 99 - n } else { n })).await })
    });
    let answers = join_all(races).await;
    assert!(answers.iter().filter(|answer| *answer == "200 applied").count() <= 100);
    assert_eq!(world.told(&servers[0]).await.len(), 100);
    assert!(!world.database().log().contains("deadlock detected"));
    assert_eq!(world.run(&["export", "--live", "--url", &servers[0].api, "backup"]).await.0, 0);
    let outside = "SELECT count(*) FROM pg_class WHERE relowner = 'settlehook'::regrole \
                   AND relnamespace::regnamespace::text NOT IN ('settlehook', 'pg_toast')";
    assert_eq!(world.database().run(outside), "0");
}

/// `scripts/bench held` keeps such a transaction open for ten minutes, under load.
#[tokio::test]
async fn a_queue_is_served_behind_deleted_entries_that_an_open_transaction_keeps() {
    let world = World::postgres("").await;
    let server = world.start(ADOPT).await;
    let _open =
        Session::open(world.database(), "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current();");
    world
        .database()
        .shows("SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction'", "1")
        .await;
    world.database().run(
        "INSERT INTO settlehook.entries SELECT 'retries:shop', int8send(n) FROM generate_series(1::bigint, 300000) AS n;
         DELETE FROM settlehook.entries",
    );
    world.app.answer(500);
    join_all((0..20).map(async |n| until_taken(&server, &done(n)).await)).await;
    world.app.called(3).await;
    world.app.answer(204);
    assert_eq!(world.told(&server).await.len(), 20);
}

#[tokio::test]
async fn each_wrong_setting_has_a_message_that_says_what_to_do() {
    let mut world = World::postgres("").await;
    world.ends_unusable = true;
    let url = world.database().url();
    let mut refused = async |store: String, sql: &str, message: &str| {
        world.database().run(sql);
        world.store = store;
        world.configure("");
        let (code, output) = world.run(&["check", "--strict"]).await;
        assert!(code != 0 && output.contains(message) && !output.contains(PASSWORD), "{message}: {output}");
    };
    let plain = || format!("url = '{url}'");
    refused(plain().replace('@', "x@"), "", "correct the user and the password").await;
    refused(plain().replace("/shop", "/none"), "", "create that database").await;
    refused(plain() + "\nschema = 'other'", "", "CREATE SCHEMA name AUTHORIZATION").await;
    refused(plain() + "\nschema = 'a\"b'", "", "letters, digits").await;
    refused(plain() + "\nwait_replicas = 1", "", "synchronous_standby_names").await;
    refused(plain().replace("/shop", "/shop?sslmode=require"), "", "does not support TLS").await;
    refused(plain(), "CREATE TABLE settlehook.records ()", "tables that are not settlehook's").await;
    let weak = "DROP TABLE settlehook.records; ALTER ROLE settlehook SET synchronous_commit = off";
    refused(plain(), weak, "SET synchronous_commit = on").await;
    let strict = "ALTER DATABASE shop SET default_transaction_isolation = serializable";
    refused(plain(), strict, "'read committed'").await;
    refused(plain(), "UPDATE settlehook.store SET tables_version = 2", "upgrade settlehook").await;
    assert_eq!(world.run(&["serve"]).await.0, 1);
}

#[tokio::test]
async fn sslmode_means_what_it_means_to_libpq() {
    let mut world = World::postgres("").await;
    let authority = |name: &str| {
        let mut parameters = rcgen::CertificateParams::default();
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(rcgen::DnType::CommonName, name);
        let issuer =
            rcgen::CertifiedIssuer::self_signed(parameters, rcgen::KeyPair::generate().unwrap()).unwrap();
        std::fs::write(world.dir.path().join(name), issuer.pem()).unwrap();
        issuer
    };
    let (issuer, _, key) = (authority("ca.pem"), authority("other.pem"), rcgen::KeyPair::generate().unwrap());
    let issued =
        rcgen::CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &issuer).unwrap();
    std::fs::write(world.dir.path().join("own.pem"), issued.pem()).unwrap();
    let data = world.database().dir.path().join("data");
    for (name, pem) in [("server.crt", issued.pem()), ("server.key", key.serialize_pem())] {
        std::fs::write(data.join(name), pem).unwrap();
        std::fs::set_permissions(data.join(name), std::fs::Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(data.join(name), Some(data.metadata().unwrap().uid()), None).unwrap();
    }
    world.database().set("ssl", "on").await;

    let socket = world.database().dir.path().to_str().unwrap().replace('/', "%2F");
    for (host, query, more, works) in [
        ("127.0.0.1", "sslmode=require", "", true),
        ("127.0.0.1", "sslmode=require&sslrootcert=other.pem", "", false),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=ca.pem", "", true),
        ("127.0.0.1", "sslmode=verify-ca", "", false),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=ca.pem", "", false),
        ("localhost", "sslmode=verify-full&sslrootcert=ca.pem", "", true),
        ("localhost", "sslmode=verify-full", "", false),
        ("localhost", "sslmode=verify-full&sslrootcert=own.pem", "", true),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=own.pem", "", false),
        ("localhost", "", "ca_file = 'ca.pem'", true),
        ("localhost", "", "ca_file = 'other.pem'", false),
        (&socket, "sslmode=verify-full", "", true),
    ] {
        world.store =
            format!("url = '{}?{query}'\n{more}", world.database().url().replace("127.0.0.1", host));
        world.configure("");
        let (code, output) = world.run(&["check"]).await;
        assert_eq!(code == 0, works, "{host} {query} {more}: {output}");
    }
}
