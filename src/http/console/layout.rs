//! The frame of every page, and the page of a refusal.

use axum::extract::FromRequestParts;
use axum::http::header::{HeaderValue, REFRESH};
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::parts::alert;
use crate::http::extract::Ids;
use crate::http::problem::{Code, Problem};
use crate::http::state::HttpState;

pub type PageResponse = Result<Response, ErrorPage>;

const SECTIONS: [(&str, &str); 6] = [
    ("Overview", "/console"),
    ("Conflicts", "/console/conflicts"),
    ("Tasks", "/console/tasks"),
    ("Callbacks", "/console/callbacks"),
    ("Notifications", "/console/notifications"),
    ("Rejections", "/console/rejections"),
];

pub enum Menu<'a> {
    Hidden,
    /// With the operator's name, as far as it is known.
    Shown(&'a str),
}

pub fn page(menu: Menu, title: &str, content: Markup) -> Response {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · settlehook" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/console/console.css";
            }
            body {
                header {
                    a.brand href="/console" { "settlehook" }
                    @if let Menu::Shown(operator) = menu {
                        nav aria-label="Sections" {
                            @for (name, path) in SECTIONS {
                                a href=(path) aria-current=[name.starts_with(title).then_some("page")] { (name) }
                            }
                        }
                        form.search role="search" action="/console/search" {
                            input type="search" name="q" required accesskey="s" aria-label="Search" placeholder="Search for any id";
                        }
                        form method="post" action="/console/sign-out" { button { "Sign out " (operator) } }
                    }
                }
                main { h1 { (title) } (content) }
            }
        }
    };
    Html(markup.into_string()).into_response()
}

/// Makes the browser load a page again each second, while its work goes on.
pub fn refreshing(mut page: Response, is_running: bool) -> Response {
    page.headers_mut().extend(is_running.then(|| (REFRESH, HeaderValue::from_static("1"))));
    page
}

/// A refusal, as a page that says what to do next.
pub struct ErrorPage(Problem);

impl<P: Into<Problem>> From<P> for ErrorPage {
    fn from(problem: P) -> Self {
        Self(problem.into())
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let advice = match self.0.code {
            Code::Unavailable => "Check the store, and reload this page. Doing the same again is safe.",
            Code::Damaged => {
                "The manual's page on troubleshooting says how to repair a record. Everything else goes on working."
            }
            Code::NotFound => "It may have expired. Check the link, or look in the lists.",
            _ => "Nothing was changed. Go back and try again.",
        };
        let content =
            html! { (alert(&self.0.detail)) p { (advice) " " a href="/console" { "To the overview" } } };
        (self.0.code.status(), page(Menu::Shown(""), "That did not work", content)).into_response()
    }
}

/// The id in a page's path. One that cannot be read is refused with a page.
pub struct PathId(pub String);

impl FromRequestParts<HttpState> for PathId {
    type Rejection = ErrorPage;

    async fn from_request_parts(parts: &mut Parts, services: &HttpState) -> Result<Self, ErrorPage> {
        Ok(Self(Ids::from_request_parts(parts, services).await?.0))
    }
}
