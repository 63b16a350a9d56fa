//! Reads clients, tokens, and the tables that say how notifications are received.

use std::collections::BTreeMap;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};

use super::calls::{DEFAULT_TIMEOUT, concurrency, per_second, retry};
use super::keys;
use super::model::{Client, Notify, Subscription, Token, TokenDigest};
use super::table::{Result, Table, Value, suggest};
use crate::domain::Retry;
use crate::domain::notification::Pull;
use crate::provider::signature::{KeyForm, SigningKey};
use crate::provider::{NotifyEndpoint, UrlTemplate};

const DELIVERY_RETRY: Retry = Retry {
    attempts: 200,
    base: Duration::from_secs(1),
    cap: Duration::from_secs(3600),
    budget: Duration::from_secs(3 * 86_400),
};

/// What a client's table can refer to.
pub struct KnownNames<'a> {
    /// The sources' names and the templates' patterns, sorted.
    pub sources: Vec<&'a str>,
    pub templates: Vec<&'a str>,
    pub dotted_sources: Arc<BTreeSet<String>>,
}

pub fn client(name: &str, table: &Table, known: &KnownNames, tokens: &mut Tokens) -> Result<Client> {
    let known_sources = &known.sources;
    let tokens = tokens.read(table)?;
    let known_source = |source: &str| {
        if known_sources.binary_search(&source).is_ok() {
            Ok(source.to_owned())
        } else {
            Err(format!("names the unknown source {source:?}; {}", suggest(source, known_sources)))
        }
    };
    let mut subscriptions = BTreeMap::new();
    for (source, own) in table.table("subscribe")?.entries() {
        let own = own.table()?.only(keys::SUBSCRIBE)?;
        let subscription = Subscription {
            tasks: own.or("tasks", false, Value::flag)?,
            events: own.list("events", Value::text)?,
        };
        if own.keys().is_empty() {
            return Err(own.error("subscribes to nothing; add `tasks = true`, or `events`"));
        }
        subscriptions.insert(known_source(source).map_err(|why| own.error(why))?, subscription);
    }
    let known_template = |template: &str| {
        let why =
            || format!("names the unknown template {template:?}; {}", suggest(template, &known.templates));
        known.templates.contains(&template).then(|| template.to_owned()).ok_or_else(why)
    };
    let manages = table.list("manages", |value| value.parsed(known_template))?;
    if subscriptions.is_empty() && manages.is_empty() {
        table.required("sources")?;
    }
    let sources = table.list("sources", |value| value.parsed(known_source))?;
    let mut owners = BTreeMap::new();
    for (source, owner) in table.table("owners")?.entries() {
        if !sources.iter().any(|allowed| allowed == source) && !subscriptions.contains_key(source) {
            return Err(owner.error(
                "is for a source that is not among this client's `sources`; add it there, or subscribe to it",
            ));
        }
        owners.insert(source.to_owned(), owner.secret()?);
    }
    let notify = notify(table.table("notify")?)?;
    let pull_table = table.table("pull")?;
    if notify.is_some() && pull_table.exists() {
        return Err(pull_table.error(
            "cannot stand beside `notify`; keep one of them, or add a second client that subscribes",
        ));
    }
    let progress = table.or("progress", false, Value::flag)?;
    Ok(Client {
        name: name.into(),
        tokens,
        sources,
        owners,
        subscriptions,
        manages,
        dotted_sources: known.dotted_sources.clone(),
        progress,
        notify,
        pull: pull(pull_table)?,
    })
}

pub fn notify(table: Table) -> Result<Option<Arc<Notify>>> {
    if !table.exists() {
        return Ok(None);
    }
    let table = table.only(keys::NOTIFY)?;
    Ok(Some(Arc::new(Notify {
        endpoint: NotifyEndpoint {
            url: table.required("url")?.parsed_secret(UrlTemplate::parse_fixed)?,
            keys: table.required("secret")?.one_or_more(|value| {
                value.parsed_secret(|secret| SigningKey::new(secret, KeyForm::Base64))
            })?,
            headers: notify_headers(&table.table("headers")?)?,
            timeout: table.or("timeout", DEFAULT_TIMEOUT, Value::duration)?,
        },
        retry: retry(&table, DELIVERY_RETRY)?,
        concurrency: concurrency(&table, 32)?,
        rate: table.optional("rate", per_second)?,
    })))
}

fn notify_headers(table: &Table) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in table.entries() {
        let name: HeaderName = name.parse().map_err(|_| value.error("is not the name of a header"))?;
        let text = value
            .parsed_secret(|text| HeaderValue::from_str(text.trim()).or(Err("must be one line of text")))?;
        if NotifyEndpoint::OWN_HEADERS.contains(&name.as_str()) {
            return Err(value.error("is set by settlehook itself; remove it"));
        } else if headers.insert(name, text).is_some() {
            return Err(value.error("is given twice, in different case; remove one"));
        }
    }
    Ok(headers)
}

fn pull(table: Table) -> Result<Option<Pull>> {
    if !table.exists() {
        return Ok(None);
    }
    let table = table.only(keys::PULL)?;
    let lease = table.or("lease", Duration::from_secs(30), |value| match value.duration()? {
        lease if lease > Pull::MAX_LEASE => {
            Err(value.error("must be at most \"1h\"; a worker can extend its lease"))
        }
        lease => Ok(lease),
    })?;
    Ok(Some(Pull { lease, retry: retry(&table, DELIVERY_RETRY)? }))
}

/// The tokens read so far. Each has to name exactly one caller.
#[derive(Default)]
pub struct Tokens(HashSet<TokenDigest>);

impl Tokens {
    pub fn read(&mut self, table: &Table) -> Result<Vec<Token>> {
        table.required("token")?.one_or_more(|value| self.read_one(value))
    }

    fn read_one(&mut self, value: &Value) -> Result<Token> {
        let token = Token::new(value.secret()?);
        if !token.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(value.error("must be ASCII without spaces, to fit in a header"));
        } else if !self.0.insert(token.digest) {
            return Err(value.error("is the same as another token; give each client and operator its own"));
        }

        Ok(token)
    }
}
