//! Counts, sizes, prices and budgets.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::Budget;
use pace::{Allowance, Period};

use crate::ConfigError;
use crate::table::Table;

pub fn budget(table: &Table) -> Result<Budget, ConfigError> {
    let requests = table.get("budget.requests", request_budget)?.flatten();
    Ok(Budget { requests, bytes: table.get("budget.bytes", byte_budget)?.flatten() })
}

pub fn request_budget(text: &str) -> Result<Option<Allowance>, String> {
    allowance(text, "10000/day", requests)
}

pub fn byte_budget(text: &str) -> Result<Option<Allowance>, String> {
    allowance(text, "50GB/month", |amount| {
        if amount.ends_with(|c: char| c.is_ascii_digit()) {
            return Err("a bare number is ambiguous; give its unit, as in \"50GB/month\"");
        }
        size(amount)
    })
}

pub fn whole<T: FromStr + PartialOrd + Display>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let number = text.trim().replace('_', "").parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
    }
}

/// `2048`, `50GB`, `1.5 GiB`. A gigabyte is 10^9 bytes, as vendors bill it.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.to_lowercase();
    let (number, unit) = split_number(&text);
    let unit = unit.trim_end_matches('s');
    let prefix = unit.strip_suffix("byte").or(unit.strip_suffix('b')).unwrap_or(unit);
    let scale = match prefix {
        "" => 1,
        "k" | "kilo" => 1000,
        "m" | "mega" => 1000u64.pow(2),
        "g" | "giga" => 1000u64.pow(3),
        "t" | "tera" => 1000u64.pow(4),
        "ki" => 1 << 10,
        "mi" => 1 << 20,
        "gi" => 1 << 30,
        "ti" => 1 << 40,
        _ => return Err("expected a size such as \"500 MB\", \"50GB\" or \"1.5 GiB\""),
    };
    scaled(decimal(number)?, scale)
}

/// `3.5`, or as a spreadsheet shows it: `$3.50`, `3,50 €`.
pub fn price(text: &str) -> Result<f64, &'static str> {
    let is_currency = |c: char| c.is_whitespace() || c.is_ascii_uppercase() || "$€£¥₹\u{fffd}".contains(c);
    decimal(text.trim_end_matches("/GB").trim_matches(is_currency))
}

fn allowance(
    text: &str,
    example: &str,
    amount: impl Fn(&str) -> Result<u64, &'static str>,
) -> Result<Option<Allowance>, String> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    if text == "unlimited" {
        return Ok(None);
    }
    let (quantity, period) = ["/", " per ", " a ", " an ", " every ", " "]
        .into_iter()
        .find_map(|word| text.rsplit_once(word))
        .and_then(|(quantity, name)| Some((quantity, period(name.trim())?)))
        .ok_or_else(|| format!("expected an amount per minute, hour, day, week, month or year, as in \"{example}\""))?;
    match amount(quantity.trim())? {
        0 => Err("a budget of nothing would stop all traffic; for no budget, write \"unlimited\"".into()),
        amount => Ok(Some(Allowance { amount, period })),
    }
}

/// `m` is left out: in a rate it is a minute, but `50GB/m` is more likely a month.
fn period(name: &str) -> Option<Period> {
    match name.strip_prefix('1').unwrap_or(name).trim_start() {
        "min" | "minute" => Some(Period::Minute),
        "h" | "hr" | "hour" | "hourly" => Some(Period::Hour),
        "d" | "day" | "daily" => Some(Period::Day),
        "w" | "wk" | "week" | "weekly" => Some(Period::Week),
        "mo" | "month" | "monthly" => Some(Period::Month),
        "y" | "yr" | "year" | "yearly" => Some(Period::Year),
        _ => None,
    }
}

fn requests(text: &str) -> Result<u64, &'static str> {
    let expected = "expected a whole number of requests, as in \"10000/day\" or \"10k/day\"";
    let (number, unit) = split_number(text);
    match ["requests", "request", "reqs", "req"].iter().find_map(|noun| unit.strip_suffix(noun)).unwrap_or(unit).trim()
    {
        "" => ungrouped(number)
            .and_then(|digits| digits.parse().ok())
            .filter(|&count| count <= MAX_AMOUNT)
            .ok_or(expected),
        "k" => scaled(decimal(number)?, 1000),
        "m" | "million" => scaled(decimal(number)?, 1_000_000),
        _ => Err(expected),
    }
}

/// The digits of a whole number, where a comma or a dot can only stand between thousands.
pub fn ungrouped(number: &str) -> Option<String> {
    let number = number.replace('_', "");
    let mut groups = number.split(|c: char| c.is_whitespace() || ",.'".contains(c));
    let first = groups.next()?;
    let rest: Vec<_> = groups.collect();
    let in_threes =
        (1..=3).contains(&first.len()) && !first.starts_with('0') && rest.iter().all(|group| group.len() == 3);
    if rest.is_empty() || in_threes { Some(format!("{first}{}", rest.concat())) } else { None }
}

fn split_number(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    (number.trim(), unit.trim())
}

/// With a decimal point or a decimal comma.
fn decimal(text: &str) -> Result<f64, &'static str> {
    if text.contains(',') && ungrouped(text).is_some() {
        return Err("the comma could mark thousands or decimals; write 1500 or 1.5");
    }
    let number = text.replace(',', ".").replace('_', "").parse().ok();
    number.filter(|number| (0.0..=MAX_AMOUNT as f64).contains(number)).ok_or("expected a number such as 3.5, from 0 up")
}

fn scaled(number: f64, scale: u64) -> Result<u64, &'static str> {
    let amount = (number * scale as f64).round() as u64;
    if amount > MAX_AMOUNT { Err("is too large") } else { Ok(amount) }
}

/// Fits a signed 64-bit database column with room to add to it.
const MAX_AMOUNT: u64 = 1 << 60;
