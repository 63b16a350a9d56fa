//! Reads the keys that can differ from one kind of task to another.

use super::fields::{field, path};
use super::keys;
use super::query::{answer_fields, cancel, has_usable_url, is_queried, query, query_table};
use super::table::{Result, Table, Value};
use crate::domain::policy::{Moves, Rules};
use crate::domain::{Named, State};
use crate::provider::{Field, FieldMapping, Kind, Statuses};

pub fn kind(name: &str, own: Table, source: &Table, takes_callbacks: bool) -> Result<(Kind, Rules)> {
    let (events, when) = (own.list("events", Value::text)?, own.list("when", path)?);
    let (ids, id_prefixes) = (own.list("ids", Value::text)?, own.list("id_prefix", Value::text)?);
    if let Some(rate) = own.table("query")?.get("rate") {
        return Err(rate.error("is one for the whole source; move it to the source's own `query` table"));
    }
    // A later release may add a kind, or one of these keys, to a preset. That must not break a config that was valid.
    let is_redefined = own.has_own("events") || own.table("fields")?.has_own("task_id");
    let registered_only = own.get("registered_only").filter(|flag| flag.is_own() || !is_redefined);
    let is_registered_only = registered_only.map_or(Ok(false), |flag| flag.flag())?;
    let (is_own, cancel) = (own.is_own(), own.table("cancel")?);
    let table = own.over(source);
    let query = query_table(&table)?;
    let may_query = has_usable_url(&query) || (is_own && query.get("url").is_none());
    let (mapping, rules) = mapping(&table, true, may_query)?;
    if cancel.is_own() && rules.cancelling.is_none() {
        return Err(
            cancel.error("needs the key `url`, since the preset knows no safe way to cancel this kind")
        );
    }
    if mapping.task_id.is_unset() && takes_callbacks {
        return Err(table.error("needs `fields.task_id`"));
    }
    Ok((
        Kind { name: name.into(), events, when, ids, id_prefixes, is_registered_only, mapping },
        Rules { is_registered_only, ..rules },
    ))
}

/// `has_tasks` is false for a source's own mapping when its tasks are all of its kinds.
pub fn mapping(table: &Table, has_tasks: bool, may_query: bool) -> Result<(FieldMapping, Rules)> {
    let fields = table.table("fields")?.only(keys::FIELDS)?;
    let at = |key| fields.or(key, Field::default(), field);
    let query_table = query_table(table)?;
    let (query, polling) = (may_query && is_queried(&query_table)).then(|| query(table)).transpose()?.unzip();
    let (cancel, cancelling) = if has_tasks { cancel(table)?.unzip() } else { (None, None) };
    let mut statuses = statuses(&table.table("statuses")?.only(keys::STATUSES)?)?;
    if statuses.words.is_empty() && at("task_id")?.is_unset() {
        // A source whose callbacks name no task may leave its words out, if its provider uses the states' own names.
        statuses.words = keys::STATUSES
            .iter()
            .filter_map(|name| Some(((*name).into(), State::from_name(name)?)))
            .collect();
    }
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
        statuses,
        answer: answer_fields(&query_table)?,
        query,
        cancel,
        submit: None,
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
        submitting: None,
        cancelling,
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
