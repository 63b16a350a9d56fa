//! The faults: which ones a seed has, and causing those that do not wait for a call.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, advance, sleep};

use super::instance::config;
use super::world::{EPOCH, HOUR, TaskNumber, World};
use crate::schema::keys;
use crate::store::{Key, Stored};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    // Each of these has a probability for each call.
    StoreRefuses,
    LateCommit,
    LostReply,
    /// An instance's answer does not reach its caller.
    LostAnswer,
    ProviderFails,
    RateLimit,
    ApplicationFails,
    // Each of these has a probability for each task.
    RefusedNotifications,
    FailingQueries,
    // These happen at moments of their own.
    Damage,
    OtherConfig,
    Crash,
    Restart,
    StoreDown,
    StoreFull,
    Failover,
    ClockJump,
    /// All machines stand still for hours.
    Freeze,
    ProviderDown,
    ApplicationDown,
    Pause,
}

use Fault::*;

const OF_CALLS: [Fault; 7] =
    [StoreRefuses, LateCommit, LostReply, LostAnswer, ProviderFails, RateLimit, ApplicationFails];
/// These trouble single items, and so must not make any other late.
const OF_ITEMS: [Fault; 4] = [RefusedNotifications, FailingQueries, Damage, OtherConfig];
const OF_MOMENTS: [Fault; 10] =
    [Crash, Restart, StoreDown, StoreFull, Failover, ClockJump, Freeze, ProviderDown, ApplicationDown, Pause];

#[derive(Default)]
pub struct Faults {
    /// The faults of this seed, each with its probability.
    mix: BTreeMap<Fault, f64>,
    pub are_on: bool,
    /// When each outage ends.
    outages: BTreeMap<Fault, Instant>,
    /// The most that the store's clock has been behind the true time, and ahead of it.
    clock_range: (Duration, Duration),
    /// Each damaged value as it was, and as it is.
    damaged: Vec<(TaskNumber, Key, Stored, Stored)>,
    pub story: Vec<(Duration, String)>,
    /// The clients that an operator is pausing: when the call began, and when it was answered.
    pub paused_since: BTreeMap<&'static str, Option<(Duration, Duration)>>,
    /// Whether the provider's list of events leads back to an earlier page.
    pub does_list_loop: bool,
    /// Until when the store has been losing writes.
    lost_writes_until: Option<Duration>,
}

impl Faults {
    pub fn draw(random: &mut fastrand::Rng) -> Self {
        let has_only_item_faults = random.f64() < 0.3;
        let mut mix = BTreeMap::new();
        for fault in OF_ITEMS {
            mix.extend((random.f64() < 0.7).then(|| (fault, [0.05, 0.2, 0.5][random.usize(0..3)])));
        }
        for fault in OF_CALLS.into_iter().chain(OF_MOMENTS).filter(|_| !has_only_item_faults) {
            mix.extend(random.bool().then(|| (fault, [0.005, 0.03, 0.15][random.usize(0..3)])));
        }
        Self { mix, ..Self::default() }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.mix.contains_key(&fault)
    }

    pub fn has_kept_writes_since(&self, time: Duration) -> bool {
        self.lost_writes_until < Some(time)
    }

    pub fn are_of_items_only(&self) -> bool {
        self.mix.keys().all(|fault| OF_ITEMS.contains(fault))
    }

    pub fn probability(&self, fault: Fault) -> f64 {
        self.mix.get(&fault).copied().filter(|_| self.are_on).unwrap_or_default()
    }

    pub fn is_under_way(&self, outage: Fault) -> bool {
        self.are_on && self.outages.get(&outage).is_some_and(|end| Instant::now() < *end)
    }

    /// The most by which a span on the store's clock can differ from the true one.
    pub fn clock_error(&self) -> Duration {
        self.clock_range.0 + self.clock_range.1
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The faults: {:?}", self.mix)
    }
}

/// Causes faults for a while, and then mends everything. `tasks` are those of this round.
pub async fn cause(world: &Arc<World>, span: Duration, tasks: std::ops::Range<TaskNumber>) {
    let mut kinds: Vec<_> = [Damage, OtherConfig]
        .into_iter()
        .chain(OF_MOMENTS)
        .filter(|fault| world.faults().has(*fault))
        .collect();
    let mut left = span;
    while !left.is_zero() {
        let gap = world.millis(50..=1500);
        left = left.saturating_sub(gap);
        sleep(gap).await;
        if !kinds.is_empty() {
            let fault = world.pick(&kinds);
            kinds.retain(|kind| fault != Freeze || *kind != Freeze);
            world.counts().faults += 1;
            world.note(None, format!("{fault:?}"));
            cause_one(world, fault, &tasks).await;
        }
    }
    world.faults().are_on = false;
    world.contents().is_full = false;
    restore_damaged(world);
    world.note(None, "the faults stop".into());
}

