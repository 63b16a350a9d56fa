//! Shuffled duplicates, queries, contradictions, submissions and replays, with a subscriber and pulling
//! workers, while instances and the store's servers are killed.
//!
//! The checker knows only what was sent, what was answered, and what the peers saw.
//! `STORM_CALLBACKS`, `STORM_KILLS` and `STORM_SEED` set the size for each deployment.

mod orders;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use crate::support::*;

const CONFIG: &str = "[sources.exports.submit]
    url = 'PROVIDER/exports'
    idempotency_header = 'Idempotency-Key'
    timeout = '1s'
    retry = { attempts = 1000, base = '20ms', cap = '200ms', budget = '1h' }
    [clients.puller]
    token = 'puller-token'
    subscribe.exports.tasks = true
    pull = { lease = '2s', retry = { attempts = 1000, base = '20ms', cap = '200ms' } }
    [clients.subscriber]
    token = 'subscriber-token'
    subscribe.exports.tasks = true\n";
const SENDERS: usize = 16;
const PULLING_WORKERS: usize = 3;
const TASKS_PER_ORDER: usize = 8;

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[derive(Default)]
struct Storm {
    addresses: RefCell<Vec<Address>>,
    callbacks: Cell<usize>,
    retries: Cell<usize>,
    kills_are_over: Cell<bool>,
    crashes: orders::Crashes,
    /// The body of each notification that a pulling worker has handled, by its id.
    pulled: RefCell<BTreeMap<String, Value>>,
    /// The ids of the notifications that a replay was acknowledged for.
    replayed: RefCell<Vec<String>>,
}

/// What was acknowledged about one task.
#[derive(Default)]
struct Acknowledged {
    task_id: String,
    submitted: bool,
    /// Each distinct outcome that was sent, as its state and result.
    outcomes: BTreeSet<String>,
    /// The outcomes that were answered `applied`.
    applied: Vec<String>,
    events: Vec<Value>,
    /// The order that ran after the task, if one did.
    order: Option<orders::Order>,
}

/// The contradicting result is large enough to be stored beside its record.
fn result(rows: u8) -> Value {
    json!({ "rows": rows, "link": random_text(1, if rows == 1 { 260 } else { 6000 }) })
}

/// What one recipient was told about each task, as the type and the outcome of each distinct notification.
fn by_task(messages: Vec<Value>) -> BTreeMap<String, Vec<String>> {
    let mut told = BTreeMap::<String, Vec<String>>::new();
    for message in messages {
        let data = &message["data"];
        let line = format!("{} {}", message["type"], outcome(&data["state"], &data["result"]));
        told.entry(data["taskId"].as_str().unwrap_or("none").into()).or_default().push(line);
    }
    told
}

fn outcome(state: &Value, result: &Value) -> String {
    format!("{state} {result}")
}

impl Storm {
    /// Tries any instance until one gives an answer that is not "try again", as a provider or client would.
    async fn retry(&self, call: impl AsyncFn(&Address) -> Reply) -> Reply {
        let reply = eventually("an instance answers", async || {
            let address = fastrand::choice(self.addresses.borrow().iter()).unwrap().clone();
            let reply = Some(call(&address).await).filter(|reply| !matches!(reply.status, 0 | 503));
            self.retries.set(self.retries.get() + usize::from(reply.is_none()));
            reply
        });
        let reply = reply.await;
        assert!(reply.status < 300, "{reply:?}");
        reply
    }

