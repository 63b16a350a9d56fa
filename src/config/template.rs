//! Templates, from which a platform makes sources at run time.

use super::inputs::Inputs;
use super::model::{Client, Config, Template, pattern_of};
use super::source::{Clients, source};
use super::table::{File, Result, Table, is_plain};
use super::values::{Filling, SourceValues};
use crate::provider::Source;

impl Template {
    /// Checks the template by reading it as a source whose values are not known yet.
    pub(super) fn read(name: &str, table: &Table, clients: &Clients) -> Result<Self> {
        if name.contains('.') || !is_plain(&format!("{name}.x")) {
            return Err(
                table.error("needs a name without a dot, and with room for a customer's id in 64 characters")
            );
        }
        let (filling, pattern) = (Filling::default(), pattern_of(name));
        let Source { policy, warnings, .. } =
            build(&pattern, &pattern, &table.filled_from(&filling), clients)?;
        Ok(Self {
            name: name.into(),
            text: format!("template = {}", table.own_text()),
            folder: table.folder().into(),
            value_names: filling.asked.take(),
            policy,
            warnings,
        })
    }

    /// Refuses a value that the template has no place for.
    pub fn check_names(&self, values: &SourceValues) -> std::result::Result<(), String> {
        let Some(unknown) = values.names().find(|name| !self.value_names.contains(*name)) else {
            return Ok(());
        };
        let known: Vec<_> = self.value_names.iter().map(String::as_str).collect();
        Err(format!(
            "the value `{}` is unknown; this template takes: {}",
            unknown.escape_debug(),
            known.join(", ")
        ))
    }

    /// Builds one source. The error names the value that does not fit, and never repeats it.
    pub fn build(
        &self,
        name: &str,
        values: &SourceValues,
        config: &Config,
    ) -> std::result::Result<Source, String> {
        let (inputs, filling) = (Inputs::default(), Filling { given: Some(values), ..Filling::default() });
        let file = File::new(None, &self.text, &self.folder, &inputs);
        let built = file.parse().and_then(|document| {
            let table = file.root(&document).table("template")?.filled_from(&filling);
            build(name, &pattern_of(&self.name), &table, &config.clients)
        });
        built.map_err(|error| error.message)
    }
}

fn build(name: &str, pattern: &str, table: &Table, clients: &Clients) -> Result<Source> {
    let subscribers: Vec<&Client> = clients.values().map(AsRef::as_ref).collect();
    source(name, pattern, table, clients, &subscribers)
}
