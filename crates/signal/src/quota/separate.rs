//! The dialects with a field for each part: `X-RateLimit-Limit`, `-Remaining`, `-Reset` and their kin.

use std::time::Duration;

use pace::{Moment, Quota};

use super::{Field, MAX_ITEMS, Name, Part, count, limit, reset, window};
use crate::time::{self, ROUNDING};

pub fn read(fields: &[Field], now: Moment) -> Vec<Quota> {
    let mut quotas = Vec::new();
    for family in families(fields).filter(Family::is_a_quota_of_requests) {
        match family.by_position(now) {
            Some(windows) => quotas.extend(windows),
            None => family.read(now, &mut quotas),
        }
    }
    quotas
}

/// The latest reset among the quotas that do not say that something is left.
pub fn exhausted_reset(fields: &[Field], now: Moment) -> Option<Duration> {
    let exhausted = families(fields).filter(|family| {
        family.name.is_about_a_rate
            && !family.is_unknown()
            && family.items(Part::Remaining).all(|item| count(bare(item)) == Some(0))
    });
    // A reset of 0 has only its rounding.
    exhausted.filter_map(|family| family.reset(now)).max().filter(|&wait| wait > ROUNDING)
}

/// The fields of one quota, such as `-Limit-Minute` and `-Remaining-Minute`.
struct Family<'a> {
    fields: &'a [Field<'a>],
    /// Of its first field.
    name: &'a Name<'a>,
}