    async fn run_task(&self, n: usize, seed: u64) -> Acknowledged {
        let mut random = fastrand::Rng::with_seed(seed ^ (n as u64) << 20);
        let mut acked = Acknowledged {
            task_id: format!("T-{n}"),
            submitted: random.u8(..20) == 0,
            ..Acknowledged::default()
        };
        if acked.submitted {
            let id = format!("R-{n}");
            let accepted = async || {
                self.retry(async |to| crate::requests::submit(to, &id).await).await["taskId"]
                    .as_str()
                    .map(String::from)
            };
            acked.task_id = eventually("the request is accepted", accepted).await;
        }
        let id = &acked.task_id;
        let says =
            |event_id, status, rows: u8| with(event(event_id, id, status), json!({ "result": result(rows) }));
        let mut events =
            vec![event("E-0", id, "running"), says("E-1", "succeeded", 1), says("E-2", "succeeded", 1)];
        events.extend(
            [says("E-1", "failed", 1), says("E-4", "succeeded", 2)]
                .into_iter()
                .filter(|_| random.u8(..10) == 0),
        );
        let mut sends: Vec<_> = events.iter().flat_map(|event| vec![event; random.usize(1..4)]).collect();
        random.shuffle(&mut sends);
        let (early, late) = sends.split_at(if random.u8(..4) == 0 { random.usize(..sends.len()) } else { 0 });

        let hook = async |event: &&Value| {
            self.callbacks.set(self.callbacks.get() + 1);
            (outcome(&event["status"], &event["result"]), self.retry(async |to| to.hook(event).await).await)
        };
        let mut replies = futures_util::future::join_all(early.iter().map(hook)).await;
        if !acked.submitted {
            self.retry(async |to| to.register(id, json!({})).await).await;
        }
        let query = json!({ "status": "succeeded", "result": result(1) });
        let (hooked, queried) = tokio::join!(
            futures_util::future::join_all(late.iter().map(hook)),
            self.retry(async |to| to.observe(id, query.clone()).await)
        );
        replies.extend(hooked.into_iter().chain([(outcome(&query["status"], &query["result"]), queried)]));

        if random.u8(..10) == 0 {
            self.replay(id).await;
        }
        acked.outcomes =
            events[1..].iter().map(|event| outcome(&event["status"], &event["result"])).collect();
        acked.applied = replies
            .into_iter()
            .filter(|(_, reply)| reply["outcome"] == "applied")
            .map(|(sent, _)| sent)
            .collect();
        if n.is_multiple_of(TASKS_PER_ORDER) {
            acked.order = Some(self.run_order(n, &mut random).await);
        }
        Acknowledged { events, ..acked }
    }

    /// A notification that is still pending is left out of the answer, and is not expected again.
    async fn replay(&self, task_id: &str) {
        let replay = json!({ "filter": { "client": "subscriber", "taskId": task_id } });
        let reply =
            self.retry(async |to| to.ops("POST /admin/notifications/replay", replay.clone()).await).await;
        self.replayed
            .borrow_mut()
            .extend(reply.items().iter().map(|item| item["id"].as_str().unwrap().into()));
    }

    /// A pulling worker that now and then gives a batch back, or drops it.
    async fn pull(&self, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let post = async |action: &str, body: Value| {
            let line = format!("POST /v1/notifications/{action}");
            self.retry(async |to| to.call("puller-token", &line, body.clone()).await).await
        };
        loop {
            let batch = post("receive", json!({ "max": 50, "wait": "500ms" })).await;
            let receipts = json!({ "receipts": column(batch.items(), "receipt") });
            match random.u8(..20) {
                0 => {}
                1 => _ = post("nack", receipts).await,
                _ => {
                    for item in batch.items() {
                        let earlier =
                            self.pulled.borrow_mut().insert(item["id"].to_string(), item["body"].clone());
                        assert!(
                            earlier.is_none_or(|earlier| earlier == item["body"]),
                            "{item} had another body"
                        );
                    }
                    post("ack", receipts).await;
                }
            }
        }
    }

    /// One kill at a time, each after its share of the callbacks, and with the deployment whole again.
    async fn kill_in_turn(
        &self,
        world: &mut World,
        instances: &mut [Instance],
        kills: usize,
        callbacks: usize,
        seed: u64,
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        for kill in 1..=kills {
            while self.callbacks.get() < callbacks * kill / (kills + 1) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            if let Some(redis) = world.redis.as_mut().filter(|_| kill % 2 == 0) {
                let primaries = redis.primaries();
                let victim = if random.u8(..4) == 0 {
                    random.usize(..redis.nodes.len())
                } else {
                    *random.choice(&primaries).unwrap()
                };
                redis.nodes[victim].kill();
                if redis.nodes.len() > 1 {
                    eventually("there are primaries again", async || {
                        (redis.primaries().len() == primaries.len()).then_some(())
                    })
                    .await;
                }
                redis.nodes[victim].restart().await;
                redis.healed().await;
            } else if let Some(postgres) = world.postgres.as_mut().filter(|_| kill % 2 == 0) {
                postgres.restart().await;
            } else {
                let victim = random.usize(..instances.len());
                instances[victim].kill();
                instances[victim] = world.spawn(world.command(&["serve", "--log-level", "warn"]));
                self.addresses.borrow_mut()[victim] = instances[victim].address.clone();
            }
        }
        self.kills_are_over.set(true);
    }

