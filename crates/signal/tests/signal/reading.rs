//! Refusals that are known by their wording, and healthy replies that use the same words.

use curtsy_signal::Label;

use crate::reply::{Origin, Reply, listing};
use crate::vendors::{BARE_403, CHALLENGE, CLEAN, DENIED, SOFT_BLOCK, THROTTLED, assert_is};

#[test]
fn a_short_page_that_asks_for_patience_is_retried() {
    for text in [
        "<p>We noticed unusual traffic from your address.",
        "<title>Error 429</title><h1>Too Many Requests</h1>",
        "<h1>You are now in line</h1>",
        "<p>Trop de requ&ecirc;tes.",
        "<p>Слишком много запросов",
        "<p>您的访问过于频繁，请稍后再试",
    ] {
        assert_is(SOFT_BLOCK, "a short page", Reply::page(text));
        assert_is(THROTTLED, "a short page", Reply::new(403).html(text));
    }
}

#[test]
fn a_page_is_read_in_its_own_charset() {
    let text = encoding_rs::GBK.encode("<meta charset=gbk><p>请求过于频繁").0;
    assert_is(SOFT_BLOCK, "a short page", Reply::new(200).body("text/html", text));
}

#[test]
fn a_refusal_is_found_behind_a_large_script_and_style() {
    let page = format!(
        "<script>{}</script><style>{}</style><h1>Too many requests</h1>",
        "a<b;".repeat(15_000),
        "p{}".repeat(20_000)
    );
    assert_is(SOFT_BLOCK, "too many requests", Reply::page(&page));
    assert_is(THROTTLED, "too many requests", Reply::new(403).html(&page));
}

#[test]
fn a_test_for_people_or_browsers_is_a_challenge() {
    for page in [
        "<form><div class='h-captcha' data-sitekey=k></div><input type=hidden name=t><input type=submit></form>",
        "<form><img src=/c.png><input name=captcha_answer></form>",
        "<noscript>We need to check that you&#39;re not a robot.</noscript>",
        "<p>Bitte bestätigen Sie, dass Sie kein Roboter sind.",
        "<script>document.cookie = 'pass=' + 6 * 7; location.reload()</script>",
        "<title>Wait</title><script>eval(String.fromCharCode(49))</script>",
    ] {
        for status in [200, 202, 403, 503] {
            assert_is(CHALLENGE, "", Reply::new(status).html(page));
        }
    }
}

#[test]
fn a_429_that_offers_a_captcha_is_still_retried() {
    assert_is(THROTTLED, "429", Reply::new(429).html("<form><div class=g-recaptcha></div></form>"));
}

#[test]
fn a_block_is_denied_unless_it_says_when_it_ends() {
    assert_is(DENIED, "blocked", Reply::page("<h1>Sorry, you have been blocked</h1>"));
    assert_is(DENIED, "access denied", Reply::page("<h1>Access Denied</h1><p>Reference&#32;&#35;18.2f"));
    let timed = Reply::new(403).html("<p>Your IP has been blocked. Try again in 10 minutes.");
    assert_is(THROTTLED, "blocked", timed.clone());
    assert_eq!(timed.verdict().report.retry_after.unwrap().as_secs(), 600);
}

#[test]
fn a_private_page_is_no_block() {
    let page = "<h1>Access denied</h1><p>This page is for members.";
    assert_is(CLEAN, "", Reply::page(page));
    assert_is(BARE_403, "403", Reply::new(403).html(page));
}

#[test]
fn healthy_pages_may_use_the_same_words() {
    let manual = format!("<h1>Too Many Requests</h1><p>{}", "Clients that get this status should pause. ".repeat(12));
    let menu = format!("{}<h1>Too many requests</h1>", "<a href=/s>Status</a>".repeat(30));
    for page in [
        &manual,
        &menu,
        "<h1>How to handle too many requests in a client</h1>",
        "<article><h1>Rate limited</h1><p>You have been blocked, it said.</article>",
        "<p>What to do about \"You have been blocked\"",
        "<ul><li><a href=/1>Verify you are human</a></ul>",
        "<form><input name=user><input type=password><div class=g-recaptcha></div>Verify you are human</form>",
        "<form><textarea name=note></textarea><div class=cf-turnstile data-sitekey=k></div></form>",
        "<form><button class=g-recaptcha data-sitekey=k>Download</button></form>",
        "<noscript>Please enable JavaScript to run this app.</noscript><div id=root></div><script src=/app.js></script>",
        "<div id=app></div><div class=g-recaptcha></div><script>text = 'Too many requests'</script>",
        "<script>document.cookie = 'lang=en'; location.href = '/en/'</script>",
        "<p>Just a moment...</p>",
    ] {
        assert_eq!(Reply::page(page).verdict().label, Label::Ok, "{page}");
    }
    assert_is(CLEAN, "", Reply::page("<h1>Too many requests</h1>").at("/status/too-many-requests"));
    assert_is(CLEAN, "", Reply::new(404).html("<h1>Too many requests</h1>"));
}

