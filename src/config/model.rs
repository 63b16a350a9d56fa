//! What a checked config holds.

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use super::encryption::Encryption;
use super::server::ServerSettings;
use crate::domain::notification::Pull;
use crate::domain::policy::{ClientGrant, Recipients};
use crate::domain::{ClientName, Policy, Recipient, Refusal, Retry, SourceName, named, sha256};
use crate::outbound::Proxy;
use crate::provider::{NotifyEndpoint, Source};
use crate::store;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// A checked configuration, with its secrets resolved.
pub struct Config {
    pub(crate) server: ServerSettings,
    pub(crate) proxy: Proxy,
    pub(crate) store: store::Settings,
    pub(crate) operators: BTreeMap<String, Operator>,
    pub(crate) clients: BTreeMap<ClientName, Arc<Client>>,
    pub(super) clients_by_token: HashMap<TokenDigest, Arc<Client>>,
    pub(crate) alerts: Option<Arc<Notify>>,
    pub(crate) sources: BTreeMap<SourceName, Arc<Source>>,
    pub(crate) templates: BTreeMap<String, Template>,
    pub(crate) encryption: Encryption,
    /// What the domain needs to know of `clients` and `alerts`.
    pub(crate) recipients: Recipients,
    /// This serves what is stored about a source that this config does not have.
    pub(crate) default_policy: Policy,
}

pub(crate) struct Operator {
    pub tokens: Vec<Token>,
    pub role: Role,
}

named! {
    pub enum Role {
        Admin = "admin",
        Viewer = "viewer",
    }
}

pub struct Client {
    pub name: ClientName,
    pub tokens: Vec<Token>,
    /// The sources on which it may own tasks. Here and in the next two, `TEMPLATE.*` stands for a template's sources.
    pub(super) sources: Vec<String>,
    pub owners: BTreeMap<String, String>,
    pub subscriptions: BTreeMap<String, Subscription>,
    /// The templates from which it may make sources.
    pub manages: Vec<String>,
    /// The config file's sources that have a dot in their names. No pattern matches these.
    pub(super) dotted_sources: Arc<BTreeSet<String>>,
    pub progress: bool,
    pub notify: Option<Arc<Notify>>,
    pub pull: Option<Pull>,
}

pub struct Template {
    pub(super) name: String,
    /// A TOML document with only this template, as the inline table `template`.
    pub(super) text: String,
    pub(super) folder: PathBuf,
    pub(super) value_names: BTreeSet<String>,
    /// Values are only credentials, so all of its sources have the same rules.
    pub policy: Policy,
    pub warnings: Vec<String>,
}

/// The pattern that stands for all sources of a template.
pub fn pattern_of(template: &str) -> String {
    format!("{template}.*")
}

pub struct Subscription {
    pub tasks: bool,
    pub events: Vec<String>,
}

/// Where notifications are pushed to.
pub struct Notify {
    pub endpoint: NotifyEndpoint,
    pub retry: Retry,
    pub concurrency: usize,
    /// Calls a second, from one instance.
    pub rate: Option<f64>,
}

pub struct Token {
    secret: SecretString,
    pub(super) digest: TokenDigest,
}

/// Tokens are compared by digest, so that the time a comparison takes says nothing about them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TokenDigest([u8; 32]);

impl TokenDigest {
    pub fn of(token: &str) -> Self {
        Self(sha256(token.as_bytes()))
    }
}

impl Token {
    pub(super) fn new(secret: String) -> Self {
        Self { digest: TokenDigest::of(&secret), secret: secret.into() }
    }

    pub fn expose(&self) -> &str {
        self.secret.expose_secret()
    }
}

/// This shows names only.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("clients", &self.clients.keys())
            .field("sources", &self.sources.keys())
            .finish_non_exhaustive()
    }
}

impl Config {
    pub(crate) fn client_by_token(&self, digest: TokenDigest) -> Option<&Arc<Client>> {
        self.clients_by_token.get(&digest)
    }

    pub(crate) fn operator_by_token(&self, digest: TokenDigest) -> Option<(&str, &Operator, &Token)> {
        self.operators.iter().find_map(|(name, operator)| {
            Some((name.as_str(), operator, operator.tokens.iter().find(|token| token.digest == digest)?))
        })
    }

    pub(crate) fn policy(&self, source: &str) -> &Policy {
        let of_file = self.sources.get(source).map(|source| &source.policy);
        of_file.or_else(|| Some(&self.template_of(source)?.policy)).unwrap_or(&self.default_policy)
    }

    /// The template that a source of this name would be made from.
    pub(crate) fn template_of(&self, source: &str) -> Option<&Template> {
        self.templates.get(source.split_once('.')?.0).filter(|_| !self.sources.contains_key(source))
    }

    /// What a source is counted under in the metrics: its own name if the config file has it, and else its template's.
    pub(crate) fn label_of<'a>(&self, source: &'a str) -> &'a str {
        source
            .split_once('.')
            .filter(|_| !self.sources.contains_key(source))
            .map_or(source, |(template, _)| template)
    }

    /// The policy of each source of the config file, and of each template, with its label.
    pub(crate) fn policies(&self) -> impl Iterator<Item = (&str, &Policy)> {
        let of_templates = self.templates.iter().map(|(name, template)| (name.as_str(), &template.policy));
        self.sources.iter().map(|(name, source)| (name.as_str(), &source.policy)).chain(of_templates)
    }

    pub(crate) fn notify(&self, recipient: &Recipient) -> Option<&Arc<Notify>> {
        match recipient {
            Recipient::Client(name) => self.clients.get(name)?.notify.as_ref(),
            Recipient::Alerts => self.alerts.as_ref(),
        }
    }

    /// Everyone whose notifications are pushed or pulled.
    pub(crate) fn receiving(&self) -> impl Iterator<Item = Recipient> {
        let clients = self.clients.keys().cloned().map(Recipient::Client);
        clients.chain([Recipient::Alerts]).filter(|recipient| self.recipients.receives(recipient))
    }

    /// Everyone whose notifications are pushed, and where to.
    pub(crate) fn pushed(&self) -> impl Iterator<Item = (Recipient, &Arc<Notify>)> {
        self.receiving().filter_map(|recipient| self.notify(&recipient).map(|notify| (recipient, notify)))
    }
}

impl Client {
    /// The client with its fixed owner on `source`, if it may own tasks there.
    pub fn authorize(&self, source: &str) -> Result<ClientGrant, Refusal> {
        let source = &*match source.split_once('.').filter(|_| !self.dotted_sources.contains(source)) {
            Some((template, _)) => Cow::Owned(pattern_of(template)),
            None => Cow::Borrowed(source),
        };
        if !self.sources.iter().any(|allowed| allowed == source) {
            return Err(Refusal::Forbidden(format!("the client `{}` may not use this source", self.name)));
        }
        Ok(self.grant(source))
    }

    pub(super) fn grant(&self, source: &str) -> ClientGrant {
        ClientGrant { client: self.name.clone(), owner: self.owners.get(source).cloned() }
    }
}
