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
