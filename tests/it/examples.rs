//! The examples, the quick start and the nginx config, run as they are shipped.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::*;

#[tokio::test]
async fn an_application_embeds_the_routers_and_workers() {
    let world = World::embedded().await;
    world.configure("");
    let mut command =
        std::process::Command::new(std::path::Path::new(BINARY).with_file_name("examples/embed"));
    command.current_dir(&world.dir);
    let mut host = world.spawn(command);
    host.ready().await;
    host.settle("T-1").await;
    assert_eq!(send(host.http.get(&host.ingress)).await.text, "my shop");
    assert_eq!(world.told(&host).await, ["task.settled T-1 succeeded 1"]);
    host.signal("INT");
    assert_eq!(host.exit_code().await, Some(0));
}

#[tokio::test]
async fn the_readmes_quick_start_does_what_it_says() {
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let steps = readme.split_once("## Quick start").unwrap().1.split("```").nth(3).unwrap();
    // The second round has a client that pulls.
    for (world, receives) in
        [(World::embedded().await, None), (World::redis().await, Some("[clients.shop.pull]\n"))]
    {
        world.run(&["init"]).await;
        let mut config =
            std::fs::read_to_string(world.config()).unwrap().replace("path = \"data\"", &world.store);
        for port in [":8080", ":8081", ":3000"] {
            config = config.replace(port, &format!(":{}", servers::free_port()));
        }
        if let Some(table) = receives {
            config.replace_range(
                config.find("[clients.shop.notify]").unwrap()..config.find("# timeout").unwrap(),
                table,
            );
        }
        std::fs::write(world.config(), config).unwrap();
        let server = world.spawn(world.command(&["serve", "--init"]));
        server.ready().await;

        let (mut background, mut said) = (None, String::new());
        for line in steps.lines().filter_map(|line| line.strip_prefix("settlehook ")) {
            let args: Vec<_> = line.split(['&', '#']).next().unwrap().split_whitespace().collect();
            if line.contains('&') {
                background = Command::from(world.command(&args))
                    .stdout(Stdio::piped())
                    .kill_on_drop(true)
                    .spawn()
                    .ok();
            } else {
                let (code, output) = world.run(&args).await;
                assert_eq!(code, 0, "{output}");
                said += &output;
            }
        }
        assert_eq!((said.matches("applied").count(), said.matches("duplicate").count()), (1, 2));
        let mut lines = BufReader::new(background.as_mut().unwrap().stdout.take().unwrap()).lines();
        assert!(lines.next_line().await.unwrap().unwrap().starts_with("Listening"));
        let told: Value = serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap();
        assert_eq!([&told["type"], &told["data"]["taskId"]], ["task.settled", "T-1"]);
        server.logged("delivered").await;
    }
}

#[tokio::test]
async fn nginx_exposes_the_hooks_and_nothing_else() {
    let world = World::embedded().await;
    let (server, dir) = (world.start("").await, world.dir.path().display());
    let nginx = Nginx::start(&world, &[&server]).await;
    for (path, expected) in
        [("hooks/exports", "200"), ("readyz", "404"), ("admin/summary", "404"), ("hooks/../v1/tasks", "404")]
    {
        let url = format!("{}/{path}", nginx.hooks);
        let mut command =
            world.command(&["send", "exports", "--task", "T-1", "--status", "failed", "--url", &url]);
        command.env("SSL_CERT_FILE", format!("{dir}/certificate.pem"));
        let output = Command::from(command).output().await.unwrap();
        assert!(output.stdout.starts_with(expected.as_bytes()), "{path}: {output:?}");
    }
}