    /// Describes each broken promise.
    async fn check(&self, world: &World, subscriber: &App, all_acked: &[Acknowledged]) -> Vec<String> {
        let pulled = self.pulled.borrow().values().cloned().collect();
        let recipients = [world.app.all(), subscriber.all(), pulled].map(by_task);
        let one = async |acked: &Acknowledged| {
            let (id, task) = (&acked.task_id, self.retry(async |to| to.task(&acked.task_id).await).await);
            let stored = outcome(&task["state"], &task["result"]);
            let mut kept = true;
            for event in &acked.events {
                kept &= self.retry(async |to| to.hook(event).await).await["outcome"] == "duplicate";
            }
            let journal =
                self.retry(async |to| to.admin(&format!("callbacks?source=exports&taskId={id}")).await).await;
            let mut journaled = column(journal.items(), "size");
            let mut sent: Vec<_> = acked.events.iter().map(|event| json!(event.to_string().len())).collect();
            [&mut journaled, &mut sent].into_iter().for_each(|sizes| sizes.sort_by_key(Value::as_u64));
            let path = format!("callbacks/{}/body", journal["items"][0]["id"].as_str().unwrap_or("none"));
            let body = self.retry(async |to| to.admin(&path).await).await.json;
            let checks = [
                (kept, "an acknowledged event was lost"),
                (journaled == sent && acked.events.contains(&body), "the journal has not each callback once"),
                (acked.outcomes.contains(&stored), "its outcome is none that was sent"),
                (
                    acked.applied.len() <= 1 && acked.applied.iter().all(|applied| *applied == stored),
                    "an applied outcome was replaced",
                ),
                (
                    recipients
                        .iter()
                        .all(|told| told.get(id) == Some(&vec![format!("\"task.settled\" {stored}")])),
                    "a recipient has not exactly one task.settled, with its outcome",
                ),
                (
                    task["conflicts"].as_array().unwrap().len() == acked.outcomes.len() - 1,
                    "it has not one conflict for each contradiction",
                ),
            ];
            checks
                .into_iter()
                .filter(|(holds, _)| !holds)
                .map(|(_, broken)| format!("{id}: {broken}"))
                .collect::<Vec<_>>()
        };
        let mut broken = stream::iter(all_acked).map(one).buffer_unordered(4 * SENDERS).concat().await;
        let contradictions: usize = all_acked.iter().map(|acked| acked.outcomes.len() - 1).sum();
        let queued = self.retry(async |to| to.admin("summary").await).await["conflicts"]["open"]
            .as_u64()
            .unwrap() as usize;
        let submitted = all_acked.iter().filter(|acked| acked.submitted).count();
        let replayed = self.replayed.borrow();
        let taken = subscriber.inbox().taken.iter().fold(BTreeMap::new(), |mut counts, id| {
            *counts.entry(id.clone()).or_insert(0) += 1;
            counts
        });
        let counts = [
            (
                "replays that arrived",
                replayed.iter().filter(|id| taken.get(*id) > Some(&1)).count(),
                replayed.len(),
            ),
            ("provider tasks", world.provider.books().created.len(), submitted),
            ("notified tasks", recipients.iter().map(BTreeMap::len).sum(), 3 * all_acked.len()),
            ("conflicts", queued, contradictions),
        ];
        broken.extend(
            counts
                .iter()
                .filter(|(_, found, due)| found != due)
                .map(|(what, found, due)| format!("{found} {what}, for {due}")),
        );
        broken
    }
}

async fn storm(name: &str, world: World) {
    let broken = broken_promises(name, world, true).await;
    assert!(
        broken.is_empty(),
        "{} promises are broken, such as {:#?}",
        broken.len(),
        &broken[..broken.len().min(5)]
    );
}

