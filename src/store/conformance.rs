//! One suite that every store has to pass, on real servers.

use bytes::Bytes;
use futures_util::future::join_all;
use smallvec::smallvec;

use super::*;
use crate::domain::{Fingerprint, Hasher, Time};
use crate::servers::{self, Deployment, Postgres, Server};

const QUEUE: Index = Index { name: smol_str::SmolStr::new_static("queue"), is_queue: true };

fn key(n: u32) -> Key {
    Key::new(b'x', Hasher::default().part(n.to_be_bytes()))
}

fn member(millis: u64, key: Key) -> Member {
    [&millis.to_be_bytes()[2..], &key.bytes()].concat().into()
}

fn put(key: Key, expected: Option<Version>, value: &'static str) -> Commit {
    Commit {
        partition: key.partition(),
        preconditions: smallvec![(key, expected)],
        writes: smallvec![(key, Some(value.into()))],
        ..Commit::default()
    }
}

/// Says for each commit whether it was made.
async fn commit(store: &dyn Store, version: u8, commits: Vec<Commit>) -> Vec<bool> {
    store
        .commit([version; 8], commits)
        .await
        .into_iter()
        .map(|result| result.unwrap() == CommitResult::Committed)
        .collect()
}

async fn value(store: &dyn Store, key: Key) -> Option<Bytes> {
    store.read(&[key]).await.unwrap().pop().unwrap().map(|stored| stored.value)
}

async fn preconditions_hold_for_presence_and_absence(store: &dyn Store) {
    let (a, b) = (key(1), key(2));
    assert_eq!(commit(store, 1, vec![put(a, None, "one")]).await, [true]);
    assert_eq!(
        store.read(&[b, a]).await.unwrap(),
        [None, Some(Stored { version: [1; 8], value: "one".into() })]
    );

    let mut losing = put(a, None, "lost");
    losing.index_changes.push((Index::list("lost"), member(0, a), IndexChange::Add));
    assert_eq!(commit(store, 2, vec![losing, put(b, None, "")]).await, [false, true]);
    assert_eq!((value(store, a).await, value(store, b).await), (Some("one".into()), Some("".into())));
    assert_eq!(store.count(&Index::list("lost")).await.unwrap(), 0);

    // A record that is deleted and made again is not the one that was read.
    assert_eq!(
        commit(store, 3, vec![Commit { writes: smallvec![(a, None)], ..put(a, Some([1; 8]), "") }]).await,
        [true]
    );
    assert_eq!(commit(store, 4, vec![put(a, None, "one")]).await, [true]);
    assert_eq!(commit(store, 5, vec![put(a, Some([1; 8]), "stale")]).await, [false]);
}

async fn one_of_many_racers_wins(store: &dyn Store) {
    let landed = join_all((10..50).map(|token| commit(store, token, vec![put(key(3), None, "mine")]))).await;
    assert_eq!(landed.concat().into_iter().filter(|won| *won).count(), 1);
}

async fn ranges_are_ordered_and_cursors_exact(store: &dyn Store) {
    let change = |n: u32, change| Commit {
        partition: key(n).partition(),
        index_changes: vec![(QUEUE, member(1000 + u64::from(n % 3) * 255, key(n)), change)],
        ..Commit::default()
    };
    join_all((100..400).map(|n| commit(store, 6, vec![change(n, IndexChange::Add)]))).await;
    commit(store, 7, vec![change(100, IndexChange::Remove)]).await;
    assert_eq!(store.count(&QUEUE).await.unwrap(), 299);

    let mut expected: Vec<_> = (101..400)
        .filter(|n| n % 3 < 2)
        .map(|n| change(n, IndexChange::Add).index_changes.remove(0).1)
        .collect();
    expected.sort();
    for direction in [Direction::Ascending, Direction::Descending] {
        let mut range = Range { before: member(1256, key(0))[..6].into(), direction, ..Range::all() };
        let mut paged = Vec::new();
        while let page @ [.., last] = &store.range(&QUEUE, &range, 7).await.unwrap()[..] {
            range.continue_after(last);
            paged.extend_from_slice(page);
        }
        assert_eq!(paged, expected);
        expected.reverse();
    }
    let backwards = Range { from: member(1256, key(0)), before: member(1000, key(0)), ..Range::all() };
    assert!(store.range(&QUEUE, &backwards, 5).await.unwrap().is_empty());
    assert!(store.range(&Index::list("absent"), &Range::all(), 5).await.unwrap().is_empty());
    assert_eq!(store.index_names().await.unwrap(), ["queue"]);

    for (removed, head) in [(0, Some(1255)), (1, Some(1510)), (2, None)] {
        join_all(
            (100..400)
                .filter(|n| n % 3 == removed)
                .map(|n| commit(store, 7, vec![change(n, IndexChange::Remove)])),
        )
        .await;
        assert_eq!(
            store.queue_heads().await.unwrap(),
            Vec::from_iter(head.map(|head| ("queue".into(), Time::from_millis(head))))
        );
    }
}

