//! Numbers as people say them.

use std::fmt::Display;

use jiff::Timestamp;
use pace::Rate;
use proxy::report::BudgetRow;

/// `1 exit`, `2,000 exits`.
pub fn count(n: impl TryInto<u64> + Display + Copy, noun: &str) -> String {
    format!("{} {noun}{}", number(n), if n.try_into().is_ok_and(|n| n == 1) { "" } else { "s" })
}

pub fn number(n: impl TryInto<u64> + Display) -> String {
    let mut digits = n.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

pub fn rate(per_second: f64) -> String {
    if per_second > 0.0 { Rate::per_second(per_second).to_string() } else { "0/s".to_owned() }
}

pub fn knee(per_second: Option<f64>, is_lower_bound: bool) -> String {
    per_second.map_or(NONE.to_owned(), |knee| format!("{}{}", if is_lower_bound { "≥" } else { "" }, rate(knee)))
}

/// The two largest units.
pub fn span(seconds: f64) -> String {
    let whole = seconds.ceil() as u64;
    let (large, small) = match whole {
        0..60 => return format!("{whole}s"),
        60..3600 => ((whole / 60, 'm'), (whole % 60, 's')),
        3600..86_400 => ((whole / 3600, 'h'), (whole % 3600 / 60, 'm')),
        _ => ((whole / 86_400, 'd'), (whole % 86_400 / 3600, 'h')),
    };
    let rest = if small.0 == 0 { String::new() } else { format!(" {}{}", small.0, small.1) };
    format!("{}{}{rest}", large.0, large.1)
}

/// `3m 5s ago`, `in 29d 4h`.
pub fn from_now(at: Timestamp) -> String {
    let ahead = at.duration_since(Timestamp::now()).as_secs_f64();
    if ahead > 0.0 { format!("in {}", span(ahead)) } else { format!("{} ago", span(-ahead)) }
}

pub fn millis(millis: f64) -> String {
    match millis {
        ..9.95 => format!("{millis:.1}ms"),
        ..999.5 => format!("{millis:.0}ms"),
        _ => format!("{:.1}s", millis / 1e3),
    }
}

/// In powers of ten, as vendors bill.
pub fn bytes(bytes: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let fitting = units.into_iter().find(|(size, _)| bytes as f64 >= size * 0.99995);
    fitting.map_or(format!("{bytes} B"), |(size, unit)| format!("{:.1} {unit}", bytes as f64 / size))
}

/// `1.2 GB of 5.0 GB this month`.
pub fn budget(budget: &BudgetRow) -> String {
    let when = if budget.period == "day" { "today".to_owned() } else { format!("this {}", budget.period) };
    match budget.kind.as_str() {
        "bytes" => format!("{} of {} {when}", bytes(budget.used), bytes(budget.limit)),
        _ => format!("{} of {} {when}", number(budget.used), count(budget.limit, "request")),
    }
}

/// Where a table has no value to give.
pub const NONE: &str = "-";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_in_threes() {
        assert_eq!([0, 999, 1000, 123_456, 1_234_567].map(number), ["0", "999", "1,000", "123,456", "1,234,567"]);
    }

    #[test]
    fn a_span_is_rounded_up_and_keeps_two_units() {
        assert_eq!([0.2, 59.5, 61.0, 3661.0, 2_600_000.0].map(span), ["1s", "1m", "1m 1s", "1h 1m", "30d 2h"]);
    }

    #[test]
    fn a_size_moves_up_a_unit_before_it_rounds_to_a_thousand() {
        assert_eq!([999, 1000, 999_999, 5_000_000_000].map(bytes), ["999 B", "1.0 kB", "1.0 MB", "5.0 GB"]);
    }
}
