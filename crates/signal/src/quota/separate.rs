//! The dialects with a field for each part: `X-RateLimit-Limit`, `-Remaining`, `-Reset` and their kin.

use std::time::Duration;

use pace::{Moment, Quota};

use super::{Field, MAX_ITEMS, count, limit, reset, window};
use crate::time::{self, ROUNDING};

pub fn read(fields: &[Field], now: Moment) -> Vec<Quota> {
    let mut quotas = Vec::new();
    let is_used = |scope: &str| fields.iter().any(|field| field.name.starts_with(scope) || field.name.ends_with(scope));
    for (scope, seconds) in SCOPES.into_iter().filter(|(scope, _)| is_used(scope)) {
        let family = Family { fields, scope };
        if family.items("limit").any(|item| time::number(bare(item)).is_some_and(|limit| limit < 0.0)) {
            continue;
        }
        if family.items("usage").nth(1).is_some() {
            quotas.extend(family.strava(now));
        } else {
            family.read(seconds.map(Duration::from_secs), now, &mut quotas);
        }
    }
    quotas
}

/// The fields that share a scope, such as `-Limit-Minute` and `-Remaining-Minute`.
struct Family<'a> {
    fields: &'a [Field<'a>],
    scope: &'static str,
}

impl Family<'_> {
    /// Of doubled values, the stricter counts.
    fn read(&self, named_window: Option<Duration>, now: Moment, quotas: &mut Vec<Quota>) {
        let plain_limit = self.items("limit").filter(|item| stated_window(item).is_none()).filter_map(limit_of).min();
        let mut policies: Vec<Quota> = (self.items("limit"))
            .filter_map(|item| Some((limit_of(item)?, stated_window(item)?)))
            .map(|(limit, window)| Quota { limit: Some(limit), window: Some(window), ..Quota::default() })
            .collect();
        let limit = plain_limit.or(policies.first().and_then(|policy| policy.limit));
        let own = policies.iter().position(|policy| policy.limit == limit).map(|at| policies.remove(at));
        let used = || self.items("used").chain(self.items("usage")).filter_map(count).max();
        let remaining = self.items("remaining").filter_map(|item| count(bare(item))).min();
        let stated = || self.items("interval").chain(self.items("window")).chain(self.items("period"));
        quotas.push(Quota {
            limit,
            remaining: remaining.or_else(|| Some(limit?.saturating_sub(used()?))),
            reset: self.reset("reset-after", now).or_else(|| self.reset("reset", now)),
            window: (self.items("remaining").filter_map(stated_window).max())
                .or(own.and_then(|policy| policy.window))
                .or_else(|| stated().filter_map(window).max())
                .or(named_window),
        });
        quotas.append(&mut policies);
    }

    /// A date has a comma of its own, so the whole line is tried first.
    fn reset(&self, part: &'static str, now: Moment) -> Option<Duration> {
        let each = |line: &str| line.split(',').filter_map(|item| reset(bare(item), now)).max();
        self.lines(part).filter_map(|line| reset(line, now).or_else(|| each(line))).max()
    }

    /// Two limits and two usages: one for each quarter of an hour, one for each day, both on the UTC clock.
    fn strava(&self, now: Moment) -> impl Iterator<Item = Quota> {
        let windows = self.items("limit").zip(self.items("usage")).zip([900, 86_400]);
        windows.filter_map(move |((size, used), seconds)| {
            let (size, used) = (limit(size)?, count(used)?);
            Some(Quota {
                limit: Some(size),
                remaining: Some(size.saturating_sub(used)),
                reset: Some(Duration::from_secs(seconds - now.to_unix().as_secs() % seconds) + ROUNDING),
                window: Some(Duration::from_secs(seconds)),
            })
        })
    }

    fn lines(&self, part: &'static str) -> impl Iterator<Item = &str> {
        let is = move |name: &str, first: &str, second: &str| {
            name.strip_prefix(first).is_some_and(|rest| rest.trim_start_matches('-') == second)
        };
        let named = move |field: &&Field| is(field.name, part, self.scope) || is(field.name, self.scope, part);
        self.fields.iter().filter(named).map(|field| field.value)
    }

    fn items(&self, part: &'static str) -> impl Iterator<Item = &str> {
        self.lines(part).flat_map(|line| line.split(',')).take(MAX_ITEMS)
    }
}

/// An item without its parameters.
fn bare(item: &str) -> &str {
    item.split(';').next().unwrap_or_default().trim()
}

fn limit_of(item: &str) -> Option<u64> {
    limit(bare(item))
}

fn stated_window(item: &str) -> Option<Duration> {
    let mut parameters = item.split(';').filter_map(|parameter| parameter.split_once('='));
    parameters.find(|(key, _)| matches!(key.trim(), "w" | "window")).and_then(|(_, value)| window(value))
}

/// The scopes that count requests, with the window that the name implies. Others count tokens or bytes.
const SCOPES: [(&str, Option<u64>); 6] = [
    ("", None),
    ("requests", None),
    ("second", Some(1)),
    ("minute", Some(60)),
    ("hour", Some(3600)),
    ("day", Some(86_400)),
];
