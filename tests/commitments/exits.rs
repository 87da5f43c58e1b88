//! An exit that leads the same way is the same exit to a site, whatever its name or password.

use super::*;

#[test]
fn an_exit_that_is_given_a_name_keeps_its_state() {
    assert_all_is_kept(Entry { prefix: None, ..NAMED }, NAMED);
}

#[test]
fn a_renamed_exit_keeps_its_state() {
    assert_all_is_kept(NAMED, Entry { prefix: Some("new"), ..NAMED });
}

#[test]
fn an_exit_with_a_new_password_keeps_its_state() {
    assert_all_is_kept(NAMED, Entry { password: "changed", ..NAMED });
}

#[test]
fn an_exit_without_a_name_keeps_its_state_under_a_new_password() {
    assert_all_is_kept(Entry { prefix: None, ..NAMED }, Entry { prefix: None, password: "changed" });
}

#[test]
fn an_exit_with_a_new_name_and_a_new_password_keeps_its_state() {
    assert_all_is_kept(NAMED, Entry { prefix: Some("new"), password: "changed" });
}

/// How each exit is listed.
#[derive(Clone, Copy)]
struct Entry {
    /// The start of its name, if it has one.
    prefix: Option<&'static str>,
    /// The start of its password.
    password: &'static str,
}

const NAMED: Entry = Entry { prefix: Some("old"), password: "s3cr3t" };

/// Of four exits one is held, one cut, one disabled and one left alone. Then all four entries are edited.
fn assert_all_is_kept(before: Entry, after: Entry) {
    for way in Way::BOTH {
        let (site, exits) = (moody_site(), [(); 4].map(|()| Exit::new("http")));
        let get = |curtsy: &Curtsy, exit: &str, path: &str| {
            curtsy.get_with(&site.url(path), &[IMPATIENT, &format!("Curtsy-Exit: {exit}")])
        };

        let curtsy = Curtsy::start(&listing(&exits, before));
        let old_names = column(&curtsy, "name");
        let [held, cut, disabled, free] = &old_names;
        for exit in [held, cut, free] {
            get(&curtsy, exit, "/").is_ok();
        }
        get(&curtsy, held, "/hold").is(429, "throttled");
        get(&curtsy, cut, "/cut").is(429, "throttled");
        assert_eq!(curtsy.admin_post(&format!("/v1/exits/{disabled}/disable"), "").status(), 200);

        let mut curtsy = way.apply(curtsy, &listing(&exits, after));
        let names = column(&curtsy, "name");
        let [held, cut, _, free] = &names;
        // What was carried over must be stored under the new name too.
        for _ in 0..2 {
            assert_held(get(&curtsy, held, "/"));
            assert_eq!([cut, free].map(|exit| rate(&curtsy, &site, exit)), [20.0, 40.0], "{way:?}");
            assert_eq!(column(&curtsy, "health").map(|health| health == "disabled"), [false, false, true, false]);
            curtsy = curtsy.stop().serve();
        }
        assert_eq!(exits.each_ref().map(|exit| exit.server.seen().len()), [2, 2, 0, 1], "{way:?}");

        let explanation = curtsy.explain(&site);
        let told = |exit: &str| carried_over(&explanation).iter().filter(|event| event["exit"] == exit).count();
        let expected = usize::from(names != old_names);
        assert_eq!([told(held), told(free)], [expected, 0], "{way:?}: {}", explanation["events"]);
    }
}

fn listing(exits: &[Exit], entry: Entry) -> String {
    let mut config = "[defaults]\nrate = '40/s'\nscope = 'exit'\nretries = 0\n".to_owned();
    for (n, exit) in exits.iter().enumerate() {
        let name = entry.prefix.map(|prefix| format!("name = '{prefix}-{n}'\n")).unwrap_or_default();
        config += &exit.listed_as("").replace("name = ''\n", &name).replace(NAMED.password, entry.password);
    }
    config
}

/// One field of each exit, in the order of the configuration.
fn column(curtsy: &Curtsy, field: &str) -> [String; 4] {
    let report = curtsy.admin_get("/v1/exits").json();
    std::array::from_fn(|n| report["exits"][n][field].as_str().unwrap().to_owned())
}

fn rate(curtsy: &Curtsy, site: &Site, exit: &str) -> f64 {
    let report = curtsy.admin_get(&format!("/v1/buckets?origin={}", site.origin())).json();
    let bucket = report["buckets"].as_array().unwrap().iter().find(|bucket| bucket["exit"] == exit);
    bucket.and_then(|bucket| bucket["rate"].as_f64()).unwrap_or_else(|| panic!("{exit} has no rate in {report}"))
}
