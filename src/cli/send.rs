//! `send`: a callback, signed as a configured source would sign it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;

use super::failure::{CliResult, Failure};
use super::input::{local_url, read_input};
use super::output::{json, plain, say};
use crate::config::{Config, ConfigOrigin};
use crate::json::Json;
use crate::outbound::{Call, HttpClient, Transport};
use crate::provider::signature::{Encoding, PrivateKey};
use crate::provider::{Draft, Imitation, Source};
use crate::store::system_time;

const EXAMPLES: &str = "\
Examples:
  settlehook send exports --task T-1 --status succeeded --result '{\"rows\": 10}' --repeat 3
  settlehook send stripe --file event.json
  settlehook send exports --task T-1 --status failed --curl
  settlehook send wechatpay --task order-1 --status succeeded --key test-key.pem";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The source's name in the config
    source: String,
    /// Send this file's bytes, or stdin's for -. An event that the provider would wrap or encrypt is given plain
    #[arg(long, short, conflicts_with_all = ["task", "status", "kind", "result", "error", "owner", "request_id"])]
    file: Option<PathBuf>,
    /// Make up a body about this task
    #[arg(long, required_unless_present = "file", requires = "status", value_name = "ID")]
    task: Option<String>,
    /// A state's name, or one of the source's words
    #[arg(long)]
    status: Option<String>,
    /// The task's kind, where the source has several and the id doesn't tell
    #[arg(long)]
    kind: Option<String>,
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Json::parse(text))]
    result: Option<Json>,
    #[arg(long, value_name = "JSON", value_parser = |text: &str| Json::parse(text))]
    error: Option<Json>,
    #[arg(long)]
    owner: Option<String>,
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// Random by default. Like the flags above, it is left out where the source's callbacks have no place for it
    #[arg(long, value_name = "ID")]
    event_id: Option<String>,
    /// Send the same event this many times
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// The hook's URL; by default the config's ingress on this machine
    #[arg(long)]
    url: Option<String>,
    /// Where the provider signs with a private key: a PEM key of your own, whose public half is in `public_keys`
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Print a curl command in place of sending
    #[arg(long)]
    curl: bool,
}

pub fn source<'a>(config: &'a Config, name: &str) -> CliResult<&'a Source> {
    let known = || config.sources.keys().map(|name| &**name).collect::<Vec<_>>().join(", ");
    let found = config.sources.get(name).map(AsRef::as_ref);
    let found = found
        .ok_or_else(|| Failure::Usage(format!("the config has no source `{name}`; it has: {}", known())))?;
    if found.takes_callbacks() {
        Ok(found)
    } else {
        Err(Failure::Usage(format!("`{name}` takes no callbacks; try `settlehook query`")))
    }
}

pub async fn run(origin: &ConfigOrigin, args: Args) -> CliResult {
    let config = origin.load()?;
    let source = source(&config, &args.source)?;
    let event_id = args.event_id.unwrap_or_else(|| format!("evt_{:012x}", rand::random::<u64>() >> 16));
    let key = args.key.as_deref().map(private_key).transpose()?;
    let imitation = || Imitation { private_key: key.as_ref(), ..imitation(source, &event_id) };
    let body = match (&args.file, args.task, args.status) {
        (None, Some(task_id), Some(status)) => {
            let Args { kind, result, error, owner, request_id, .. } = args;
            let draft =
                Draft { task_id, status, event_id: event_id.clone(), kind, result, error, owner, request_id };
            imitation().encode(&source.compose(&draft).map_err(Failure::Usage)?)
        }
        (file, ..) => read_input(file.as_deref().unwrap_or(Path::new("-")))?.into(),
    };
    let url =
        args.url.unwrap_or_else(|| format!("{}/hooks/{}", local_url(config.server.ingress), source.name));
    if args.curl {
        say(curl(&signed_call(&imitation(), &url, body)?));
        return Ok(());
    }
    let http = HttpClient::default();
    let mut refused = None;
    for _ in 0..args.repeat {
        let reply = http.send(signed_call(&imitation(), &url, body.clone())?).await;
        let (Some(status), Some(answer)) = (reply.status, &reply.body) else {
            let why = reply.cause.unwrap_or_else(|| reply.end.to_string());
            return Err(Failure::Unavailable(format!(
                "no answer from {url} ({why}); is `settlehook serve` running?"
            )));
        };
        say(format!("{status} {}", json(&String::from_utf8_lossy(answer))));
        refused = refused.or(Some(status).filter(|status| *status != 200));
    }
    match refused {
        None => Ok(()),
        Some(503) => Err(Failure::Unavailable("the callback was answered 503".into())),
        Some(status) => Err(Failure::Refused(format!("the callback was answered {status}"))),
    }
}

fn private_key(file: &Path) -> CliResult<PrivateKey> {
    let unreadable = || {
        Failure::Usage(
            "--key has to be an RSA, P-256 or Ed25519 private key in PEM, as `openssl genpkey` writes".into(),
        )
    };
    PrivateKey::parse(&String::from_utf8_lossy(&read_input(file)?)).ok_or_else(unreadable)
}

pub fn imitation<'a>(source: &'a Source, event_id: &'a str) -> Imitation<'a> {
    Imitation { source, private_key: None, event_id, now: system_time(), random: rand::random() }
}

pub fn signed_call(imitation: &Imitation, url: &str, body: Bytes) -> CliResult<Call> {
    let request = imitation.request(body).map_err(Failure::Usage)?;
    let joint = match (request.query.is_empty(), url.contains('?')) {
        (true, _) => "",
        (false, true) => "&",
        (false, false) => "?",
    };
    Ok(Call {
        method: request.method,
        url: [url, joint, &request.query]
            .concat()
            .parse()
            .map_err(|_| Failure::Usage("--url is not a URL".into()))?,
        headers: request.headers,
        body: request.body,
        timeout: Duration::from_secs(30),
        max_body: 1 << 20,
        fresh: false,
    })
}

fn curl(call: &Call) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let mut line = format!("curl -sS {}", quote(&call.url.to_string()));
    if call.method != hyper::Method::POST {
        line += &format!(" -X {}", call.method);
    }
    for (name, value) in &call.headers {
        line += &format!(" -H {}", quote(&format!("{name}: {}", String::from_utf8_lossy(value.as_bytes()))));
    }
    match std::str::from_utf8(&call.body).ok().filter(|text| plain(text) == *text) {
        Some(text) => format!("{line} --data-raw {}", quote(text)),
        // Line breaks and other such bytes are signed, and would not survive a terminal.
        None => {
            let body = Encoding::Base64.encode(&call.body);
            format!("echo {body} | base64 -d | {line} --data-binary @-")
        }
    }
}
