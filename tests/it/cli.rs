//! The command line, as a user runs it.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[tokio::test]
async fn init_writes_private_fresh_secrets_once() {
    let (one, two) = (World::embedded().await, World::embedded().await);
    let (code, output) = one.run(&["init"]).await;
    let written = std::fs::read_to_string(one.config()).unwrap();
    assert_eq!(
        (code, one.run(&["init"]).await.0, one.run(&["check"]).await.0, two.run(&["check"]).await.0),
        (0, 1, 0, 2)
    );
    assert_eq!(std::fs::read_to_string(one.config()).unwrap(), written);
    assert_eq!(std::fs::metadata(one.config()).unwrap().permissions().mode() & 0o777, 0o600);

    two.run(&["init"]).await;
    let other = std::fs::read_to_string(two.config()).unwrap();
    let secrets: Vec<_> = written.split('"').filter(|text| !other.contains(text)).collect();
    assert!(
        secrets.len() == 4 && secrets.iter().all(|secret| secret.len() >= 32 && !output.contains(secret))
    );
}

#[tokio::test]
async fn the_demo_checks_itself() {
    let (code, output) = World::embedded().await.run(&["demo", "--exit"]).await;
    assert!(code == 0 && output.contains("state_mismatch"), "{output}");
}

#[tokio::test]
async fn an_operator_resolves_from_a_terminal_that_no_provider_can_steer() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    let (id, hook) = ("T\u{1b}[2J\u{9b}\u{202e}", format!("{}/hooks/exports", server.ingress));
    let run = async |line: &str, expected: i32| {
        let url = if line.starts_with("send") { &hook } else { &server.api };
        let (code, output) = world.run(&line.split(' ').chain(["--url", url]).collect::<Vec<_>>()).await;
        assert!(
            code == expected && !output.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{line}: {code} {output:?}"
        );
        output
    };
    let repeated =
        run(&format!("send exports --task {id} --status succeeded --result [1] --repeat 3"), 0).await;
    assert_eq!((repeated.matches("applied").count(), repeated.matches("duplicate").count()), (1, 2));
    let curl = run(&format!("send exports --task {id} --status failed --curl"), 0).await;
    let sent =
        tokio::process::Command::new("sh").args(["-c", &curl]).env("no_proxy", "*").output().await.unwrap();
    assert!(String::from_utf8_lossy(&sent.stdout).contains("conflictId"));

    let listed: Value = serde_json::from_str(&run("conflicts list --json", 0).await).unwrap();
    assert_eq!(listed["items"][0]["taskId"], id);
    let conflict = listed["items"][0]["id"].as_str().unwrap();
    for (line, code, shows) in [
        ("status".to_owned(), 0, "1 open"),
        ("status --token wrong".into(), 1, "unauthorized"),
        ("conflicts list".into(), 0, "state_mismatch"),
        (format!("conflicts show {conflict}"), 0, "keep, accept, set"),
        ("conflicts resolve --all --action keep --dry-run".into(), 0, "1 would be resolved"),
        (
            format!(
                "conflicts resolve {conflict} --action set --state canceled --result 12345678901234567890123"
            ),
            0,
            "resolved",
        ),
        (format!("conflicts resolve {conflict} --action keep"), 1, "already_resolved"),
        (format!("tasks show exports {id}"), 0, "12345678901234567890123"),
        ("tasks list --state canceled".into(), 0, "shop"),
        ("tasks show exports none".into(), 1, "not_found"),
        (format!("tasks set exports {id} --state failed --etag old"), 1, "task_changed"),
        (format!("tasks set exports {id} --state failed --keep-result"), 0, "12345678901234567890123"),
        ("tasks list --state failed".into(), 0, "shop"),
        ("notifications list --state dead".into(), 0, "None"),
        ("notifications retry --all".into(), 0, "0 will be"),
    ] {
        let output = run(&line, code).await;
        assert!(output.contains(shows), "{line}: {output}");
    }
    let api = server.api.clone();
    server.stop().await;
    assert_eq!(world.run(&["status", "--url", &api]).await.0, 3);
}

