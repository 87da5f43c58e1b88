//! The file, then variables, then flags.

use std::path::Path;

use curtsy_config::Flag;
use pace::{Rate, RateMode};

use crate::{Setup, utf16};

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let mut setup = Setup::new("[defaults]\nrate = '1/s'\nburst = 2\nretries = 3")
        .variable("CURTSY_DEFAULTS__RATE", "2/s")
        .variable("CURTSY_DEFAULTS__BURST", "4")
        .variable("CURTSY_DEFAULTS__RETRIES", "");
    setup.sources.flags.push(Flag { name: "--rate", key: "defaults.rate", value: "3/s".into() });
    let policy = setup.load().proxy.defaults;
    assert_eq!((policy.pace.rate, policy.pace.burst, policy.retries), (RateMode::Fixed(Rate::per_second(3.0)), 4, 3));

    setup.sources.flags[0].value = "3".into();
    setup.refused("--rate: rate: ", "\"3/s\"");
}

#[test]
fn origins_inherit_a_default_from_a_variable() {
    let setup =
        Setup::new("[[origins]]\nmatch = 'a.test'\nburst = 2").variable("CURTSY_DEFAULTS__PROBE__MAX_REQUESTS", "9");
    let policy = &setup.load().proxy.origins[0].policy;
    assert_eq!((policy.pace.burst, policy.probe_max_requests), (2, 9));
}

#[test]
fn variables_stay_text_and_lists_take_commas() {
    let setup = Setup::new("access.users = ['old:one']").variable("CURTSY_ADMIN__TOKEN", "007\n");
    let config = setup.variable("CURTSY_ACCESS__USERS", "a:007, b:1e3").load();
    assert_eq!(config.admin_token.as_deref(), Some("007"));
    assert_eq!(config.proxy.access.users.iter().map(|user| &user.password).collect::<Vec<_>>(), ["007", "1e3"]);
}

#[test]
fn a_bad_variable_is_named() {
    Setup::new("").variable("CURTSY_DEFAULTS__MARGIN", "2").refused("CURTSY_DEFAULTS__MARGIN: margin: ", "0.95");
    Setup::new("").variable("CURTSY_ACCESS__USERS", "[a:hunter2]").refused("CURTSY_ACCESS__USERS: ", "quotes");
    Setup::new("").variable("CURTSY_EXITS", "[{ulr = 'a:hunter2'}]").refused("CURTSY_EXITS: ulr: ", "`url`");
}

#[test]
fn stray_variables_are_never_fatal_and_near_misses_get_a_warning() {
    let quiet =
        ["CURTSY_PORT", "CURTSY_SERVICE_HOST", "CURTSY_PORT_4290_TCP", "CURTSY_CONFIG", "CURTSY_", "CURTSY_ADMIN"];
    let setup = quiet.into_iter().fold(Setup::new(""), |setup, name| setup.variable(name, "tcp://10.0.0.1:4290"));
    assert_eq!(setup.load().warnings, [""; 0]);

    let warnings = setup.variable("CURTSY_ADMIN_TOKEN", "x").variable("CURTSY_X__Y[0]", "x").load().warnings;
    assert!(warnings[0].ends_with("did you mean CURTSY_ADMIN__TOKEN?") && warnings.len() == 2, "{warnings:?}");
}

#[test]
fn paths_start_where_they_were_written() {
    let setup = Setup::new("state_dir = 'state'");
    assert_eq!(setup.load().state_dir, setup.folder.path().join("state"));
    assert_eq!(
        setup.variable("CURTSY_STATE_DIR", "here").load().state_dir,
        std::env::current_dir().unwrap().join("here")
    );
    assert_eq!(Setup::new("state_dir = '~/state'").load().state_dir, Path::new("/home/ada/state"));
}

#[test]
fn state_goes_to_the_platforms_folder() {
    assert_eq!(Setup::new("").variable("XDG_STATE_HOME", "/xdg").load().state_dir, Path::new("/xdg/curtsy"));
    assert!(Setup::new("").variable("XDG_STATE_HOME", "relative").load().state_dir.starts_with("/home/ada"));
    Setup::new("").variable("HOME", "").refused("state_dir: ", "CURTSY_STATE_DIR");
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let text = "# café\r\n[defaults]\r\nburst = 3\r\n";
    let latin1 = text.chars().map(|c| c as u8).collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), text.replace('\n', "").into_bytes(), utf16(text), latin1] {
        assert_eq!(Setup::new(bytes).load().proxy.defaults.pace.burst, 3);
    }
    Setup::new(b"\naccess.users = ['a:caf\xe9']").refused("curtsy.toml:2: access.users: ", "UTF-8");
    Setup::new(&utf16(text)[2..]).refused("curtsy.toml ", "UTF-16 without a byte order mark");
}

#[test]
fn a_file_that_is_missing_or_endless_is_refused() {
    for (path, cause) in [("/no/such.toml", "cannot read"), ("/dev/zero", "32 MiB")] {
        let mut setup = Setup::new("");
        setup.sources.file = Some(path.into());
        setup.refused("", cause);
    }
}
