//! Small pieces that several pages use.

use std::fmt::Display;

use maud::{Markup, html};

use crate::domain::{End, Time};
use crate::json::is_hidden;
use crate::telemetry::clip;
use crate::view::{AttemptView, ids};

/// In a table, an id is cut to this many characters.
const SHORT_ID: usize = 44;

pub fn sentence(text: &str) -> String {
    let mut chars = text.chars();
    format!("{}{}.", chars.next().unwrap_or(' ').to_uppercase(), chars.as_str())
}

/// One of our messages, in which backticks stand around the API's words.
pub fn message(message: &str) -> Markup {
    html! { @for (position, part) in sentence(message).split('`').enumerate() {
        @if position % 2 == 1 { code { (text(part)) } } @else { (text(part)) }
    } }
}

pub fn alert(why: &str) -> Markup {
    html! { p.alert role="alert" { (message(why)) } }
}

/// Text from outside. What could not be seen in it, or would reorder it, is spelled out.
pub fn text(text: &str) -> Markup {
    let is_spelled_out = |c: char| is_hidden(c) && !matches!(c, '\n' | '\t');
    html! { @for piece in text.split_inclusive(is_spelled_out) {
        @match piece.chars().next_back().filter(|last| is_spelled_out(*last)) {
            Some(last) => { (piece[..piece.len() - last.len_utf8()]) span.escape { (format!("\\u{:04x}", u32::from(last))) } },
            None => (piece),
        }
    } }
}

pub fn short_id(id: &str) -> Markup {
    html! { bdi.id { (text(&clip(id, SHORT_ID))) } }
}

/// A very long one scrolls in a box of its own.
pub fn whole_id(id: &str) -> Markup {
    html! { bdi.id.long[id.len() > 200] { (text(id)) } }
}

/// A path with those of `query` that have a value.
pub fn link(path: &str, query: &[(&str, Option<&str>)]) -> String {
    let given = query.iter().filter_map(|(name, value)| Some((name, (*value)?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

/// The page of a task or of a request.
pub fn page_of(section: &str, source: &str, id: &str) -> String {
    link(&format!("/console/{section}"), &[("source", Some(source)), ("id", Some(id))])
}

pub fn task_link(source: &str, task_id: &str) -> Markup {
    html! { a href=(page_of("tasks", source, task_id)) { (short_id(task_id)) } }
}

pub fn request_link(source: &str, request_id: &str) -> Markup {
    html! { a href=(page_of("requests", source, request_id)) { (short_id(request_id)) } }
}

/// The page of a conflict, callback or notification, if the id has the form of one of theirs.
pub fn page_by_id(id: &str) -> Option<String> {
    let sections = [
        ("conflicts", ids::parse_conflict(id).is_ok()),
        ("callbacks", ids::parse_callback(id).is_ok()),
        ("notifications", ids::parse_notification(id).is_ok()),
    ];
    sections.iter().find(|(_, fits)| *fits).map(|(section, _)| format!("/console/{section}/{id}"))
}

/// `word` is one of ours, and also picks the colour.
pub fn badge(word: impl Display) -> Markup {
    html! { span class={ "badge " (word) } { (word) } }
}

/// How long ago a time was, or how far ahead it is.
pub fn ago(at: Time, now: Time) -> Markup {
    let span = match now.since(at).max(at.since(now)).as_secs() {
        seconds @ ..90 => format!("{seconds} s"),
        seconds @ ..5400 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    };
    html! { time datetime=(at) title=(at) { @if at.since(now).as_secs() > 0 { "in " (span) } @else { (span) " ago" } } }
}

/// A time to the second, for comparing with logs.
pub fn utc(at: Time) -> Markup {
    html! { time datetime=(at) title=(at) { (at.to_string()[..19].replace('T', " ")) " UTC" } }
}

/// Names and values. One without a value is left out.
pub fn facts(facts: impl IntoIterator<Item = (&'static str, Option<Markup>)>) -> Markup {
    html! { dl { @for (name, value) in facts { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } } } }
}

/// A drop-down whose first choice, `blank`, has no value.
pub fn select(
    name: &str,
    blank: Option<&str>,
    options: impl IntoIterator<Item = impl Display>,
    chosen: Option<&str>,
) -> Markup {
    html! {
        select name=(name) {
            @if let Some(blank) = blank { option value="" { (blank) } }
            @for option in options { option selected[Some(option.to_string().as_str()) == chosen] { (option) } }
        }
    }
}

pub fn hidden(name: &str, value: Option<impl Display>) -> Markup {
    html! { @if let Some(value) = value { input type="hidden" name=(name) value=(value); } }
}

/// On a narrow screen each row becomes a block, with each column's name beside its value.
pub fn table<const N: usize>(
    label: &str,
    columns: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
) -> Markup {
    html! {
        table aria-label=(label) {
            thead { tr { @for column in columns { th scope="col" { (column) } } } }
            tbody { @for row in rows { tr { @for (cell, column) in row.iter().zip(columns) {
                td data-label=(column) { @if !cell.0.is_empty() { div { (cell) } } }
            } } } }
        }
    }
}

pub fn plain(value: impl Display) -> Markup {
    html! { (value) }
}

pub fn attempts(attempts: &[AttemptView]) -> Markup {
    let row = |attempt: &AttemptView| {
        let answer = html! { @if let Some(answer) = &attempt.answer { pre { (text(answer)) } } };
        let end = match (attempt.end, attempt.http_status) {
            (End::Complete, Some(status)) => format!("Answered, with the status {status}"),
            (End::Complete, None) => "A worker gave it back".into(),
            (End::ClosedEarly, _) => "The connection broke before the answer was whole".into(),
            (End::Timeout, _) => "No whole answer came in time".into(),
            (End::TooLarge, _) => "The answer was too large to read".into(),
            (End::NotConnected, _) => "No connection, so nothing was sent".into(),
        };
        [utc(attempt.at), plain(end), answer]
    };
    table("Attempts", ["Begun", "How it ended", "Answer"], attempts.iter().map(row))
}
