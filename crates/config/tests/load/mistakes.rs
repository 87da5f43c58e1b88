//! An error names the line and the key, suggests a fix, and keeps secrets.

use crate::Setup;
use crate::examples::furnished;

#[track_caller]
fn all_refused(cases: &[(&str, &str, &str)]) {
    for (toml, start, advice) in cases {
        furnished(toml).refused(&format!("curtsy.toml:{start}"), advice);
    }
}

#[test]
fn an_unknown_or_misplaced_key_gets_its_likely_fix() {
    all_refused(&[
        ("[defaults]\nmax_rat = '2/s'", "2: defaults.max_rat: ", "`max_rate`"),
        ("[defaults]\nMax-Rate = '2/s'", "2: defaults.Max-Rate: ", "`max_rate`"),
        ("[defaults]\nsentinel = 'x'", "2: defaults.sentinel: ", "`soft_block.sentinel`"),
        ("[defaults]\nprobe_every = '1d'", "2: defaults.probe_every: ", "`probe.every`"),
        ("[default]\nrate = '2/s'", "2: default.rate: ", "`defaults.rate`"),
        ("rate = '2/s'", "1: rate: ", "under [defaults]"),
        ("[probe]\nevery = '1d'", "2: probe.every: ", "under [defaults]"),
        ("[defaults]\nlisten = '4290'", "2: defaults.listen: ", "top of the file"),
        ("[log]\nstate_dir = 'x'", "2: log.state_dir: ", "top of the file"),
        ("[[exits]]\nadmin.token = 'hunter2'", "2: admin.token: ", "top of the file"),
        ("[defaults]\nmatch = 'a.test'", "2: defaults.match: ", "[[origins]]"),
        ("[defaults]\nexits = ['a']", "2: defaults.exits: ", "[[origins]]"),
        ("[origins]\nmatch = 'a.test'", "1: origins: ", "[[origins]]"),
        ("[[origin]]\nmatch = 'a.test'", "1: origin: ", "`origins`"),
        ("[[defaults]]\nrate = '1/s'", "1: defaults: ", "single brackets"),
        ("[[origins]]\nhost = 'a.test'", "2: host: ", "`match`"),
        ("exits = ['http://a:hunter2@b.test:1']", "1: exits: ", "[[exits]]"),
        ("budget = '5GB/month'", "1: budget: ", "`budget.requests`"),
        ("\"\\u001b[2J\" = 1", "1: \\u{1b}[2J: ", "unknown key"),
    ]);
}

#[test]
fn broken_toml_is_explained_without_quoting_it() {
    all_refused(&[
        ("\nadmin.token = “hunter2”", "2: admin.token: ", "curly"),
        ("admin.token = hunter2", "1: admin.token: ", "quotes"),
        ("admin.token = 007", "1: admin.token: ", "quotes"),
        ("admin.token = \"hunter2", "1: admin.token: ", "not valid TOML"),
        ("[defaults]\nrate = 2/s", "2: rate: ", "quotes"),
        ("state_dir = \"C:\\Users\"", "1: state_dir: ", "single quotes"),
        ("drain\u{a0}= '1s'", "1: drain: ", "non-breaking"),
        ("drain = '1s'\ndrain = '2s'", "2: drain: ", "twice"),
        ("drain: 1s", "1: ", "key = value"),
    ]);
}

#[test]
fn a_bad_value_is_refused_where_it_stands() {
    for (key, value, advice) in [
        ("rate", "2", "\"2/s\""),
        ("rate", "'0/s'", "between"),
        ("rate", "'fast'", "unlimited"),
        ("rate", "['1/s']", "one value"),
        ("margin", "1.5", "0.95"),
        ("margin", "nan", "0.95"),
        ("window", "60", "\"60s\""),
        ("window", "'0s'", "from 100ms"),
        ("max_hold", "'500000000000 years'", "1year"),
        ("probe.every", "'1M'", "months"),
        ("burst", "0", "from 1"),
        ("concurrency", "99999999999999", "whole number"),
        ("retries", "-1", "from 0"),
        ("robots", "'maybe'", "true or false"),
        ("scope", "'ip'", "\"exit\""),
        ("budget.bytes", "'50GB'", "month"),
        ("budget.bytes", "'50GB/m'", "month"),
        ("budget.bytes", "'50GB/11day'", "month"),
        ("budget.bytes", "'50/month'", "unit"),
        ("budget.bytes", "'1,500 GB/month'", "comma"),
        ("budget.bytes", "'99999999 TB/day'", "too large"),
        ("budget.requests", "'0/day'", "unlimited"),
        ("budget.requests", "'1.5/day'", "whole"),
        ("probe.hours", "'01:00-05:00 Mars/Olympus'", "time zone"),
        ("probe.hours", "'25:00-05:00'", "two times"),
        ("probe.url", "'https://a.test/'", "[[origins]]"),
        ("probe.url", "'https://a:hunter2@a.test/'", "password"),
        ("soft_block.selector", "'ul >'", ""),
        ("soft_block.statuses", "[202, 99]", "item 2"),
    ] {
        let Err(error) = Setup::new(format!("[defaults]\n{key} = {value}")).try_load() else {
            panic!("{key} = {value}")
        };
        assert!(
            error.starts_with("curtsy.toml:2: ") && error.contains(&format!("{key}: ")) && error.contains(advice),
            "{error}"
        );
    }
}

