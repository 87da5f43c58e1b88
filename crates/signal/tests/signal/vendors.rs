//! Each vendor's refusals, and its healthy pages. The samples are made up from the vendors' known marks.

use curtsy_signal::{Label, RetryAdvice};
use http::Method;
use pace::{Outcome, Signal};

use crate::reply::{CODINGS, Reply, listing};
use crate::statuses::gist;

pub type Gist = (Outcome, Label, RetryAdvice);

pub const CHALLENGE: Gist = (Outcome::Pushback(Signal::Challenge), Label::Challenge, RetryAdvice::No);
pub const DENIED: Gist = (Outcome::Denial(Signal::Forbidden), Label::Denied, RetryAdvice::No);
pub const THROTTLED: Gist = (Outcome::Pushback(Signal::TooManyRequests), Label::Throttled, RetryAdvice::Yes);
pub const SOFT_BLOCK: Gist = (Outcome::Pushback(Signal::BlockPage), Label::SoftBlock, RetryAdvice::Yes);
pub const BARE_403: Gist = (Outcome::Denial(Signal::Forbidden), Label::Ok, RetryAdvice::No);
pub const CLEAN: Gist = (Outcome::Clean, Label::Ok, RetryAdvice::No);

/// In every coding, whole and in small chunks.
#[track_caller]
pub fn assert_is(expected: Gist, evidence: &str, reply: Reply) {
    for coding in CODINGS {
        for reply in [reply.clone().encoded(coding), reply.clone().encoded(coding).chunked(61)] {
            let verdict = reply.verdict();
            assert_eq!(gist(&verdict), expected, "{coding}, {:?}", verdict.evidence);
            assert!(verdict.evidence.as_deref().unwrap_or_default().contains(evidence), "{:?}", verdict.evidence);
        }
    }
}

/// Neither a small page, a large one, a missing one nor a forbidden one is taken for the vendor's.
#[track_caller]
fn assert_healthy(fields: &str, markup: &str) {
    let small = format!("<html><head>{markup}</head><h1>Opening hours</h1><p>Nine to five.</html>");
    assert_is(CLEAN, "", Reply::page(&small).with(fields));
    assert_is(CLEAN, "", Reply::page(format!("{markup}{}", listing())).with(fields));
    assert_is(CLEAN, "", Reply::new(404).html(&small).with(fields));
    assert_is(BARE_403, "status 403", Reply::new(403).html(&small).with(fields));
}