/// Unless `is_guarded`, the workers forget what they have handled.
async fn broken_promises(name: &str, mut world: World, is_guarded: bool) -> Vec<String> {
    let (callbacks, kills, seed) =
        (setting("STORM_CALLBACKS", 2000), setting("STORM_KILLS", 4), setting("STORM_SEED", 1) as u64);
    let started = Instant::now();
    if world.redis.as_ref().is_some_and(|redis| redis.nodes.len() > 1) {
        world.store += "wait_replicas = 1";
    }
    let subscriber = App::start().await;
    world.configure(&format!("{CONFIG}{}{}", orders::CONFIG, subscriber.table("subscriber")));
    // On PostgreSQL the application's database shares the server, and so is killed with it.
    let database = AppDatabase::create(&world, world.postgres.as_ref()).await;
    world.provider.script((0..callbacks).map(|n| if n % 8 == 1 { Act::Close } else { Act::Answer }));
    let count = if world.is_shared() { 3 } else { 1 };
    let mut instances: Vec<_> =
        (0..count).map(|_| world.spawn(world.command(&["serve", "--log-level", "warn"]))).collect();
    let addresses = RefCell::new(instances.iter().map(|instance| instance.address.clone()).collect());
    let storm = Storm { addresses, ..Storm::default() };

    // On a busy machine the ledger's workers start late, so the storm goes on, up to a limit,
    // until one has crashed before a commit and one after a commit.
    let size = || if storm.crashes.has_both_kinds() { callbacks } else { 5 * callbacks };
    let tasks =
        stream::iter((0..).take_while(|_| storm.callbacks.get() < size() || !storm.kills_are_over.get()));
    let running = tasks.map(|n| storm.run_task(n, seed)).buffer_unordered(SENDERS).collect::<Vec<_>>();
    let until_drained = async {
        let (all_acked, ()) =
            tokio::join!(running, storm.kill_in_turn(&mut world, &mut instances, kills, callbacks, seed));
        // On a busy machine the ledger's workers fall far behind, so only a standstill counts as a failure.
        let mut pending = u64::MAX;
        while pending > 0 {
            let fewer = async || {
                let now = instances[0].admin("summary").await["notifications"]["pending"].as_u64();
                now.filter(|now| *now < pending)
            };
            pending = eventually("the outbox shrinks", fewer).await;
        }
        all_acked
    };
    let workers = futures_util::future::join_all((0..PULLING_WORKERS).map(|n| storm.pull(seed + n as u64)));
    let languages = [Language::Python, Language::TypeScript];
    let bookkeepers = futures_util::future::join_all(
        languages.map(|language| storm.keep_books(&database, language, is_guarded)),
    );
    let all_acked = tokio::select! { _ = bookkeepers => unreachable!(),
        all_acked = until_drained => all_acked,
        _ = workers => unreachable!(),
    };

    let mut broken = storm.check(&world, &subscriber, &all_acked).await;
    let balances = database.balances().await;
    broken.extend(orders::check(all_acked.iter().filter_map(|acked| acked.order.clone()), &balances));
    if !broken.is_empty() {
        return broken;
    }
    assert!(storm.crashes.has_both_kinds(), "too few workers were killed to prove anything");
    let crashes = [&storm.crashes.before_commit, &storm.crashes.after_commit].map(Cell::get);
    let submissions = world.provider.books().submissions.len();
    let created = world.provider.books().created.len();
    assert!(submissions > created, "no answer was lost, so the storm was too small to prove anything");
    let replays = storm.replayed.borrow().len();
    assert!(replays > 0, "nothing was replayed, so the storm was too small to prove anything");
    instances.truncate(1);
    world.audit(instances.remove(0)).await;
    let (sent, retries, tasks, redelivered) = (
        storm.callbacks.get(),
        storm.retries.get(),
        all_acked.len(),
        world.app.inbox().taken.len() - all_acked.len(),
    );
    println!(
        "{name}: {sent} callbacks, {tasks} tasks, {submissions} submissions, {replays} replays, {kills} kills, {retries} retries, {redelivered} redeliveries, {} orders, {crashes:?} workers killed before and after their commits, {:.0?}",
        balances.len(),
        started.elapsed()
    );
    broken
}

#[tokio::test]
async fn embedded() {
    storm("embedded", World::embedded().await).await;
}

#[tokio::test]
async fn standalone() {
    storm("standalone", World::redis().await).await;
}

#[tokio::test]
async fn sentinel() {
    storm("sentinel", World::on(Deployment::sentinel().await).await).await;
}

#[tokio::test]
async fn cluster() {
    storm("cluster", World::on(Deployment::cluster(1).await).await).await;
}

#[tokio::test]
async fn postgres() {
    storm("postgres", World::postgres("").await).await;
}

#[tokio::test]
async fn the_checker_fails_without_the_libraries_guard() {
    let broken = broken_promises("unguarded", World::embedded().await, false).await;
    assert!(!broken.is_empty() && broken.iter().all(|line| line.contains("its balance")), "{broken:?}");
}
