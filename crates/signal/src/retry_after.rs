//! How long a reply's fields ask us to stay away.

use std::time::Duration;

use pace::{Moment, Quota};

use crate::Head;
use crate::time::{self, LONGEST, ROUNDING};

/// The longest wait that any field names. Never zero.
pub fn read(head: &Head, quotas: &[Quota]) -> Option<Duration> {
    let now = head.site_time();
    let plain = head.lines("retry-after").filter_map(|line| wait_in(line, now, quotas));
    let millis = (head.lines("retry-after-ms").chain(head.lines("x-ms-retry-after-ms")))
        .flat_map(|line| line.split(','))
        .filter_map(|count| Some(time::seconds(time::number(count)? / 1e3)));
    plain.chain(millis).max().filter(|wait| !wait.is_zero())
}

/// Whether the wait names the same time as this quota's reset.
pub fn repeats_reset(wait: Duration, quota: &Quota) -> bool {
    // The reset has a second added, and the wait and `Date` may each have been rounded down by another.
    quota.reset.is_some_and(|reset| wait < reset + ROUNDING && reset <= wait + 3 * ROUNDING)
}

/// A line may be a list, and a date has a comma of its own: so read each part alone and joined to the next.
fn wait_in(line: &str, now: Moment, quotas: &[Quota]) -> Option<Duration> {
    let parts: Vec<&str> = line.split(',').collect();
    let joined = parts.windows(2).filter_map(|pair| time::date(&pair.join(",")));
    let dates = joined.chain(parts.iter().filter_map(|part| time::date(part))).map(|date| until(date, now));
    let spans = parts.iter().filter_map(|part| {
        let part = part.split(';').next()?;
        time::number(part).map(|count| from_count(count, now, quotas)).or_else(|| time::span(part))
    });
    dates.chain(spans).max()
}

/// Seconds, unless it makes more sense as an epoch or as milliseconds.
pub fn from_count(count: f64, now: Moment, quotas: &[Quota]) -> Duration {
    if let Some(wait) = until_epoch(count, now) {
        return wait;
    }
    // 3600 beside a reset of 3 s is far more likely an hour's ban than 3.6 s.
    let could_be_millis = count >= 10_000.0 || (count >= 1000.0 && count % 1000.0 == 0.0);
    let as_millis = time::seconds(count / 1e3);
    let agrees = |reset: Duration| !reset.is_zero() && reset.abs_diff(as_millis) <= (reset / 10).max(2 * ROUNDING);
    if could_be_millis && quotas.iter().filter_map(|quota| quota.reset).any(agrees) {
        return as_millis;
    }
    time::seconds(count)
}

/// `None` unless the count is a time near now, in epoch seconds or milliseconds.
pub fn until_epoch(count: f64, now: Moment) -> Option<Duration> {
    let is_near = |at: &Moment| count >= 1e9 && at.since(now).max(now.since(*at)) < NEAR;
    [count, count / 1e3].map(time::epoch).into_iter().find(is_near).map(|at| until(at, now))
}

pub fn until(date: Moment, now: Moment) -> Duration {
    if date > now { (date.since(now) + ROUNDING).min(LONGEST) } else { Duration::ZERO }
}

/// How close to now a number must land to be an epoch. As a count of seconds it would be over thirty years.
const NEAR: Duration = Duration::from_secs(2 * 365 * 86_400);