#[test]
fn a_page_that_has_not_ended_is_not_judged_by_its_start() {
    let page = Reply::page(format!("<title>Too many requests</title>{}", listing()));
    assert_eq!(Reply { stalls_at: 32, ..page }.verdict().label, Label::Ok);
}

#[test]
fn reading_stops_once_a_page_has_shown_more_than_a_refusal_has() {
    let mut origin = Origin::default();
    origin.judge(&Reply::page(listing()));
    for page in [listing(), "<p>Some words of an article.".repeat(1600)] {
        origin.judge(&Reply { chunk: 512, ..Reply::page(page) });
        assert!(origin.held_bytes <= 2048, "{}", origin.held_bytes);
    }
}

#[test]
fn markup_that_never_closes_costs_linear_time() {
    for start in ["<", "<!--", "<script>", "<input a='"] {
        let page = Reply::page(format!("{start}{}", "<-- ".repeat(60_000))).chunked(3);
        assert_eq!(page.verdict().label, Label::Ok);
    }
}

#[test]
fn a_json_error_that_names_a_rate_or_a_quota_is_retried() {
    for json in [
        r#"{"error":{"errors":[{"reason":"dailyRateLimitExceeded"}]}}"#,
        r#"{"status":"OVER_QUERY_LIMIT","results":[]}"#,
        r#"{"success":false,"message":"You have used up your quota for today."}"#,
        r#"{"jsonrpc":"2.0","id":4,"error":{"message":"Too many requests"}}"#,
        r#"{"errcode":9,"errmsg":"请求过于频繁"}"#,
    ] {
        assert_is(SOFT_BLOCK, "JSON", Reply::new(200).json(json));
        assert_is(SOFT_BLOCK, "JSON", Reply::page(json));
        for status in [400, 402, 403, 500] {
            assert_is(THROTTLED, "JSON", Reply::new(status).json(json));
        }
    }
}

#[test]
fn json_data_may_use_the_same_words() {
    for json in [
        r#"{"id":7,"status":"failed","error":"Rate limit exceeded"}"#,
        r#"[{"message":"Too many requests"}]"#,
        r#"{"data":{"n":1},"message":"Quota reached 80%"}"#,
        r#"{"code":429,"name":"Too Many Requests"}"#,
        r#"{"type":"rate_limit","per_minute":60}"#,
        r#"{"message":"The rate limit was updated"}"#,
        r#"{"log":{"message":"Rate limit exceeded"}}"#,
    ] {
        assert_eq!(Reply::new(200).json(json).verdict().label, Label::Ok, "{json}");
    }
    assert_is(BARE_403, "403", Reply::new(403).json(r#"{"error":{"reason":"storageQuotaExceeded"}}"#));
    assert_is(CLEAN, "", Reply::new(400).json(r#"{"error":"The query limit exceeds 1000 rows"}"#));
}

#[test]
fn a_redirect_to_a_waiting_room_or_a_captcha_is_retried() {
    let to = |target: &str| Reply::new(302).with(&format!("Location: {target}")).at("/item/4");
    for target in [
        "/captcha",
        "/en/waiting-room.html",
        "https://shop.queue-it.net/?c=shop",
        "https://queue.shop.test/?t=https%3A%2F%2Fshop.test%2Fitem%2F4",
        "/guard/showcaptcha?retpath=abc",
    ] {
        assert_is(SOFT_BLOCK, "a redirect", to(target));
    }
    assert_is(SOFT_BLOCK, "a redirect", Reply::page("<meta http-equiv=refresh content='0;url=/captcha?n=1'>"));
    for target in ["/wiki/CAPTCHA", "/captcha-solvers", "https://queue.journal.test/4", "/login?next=/item/4"] {
        assert_is(CLEAN, "", to(target));
    }
    assert_is(CLEAN, "", to("/captcha/").at("/captcha"));
    assert_is(CLEAN, "", Reply { status: 301, ..to("/captcha") });
}

#[test]
fn a_word_in_the_sites_own_name_does_not_hide_a_redirect_to_its_gate() {
    let label = |to: &str| {
        Reply { host: "queue.dequeue.test", ..Reply::new(302).with(&format!("location: {to}")) }.verdict().label
    };
    assert_eq!(["/queue?next=/a", "/b?next=/a"].map(label), [Label::SoftBlock, Label::Ok]);
}
