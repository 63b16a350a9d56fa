//! The sources that platforms have made from templates.

use axum::extract::State;
use maud::html;

use super::fields::FormFields;
use super::filters;
use super::layout::PageResponse;
use super::list::List;
use super::parts::{badge, link, message, table, utc};
use super::session::Session;
use crate::http::state::HttpState;
use crate::service::filters::Order;
use crate::view::SourceView;

pub async fn list(State(services): State<HttpState>, session: Session, fields: FormFields) -> PageResponse {
    let config = services.config.get();
    let list = List::new("/console/sources", &fields).text("Part of the name", "text").choice(
        "Template",
        "template",
        config.templates.keys(),
    );
    let row = |source: &SourceView| {
        let of_source =
            |section: &str| link(&format!("/console/{section}"), &[("source", Some(&source.name))]);
        [
            html! { a href=(of_source("tasks")) { (source.name) } },
            source
                .error
                .as_deref()
                .map_or_else(|| badge("working"), |error| html! { (badge("failing")) " " (message(error)) }),
            html! {
                @for section in ["callbacks", "conflicts", "rejections"] { a href=(of_source(section)) { (section) } " " }
                @if config.policy(&source.name).catching_up.is_some() { a href=(of_source("catch-up")) { "catch-up" } }
            },
            utc(source.created_at),
            utc(source.updated_at),
        ]
    };
    let content = async {
        let filter = filters::read(&fields, Order::Oldest, services.env.now())?;
        let found = services.source_manager.list(None, filter, filters::paging(&fields)).await?;
        Ok(list.items(&found, |all| {
            table(
                "Sources",
                ["Source", "Its settings", "See", "Created", "Values changed"],
                all.iter().map(row),
            )
        }))
    };
    list.page(&session, "Sources from templates", content.await)
}
