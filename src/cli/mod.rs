//! The command line.

mod admin;
mod client;
mod demo;
mod diagnose;
mod failure;
mod init;
mod input;
mod listen;
mod logs;
mod maintain;
mod output;
mod ports;
mod query;
mod register;
mod reload;
mod send;
mod serve;
mod verify;

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::failure::{CliResult, Failure};
use self::output::{say, table};
use crate::config::{CONFIG_VARIABLE, ConfigOrigin};
use crate::provider::presets::PRESETS;

const EXIT_CODES: &str = "\
Examples:
  settlehook demo           See what it does, with nothing set up
  settlehook serve --init   Write a config, and serve
  settlehook status         Ask a running server how it is doing

Exit codes:
  0  done
  1  refused, not found, or a check failed
  2  a mistake in the command or the config
  3  the server or the store is unavailable; trying again is safe";

/// Receives providers' callbacks, and tells your application once how each task ended.
#[derive(Parser)]
#[command(name = "settlehook", version, after_help = EXIT_CODES)]
struct Cli {
    /// The config file. Without this flag, SETTLEHOOK_CONFIG_TOML can hold the whole config in place of a file
    #[arg(
        long,
        short,
        global = true,
        env = "SETTLEHOOK_CONFIG",
        default_value = "settlehook.toml",
        value_name = "FILE"
    )]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented config with fresh secrets; never overwrites one
    Init,
    /// Receive callbacks and serve the API
    Serve(serve::Args),
    /// Play six situations against a real server on a temporary store
    Demo(demo::Args),
    /// Check the config and the store, without a running server
    Check(maintain::CheckArgs),
    /// List the providers that have a preset, or print one
    Presets {
        /// The preset to print
        name: Option<String>,
    },
    /// Register a task, as an application would
    Register(register::Args),
    /// Sign and post a callback, as a configured source would
    Send(send::Args),
    /// Show what settlehook makes of a captured callback, or why its signature fails
    Verify(verify::Args),
    /// Ask the provider about one task, and show how its answer would be read; stores nothing
    Query(query::Args),
    /// Take a client's notifications, and print each or post it to a local URL
    Listen(listen::Args),
    #[command(flatten)]
    Admin(admin::Command),
    /// Write everything in the store to a file; stop all instances first, or use --live
    Export(maintain::ExportArgs),
    /// Fill an empty store from an export; stop all instances first
    Import(maintain::ImportArgs),
    /// Move damaged records to a file, and rebuild the indexes; stop all instances first
    Repair(maintain::RepairArgs),
    /// Give an embedded store's free space back; stop the server first
    Compact,
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  settlehook completions bash > ~/.local/share/bash-completion/completions/settlehook"
    )]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process was started with. It is the binary's, and no part of the library's API.
pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let Cli { config, command } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let origin = match std::env::var_os(CONFIG_VARIABLE).filter(|text| !text.is_empty()) {
        Some(text) if matches.value_source("config") != Some(ValueSource::CommandLine) => {
            ConfigOrigin::Environment(text.into_vec())
        }
        _ => ConfigOrigin::File(config),
    };
    // redb panics on a damaged page. The store catches that, and reports the damage in its own words.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match panic.location() {
        Some(location) if location.file().contains("/redb-") => {
            let why = panic.payload().downcast_ref::<String>().map(String::as_str);
            tracing::error!(why, "the embedded store failed");
        }
        _ => report_panic(panic),
    }));
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Failure::Unavailable(format!("cannot start: {error}")));
    let outcome = runtime.and_then(|runtime| {
        let outcome = runtime.block_on(run(origin, command));
        runtime.shutdown_timeout(std::time::Duration::from_secs(3));
        outcome
    });
    let (code, message) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Refused(message)) => (1, message),
        Err(Failure::Usage(message)) => (2, message),
        Err(Failure::Unavailable(message)) => (3, message),
    };
    output::note(format!("error: {}", output::plain(&message)));
    code.into()
}

async fn run(config: ConfigOrigin, command: Command) -> CliResult {
    match command {
        Command::Init => init::run(&config),
        Command::Register(args) => register::run(&config, args).await,
        Command::Serve(args) => serve::run(&config, args).await,
        Command::Demo(args) => demo::run(args).await,
        Command::Check(args) => maintain::check(&config, args).await,
        Command::Presets { name } => presets(name),
        Command::Send(args) => send::run(&config, args).await,
        Command::Query(args) => query::run(&config, args).await,
        Command::Verify(args) => verify::run(&config, args).await,
        Command::Admin(command) => admin::run(&config, command).await,
        Command::Export(args) => maintain::export(&config, args).await,
        Command::Import(args) => maintain::import(&config, args).await,
        Command::Repair(args) => maintain::repair(&config, args).await,
        Command::Compact => maintain::compact(&config),
        Command::Listen(args) => listen::run(&config, args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "settlehook", &mut script);
            say(String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}

fn presets(name: Option<String>) -> CliResult {
    match name.map(|name| PRESETS.iter().find(|preset| preset.name == name)) {
        None => table(
            ["PRESET", "FOR"],
            PRESETS.iter().map(|preset| [preset.name.into(), preset.summary().into()]),
        ),
        Some(Some(preset)) => say(preset.text.trim_end()),
        Some(None) => {
            return Err(Failure::Usage("there is no such preset; `settlehook presets` lists them".into()));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(command: &clap::Command, path: &str, lines: &mut Vec<String>) {
        for arg in command.get_arguments() {
            let name = arg.get_long().map_or(format!("<{}>", arg.get_id()), |long| format!("--{long}"));
            let extras = arg.get_short().map(|short| format!(" -{short}")).into_iter();
            let extras: String =
                extras.chain(arg.get_env().map(|env| format!(" ${}", env.display()))).collect();
            lines.push(format!("{path} {name}{extras}"));
        }
        for inner in command.get_subcommands() {
            lines.push(format!("{path} {}", inner.get_name()));
            describe(inner, &format!("{path} {}", inner.get_name()), lines);
        }
    }

    /// A line may be added to the snapshot, but never taken from it.
    #[test]
    fn commands_and_flags_stay() {
        Cli::command().debug_assert();
        let mut lines = Vec::new();
        describe(&Cli::command(), "settlehook", &mut lines);
        insta::assert_snapshot!(lines.join("\n"));
    }
}
