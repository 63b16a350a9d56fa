//! One run: rounds of work under faults, each followed by a drain, the checks, and some days of quiet.

use super::case_peers;
use super::cases::Actors;
use super::coverage::Counts;
use super::debits;
use std::cell::RefCell;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::{advance, sleep};

use super::application::{self, task_of};
use super::faults::{self, Fault};
use super::instance::Instance;
use super::model::{Ledger, OutcomeChannel, REMEMBER, RETENTION, Script, Start};
use super::world::{DAY, HOUR, SECOND, TaskNumber, World};
use super::{audit, format_1, operator, provider};
use crate::schema::keys;
use crate::store::Store;
use crate::store::memory::Memory;

const FAULTS_LAST: Duration = Duration::from_secs(12);
/// Once the faults have stopped, all work has to be done within this time.
const DRAIN_BOUND: Duration = Duration::from_secs(180);

thread_local! {
    /// The product survives a panic in one of its tasks, but a run must not pass with one.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

struct Run {
    world: Arc<World>,
    /// The tasks that a later round has to go on with.
    unfinished: Vec<TaskNumber>,
    settled: Vec<TaskNumber>,
}

/// Gives the run's counts and the hash of all that happened, or the story of its first broken promise.
pub fn run(seed: u64) -> Result<(Counts, u64), String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANIC.with_borrow_mut(|first| _ = first.get_or_insert(panic.to_string()));
            report(panic);
        }));
    });
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let result = runtime.block_on(async {
        let world = World::new(seed);
        let run = Run { world: world.clone(), unfinished: Vec::new(), settled: Vec::new() };
        _ = tokio::spawn(world.has_failed.clone().run_until_cancelled_owned(Box::pin(run.play()))).await;
        // The instances and the world refer to each other.
        world.instances().clear();
        world.result()
    });
    PANIC.take().map_or(result, Err)
}

impl Run {
    async fn play(mut self) {
        let world = self.world.clone();
        world.activities.close();
        let size = world.pick(&[10, 40, 100, 250]);
        let mut tasks = Vec::new();
        if world.chance(0.4) {
            tasks = (0..size / 2)
                .map(|_| self.add_task(&[Start::OpenInFormat1, Start::SettledInFormat1]))
                .collect();
            tasks.iter().for_each(|task| format_1::store(&world, *task));
            self.direct_store().set_upgrading_since(Some(world.true_time())).await.unwrap();
        }
        let instances = (0..world.number(1..=3)).map(|_| Instance::start(&world, true)).collect();
        *world.instances() = instances;
        let leases = application::Leases::default();
        (0..2).for_each(|_| _ = tokio::spawn(application::pull(world.clone(), leases.clone())));

        for _ in 0..world.number(2..=4) {
            self.round(size, std::mem::take(&mut tasks)).await;
            self.pass(world.pick(&[6 * HOUR, 2 * DAY, 7 * DAY])).await;
        }
        self.round(0, Vec::new()).await;
        self.check_that_all_is_forgotten().await;
    }

    fn add_task(&self, starts: &[Start]) -> TaskNumber {
        let world = &self.world;
        let start = world.pick(starts);
        let is_debit = matches!(start, Start::Registered | Start::RegisteredLate) && world.chance(0.3);
        let (source, life) = if is_debit {
            ("debits", world.pick(&debits::LIVES))
        } else {
            (world.pick(&["exports", "payouts"]), &[][..])
        };
        let news = match world.number(0..=19) {
            0 if start == Start::Registered && !is_debit => OutcomeChannel::AfterDeadline,
            1..=4 if source == "exports" && start != Start::RegisteredLate => OutcomeChannel::QueriesOnly,
            _ => OutcomeChannel::Callbacks,
        };
        let script = |number| Script {
            number,
            source,
            client: world.pick(&["shop", "shop", "books", "worker"]),
            start,
            news,
            life,
            outcome: match life.last() {
                Some(&"succeeded") => "succeeded",
                Some(_) => "failed",
                None => world.pick(&["succeeded", "succeeded", "failed"]),
            },
            result_bytes: match world.number(0..=499) {
                0 => 70_000,
                1..=10 => 6000,
                _ => 20,
            },
            refused_with: world
                .strikes(Fault::RefusedNotifications)
                .then(|| world.pick(&[400, 403, 500, 500])),
            has_failing_queries: world.strikes(Fault::FailingQueries),
        };
        world.add_task(|number| Ledger::new(script(number), world.elapsed()))
    }

