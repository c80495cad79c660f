//! Parsers for argument values that several commands take.

use jiff::{Span, Timestamp, ZonedDateTime, civil};

/// Parses an RFC 3339 instant, a local date and time, or a span before now.
pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    if let Ok(instant) = text.parse() {
        return Ok(instant);
    }
    let now = ZonedDateTime::now();
    let local = || text.parse::<civil::DateTime>()?.to_zoned_datetime(now.time_zone().clone());
    let ago = || now.checked_sub(text.parse::<Span>()?.abs());
    local()
        .or_else(|_| ago())
        .map(|time| time.timestamp())
        .map_err(|_| "expected a span such as 2h or 3d, a date such as 2026-01-31, or an RFC 3339 time")
}
