//! `serve`.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;
use tracing::level_filters::LevelFilter;

use super::failure::{CliResult, Failure};
use super::logs::{LogFormat, Logs};
use super::output::say;
use super::ports::Ports;
use super::{init, reload};
use crate::app::Settlehook;
use crate::config::{Config, ConfigOrigin, Inputs};
use crate::http::server::{MAX_CONNECTIONS, Server};

/// A store that takes longer than this to open is being checked after a crash.
const SLOW_OPEN: Duration = Duration::from_millis(500);

/// The same number on Linux, macOS and the BSDs.
const SIGXFSZ: i32 = 25;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  settlehook serve --init\n\nSIGHUP reloads the config. SIGTERM drains, and exits with 0."
)]
pub struct Args {
    /// Write a config first, if there is none
    #[arg(long)]
    init: bool,
    #[arg(long, env = "SETTLEHOOK_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    /// `warn` leaves out the line for each callback and delivery
    #[arg(long, env = "SETTLEHOOK_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

pub async fn run(origin: &ConfigOrigin, args: Args) -> CliResult {
    if let ConfigOrigin::File(file) = origin
        && args.init
    {
        init::write_config(file)?;
    }
    let inputs = Inputs::default();
    let config = origin.load_noting(&inputs)?;
    let _logs = Logs::start(args.log_format, args.log_level);
    _ = rlimit::increase_nofile_limit(4 * MAX_CONNECTIONS as u64);
    // With a handler, a file-size limit is an error to answer 503 for, and not the end of the process.
    let kinds = [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
        SignalKind::from_raw(SIGXFSZ),
    ];
    let [Ok(mut terminate), Ok(mut interrupt), Ok(hangup), Ok(_)] = kinds.map(signal) else {
        return Err(Failure::Unavailable("cannot listen for signals".into()));
    };

    let source = config.sources.keys().next().cloned();
    let (settlehook, Ports { ingress, api, listeners }) = open_and_listen(config).await?;
    say(format!("Listening: ingress on {ingress}, API on {api}"));
    if args.init {
        say(next_steps(origin, &api, source.as_deref().unwrap_or("SOURCE")));
    }

    let stop = CancellationToken::new();
    tokio::spawn(stop.clone().run_until_cancelled_owned(reload::run(
        settlehook.clone(),
        origin.clone(),
        inputs,
        hangup,
    )));
    let mut serving = std::pin::pin!(settlehook.serve(listeners, stop.clone()));
    loop {
        tokio::select! {
            served = &mut serving => return Ok(served?),
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        // A second signal cuts the delay short.
        let is_second = settlehook.announce_shutdown();
        let delay = if is_second { Duration::ZERO } else { settlehook.config().server.drain_delay };
        info!(after = %humantime::format_duration(delay), "draining");
        let stop = stop.clone();
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            stop.cancel();
        });
    }
}

/// While a slow store opens, the ports answer `/healthz`, so that a supervisor does not end the process.
async fn open_and_listen(config: Config) -> CliResult<(Settlehook, Ports)> {
    let settings = config.server;
    let mut opening = std::pin::pin!(Settlehook::open(config));
    if let Ok(opened) = tokio::time::timeout(SLOW_OPEN, &mut opening).await {
        return Ok((opened?, Ports::bind(&settings)?));
    }
    let ports = Ports::bind(&settings)?;
    info!("the store takes a while to open; until it has, only /healthz is answered");
    let is_open = CancellationToken::new();
    let answering = ports.listeners.iter().map(|(port, listener)| {
        Server {
            ingress: None,
            port: *port,
            router: crate::http::starting(),
            metrics: Default::default(),
            is_leaving: Default::default(),
        }
        .run(listener, is_open.clone())
    });
    let opening = async {
        let _stop_answering = is_open.clone().drop_guard();
        opening.await
    };
    let (opened, _) = tokio::join!(opening, join_all(answering));
    Ok((opened?, ports))
}

fn next_steps(origin: &ConfigOrigin, api: &str, source: &str) -> String {
    let flag = match origin {
        ConfigOrigin::File(file) if file.as_os_str() != "settlehook.toml" => format!(" --config {origin}"),
        _ => String::new(),
    };
    format!(
        "
Try it from another terminal:
  Print notifications    settlehook listen{flag} &
  Register a task        settlehook register {source} T-1{flag}
  Send its callback      settlehook send {source} --task T-1 --status succeeded --repeat 3{flag}
  Open the console       {api}/console, with the operator's token from {origin}
"
    )
}
