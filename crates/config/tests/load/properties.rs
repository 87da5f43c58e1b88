//! Seeded properties of the parsers.

use curtsy_config::Credentials;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{SECRET, Setup};

/// Text built from the pieces that the parsers split on.
fn jumble() -> impl Strategy<Value = String> {
    let pieces = "1|0|99999999999999999999|1e309|.|,|;|:|@|/|-|+|%|#|\"|[|]|{n}|*| |\t|é|İ|\u{a0}|s|h|GB|day|UTC|http://|a.test|::1";
    prop::collection::vec(select(pieces.split('|').collect::<Vec<_>>()), 0..9).prop_map(|pieces| pieces.concat())
}

fn key() -> impl Strategy<Value = (&'static str, &'static str)> {
    let origin = "[[origins]]\nmatch = 'b.test'";
    let tables = [
        ("", "listen resolve drain access.users access.clients budget.bytes budget.requests log.level"),
        ("[[exits]]", "url bind cost_per_gb count"),
        ("[[origins]]", "match"),
        (origin, "rate margin window probe.hours probe.url exits group retry_methods soft_block.min_bytes"),
    ];
    select(
        tables.into_iter().flat_map(|(table, keys)| keys.split(' ').map(move |key| (table, key))).collect::<Vec<_>>(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(4290),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_value_loads_or_is_refused_in_place_without_being_repeated(
        (table, key) in key(), before in jumble(), secret in select(vec!["", SECRET]), after in jumble(),
    ) {
        if let Err(error) = Setup::new(format!("{table}\n{key} = '{before}{secret}{after}'")).try_load() {
            prop_assert!(error.starts_with("curtsy.toml:") && !error.contains(SECRET), "{error}");
        }
    }

    #[test]
    fn any_list_loads_or_is_refused_without_its_password(
        header in select(vec!["", "url,cost\n", "host;port;user;pass\n"]), before in jumble(), after in jumble(),
    ) {
        match Setup::with_list(format!("{header}{before}:{SECRET}{after}")).try_load() {
            Ok(config) => prop_assert!(!config.warnings.concat().contains(SECRET)),
            Err(error) => prop_assert!(error.contains("proxies.txt") && !error.contains(SECRET), "{error}"),
        }
    }

    #[test]
    fn credentials_survive_a_url_and_a_table(user in "[!-9;-~]{1,8}", password in "[!-<>-~é€]([ -~]{0,8}[!-~])?") {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let quote = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
        let url = format!("http://{}:{}@gw.test:1", encode(&user), encode(&password));
        let table = format!("pass,user,host,port\n{},{},gw.test,1", quote(&password), quote(&user));
        for list in [url, table] {
            let via = Setup::with_list(&list).load().proxy.exits.remove(0).via.unwrap();
            prop_assert_eq!(via.credentials, Some(Credentials { user: user.clone(), password: password.clone() }), "{}", list);
        }
    }

    #[test]
    fn a_size_is_its_number_times_its_unit(
        tenths in 1..100_000u64, (unit, scale) in select(vec![("kB", 1000u64), (" MB", 1_000_000), ("gb", 1_000_000_000)]),
    ) {
        let toml = format!("budget.bytes = '{}.{}{unit}/day'", tenths / 10, tenths % 10);
        prop_assert_eq!(Setup::new(toml).load().proxy.budget.bytes.unwrap().amount, tenths * scale / 10);
    }

    #[test]
    fn rates_that_load_are_in_order(rates in prop::array::uniform3(prop::option::of(1..2000u32))) {
        let lines = ["min_rate", "start_rate", "max_rate"].into_iter().zip(rates);
        let toml: String = lines.filter_map(|(key, rate)| Some(format!("defaults.{key} = '{}/min'\n", rate?))).collect();
        match Setup::new(toml).try_load() {
            Ok(config) => {
                let pace = &config.proxy.defaults.pace;
                prop_assert!(pace.min_rate <= pace.start_rate && pace.start_rate <= pace.max_rate);
            }
            Err(error) => prop_assert!(rates[0].is_some(), "{error}"),
        }
    }
}
