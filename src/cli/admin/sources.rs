//! `settlehook sources` and `settlehook reencrypt`.

use hyper::Method;
use serde::Serialize;

use super::api::{Api, Connection, Page};
use super::fields::Fields;
use crate::cli::failure::{CliResult, Failure};
use crate::cli::output::{say, table};
use crate::config::ConfigOrigin;
use crate::env::Env;
use crate::json::Json;
use crate::service::Services;
use crate::store::{self, Settings};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the sources that were made from templates
    #[command(after_help = "Example:\n  settlehook sources list --template merchant --text acme")]
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        page: Page,
    },
}

#[derive(clap::Args, Serialize)]
pub struct Filter {
    #[arg(long)]
    template: Option<String>,
    /// A part of the name
    #[arg(long)]
    text: Option<String>,
}

pub async fn run(api: &Api, Command::List { filter, page }: Command) -> CliResult {
    let show = |sources: &[Fields]| {
        let row =
            |source: &Fields| ["/name", "/createdAt", "/updatedAt", "/error"].map(|field| source.text(field));
        table(["SOURCE", "CREATED", "UPDATED", "ERROR"], sources.iter().map(row));
    };
    api.list("/admin/sources", &filter, page, show).await
}

/// This opens the store itself, so that the keys are those of the file as it is now. Only an embedded store that
/// is in use has to be reached through its server.
pub async fn reencrypt(origin: &ConfigOrigin, connection: Connection) -> CliResult {
    let (config, wants_json) = (origin.load()?, connection.json);
    let key_id = config.encryption.first_key_id().unwrap_or_default();
    let report = match origin.store()? {
        Settings::Embedded(folder) if !store::is_free(&folder) => {
            connection.open(origin)?.call(Method::POST, "/admin/sources/reencrypt", None).await?
        }
        settings => {
            let services = Services::start(Env::real(store::open(&settings)?), config);
            let report = services.source_manager.reencrypt().await;
            Fields(Json::of(&report.map_err(|error| Failure::Unavailable(error.to_string()))?))
        }
    };
    if report.text("/keyId") != key_id {
        return Err(Failure::Refused(
            "the running server has another first key than the config file; reload it, and run this again"
                .into(),
        ));
    }
    let (moved, unchanged) = (report.text("/moved"), report.text("/unchanged"));
    say(if wants_json {
        crate::cli::output::json(report.0.text())
    } else {
        format!("Moved {moved} sources to the first key, and {unchanged} had it already.")
    });
    match report.joined("/undecryptable") {
        none if none.is_empty() => Ok(()),
        names => Err(Failure::Refused(format!(
            "no key decrypts these; add their key to `encryption.keys`: {names}"
        ))),
    }
}
