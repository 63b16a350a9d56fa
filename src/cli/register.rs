//! `register`: registers a task, as an application would.

use hyper::Method;

use std::collections::BTreeMap;

use super::admin::segment;
use super::client::AsClient;
use super::failure::CliResult;
use super::output::{plain, say};
use crate::config::ConfigOrigin;
use crate::json::Json;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  settlehook register exports T-1 --reference order-17")]
pub struct Args {
    source: String,
    /// The provider's id of the task
    task_id: String,
    /// Your own id, such as an order number
    #[arg(long)]
    reference: Option<String>,
    /// The task's kind, where the source has several and the id doesn't tell
    #[arg(long)]
    kind: Option<String>,
    #[arg(long)]
    owner: Option<String>,
    /// What a success has to show, such as '{"/amount": 1900}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Json::parse(text))]
    expect: Option<Json>,
    #[command(flatten)]
    client: AsClient,
}

pub async fn run(
    origin: &ConfigOrigin,
    Args { source, task_id, reference, kind, owner, expect, client }: Args,
) -> CliResult {
    let path = format!("/v1/tasks/{}/{}", segment(&source), segment(&task_id));
    let texts = [("reference", reference), ("kind", kind), ("owner", owner)]
        .map(|(name, text)| (name, Json::of(&text)));
    let body = Json::of(
        &texts.into_iter().chain(expect.map(|expect| ("expect", expect))).collect::<BTreeMap<_, _>>(),
    );
    let task = client.open(origin)?.call(Method::PUT, &path, Some(body)).await?;
    say(plain(&format!(
        "{task_id} is registered for {}, and is {}.",
        task.text("/client"),
        task.text("/state")
    )));
    Ok(())
}
