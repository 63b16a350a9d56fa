//! Runs several whole instances in one thread, on simulated time, with every choice drawn from one seed.
//!
//! The instances are the product: its routers, use cases, group commit and workers. Around them stand a store
//! in memory, a provider, applications and operators, all of which misbehave. [`model`] sees only what those
//! send and are told, and holds that against the promises.
//!
//! | File | Its job |
//! |---|---|
//! | `run` | The rounds of one run: faults, then none, then checks, then days in which nothing happens |
//! | `world` | What all parts share: time, chance, the store, and the ledger of each task |
//! | `instance`, `faults` | The instances with their links to the store; what is done to them |
//! | `provider`, `debits`, `application`, `operator` | The peers |
//! | `cases`, `case_peers`, `case_model` | A short story for each further feature, with its own invariant |
//! | `merchants` | The life of a source that is made at run time |
//! | `coverage` | What the runs have reached |
//! | `format_1` | Tasks that the store has from before the upgrade |
//! | `model`, `audit` | The promises: as each thing happens, and once all has drained |

mod application;
mod audit;
mod case_model;
mod case_peers;
mod cases;
mod coverage;
mod debits;
mod faults;
mod format_1;
mod instance;
mod merchants;
mod model;
mod operator;
mod provider;
mod run;
mod world;

use std::ops::RangeInclusive;

use coverage::Counts;
use parking_lot::Mutex;

/// These take about a minute in a build without optimisation.
const FIXED_SEEDS: RangeInclusive<u64> = 1..=24;

/// No further seed is begun once this many have failed.
const MAX_FAILURES: usize = 5;

/// `scripts/simulate` names other seeds in `SIMULATE_SEEDS`.
#[test]
fn the_promises_hold() {
    let seeds = std::env::var("SIMULATE_SEEDS").map_or(FIXED_SEEDS, |text| {
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        first.parse().expect("a seed")..=last.parse().expect("a seed")
    });
    let is_many = seeds.clone().count() >= FIXED_SEEDS.count();
    let (seeds, total, failed) = (Mutex::new(seeds), Mutex::new(Counts::default()), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().next().filter(|_| failed.lock().len() < MAX_FAILURES);
    let work = || {
        while let Some(seed) = next_seed() {
            match run::run(seed) {
                Ok((counts, hash)) => {
                    println!("seed {seed}: {counts}, hash {hash:016x}");
                    total.lock().add(counts);
                }
                Err(story) => {
                    println!("{story}\nseed {seed} failed; `scripts/simulate {seed}` repeats it");
                    failed.lock().push(seed);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
    });
    assert_eq!(*failed.lock(), [0; 0], "these seeds failed");
    if is_many {
        let total = total.lock();
        total.reached.iter().for_each(|(name, count)| println!("{count:>9} {name}"));
        println!("all seeds: {total}");
        assert_eq!(total.unreached(), [""; 0], "these were never reached");
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    assert_eq!(run::run(7).unwrap(), run::run(7).unwrap());
}