fn families<'a>(fields: &'a [Field<'a>]) -> impl Iterator<Item = Family<'a>> {
    let all = fields.iter().map(move |field| Family { fields, name: &field.name });
    all.filter(|family| family.members().next().is_some_and(|first| std::ptr::eq(&first.name, family.name)))
}

impl Family<'_> {
    /// A name that does not speak of a rate may be a page size or a balance, unless the family has a time too.
    fn is_a_quota_of_requests(&self) -> bool {
        let has = |part| self.lines(part).next().is_some();
        let has_time = has(Part::Reset) || has(Part::ResetAfter) || has(Part::Window) || self.name.window.is_some();
        let is_complete = if self.name.is_about_a_rate {
            has_time || has(Part::Limit) || self.members().any(|field| field.name.stands_alone)
        } else {
            has_time && has(Part::Remaining)
        };
        is_complete && self.name.counts_requests && !self.is_unknown()
    }

    fn is_unknown(&self) -> bool {
        self.items(Part::Limit).any(|item| time::number(bare(item)).is_some_and(|limit| limit < 0.0))
    }

    /// Of doubled values, the stricter counts.
    fn read(&self, now: Moment, quotas: &mut Vec<Quota>) {
        let limits = || self.items(Part::Limit);
        let plain_limit = limits().filter(|item| stated_window(item).is_none()).filter_map(limit_of).min();
        let mut policies: Vec<Quota> = limits()
            .filter_map(|item| Some((limit_of(item)?, stated_window(item)?)))
            .map(|(limit, window)| Quota { limit: Some(limit), window: Some(window), ..Quota::default() })
            .collect();
        let limit = plain_limit.or(policies.first().and_then(|policy| policy.limit));
        let own = policies.iter().position(|policy| policy.limit == limit).map(|at| policies.remove(at));
        let used = || self.items(Part::Used).filter_map(count).max();
        let remaining = self.items(Part::Remaining).filter_map(|item| count(bare(item))).min();
        let quota = Quota {
            limit,
            remaining: remaining.or_else(|| Some(limit?.saturating_sub(used()?))),
            reset: self.reset(now),
            window: (self.items(Part::Remaining).filter_map(stated_window).max())
                .or(own.and_then(|policy| policy.window))
                .or_else(|| self.times(Part::Window, window))
                .or(self.name.window),
        };
        let is_only_a_limit = quota == Quota { limit, ..Quota::default() };
        quotas.push(if is_only_a_limit { limits().find_map(per_second).unwrap_or(quota) } else { quota });
        quotas.append(&mut policies);
    }

    /// Lists of equal length, such as limits of `1, 15000` with `0, 14999` remaining, have a window at each position.
    fn by_position(&self, now: Moment) -> Option<Vec<Quota>> {
        let limits: Vec<&str> = self.items(Part::Limit).collect();
        if limits.len() < 2 {
            return None;
        }
        let list = |part| Some(self.items(part).collect::<Vec<_>>()).filter(|items| items.len() == limits.len());
        let (remaining, used) = (list(Part::Remaining), list(Part::Used));
        remaining.as_ref().or(used.as_ref())?;
        let (resets, windows) = (list(Part::ResetAfter).or_else(|| list(Part::Reset)), list(Part::Window));
        let has_times = resets.is_some() || windows.is_some();
        let is_stravas = remaining.is_none() && limits.len() == STRAVA_WINDOWS.len() && !has_times;

        let mut quotas = Vec::new();
        for (position, size) in limits.iter().enumerate() {
            // A window with a limit of 0 is one that does not apply.
            let Some(limit) = limit_of(size) else { continue };
            let [remaining, used, reset_text, window_text] =
                [&remaining, &used, &resets, &windows].map(|list| Some(bare(list.as_ref()?.get(position)?)));
            let mut quota = Quota {
                limit: Some(limit),
                remaining: remaining.and_then(count).or_else(|| Some(limit.saturating_sub(count(used?)?))),
                reset: reset_text.and_then(|text| reset(text, now)),
                window: stated_window(size).or_else(|| window(window_text?)),
            };
            // A single reset is that of the window that is spent.
            if resets.is_none() && quota.remaining == Some(0) {
                quota.reset = self.reset(now);
            }
            if is_stravas && let Some(&seconds) = STRAVA_WINDOWS.get(position) {
                let on_the_clock = Duration::from_secs(seconds - now.to_unix().as_secs() % seconds) + ROUNDING;
                quota.reset = quota.reset.or(Some(on_the_clock));
                quota.window = quota.window.or(Some(Duration::from_secs(seconds)));
            }
            quotas.push(quota);
        }
        Some(quotas)
    }

    fn reset(&self, now: Moment) -> Option<Duration> {
        let read = |text: &str| reset(text, now);
        self.times(Part::ResetAfter, read).or_else(|| self.times(Part::Reset, read))
    }

    /// The longest. A date has a comma of its own, so the whole line is tried first.
    fn times(&self, part: Part, read: impl Fn(&str) -> Option<Duration>) -> Option<Duration> {
        let fields = self.members().filter(|field| field.name.part == part);
        let times = fields.filter_map(|field| match time::number(field.value) {
            Some(count) if field.name.is_in_milliseconds => read(&(count / 1e3).to_string()),
            _ => read(field.value).or_else(|| field.value.split(',').filter_map(|item| read(bare(item))).max()),
        });
        times.max()
    }

    fn members(&self) -> impl Iterator<Item = &Field<'_>> {
        self.fields
            .iter()
            .filter(|field| field.name.family == self.name.family && field.name.window == self.name.window)
    }

    fn lines(&self, part: Part) -> impl Iterator<Item = &str> {
        let is_limit = |field: &Field| field.name.part == Part::Whole && time::number(field.value).is_some();
        let named = move |field: &&Field| field.name.part == part || (part == Part::Limit && is_limit(field));
        self.members().filter(named).map(|field| field.value)
    }

    fn items(&self, part: Part) -> impl Iterator<Item = &str> {
        self.lines(part).flat_map(|line| line.split(',')).take(MAX_ITEMS)
    }
}

/// A limit with a decimal point and nothing beside it is no count, but requests a second.
fn per_second(item: &str) -> Option<Quota> {
    let rate = time::number(item).filter(|&rate| item.contains('.') && (1e-6..1e6).contains(&rate))?;
    let limit = rate.ceil();
    Some(Quota { limit: Some(limit as u64), window: Some(time::seconds(limit / rate)), ..Quota::default() })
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

/// Two limits and two usages with no times are Strava's: a quarter of an hour and a day, both on the UTC clock.
const STRAVA_WINDOWS: [u64; 2] = [900, 86_400];
