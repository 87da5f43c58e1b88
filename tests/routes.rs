//! A route with a limit of its own, as users see it. When one is found is tested in the simulator.

use crate::harness::*;

#[test]
fn a_route_that_alone_is_refused_is_named_and_its_wait_holds_no_other() {
    let site = Site::http(|request, _| match request.target() {
        "/export/stay-away" => reply(429, &["Retry-After: 600"], ""),
        target if target.starts_with("/export") && target.contains("key") => reply(429, &["Retry-After: 0.1"], ""),
        _ => page("A lamp"),
    });
    let curtsy = Curtsy::start(
        "[defaults]\nwindow = '1s'\nstart_rate = '100/s'\nmax_rate = '100/s'\nmin_rate = '50/s'\nretries = 0",
    );
    let impatient = |path: &str| curtsy.get_with(&site.url(path), &["Curtsy-Max-Wait: 20"]);
    let mut numbers = 0..;
    until("the route has a bucket", || {
        for n in numbers.by_ref().take(20) {
            impatient(&format!("/item/{n}")).is_ok();
        }
        impatient(&format!("/export/{}?key=hunter2", numbers.start)).is(429, "throttled");
        curtsy.explain(&site)["events"].to_string().contains("has a limit of its own")
    });
    impatient("/export/stay-away").is(429, "throttled");
    impatient("/export/7").is(503, "wait-exceeded");
    impatient("/item/7").is_ok();
    assert_eq!(curtsy.admin_get("/v1/buckets").json()["buckets"].as_array().unwrap().len(), 1);
    assert_eq!(curtsy.metric("curtsy_scopes", "scope=\"route\""), 1.0);

    let home = curtsy.stop();
    assert_has(&home.run(&["status"]).succeeds().stdout, "GET /export/*");
    let explanation = home.run(&["explain", "--json", &site.origin()]).succeeds().stdout;
    assert_has(&explanation, "refusals in a row fell on it");
    assert!(!explanation.contains("hunter2"));

    let curtsy = home.serve();
    curtsy.get_with(&site.url("/export/7"), &["Curtsy-Max-Wait: 20"]).is(503, "wait-exceeded");
    curtsy.get(&site.url("/item/8")).is_ok();
}