#[test]
fn knows_cloudflare() {
    assert_is(CHALLENGE, "Cloudflare", Reply::new(403).with("cf-mitigated: challenge"));
    assert_is(THROTTLED, "1015", Reply::new(429).body("text/plain", "error code: 1015"));
    assert_is(
        THROTTLED,
        "1015",
        Reply::new(403).html("<h1><span>Error</span>\n<span>1015</span></h1>").with("server: cloudflare"),
    );
    assert_is(DENIED, "1020", Reply::new(403).html(r#"<span>Error</span><span class="cf-error-code">1020</span>"#));
    assert_is(BARE_403, "403", Reply::new(403).html("<script>t = 'Error <span>1020</span>'</script>Members only"));
    assert_is(DENIED, "1020", Reply::new(403).html("<span>Error</span> <span>1020</span>").with("server: cloudflare"));
    assert_healthy(
        "cf-ray: 8a1-FRA\nserver: cloudflare",
        "<script src='/cdn-cgi/challenge-platform/main.js'></script>",
    );
}

#[test]
fn knows_aws_waf() {
    assert_is(CHALLENGE, "AWS", Reply::new(202).with("x-amzn-waf-action: challenge"));
    assert_is(CHALLENGE, "AWS", Reply::new(405).with("x-amzn-waf-action: captcha"));
    assert_healthy("set-cookie: aws-waf-token=1", "<script>get('aws-waf-token')</script>");
}

#[test]
fn knows_vercel() {
    assert_is(CHALLENGE, "Vercel", Reply::new(429).with("x-vercel-mitigated: challenge"));
    assert_is(DENIED, "Vercel", Reply::new(403).with("x-vercel-mitigated: deny"));
    assert_is(THROTTLED, "Vercel", Reply::new(429).with("x-vercel-mitigated: rate_limit"));
    assert_healthy("server: Vercel", "");
}

#[test]
fn knows_kasada() {
    let page = "<body><script>window.KPSDK={};KPSDK.start=KPSDK.now()</script><script src='/a/b/ips.js?x=1'></script>";
    assert_is(CHALLENGE, "Kasada", Reply::new(429).html(page));
    assert_healthy("x-kpsdk-ct: 1", "<script>window.KPSDK={}</script><script src=/a/b/p.js></script>");
}

#[test]
fn knows_datadome() {
    assert_is(CHALLENGE, "DataDome", Reply::new(403).with("x-dd-b: 1"));
    assert_is(CHALLENGE, "DataDome", Reply::new(403).json(r#"{"url":"https://geo.captcha-delivery.com/captcha/"}"#));
    assert_healthy("x-datadome: protected", "<script src='https://js.datadome.co/tags.js'></script>");
    assert_is(CLEAN, "", Reply::page("<link rel=preconnect href=//ct.captcha-delivery.com>Hello"));
}

#[test]
fn knows_akamai() {
    assert_is(DENIED, "Akamai", Reply::new(403).with("Server: AkamaiGHost"));
    assert_is(CHALLENGE, "Akamai", Reply::page("<div id=sec-if-cpt-container></div>"));
    assert_is(CHALLENGE, "Akamai", Reply::page("<meta http-equiv=refresh content=\"5; URL='/a?bm-verify=AAQ'\">"));
    assert_is(CLEAN, "", Reply::new(301).with("Server: AkamaiGHost"));
    assert_healthy("akamai-grn: 0.1", "");
}

#[test]
fn knows_imperva() {
    let script = r#"<script src="/_Incapsula_Resource?SWJIYLWA=5074a"></script>"#;
    let frame = r#"<iframe src="/_Incapsula_Resource?x">Request unsuccessful. Incapsula incident ID: 1-2</iframe>"#;
    assert_is(DENIED, "request unsuccessful", Reply::new(403).html(frame));
    assert_is(CHALLENGE, "Imperva", Reply::page(frame));
    assert_is(DENIED, "request unsuccessful", Reply::page("<p>Request unsuccessful. Incapsula incident ID: 1-2"));
    assert_is(CHALLENGE, "Imperva", Reply::page(format!("<html>\n<head>{script}<body>\n</body></html>")));
    assert_healthy("x-iinfo: 1-2-3", script);
}

#[test]
fn knows_human() {
    assert_is(CHALLENGE, "HUMAN", Reply::new(403).html("<script>mount('px-captcha')</script>"));
    assert_is(
        CHALLENGE,
        "CAPTCHA",
        Reply::page(format!("<div id=\"px-captcha\"></div><style>{}</style>", "p{} ".repeat(4000))),
    );
    assert_is(CLEAN, "", Reply::page(format!("<div id=\"px-captcha\" hidden></div>{}", listing())));
    assert_healthy("", "<script>window._pxAppId='PX1'</script>");
}

#[test]
fn knows_sucuri() {
    assert_is(DENIED, "Sucuri", Reply::new(403).with("X-Sucuri-Block: BNP005"));
    assert_healthy("X-Sucuri-ID: 1", "");
}

#[test]
fn knows_ddos_guard() {
    assert_is(CHALLENGE, "DDoS-Guard", Reply::new(403).with("server: ddos-guard").html("<title>DDoS-Guard</title>"));
    assert_healthy("server: ddos-guard", "<title>Shop</title>");
    assert_healthy("", "<title>DDoS-Guard</title>");
}

#[test]
fn knows_anubis() {
    assert_is(CHALLENGE, "Anubis", Reply::page(r#"<script id="anubis_challenge" type="application/json">{}</script>"#));
    let wordy = format!("<script id=\"anubis_challenge\"></script><p>{}", "Why this is needed. ".repeat(150));
    assert_is(CHALLENGE, "Anubis", Reply::page(wordy));
    assert_is(CHALLENGE, "Anubis", Reply::new(307).with("Location: https://shop.test/.within.website/?redir=a"));
    assert_healthy("", r#"<p>Anubis sets <code>id="anubis_challenge"</code> and uses /.within.website/.</p>"#);
}

#[test]
fn knows_cloudfront() {
    let refusal = Reply::new(403)
        .with("X-Cache: Error from cloudfront")
        .html("<h2>ERROR</h2>Request blocked.<pre>Generated by cloudfront</pre>");
    assert_is(DENIED, "request blocked", refusal);
    assert_healthy("X-Cache: Error from cloudfront", "");
}

#[test]
fn knows_s3() {
    let error =
        |status, code| Reply::new(status).body("application/xml", format!("<Error><Code>{code}</Code></Error>"));
    assert_is(CLEAN, "missing key", error(403, "AccessDenied").with("X-Cache: Error from cloudfront"));
    assert_is(THROTTLED, "S3", error(503, "SlowDown"));
}

#[test]
fn knows_apis_that_refuse_with_a_200() {
    let post = |json| Reply { method: Method::POST, ..Reply::new(200).json(json) };
    assert_is(SOFT_BLOCK, "JSON", post(r#"{"errors":[{"extensions":{"code":"THROTTLED"}}]}"#));
    assert_is(SOFT_BLOCK, "JSON", post(r#"{"errors":[{"type":"RATE_LIMITED"}]}"#));
    assert_is(SOFT_BLOCK, "JSON", post(r#"{"ok":false,"error":"rate_limited"}"#));
    assert_eq!(post(r#"{"code":"THROTTLED","retry_after":4}"#).verdict().report.retry_after.unwrap().as_secs(), 4);
    for data in [
        r#"{"status":"THROTTLED"}"#,
        r#"{"data":[{"code":"THROTTLED"}]}"#,
        r#"["THROTTLED"]"#,
        r#"{"error":"not THROTTLED"}"#,
    ] {
        assert_is(CLEAN, "", post(data));
    }
}

#[test]
fn knows_stack_exchange_github_and_spent_credit() {
    assert_is(THROTTLED, "JSON", Reply::new(400).json(r#"{"error_id":502,"error_name":"throttle_violation"}"#));

    let secondary = Reply::new(403).json(r#"{"message":"You have exceeded a secondary rate limit."}"#);
    assert_is(THROTTLED, "GitHub", secondary.clone());
    assert_eq!(secondary.verdict().report.retry_after.unwrap().as_secs(), 60);
    assert_eq!(secondary.with("Retry-After: 9").verdict().report.retry_after.unwrap().as_secs(), 9);

    let spent = (Outcome::Unrelated(Signal::CreditSpent), Label::Throttled, RetryAdvice::No);
    assert_is(spent, "credit", Reply::new(429).json(r#"{"error":{"type":"insufficient_quota"}}"#));
}

#[test]
fn knows_duckduckgo_google_amazon_and_linkedin() {
    assert_is(SOFT_BLOCK, "DuckDuckGo", Reply { host: "html.duckduckgo.com", ..Reply::new(202) });
    assert_is(CLEAN, "", Reply { host: "notduckduckgo.com", ..Reply::new(202) });

    let redirect = |host, to: &str| Reply { host, ..Reply::new(302).with(&format!("Location: {to}")) };
    assert_is(SOFT_BLOCK, "Google", redirect("www.youtube.com", "https://www.google.com/sorry/index?q=1"));
    assert_is(SOFT_BLOCK, "Google", redirect("scholar.google.co.uk:8443", "/sorry/index"));
    assert_is(CLEAN, "", redirect("google.shop.test", "/sorry/we-moved"));

    assert_is(CHALLENGE, "CAPTCHA", Reply::page(r#"<form method="get" action="/errors/validateCaptcha">"#));
    assert_is(DENIED, "LinkedIn", Reply::new(999));
    assert_is(DENIED, "LinkedIn", Reply::new(999).with("Retry-After: 5"));
}

#[test]
fn captcha_widgets_and_articles_are_healthy() {
    assert_healthy("", r#"<form><input name=email><div class="g-recaptcha"></div></form>"#);
    let article =
        "<p>Error 1015, px-captcha, an Incapsula incident ID, a secondary rate limit, /errors/validateCaptcha.";
    assert_is(CLEAN, "", Reply::page(article));
}

#[test]
fn a_firewalls_403_with_a_retry_after_is_a_rate_limit() {
    let verdict = Reply::new(403).with("Server: AkamaiGHost\nRetry-After: 30").verdict();
    assert_eq!(gist(&verdict), (Outcome::Pushback(Signal::RetryAfter), Label::Throttled, RetryAdvice::Yes));
}
