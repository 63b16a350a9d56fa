//! Reads a source's table, laid over its preset.

use std::collections::BTreeMap;
use std::sync::Arc;

use toml::de::DeTable;

use super::fields::conditions;
use super::kinds::{kind, mapping};
use super::model::Client;
use super::signature::{self, Verification};
use super::table::{Result, Table, Value, suggest};
use super::{calls, catch_up, keys, query, reading, submit};
use crate::domain::policy::OnUnclaimed;
use crate::domain::policy::{self, ClientGrant, OnConflict, Subscriber, UnknownTask};
use crate::domain::{ClientName, Policy};
use crate::provider::presets::PRESETS;
use crate::provider::{CallLimits, FieldMapping, Kind, Source};

pub type Clients = BTreeMap<ClientName, Arc<Client>>;

/// Clients name the source as `known_as`, which for a stored source is the pattern of its template.
pub fn source(
    name: &str,
    known_as: &str,
    own: &Table,
    clients: &Clients,
    subscribers: &[&Client],
) -> Result<Source> {
    let preset = own.or("preset", &PRESETS[0], |value| {
        value.parsed(|wanted| {
            let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
            let found = PRESETS.iter().find(|preset| preset.name == wanted);
            found.ok_or_else(|| format!("names an unknown preset; {}", suggest(wanted, &names)))
        })
    })?;
    let preset_table = DeTable::parse(preset.text).map_err(|error| own.error(error.message()))?;
    let table = own.with_preset(preset_table.get_ref()).only(keys::SOURCE)?;

    let signature = signature::table(&table)?;
    let verification = signature::verification(name, &signature, &table)?;
    // A preset's `confirm` holds only where the config can query.
    let wants_confirming = table.or("confirm", false, Value::flag)? && !verification.schemes.is_empty();

    let kind_tables = table.table("kinds")?.named(keys::KIND)?;
    let has_own_tasks = kind_tables.is_empty();
    let takes_callbacks = !verification.schemes.is_empty();
    let mut warnings = credential_warnings(name, &verification);
    let (mut mapping, rules) = mapping(&table, has_own_tasks, has_own_tasks)?;
    let mut policy = Policy {
        rules,
        names_owners: !mapping.owner.is_unset(),
        takes_callbacks,
        ..source_policy(known_as, &table, clients, subscribers)?
    };
    let mut kinds = Vec::new();
    for (kind_name, kind_table) in kind_tables {
        let submit =
            submit::submit(name, &table, Some(kind_table.table("submit")?), &verification, &mut warnings)?;
        let (mut kind, mut rules) = kind(kind_name, kind_table, &table, takes_callbacks)?;
        (kind.mapping.submit, rules.submitting) =
            submit.map(|(submit, rules)| (submit.into(), rules)).unzip();
        policy.kinds.push(policy::Kind {
            name: kind_name.into(),
            id_prefixes: kind.id_prefixes.clone(),
            rules,
        });
        policy.names_owners |= !kind.mapping.owner.is_unset();
        kinds.push(kind);
    }
    // Where kinds have a `submit`, the source's may hold only the keys that they share.
    if table.table("submit")?.get("url").is_some() || !policy.is_submitted_to() {
        let submit = submit::submit(name, &table, None, &verification, &mut warnings)?;
        (mapping.submit, policy.rules.submitting) =
            submit.map(|(submit, rules)| (submit.into(), rules)).unzip();
    }
    warnings.dedup();
    let (event_list, catching_up) = catch_up::catch_up(&table)?.unzip();
    check_calls(&table, &policy, &mapping, &kinds)?;
    policy.catching_up = catching_up;
    warnings.extend(
        event_list.as_ref().and_then(|list| uncaught_types_warning(name, &policy.forward, &list.events)),
    );
    if wants_confirming && table.has_own("confirm") && !policy.is_queried() {
        return Err(table
            .required("confirm")?
            .error("needs a way to ask; add a `query` table to the source"));
    }

    let unconfirmed =
        kinds.iter().filter(|kind| wants_confirming && policy.is_queried() && kind.mapping.query.is_none());
    for kind in unconfirmed {
        let why = format!("needs a way to ask about the kind `{}`; give it a `query` table", kind.name);
        if table.has_own("confirm") && table.table("kinds")?.table(&kind.name)?.is_own() {
            return Err(table.required("confirm")?.error(why));
        }
        warnings.push(format!("`{name}` {why}, or its callbacks decide without being confirmed"));
    }

    let unwrap = reading::unwrap(&table)?;
    let item_pointers = reading::item_pointers(&table, unwrap.as_ref())?;
    let (journal_headers, refused_headers) = reading::journal_headers(&table, &verification)?;
    let (handshake, query_handshake) = reading::handshakes(&table)?;
    let has_tasks = !mapping.task_id.is_unset() || !kinds.is_empty();
    warnings.extend(refused_headers.iter().map(|header| {
        format!(
            "`{header}` is a credential and is never stored; take it out of the `journal_headers` of `{name}`"
        )
    }));
    if wants_confirming && !policy.is_queried() {
        warnings.push(format!(
            "the proof of `{name}` does not cover the whole body, so whoever has seen one callback could alter it; \
             add a `query` table to have each one confirmed, or accept that with `confirm = false`"
        ));
    }
    Ok(Source {
        name: name.into(),
        preset: preset.name.into(),
        methods: reading::methods(&table)?,
        tolerance: table.or("tolerance", calls::DEFAULT_TOLERANCE, Value::duration)?,
        decoder: reading::decoder(&table)?,
        redaction: reading::redaction(&table, &signature, &verification, &item_pointers)?,
        schemes: verification.schemes,
        credentials: verification.credentials,
        account_field: verification.account_field,
        unwrap,
        item_pointers,
        ignore: conditions(&table.table("ignore")?)?,
        confirms: wants_confirming && policy.is_queried(),
        answer: reading::answer(&table)?,
        type_headers: table.list("type_header", Value::header)?,
        journal_headers,
        without_task: reading::without_task(&table, has_tasks)?,
        handshake,
        query_handshake,
        mapping,
        kinds,

        event_list: event_list.map(Arc::new),
        calls: CallLimits { concurrency: calls::concurrency(&table, 16)?, rate: calls::rate(&table)? },
        policy,
        warnings,
    })
}

