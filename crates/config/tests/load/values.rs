//! Values as people type them.

use std::sync::Arc;
use std::time::Duration;

use curtsy_config::parse_duration;
use curtsy_config::{ProbeUrl, SitePolicy};
use jiff::civil::time;
use pace::{Allowance, Period, Rate};

use crate::Setup;

#[track_caller]
fn defaults(lines: &str) -> Arc<SitePolicy> {
    Setup::new(format!("[defaults]\n{lines}")).load().proxy.defaults
}

#[test]
fn durations_take_any_case_and_spacing() {
    for text in ["90s", " 90 S", "1.5m", "1m 30s", "1 Minute 30 seconds"] {
        assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
    }
    assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
}

#[test]
fn budgets_take_units_and_words() {
    for (key, text, amount, period) in [
        ("bytes", "50GB/month", 50_000_000_000, Period::Month),
        ("bytes", "1.5 GiB / Week", 3 << 29, Period::Week),
        ("bytes", "500 MB per day", 500_000_000, Period::Day),
        ("bytes", "1,5 gb monthly", 1_500_000_000, Period::Month),
        ("requests", "10,000/day", 10_000, Period::Day),
        ("requests", "10 000 requests an hour", 10_000, Period::Hour),
        ("requests", "2.5k/1min", 2500, Period::Minute),
    ] {
        let budget = defaults(&format!("budget.{key} = '{text}'")).budget;
        assert_eq!(budget.bytes.or(budget.requests), Some(Allowance { amount, period }), "{text}");
    }
}

#[test]
fn probe_hours_are_utc_unless_they_name_a_zone() {
    for (text, offset) in [("22:00-5:30", 0), ("22 – 05:30 europe/berlin", 3600), ("22:00 to 05:30 UTC-03:30", -12_600)]
    {
        let hours = defaults(&format!("probe.hours = '{text}'")).pace.probe_hours.clone().unwrap();
        assert_eq!((hours.from, hours.to), (time(22, 0, 0, 0), time(5, 30, 0, 0)));
        assert_eq!(hours.zone.to_offset(jiff::Timestamp::UNIX_EPOCH).seconds(), offset, "{text}");
    }
}

#[test]
fn listen_takes_a_name_a_url_or_a_port() {
    for value in ["'localhost:80'", "'http://127.0.0.1:80/'", "80"] {
        assert_eq!(Setup::new(format!("listen = {value}")).load().listen.to_string(), "127.0.0.1:80");
    }
}

#[test]
fn private_targets_are_allowed_by_default_only_on_loopback() {
    let allowed =
        |toml: &str| Setup::new(format!("access.clients = '10.1.2.3/8'\n{toml}")).load().proxy.access.private_targets;
    assert!(allowed("listen = '[::1]:1'") && allowed("listen = '0.0.0.0:1'\naccess.private_targets = true"));
    assert!(!allowed("listen = '0.0.0.0:1'") && !allowed("access.private_targets = false"));
}

#[test]
fn a_low_ceiling_takes_the_other_rates_down_with_it() {
    let config = Setup::new("[defaults]\nmin_rate = '1/min'\n[[origins]]\nmatch = 'a.test'\nmax_rate = '1/day'").load();
    let (pace, daily) = (&config.proxy.origins[0].policy.pace, "1/day".parse::<Rate>().unwrap());
    assert_eq!((pace.min_rate, pace.start_rate, config.warnings.len()), (daily, daily, 0));
    assert_eq!(defaults("rate = '1/day'").pace.min_rate, daily);
}

#[test]
fn an_origin_can_drop_what_it_inherits() {
    let toml = "[defaults]\nbudget.requests = '1/day'\nprobe.url = '/ä b'\nretry_methods = 'get, put'\n\
                [[origins]]\nmatch = 'a.test'\nbudget.requests = 'unlimited'\nprobe.url = ''\nretry_methods = []";
    let settings = Setup::new(toml).load().proxy;
    assert_eq!(settings.defaults.probe_url, Some(ProbeUrl::Path("/%C3%A4%20b".parse().unwrap())));
    assert_eq!(settings.defaults.retry_methods, ["GET", "PUT"]);
    let policy = &settings.origins[0].policy;
    assert_eq!((policy.budget.requests, &policy.probe_url, policy.retry_methods.len()), (None, &None, 0));
}

#[test]
fn entries_with_one_group_become_one_rule() {
    let entry = |host: &str| format!("[[origins]]\nmatch = '{host}'\ngroup = 'Shop'\nprobe.url = 'https://b.test/'\n");
    let rules = Setup::new(entry("https://A.test/") + &entry("b.test")).load().proxy.origins;
    assert_eq!((rules.len(), rules[0].group.as_deref()), (1, Some("shop")));
    assert_eq!(rules[0].patterns, ["a.test".parse().unwrap(), "b.test".parse().unwrap()]);
}

#[test]
fn path_rules_line_up_with_their_rates_and_inherit_block_checks() {
    let toml = "[defaults]\nsoft_block.pass = true\n[[origins]]\nmatch = 'a.test'\n\
                paths = [{ match = '/a*', soft_block.min_bytes = '2kB' }, { match = '/b*', rate = '2/s' }]";
    let policy = &Setup::new(toml).load().proxy.origins[0].policy;
    assert_eq!(policy.pace.path_rates, [None, Some(Rate::per_second(2.0))]);
    let passes: Vec<_> = policy.paths.iter().map(|path| path.soft_block.as_ref().map(|rule| rule.pass)).collect();
    assert_eq!(passes, [Some(true), None]);
}

#[test]
fn a_fleet_needs_only_its_redis() {
    assert!(Setup::new("fleet.prefix = 'shop'").load().fleet.is_none());
    let setup = Setup::new("").variable("CURTSY_FLEET__REDIS", "redis://:007@a,b:7000");
    let fleet = setup.load().fleet.unwrap();
    assert_eq!((fleet.redis.to_string().as_str(), fleet.prefix.as_str()), ("a:6379,b:7000", "curtsy"));
    assert_eq!(setup.variable("CURTSY_FLEET__PREFIX", "shop:eu").load().fleet.unwrap().prefix, "shop:eu");
}
