//! A real build of an earlier release and today's, on one Redis and under load. `scripts/try-upgrade` runs this.

#[allow(unused, reason = "shared with the integration tests, which use the rest")]
#[path = "it/support/mod.rs"]
mod support;

use std::cell::Cell;
use std::process::Command;

use futures_util::{StreamExt, stream};
use support::*;

const TASKS: usize = 3000;

#[tokio::test]
async fn an_old_instance_beside_a_new_one_loses_and_repeats_nothing() {
    let mut world = World::redis().await;
    world.notify = "timeout = '2s'\nretry = { base = '20ms', cap = '100ms' }".into();
    world.configure(ADOPT);
    // 0.1.0 knows no roles, and refuses a key that it does not know.
    let config = std::fs::read_to_string(world.config()).unwrap();
    let lines: Vec<_> = config.lines().filter(|line| !line.contains("role =")).collect();
    std::fs::write(world.config(), lines.join("\n")).unwrap();
    let mut command = Command::new(std::env::var("BASELINE").expect("run scripts/try-upgrade"));
    command.arg("serve").current_dir(&world.dir);
    let old = world.spawn(command);
    old.ready().await;

    // A third of the tasks is settled and not yet delivered, a third is open, and a third is still to come.
    let size = |n: usize| [10, 600, 6000][n / 3 % 3];
    let done = |n: usize| {
        with(
            event("E-1", &format!("T-{n}"), "succeeded"),
            // An earlier release does not know where the new one stores this time.
            json!({ "result": random_text(n as u64, size(n)), "occurredAt": "2026-03-01T09:00:00Z" }),
        )
    };
    world.app.answer(401);
    let prepare = async |n: usize| match n % 3 {
        0 => assert_eq!(old.hook(done(n)).await.gist(), "200 applied"),
        1 => assert_eq!(old.register(&format!("T-{n}"), json!({})).await.status, 201),
        _ => {}
    };
    stream::iter(0..TASKS).for_each_concurrent(16, prepare).await;

    let new = world.start_again().await;
    world.app.answer(204);
    let refused = Cell::new(0);
    let send_to_both = async |n: usize| {
        let body = done(n);
        let (by_old, by_new) = tokio::join!(old.hook(&body), async {
            eventually("the new one takes it", async || {
                Some(new.hook(&body).await).filter(|reply| reply.status != 503)
            })
            .await
        });
        refused.set(refused.get() + usize::from(by_old.status == 503));
        let gists = [by_old.gist(), by_new.gist()];
        assert!(
            gists
                .iter()
                .all(|gist| ["200 applied", "200 duplicate", "503 unavailable"].contains(&gist.as_str())),
            "{gists:?}"
        );
        assert!(
            gists.iter().filter(|gist| *gist == "200 applied").count() <= usize::from(!n.is_multiple_of(3)),
            "T-{n}: {gists:?}"
        );
        if n == TASKS / 2 {
            // This starts the sweep while the old instance is still at work.
            new.admin("callbacks").await;
        }
    };
    stream::iter(0..TASKS).for_each_concurrent(16, send_to_both).await;
    old.stop().await;

    assert_eq!(world.told(&new).await.len(), TASKS);
    for task in world.app.all().iter().map(|message| &message["data"]) {
        let n = task["taskId"].as_str().unwrap()[2..].parse().unwrap();
        assert_eq!(task["result"], done(n)["result"]);
    }
    let repeats = world.app.inbox().taken.len() - TASKS;
    println!(
        "{TASKS} tasks, {} answers of 503 from the old instance, {repeats} repeated deliveries",
        refused.get()
    );
    assert!(refused.get() > 0 && repeats == 0);
}
