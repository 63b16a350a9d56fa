//! Reads a source's table, laid over its preset.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use toml::de::DeTable;

use super::fields::{conditions, field, path};
use super::model::Client;
use super::signature::{self, Verification};
use super::table::{Result, Table, Value, suggest};
use super::{calls, catch_up, keys, reading, submit};
use crate::domain::policy::OnUnclaimed;
use crate::domain::policy::{self, ClientGrant, Moves, OnConflict, Rules, Subscriber, UnknownTask};
use crate::domain::{ClientName, Named, Policy, State};
use crate::provider::presets::PRESETS;
use crate::provider::{CallLimits, Field, FieldMapping, Kind, Source, Statuses};

type Clients = BTreeMap<ClientName, Arc<Client>>;

pub fn source(name: &str, own: &Table, clients: &Clients, subscribers: &[&Client]) -> Result<Source> {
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
    let verification = signature::verification(&signature, &table)?;
    // A preset's `confirm` holds only where the config can query.
    let wants_confirming = table.or("confirm", false, Value::flag)?;

    let kind_tables = table.table("kinds")?.named(keys::KIND)?;
    let has_own_tasks = kind_tables.is_empty();
    let (mapping, rules) = mapping(&table, has_own_tasks, has_own_tasks)?;
    let mut policy = Policy {
        rules,
        names_owners: !mapping.owner.is_unset(),
        ..source_policy(name, &table, clients, subscribers)?
    };
    let mut kinds = Vec::new();
    for (name, kind_table) in kind_tables {
        let (kind, rules) = kind(name, kind_table, &table)?;
        policy.kinds.push(policy::Kind { name: name.into(), id_prefixes: kind.id_prefixes.clone(), rules });
        policy.names_owners |= !kind.mapping.owner.is_unset();
        kinds.push(kind);
    }
    if !has_own_tasks && !policy.is_queried() {
        // No kind has a URL, so a `query` table that the user wrote lacks one.
        calls::query(&table)?;
    }
    let mut warnings = credential_warnings(name, &verification);
    let (submit, submitting) = submit::submit(name, &table, &verification, &policy, &mut warnings)?.unzip();
    let (event_list, catching_up) = catch_up::catch_up(&table)?.unzip();
    policy.submitting = submitting;
    policy.catching_up = catching_up;
    warnings.extend(
        event_list.as_ref().and_then(|list| uncaught_types_warning(name, &policy.forward, &list.events)),
    );
    if policy.on_conflict == OnConflict::AskProvider && !policy.is_queried() {
        return Err(table
            .required("on_conflict")?
            .error("needs a way to ask; add a `query` table to the source"));
    }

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
        tolerance: table.or("tolerance", Duration::from_secs(300), Value::duration)?,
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
        submit: submit.map(Arc::new),
        event_list: event_list.map(Arc::new),
        calls: CallLimits { concurrency: calls::concurrency(&table, 16)?, rate: calls::rate(&table)? },
        policy,
        warnings,
    })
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

fn kind(name: &str, own: Table, source: &Table) -> Result<(Kind, Rules)> {
    let (events, when) = (own.list("events", Value::text)?, own.list("when", path)?);
    let (ids, id_prefixes) = (own.list("ids", Value::text)?, own.list("id_prefix", Value::text)?);
    if let Some(rate) = own.table("query")?.get("rate") {
        return Err(rate.error("is one for the whole source; move it to the source's own `query` table"));
    }
    // A later release may add a kind, or one of these keys, to a preset. That must not break a config that was valid.
    let is_redefined = own.has_own("events") || own.table("fields")?.has_own("task_id");
    let registered_only = own.get("registered_only").filter(|flag| flag.is_own() || !is_redefined);
    let is_registered_only = registered_only.map_or(Ok(false), |flag| flag.flag())?;
    let is_own = own.is_own();
    let table = own.over(source);
    let (mapping, rules) = mapping(&table, true, is_own || table.table("query")?.get("url").is_some())?;
    if mapping.task_id.is_unset() {
        return Err(table.error("needs `fields.task_id`"));
    }
    Ok((
        Kind { name: name.into(), events, when, ids, id_prefixes, is_registered_only, mapping },
        Rules { is_registered_only, ..rules },
    ))
}

