//! The places where two outcomes differ, each with its path. What is equal is left out.

use maud::{Markup, html};

use super::parts::{badge, plain, table, text};
use super::value::MAX_INLINE;
use crate::json::{Json, Pointer, Value, differences, first_difference_of_each_member, is_cut, pretty};
use crate::telemetry::clip;
use crate::view::SideView;

/// A longer text is shown from shortly before its first difference.
const SHORT_TEXT: usize = 80;
const CONTEXT_CHARS: usize = 40;
const MAX_MARKED_CHARS: usize = 400;
const MAX_PATH_CHARS: usize = 200;
const COLUMNS: [&str; 3] = ["Where", "Confirmed", "Incoming"];

/// `differs` has the places that count under the source's `compare`.
pub fn show(confirmed: &SideView, incoming: &SideView, differs: &[String]) -> Markup {
    let results = [confirmed, incoming].map(|side| side.result.as_ref().map(Json::document));
    let errors = [confirmed, incoming].map(|side| side.error.as_ref().map(Json::document));
    let [results, errors] =
        [&results, &errors].map(|pair| pair.each_ref().map(|side| side.as_ref().map(|side| side.root())));
    let state = (confirmed.state != incoming.state)
        .then(|| [plain("state"), badge(confirmed.state), badge(incoming.state)]);
    let mut rows: Vec<_> =
        state.into_iter().chain(differs.iter().map(|path| row("result", path, results))).collect();
    let all_places = places(results);
    let is_cut = is_cut(differs) || is_cut(&all_places) || is_cut(&places(errors));
    let later =
        results[0].zip(results[1]).filter(|_| is_cut).map(|(a, b)| first_difference_of_each_member(a, b));
    let later =
        later.into_iter().flatten().filter(|path| !differs.contains(path) && !all_places.contains(path));
    rows.extend(later.map(|path| row("result", &path, results)));
    let mut others: Vec<_> = all_places
        .iter()
        .filter(|path| !differs.contains(path))
        .map(|path| row("result", path, results))
        .collect();
    others.extend(places(errors).iter().map(|path| row("error", path, errors)));
    if confirmed.state != incoming.state {
        rows.append(&mut others);
    }
    html! {
        @if !rows.is_empty() { h2 { "Differences" } @if is_cut { p.warning { "This list is cut: it has the first differences, and then one for each further field. Read the whole results before you decide." } } div.differences { (table("Differences", COLUMNS, rows)) } }
        @if !others.is_empty() {
            details.card {
                summary { "Further differences, which the source does not compare (" (others.len()) @if is_cut { " or more" } ")" }
                div.differences { (table("Further differences", COLUMNS, others)) }
            }
        }
    }
}

/// What a task expects, beside what its result has. With `only`, just those places are shown.
pub fn show_expected(title: &str, expect: &Json, result: Option<&Json>, only: Option<&[String]>) -> Markup {
    let (expect, result) = (expect.document(), result.map(Json::document));
    let cell = |value: Option<Value>| match value {
        Some(value) => html! { pre { (text(&clip(value.text(), MAX_MARKED_CHARS))) } },
        None => html! { span.quiet { "none" } },
    };
    let all: Vec<String> =
        expect.root().members().map(|member| String::from_utf8_lossy(&member.name).into()).collect();
    let rows = only.unwrap_or(&all).iter().map(|path| {
        let wanted = expect.root().members().find(|member| *member.name == *path.as_bytes());
        let found = result.as_ref().and_then(|result| result.root().find(&Pointer::parse(path)?));
        [
            html! { code { "result" (text(&clip(path, MAX_PATH_CHARS))) } },
            cell(wanted.map(|member| member.value)),
            cell(found),
        ]
    });
    html! {
        h2 { (title) } div.differences { (table(title, ["Where", "Expected", "Reported"], rows)) }
    }
}

fn places(sides: [Option<Value>; 2]) -> Vec<String> {
    match sides {
        [Some(a), Some(b)] => differences(a, b, Pointer::parse("").as_slice()),
        [None, None] => Vec::new(),
        _ => vec![String::new()],
    }
}

fn row(name: &str, path: &str, sides: [Option<Value>; 2]) -> [Markup; 3] {
    let values = sides.map(|side| side?.find(&Pointer::parse(path)?));
    // Quotes are left off only where both sides are strings, so that "1" and 1 look different.
    let are_strings = values.iter().flatten().all(|value| value.text().starts_with('"'));
    let [a, b] = values.map(|value| value.map(|value| readable(value, are_strings)));
    let (a_text, b_text) = (a.as_deref().unwrap_or_default(), b.as_deref().unwrap_or_default());
    let is_long = a_text.len().max(b_text.len()) > SHORT_TEXT;
    let same_start = if is_long { common_bytes(a_text.chars(), b_text.chars()) } else { 0 };
    let same_end = if is_long {
        common_bytes(a_text[same_start..].chars().rev(), b_text[same_start..].chars().rev())
    } else {
        0
    };
    let place = html! {
        code { (name) (text(&clip(path, MAX_PATH_CHARS))) }
        @if same_start > 0 && are_strings { div.quiet { "from character " (a_text[..same_start].chars().count() + 1) } }
    };
    let [a, b] = [&a, &b].map(|side| match side {
        Some(side) => excerpt(side, same_start, side.len() - same_end),
        None => html! { span.quiet { "none" } },
    });
    [place, a, b]
}

fn readable(value: Value, without_quotes: bool) -> String {
    let string = without_quotes.then(|| value.scalar()).flatten();
    string.or_else(|| pretty(value.text(), 16 * MAX_INLINE)).unwrap_or_else(|| value.text().into())
}

fn common_bytes(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

/// The part of a text from `start` to `end`, marked, with a little of what lies around it.
fn excerpt(whole: &str, start: usize, end: usize) -> Markup {
    let from = whole[..start].char_indices().nth_back(CONTEXT_CHARS).map_or(0, |(at, _)| at);
    html! { pre {
        @if from > 0 { "…" } (text(&whole[from..start]))
        mark { (text(&clip(&whole[start..end], MAX_MARKED_CHARS))) }
        (text(&clip(&whole[end..], CONTEXT_CHARS)))
    } }
}
