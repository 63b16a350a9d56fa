//! The commands that call a running server's admin API, with one file for each sort of thing.

mod api;
mod bulk;
mod callbacks;
mod catch_up;
mod clients;
mod conflicts;
mod fields;
mod notifications;
mod sources;
mod status;
mod tasks;

use clap::{Args, Subcommand};

pub use self::api::{Api, Connection, segment};
pub use self::fields::Fields;
use super::failure::CliResult;
use crate::config::ConfigOrigin;

#[derive(Subcommand)]
pub enum Command {
    /// Show a running server's queues, breakers and store
    #[command(after_help = "Example:\n  settlehook status --json | jq .conflicts.open")]
    Status(Connection),
    /// List, show and resolve conflicts
    Conflicts(Group<conflicts::Command>),
    /// Find, show, cancel and erase tasks
    Tasks(Group<tasks::Command>),
    /// List and show stored callbacks, and run them again
    Callbacks(Group<callbacks::Command>),
    /// List, show, retry and replay notifications
    Notifications(Group<notifications::Command>),
    /// Pause and resume a client's deliveries
    Clients(Group<clients::Command>),
    /// List the sources that platforms have made from templates
    Sources(Group<sources::Command>),
    /// Move the values of all such sources to the first encryption key; instances can go on running
    Reencrypt(Connection),
    /// Read a provider's own list of events, for callbacks that never came
    CatchUp(catch_up::Args),
}

#[derive(Args)]
pub struct Group<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(config: &ConfigOrigin, command: Command) -> CliResult {
    match command {
        Command::Status(connection) => connection.open(config)?.show("/admin/summary", status::show).await,
        Command::Conflicts(group) => conflicts::run(&group.connection.open(config)?, group.command).await,
        Command::Tasks(group) => tasks::run(&group.connection.open(config)?, group.command).await,
        Command::Callbacks(group) => callbacks::run(&group.connection.open(config)?, group.command).await,
        Command::Notifications(group) => {
            notifications::run(&group.connection.open(config)?, group.command).await
        }
        Command::Clients(group) => clients::run(&group.connection.open(config)?, group.command).await,
        Command::Sources(group) => sources::run(&group.connection.open(config)?, group.command).await,
        Command::Reencrypt(connection) => sources::reencrypt(config, connection).await,
        Command::CatchUp(args) => catch_up::run(&args.connection.open(config)?, &args).await,
    }
}
