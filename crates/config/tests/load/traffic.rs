//! A command's settings against those of a running proxy.

use curtsy_config::Overrides;

use crate::Setup;

fn missing(own: &Setup, proxy: &Setup, overrides: Overrides) -> Vec<String> {
    let missing = own.load().traffic.missing_from(&proxy.load().traffic.fingerprint(7), overrides);
    missing.iter().map(|label| label.split(" (").next().unwrap().replace('`', "")).collect()
}

#[track_caller]
fn assert_missing(own: &str, proxy: &str, expected: &[&str]) {
    assert_eq!(missing(&Setup::new(own), &Setup::new(proxy), Overrides::Accept), expected);
}

#[test]
fn the_way_a_value_is_written_does_not_matter() {
    let pairs = [
        ("defaults.rate = '6/min'", "[defaults]\nrate = '1/10s'"),
        ("defaults.margin = '70%'", "defaults.margin = 0.7"),
        ("defaults.max_wait = '90s'", "defaults.max_wait = '1m 30s'"),
        ("defaults.retry_methods = 'post, get'", "defaults.retry_methods = ['GET', 'POST']"),
        ("budget.bytes = '1GB/day'", "budget.bytes = '1000 MB per day'"),
        ("defaults.rate = 'auto'\ndefaults.robots = true\nexits = []", ""),
        ("fleet.redis = 'redis://a,b'", "fleet.redis = 'valkey://b:6379,a/0'"),
        (
            "origins = [{ match = ['A.test', 'b.test'], burst = 2 }]",
            "origins = [{ match = 'b.test', burst = 2 }, { match = 'https://a.test/', burst = 2 }]",
        ),
    ];
    for (one, other) in pairs {
        assert_missing(one, other, &[]);
        assert_missing(other, one, &[]);
    }
    let entries = Setup::new("exits = [{ url = 'http://a.test:1' }, { url = 'http://ann:p%40ss@b.test:2' }]");
    assert_eq!(missing(&entries, &Setup::with_list("b.test:2:ann:p@ss\na.test:1"), Overrides::Refuse), [""; 0]);
}

#[test]
fn the_proxy_must_have_exactly_the_listed_exits() {
    let [one, two] = ["exits = [{ url = 'a.test:1' }]", "exits = [{ url = 'a.test:1' }, { name = 'home' }]"];
    assert_missing(one, two, &["exits"]);
    assert_missing(two, one, &["exits"]);
    assert_missing("exits = []", one, &["exits"]);
    assert_missing("", one, &[]);
    let pinned = format!("{two}\norigins = [{{ match = 'a.test', exits = 'home' }}]");
    assert_missing(&pinned, two, &["exits for a.test"]);
}

#[test]
fn the_proxy_may_have_more_rules_unless_they_take_hosts_from_the_commands() {
    let own = "[[origins]]\nmatch = '*.a.test'\nrate = '1/s'\n";
    for (pattern, rate, expected) in [
        ("b.test", "9/s", &[][..]),
        ("a.test", "9/s", &[]),
        ("*.test", "9/s", &[]),
        ("www.a.test", "1/s", &[]),
        ("www.a.test", "9/s", &["rate for *.a.test"]),
        ("*.a.test:8443", "9/s", &["rate for *.a.test"]),
    ] {
        assert_missing(own, &format!("{own}[[origins]]\nmatch = '{pattern}'\nrate = '{rate}'"), expected);
    }
    assert_missing("resolve = ['a.test=127.0.0.1']", "resolve = ['b.test=::1', 'a.test=127.0.0.1']", &[]);
    assert_missing("resolve = ['a.test=127.0.0.1']", "resolve = ['a.test=127.0.0.2']", &["resolve"]);
}

#[test]
fn the_proxys_variables_may_override_a_file_that_both_have_except_for_its_exits() {
    let file = "budget.requests = '9/day'\ndefaults.start_rate = '5/s'\nexits = [{ url = 'a.test:1' }]";
    let proxy =
        Setup::new(file).variable("CURTSY_BUDGET__REQUESTS", "5/day").variable("CURTSY_DEFAULTS__MAX_RATE", "2/s");
    assert_eq!(missing(&Setup::new(file), &proxy, Overrides::Accept), [""; 0]);
    assert_eq!(missing(&Setup::new(file), &proxy, Overrides::Refuse), ["budget.requests", "defaults.start_rate"]);
    let proxy = proxy.variable("CURTSY_EXITS", "[{ name = 'home' }]");
    assert_eq!(missing(&Setup::new(file), &proxy, Overrides::Accept), ["exits"]);
}
