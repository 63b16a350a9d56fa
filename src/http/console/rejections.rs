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
    let window = filters::read::<TimeFilter>(&fields, Order::Newest, now)?.window();
    let mut found =
        services.status.rejections(window, Paging { cursor: fields.owned("cursor"), ..Paging::LARGEST })?;
    found.items.retain(|one| fields.get("source").is_none_or(|source| source == one.source));
    let list = List::new("/console/rejections", &fields).choice(
        "Source",
        "source",
        services.config.get().sources.keys(),
    );
    let row = |one: &RejectionView| {
        [short_id(&one.source), html! { (one.status) " " (one.code) }, message(&one.detail), ago(one.at, now)]
    };
    let content = html! {
        p.quiet { "The latest callbacks that this instance refused. For a bad signature, " code { "settlehook verify" } " finds the cause." }
        (list.show(&found, |all| table("Rejections", ["Source", "Answer", "Cause", "When"], all.iter().map(row))))
    };
    Ok(session.page("Rejections", content))
}
