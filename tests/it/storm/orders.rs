//! The end of the line: orders whose outcomes real workers write into a ledger, and are killed as they do.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;

use super::Storm;
use crate::support::*;

pub const CONFIG: &str = "[sources.orders]\nsecrets = 'exports-signing-secret'\nallow = 'succeeded->failed'
    [clients.books]\ntoken = 'books-token'\nsources = ['orders']
    pull = { lease = '2s', retry = { attempts = 1000, base = '20ms', cap = '200ms' } }\n";

/// An order's id, and the balance that the ledger has to show for it.
pub type Order = (String, i64);

#[derive(Default)]
pub struct Crashes {
    pub before_commit: Cell<usize>,
    pub after_commit: Cell<usize>,
}

impl Crashes {
    pub fn has_both_kinds(&self) -> bool {
        self.before_commit.get() > 0 && self.after_commit.get() > 0
    }
}

impl Storm {
    /// The order is paid, and one in three is returned by the bank. Some are replayed under new ids.
    pub(super) async fn run_order(&self, n: usize, random: &mut fastrand::Rng) -> Order {
        let (id, is_returned) = (format!("O-{n}"), random.u8(..3) == 0);
        let line = format!("PUT /v1/tasks/orders/{id}");
        self.retry(async |to| to.call("books-token", &line, json!({ "reference": id })).await).await;
        let mut states = vec!["succeeded"; 2];
        states.extend(is_returned.then_some("failed"));
        random.shuffle(&mut states);
        for state in states {
            let body = event(state, &id, state).to_string();
            self.retry(async |to| {
                to.post_hook("orders", &sign(SECRET, now(), body.as_bytes()), body.clone()).await
            })
            .await;
        }
        let earlier = format!("O-{}", random.usize(..=n) / super::TASKS_PER_ORDER * super::TASKS_PER_ORDER);
        let replay =
            json!({ "filter": { "client": "books", "taskId": earlier }, "newIds": true, "replayId": id });
        self.retry(async |to| to.ops("POST /admin/notifications/replay", replay.clone()).await).await;
        (id, i64::from(!is_returned))
    }

    /// Starts the worker again whenever it has killed itself, or its instance has been replaced.
    pub(super) async fn keep_books(&self, database: &AppDatabase, language: Language, is_guarded: bool) {
        // A worker crashes before its commit if this is even, and after it if this is odd.
        // Only a crash raises it, so that the two take turns however often an instance is replaced.
        let mut crash_at = 2 + language as usize;
        loop {
            let api = fastrand::choice(self.addresses.borrow().iter()).unwrap().api.clone();
            let mut worker = database.worker(language, &api, "books-token");
            worker.env("CRASH_AT", crash_at.to_string()).envs((!is_guarded).then_some(("UNGUARDED", "1")));
            let mut worker = worker.spawn().expect("run scripts/test");
            let replaced = async {
                while self.addresses.borrow().iter().any(|address| address.api == api) {
                    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                }
            };
            tokio::select! {
                () = replaced => {}
                status = worker.wait() => {
                    assert_eq!(status.unwrap().signal(), Some(9), "the worker in {language:?} ended by itself");
                    let count = [&self.crashes.before_commit, &self.crashes.after_commit][crash_at % 2];
                    count.set(count.get() + 1);
                    crash_at += 1;
                }
            }
        }
    }
}

/// Describes each order whose balance is wrong.
pub fn check(orders: impl Iterator<Item = Order>, balances: &BTreeMap<String, i64>) -> Vec<String> {
    let wrong = orders.filter(|(id, due)| balances.get(id) != Some(due));
    wrong.map(|(id, due)| format!("{id}: its balance is {:?}, for {due}", balances.get(&id))).collect()
}
