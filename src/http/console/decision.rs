//! The form of an operator's decision, and the command that it stands for.

use maud::{Markup, html};

use super::fields::FormFields;
use super::parts::{hidden, select};
use super::value::MAX_INLINE;
use crate::domain::Seen;
use crate::domain::{Action, Named, ResolveCommand, State};
use crate::http::problem::Problem;
use crate::json::{Json, pretty};

/// What a `set` says when it has changed nothing.
pub const CONFIRMED: &str =
    "The task had this outcome already, so nobody is notified. Later events can no longer move it.";

const CHOOSE: Option<&str> = Some("choose…");

/// Reads only the fields of the chosen action, since the form holds those of all.
pub fn command(operator: &str, fields: &FormFields) -> Result<ResolveCommand, Problem> {
    let action = fields.word("action")?.ok_or(Problem::invalid("choose an action"))?;
    let only_for = |owner, name| fields.get(name).filter(|_| action == owner);
    let json = |name| match only_for(Action::Set, name) {
        Some(text) => {
            Json::parse(text).map(Some).map_err(|error| Problem::invalid(format!("the {name} is {error}")))
        }
        None if action == Action::Set && fields.get(&format!("has_{name}")).is_some() => {
            Err(Problem::invalid(format!("the {name} is empty; to remove the task's {name}, write `null`")))
        }
        None => Ok(None),
    };
    let (result, error) = (json("result")?, json("error")?);
    let deadline = only_for(Action::Extend, "deadline").map(str::parse).transpose();
    Ok(ResolveCommand {
        note: fields.owned("note"),
        seen: Seen {
            revision: fields.get("revision").and_then(|revision| revision.parse().ok()),
            etag: fields.owned("etag"),
        },
        keeps_result: result.is_none() && only_for(Action::Set, "keeps_result").is_some(),
        keeps_error: error.is_none() && only_for(Action::Set, "keeps_error").is_some(),
        state: only_for(Action::Set, "newState").and_then(State::from_name),
        result,
        error,
        deadline: deadline.map_err(|why| Problem::invalid(format!("the deadline {why}")))?,
        client: only_for(Action::Adopt, "adoptFor").map(String::from),
        task_id: only_for(Action::Bind, "bindTo").map(String::from),
        ..ResolveCommand::new(action, operator.into())
    })
}

/// What an action does. `settled` says whether the task has an outcome, if that is known.
pub fn effect(action: Action, settled: Option<bool>) -> String {
    let notified = match settled {
        Some(true) => "The application is notified again, with task.corrected.",
        Some(false) => "The application gets its task.settled.",
        None => "The application is notified of each task that changes.",
    };
    let effect = match action {
        Action::Accept => return format!("Make the incoming outcome the task's. {notified}"),
        Action::Set => return format!("Give the task an outcome of your own. {notified}"),
        Action::Keep | Action::Auto => {
            "Close the conflict and change nothing. The application is not notified."
        }
        Action::Extend => {
            "Track the task again. The application is notified when it settles, or runs out of time again."
        }
        Action::Adopt => {
            "Register the task for a client and apply its callbacks. That client gets task.settled."
        }
        Action::Replay => {
            "Read the callback again under today's config. The application is notified if it settles a task."
        }
        Action::Bind => {
            "The task exists: register it for this request. The application is notified when it settles."
        }
        Action::Reject => "The task was never created. The application gets request.rejected.",
    };
    effect.into()
}

/// The inputs of `set`. They begin with the task's result and error, so that neither is lost by oversight.
pub fn outcome_inputs(result: Option<&Json>, error: Option<&Json>, typed: &FormFields) -> Markup {
    let terminal = State::ALL.iter().filter(|state| state.is_terminal());
    html! {
        label { "State" (select("newState", CHOOSE, terminal, typed.get("newState"))) }
        @for (label, name, current) in [("Result, as JSON", "result", result), ("Error, as JSON", "error", error)] {
            @let shown = typed.owned(name).or_else(|| pretty(current?.text(), MAX_INLINE));
            @let is_too_large = current.is_some_and(|current| pretty(current.text(), MAX_INLINE).is_none());
            (hidden(&format!("{}_{name}", if is_too_large { "keeps" } else { "has" }), current.map(|_| true)))
            label.grow { (label) textarea name=(name) rows="6" spellcheck="false" placeholder=[is_too_large.then_some("It is too large to edit here. Leave this empty to keep it.")] { (shown.unwrap_or_default()) } }
        }
    }
}

pub fn deadline_input(label: &str, typed: &FormFields) -> Markup {
    html! { label { (label) input name="deadline" value=(typed.get("deadline").unwrap_or("24h")); } }
}

pub fn client_input(
    label: &str,
    clients: impl IntoIterator<Item = impl std::fmt::Display>,
    typed: &FormFields,
) -> Markup {
    html! { label { (label) (select("adoptFor", CHOOSE, clients, typed.get("adoptFor"))) } }
}

pub fn note_input(typed: &FormFields) -> Markup {
    html! { label.grow { "Note" input name="note" maxlength="1000" value=[typed.get("note")]; } }
}
