//! Numbers, spans and dates as sites write them. What is too large saturates, and nothing is rounded down.

use std::time::{Duration, UNIX_EPOCH};

use jiff::fmt::rfc2822;
use jiff::tz::Offset;
use jiff::{Timestamp, civil};
use pace::Moment;

/// A plain decimal such as `12`, `.5` or `-1`. Rust's own parser would also take `inf` and `NaN`.
pub fn number(text: &str) -> Option<f64> {
    let text = text.trim().trim_matches('"');
    text.bytes().all(|b| b.is_ascii_digit() || b".-+eE".contains(&b)).then(|| text.parse().ok())?
}

/// Zero for a negative count.
pub fn seconds(count: f64) -> Duration {
    // To the nanosecond first, so that 0.503 does not gain a microsecond from its binary form.
    let nanos = (count.min(LONGEST.as_secs_f64()) * 1e9).round().max(f64::from(count > 0.0));
    Duration::from_nanos(nanos as u64)
}

/// A span with units: `30s`, `17ms`, `6m0s`, `1.5 hours`.
pub fn span(text: &str) -> Option<Duration> {
    let mut rest = text.trim();
    let mut total = None;
    while !rest.is_empty() {
        let (count, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let after = after.trim_start();
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        total = Some(total.unwrap_or(0.0) + number(count)? * seconds_in(unit)?);
        rest = after.trim_start();
    }
    total.map(seconds)
}

/// A span with units, or else a count of seconds.
pub fn span_or_seconds(text: &str) -> Option<Duration> {
    number(text).map(seconds).or_else(|| span(text))
}

pub fn seconds_in(unit: &str) -> Option<f64> {
    Some(match unit.to_ascii_lowercase().as_str() {
        "ns" => 1e-9,
        "us" | "µs" => 1e-6,
        "ms" | "msec" | "millis" | "millisecond" | "milliseconds" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86_400.0,
        _ => return None,
    })
}

/// An HTTP date in any of its three forms, a mail date, or ISO 8601 (UTC unless it says otherwise).
pub fn date(text: &str) -> Option<Moment> {
    let text = text.trim().trim_matches('"');
    if let Ok(time) = httpdate::parse_http_date(text) {
        return time.duration_since(UNIX_EPOCH).ok().map(Moment::from_unix);
    }
    // Without a colon, ISO's compact form would turn a plain number into a date.
    if !text.contains(':') {
        return None;
    }
    let lenient = rfc2822::DateTimeParser::new().relaxed_weekday(true);
    let stamp = (text.parse::<Timestamp>().ok())
        .or_else(|| lenient.parse_timestamp(text.replace("UTC", "GMT")).ok())
        .or_else(|| Offset::UTC.to_timestamp(text.trim_end_matches(" UTC").parse::<civil::DateTime>().ok()?).ok());
    match stamp {
        Some(stamp) => Some(Moment::from_unix(stamp.as_duration().try_into().unwrap_or_default())),
        None => is_past_the_calendar(text).then_some(Moment::NEVER),
    }
}

/// Date parsers stop in the year 9999, and some sites write "never" as that year or a later one.
fn is_past_the_calendar(text: &str) -> bool {
    let is_far = |year: &str| year.bytes().all(|b| b.is_ascii_digit()) && number(year).is_some_and(|y| y >= 9999.0);
    let iso_year = text.trim_start_matches('+').split_once('-').map(|(year, _)| year);
    iso_year.is_some_and(is_far) || text.split([' ', '-']).skip(2).any(is_far)
}

pub fn epoch(seconds: f64) -> Moment {
    Duration::try_from_secs_f64(seconds.max(0.0)).map_or(Moment::NEVER, Moment::from_unix)
}

/// A time given in whole seconds may have been rounded down by this much.
pub const ROUNDING: Duration = Duration::from_secs(1);

/// Where spans saturate: past any sensible `max_hold`, and far from overflowing.
pub const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);