/// Refuses a table or a setting that needs a call which the source cannot make.
fn check_calls(table: &Table, policy: &Policy, mapping: &FieldMapping, kinds: &[Kind]) -> Result<()> {
    if !policy.is_queried() && query::is_queried(&query::query_table(table)?) {
        // No kind can be queried, and reading the source's own table says what is missing.
        query::query(table)?;
    }
    if policy.on_conflict == OnConflict::AskProvider && !policy.is_queried() {
        return Err(table
            .required("on_conflict")?
            .error("needs a way to ask; add a `query` table to the source"));
    }
    if table.table("cancel")?.is_own() && !policy.is_cancelable() {
        return Err(table
            .table("cancel")?
            .error("needs the key `url`, since the preset knows no safe way to cancel"));
    }
    if policy.cancels_at_deadline && !policy.is_cancelable() {
        return Err(table
            .required("cancel_at_deadline")?
            .error("needs a way to cancel; add a `cancel` table to the source"));
    }
    let mut submits =
        kinds.iter().map(|kind| &kind.mapping).chain([mapping]).flat_map(|mapping| &mapping.submit);
    let is_read_at_submission =
        submits.any(|submit| submit.reads_status) && table.table("query")?.get("url").is_none();
    if !policy.takes_callbacks && !policy.is_queried() && !is_read_at_submission {
        return Err(table.error("takes no callbacks, so nothing could settle its tasks; add a `query` table"));
    }
    Ok(())
}

