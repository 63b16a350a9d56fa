//! Reads the API's answers, and lays their fields out for people.

use serde::Serialize;

use crate::cli::output::{facts, table};
use crate::json::{Json, Pointer, Value};

/// An answer, read by pointers so that a newer server's extra fields do no harm.
#[derive(Serialize)]
pub struct Fields(pub Json);

impl Fields {
    pub fn page(items: Vec<Self>, next: Option<&str>, skipped: Vec<Self>) -> Self {
        #[derive(Serialize)]
        struct Page<'a> {
            items: Vec<Fields>,
            next: Option<&'a str>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            skipped: Vec<Fields>,
        }
        Self(Json::of(&Page { items, next, skipped }))
    }

    /// A string's text, any other value's JSON, or nothing.
    pub fn text(&self, pointer: &str) -> String {
        self.read(pointer, |value| value.scalar().unwrap_or_else(|| value.text().into())).unwrap_or_default()
    }

    pub fn json(&self, pointer: &str) -> Json {
        self.read(pointer, |value| value.into()).unwrap_or_else(|| Json::of(&()))
    }

    pub fn list(&self, pointer: &str) -> Vec<Self> {
        self.read(pointer, |list| list.items().map(|item| Self(item.into())).collect()).unwrap_or_default()
    }

    fn read<T>(&self, pointer: &str, read: impl FnOnce(Value) -> T) -> Option<T> {
        self.0.document().root().find(&Pointer::parse(pointer)?).map(read)
    }

    /// The cursor of a page's next page.
    pub fn next(&self) -> Option<String> {
        Some(self.text("/next")).filter(|next| !next.is_empty())
    }

    pub fn joined(&self, pointer: &str) -> String {
        self.lines(pointer, |item| item.text(""))
    }

    pub fn lines(&self, pointer: &str, describe: fn(&Self) -> String) -> String {
        self.list(pointer).iter().map(|item| describe(item).trim().to_owned()).collect::<Vec<_>>().join(", ")
    }

    /// An object's names, each with its value as text.
    pub fn members(&self, pointer: &str) -> Vec<(String, String)> {
        self.read(pointer, |object| {
            object
                .members()
                .map(|member| {
                    (
                        String::from_utf8_lossy(&member.name).into(),
                        member.value.text().trim_matches('"').into(),
                    )
                })
                .collect()
        })
        .unwrap_or_default()
    }

    /// An object's members, as `name value`, without the zeros.
    pub fn pairs(&self, pointer: &str) -> String {
        let counted = self.members(pointer).into_iter().filter(|(_, value)| value != "0");
        counted.map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
    }

    pub fn facts(&self, wanted: &[(&str, &str)]) {
        facts(wanted.iter().map(|(name, pointer)| (*name, self.text(pointer))));
    }
}

pub fn rows<const N: usize>(items: &[Fields], columns: [(&str, &str); N]) {
    table(
        columns.map(|(name, _)| name),
        items.iter().map(|item| columns.map(|(_, pointer)| item.text(pointer))),
    );
}