/// Lua's `unpack` fails at 8,000 items.
async fn a_large_commit_is_made_whole_and_is_scanned(store: &dyn Store) {
    let keys: Vec<_> = (0..9000_u64).map(|n| key(4).child(b'y', Fingerprint(n.to_be_bytes()))).collect();
    let txn = |value: Option<Bytes>, expected| {
        let change = if value.is_some() { IndexChange::Add } else { IndexChange::Remove };
        Commit {
            partition: key(4).partition(),
            preconditions: keys.iter().map(|key| (*key, expected)).collect(),
            writes: keys.iter().map(|key| (*key, value.clone())).collect(),
            index_changes: keys.iter().map(|key| (Index::list("big"), member(0, *key), change)).collect(),
            needs_room: true,
        }
    };
    assert_eq!(commit(store, 8, vec![txn(Some(b"\0\xff\r\n"[..].into()), None)]).await, [true]);
    assert_eq!(value(store, keys[8999]).await.unwrap(), b"\0\xff\r\n"[..]);

    let (mut next, mut found) = (Some(Scan::default()), std::collections::BTreeSet::new());
    while let Some(from) = next {
        let page = store.scan(from).await.unwrap();
        found.extend(page.0);
        next = page.1;
    }
    assert_eq!(found, keys.iter().copied().chain([1, 2, 3].map(key)).collect());
    assert_eq!(commit(store, 9, vec![txn(None, Some([8; 8]))]).await, [true]);
    assert_eq!((store.count(&Index::list("big")).await.unwrap(), value(store, keys[0]).await), (0, None));
}

/// The Cluster client resends by itself when a reply is lost. Other commits can land between the two copies.
async fn a_commit_that_is_sent_twice_is_made_once(store: &dyn Store) {
    let (list, entry) = (Index::list("twice"), member(0, key(5)));
    let changing =
        |change, commit| Commit { index_changes: vec![(list.clone(), entry.clone(), change)], ..commit };
    let first = changing(IndexChange::Add, put(key(5), None, "once"));
    assert_eq!(commit(store, 60, vec![first.clone()]).await, [true]);
    let removal =
        changing(IndexChange::Remove, Commit { partition: key(5).partition(), ..Commit::default() });
    assert_eq!(commit(store, 61, vec![removal]).await, [true]);
    assert_eq!(commit(store, 60, vec![first.clone()]).await, [true]);
    assert_eq!(store.count(&list).await.unwrap(), 0);

    assert_eq!(commit(store, 62, vec![put(key(5), Some([60; 8]), "later")]).await, [true]);
    assert_eq!(commit(store, 60, vec![first]).await, [false]);
    assert_eq!(value(store, key(5)).await.unwrap(), "later");
}

/// `set_full` makes the store full, or gives it room again.
async fn a_full_store_refuses_new_work_and_can_be_drained(store: &dyn Store, set_full: impl Fn(bool)) {
    let (old, new) = (key(6), key(7));
    let new_work = || Commit { needs_room: true, ..put(new, None, "new") };
    assert_eq!(commit(store, 70, vec![put(old, None, "pending")]).await, [true]);
    set_full(true);
    store.commit([71; 8], vec![new_work()]).await;
    assert!(store.probe().await.is_err());
    let results = store.commit([71; 8], vec![new_work(), put(old, Some([70; 8]), "delivered")]).await;
    assert!(
        matches!(results[..], [Err(StoreError::Unavailable(_)), Ok(CommitResult::Committed)]),
        "{results:?}"
    );
    assert_eq!((value(store, new).await, value(store, old).await), (None, Some("delivered".into())));

    set_full(false);
    servers::eventually("the store has room", async || store.probe().await.ok()).await;
    assert_eq!(commit(store, 72, vec![new_work()]).await, [true]);
}

