//! What every list has: its filter, its pages, and the forms of its bulk actions.

use std::fmt::Display;

use axum::response::IntoResponse;
use maud::{Markup, html};

use super::fields::FormFields;
use super::filters;
use super::layout::PageResponse;
use super::parts::{alert, hidden, link, select};
use super::session::Session;
use crate::config::Config;
use crate::http::problem::{Code, Problem};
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

    /// The sources of a template can be thousands, so with those a name is typed.
    pub fn source(self, config: &Config) -> Self {
        if config.templates.is_empty() {
            self.choice("Source", "source", config.sources.keys())
        } else {
            self.text("Source", "source")
        }
    }

    pub fn text(mut self, label: &str, name: &str) -> Self {
        self.inputs.push(html! { label { (label) input name=(name) value=[self.fields.get(name)]; } });
        self
    }

    /// `event` says which time is meant, as in "Opened".
    pub fn times(mut self, event: &str, names: [&str; 2]) -> Self {
        self.inputs.push(time_inputs(self.fields, event, names));
        self
    }

    /// The whole page. A mistake in the filter is shown under it, with all that was typed.
    pub fn page(&self, session: &Session, title: &str, content: Result<Markup, Problem>) -> PageResponse {
        let filter = html! { form.row.filter action=(self.path) { @for input in &self.inputs { (input) } button { "Filter" } } };
        match content {
            Ok(content) => Ok(session.page(title, html! { (filter) (content) })),
            Err(problem) if problem.code == Code::Invalid => {
                Ok((problem.code.status(), session.page(title, html! { (filter) (alert(&problem.detail)) }))
                    .into_response())
            }
            Err(problem) => Err(problem.into()),
        }
    }

    /// One page of items, which `table` lays out, and how much of the list that is.
    pub fn items<T>(&self, page: &Page<T>, table: impl FnOnce(&[T]) -> Markup) -> Markup {
        let is_first = self.fields.get("cursor").is_none();
        html! {
            @match (page.items.len(), &page.next) {
                (0, Some(_)) => p.card { "No match so far. The search goes on with the next page." },
                (0, None) => p.card { @if is_first { "Nothing matches." } @else { "There are no further matches." } },
                (count, next) => {
                    p.quiet.count {
                        (count) @if is_first && next.is_none() { " in all." } @else { " on this page." }
                        @if next.is_some() { " The list goes on." }
                    }
                    (table(&page.items))
                },
            }
            @if page.next.is_some() { p { a rel="next" href=(self.address(page.next.as_deref())) { "Next page" } } }
        }
    }

    /// A form that leads to the preview of `job` on everything that the filter matches.
    pub fn bulk_form(&self, job: &str, title: &str, inputs: Markup) -> Markup {
        html! {
            form.card id=(job) action="/console/preview" {
                h2 { (title) }
                (hidden("job", Some(job))) (hidden("back", Some(self.address(None))))
                @for name in filters::all_names() { (hidden(name, self.fields.get(name))) }
                div.row { (inputs) button { "Preview" } }
            }
        }
    }

    /// The list's own address, with its filter.
    pub fn address(&self, cursor: Option<&str>) -> String {
        let filter = filters::all_names().map(|name| (name, self.fields.get(name)));
        link(self.path, &filter.chain([("cursor", cursor)]).collect::<Vec<_>>())
    }
}

pub fn time_inputs(fields: &FormFields, event: &str, names: [&str; 2]) -> Markup {
    html! {
        @for (end, name) in ["since", "until"].into_iter().zip(names) {
            label.time { (event) " " (end) " (UTC)" input name=(name) value=[fields.get(name)] placeholder="2h, or 2026-01-31 09:00"; }
        }
    }
}
