//! `[[exits]]`, and lists as vendors and spreadsheets save them.

use std::collections::HashSet;

use curtsy_config::{Credentials, ExitSettings, Protocol, Via};
use pace::{Allowance, Period};

use crate::{SECRET, Setup, utf16};

#[track_caller]
fn listed(list: impl AsRef<[u8]>) -> Vec<ExitSettings> {
    Setup::with_list(list).load().proxy.exits
}

fn via(protocol: Protocol, host: &str, password: &str) -> Option<Via> {
    let credentials = Some(Credentials { user: "shop".into(), password: password.into() });
    Some(Via { protocol, host: host.parse().unwrap(), port: 8080, credentials })
}

#[test]
fn every_notation_gives_the_same_exit() {
    for line in [
        "gw.test:8080:shop:007",
        "  shop:007@GW.test:8080  # bought in May",
        "HTTP://shop:%3007@gw.test:8080/",
        "http://gw.test:8080:shop:007",
        "gw.test:8080@shop:007",
        "shop:007:gw.test:8080",
        "\"gw.test:8080:shop:007\",,",
        "gw.test;8080;shop;007",
        "gw.test\t8080\tshop\t007",
        "gw.test:8080 shop 007",
        "ip:port:user:pass\ngw.test:8080:shop:007",
        "My proxies\n\nProxy\ngw.test:8080:shop:007",
    ] {
        let vias: Vec<_> = listed(line).into_iter().map(|exit| exit.via).collect();
        assert_eq!(vias, [via(Protocol::Http, "gw.test", "007")], "{line}");
    }
}

#[test]
fn a_password_keeps_its_punctuation() {
    for password in ["p@ss", "a:b", "a#b/c?", "100%25", "a,b;c", ""] {
        for line in [format!("# gateway, Paris\n[::1]:8080:shop:{password}"), format!("shop:{password}@[::1]:8080")] {
            assert_eq!(listed(&line)[0].via, via(Protocol::Http, "::1", password), "{line}");
        }
    }
}

#[test]
fn a_table_is_read_as_spreadsheets_save_it() {
    let plain = "host,port,user,password,protocol,budget,cost\ngw.test,8080,shop,007,socks5h,1.5GB/month,3.5\n";
    let expected = listed(plain);
    assert_eq!(expected[0].via, via(Protocol::Socks5h, "gw.test", "007"));
    assert_eq!(expected[0].budget.bytes, Some(Allowance { amount: 1_500_000_000, period: Period::Month }));
    assert_eq!(expected[0].cost_per_gb, Some(3.5));

    let german = "sep=;\r\nProxies, Mai;;\r\n;;\r\nProxy Address;Port;Login;Pass;Type;Budget;Price per GB;City;\r\n\
                  gw.test;8.080;shop;=\"007\";SOCKS5H;1,5 GB/month;3,50 €;Köln;\r\n;;;\r\nTotal;;;;;;3,50\r\n";
    assert_eq!(listed(german), expected);
    assert_eq!(listed(utf16(&plain.replace(',', "\t"))), expected);
    assert_eq!(listed(plain.replace(',', " , ").repeat(2)), expected);
    assert_eq!(listed("URL,budget.bytes,cost_per_gb\nsocks5h://shop:007@gw.test:8080,1.5GB/month,$3.50"), expected);
}

#[test]
fn a_bad_line_is_named_by_number_without_its_password() {
    for (list, start, advice) in [
        ("# mine\r\n\r\ngw.test:80x:shop:hunter2", "3: ", "host:port"),
        ("a.test:1\ngw.test:hunter2", "2: ", "host:port"),
        ("a.test:1\nshop:hunter2@gw.test", "2: ", "host:port"),
        ("a.test", "1: ", "host:port"),
        ("socks4://shop:hunter2@gw.test:1", "1: ", "socks5"),
        ("a.test:1:shop:hunter2@b.test:2", "1: ", "two ways"),
        ("a.test:1:shop:hunter2,,", "1: ", "separator"),
        ("Title\nhost,port,pass,user\n\na.test,1,\"x\",y\n\n\nb.test,hunter2,x,y", "7: port: ", "65535"),
        ("host,port,cost\na.test,1,3,5", "2: ", "more cells"),
        ("host,port,cost\na.test,1,\"1,500\"", "2: cost: ", "comma"),
        ("host,port,budget\na.test,1,5", "2: budget: ", "month"),
        ("host,port,user,login\na.test,1,a,b", "1: login: ", "column 3"),
        ("name,url\na,a.test:1\na,b.test:1", "3: name: ", "proxies.txt:2"),
        ("[\n {\"password\": \"hunter2\"}]", " is JSON", "CSV"),
    ] {
        Setup::with_list(list).refused(&format!("proxies.txt:{start}"), advice);
    }
    Setup::with_list(b"PK\x03\x04\0\0").refused("curtsy.toml:1: exits_file: ", "CSV");
}

#[test]
fn an_empty_list_never_means_going_direct() {
    for list in ["", "# none yet\n", "host,port\n", "Your plan has expired"] {
        Setup::with_list(list).refused("curtsy.toml:1: exits_file: ", "no exits");
    }
}

#[test]
fn a_repeated_proxy_is_one_exit_and_a_warning() {
    let config = Setup::with_list("a.test:1:u:p\nb.test:1\nhttp://u:p@A.test:1").load();
    assert_eq!(config.proxy.exits.len(), 2);
    assert!(config.warnings[0].contains("proxies.txt:3: repeats"), "{:?}", config.warnings);
}

#[test]
fn generated_names_are_distinct_secret_and_independent_of_the_list() {
    let line = |n: usize| format!("gw.test:1:customer:{SECRET}-{n}\n");
    let many = listed((0..10_000).map(line).collect::<String>());
    let names: HashSet<_> = many.iter().map(|exit| &exit.name).collect();
    assert_eq!(names.len(), 10_000);
    assert!(names.iter().all(|name| !name.contains("customer") && !name.contains(SECRET)));
    assert_eq!(listed(line(77))[0].name, many[77].name);
}

/// Budgets and knees are stored under these names.
#[test]
fn generated_names_never_change() {
    let names: Vec<_> = listed("gw.test:1\ngw.test:1:u:p").into_iter().map(|exit| exit.name).collect();
    assert_eq!(names, ["gw.test:1", "gw.test:1-d3b67080ebca"]);
}

#[test]
fn count_numbers_its_exits_from_one() {
    let exits =
        Setup::new("[[exits]]\nname = 'gw'\nurl = 'http://shop:s{n}@gw.test:8080'\ncount = 3").load().proxy.exits;
    assert_eq!(exits.iter().map(|exit| &exit.name).collect::<Vec<_>>(), ["gw-1", "gw-2", "gw-3"]);
    assert_eq!(exits[2].via, via(Protocol::Http, "gw.test", "s3"));
}

#[test]
fn two_names_for_one_way_out_get_a_warning_unless_they_share_an_identity() {
    let twins = "[[exits]]\nname = 'a'\n[[exits]]\nname = 'b'\n";
    assert!(Setup::new(twins).load().warnings[0].contains("identity"));
    assert_eq!(Setup::new(twins.replace("name", "identity = 'x'\nname")).load().warnings, [""; 0]);
}
