//! Equality of JSON values. Key order, spacing, escapes and the spelling of numbers don't count.

use super::decimal::Decimal;
use std::borrow::Cow;

use super::document::Value;
use super::pointer::Pointer;

/// [`differences`] stops once it has found this many, or once their pointers have this many bytes.
const MAX_DIFFERENCES: usize = 32;
const MAX_POINTER_BYTES: usize = 64 << 10;

/// Whether a member that is null differs from one that is absent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nulls {
    Count,
    AreAbsent,
}

/// Writes the same parts for equal values, and different parts for different ones.
///
/// Stored fingerprints are hashes of these parts, so they must never change.
pub fn write_canonical(value: Value, nulls: Nulls, write: &mut impl FnMut(&[u8])) {
    if value.is_object() {
        write(b"{");
        for (name, value) in sorted_members(value) {
            if nulls == Nulls::Count || !value.is_null() {
                write(b":");
                write(&name);
                write_canonical(value, nulls, write);
            }
        }
        write(b"}");
    } else if value.is_array() {
        write(b"[");
        value.items().for_each(|item| write_canonical(item, nulls, write));
        write(b"]");
    } else {
        let (tag, text) = canonical_scalar(value);
        write(&[tag]);
        write(&text);
    }
}

/// Pointers to the places, at or below `compare`, where two results disagree.
///
/// A result or member that is null or absent on one side agrees with anything.
pub fn differences(a: Value, b: Value, compare: &[Pointer]) -> Vec<String> {
    let mut search = Search { start: "", path: Vec::new(), found: Vec::new(), bytes: 0 };
    for pointer in compare {
        if let (Some(a), Some(b)) = (a.find(pointer), b.find(pointer))
            && a.text() != b.text()
        {
            search.start = pointer.text();
            search.compare(a, b);
        }
    }
    search.found
}

/// Whether [`differences`] may have stopped before the end.
pub fn is_cut(found: &[String]) -> bool {
    found.len() >= MAX_DIFFERENCES || found.iter().map(String::len).sum::<usize>() >= MAX_POINTER_BYTES
}

/// The first difference in each member of two objects, so that a long list of them in one member hides no other.
pub fn first_difference_of_each_member(a: Value, b: Value) -> Vec<String> {
    let (right, whole) = (sorted_members(b), Pointer::parse(""));
    let firsts = sorted_members(a).into_iter().filter_map(|(name, a)| {
        let b = right[right.binary_search_by(|(other, _)| other.cmp(&name)).ok()?].1;
        Some(Pointer::child("", &name) + differences(a, b, whole.as_slice()).first()?)
    });
    firsts.take(MAX_DIFFERENCES).collect()
}

/// The path is kept as steps, and becomes text only for a difference. Building it for every value
/// would copy a long name once for each item below it.
struct Search<'a> {
    start: &'a str,
    path: Vec<Step<'a>>,
    found: Vec<String>,
    bytes: usize,
}

enum Step<'a> {
    Member(Cow<'a, [u8]>),
    Item(usize),
}

impl<'a> Search<'a> {
    fn compare(&mut self, a: Value<'a>, b: Value<'a>) {
        if self.found.len() >= MAX_DIFFERENCES || self.bytes >= MAX_POINTER_BYTES {
            return;
        }
        if a.is_object() && b.is_object() {
            let right = sorted_members(b);
            for (name, a) in sorted_members(a) {
                if let Ok(position) = right.binary_search_by(|(other, _)| other.cmp(&name))
                    && !a.is_null()
                    && !right[position].1.is_null()
                {
                    self.descend(Step::Member(name), a, right[position].1);
                }
            }
        } else if a.is_array() && b.is_array() && a.items().count() == b.items().count() {
            for (position, (a, b)) in a.items().zip(b.items()).enumerate() {
                self.descend(Step::Item(position), a, b);
            }
        } else if a.text() != b.text() && canonical_scalar(a) != canonical_scalar(b) {
            self.report();
        }
    }

    fn descend(&mut self, step: Step<'a>, a: Value<'a>, b: Value<'a>) {
        self.path.push(step);
        self.compare(a, b);
        self.path.pop();
    }

    fn report(&mut self) {
        let mut pointer = self.start.to_owned();
        for step in &self.path {
            pointer += &match step {
                Step::Member(name) => Pointer::child("", name),
                Step::Item(position) => format!("/{position}"),
            };
        }
        if !self.found.contains(&pointer) {
            self.bytes += pointer.len();
            self.found.push(pointer);
        }
    }
}

/// The members sorted by name. Of a repeated name, the last one stays.
fn sorted_members(object: Value<'_>) -> Vec<(Cow<'_, [u8]>, Value<'_>)> {
    let mut members: Vec<_> = object.members().map(|member| (member.name, member.value)).collect();
    members.reverse();
    members.sort_by(|a, b| a.0.cmp(&b.0));
    members.dedup_by(|a, b| a.0 == b.0);
    members
}

/// A type tag, and the one spelling of a string, number or literal.
fn canonical_scalar(value: Value<'_>) -> (u8, Cow<'_, [u8]>) {
    if let Some(text) = value.string() {
        (b'"', text)
    } else if let Some(number) = Decimal::parse(value.text()) {
        (b'#', Cow::Owned(number.canonical().into_bytes()))
    } else {
        (b'=', Cow::Borrowed(value.text().as_bytes()))
    }
}