    /// `tasks` are those that the store has already. A round without new tasks has no faults, and finishes all.
    async fn round(&mut self, size: usize, mut tasks: Vec<TaskNumber>) {
        use Start::*;
        let world = self.world.clone();
        let began = world.true_time().minus(HOUR * 3);
        world.set_bound(None);
        world.faults().are_on = size > 0;
        let first = world.task_count();
        tasks.extend((0..size).map(|_| {
            self.add_task(&[
                Registered,
                Registered,
                Registered,
                Registered,
                RegisteredLate,
                RegisteredLate,
                Submitted,
                Submitted,
                Submitted,
                Refused,
            ])
        }));
        for task in &tasks {
            world.activities.spawn(application::begin(world.clone(), *task, world.millis(0..=8000)));
        }
        let first_case = world.cases().len();
        for _ in 0..size.div_ceil(3).min(40) {
            world.activities.spawn(Actors::begin(&world).play(world.millis(0..=8000)));
        }
        for number in 0..size.min(3) {
            world
                .activities
                .spawn(super::merchants::play(world.clone(), format!("merchant.{first}-{number}")));
        }
        let cases = first_case..world.cases().len();
        for task in std::mem::take(&mut self.unfinished) {
            world.activities.spawn(go_on(world.clone(), task));
            tasks.push(task);
        }
        if size > 0 {
            faults::cause(&world, FAULTS_LAST, first..first + size).await;
        }
        if world.faults().has(Fault::ClockJump) {
            // Instances believe the clock after 10 s. What they scheduled by a wrong one then has to fall due.
            sleep(11 * SECOND).await;
            advance(world.clock().error).await;
        }

        world.set_bound(Some(DRAIN_BOUND));
        let tasks = self.finish(tasks, size > 0).await;
        case_peers::recover(&world, cases.clone(), began).await;
        operator::drain(&world).await;
        if world.faults().has(Fault::OtherConfig) {
            operator::replay_for_subscriber(&world, began).await;
        }
        let (late, settled): (Vec<TaskNumber>, Vec<_>) = tasks.iter().partition(|task| {
            world.ledger(**task, |ledger| ledger.script.news == OutcomeChannel::AfterDeadline)
        });
        self.unfinished.extend(late);
        self.settled.extend(settled);
        let replayed: Vec<_> = self
            .sample(0.05, RETENTION)
            .into_iter()
            .filter(|task| world.ledger(*task, |ledger| !ledger.has_lost_writes))
            .collect();
        join_all(replayed.iter().map(|task| operator::replay_settlement(&world, *task))).await;
        operator::drain(&world).await;
        case_peers::check(&world, cases);
        self.check([tasks, replayed].concat()).await;
    }

    /// Brings each task to its end, and gives those that exist.
    async fn finish(&mut self, mut tasks: Vec<TaskNumber>, may_leave_unknown: bool) -> Vec<TaskNumber> {
        let world = &self.world;
        world.activities.wait().await;
        let lost: Vec<_> = (0..world.task_count())
            .filter(|task| world.ledger(*task, |ledger| std::mem::take(&mut ledger.needs_repeat)))
            .collect();
        join_all(lost.iter().filter(|task| tasks.contains(task)).map(|task| repeat(world, *task))).await;

        let submitted: Vec<_> = tasks
            .iter()
            .copied()
            .filter(|task| world.ledger(*task, |ledger| ledger.script.is_submitted()))
            .collect();
        let states = async || join_all(submitted.iter().map(|task| audit::request_ends(world, *task))).await;
        states().await;
        world.activities.wait().await;
        let mut conflicts = operator::open_conflicts(world).await;
        for (task, _) in submitted.iter().zip(states().await).filter(|(_, state)| state == "unknown") {
            if !conflicts.iter().any(|conflict| task_of(conflict) == *task) {
                world.fail(Some(*task), "promise 4: an unknown request is in the queue");
            } else if may_leave_unknown && world.chance(0.5) {
                conflicts.retain(|conflict| task_of(conflict) != *task);
                self.unfinished.push(*task);
            }
        }
        operator::decide_all(world, &conflicts).await;
        let without_task: Vec<_> = submitted
            .iter()
            .zip(states().await)
            .filter(|(_, state)| state != "accepted")
            .map(|(task, _)| *task)
            .collect();
        tasks.retain(|task| !without_task.contains(task));
        let accepted = submitted.iter().filter(|task| tasks.contains(task));
        join_all(accepted.map(|task| application::register_if_lost(world, *task))).await;

        join_all(tasks.iter().map(|task| audit::query_settles(world, *task))).await;
        let mut conflicts = operator::open_conflicts(world).await;
        conflicts.retain(|conflict| conflict["kind"] != "unknown_request");
        operator::decide_all(world, &conflicts).await;
        tasks
    }

