//! Erasing the content of a task, or of a request that has no task, after a confirmation.

use axum::extract::State;
use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;

use super::decision::note_input;
use super::fields::FormFields;
use super::layout::PageResponse;
use super::parts::{alert, page_of, short_id};
use super::session::{Posted, Session};
use crate::domain::record::EraseCommand;
use crate::http::problem::Problem;
use crate::http::state::HttpState;

pub async fn confirm(session: Session, uri: Uri, place: FormFields) -> PageResponse {
    session.check_can_act()?;
    Ok(page(&session, &uri, place.exact("source")?, place.exact("id")?, &FormFields::default(), None))
}

pub async fn erase(
    State(services): State<HttpState>,
    uri: Uri,
    place: FormFields,
    Posted(session, typed): Posted,
) -> PageResponse {
    let (source, id) = (place.exact("source")?, place.exact("id")?);
    let erased = async {
        typed.get("confirmed").ok_or(Problem::invalid("confirm that this cannot be undone"))?;
        let command = EraseCommand {
            by: session.operator.clone(),
            note: typed.owned("note"),
            force: typed.get("force").is_some(),
        };
        let erased = match subject_of(&uri) {
            "task" => services.histories.erase(&source.into(), &id.into(), command).await.map(drop),
            _ => services.requests.erase(&source.into(), &id.into(), command).await.map(drop),
        };
        erased.map_err(Problem::from)
    };
    Ok(match erased.await {
        Ok(_) => {
            Redirect::to(&format!("{}&done=erased", page_of(&format!("{}s", subject_of(&uri)), source, id)))
                .into_response()
        }
        Err(problem) => {
            (problem.code.status(), page(&session, &uri, source, id, &typed, Some(&problem))).into_response()
        }
    })
}

fn subject_of(uri: &Uri) -> &'static str {
    if uri.path().ends_with("/requests/erase") { "request" } else { "task" }
}

fn page(
    session: &Session,
    uri: &Uri,
    source: &str,
    id: &str,
    typed: &FormFields,
    refused: Option<&Problem>,
) -> Response {
    let content = html! {
        @if let Some(problem) = refused { (alert(&problem.detail)) }
        form.card method="post" {
            (session.proof())
            p {
                "This removes every result, error, reference, metadata value and stored body of " a href=(page_of(&format!("{}s", subject_of(uri)), source, id)) { (short_id(id)) }
                " on " b { (source) } ". Its state stays, and its notifications can never be sent again."
            }
            label.check { input type="checkbox" name="force" checked[typed.get("force").is_some()]; "Also discard its undelivered notifications, and close its open conflicts (force)." }
            label.check { input type="checkbox" name="confirmed" required; "I understand that this cannot be undone." }
            div.row { (note_input(typed)) button.danger { "Erase" } }
        }
    };
    session.page(&format!("Erase a {}", subject_of(uri)), content)
}
