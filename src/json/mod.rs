//! JSON that keeps its text, so that no number is rounded on the way to the client.
//!
//! [`Json`] owns a valid text. A [`Document`] borrows one and finds its [`Value`]s. Everything here
//! takes time in proportion to the text, however wide or deep it is.

mod compare;
mod decimal;
mod document;
mod insert;
mod owned;
mod pick;
mod pointer;
mod pretty;
mod redact;
mod split;
mod tree;

pub use compare::{Nulls, differences, first_difference_of_each_member, is_cut, write_canonical};
pub use decimal::Decimal;
pub use document::{Document, JsonError, Value};
pub use owned::Json;
pub use pick::pick;
pub use pointer::{Pointer, WILDCARD};
pub use pretty::{is_hidden, pretty};
pub use redact::{RedactedPlace, Redaction};
pub use split::{Item, split};
pub use tree::Tree;

#[cfg(test)]
mod tests;
