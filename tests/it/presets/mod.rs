//! Each preset against payloads in its provider's shapes, signed by code that shares nothing with the product's.

mod details;
mod keys;
mod money;
mod more_stories;
mod schemes;
pub mod signers;
mod stories;

use futures_util::{StreamExt, stream};

use self::signers::{KEY, Sender, Wire, credentials, key_file, key_type};
use self::stories::{Story, stories};
use crate::support::*;

const AT_ONCE: usize = 6;
/// These presets have no tasks until the user says where they lie.
const WITHOUT_TASKS: [&str; 3] = ["feishu", "dingtalk", "google-pubsub"];
/// `providers/polled.rs` tests these.
const POLLED: [&str; 4] = ["ark", "dashscope", "kling", "minimax"];
const CONFIRMING: [&str; 3] = ["paypal", "assemblyai", "runpod"];

async fn deliver(server: &Address, preset: &str, id: &str, event: impl ToString) -> Reply {
    Sender { id, ..Sender::of(preset) }.wire(&event.to_string()).post(server).await
}

fn config(preset: &str) -> String {
    let own_tasks = "fields = { task_id = '/event/id', status = '/event/state' }\nstatuses = { running = 'busy', succeeded = 'done' }\n";
    [credentials(preset).as_str(), ADOPT, if WITHOUT_TASKS.contains(&preset) { own_tasks } else { "" }]
        .concat()
}

