//! One suite that every store has to pass, on real servers.

#[allow(unused, reason = "shared with the integration tests, which use the rest")]
#[path = "../../tests/it/support/servers.rs"]
mod servers;

use futures_util::future::join_all;
use servers::{Deployment, Server};

use super::*;
use crate::domain::{Hasher, Print};

fn key(n: u32) -> Key {
    Key::new(b'x', Hasher::default().part(n.to_be_bytes()))
}

fn put(key: Key, expected: Option<Token>, value: &'static str) -> Txn {
    let (guards, writes) = (vec![(key, expected)], vec![(key, Some(value.into()))]);
    Txn { partition: key.partition(), guards, writes, ..Txn::default() }
}

async fn commit(store: &Store, token: u8, txns: Vec<Txn>) -> Vec<bool> {
    store.commit([token; 8], txns).await.into_iter().map(Result::unwrap).collect()
}

async fn value(store: &Store, key: Key) -> Option<Bytes> {
    store.read(&[key]).await.unwrap().pop().unwrap().map(|stored| stored.value)
}

async fn guards_hold_for_presence_and_absence(store: &Store) {
    let (a, b) = (key(1), key(2));
    assert_eq!(commit(store, 1, vec![put(a, None, "one")]).await, [true]);
    assert_eq!(
        store.read(&[b, a]).await.unwrap(),
        [None, Some(Stored { token: [1; 8], value: "one".into() })]
    );

    let mut losing = put(a, None, "lost");
    losing.entries.push(("lost".into(), Entry { at: Time::default(), key: a }, true));
    assert_eq!(commit(store, 2, vec![losing, put(b, None, "")]).await, [false, true]);
    assert_eq!((value(store, a).await, value(store, b).await), (Some("one".into()), Some("".into())));
    assert_eq!(store.count("lost").await.unwrap(), 0);

    // A record that is deleted and made again is not the one that was read.
    assert_eq!(
        commit(store, 3, vec![Txn { writes: vec![(a, None)], ..put(a, Some([1; 8]), "") }]).await,
        [true]
    );
    assert_eq!(commit(store, 4, vec![put(a, None, "one")]).await, [true]);
    assert_eq!(commit(store, 5, vec![put(a, Some([1; 8]), "stale")]).await, [false]);
}

async fn one_of_many_racers_wins(store: &Store) {
    let landed = join_all((10..50).map(|token| commit(store, token, vec![put(key(3), None, "mine")]))).await;
    assert_eq!(landed.concat().into_iter().filter(|won| *won).count(), 1);
}

async fn ranges_are_ordered_and_cursors_exact(store: &Store) {
    let mut entries: Vec<_> =
        (100..400).map(|n| Entry { at: Time::from_millis(u64::from(n % 3) * 255), key: key(n) }).collect();
    let change = |entry: &Entry, add| Txn {
        partition: entry.key.partition(),
        entries: vec![("i".into(), *entry, add)],
        ..Txn::default()
    };
    join_all(entries.iter().map(|entry| commit(store, 6, vec![change(entry, true)]))).await;
    commit(store, 7, vec![change(&entries.remove(0), false)]).await;
    entries.sort();
    assert_eq!(store.count("i").await.unwrap(), 299);

    let (mut paged, until) = (Vec::new(), Time::from_millis(255));
    while let page @ [_, ..] = store.range("i", paged.last().copied(), until, 7).await.unwrap().as_slice() {
        paged.extend(page);
    }
    entries.retain(|entry| entry.at <= until);
    assert_eq!(paged, entries);
    assert_eq!(store.range("absent", None, Time::MAX, 5).await.unwrap(), []);
}

/// Lua's `unpack` fails at 8,000 items.
async fn a_large_transaction_lands_whole_and_is_scanned(store: &Store) {
    let keys: Vec<_> = (0..9000_u64).map(|n| key(4).beside(b'y', Print(n.to_be_bytes()))).collect();
    let txn = |value: Option<Bytes>, expected| Txn {
        partition: key(4).partition(),
        guards: keys.iter().map(|key| (*key, expected)).collect(),
        writes: keys.iter().map(|key| (*key, value.clone())).collect(),
        entries: keys
            .iter()
            .map(|key| ("big".into(), Entry { at: Time::MAX, key: *key }, value.is_some()))
            .collect(),
        intake: true,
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
    assert_eq!((store.count("big").await.unwrap(), value(store, keys[0]).await), (0, None));
}

async fn conforms(store: &Store) {
    store.probe().await.unwrap();
    assert_eq!(store.durability().await.unwrap().durability, DurabilityLevel::Synced);
    assert!(store.now().millis().abs_diff(system_time().millis()) < 60_000);
    guards_hold_for_presence_and_absence(store).await;
    one_of_many_racers_wins(store).await;
    ranges_are_ordered_and_cursors_exact(store).await;
    a_large_transaction_lands_whole_and_is_scanned(store).await;
}

async fn redis_conforms(deployment: Deployment) {
    let store = Store::open(&Settings::Redis(RedisSettings::parse(&deployment.url).unwrap().into())).unwrap();
    conforms(&store).await;
    // The Cluster client resends by itself, so a commit has to know its own token.
    for _ in 0..2 {
        assert_eq!(commit(&store, 60, vec![put(key(5), None, "once")]).await, [true]);
    }
}

#[tokio::test]
async fn embedded() {
    let folder = tempfile::tempdir().unwrap();
    conforms(&Store::open(&Settings::Embedded(folder.path().into())).unwrap()).await;
}

#[tokio::test]
async fn standalone() {
    redis_conforms(Deployment::of(Server::start("").await)).await;
}

#[tokio::test]
async fn valkey() {
    redis_conforms(Deployment::of(Server::start_with(servers::valkey(), "").await)).await;
}

#[tokio::test]
async fn sentinel() {
    redis_conforms(Deployment::sentinel().await).await;
}

#[tokio::test]
async fn cluster() {
    redis_conforms(Deployment::cluster(0).await).await;
}
