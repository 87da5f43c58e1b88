//! Reads the keys that `[defaults]` and `[[origins]]` entries have in common.

use std::sync::Arc;

use crate::{PathRule, ProbeUrl, SitePolicy, SoftBlockRule};
use http::{Method, Uri};
use pace::{Policy, Rate, RateMode, Scope};
use signal::{Checks, Glob, SoftBlock};

use crate::ConfigError;
use crate::amount::{self, whole};
use crate::table::{Table, boolean, one_of, or_empty, verbatim};
use crate::time::{self, between};

pub fn defaults(table: &Table, warnings: &mut Vec<String>) -> Result<SitePolicy, ConfigError> {
    let policy = read(table, &Table::default(), warnings)?;
    if matches!(policy.probe_url, Some(ProbeUrl::Full(_))) {
        let cause = "a full URL is for one site; give a path here, or move the key to that site's [[origins]] entry";
        return Err(table.error("probe.url", cause));
    }
    Ok(policy)
}

pub fn read(own: &Table, inherited: &Table, warnings: &mut Vec<String>) -> Result<SitePolicy, ConfigError> {
    let table = own.over(inherited);
    let mut pace = pace(&table)?;
    order_rates(&mut pace, own, warnings)?;

    let mut site = SitePolicy::default();
    for entry in own.entries("paths") {
        let (rule, rate) = path_rule(&entry, &table)?;
        site.paths.push(rule);
        pace.path_rates.push(rate);
    }
    site.pace = Arc::new(pace);
    site.soft_block = soft_block(&table)?;
    site.budget = amount::budget(&table)?;
    if let Some(methods) = table.words("retry_methods", method)? {
        site.retry_methods = methods;
    }
    table.update("max_wait", &mut site.max_wait, between("0s", "1year"))?;
    table.update("interim_responses", &mut site.interim_responses, boolean)?;
    table.update("retries", &mut site.retries, whole(0..=100))?;
    table.update("robots", &mut site.robots, boolean)?;
    table.update("obey_disallow", &mut site.obey_disallow, boolean)?;
    table.update("intercept", &mut site.intercept, boolean)?;
    table.update("verify_tls", &mut site.verify_tls, boolean)?;
    table.update("timeout.connect", &mut site.timeouts.connect, between("1ms", "1day"))?;
    table.update("timeout.header", &mut site.timeouts.header, or_empty(between("1ms", "1day")))?;
    table.update("timeout.idle", &mut site.timeouts.idle, between("1ms", "30days"))?;
    table.update("probe.url", &mut site.probe_url, or_empty(probe_url))?;
    table.update("probe.max_requests", &mut site.probe_max_requests, whole(1..=1_000_000))?;
    Ok(site)
}

fn pace(table: &Table) -> Result<Policy, ConfigError> {
    let scopes = [("auto", Scope::Auto), ("exit", Scope::Exit), ("origin", Scope::Origin)];
    let mut pace = Policy { max_total_rate: table.get("max_total_rate", str::parse)?, ..Policy::default() };
    table.update("rate", &mut pace.rate, rate_mode)?;
    table.update("start_rate", &mut pace.start_rate, str::parse)?;
    table.update("min_rate", &mut pace.min_rate, str::parse)?;
    table.update("max_rate", &mut pace.max_rate, str::parse)?;
    table.update("margin", &mut pace.margin, margin)?;
    table.update("window", &mut pace.window, between("100ms", "7days"))?;
    table.update("burst", &mut pace.burst, whole(1..=100_000))?;
    table.update("concurrency", &mut pace.concurrency, whole(1..=100_000))?;
    table.update("scope", &mut pace.scope, one_of(&scopes))?;
    table.update("max_hold", &mut pace.max_hold, between("1s", "1year"))?;
    table.update("observe", &mut pace.observe, boolean)?;
    table.update("probe.every", &mut pace.probe_every, between("1s", "10years"))?;
    table.update("probe.hours", &mut pace.probe_hours, or_empty(time::hours))?;
    Ok(pace)
}

