//! What every list has: its filter, its pages, and the forms of its bulk actions.

use std::fmt::Display;

use maud::{Markup, html};

use super::fields::FormFields;
use super::filters::NAMES;
use super::parts::{hidden, link, select};
use crate::view::Page;

pub struct List<'a> {
    path: &'static str,
    fields: &'a FormFields,
    inputs: Vec<Markup>,
}

impl<'a> List<'a> {
    pub fn new(path: &'static str, fields: &'a FormFields) -> Self {
        Self { path, fields, inputs: Vec::new() }
    }

    pub fn choice(self, label: &str, name: &str, options: impl IntoIterator<Item = impl Display>) -> Self {
        self.choice_or("any", label, name, options)
    }

    /// `blank` says what the list shows while nothing is chosen.
    pub fn choice_or(
        mut self,
        blank: &str,
        label: &str,
        name: &str,
        options: impl IntoIterator<Item = impl Display>,
    ) -> Self {
        let chosen = self.fields.get(name).filter(|chosen| *chosen != blank);
        let mut options: Vec<_> =
            options.into_iter().map(|option| option.to_string()).filter(|option| option != blank).collect();
        // A source or client can have left the config, and the filter has to show it all the same.
        options.extend(chosen.map(String::from).filter(|chosen| !options.contains(chosen)));
        self.inputs.push(html! { label { (label) (select(name, Some(blank), options, chosen)) } });
        self
    }

    pub fn text(mut self, label: &str, name: &str) -> Self {
        self.inputs.push(html! { label { (label) input name=(name) value=[self.fields.get(name)]; } });
        self
    }

    /// The filter, and under it one page, whose items `table` lays out.
    pub fn show<T>(&self, page: &Page<T>, table: impl FnOnce(&[T]) -> Markup) -> Markup {
        let next = [&self.filter()[..], &[("cursor", page.next.as_deref())]].concat();
        html! {
            form.row.filter action=(self.path) { @for input in &self.inputs { (input) } (window(self.fields)) button { "Filter" } }
            @if !page.items.is_empty() { (table(&page.items)) }
            @else if page.next.is_some() { p.card { "No match so far. The search goes on with the next page." } }
            @else { p.card { "Nothing matches." } }
            @if page.next.is_some() { p { a rel="next" href=(link(self.path, &next)) { "Next page" } } }
        }
    }

    /// A form that leads to the preview of `job` on everything that the filter matches.
    pub fn bulk_form(&self, job: &str, title: &str, inputs: Markup) -> Markup {
        html! {
            form.card id=(job) action="/console/preview" {
                h2 { (title) }
                (hidden("job", Some(job)))
                @for (name, value) in self.filter() { (hidden(name, value)) }
                div.row { (inputs) button { "Preview" } }
            }
        }
    }

    fn filter(&self) -> Vec<(&'static str, Option<&'a str>)> {
        NAMES.into_iter().chain(["since", "until"]).map(|name| (name, self.fields.get(name))).collect()
    }
}

/// The inputs for `since` and `until`.
pub fn window(fields: &FormFields) -> Markup {
    html! {
        @for (label, name) in [("Since", "since"), ("Until", "until")] {
            label { (label) input name=(name) value=[fields.get(name)] placeholder="e.g. 2h" title="How long ago, such as 2h, or a time in UTC, such as 2026-01-31 09:00"; }
        }
    }
}