fn task_path(id: &str) -> String {
    percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// `700` in a story stands for the number of its task.
fn numbered(text: &str, n: usize) -> String {
    text.replace("700", &format!("7{n:02}"))
}

/// Changes one character of what the proof covers, or of the proof where that covers nothing.
fn tampered(preset: &str, mut wire: Wire) -> Wire {
    let alter_middle = |text: &mut String| {
        let middle = text.len() / 2;
        text.replace_range(middle..=middle, if &text[middle..=middle] == "A" { "B" } else { "A" });
    };
    match preset {
        "wechatpay" | "feishu" | "dingtalk" => alter_middle(&mut wire.body),
        "google-pubsub" | "assemblyai" => alter_middle(&mut wire.headers[0].1),
        "runpod" => alter_middle(&mut wire.query),
        "mailgun" => wire.body = wire.body.replace("token-", "token+"),
        _ => wire.body = wire.body.replace("700", "701"),
    }
    wire
}

#[tokio::test]
async fn every_preset_refuses_tampered_wrongly_keyed_stale_and_foreign_requests() {
    let mut events: Vec<_> =
        stories().into_iter().map(|story| (story.preset, story.events[0].clone())).collect();
    events.push(("slack", r#"{"event_id":"Ev700","event":{"type":"app_mention"}}"#.into()));
    events.sort_by_key(|(preset, _)| *preset);
    events.dedup_by_key(|(preset, _)| *preset);
    let (_, listed) = World::embedded().await.run(&["presets"]).await;
    let named = listed.lines().skip(1).filter_map(|line| line.split(' ').next());
    let mut named: Vec<_> =
        named.filter(|name| !["generic", "custom", ""].contains(name) && !POLLED.contains(name)).collect();
    named.sort_unstable();
    assert_eq!(named, events.iter().map(|(preset, _)| *preset).collect::<Vec<_>>());

    let check = async |(preset, event): (&str, String)| {
        let world = World::embedded().await;
        let server = world.start(&(config(preset) + "forward = ['*']")).await;
        let sender = Sender::of(preset);
        let gist = async |wire: Wire| wire.post(&server).await.gist();
        assert_eq!(gist(tampered(preset, sender.wire(&event))).await, "401 bad_signature", "{preset}");
        assert_eq!(
            gist(Sender { key: "wrong", ..sender }.wire(&event)).await,
            "401 bad_signature",
            "{preset}"
        );
        assert_eq!(
            gist(Wire { body: event.clone(), ..Wire::default() }).await,
            "401 bad_signature",
            "{preset}"
        );
        let untimed = "github shopify cloudconvert twilio alipay wise adyen square whatsapp razorpay mollie gocardless transloadit assemblyai runpod";
        if !untimed.split(' ').any(|name| name == preset) {
            assert_eq!(
                gist(Sender { at: now() - 500_000, ..sender }.wire(&event)).await,
                "401 stale_timestamp",
                "{preset}"
            );
        }
        let foreign = Sender { account: "arn:aws:sns:eu-west-1:999:theirs", ..sender }.wire(&event);
        match preset {
            "wechatpay" | "alipay" | "dingtalk" | "fal" | "aws-sns" | "google-pubsub" | "wise" => {
                assert_eq!(gist(foreign).await, "403 wrong_account", "{preset}")
            }
            "paypal" => assert_eq!(gist(foreign).await, "401 bad_signature"),
            _ => {}
        }
        assert_eq!(server.admin("callbacks").await.items().len(), 0, "{preset}");

        // What is unsigned or random differs between these two.
        for _ in 0..2 {
            assert_eq!(Sender::of(preset).wire(&event).post(&server).await.status, 200, "{preset}");
        }
        assert_eq!(server.admin("callbacks").await.items().len(), 1, "{preset}");
        server.drained().await;
        server.stop().await;
        assert!(!world.stores(KEY).await && !world.stores("hush").await, "{preset} stored a credential");
    };
    stream::iter(events).for_each_concurrent(AT_ONCE, check).await;
}

#[tokio::test]
async fn every_life_cycle_ends_right_in_any_order() {
    let check = async |Story { preset, task, events, ends, .. }| {
        let (world, mut random) = (World::embedded().await, fastrand::Rng::with_seed(7));
        let server = world.start(&config(preset)).await;
        for n in 0..4 {
            let mut order: Vec<_> = events.iter().enumerate().chain(events.iter().enumerate()).collect();
            random.shuffle(&mut order);
            for (position, body) in order {
                let reply = deliver(&server, preset, &format!("m{n}-{position}"), numbered(body, n)).await;
                assert_eq!(reply.status, 200, "{preset}: {body}: {}", reply.text);
            }
            assert_eq!(server.task(&task_path(&numbered(task, n))).await["state"], ends, "{preset} {task}");
        }
        assert_eq!(server.admin("conflicts").await["items"], json!([]), "{preset} {task}");
        assert_eq!(
            world.told(&server).await.iter().filter(|line| line.starts_with("task.settled")).count(),
            4
        );
        let told = format!("{:?}", world.app.all());
        assert!(!told.contains("hush") && !told.contains(KEY), "{preset} passed a credential on");

        let (hook, task) = (format!("{}/hooks/exports", server.ingress), numbered(task, 9));
        let key = key_type(preset).map(|name| key_file(&format!("{name}-right.pem")));
        let mut args = vec!["send", "exports", "--url", &hook, "--task", &task, "--status", ends];
        args.extend(key.iter().flat_map(|key| ["--key", key]));
        let (code, output) = world.run(&args).await;
        assert!(
            code == 0 && server.task(&task_path(&task)).await["state"] == ends,
            "{preset} {task}: {output}"
        );
    };
    stream::iter(stories()).for_each_concurrent(AT_ONCE, check).await;
}

#[tokio::test]
async fn a_poll_and_a_callback_of_the_same_task_agree() {
    let check = async |Story { preset, task, events, ends, poll }| {
        let Some((kind, path, answer)) = poll else { return };
        let world = World::embedded().await;
        world.provider.page(path, answer);
        let server = world
            .start(
                &(config(preset)
                    + "query = { base_url = 'PROVIDER', account = 'acme/app', interval = '10ms' }"),
            )
            .await;
        assert_eq!(server.register(&task_path(task), json!({ "kind": kind })).await.status, 201, "{preset}");
        assert_eq!(
            server.task(&format!("{}?wait=60s", task_path(task))).await["state"],
            ends,
            "{preset} {path}"
        );
        deliver(&server, preset, "m1", events.last().unwrap()).await;
        let expected = if CONFIRMING.contains(&preset) { "queried" } else { "already_settled" };
        assert_eq!(column(server.admin("callbacks").await.items(), "outcome"), [expected], "{preset} {path}");
        assert_eq!(world.told(&server).await.len(), 1);
        let told = format!("{:?}", world.app.all());
        assert!(!told.contains("hush") && !told.contains(KEY), "{preset} passed a credential on");
    };
    stream::iter(stories()).for_each_concurrent(AT_ONCE, check).await;
}