/// `has_tasks` is false for a source's own mapping when its tasks are all of its kinds.
fn mapping(table: &Table, has_tasks: bool, may_query: bool) -> Result<(FieldMapping, Rules)> {
    let fields = table.table("fields")?.only(keys::FIELDS)?;
    let at = |key| fields.or(key, Field::default(), field);
    let (query, polling) = if may_query { calls::query(table)?.unzip() } else { (None, None) };
    let mapping = FieldMapping {
        event_id: at("event_id")?,
        event_type: at("event_type")?,
        task_id: at("task_id")?,
        status: at("status")?,
        result: at("result")?,
        error: at("error")?,
        owner: at("owner")?,
        request_id: at("request_id")?,
        occurred_at: at("occurred_at")?,
        related_id: at("related_id")?,
        statuses: statuses(&table.table("statuses")?.only(keys::STATUSES)?)?,
        query,
    };
    // A hint needs no status, but the answer to its query does.
    let lacks_status =
        mapping.status.is_unset() && !(mapping.query.is_some() && table.or("confirm", false, Value::flag)?);
    if has_tasks && !mapping.task_id.is_unset() && (lacks_status || mapping.statuses.words.is_empty()) {
        return Err(table.error("has tasks, so it needs `fields.status` and a `statuses` table"));
    }
    let default = Rules::default();
    let rules = Rules {
        compare: table.or("compare", default.compare, |value| value.list(Value::pointer))?,
        allow: table.or("allow", default.allow, moves)?,
        deadline: table.or("deadline", default.deadline, |value| value.parsed(str::parse))?,
        polling,
        lag: table.table("query")?.or("lag", default.lag, Value::duration_or_zero)?,
        is_registered_only: false,
    };
    let has_evidence = !has_tasks || !mapping.occurred_at.is_unset() || mapping.query.is_some();
    if let Some(state) = rules.allow.cycle().filter(|_| !has_evidence && table.has_own("allow")) {
        return Err(table.required("allow")?.error(format_args!(
            "has a cycle through `{state}`, and nothing tells which outcome came later; add `fields.occurred_at` or a `query` table, or remove a move"
        )));
    }
    Ok((mapping, rules))
}

/// The user's words add to the preset's. One that both have goes to the state that the user gave it.
fn statuses(table: &Table) -> Result<Statuses> {
    let mut entries: Vec<_> =
        keys::STATUSES.iter().flat_map(|name| table.all(name).map(|words| (*name, words))).collect();
    entries.sort_by_key(|(_, words)| !words.is_own());
    let mut known: Vec<(String, State)> = Vec::new();
    for (name, words) in entries {
        let Some(state) = State::from_name(name) else { continue };
        for word in words.list(|word| Ok(word.text()?.trim().to_lowercase()))? {
            match known.iter().find(|(other, _)| *other == word) {
                Some((_, other)) if words.is_own() && *other != state => {
                    return Err(words
                        .error(format_args!("has {word:?}, which is also a word for `{other}`; keep one")));
                }
                Some(_) => {}
                None => known.push((word, state)),
            }
        }
    }
    let hints = table.all("hint").map(|words| words.list(|word| Ok(word.text()?.trim().to_lowercase())));
    Ok(Statuses { words: known, hints: hints.collect::<Result<Vec<_>>>()?.concat() })
}

fn moves(value: &Value) -> Result<Moves> {
    let terminal = |name: &str| State::from_name(name.trim()).filter(|state| state.is_terminal());
    let one = |text: &str| {
        let found = text
            .split_once("->")
            .and_then(|(from, to)| terminal(from).zip(terminal(to)))
            .filter(|(from, to)| from != to);
        found.ok_or(r#"must hold moves between succeeded, failed and canceled, such as "succeeded->failed""#)
    };
    Ok(Moves::new(value.list(|item| item.parsed(one))?))
}
