//! `check`, `export` and `import`: the commands that open the store themselves.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};
use std::path::{Path, PathBuf};

use super::output::{note, progress, say};
use super::{CliResult, Failure};
use crate::Config;
use crate::engine::{self, TransferError};
use crate::store::{DurabilityLevel, Settings, Store};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  settlehook check --config production.toml --strict")]
pub struct CheckArgs {
    /// Also fail if Redis's persistence is weak or unknown
    #[arg(long)]
    strict: bool,
    /// Also check every record and index entry; stop all instances first
    #[arg(long)]
    deep: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  settlehook export backup.txt")]
pub struct ExportArgs {
    /// A file that does not exist yet, or - for stdout
    #[arg(default_value = "-")]
    file: PathBuf,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  settlehook export -c embedded.toml | settlehook import -c redis.toml")]
pub struct ImportArgs {
    /// An export, or - for stdin
    #[arg(default_value = "-")]
    file: PathBuf,
}

impl From<TransferError> for Failure {
    fn from(error: TransferError) -> Self {
        match error {
            TransferError::Store(error) => error.into(),
            error => Self::Refused(error.to_string()),
        }
    }
}

pub async fn check(file: &Path, args: CheckArgs) -> CliResult {
    let config = Config::load(file)?;
    say(format!("{} is valid.", file.display()));
    for source in config.sources.values() {
        say(format!("  /hooks/{} takes callbacks by the {} preset", source.name, source.preset));
    }
    if matches!(config.store, Settings::Embedded(_)) && !args.deep {
        return Ok(());
    }
    let store = open_existing(&config.store)?;
    let found = store.durability().await?;
    store.probe().await?;
    match found.durability {
        DurabilityLevel::Synced => say(format!("The {} store answers, and {}.", found.kind, found.detail)),
        _ if args.strict => return Err(Failure::Refused(found.detail)),
        level => say(format!(
            "The {} store answers. Warning, its durability is {level}: {}.",
            found.kind, found.detail
        )),
    }
    if args.deep {
        let (records, faults) = engine::audit(&store, &config).await?;
        if !faults.is_empty() {
            return Err(Failure::Refused(faults.join("; ")));
        }
        say(format!("{records} records agree with their indexes."));
    }
    Ok(())
}

pub async fn export(config: &Path, ExportArgs { file }: ExportArgs) -> CliResult {
    let (store, bar) = (open_existing(&Config::load_store(config)?)?, progress("records exported"));
    let count = if file.as_os_str() == "-" {
        engine::export(&store, BufWriter::new(io::stdout().lock()), || bar.inc(1)).await?
    } else {
        // The file appears whole or not at all, and only its owner can read it.
        let cannot = |error: io::Error| Failure::Refused(format!("cannot write {}: {error}", file.display()));
        if file.exists() {
            return Err(cannot(io::Error::other("it exists already")));
        }
        let draft =
            tempfile::NamedTempFile::new_in(file.parent().unwrap_or(Path::new("."))).map_err(cannot)?;
        let count = engine::export(&store, BufWriter::new(draft.as_file()), || bar.inc(1)).await?;
        draft.as_file().sync_all().map_err(cannot)?;
        draft.persist_noclobber(&file).map_err(|failed| cannot(failed.error))?;
        count
    };
    drop(bar);
    note(format!("Exported {count} records."));
    Ok(())
}

pub async fn import(config: &Path, ImportArgs { file }: ImportArgs) -> CliResult {
    let settings = Config::load_store(config)?;
    // The stream is read twice, once to check it and once to write it.
    let spool = |mut from: Box<dyn io::Read>| {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut from, &mut copy)?;
        copy.rewind().map(|()| copy)
    };
    let input = match file.as_os_str() == "-" {
        true => spool(Box::new(io::stdin())),
        false => File::open(&file)
            .and_then(|opened| if file.is_file() { Ok(opened) } else { spool(Box::new(opened)) }),
    };
    let input = input.map_err(|error| Failure::Usage(format!("cannot read {}: {error}", file.display())))?;
    let (store, bar) = (Store::open(&settings)?, progress("records imported"));
    let count = engine::import(&store, BufReader::new(input), || bar.inc(1)).await?;
    drop(bar);
    note(format!("Imported {count} records."));
    Ok(())
}

/// A mistyped path must not pass for an empty store.
fn open_existing(settings: &Settings) -> CliResult<Store> {
    match settings {
        Settings::Embedded(folder) if !folder.exists() => {
            Err(Failure::Refused(format!("there is no embedded store in {}", folder.display())))
        }
        _ => Ok(Store::open(settings)?),
    }
}