/// A pattern counts as covered if it matches as a plain text, as `charge.*` does under `*`.
fn uncaught_types_warning(source: &str, forwarded: &[String], listed: &[String]) -> Option<String> {
    let missed =
        forwarded.iter().find(|pattern| !listed.is_empty() && !policy::matches_any(listed, pattern))?;
    Some(format!(
        "`{source}` forwards {missed:?}, but its catch-up would never recover such an event; add that to `catch_up.events`"
    ))
}

fn credential_warnings(source: &str, verification: &Verification) -> Vec<String> {
    let credentials = &verification.credentials;
    let mut warnings = Vec::new();
    if credentials.secrets.iter().chain(&credentials.decrypt_keys).any(|key| key.has_stray_space()) {
        warnings.push(format!("a secret of `{source}` begins or ends with a space, which counts as a part of it; remove the space"));
    }
    if credentials.account.is_some() && !verification.checks_account() {
        warnings.push(format!("the `account` of `{source}` is not checked, since its scheme names no account; for a query's URL, set `query.account`"));
    }
    warnings
}

fn source_policy(source: &str, table: &Table, clients: &Clients, subscribers: &[&Client]) -> Result<Policy> {
    let default = Policy::default();
    let retention = table.or("retention", default.retention, Value::duration)?;
    let remember = table.or("remember", default.remember, |value| match value.duration()? {
        span if span < retention && value.is_own() && table.has_own("retention") => {
            Err(value.error("must be at least as long as `retention`"))
        }
        span => Ok(span),
    })?;
    let owner_case = table.or("owner_case", default.owner_case, Value::word)?;
    // Whichever of the two the user left out gives way to the other.
    let retention = if table.has_own("retention") { retention } else { retention.min(remember) };
    let subscribers = subscribers.iter().filter_map(|client| {
        let subscription = client.subscriptions.get(source)?;
        Some(Subscriber {
            grant: client.grant(source),
            tasks: subscription.tasks,
            events: subscription.events.clone(),
            owner_case,
        })
    });
    let policy = Policy {
        unknown_task: table.or("unknown_task", default.unknown_task, Value::word)?,
        client: client_grant(source, table, clients)?,
        forward: table.list("forward", Value::text)?,
        subscribers: subscribers.collect(),
        owner_case,
        kinds_share_ids: table.or("kinds_share_ids", false, Value::flag)?,
        park_for: table.or("park_for", default.park_for, Value::duration)?,
        retention,
        remember: remember.max(retention),
        journal: table.or("journal", default.journal, Value::flag)?,
        keep_ignored: table.or(
            "keep_ignored",
            default.keep_ignored.min(retention),
            Value::duration_or_zero,
        )?,
        on_conflict: table.or("on_conflict", default.on_conflict, Value::word)?,
        on_deadline: table.or("on_deadline", default.on_deadline, Value::word)?,
        cancels_at_deadline: table.or("cancel_at_deadline", false, Value::flag)?,
        on_unclaimed: table.or("on_unclaimed", default.on_unclaimed, Value::word)?,
        ..default
    };
    let needs_client = [
        ("forward", !policy.forward.is_empty()),
        ("unknown_task", policy.unknown_task == UnknownTask::Adopt),
        ("on_unclaimed", policy.on_unclaimed == OnUnclaimed::Adopt),
    ];
    if let Some((key, _)) = needs_client.iter().find(|(_, is_set)| *is_set && policy.client.is_none()) {
        return Err(table
            .required(key)?
            .error("needs someone to tell; add `client = \"NAME\"` to the source"));
    }
    Ok(policy)
}

fn client_grant(source: &str, table: &Table, clients: &Clients) -> Result<Option<ClientGrant>> {
    let find = |name: &str| {
        let names = || clients.keys().map(|name| &**name).collect::<Vec<_>>();
        let client = clients
            .get(name)
            .ok_or_else(|| format!("names an unknown client; {}", suggest(name, &names())))?;
        client
            .authorize(source)
            .or(Err(format!("may not use this source; add {source:?} to that client's `sources`")))
    };
    table.optional("client", |value| value.parsed(find))
}