#[test]
fn keys_that_contradict_each_other_are_refused() {
    all_refused(&[
        ("listen = '0.0.0.0:4290'", "1: listen: ", "access.users"),
        ("listen = ':4290'\naccess.users = []", "1: listen: ", "access.users"),
        ("fleet.redis = 'http://:hunter2@cache'", "1: fleet.redis: ", "rediss"),
        ("fleet.prefix = '{a}'", "1: fleet.prefix: ", "letters"),
        ("listen = '4291'", "1: listen: ", "admin.listen"),
        ("tls.ca_cert = 'my-ca.pem'", "1: tls.ca_cert: ", "tls.ca_key"),
        ("tls.ca_cert = 'my-ca.pem'\ntls.ca_key = 'my-ca.pem'", "2: tls.ca_key: ", "private key"),
        ("tls.extra_roots = ['nowhere.pem']", "1: tls.extra_roots: ", "cannot read"),
        ("tls.extra_roots = 'my-ca.key'", "1: tls.extra_roots: ", "no PEM certificate"),
        ("access.users = [\n'a:b',\n'hunter2']", "3: access.users: item 2", "name:password"),
        ("exits_file = 'https://vendor.test/?key=hunter2'", "1: exits_file: ", "path"),
        ("[defaults]\nmin_rate = '2/s'\nmax_rate = '1/s'", "2: min_rate: ", "max_rate"),
    ]);
}

#[test]
fn origins_that_cannot_work_are_refused() {
    let two = |first: &str, second: &str| format!("[[origins]]\n{first}\n[[origins]]\n{second}");
    all_refused(&[
        ("\n[[origins]]\nrate = '1/s'", "2: match: ", "missing"),
        ("[[origins]]\nmatch = '*'", "2: match: ", "[defaults]"),
        ("[[origins]]\nmatch = 'https://a.test/search'", "2: match: ", "paths"),
        ("[[origins]]\nmatch = 'a.test'\nexits = 'direkt'", "3: exits: ", "\"direct\""),
        ("[[origins]]\nmatch = 'a.test'\nexits = 'a:hunter2@b.test:1'", "3: exits: ", "name"),
        ("[[origins]]\nmatch = 'a.test'\nexits = []", "3: exits: ", "empty"),
        ("[[origins]]\nmatch = 'a.test:81'\nprobe.url = 'http://a.test/'", "3: probe.url: ", "match"),
        ("[[origins]]\nmatch = 'a.test'\npaths = [{ match = 'search' }]", "3: match: ", "/search*"),
        (&two("match = 'a.test'", "match = 'A.test.'"), "4: match: ", "curtsy.toml:2"),
        (
            &two("match = 'a.test'\ngroup = 'g'", "match = 'b.test'\ngroup = 'G'\nburst = 2"),
            "7: burst: ",
            "curtsy.toml:3",
        ),
    ]);
}

#[test]
fn exits_that_cannot_work_are_refused() {
    all_refused(&[
        ("[[exits]]\nurl = 'ftp://a:hunter2@b.test:1'", "2: url: ", "socks5"),
        ("[[exits]]\nurl = 'http://a:hunter2@b.test:99999'", "2: url: ", "65535"),
        ("[[exits]]\nurl = ''", "2: url: ", "host:port"),
        ("[[exits]]\nname = 'b.test:1:a:hunter2'", "2: name: ", "credentials"),
        ("[[exits]]\nname = 'a'\n[[exits]]\nname = 'a'", "4: name: ", "curtsy.toml:2"),
        ("[[exits]]\nname = ''\nurl = 'b.test:{n}'\ncount = 2", "2: name: ", "a name"),
        ("[[exits]]\nurl = 'b.test:1'\ncount = 2", "3: count: ", "{n}"),
        ("[[exits]]\nurl = 'a{n}:hunter2@b.test:1'", "2: url: ", "count"),
        ("[[exits]]\nurl = 'b.test:{n}'\ncount = 100001", "3: count: ", "100000"),
    ]);
}
