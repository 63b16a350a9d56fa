//! `verify`: what settlehook makes of a captured callback, or at which stage and why it is refused.

use std::path::PathBuf;
use std::time::Duration;

use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Method};

use super::diagnose::{Suspect, stage};
use super::failure::{CliResult, Failure};
use super::input::read_input;
use super::output::{facts, plain, say};
use super::send;
use crate::config::ConfigOrigin;
use crate::domain::{About, Blob, Callback, Reading, WithBlobs};
use crate::http::Problem;
use crate::outbound::{HttpClient, Transport};
use crate::provider::{Decoded, Event, RawRequest, ReceiveError, Source, fetch_keys};
use crate::store::system_time;

const EXAMPLES: &str = "\
Examples:
  settlehook verify exports --body body.json -H 'X-Signature: t=1700000000,v1=5257a8...'
  settlehook verify stripe --body body.json --headers headers.txt --ignore-time";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The source's name in the config
    source: String,
    /// A file with the exact bytes of the body, or - for stdin
    #[arg(long, short, value_name = "FILE", required_unless_present = "get")]
    body: Option<PathBuf>,
    /// The provider called by GET, so the query of --url is the callback
    #[arg(long, requires = "url", conflicts_with = "body")]
    get: bool,
    /// A header, as 'Name: value'; may be repeated
    #[arg(long, short = 'H')]
    header: Vec<String>,
    /// A file of headers, one a line
    #[arg(long, value_name = "FILE")]
    headers: Option<PathBuf>,
    /// The URL that the provider called, for a scheme that signs it or has its proof in the query
    #[arg(long)]
    url: Option<String>,
    /// Accept a timestamp of any age
    #[arg(long)]
    ignore_time: bool,
}

pub async fn run(origin: &ConfigOrigin, args: Args) -> CliResult {
    let config = origin.load()?;
    let source = send::source(&config, &args.source)?;
    let (called, query) = args.url.as_deref().map(|url| url.split_once('?').unwrap_or((url, ""))).unzip();
    let behind_name = called.and_then(|url| url.split_once(&format!("/hooks/{}", source.name)));
    let request = RawRequest {
        method: if args.get { Method::GET } else { Method::POST },
        path_suffix: behind_name
            .map(|(_, rest)| rest)
            .filter(|rest| rest.starts_with('/'))
            .unwrap_or_default()
            .into(),
        query: query.unwrap_or_default().into(),
        headers: headers(&args)?,
        body: args.body.as_deref().map(read_input).transpose()?.unwrap_or_default().into(),
    };

    let mut keys = None;
    if let Err(ReceiveError::NeedsKeys(url)) =
        source.verify_and_parse(&request, None, system_time(), Duration::MAX)
    {
        let unavailable = |why| {
            Failure::Unavailable(format!(
                "it failed at finding the key: {} gave none, since {why}",
                url.host().unwrap_or_default()
            ))
        };
        let http = HttpClient::default();
        http.use_proxy(&config.proxy);
        keys = Some(fetch_keys(&http, &url).await.map_err(unavailable)?);
    }
    let receive = |tolerance| source.verify_and_parse(&request, keys.as_deref(), system_time(), tolerance);
    let suspect =
        Suspect { config: &config, source, request: &request, fetched_keys: keys.as_deref(), called };
    let explain = |error: ReceiveError| {
        say(format!("It failed at {}.", stage(&error)));
        say(format!("Likely cause: {}", plain(&suspect.likely_cause(&error))));
        let Problem { status, code, detail, .. } = error.into();
        Failure::Refused(format!("{status} {code}: {detail}"))
    };
    let received = receive(Duration::MAX).map_err(explain)?;
    say("The signature is right.");
    let readable = show(source, received.decoded);
    if !args.ignore_time {
        receive(source.tolerance).map_err(explain)?;
    }
    readable
}

fn headers(args: &Args) -> CliResult<HeaderMap> {
    let parse = |line: &str| {
        let (name, value) = line.trim_start_matches(['\u{feff}', '>', '<', ' ']).split_once(':')?;
        Some((name.trim().parse::<HeaderName>().ok()?, HeaderValue::from_str(value.trim()).ok()?))
    };
    let listed = args.headers.as_deref().map(read_input).transpose()?.unwrap_or_default();
    // A capture may hold a request line too.
    let mut headers: HeaderMap = String::from_utf8_lossy(&listed).lines().filter_map(parse).collect();
    for line in &args.header {
        let (name, value) =
            parse(line).ok_or_else(|| Failure::Usage("a header must read 'Name: value'".into()))?;
        headers.append(name, value);
    }
    Ok(headers)
}

fn show(source: &Source, decoded: Decoded) -> CliResult {
    match decoded {
        Decoded::Event(event) => return show_event(source, event),
        Decoded::Handshake(_) => say("It is the provider's handshake, and would be answered."),
        Decoded::Subscription(_) => say("It asks to confirm a subscription, which would be done."),
        Decoded::Batch(batch) => {
            say(format!("It is a batch of {} items.", batch.items.len()));
            let mut readable = Ok(());
            for (number, item) in (1..).zip(batch.items) {
                say(format!("\nItem {number}"));
                readable = readable.and(show_event(source, item));
            }
            return readable;
        }
    }
    Ok(())
}

fn show_event(source: &Source, WithBlobs { value, blobs }: WithBlobs<Event>) -> CliResult {
    let (answer, unreadable) = match value {
        Event::Callback(callback) => return show_callback(source, &callback, &blobs),
        Event::Refused(callback) => ("422 unreadable", callback),
        Event::Queued(callback) => ("200 conflict", callback),
    };
    say("It failed at reading the event.");
    Err(Failure::Refused(format!("{answer}: {}", unreadable.parse_error)))
}

fn show_callback(source: &Source, callback: &Callback, blobs: &[Blob]) -> CliResult {
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    let is_forwarded =
        source.policy.has_event_recipient(callback.event_type.as_deref(), callback.owner.as_deref());
    facts([
        ("event", callback.event_id.to_string()),
        ("type", text(&callback.event_type)),
        ("owner", text(&callback.owner)),
        ("forwarded", if is_forwarded { "yes" } else { "no" }.into()),
    ]);
    let Some(report) = callback.report() else {
        say(match &callback.about {
            About::Hint(hint) => {
                plain(&format!("It is a hint, and would start a query about the task {}.", hint.task_id))
            }
            About::Unwanted(_) => "The source's `ignore` names it.".into(),
            _ => "It is about no task.".into(),
        });
        return Ok(());
    };
    let Reading { kind, request_id, observation } = &report.suggested;
    let observation =
        observation.as_ref().map_err(|why| Failure::Refused(format!("it would open a conflict: {why}")))?;
    let result = observation
        .result
        .and_then(|result| blobs.iter().find(|blob| blob.id() == result.blob)?.bytes.get(result.range()));
    facts([
        ("kind", text(kind)),
        ("task", report.task_id.to_string()),
        ("request", request_id.as_deref().unwrap_or_default().into()),
        (
            "state",
            format!(
                "{} (from {:?})",
                observation.state,
                observation.provider_status.as_deref().unwrap_or_default()
            ),
        ),
        ("result", String::from_utf8_lossy(result.unwrap_or_default()).into()),
    ]);
    Ok(())
}