    /// Some of the settled tasks that are certainly younger than `age`.
    fn sample(&self, share: f64, age: Duration) -> Vec<TaskNumber> {
        let (world, clock) = (&self.world, self.world.clock());
        let is_young =
            |task: &TaskNumber| world.ledger(*task, |ledger| !ledger.may_be_older_than(age - HOUR, clock));
        self.settled.iter().copied().filter(|task| is_young(task) && world.chance(share)).collect()
    }

    async fn check(&self, mut tasks: Vec<TaskNumber>) {
        tasks.sort_unstable();
        tasks.dedup();
        join_all(tasks.into_iter().map(|task| audit::check_task(&self.world, task))).await;
        for fault in crate::maintenance::check(&self.direct_store()).await.unwrap().faults() {
            self.world.fail(None, &fault);
        }
    }

    /// Time passes in a few long steps, after each of which the timers get some seconds to act.
    async fn pass(&self, span: Duration) {
        for _ in 0..2 {
            advance(span / 2).await;
            sleep(4 * SECOND).await;
        }
        self.world.set_bound(Some(DRAIN_BOUND));
        operator::drain(&self.world).await;
        let late = self
            .unfinished
            .iter()
            .copied()
            .filter(|task| self.world.ledger(*task, |ledger| !ledger.script.is_submitted()));
        self.check(late.chain(self.sample(0.1, REMEMBER)).collect()).await;
    }

    async fn check_that_all_is_forgotten(&mut self) {
        self.settled.clear();
        self.pass(REMEMBER + DAY).await;
        operator::dismiss_tasks_of_lost_attempts(&self.world).await;
        case_peers::dismiss_conflicts(&self.world).await;
        // A task that changes on an instance which has just lost its template gets the default `remember`.
        let may_have_default = self.world.faults().has(Fault::OtherConfig);
        self.pass(if may_have_default { crate::domain::Policy::default().remember } else { REMEMBER } + DAY)
            .await;
        let left: Vec<_> = self.world.contents().values.keys().copied().collect();
        if let Some(key) = left.into_iter().find(|key| {
            key.tag != keys::RATE_LIMIT && ![keys::DELIVERY_PAUSES, keys::SOURCE_MARKS].contains(key)
        }) {
            let task = (0..self.world.task_count())
                .find(|task| faults::keys_of(&self.world, *task).iter().any(|own| own.prefix == key.prefix));
            let record = crate::schema::v2::decode(key, &self.world.contents().values[&key].value)
                .map(|(record, _)| record);
            self.world.fail(task, &format!("everything expires in the end, but {key} is left: {record:?}"));
        }
    }

    /// A connection that never waits, so that what it reads is one moment of the store.
    fn direct_store(&self) -> Memory {
        Memory::connect(self.world.store.clone(), None, self.world.true_time())
    }
}

/// An overdue task gets its outcome at last. An unknown request is tried again, perhaps after its key is forgotten.
async fn go_on(world: Arc<World>, task: TaskNumber) {
    let script = world.ledger(task, |ledger| ledger.script);
    if script.is_submitted() {
        world
            .insist(
                Some(task),
                script.client,
                &format!("POST /v1/requests/{}/R-{task}/retry", script.source),
                Value::Null,
            )
            .await;
    } else {
        world.ledger(task, |ledger| ledger.script.news = OutcomeChannel::Callbacks);
        provider::work(world, task).await;
    }
}

/// What the store has lost, the application and the provider have to say again.
async fn repeat(world: &Arc<World>, task: TaskNumber) {
    let (script, is_finished) = world.ledger(task, |ledger| (ledger.script, ledger.is_finished));
    if !matches!(script.start, Start::OpenInFormat1 | Start::SettledInFormat1) {
        application::hand_over(world, task).await;
    }
    if script.is_debit() {
        join_all((0..script.life.len()).map(|step| debits::call_back(world, task, step))).await;
    } else if is_finished {
        provider::call_back(world, task, "E-end", script.outcome).await;
    }
}
