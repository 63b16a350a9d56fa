//! `listen`: takes a client's notifications, and prints each or posts it to a local URL as a push would.

mod endpoint;

use std::time::Duration;

use hyper::{HeaderMap, Method};
use serde_json::json;

use super::admin::{Api, Fields};
use super::client::AsClient;
use super::failure::{CliResult, Failure};
use super::init::random_secret;
use super::output::{self, note, plain, say};
use crate::config::ConfigOrigin;
use crate::domain::TraceContext;
use crate::domain::notification::DeliveryResult;
use crate::json::Json;
use crate::outbound::{HttpClient, Transport};
use crate::provider::signature::{Encoding, KeyForm, SigningKey};
use crate::provider::{NotifyEndpoint, Outgoing, UrlTemplate};
use crate::store::system_time;

/// This is long enough to stop at a breakpoint for a moment. The lease outlasts it.
const TIMEOUT: Duration = Duration::from_secs(30);
const LEASE: &str = "35s";
const PAUSE_WHILE_AWAY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  settlehook listen
  settlehook listen --client shop --to http://localhost:3000/webhooks

What it takes counts as delivered. Without --to it prints each body: it pulls them, or for a client
with `notify` it listens at that URL, in your application's place.")]
pub struct Args {
    /// Pull the notifications, and post each here
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// The whsec_ secret to sign with; by default a new one, which is printed
    #[arg(long, env = "SETTLEHOOK_LISTEN_SECRET", hide_env_values = true)]
    secret: Option<String>,
    #[command(flatten)]
    client: AsClient,
}

struct Listener {
    api: Api,
    http: HttpClient,
    to: Option<NotifyEndpoint>,
}

pub async fn run(origin: &ConfigOrigin, args: Args) -> CliResult {
    tokio::select! {
        failure = listen(origin, args) => failure,
        _ = tokio::signal::ctrl_c() => Ok(()),
    }
}

async fn listen(origin: &ConfigOrigin, Args { to, secret, client }: Args) -> CliResult {
    let name = client.name(origin)?;
    if let Some(name) = name.as_ref().filter(|_| to.is_none() && origin.exists())
        && let Some(notify) = origin.client_notify(name)?
    {
        return endpoint::run(notify).await;
    }
    let api = client.open(origin)?;
    let listener =
        Listener { api, http: HttpClient::default(), to: to.map(|url| target(&url, secret)).transpose()? };
    // The first call does not wait, so that a wrong address, token or config shows at once.
    let first = listener.receive("0s").await?;
    say(format!(
        "Listening for the notifications of {}. Press Ctrl-C to stop.",
        plain(name.as_deref().unwrap_or("this client"))
    ));
    listener.forward_all(first).await
}

fn target(url: &str, secret: Option<String>) -> CliResult<NotifyEndpoint> {
    let url = UrlTemplate::parse_fixed(url).map_err(|why| Failure::Usage(format!("--to {why}")))?;
    let secret = secret.unwrap_or_else(|| {
        let secret = format!("whsec_{}", random_secret(Encoding::Base64));
        say(format!("Signing with {secret}"));
        secret
    });
    let key = SigningKey::new(secret.trim(), KeyForm::Base64)
        .map_err(|why| Failure::Usage(format!("--secret {why}")))?;
    Ok(NotifyEndpoint { url, keys: vec![key], headers: HeaderMap::new(), timeout: TIMEOUT })
}

impl Listener {
    /// It takes one notification at a time, so that a slow handler never lets another one's lease run out.
    async fn receive(&self, wait: &str) -> CliResult<Vec<Fields>> {
        Ok(self.post("receive", json!({ "max": 1, "wait": wait, "lease": LEASE })).await?.list("/items"))
    }

    async fn forward_all(&self, mut items: Vec<Fields>) -> CliResult {
        let mut is_away = false;
        loop {
            let round = async {
                for item in std::mem::take(&mut items) {
                    self.forward(&item).await?;
                }
                self.receive("30s").await
            };
            match round.await {
                Ok(received) => {
                    items = received;
                    is_away = false;
                }
                Err(Failure::Unavailable(why)) => {
                    if !std::mem::replace(&mut is_away, true) {
                        note(format!("Trying again: {}", plain(&why)));
                    }
                    tokio::time::sleep(PAUSE_WHILE_AWAY).await;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    async fn forward(&self, item: &Fields) -> CliResult {
        let (id, body, receipts) = (item.text("/id"), item.json("/body"), [item.text("/receipt")]);
        let Some(to) = &self.to else {
            say(output::json(body.text()));
            return self.post("ack", json!({ "receipts": receipts })).await.map(drop);
        };
        let replay = item.text("/replay").parse().unwrap_or_default();
        let trace =
            TraceContext::parse(&item.text("/traceparent"), Some(&item.text("/tracestate"))).map(Box::new);
        let reply = self
            .http
            .send(
                to.call(Outgoing { id: id.clone(), replay, body: body.text().into(), trace }, system_time()),
            )
            .await;
        let answer = reply.status.map_or_else(
            || format!("no answer ({})", reply.cause.unwrap_or(reply.end.to_string())),
            |status| status.to_string(),
        );
        match DeliveryResult::of(reply.status) {
            DeliveryResult::Delivered => self.post("ack", json!({ "receipts": receipts })).await?,
            result => {
                let reason = format!("{answer} {}", reply.excerpt.unwrap_or_default());
                self.post("nack", json!({ "receipts": receipts, "dead": result == DeliveryResult::Refused, "reason": reason.trim_end() })).await?
            }
        };
        let subject = ["taskId", "requestId", "eventId"]
            .map(|name| item.text(&format!("/body/data/{name}")))
            .into_iter()
            .find(|id| !id.is_empty());
        say(plain(&format!("{} {} {id} -> {answer}", item.text("/body/type"), subject.unwrap_or_default())));
        Ok(())
    }

    async fn post(&self, action: &str, body: serde_json::Value) -> CliResult<Fields> {
        self.api.call(Method::POST, &format!("/v1/notifications/{action}"), Some(Json::of(&body))).await
    }
}