async fn a_snapshot_does_not_see_later_commits(store: &dyn Store) {
    let Some(snapshot) = store.snapshot().await.unwrap() else {
        return assert!(!matches!(store.durability().await.unwrap().kind, "embedded" | "postgres"));
    };
    assert_eq!(commit(store, 80, vec![put(key(8), None, "later")]).await, [true]);
    assert_eq!(snapshot.values(&[key(8)]).await.unwrap(), [None]);
    let keys = snapshot.keys(Scan::default()).await.unwrap().0;
    assert!(keys.contains(&key(1)) && !keys.contains(&key(8)));
}

async fn conforms(store: &dyn Store, set_full: impl Fn(bool)) {
    store.probe().await.unwrap();
    let durability = store.durability().await.unwrap();
    assert_eq!(durability.level == DurabilityLevel::Synced, durability.kind != "memory");
    for since in [Some(Time::from_millis(7)), None] {
        store.set_upgrading_since(since).await.unwrap();
        assert_eq!(store.raise_format().await.unwrap(), since);
    }
    assert!(store.clock().unwrap().millis().abs_diff(system_time().millis()) < 60_000);
    preconditions_hold_for_presence_and_absence(store).await;
    one_of_many_racers_wins(store).await;
    ranges_are_ordered_and_cursors_exact(store).await;
    a_large_commit_is_made_whole_and_is_scanned(store).await;
    a_commit_that_is_sent_twice_is_made_once(store).await;
    a_snapshot_does_not_see_later_commits(store).await;
    a_full_store_refuses_new_work_and_can_be_drained(store, set_full).await;
}

async fn redis_conforms(deployment: Deployment) {
    let store = open(&Settings::Redis(RedisSettings::parse(&deployment.url).unwrap().into())).unwrap();
    let set_full = |is_full| {
        let command = format!("CONFIG SET maxmemory {}", u8::from(is_full));
        deployment.nodes.iter().for_each(|node| node.run(&command));
    };
    conforms(&*store, set_full).await;
}

#[tokio::test]
async fn memory() {
    let store = memory::Memory::starting_at(system_time());
    conforms(&store, |is_full| store.contents().is_full = is_full).await;
}

/// `tests/it/faults.rs` fills a real file.
#[tokio::test]
async fn embedded() {
    let folder = tempfile::tempdir().unwrap();
    let store = embedded::Embedded::open(folder.path()).unwrap();
    let set_full = |is_full| {
        if is_full {
            store.file.pretend_full();
        }
    };
    conforms(&store, set_full).await;
}

#[tokio::test]
async fn redis_standalone() {
    redis_conforms(Deployment::of(Server::start("").await)).await;
}

#[tokio::test]
async fn redis_valkey() {
    redis_conforms(Deployment::of(Server::start_with(servers::valkey(), "").await)).await;
}

#[tokio::test]
async fn redis_sentinel() {
    redis_conforms(Deployment::sentinel().await).await;
}

#[tokio::test]
async fn redis_cluster() {
    redis_conforms(Deployment::cluster(0).await).await;
}

/// The trigger refuses new rows as a full disk does. `tests/it/postgres.rs` stops real files from growing.
#[tokio::test]
async fn postgres() {
    let server = Postgres::start("").await;
    server.run("CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'");
    let store = open(&Settings::Postgres(PostgresSettings::parse(&server.url()).unwrap().into())).unwrap();
    let set_full = |is_full| {
        server.run(match is_full {
            true => "CREATE TRIGGER is_full AFTER INSERT ON settlehook.records FOR EACH ROW EXECUTE FUNCTION refuse()",
            false => "DROP TRIGGER is_full ON settlehook.records",
        });
    };
    conforms(&*store, set_full).await;
}
