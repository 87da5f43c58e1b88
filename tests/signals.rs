//! What a site's signals do to the traffic. Reading them is tested in the `signal` crate.

use crate::harness::*;

const IMPATIENT: [&str; 1] = ["Curtsy-Max-Wait: 60"];

fn listing(n: usize) -> String {
    page(&format!("<ul data-listing>{}</ul>", format!("<li>Item {n}, in stock</li>").repeat(400)))
}

fn sorry(n: usize) -> String {
    page(&format!("Sorry, we are very busy at the moment. Please come back later. Reference {n}"))
}

#[test]
fn a_page_without_its_sentinel_is_retried_and_never_passes_for_good() {
    let site = Site::http(|_, n| if n < 2 { listing(n) } else { sorry(n) });
    let config = "[defaults]\nretries = 1\nsoft_block.controls = false\nsoft_block.sentinel = 'data-listing'\n\
                  [[origins]]\nmatch = 'site.test'\nretries = 0\nsoft_block.pass = true";
    let curtsy = Curtsy::unpaced(config);
    curtsy.get(&site.url("/1")).is_ok();
    curtsy.get(&site.url_as("site.test", "/1")).is_ok();
    let blocked = curtsy.get(&site.url("/2?key=secret")).is(503, "soft-block").says("Sorry");
    assert_eq!((blocked.attempts(), blocked.field("content-type")), (2, Some("text/html")));
    curtsy.get(&site.url_as("site.test", "/2")).is(200, "soft-block");
    assert_eq!(curtsy.explain(&site)["last_block_page"]["path"], "/2");
}

#[test]
fn a_challenge_is_labelled_and_never_retried() {
    let site = Site::http(|_, _| reply(202, &["x-amzn-waf-action: challenge"], "prove it"));
    Curtsy::unpaced("").get(&site.url("/")).is(503, "challenge").says("prove it");
    assert_eq!(site.seen().len(), 1);
}

#[test]
fn a_spent_quota_holds_its_own_credential() {
    let site = Site::http(|_, _| {
        reply(200, &["X-RateLimit-Limit: 100", "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 600"], "")
    });
    let curtsy = Curtsy::unpaced("");
    let get = |key| curtsy.get_with(&site.url("/"), &[IMPATIENT[0], &format!("Authorization: Bearer {key}")]);
    get("a").is_ok();
    get("a").is(503, "wait-exceeded").says("quota");
    get("b").is_ok();
}

#[test]
fn observing_labels_and_changes_nothing() {
    let site = Site::http(|_, n| if n == 0 { reply(429, &["Retry-After: 600"], "") } else { sorry(n) });
    let curtsy =
        Curtsy::start("[defaults]\nobserve = true\nrobots = true\nrate = '1/hour'\nsoft_block.markers = ['very busy']");
    curtsy.get(&site.url("/a")).is(429, "throttled");
    curtsy.get(&site.url("/b")).is(200, "soft-block");
    assert_eq!(site.targets(), ["/a", "/b"]);
}

#[test]
fn feedback_holds_the_origin_and_nonsense_is_refused() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    for wrong in
        ["'outcome': 'fine'", "'outcome': 'throttled', 'retry_after': -1", "'outcome': 'throttled', 'exit': 'x'"]
    {
        let json = format!("{{'origin': '{}', {wrong}}}", site.origin()).replace('\'', "\"");
        assert_eq!(curtsy.admin_post("/v1/feedback", &json).status(), 400, "{wrong}");
    }
    curtsy.get(&site.url("/")).is_ok();
    curtsy.hold(&site, 600);
    curtsy.get_with(&site.url("/"), &IMPATIENT).is(503, "wait-exceeded");
}

#[test]
fn a_budget_of_bytes_covers_all_sites() {
    let [a, b] = [(); 2].map(|()| Site::http(|_, _| reply(200, &[], &"x".repeat(6000))));
    let curtsy = Curtsy::unpaced("budget.bytes = '10kB/year'");
    curtsy.get(&a.url("/")).is_ok();
    curtsy.get(&b.url("/")).is_ok();
    let refusal = curtsy.get_with(&a.url("/"), &IMPATIENT).is(503, "budget-exhausted").says("budget.bytes");
    assert!(refusal.field("retry-after").is_some());
}