/// Leaves `min_rate <= start_rate <= max_rate`. Rates that were only inherited give way to those in `own`.
fn order_rates(pace: &mut Policy, own: &Table, warnings: &mut Vec<String>) -> Result<(), ConfigError> {
    let (key, ceiling) = match pace.rate {
        RateMode::Auto => ("max_rate", pace.max_rate),
        RateMode::Fixed(rate) => ("rate", rate),
        RateMode::Unlimited => ("rate", Rate::MAX),
    };
    if own.has("min_rate") {
        if pace.min_rate > ceiling {
            return Err(own.error("min_rate", format!("is above {key} ({ceiling}); lower it or raise {key}")));
        }
        if own.has("start_rate") && pace.min_rate > pace.start_rate {
            return Err(own.error("min_rate", format!("is above start_rate ({})", pace.start_rate)));
        }
        pace.start_rate = pace.start_rate.max(pace.min_rate);
    }
    if pace.rate == RateMode::Auto && own.has("start_rate") && pace.start_rate > ceiling {
        warnings.push(own.error("start_rate", format!("is above max_rate, so {ceiling} is used")).to_string());
    }
    pace.start_rate = pace.start_rate.min(pace.max_rate);
    pace.min_rate = pace.min_rate.min(pace.start_rate).min(ceiling).min(pace.max_total_rate.unwrap_or(Rate::MAX));
    Ok(())
}

fn path_rule(entry: &Table, origin: &Table) -> Result<(PathRule, Option<Rate>), ConfigError> {
    let missing = || entry.error("match", "is missing; a path rule needs one, such as \"/search*\"");
    let pattern = entry.get("match", path_pattern)?.ok_or_else(missing)?;
    let rate = entry.get("rate", |text| match rate_mode(text)? {
        RateMode::Fixed(rate) => Ok(rate),
        _ => Err("a path takes a further limit, such as \"10/min\"; leave the key out for none".to_owned()),
    })?;
    let has_checks = entry.keys().any(|key| key.starts_with("soft_block."));
    let soft_block = if has_checks { Some(soft_block(&entry.over(origin))?) } else { None };
    Ok((PathRule { pattern, soft_block }, rate))
}

pub fn soft_block_rules(table: &Table) -> Result<SoftBlock, ConfigError> {
    Ok(SoftBlock {
        sentinel: table.get("soft_block.sentinel", verbatim)?,
        selector: table.get("soft_block.selector", verbatim)?,
        markers: table.list("soft_block.markers", verbatim)?.unwrap_or_default(),
        min_bytes: table.get("soft_block.min_bytes", amount::size)?,
        redirects: table.list("soft_block.redirects", verbatim)?.unwrap_or_default(),
        statuses: table.words("soft_block.statuses", whole(200..=599))?.unwrap_or_default(),
    })
}

fn soft_block(table: &Table) -> Result<SoftBlockRule, ConfigError> {
    let rules = soft_block_rules(table)?;
    let checks = Checks::new(&rules).map_err(|error| table.error(&format!("soft_block.{}", error.key()), &error))?;
    let pass = table.get("soft_block.pass", boolean)?.unwrap_or(false);
    Ok(SoftBlockRule { checks, pass, controls: table.get("soft_block.controls", boolean)?.unwrap_or(true) })
}

fn rate_mode(text: &str) -> Result<RateMode, String> {
    match text.trim().to_lowercase().as_str() {
        "auto" => Ok(RateMode::Auto),
        "unlimited" => Ok(RateMode::Unlimited),
        rate => rate.parse().map(RateMode::Fixed).map_err(|error| match error {
            pace::RateError::Unreadable => format!("{error}, or \"auto\" or \"unlimited\""),
            _ => error.to_string(),
        }),
    }
}

fn margin(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let share = number.trim().parse().map(|number: f64| number / whole).ok();
    share.filter(|share| (0.1..=0.95).contains(share)).ok_or("expected a share of the knee from 0.1 to 0.95")
}

fn method(text: &str) -> Result<Method, &'static str> {
    text.to_uppercase().parse().map_err(|_| "expected an HTTP method, such as \"GET\"")
}

fn path_pattern(text: &str) -> Result<Glob, &'static str> {
    let text = text.trim();
    if !text.starts_with(['/', '*']) {
        return Err("expected a path that starts with / or *, as in \"/search*\"");
    }
    Ok(Glob::new(text))
}

/// Parses with `url` first, which encodes the spaces and non-ASCII text that `Uri` rejects.
fn probe_url(text: &str) -> Result<ProbeUrl, &'static str> {
    let expected = "expected a path such as \"/listing\", or an http:// or https:// URL";
    let text = text.trim();
    let is_path = text.starts_with('/');
    let full = if is_path { format!("http://host{text}") } else { text.to_owned() };
    let mut url =
        url::Url::parse(&full).ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or(expected)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("cannot carry a user name or a password");
    }
    url.set_fragment(None);
    let uri: Uri = url.as_str().parse().map_err(|_| expected)?;
    if is_path { uri.path_and_query().cloned().map(ProbeUrl::Path).ok_or(expected) } else { Ok(ProbeUrl::Full(uri)) }
}
