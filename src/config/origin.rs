//! Where a config's text comes from, and the files that it includes.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::error::ConfigError;
use super::inputs::Inputs;
use super::keys;
use super::table::{File, Result, Table, Value};

pub const CONFIG_VARIABLE: &str = "SETTLEHOOK_CONFIG_TOML";

#[derive(Clone)]
pub enum ConfigOrigin {
    File(PathBuf),
    /// The text of [`CONFIG_VARIABLE`].
    Environment(Vec<u8>),
}

impl fmt::Display for ConfigOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Environment(_) => write!(f, "${CONFIG_VARIABLE}"),
        }
    }
}

impl ConfigOrigin {
    pub fn exists(&self) -> bool {
        !matches!(self, Self::File(path) if !path.exists())
    }

    pub(super) fn open<'a>(&self, inputs: &'a Inputs) -> Result<File<'a>> {
        let (bytes, folder) = match self {
            Self::File(path) => (inputs.read(path), path.parent()),
            Self::Environment(bytes) => (Ok(bytes.clone()), None),
        };
        let error = |message: String| ConfigError { file: Some(self.to_string()), line: None, message };
        let bytes = bytes.map_err(|why| match why.kind() {
            std::io::ErrorKind::NotFound => {
                error("there is no such file; `settlehook init` writes one".into())
            }
            _ => error(format!("cannot be read: {why}")),
        })?;
        let text = String::from_utf8(bytes).map_err(|_| error("is not UTF-8; save it as UTF-8".into()))?;
        Ok(File::new(Some(self.to_string()), &text, folder.unwrap_or(Path::new("")), inputs))
    }
}

/// A config's root table, with those of the files that it includes.
pub(super) struct Roots<'a> {
    pub main: Table<'a>,
    included: Vec<Table<'a>>,
}

impl<'a> Roots<'a> {
    pub fn read<T>(file: &File, build: impl FnOnce(&Roots) -> Result<T>) -> Result<T> {
        let document = file.parse()?;
        let main = file.root(&document).only(keys::ROOT)?;
        let mut paths = main.list("include", |pattern| included_paths(pattern, file))?.concat();
        paths.sort();
        paths.dedup();
        let files = paths
            .into_iter()
            .map(|path| ConfigOrigin::File(path).open(file.inputs))
            .collect::<Result<Vec<_>>>()?;
        let files: Vec<_> = files.into_iter().filter(|included| included.name != file.name).collect();
        let documents = files.iter().map(File::parse).collect::<Result<Vec<_>>>()?;
        let included: Vec<_> =
            files.iter().zip(&documents).map(|(file, document)| file.root(document)).collect();
        for (key, value) in included.iter().flat_map(Table::entries) {
            if keys::ROOT.contains(&key) && !keys::INCLUDED.contains(&key) {
                return Err(value.error("cannot be in an included file, which has only sources and clients; move it to the main one"));
            }
        }
        build(&Roots {
            main,
            included: included.into_iter().map(|root| root.only(keys::INCLUDED)).collect::<Result<_>>()?,
        })
    }

    /// The tables under `sources` or `clients` in all files, by their names.
    pub fn named(&self, key: &str, known: keys::Keys) -> Result<Vec<(&'a str, Table<'a>)>> {
        let mut all: Vec<(_, Table)> = Vec::new();
        let mut positions = BTreeMap::new();
        for root in [&self.main].into_iter().chain(&self.included) {
            for (name, table) in root.table(key)?.named(known)? {
                if let Some((_, first)) = positions.insert(name, all.len()).map(|earlier| &all[earlier]) {
                    return Err(table.error(format_args!(
                        "is also in {}; rename or remove one of them",
                        first.location()
                    )));
                }
                all.push((name, table));
            }
        }
        Ok(all)
    }
}

/// A pattern may match nothing, but a plain path has to name a file.
fn included_paths(value: &Value, file: &File) -> Result<Vec<PathBuf>> {
    let (text, path) = (value.text()?, value.path()?);
    if glob::Pattern::escape(&text) != text {
        let pattern = Path::new(&glob::Pattern::escape(&file.folder.to_string_lossy())).join(text);
        return file
            .inputs
            .find(&pattern.to_string_lossy())
            .map_err(|why| value.error(format_args!("cannot be searched: {why}")));
    }
    match file.inputs.read(&path) {
        Ok(_) => Ok(vec![path]),
        Err(why) => Err(value.error(format_args!(
            r#"names {}, which cannot be read: {why}; name a file, or a pattern such as "conf.d/*.toml""#,
            path.display()
        ))),
    }
}
