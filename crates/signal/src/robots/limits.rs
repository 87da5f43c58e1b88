//! `Crawl-delay` and `Request-rate`.

use std::time::Duration;

use pace::{Moment, Rate};

use crate::time;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    always: Option<Rate>,
    timed: Vec<(Rate, Hours)>,
}

/// Minutes of the UTC day, both included. They may span midnight.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Hours(u16, u16);

impl Limits {
    /// `10`, `.5`, `[5]`, `0,5`, `2 seconds`.
    pub fn add_crawl_delay(&mut self, value: &str) {
        let value = with_points(value.trim_matches(|c: char| "[]\"';".contains(c) || c.is_whitespace()));
        let (delay, _) = leading_span(&value);
        if let Some(delay) = delay.filter(|delay| !delay.is_zero()) {
            self.add(Rate::of(1.0, delay), None);
        }
    }

    /// `1/10`, `5/1m`, `30/min`, `1/10s 0800-1700`.
    pub fn add_request_rate(&mut self, value: &str) {
        let value = with_points(value);
        let Some((requests, rest)) = value.split_once('/') else { return };
        let rest = rest.trim_start();
        let rest = if rest.starts_with(char::is_alphabetic) { format!("1{rest}") } else { rest.to_owned() };
        let (span, after) = leading_span(&rest);
        if let Some((requests, span)) = time::number(requests).zip(span)
            && requests > 0.0
            && !span.is_zero()
        {
            self.add(Rate::of(requests, span), Hours::parse(after));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.always.into_iter().for_each(|rate| self.add(rate, None));
        other.timed.iter().for_each(|&(rate, hours)| self.add(rate, Some(hours)));
    }

    pub fn is_empty(&self) -> bool {
        self.always.is_none() && self.timed.is_empty()
    }

    pub fn heap_size(&self) -> usize {
        self.timed.capacity() * size_of::<(Rate, Hours)>()
    }

    pub fn at(&self, now: Moment) -> Option<Rate> {
        let minute = (now.to_unix().as_secs() / 60 % (24 * 60)) as u16;
        let timed = self.timed.iter().filter(|(_, hours)| hours.contain(minute)).map(|&(rate, _)| rate);
        timed.chain(self.always).reduce(Rate::min)
    }

    /// A range that there is no room for applies all day, which is never faster.
    fn add(&mut self, rate: Rate, hours: Option<Hours>) {
        match hours.filter(|_| self.timed.len() < MAX_RANGES) {
            Some(hours) => self.timed.push((rate, hours)),
            None => self.always = Some(self.always.map_or(rate, |always| always.min(rate))),
        }
    }
}

impl Hours {
    /// `0800-1700` or `08:00 - 17:00`.
    fn parse(text: &str) -> Option<Self> {
        let minute = |clock: &str| {
            let clock: u16 = clock.split_whitespace().next()?.replace(':', "").parse().ok()?;
            (clock <= 2400 && clock % 100 < 60).then_some(clock / 100 * 60 + clock % 100)
        };
        let (from, to) = text.split_once('-')?;
        let has_minutes = |clock: &str| clock.trim().len() >= 3;
        (has_minutes(from) && has_minutes(to)).then_some(Self(minute(from)?, minute(to)?))
    }

    fn contain(self, minute: u16) -> bool {
        let Self(from, to) = self;
        if from < to { (from..=to).contains(&minute) } else { minute >= from || minute <= to }
    }
}

/// A number, with its unit if one follows, and the text after it. Of a range such as `5-10`, the slower end.
fn leading_span(text: &str) -> (Option<Duration>, &str) {
    let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let rest = rest.trim_start();
    let first = first.split_once('-').filter(|(low, _)| time::number(low).is_some()).map_or(first, |(_, high)| high);
    let (word, after_word) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    match time::number(first).zip(time::seconds_in(word)) {
        Some((count, unit)) => (Some(time::seconds(count * unit)), after_word),
        None => (time::span_or_seconds(first), rest),
    }
}

/// A comma before three digits may group thousands, which is the slower reading of a delay. Any other is a point.
fn with_points(text: &str) -> String {
    let groups =
        |(before, after): (&str, &str)| before != "0" && after.bytes().take_while(u8::is_ascii_digit).count() == 3;
    let is_count = |(_, after): (&str, &str)| after.contains('/');
    let comma = text.split_once(',');
    text.replace(',', if comma.is_some_and(groups) && !comma.is_some_and(is_count) { "" } else { "." })
}

/// Enough for a rate for every hour of the day.
const MAX_RANGES: usize = 24;