async fn cause_one(world: &Arc<World>, fault: Fault, tasks: &std::ops::Range<TaskNumber>) {
    let count = world.instances().len();
    let position = world.number(0..=count as u64 - 1) as usize;
    let knows_all = position == 0 || !world.faults().has(OtherConfig) || world.chance(0.4);
    match fault {
        Crash | Restart => {
            _ = world.activities.spawn(world.clone().restart(position, fault == Crash, knows_all))
        }
        OtherConfig => {
            let instance = &mut world.instances()[position];
            instance.knows_all = knows_all;
            instance.services.config.reload(config(knows_all));
        }
        StoreDown | ProviderDown | ApplicationDown => {
            let end = Instant::now() + world.millis(100..=8000);
            world.faults().outages.insert(fault, end);
        }
        StoreFull => world.contents().is_full = world.chance(0.5),
        Failover => fail_over(world).await,
        ClockJump => jump(world).await,
        Freeze => advance(HOUR / 60 * world.number(1..=180) as u32).await,
        Damage if !tasks.is_empty() => {
            damage(world, world.number(tasks.start as u64..=tasks.end as u64 - 1) as usize)
        }
        Pause => _ = world.activities.spawn(pause(world.clone(), world.pick(&["shop", "worker"]))),
        _ => {}
    }
}

async fn pause(world: Arc<World>, client: &'static str) {
    if world.faults().paused_since.contains_key(client) {
        return;
    }
    world.faults().paused_since.insert(client, None);
    let began = world.elapsed();
    world.insist(None, "ops", &format!("POST /admin/clients/{client}/pause"), Value::Null).await;
    world.faults().paused_since.insert(client, Some((began, world.elapsed())));
    world.reach("feature: a pause");
    sleep(world.millis(100..=8000)).await;
    world.faults().paused_since.insert(client, None);
    world.insist(None, "ops", &format!("POST /admin/clients/{client}/resume"), Value::Null).await;
    world.faults().paused_since.remove(client);
}

pub fn keys_of(world: &World, task: TaskNumber) -> [Key; 2] {
    let source = world.ledger(task, |ledger| ledger.script.source).into();
    [keys::task(&source, &format!("T-{task}").into()), keys::request(&source, &format!("R-{task}").into())]
}

async fn fail_over(world: &World) {
    world.faults().lost_writes_until = Some(Duration::MAX);
    world.contents().stop_replicating();
    sleep(world.millis(1..=200)).await;
    let mut lost: Vec<_> = world.contents().fail_over().into_iter().map(|key| key.prefix).collect();
    world.faults().lost_writes_until = Some(world.elapsed());
    lost.sort_unstable();
    for task in (0..world.task_count())
        .filter(|task| keys_of(world, *task).iter().any(|key| lost.binary_search(&key.prefix).is_ok()))
    {
        world.note(Some(task), "the store loses its latest writes".into());
        world.ledger(task, |ledger| ledger.note_lost_writes());
    }
}

/// The store's clock is set wrong by minutes for good, or by up to an hour for a moment.
async fn jump(world: &World) {
    let is_brief = world.chance(0.5);
    let size = world.millis(0..=if is_brief { 3_600_000 } else { 600_000 });
    let is_ahead = world.chance(0.5);
    {
        let (behind, ahead) = &mut world.faults().clock_range;
        let most = if is_ahead { ahead } else { behind };
        *most = size.max(*most);
    }
    let before = std::mem::replace(
        &mut world.contents().epoch,
        if is_ahead { EPOCH + size } else { EPOCH.minus(size) },
    );
    if is_brief {
        sleep(world.millis(1..=3000)).await;
        world.contents().epoch = before;
    }
}

/// Flips one bit of a task's record. The version changes too, so that no commit under way mends it.
fn damage(world: &World, task: TaskNumber) {
    let [key, _] = keys_of(world, task);
    let Some(whole) = world.contents().values.get(&key).cloned() else { return };
    // Format 1 has no checksum, so its damage can go unnoticed.
    if world.ledger(task, |ledger| ledger.was_damaged) || crate::schema::v1::is_v1(&whole.value) {
        return;
    }
    let mut bytes = whole.value.to_vec();
    let position = world.number(0..=bytes.len() as u64 - 1) as usize;
    bytes[position] ^= 1 << world.number(0..=7);
    let damaged = Stored { version: world.number(1..=u64::MAX - 1).to_be_bytes(), value: bytes.into() };
    world.contents().values.insert(key, damaged.clone());
    world.faults().damaged.push((task, key, whole, damaged));
    world.note(Some(task), "its record is damaged".into());
    world.ledger(task, |ledger| ledger.was_damaged = true);
}

/// Puts the right bytes back, as an operator could from a backup. Every promise then has to hold for them again.
fn restore_damaged(world: &World) {
    let all = std::mem::take(&mut world.faults().damaged);
    for (task, key, whole, damaged) in all {
        let found = world.contents().values.insert(key, Stored { version: damaged.version, ..whole });
        if found != Some(damaged) {
            world.fail(Some(task), "a damaged record was written over");
        }
    }
}
