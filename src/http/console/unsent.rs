//! The pages that keep what an operator has typed, when their session has ended under a form.

use axum::response::Response;
use maud::{Markup, html};

use super::fields::FormFields;
use super::layout::{self, Menu};
use super::parts::{alert, facts, hidden, text};

/// `unsent` is an encoded form that was meant for `next`.
pub fn sign_in_page(next: Option<&str>, unsent: Option<&str>, why: Option<&str>) -> Response {
    let form = html! {
        form.card.narrow method="post" action="/console/sign-in" {
            @if let Some(why) = why { (alert(why)) }
            label { "Operator token" input type="password" name="token" required autofocus autocomplete="current-password"; }
            p.quiet { "It is the " code { "token" } " under " code { "[operators.NAME]" } " in the config file." }
            (hidden("next", next)) (hidden("unsent", unsent))
            button.primary { "Sign in" }
        }
    };
    layout::page(Menu::Hidden, "Sign in", form)
}

/// The form still carries what the operator saw, so it is refused if its task has changed meanwhile.
pub fn send_again_page(action: &str, typed: &FormFields, proof: Markup) -> Response {
    let shown = [("Action", "action"), ("State", "newState"), ("Note", "note")];
    let form = html! {
        form.card method="post" action=(action) {
            p { "Nothing was changed, because the form was from an earlier sign-in. It still has all that you typed." }
            (facts(shown.map(|(label, name)| (label, typed.get(name).map(text)))))
            (proof)
            @for (name, value) in typed.without(&["proof"]).pairs() { (hidden(name, Some(value))) }
            div.row { button.primary { "Send it now" } a href="/console" { "Leave it" } }
        }
    };
    layout::page(Menu::Shown(""), "Your form was not sent", form)
}
