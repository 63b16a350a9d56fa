//! The tutorial, run from top to bottom as it is written.

use std::process::Stdio;

use tokio::process::Command;

use crate::support::*;

const PAGE: &str = include_str!("../../docs/tutorial.md");

/// Each code block, with its language, and the text in front of it.
fn blocks(page: &str) -> Vec<(&str, &str, &str)> {
    let parts: Vec<_> = page.split("```").collect();
    let block = |pair: &[&'_ str]| pair[1].split_once('\n').is_some();
    let pairs = parts.chunks_exact(2).filter(|pair| block(pair));
    pairs
        .map(|pair| (pair[0], pair[1].split_once('\n').unwrap().0, pair[1].split_once('\n').unwrap().1))
        .collect()
}

/// Spacing doesn't count, and `…` stands for any text.
fn fits(expected: &str, output: &str) -> bool {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let (expected, output) = (words(expected), words(output));
    glob::Pattern::new(&glob::Pattern::escape(&expected).replace('…', "*")).unwrap().matches(&output)
}

#[tokio::test]
async fn each_command_gives_the_output_that_the_page_shows() {
    let folder = tempfile::tempdir().unwrap();
    let mut page = PAGE.to_owned();
    for port in ["8080", "8081", "9000"] {
        page = page.replace(port, &servers::free_port().to_string());
    }
    let programs =
        [BINARY, PYTHON].map(|program| std::path::Path::new(program).parent().unwrap().display().to_string());
    let shell = |line: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(&folder).kill_on_drop(true);
        command.env("PATH", format!("{}:{}", programs.join(":"), std::env::var("PATH").unwrap()));
        command
    };
    let (mut running, mut checked) = (Vec::new(), 0);
    for (before, language, text) in blocks(&page) {
        if let Some((_, name)) =
            before.trim_end().strip_suffix("`:").and_then(|rest| rest.rsplit_once("Save this as `"))
        {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        for step in text.split("$ ").skip(1).filter(|_| language == "console") {
            let (line, expected) = step.split_once('\n').unwrap();
            if let Some(line) = line.strip_suffix(" &") {
                running.push(
                    shell(&format!("exec {line}"))
                        .stdout(Stdio::null())
                        .stderr(Stdio::null())
                        .spawn()
                        .unwrap(),
                );
                continue;
            }
            // A command that only reads is repeated, as a reader would repeat it while work goes on behind.
            let only_reads = line.ends_with(" list") || line.ends_with(" status");
            let run = async || {
                let output = shell(line).output().await.unwrap();
                let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
                let is_right = output.status.success() && fits(expected, &printed);
                assert!(is_right || only_reads, "{line} printed:\n{printed}");
                is_right.then_some(())
            };
            eventually(&format!("{line} prints {expected}"), run).await;
            checked += 1;
        }
    }
    assert!(checked >= 12, "only {checked} commands were found");
}

#[test]
fn the_chinese_pages_have_the_same_code() {
    let code =
        |page| blocks(page).into_iter().map(|(_, language, text)| (language, text)).collect::<Vec<_>>();
    assert_eq!(code(PAGE), code(include_str!("../../docs/tutorial.zh.md")));
    assert_eq!(code(include_str!("../../README.md")), code(include_str!("../../README.zh.md")));
}

#[tokio::test]
async fn the_readmes_config_is_valid() {
    let (_, _, config) =
        blocks(include_str!("../../README.md")).into_iter().find(|block| block.1 == "toml").unwrap();
    let world = World::embedded().await;
    std::fs::write(world.config(), config).unwrap();
    let secrets =
        ["SHOP_TOKEN", "STRIPE_WEBHOOK_SECRET", "STRIPE_AUTHORIZATION", "OPS_TOKEN"].map(|name| (name, name));
    let output = world.command(&["check"]).envs(secrets).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
