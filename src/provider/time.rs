//! Times as providers write them.

use crate::domain::Time;

/// Reads seconds or milliseconds since the Unix epoch, or RFC 3339.
pub fn parse_time(text: &str) -> Option<Time> {
    let millis = match text.parse::<u64>() {
        Ok(number) => Some(if number < 100_000_000_000 { number * 1000 } else { number }),
        Err(_) => text.parse::<jiff::Timestamp>().ok().and_then(|time| time.as_millisecond().try_into().ok()),
    };
    millis.map(Time::from_millis)
}
