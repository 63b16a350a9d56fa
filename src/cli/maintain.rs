//! `check`, `export`, `import`, `repair` and `compact`: the commands that open the store themselves.

use crate::store::Salvage;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use tokio::io::AsyncWrite;

use super::admin::{Api, Connection};
use super::failure::{CliResult, Failure};
use super::output::{note, plain, progress, say};
use crate::config::{Config, ConfigOrigin};
use crate::env::Env;
use crate::maintenance::{self, Export};
use crate::store::{self, DurabilityLevel, Settings, Store};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  settlehook check --config production.toml --strict")]
pub struct CheckArgs {
    /// Also fail if the store's persistence is weak or unknown
    #[arg(long)]
    strict: bool,
    /// Also check every record and index entry; stop all instances first
    #[arg(long)]
    deep: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  settlehook export --live backup.txt")]
pub struct ExportArgs {
    /// A file that does not exist yet, or - for stdout
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Ask the running server for the export; not on Redis
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  settlehook export -c embedded.toml | settlehook import -c redis.toml")]
pub struct ImportArgs {
    /// An export, or - for stdin
    #[arg(default_value = "-")]
    file: PathBuf,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  settlehook repair damaged.txt")]
pub struct RepairArgs {
    /// A file that does not exist yet; by default damaged-TIME.txt in the current folder
    file: Option<PathBuf>,
}

pub async fn check(origin: &ConfigOrigin, args: CheckArgs) -> CliResult {
    let config = origin.load()?;
    say(format!("{origin} is valid."));
    for source in config.sources.values() {
        say(match source.takes_callbacks() {
            true => format!("  /hooks/{} takes callbacks by the {} preset", source.name, source.preset),
            false => {
                format!("  {} is polled by the {} preset, and takes no callbacks", source.name, source.preset)
            }
        });
    }
    config.templates.keys().for_each(|name| {
        say(format!("  /hooks/{name}.ID takes the callbacks of a source that is made from a template"))
    });
    config.warnings().iter().for_each(|warning| say(format!("Warning: {warning}.")));
    if let (Settings::Embedded(folder), false) = (&config.store, args.deep) {
        // A running server has the store to itself, and its summary shows the same.
        if store::is_free(folder) {
            report_unserved(&*open_existing(&config.store)?, &config).await?;
        }
        return Ok(());
    }
    let mut faults = Vec::new();
    if let Settings::Embedded(folder) = &config.store
        && store::exists(folder)
    {
        match store::verify_file(folder) {
            Err(store::StoreError::Corrupt(why)) => {
                faults.push(format!("the store's file is damaged: {why}"))
            }
            verified => verified?,
        }
    }
    let store = open_existing(&config.store)?;
    let found = store.durability().await?;
    if let shards @ 1.. = store.probe().await?.failing_shards {
        return Err(Failure::Unavailable(format!("{shards} shards of the Cluster are absent or full")));
    }
    match found.level {
        DurabilityLevel::Synced => say(format!("The {} store answers, and {}.", found.kind, found.detail)),
        _ if args.strict => return Err(Failure::Refused(found.detail)),
        level => say(format!(
            "The {} store answers. Warning, its durability is {level}: {}.",
            found.kind, found.detail
        )),
    }
    report_unserved(&*store, &config).await?;
    if args.deep {
        let report = maintenance::check(&*store).await?;
        faults.extend(report.faults());
        faults.iter().for_each(|fault| note(format!("  {}", plain(fault))));
        if !faults.is_empty() {
            return Err(Failure::Refused(format!(
                "{} faults were found; `settlehook repair` mends records and indexes",
                faults.len()
            )));
        }
        say(format!("{} records agree with their indexes.", report.survey.count));
    }
    Ok(())
}

async fn report_unserved(store: &dyn Store, config: &Config) -> CliResult {
    let has_source = &|name: &str| config.sources.contains_key(name) || config.template_of(name).is_some();
    let serving = maintenance::Serving { config, has_source };
    let unserved = maintenance::unserved(&maintenance::queue_counts(store, &serving, false).await?, &serving);
    for (sort, counts) in unserved.by_sort() {
        counts.iter().for_each(|(name, count)| {
            say(format!("Warning: {count} {sort} of `{}` wait for a config that serves them.", plain(name)))
        });
    }
    Ok(())
}

pub async fn repair(config: &ConfigOrigin, RepairArgs { file }: RepairArgs) -> CliResult {
    let (settings, now) = (config.store()?, store::system_time());
    let salvage = salvage_if_damaged(&settings)?;
    let env = Env::real(open_existing(
        &salvage.as_ref().map_or(settings, |salvage| Settings::Embedded(salvage.path.clone())),
    )?);
    let file = file.unwrap_or_else(|| format!("damaged-{}.txt", now.millis()).into());
    let create = || {
        let created = File::options().write(true).create_new(true).mode(0o600).open(&file);
        created.map_err(|error| {
            io::Error::other(format!("cannot write {}: {error}; nothing was changed", file.display()))
        })
    };
    let repaired = maintenance::repair(&env, create).await?;
    drop(env);
    repaired.moved.iter().for_each(|key| say(format!("  {key}")));
    if !repaired.moved.is_empty() {
        say(format!("Moved {} records to {}.", repaired.moved.len(), file.display()));
    }
    let Some(salvage) = salvage else {
        say(format!("Corrected {} index entries.", repaired.index_changes));
        return Ok(());
    };
    let lost = salvage.lost;
    let kept = salvage
        .replace_damaged(now)
        .map_err(|error| Failure::Refused(format!("cannot replace the file: {error}")))?;
    say(format!(
        "Rebuilt the store's file, without {lost} records whose pages cannot be read. The damaged file is {}.",
        kept.display()
    ));
    Ok(())
}

/// A copy of what can be read, for an embedded store whose file has a bad page.
fn salvage_if_damaged(settings: &Settings) -> CliResult<Option<Salvage>> {
    match settings {
        Settings::Embedded(folder) if store::exists(folder) => match store::verify_file(folder) {
            Err(store::StoreError::Corrupt(_)) => Ok(Some(Salvage::run(folder)?)),
            verified => Ok(verified.map(|()| None)?),
        },
        _ => Ok(None),
    }
}

pub fn compact(config: &ConfigOrigin) -> CliResult {
    let settings = config.store()?;
    let Settings::Embedded(folder) = &settings else {
        return Err(Failure::Usage(
            "only the embedded store is compacted; PostgreSQL and Redis reuse their own space".into(),
        ));
    };
    // This refuses a store that is missing, in use or of a newer format.
    drop(open_existing(&settings)?);
    let (before, after) = store::compact(folder)?;
    say(format!("The store's file went from {} to {}.", ByteSize(before), ByteSize(after)));
    Ok(())
}

pub async fn export(config: &ConfigOrigin, ExportArgs { file, live, connection }: ExportArgs) -> CliResult {
    let write = async |out: Box<dyn AsyncWrite + Unpin>| match live {
        true => export_live(&connection.open(config)?, out).await,
        false => export_stopped(&config.store()?, out).await,
    };
    let left_out = if file.as_os_str() == "-" {
        write(Box::new(tokio::io::stdout())).await?
    } else {
        // The file appears whole or not at all, and only its owner can read it.
        let cannot = |error: io::Error| Failure::Refused(format!("cannot write {}: {error}", file.display()));
        if file.exists() {
            return Err(cannot(io::Error::other("it exists already")));
        }
        let draft =
            tempfile::NamedTempFile::new_in(file.parent().unwrap_or(Path::new("."))).map_err(cannot)?;
        let left_out = write(Box::new(tokio::fs::File::from_std(draft.reopen().map_err(cannot)?))).await?;
        draft.as_file().sync_all().map_err(cannot)?;
        draft.persist_noclobber(&file).map_err(|failed| cannot(failed.error))?;
        left_out
    };
    match left_out {
        0 => Ok(()),
        count => Err(Failure::Refused(format!("{count} records were left out; the rest can be imported"))),
    }
}

/// Gives the number of records that were left out.
async fn export_live(api: &Api, out: impl AsyncWrite + Unpin) -> CliResult<u64> {
    let headers = api.download("/admin/export", out).await?;
    let left_out = headers.get("settlehook-left-out").and_then(|count| count.to_str().ok()?.parse().ok());
    let left_out =
        left_out.ok_or_else(|| Failure::Unavailable("the answer is not settlehook's; check --url".into()))?;
    note("Exported the running store.");
    Ok(left_out)
}

/// Gives the number of records that were left out.
async fn export_stopped(settings: &Settings, out: impl AsyncWrite + Unpin) -> CliResult<u64> {
    // Checking every page takes a copy of the file, so that is done only for one that does not open.
    let (store, salvage) = match open_existing(settings) {
        Ok(store) => (store, None),
        Err(refusal) => match salvage_if_damaged(settings) {
            Ok(Some(salvage)) => (open_existing(&Settings::Embedded(salvage.path.clone()))?, Some(salvage)),
            _ => return Err(refusal),
        },
    };
    let bar = progress("records exported");
    let export = match store.snapshot().await? {
        Some(snapshot) => Export::prepare(snapshot).await?,
        None => Export::prepare(Box::new(&*store)).await?,
    };
    let exported = export.write(out, || bar.inc(1)).await?;
    drop(bar);
    note(format!("Exported {} records.", exported.count));
    exported.left_out.iter().for_each(|bad| note(format!("  {bad}")));
    Ok(exported.left_out.len() as u64 + salvage.map_or(0, |salvage| salvage.lost))
}

pub async fn import(config: &ConfigOrigin, ImportArgs { file }: ImportArgs) -> CliResult {
    let settings = config.store()?;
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
    let env = Env::real(store::open(&settings)?);
    let bar = progress("records imported");
    let count = maintenance::import(&env, BufReader::new(input), || bar.inc(1)).await?;
    drop(bar);
    note(format!("Imported {count} records."));
    Ok(())
}

/// A mistyped path must not pass for an empty store.
fn open_existing(settings: &Settings) -> CliResult<Box<dyn Store>> {
    match settings {
        Settings::Embedded(folder) if !store::exists(folder) => {
            Err(Failure::Refused(format!("there is no embedded store in {}", folder.display())))
        }
        _ => Ok(store::open(settings)?),
    }
}
