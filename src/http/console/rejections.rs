//! The callbacks that this instance has refused.

use axum::extract::State;
use maud::html;

use super::fields::FormFields;
use super::filters;
use super::layout::PageResponse;
use super::list::List;
use super::parts::{ago, message, short_id, table};
use super::session::Session;
use crate::http::state::HttpState;
use crate::service::filters::{Filter, Order, Paging, TimeFilter};
use crate::view::RejectionView;

pub async fn list(State(services): State<HttpState>, session: Session, fields: FormFields) -> PageResponse {
    let now = services.env.now();
    let list = List::new("/console/rejections", &fields)
        .source(&services.config.get())
        .times("Refused", filters::WINDOW);
    let row = |one: &RejectionView| {
        [short_id(&one.source), html! { (one.status) " " (one.code) }, message(&one.detail), ago(one.at, now)]
    };
    let content = filters::read::<TimeFilter>(&fields, Order::Newest, now).and_then(|filter| {
        let mut found = services.status.rejections(filter.window(), Paging { cursor: fields.owned("cursor"), ..Paging::LARGEST })?;
        // A template's name stands for all of its sources, as it does on the overview.
        let config = services.config.get();
        found.items.retain(|one| fields.get("source").is_none_or(|source| [&*one.source, config.label_of(&one.source)].contains(&source)));
        Ok(html! {
            p.quiet {
                "Only the latest refusals are kept, and only those of this instance since it started. For a bad signature, "
                code { "settlehook verify" } " finds the cause."
            }
            (list.items(&found, |all| table("Rejections", ["Source", "Answer", "Cause", "When"], all.iter().map(row))))
        })
    });
    list.page(&session, "Rejections", content)
}
