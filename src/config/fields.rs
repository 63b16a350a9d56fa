//! Reads the keys that say where a fact lies in a body.

use super::keys;
use super::table::{Result, Table, Value};
use crate::provider::{Conditions, Field, Origin, Part, Path};

const PATH_FORM: &str = r#"must be a JSON pointer, such as "/data/id""#;

/// A field is a part, `{ join = [parts] }`, or a list of those to try in order.
pub fn field(value: &Value) -> Result<Field> {
    let place = |value: &Value| match value.table().ok().filter(|table| table.get("join").is_some()) {
        Some(table) => table.only(keys::JOIN)?.list("join", part),
        None => Ok(vec![part(value)?]),
    };
    value.list(place).map(Field)
}

pub fn path(value: &Value) -> Result<Path> {
    value.parsed(|text| Path::parse(text).ok_or(PATH_FORM))
}

/// A table of pointers, each with a value or a list of values.
pub fn conditions(table: &Table) -> Result<Conditions> {
    let condition = |(pointer, value): (&str, Value)| {
        let path = Path::parse(pointer)
            .ok_or_else(|| value.error(r#"needs a JSON pointer as its key, such as "/livemode""#))?;
        Ok((path, value.list(Value::scalar)?))
    };
    table.entries().map(condition).collect::<Result<_>>().map(Conditions)
}

fn part(value: &Value) -> Result<Part> {
    if !value.is_table() {
        return Ok(Origin::At(path(value)?).into());
    }
    let table = value.table()?.only(keys::PART)?;
    let mut wanted = conditions(&table.table("where")?)?;
    let mut unwanted = conditions(&table.table("unless")?)?;
    let origin = match (
        table.optional("at", path)?,
        table.optional("text", Value::text)?,
        table.optional("first_of", path)?,
    ) {
        (Some(path), None, None) => Origin::At(path),
        (None, Some(text), None) => Origin::Text(text),
        (None, None, Some(array)) => Origin::FirstOf {
            array,
            wanted: std::mem::take(&mut wanted),
            unwanted: std::mem::take(&mut unwanted),
        },
        _ => return Err(table.error("needs exactly one of `join`, `at`, `text` and `first_of`")),
    };
    let mark = |key| table.optional(key, Value::text).map(|mark| mark.filter(|mark| !mark.is_empty()));
    Ok(Part {
        origin,
        wanted,
        unwanted,
        guard: table.optional("if", path)?,
        exclusion: table.optional("if_not", path)?,
        after: mark("after")?,
        before: mark("before")?,
    })
}
