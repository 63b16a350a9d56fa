//! Reads a config file's root table, and the small tables in it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use super::clients::{KnownNames, Tokens, client, notify};
use super::encryption::Encryption;
use super::error::ConfigError;
use super::inputs::Inputs;
use super::model::{Client, Config, Notify, Operator, Role, Template, Token, pattern_of};
use super::origin::{ConfigOrigin, Roots};
use super::server::ServerSettings;
use super::store::store;
use super::table::{File, Result, Table, Value};

use super::{keys, outbound, source};
use crate::domain::policy::{ClientSettings, Recipients};
use crate::domain::{ClientName, Policy, SourceName};
use crate::store::Settings;

impl Config {
    /// Reads a config file. Relative paths in it start at its folder.
    pub fn load(file: impl AsRef<Path>) -> std::result::Result<Self, ConfigError> {
        ConfigOrigin::File(file.as_ref().into()).load()
    }

    /// Reads a config from its text. Relative paths in it start at `folder`.
    pub fn parse(text: &str, folder: impl AsRef<Path>) -> std::result::Result<Self, ConfigError> {
        Roots::read(&File::new(None, text, folder.as_ref(), &Inputs::default()), config)
    }
}

/// The methods that read only a part need none of the secrets in the rest.
impl ConfigOrigin {
    pub fn load(&self) -> Result<Config> {
        self.read(config)
    }

    /// Also notes the files that it reads, even if it fails.
    pub fn load_noting(&self, inputs: &Inputs) -> Result<Config> {
        Roots::read(&self.open(inputs)?, config)
    }

    pub fn api_address(&self) -> Result<SocketAddr> {
        self.read(|roots| Ok(ServerSettings::read(&roots.main)?.api))
    }

    pub fn store(&self) -> Result<Settings> {
        self.read(|roots| store(&roots.main))
    }

    /// A token of the first operator who is no viewer, or else of the first viewer.
    pub fn operator_token(&self) -> Result<Option<Token>> {
        self.read(|roots| {
            let operators = roots.main.table("operators")?.named(keys::OPERATOR)?.into_iter();
            let first = operators.min_by_key(|(_, table)| table.or("role", Role::Admin, Value::word).ok());
            first.map(|(_, table)| first_token(&table)).transpose().map(Option::flatten)
        })
    }

    pub fn client_names(&self) -> Result<Vec<String>> {
        self.read(|roots| {
            Ok(roots.named("clients", keys::CLIENT)?.into_iter().map(|(name, _)| name.into()).collect())
        })
    }

    pub fn client_token(&self, name: &str) -> Result<Option<Token>> {
        self.read_client(name, first_token)
    }

    pub fn client_notify(&self, name: &str) -> Result<Option<Arc<Notify>>> {
        self.read_client(name, |table| notify(table.table("notify")?))
    }

    fn read_client<T>(
        &self,
        name: &str,
        build: impl FnOnce(&Table) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.read(|roots| {
            let found = roots.named("clients", keys::CLIENT)?.into_iter().find(|(known, _)| *known == name);
            found.map_or(Ok(None), |(_, table)| build(&table))
        })
    }

    fn read<T>(&self, build: impl FnOnce(&Roots) -> Result<T>) -> Result<T> {
        Roots::read(&self.open(&Inputs::default())?, build)
    }
}

fn first_token(table: &Table) -> Result<Option<Token>> {
    Ok(Tokens::default().read(table)?.into_iter().next())
}

fn config(roots: &Roots) -> Result<Config> {
    let root = &roots.main;
    let server = ServerSettings::read(root)?;
    let store = store(root)?;
    let mut tokens = Tokens::default();
    let mut operators = BTreeMap::new();
    for (name, table) in root.table("operators")?.named(keys::OPERATOR)? {
        if name == "system" {
            return Err(table.error("needs another name: `system` marks what settlehook resolved by itself"));
        }
        operators.insert(
            name.to_owned(),
            Operator { tokens: tokens.read(&table)?, role: table.or("role", Role::Admin, Value::word)? },
        );
    }

    let source_tables = roots.named("sources", keys::SOURCE)?;
    let template_tables = root.table("templates")?.named(keys::SOURCE)?;
    let patterns: Vec<_> = template_tables.iter().map(|(name, _)| pattern_of(name)).collect();
    let source_names = source_tables.iter().map(|(name, _)| *name);
    let mut known = KnownNames {
        sources: source_names.clone().chain(patterns.iter().map(String::as_str)).collect(),
        templates: template_tables.iter().map(|(name, _)| *name).collect(),
        dotted_sources: Arc::new(source_names.filter(|name| name.contains('.')).map(String::from).collect()),
    };
    known.sources.sort_unstable();
    let client_tables = roots.named("clients", keys::CLIENT)?;
    let mut clients = BTreeMap::new();
    for (name, table) in &client_tables {
        clients.insert(ClientName::from(*name), Arc::new(client(name, table, &known, &mut tokens)?));
    }
    let mut subscribers = BTreeMap::<_, Vec<_>>::new();
    for client in clients.values() {
        client
            .subscriptions
            .keys()
            .for_each(|source| subscribers.entry(source.as_str()).or_default().push(&**client));
    }
    let mut sources = BTreeMap::new();
    for (name, table) in source_tables {
        sources.insert(
            SourceName::from(name),
            Arc::new(source::source(
                name,
                name,
                &table,
                &clients,
                subscribers.get(name).map_or(&[], Vec::as_slice),
            )?),
        );
    }
    let (encryption, mut templates) = (Encryption::read(root)?, BTreeMap::new());
    for (name, table) in &template_tables {
        if !encryption.has_keys() {
            return Err(
                table.error("needs a key to encrypt its sources' values; add `keys` under `[encryption]`")
            );
        }
        templates.insert((*name).to_owned(), Template::read(name, table, &clients)?);
    }
    for (_, table) in &client_tables {
        for (name, owner) in table.table("owners")?.entries() {
            let of_template = name.strip_suffix(".*").and_then(|name| Some(&templates.get(name)?.policy));
            if sources
                .get(name)
                .map(|source| &source.policy)
                .or(of_template)
                .is_some_and(|policy| !policy.names_owners)
            {
                return Err(owner
                    .error("cannot be checked, because that source's callbacks name no owner; remove it"));
            }
        }
    }
    let alerts = notify(root.table("alerts")?)?;
    let settings = |client: &Client| ClientSettings {
        receives: client.notify.is_some() || client.pull.is_some(),
        progress: client.progress,
    };
    let recipients = Recipients {
        clients: clients.iter().map(|(name, client)| (name.clone(), settings(client))).collect(),
        alerts: alerts.is_some(),
    };
    Ok(Config {
        server,
        proxy: outbound::proxy(root)?,
        store,
        operators,
        clients_by_token: clients
            .values()
            .flat_map(|client| client.tokens.iter().map(|token| (token.digest, client.clone())))
            .collect(),
        clients,
        alerts,
        sources,
        templates,
        encryption,
        recipients,
        default_policy: Policy::default(),
    })
}
