//! A provider of direct debits. It retries one that failed, reverses one that was paid, and collects too little.
//! Each step has its own time, and the callbacks arrive in any order.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::model::UNDERPAID;
use super::provider;
use super::world::{SECOND, TaskNumber, World};

/// The steps that a debit can go through.
pub const LIVES: [&[&str]; 8] = [
    &["failed", "succeeded"],
    &["succeeded", "failed"],
    &["failed", "succeeded", "failed"],
    &["succeeded", "failed", "succeeded"],
    &[UNDERPAID],
    &["failed", UNDERPAID],
    &[UNDERPAID, "succeeded"],
    &[UNDERPAID, "failed"],
];
/// The provider's reads are this far behind at most, which is less than the source's `lag`.
const READS_BEHIND: Duration = Duration::from_secs(2);

pub async fn work(world: Arc<World>, task: TaskNumber) {
    let life = world.ledger(task, |ledger| ledger.script.life);
    let mut times = vec![world.elapsed() + world.millis(0..=2000)];
    for step in 1..life.len() {
        times.push(times[step - 1] + world.pick(&[1, 100, 3000]) * world.millis(1..=3));
    }
    world.ledger(task, |ledger| ledger.step_times.clone_from(&times));
    let copies = (0..life.len()).flat_map(|step| vec![step; world.number(1..=3) as usize]);
    let send = async |step: usize| {
        sleep(times[step].saturating_sub(world.elapsed()) + world.pick(&[0, 1, 4]) * world.millis(0..=2000))
            .await;
        call_back(&world, task, step).await;
    };
    join_all(copies.map(send).collect::<Vec<_>>()).await;
    world.ledger(task, |ledger| ledger.is_finished = true);
    world.reach("feature: a debit");
}

pub async fn call_back(world: &Arc<World>, task: TaskNumber, step: usize) {
    let (status, at) = world.ledger(task, |ledger| (ledger.script.life[step], ledger.step_times[step]));
    provider::call_back_at(world, task, &format!("E-step-{step}"), status, Some(at)).await;
}

/// What a query finds, which may be out of date.
pub fn status(world: &World, task: TaskNumber) -> &'static str {
    let read_at = world.elapsed().saturating_sub(world.pick(&[Duration::ZERO, SECOND, READS_BEHIND]));
    world.ledger(task, |ledger| {
        let step = ledger.step_times.iter().rposition(|at| *at <= read_at);
        step.map_or("running", |step| ledger.script.life[step])
    })
}