#[tokio::test]
async fn verify_names_the_likely_cause() {
    let world = World::embedded().await;
    world.configure("secrets = ['68657821']\n[sources.billing]\nsecrets = ['billing-secret']");
    let body = r#"{"taskId":"T-1","status":"completed","owner":"acct_1"}"#;
    for (secret, age, captured, code, shows) in [
        ("68657821", 0, body.to_owned(), 0, "succeeded (from \"completed\")"),
        ("68657821", 900, body.into(), 1, "clock skew"),
        ("68657821", 0, format!("{body}\n"), 1, "a newline was added"),
        ("68657821", 0, body.replace(',', ", ").replace(':', ": "), 1, "was re-serialised"),
        ("billing-secret", 0, body.into(), 1, "another source, `billing`"),
        ("hex!", 0, body.into(), 1, "signature.key_form = \"hex\""),
    ] {
        std::fs::write(world.dir.path().join("body"), captured).unwrap();
        let header = format!("X-Signature: {}", sign(secret, now() - age, body.as_bytes()));
        let found = world.run(&["verify", "exports", "--body", "body", "-H", &header]).await;
        assert!(found.0 == code && found.1.contains(shows) && !found.1.contains(secret), "{found:?}");
    }
}

#[tokio::test]
async fn support_explains_replays_and_erases_an_order_from_a_terminal() {
    let world = World::embedded().await;
    let server = world.start("").await;
    let run = async |line: &str, expected: i32, shows: &str| {
        let (code, output) =
            world.run(&line.split(' ').chain(["--url", &server.api]).collect::<Vec<_>>()).await;
        assert!(
            code == expected && output.contains(shows) && !output.contains('\u{1b}'),
            "{line}: {code} {output}"
        );
        output
    };
    let first_id = async |line| {
        serde_json::from_str::<Value>(&run(line, 0, "").await).unwrap()["items"][0]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    server.register("T-1", json!({ "reference": "order-7" })).await;
    server.hook("\u{1b}[2J").await;
    run("clients pause shop", 0, "paused").await;
    server.hook(with(event("E-1", "T-1", "succeeded"), json!({ "result": "the result" }))).await;
    run("status", 0, "shop by ops").await;
    run("clients resume shop --token viewer-token", 1, "forbidden").await;
    run("clients resume shop --json", 0, r#""paused":false"#).await;
    server.drained().await;

    run("tasks list --reference order-7", 0, "T-1").await;
    run("tasks list --reference order-8", 0, "None").await;
    run("tasks timeline exports T-1", 0, "task.settled delivered").await;
    run(
        &format!("callbacks show {}", first_id("callbacks list --json --since 1h --newest-first").await),
        0,
        "the result",
    )
    .await;
    run(&format!("callbacks show {}", first_id("callbacks list --json").await), 0, "unreadable").await;
    run("callbacks rerun --source exports --outcome unreadable --dry-run", 0, "1 would be run again").await;
    let id = first_id("notifications list --state delivered --client shop --json").await;
    run(&format!("notifications show {id}"), 0, "the result").await;
    run("notifications replay --client shop", 2, "since").await;
    for _ in 0..2 {
        run("notifications replay --client shop --since 1h --new-ids --replay-id again", 0, "replayed").await;
        assert_eq!(world.told(&server).await.len(), 2);
    }

    run("tasks erase exports T-1", 2, "--yes").await;
    run("tasks erase exports T-1 --yes", 0, "erased").await;
    run("tasks list --reference order-7", 0, "None").await;
}

#[tokio::test]
async fn accepting_all_corrects_a_task_once_over_many_pages() {
    let world = World::embedded().await;
    let server = world.start(ADOPT).await;
    for n in 0..210 {
        server.dispute(&format!("T-{n}"), json!(1), json!(2)).await;
    }
    server.hook(event("E-3", "T-0", "failed")).await;
    let (code, output) =
        world.run(&["conflicts", "resolve", "--all", "--action", "accept", "--url", &server.api]).await;
    assert!(code == 1 && output.contains("210 resolved") && output.contains("1 left"), "{output}");
    assert_eq!(server.task("T-0").await["revision"], 2);
}
