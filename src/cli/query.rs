//! `query`: makes one real query, and shows the answer and how it would be read. It stores nothing.

use super::failure::{CliResult, Failure};
use super::output::{facts, json, plain, say};
use crate::config::ConfigOrigin;
use crate::domain::{Named, Observation, Payload, Time, WithBlobs};
use crate::json::{Document, Json, Redaction};
use crate::outbound::{Call, HttpClient, Reply, Transport};
use crate::provider::{CallContext, Caller, Query, Source, Values};
use crate::store::system_time;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  settlehook query payments pi_3Nk2")]
pub struct Args {
    source: String,
    /// The provider's id of the task
    task_id: String,
    /// The task's kind, where the source has several and the id doesn't tell
    #[arg(long)]
    kind: Option<String>,
    /// The value of {owner}
    #[arg(long)]
    owner: Option<String>,
    /// The value of {requestId}
    #[arg(long = "request", value_name = "ID")]
    request_id: Option<String>,
    /// The object that {metadata.KEY} is taken from
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Json::parse(text))]
    metadata: Option<Json>,
}

struct Direct(HttpClient);

impl CallContext for Direct {
    fn transport(&self) -> &dyn Transport {
        &self.0
    }

    fn time(&self) -> Time {
        system_time()
    }

    fn nonce(&self) -> [u8; 16] {
        rand::random()
    }
}

pub async fn run(origin: &ConfigOrigin, args: Args) -> CliResult {
    let config = origin.load()?;
    let source = config.sources.get(args.source.as_str());
    let source =
        source.ok_or_else(|| Failure::Usage(format!("the config has no source `{}`", args.source)))?;
    let kind = source.policy.kind_of(args.kind.as_deref(), Some(&args.task_id));
    let kind = kind.map_err(|refusal| Failure::Usage(refusal.to_string().replace("`kind`", "--kind")))?;
    let query = source.mapping(kind.as_deref()).query.as_ref();
    let query = query
        .ok_or_else(|| Failure::Usage("the source has no `query` table for this kind of task".into()))?;
    let values = Values {
        task_id: Some(&args.task_id),
        request_id: args.request_id.as_deref(),
        owner: args.owner.as_deref(),
        metadata: args.metadata.as_ref(),
        window: None,
    };

    let (direct, caller) = (Direct(HttpClient::default()), Caller::default());
    direct.0.use_proxy(&config.proxy);
    let ask = async |call: Call| {
        // The URL's query is left out, because it may hold a credential.
        say(plain(&format!(
            "{} {}{}",
            call.method,
            call.url.authority().map_or("", |host| host.as_str()),
            call.url.path()
        )));
        let reply = caller.call(&direct, &query.endpoint, call).await;
        show_reply(source, query, &reply);
        let body = reply.success().ok_or_else(|| reply.describe());
        (body.and_then(|body| source.read_answer(kind.as_deref(), body, system_time())), reply)
    };
    let (mut read, reply) = ask(query.endpoint.call(values).map_err(Failure::Usage)?).await;
    if let Some(url) = query.failure_url_after(&reply) {
        let (failure, _) = ask(query.endpoint.get(url, values).map_err(Failure::Usage)?).await;
        read = Query::failure_or(failure, read);
    }
    match read {
        Ok(observation) => {
            show_reading(kind, observation);
            Ok(())
        }
        Err(why) if reply.is_outage() => {
            Err(Failure::Unavailable(format!("this says nothing about the task: {why}")))
        }
        Err(why) => Err(Failure::Refused(format!("this says nothing about the task: {why}"))),
    }
}

fn show_reply(source: &Source, query: &Query, reply: &Reply) {
    let (Some(status), Some(body)) = (reply.status, &reply.body) else { return };
    let redacted = Document::parse(body).ok().and_then(|document| source.redaction.apply(document.root()));
    let body = redacted.as_ref().map_or(&body[..], |text| text.as_bytes());
    let credentials = Redaction {
        tokens: query.endpoint.credentials().map(String::from).collect(),
        ..Redaction::default()
    };
    say(format!(
        "{status} {}",
        json(&String::from_utf8_lossy(&credentials.mask_tokens(body).unwrap_or(body.into())))
    ));
}

fn show_reading(kind: Option<String>, WithBlobs { value, blobs }: WithBlobs<Observation>) {
    let text = |payload: Option<Payload>| {
        let blob = blobs.iter().find(|blob| Some(blob.whole()) == payload);
        blob.map(|blob| String::from_utf8_lossy(&blob.bytes).into_owned()).unwrap_or_default()
    };
    say("");
    facts([
        ("kind", kind.unwrap_or_default()),
        ("status word", value.provider_status.as_deref().unwrap_or_default().into()),
        ("state", value.state.name().into()),
        ("result", text(value.result)),
        ("error", text(value.error)),
    ]);
}
