//! What all parts of a run share.

use super::case_model::Case;
use super::coverage::Counts;

use std::hash::{DefaultHasher, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::faults::{Fault, Faults};
use super::instance::Instance;
use super::model::{Clock, Ledger, Verdict};
use crate::domain::Time;
use crate::store::memory::Contents;

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);
/// The true time at which each run begins.
pub const EPOCH: Time = Time::from_millis(1_800_000_000_000);

/// The number of a task. Its ids are `T-` and `R-` with that number.
pub type TaskNumber = usize;

/// The mutexes only make it `Sync`, as the product's traits ask. One thread runs everything.
pub struct World {
    pub store: Arc<Mutex<Contents>>,
    /// What the provider, the applications and the operators have under way.
    pub activities: TaskTracker,
    pub has_failed: CancellationToken,
    began: Instant,
    random: Mutex<fastrand::Rng>,
    faults: Mutex<Faults>,
    instances: Mutex<Vec<Instance>>,
    ledgers: Mutex<Vec<Ledger>>,
    cases: Mutex<Vec<Case>>,
    counts: Mutex<Counts>,
    history: Mutex<DefaultHasher>,
    /// The first broken promise, with the story of its task.
    failure: Mutex<Option<String>>,
    /// While there are no faults, all work has to be done by this time.
    due: Mutex<Option<Duration>>,
}

impl World {
    pub fn new(seed: u64) -> Arc<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        Arc::new(Self {
            store: Arc::new(Contents::starting_at(EPOCH).into()),
            activities: TaskTracker::new(),
            has_failed: CancellationToken::new(),
            began: Instant::now(),
            faults: Faults::draw(&mut random).into(),
            random: random.into(),
            instances: Mutex::default(),
            ledgers: Mutex::default(),
            cases: Mutex::default(),
            counts: Mutex::default(),
            history: Mutex::default(),
            failure: Mutex::default(),
            due: Mutex::default(),
        })
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn true_time(&self) -> Time {
        EPOCH + self.elapsed()
    }

    pub fn clock(&self) -> Clock {
        Clock { now: self.elapsed(), error: self.faults().clock_error() }
    }

    pub fn number(&self, range: RangeInclusive<u64>) -> u64 {
        self.random.lock().u64(range)
    }

    pub fn millis(&self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.number(range))
    }

    pub fn chance(&self, probability: f64) -> bool {
        probability > 0.0 && self.random.lock().f64() < probability
    }

    pub fn pick<T: Clone>(&self, all: &[T]) -> T {
        all[self.number(0..=all.len() as u64 - 1) as usize].clone()
    }

    /// Whether a fault happens to the call at hand.
    pub fn strikes(&self, fault: Fault) -> bool {
        let probability = self.faults().probability(fault);
        let strikes = self.chance(probability);
        self.counts().faults += u64::from(strikes);
        strikes
    }

    pub fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock()
    }

    pub fn instances(&self) -> MutexGuard<'_, Vec<Instance>> {
        self.instances.lock()
    }

    pub fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock()
    }

    pub fn cases(&self) -> MutexGuard<'_, Vec<Case>> {
        self.cases.lock()
    }

    pub fn reach(&self, what: &str) {
        *self.counts().reached.entry(what.into()).or_default() += 1;
    }

    /// Whether any stored value holds a text, which has to be in a body too small to be compressed.
    pub fn stores(&self, text: &str) -> bool {
        let finder = memchr::memmem::Finder::new(text);
        self.contents().values.values().any(|stored| finder.find(&stored.value).is_some())
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.store.lock()
    }

    pub fn add_task(&self, ledger: impl FnOnce(TaskNumber) -> Ledger) -> TaskNumber {
        let task = self.task_count();
        let ledger = ledger(task);
        self.ledgers.lock().push(ledger);
        self.counts().tasks += 1;
        task
    }

    pub fn task_count(&self) -> usize {
        self.ledgers.lock().len()
    }

    pub fn ledger<T>(&self, task: TaskNumber, action: impl FnOnce(&mut Ledger) -> T) -> T {
        action(&mut self.ledgers.lock()[task])
    }

    /// Adds a line to a task's story, or to the faults' if there is no task, and to the run's hash.
    pub fn note(&self, task: Option<TaskNumber>, line: String) {
        let at = self.elapsed();
        let mut history = self.history.lock();
        history.write_u128(at.as_millis());
        history.write(line.as_bytes());
        match task {
            Some(task) => self.ledger(task, |ledger| ledger.story.push((at, line))),
            None => self.faults().story.push((at, line)),
        }
    }

    /// Lets the model judge something that has happened to a task.
    pub fn judge(&self, task: TaskNumber, judge: impl FnOnce(&mut Ledger, Clock) -> Verdict) {
        let clock = self.clock();
        if let Err(why) = self.ledger(task, |ledger| judge(ledger, clock)) {
            self.fail(Some(task), &why);
        }
    }

    pub fn fail(&self, task: Option<TaskNumber>, why: &str) {
        if self.has_failed.is_cancelled() {
            return;
        }
        let (script, mut lines) = task
            .map(|task| self.ledger(task, |ledger| (format!("{:?}", ledger.script), ledger.story.clone())))
            .unwrap_or_default();
        let since = lines
            .first()
            .map_or(self.elapsed().saturating_sub(DAY), |(at, _)| at.saturating_sub(10 * SECOND));
        let faults = self.faults();
        lines.extend(
            faults.story.iter().filter(|(at, _)| *at >= since).map(|(at, line)| (*at, format!("[{line}]"))),
        );
        lines.sort_by_key(|(at, _)| *at);
        let story: String =
            lines.iter().map(|(at, line)| format!("{:>12.3} s  {line}\n", at.as_secs_f64())).collect();
        *self.failure.lock() = Some(format!(
            "{faults}\n{script}\n{story}{:>12.3} s  BROKEN: {why}",
            self.elapsed().as_secs_f64()
        ));
        self.has_failed.cancel();
    }

    pub fn set_bound(&self, bound: Option<Duration>) {
        *self.due.lock() = bound.map(|bound| self.elapsed() + bound);
    }

    /// Waits before another try. It fails the run if that is still needed long after the faults have stopped.
    pub async fn wait_to_retry(&self, task: Option<TaskNumber>, what: &str) {
        if self.due.lock().is_some_and(|due| self.elapsed() > due) {
            self.fail(task, &format!("liveness: without faults, it still waits for {what}"));
        }
        sleep(self.millis(100..=2000)).await;
    }

    pub fn result(&self) -> Result<(Counts, u64), String> {
        let counts = Counts { days: self.elapsed().as_secs() / DAY.as_secs(), ..self.counts().clone() };
        self.failure.lock().take().map_or(Ok((counts, self.history.lock().finish())), Err)
    }
}
