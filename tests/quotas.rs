//! Which requests an announced quota binds, from the request's own words to `explain`.

use crate::harness::*;

const IMPATIENT: &str = "Curtsy-Max-Wait: 60";

fn showing(status: u16, remaining: u64, limit: u64) -> String {
    let (limit, remaining) = (format!("X-RateLimit-Limit: {limit}"), format!("X-RateLimit-Remaining: {remaining}"));
    reply(status, &[&limit, &remaining, "X-RateLimit-Reset: 3000"], "")
}

#[test]
fn a_spent_quota_binds_one_key_on_one_route_and_is_explained_without_the_key() {
    let site = Site::http(|request, n| match request.target() {
        target if target.starts_with("/api/export") && target.contains("hunter2") => showing(200, 0, 5),
        target if target.starts_with("/api/export") => showing(200, 4, 5),
        _ => showing(200, 899 - n as u64, 900),
    });
    let curtsy = Curtsy::unpaced("");
    let get = |path| curtsy.get_with(&site.url(path), &[IMPATIENT]);
    get("/api/items/1?api_key=hunter2").is_ok();
    get("/api/export/1?api_key=hunter2").is_ok();
    get("/api/export/2?page_token=b&api_key=hunter2").is(503, "wait-exceeded").says("quota");
    get("/api/items/2?api_key=hunter2").is_ok();
    get("/api/export/2?api_key=other").is_ok();
    let limits = curtsy.explain(&site)["limits"].to_string();
    assert_has(&limits, "quota for GET /api/export/*, one key: 0 of 5 left");
    assert!(!limits.contains("hunter2"));
}

#[test]
fn conditional_requests_that_are_not_counted_pass_a_spent_quota() {
    let site = Site::http(|request, n| {
        showing(if request.field("if-none-match").is_some() { 304 } else { 200 }, if n < 5 { 55 } else { 0 }, 60)
    });
    let curtsy = Curtsy::unpaced("");
    let get = || curtsy.get_with(&site.url("/repos"), &[IMPATIENT]);
    let revalidate = || curtsy.get_with(&site.url("/repos"), &[IMPATIENT, "If-None-Match: \"v1\""]).is(304, "ok");
    get().is_ok();
    (0..4).for_each(|_| drop(revalidate()));
    get().is_ok();
    revalidate();
    get().is(503, "wait-exceeded");
}
