//! A provider's own list of events: the call for each page, and what a page holds.

use hyper::Uri;

use super::endpoint::Endpoint;
use super::field::Field;
use super::placeholder::Values;
use super::time::parse_time;
use super::url::{follow_on_same_origin, with_parameter};
use crate::domain::catch_up::Run;
use crate::domain::policy::matches_any;
use crate::domain::{MAX_ID, Time};
use crate::json::{Document, Json, Pointer, Value};
use crate::outbound::Call;

pub struct EventList {
    pub endpoint: Endpoint,
    /// Where a page has its array of events.
    pub items: Pointer,
    /// Where an event says when it happened.
    pub time: Field,
    /// Patterns of the event types to take. With none, all are taken.
    pub events: Vec<String>,
    /// Where a page says whether there is another. Without it, the last page is the one that leads nowhere.
    pub has_more: Option<Pointer>,
    pub paging: Paging,
}

/// How a page leads to the next.
pub enum Paging {
    /// It holds the next one's URL.
    Link(Pointer),
    /// It holds a value for this query parameter.
    Cursor { parameter: String, in_page: Pointer },
    /// Its last event holds a value for this query parameter.
    LastEvent { parameter: String, in_event: Pointer },
}

pub struct EventPage {
    /// The events of the run's window with their times, earliest first.
    pub events: Vec<(Time, Json)>,
    /// The position of the next page, if there is one.
    pub next: Option<String>,
}

impl EventList {
    /// The call for the page that a run stands at.
    pub fn call(&self, run: &Run) -> Result<Call, String> {
        let values = Values { window: Some((run.since, run.until)), ..Values::default() };
        let mut call = self.endpoint.call(values)?;
        match (&self.paging, &run.position) {
            (_, None) => {}
            (Paging::Link(_), Some(link)) => call.url = follow_link(&call.url, link)?,
            (Paging::Cursor { parameter, .. } | Paging::LastEvent { parameter, .. }, Some(cursor)) => {
                call.url = with_parameter(&call.url, parameter, cursor)?;
            }
        }
        Ok(call)
    }

    /// Reads a page. One that lacks anything is an error, and is never taken for the last.
    ///
    /// Events before `oldest` are left out, whatever the provider made of the window.
    pub fn read_page(
        &self,
        body: &[u8],
        run: &Run,
        oldest: Time,
        event_type: &Field,
    ) -> Result<EventPage, String> {
        let document = Document::parse(body).map_err(|error| format!("a page is {error}"))?;
        let page = document.root();
        let items = page.find(&self.items).filter(|items| items.is_array());
        let items =
            items.ok_or_else(|| format!("a page has no array at `{}`; see `catch_up.items`", self.items))?;
        // Providers give times in whole seconds.
        let window = Time::from_millis(run.since.millis() / 1000 * 1000).max(oldest)..=run.until;
        let mut events = Vec::new();
        for item in items.items() {
            let time = self.time.text(&item.into())?.and_then(|text| parse_time(&text));
            let time =
                time.ok_or_else(|| format!("an event has no time at {}; see `catch_up.time`", self.time))?;
            let name = event_type.text(&item.into()).ok().flatten().unwrap_or_default();
            if window.contains(&time) && (self.events.is_empty() || matches_any(&self.events, &name)) {
                events.push((time, Json::from(item)));
            }
        }
        // In a list that has the newest first, that also holds among the events of one second.
        if events.first().map(|(time, _)| time) >= events.last().map(|(time, _)| time)
            && !matches!(self.paging, Paging::Link(_))
        {
            events.reverse();
        }
        events.sort_by_key(|(time, _)| *time);
        let next = self.next_position(page, items.items().last())?;
        if next.is_some() && next == run.position {
            return Err("a page leads to itself".into());
        }
        Ok(EventPage { events, next })
    }

    fn next_position(&self, page: Value, last_event: Option<Value>) -> Result<Option<String>, String> {
        let found = match &self.paging {
            Paging::Link(pointer) | Paging::Cursor { in_page: pointer, .. } => page.find(pointer),
            Paging::LastEvent { in_event, .. } => {
                let missing = || format!("a page's last event has nothing at `{in_event}` to go on from");
                last_event.map(|event| event.find(in_event).ok_or_else(missing)).transpose()?
            }
        };
        let unusable = "the way to the next page is no string or integer, or is too long";
        let position =
            found.map(|value| value.scalar().filter(|text| text.len() <= 2 * MAX_ID).ok_or(unusable));
        let position = position.transpose()?.filter(|text| !text.is_empty());
        let Some(has_more) = &self.has_more else { return Ok(position) };
        match page.find(has_more).map(Value::text) {
            Some("false") => Ok(None),
            Some("true") => {
                position.map(Some).ok_or_else(|| "a page says that there is more, but not where".into())
            }
            _ => Err(format!("a page has neither true nor false at `{has_more}`; see `catch_up.has_more`")),
        }
    }
}

/// The credentials go only to the configured origin. Of a link to another, as through a gateway, the query is used.
fn follow_link(first_page: &Uri, link: &str) -> Result<Uri, String> {
    let by_query = || follow_on_same_origin(first_page, link.get(link.find('?')?..)?);
    follow_on_same_origin(first_page, link)
        .or_else(by_query)
        .ok_or_else(|| "the next page lies on another host".into())
}
