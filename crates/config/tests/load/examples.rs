//! What the repository shows to users loads.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Setup;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

/// With the files that examples may name.
pub fn furnished(toml: &str) -> Setup {
    let ca = rcgen::generate_simple_self_signed(["ca.test".to_owned()]).unwrap();
    Setup::new(toml)
        .file("proxies.txt", "192.0.2.1:8080")
        .file("proxies.csv", "host,port\n192.0.2.1,8080")
        .file("corp.pem", ca.cert.pem())
        .file("my-ca.pem", ca.cert.pem())
        .file("my-ca.key", ca.signing_key.serialize_pem())
        .file("redis-ca.crt", ca.cert.pem())
        .file("redis.crt", ca.cert.pem())
        .file("redis.key", ca.signing_key.serialize_pem())
}

fn blocks(page: &Path, language: &str) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

#[test]
fn every_example_loads_without_a_warning_also_with_its_suggestions_switched_on() {
    let examples = files("config", "toml");
    assert!(examples.len() >= 5);
    for path in examples {
        let text = fs::read_to_string(&path).unwrap();
        let switched_on =
            text.lines().map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
        for toml in [switched_on.collect::<Vec<_>>().join("\n"), text] {
            assert_eq!(furnished(&toml).try_load().map(|config| config.warnings), Ok(vec![]), "{path:?}");
        }
    }
}

#[test]
fn the_annotated_example_holds_the_defaults() {
    let [example, empty] = [include_str!("../../../../config/curtsy.toml"), ""].map(|toml| {
        let config = Setup::new(toml).load();
        (
            config.listen,
            config.admin_listen,
            config.drain,
            config.log_level,
            config.log_format,
            format!("{:?}", config.proxy),
        )
    });
    assert_eq!(example, empty);
    assert_eq!(empty.5, format!("{:?}", curtsy_config::Settings::default()));
}

#[test]
fn every_toml_block_in_the_manual_loads() {
    let mut loaded = 0;
    for page in [files("docs", "md"), files("", "md")].concat() {
        for block in blocks(&page, "toml") {
            assert_eq!(furnished(&block).try_load().err(), None, "{page:?}:\n{block}");
            loaded += 1;
        }
    }
    assert!(loaded >= 3);
}

#[test]
fn the_lists_and_variables_in_the_reference_load() {
    let page = root().join("docs/configuration.md");
    assert_eq!(Setup::with_list(&blocks(&page, "csv")[0]).load().proxy.exits.len(), 2);
    assert_eq!(Setup::with_list(&blocks(&page, "text")[1]).load().proxy.exits.len(), 4);

    let lines = &blocks(&page, "sh")[0];
    let variables = lines.lines().map(|line| line.split_once('=').unwrap());
    let config =
        variables.fold(Setup::new(""), |setup, (name, value)| setup.variable(name, value.trim_matches('\''))).load();
    assert_eq!(config.warnings, [""; 0]);
    assert_eq!((config.proxy.exits[0].name.as_str(), config.proxy.access.users[0].password.as_str()), ("a", "a,b"));
}
