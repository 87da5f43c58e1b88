//! The user's own rules.

use curtsy_signal::{Checks, Glob, Inspection, Label, MAX_BUFFERED_BYTES, Memory, RetryAdvice, SoftBlock};
use http::Method;

use crate::reply::{CODINGS, Origin, Reply, listing};

pub fn origin(set: impl FnOnce(&mut SoftBlock)) -> Origin {
    let mut spec = SoftBlock::default();
    set(&mut spec);
    Origin { checks: Checks::new(&spec).unwrap(), ..Origin::default() }
}

pub fn with_sentinel(text: &str) -> Origin {
    origin(|spec| spec.sentinel = Some(text.into()))
}

#[test]
fn a_sentinel_is_found_at_the_end_of_a_page_in_any_coding_and_chunking() {
    let mut origin = with_sentinel("</ul></html>");
    for (coding, chunk) in CODINGS.into_iter().flat_map(|coding| [7, 4096, 1 << 20].map(|chunk| (coding, chunk))) {
        let mut judge = |html: String| origin.judge(&Reply::page(html).encoded(coding).chunked(chunk));
        assert_eq!(judge(listing()).label, Label::Ok, "{coding} {chunk}");
        let blocked = judge(listing().replace("</ul>", ""));
        assert_eq!((blocked.label, blocked.retry), (Label::SoftBlock, RetryAdvice::Yes), "{coding} {chunk}");
        assert_eq!(blocked.evidence.unwrap(), "the page lacks the sentinel \"</ul></html>\"");
        assert!(blocked.excerpt.unwrap().starts_with("Lamps"));
    }
}

#[test]
fn a_page_is_released_at_its_sentinel_and_is_never_suspect() {
    let mut origin = with_sentinel("data-lamps");
    for _ in 0..5 {
        origin.judge(&Reply::page(listing()).chunked(512));
        assert_eq!(origin.held_bytes, 512);
    }
    assert_eq!(origin.judge(&Reply::page("<ul data-lamps id=px-captcha>")).label, Label::Ok);
}

#[test]
fn text_is_matched_in_the_pages_own_charset() {
    let cyrillic = encoding_rs::WINDOWS_1251.encode("<p>В корзину").0;
    let by_field = Reply::new(200).body("text/html; charset=\"Windows-1251\"", &cyrillic);
    let by_meta = Reply::new(200).body("text/html", [b"<meta charset=windows-1251>", &*cyrillic].concat());
    for reply in [by_field, by_meta.clone(), by_meta.chunked(1)] {
        assert_eq!(with_sentinel("В корзину").judge(&reply).label, Label::Ok);
        assert_eq!(with_sentinel("Купить").judge(&reply).label, Label::SoftBlock);
    }
}

#[test]
fn page_checks_are_asked_only_of_html_200s_to_a_get() {
    let mut origin = origin(|spec| {
        *spec =
            SoftBlock { sentinel: Some("x".into()), selector: Some("ul".into()), min_bytes: Some(99), ..spec.clone() }
    });
    let others = [
        Reply::new(200).json("{}"),
        Reply::new(404).html("gone"),
        Reply::new(206).html("part"),
        Reply::new(304).html(""),
        Reply::new(200).body("text/plain", "a"),
        Reply { method: Method::POST, ..Reply::page("thanks") },
        Reply { method: Method::HEAD, ..Reply::page("") },
    ];
    for reply in others {
        assert_eq!(origin.judge(&reply).label, Label::Ok, "{reply:?}");
    }
    assert_eq!(origin.judge(&Reply::page("")).label, Label::SoftBlock);
}

#[test]
fn streams_and_downloads_are_not_held_back() {
    let mut origin = with_sentinel("absent");
    let streams = ["text/event-stream", "application/x-ndjson", "application/stream+json", "video/mp4", "text/plain"];
    let downloads =
        [Reply::page("a").with("Content-Disposition: Attachment"), Reply::page(vec![b'a'; MAX_BUFFERED_BYTES + 1])];
    for reply in streams.map(|kind| Reply::new(200).body(kind, "a").chunked(1)).into_iter().chain(downloads) {
        assert_eq!((origin.judge(&reply).label, origin.held_bytes), (Label::Ok, 0));
    }
    origin.judge(&Reply::new(200).json(&"{\"event\":1}\n".repeat(9)).chunked(12));
    assert_eq!(origin.held_bytes, 12, "a stream of JSON is released at its first value");
}

#[test]
fn a_slow_page_is_awaited_longer_when_the_user_has_checks() {
    let page = Reply::page("").chunked(1);
    let patience = |origin: Origin| {
        Inspection::start(&page.head(origin.now), &origin.checks, &mut Memory::<()>::default()).patience()
    };
    assert_eq!([Origin::default(), with_sentinel("a")].map(|origin| patience(origin).as_secs()), [1, 2]);
}

#[test]
fn a_selector_must_match_an_element() {
    let mut origin = origin(|spec| spec.selector = Some("ul.listing > li a[href^='/item']".into()));
    assert_eq!(origin.judge(&Reply::page(listing()).encoded("br").chunked(9)).label, Label::Ok);
    for html in ["<ul class=listing></ul>", "<!-- <ul class=listing><li><a href=/item> -->"] {
        assert_eq!(origin.judge(&Reply::page(html)).label, Label::SoftBlock);
    }
}

#[test]
fn a_selector_may_negate_count_and_quote() {
    for selector in ["li:not(:nth-of-type(1))", "li:not(:first-child, .b)", "[id='a::b']", r".md\:after"] {
        let mut origin = origin(|spec| spec.selector = Some(selector.into()));
        let page = Reply::page("<ul><li></li><li id=a::b class=md:after></li></ul>");
        assert_eq!(origin.judge(&page).label, Label::Ok, "{selector}");
        assert_eq!(origin.judge(&Reply::page("<ul><li></li></ul>")).label, Label::SoftBlock, "{selector}");
    }
}

#[test]
fn markup_that_the_parser_gives_up_on_is_not_blocked() {
    let mut origin = origin(|spec| spec.selector = Some("ul".into()));
    let page = format!("<img src='{}'><ul>", "A".repeat(1_500_000));
    assert_eq!(origin.judge(&Reply { chunk: 400_000, ..Reply::page(page) }).label, Label::Ok);
}

#[test]
fn a_marker_blocks_pages_and_small_json_in_any_case() {
    let mut origin = origin(|spec| spec.markers = vec!["nope".into(), "unusual traffic".into()]);
    assert_eq!(origin.judge(&Reply::page(listing() + "Unusual Traffic").chunked(11)).label, Label::SoftBlock);
    assert_eq!(origin.judge(&Reply::new(200).json(r#"{"note":"unusual traffic"}"#)).label, Label::SoftBlock);
    assert_eq!(origin.judge(&Reply::page(listing())).label, Label::Ok);
    let dataset = Reply::new(200).json(&format!("[{}0]", "\"unusual traffic\",".repeat(2000)));
    assert_eq!(origin.judge(&dataset).label, Label::Ok);
    assert_eq!(origin.judge(&dataset.chunked(999)).label, Label::Ok);
}

#[test]
fn min_bytes_counts_decoded_bytes() {
    let mut origin = origin(|spec| spec.min_bytes = Some(2048));
    for coding in CODINGS {
        assert_eq!(origin.judge(&Reply::page([b'a'; 2048]).encoded(coding)).label, Label::Ok);
        assert_eq!(origin.judge(&Reply::page([b'a'; 2047]).encoded(coding)).label, Label::SoftBlock);
    }
}

#[test]
fn a_redirect_is_matched_wherever_it_points() {
    let mut origin = origin(|spec| spec.redirects = vec!["/login*".into(), "https://wait.test/*".into()]);
    let mut judge = |from: &str, to: &str| origin.judge(&Reply::new(302).at(from).with(&format!("Location: {to}")));
    for to in
        ["/login?next=/a&key=secret", "login", "./login#top", "HTTPS://id.test:8443/login", "//wait.test", "../login"]
    {
        let verdict = judge(if to.starts_with("..") { "/a/b?c/d" } else { "/a" }, to);
        assert_eq!(verdict.label, Label::SoftBlock, "{to}");
        assert!(!verdict.evidence.unwrap().contains("secret"));
    }
    for (from, to) in [("/a", "/b?then=/login"), ("/a/b", "login"), ("/login", "/login/")] {
        assert_eq!(judge(from, to).label, Label::Ok, "{to}");
    }
}

#[test]
fn a_listed_status_is_pushback() {
    let mut origin = origin(|spec| spec.statuses = vec![202, 403]);
    assert_eq!(origin.judge(&Reply::new(202)).label, Label::SoftBlock);
    let verdict = origin.judge(&Reply::new(403).with("Server: AkamaiGHost"));
    assert_eq!((verdict.label, verdict.retry), (Label::Throttled, RetryAdvice::Yes));
}

#[test]
fn a_sentinel_that_no_page_has_had_is_reported_once() {
    let mut origin = with_sentinel("data-lmaps");
    let mut fetch = || {
        origin.judge(&Reply::page(listing()));
        origin.memory.take_warning()
    };
    let warning = "no page has ever had the sentinel \"data-lmaps\": likely a mistake in the configuration".to_owned();
    assert_eq!([fetch(), fetch(), fetch(), fetch()], [None, None, Some(warning.clone()), None]);
    assert_eq!(origin.memory.notes(origin.now), [warning]);

    origin.checks = with_sentinel("data-lamps").checks;
    origin.judge(&Reply::page(listing()));
    (0..5).for_each(|_| drop(origin.judge(&Reply::page("busy"))));
    assert_eq!(origin.memory.take_warning(), None);
    assert!(!origin.memory.notes(origin.now).concat().contains("mistake"));
}

#[test]
fn a_bad_rule_is_refused_by_its_key() {
    let none = SoftBlock::default;
    let bad = [
        ("selector", SoftBlock { selector: Some("ul >".into()), ..none() }),
        ("selector", SoftBlock { selector: Some("h1 + p".into()), ..none() }),
        ("selector", SoftBlock { selector: Some(":not(".repeat(200)), ..none() }),
        ("selector", SoftBlock { selector: Some("h1 ~ p".into()), ..none() }),
        ("selector", SoftBlock { selector: Some("ul:has(li)".into()), ..none() }),
        ("selector", SoftBlock { selector: Some("li:last-child".into()), ..none() }),
        ("selector", SoftBlock { selector: Some("h1::text".into()), ..none() }),
        ("selector", SoftBlock { selector: Some("a:not(a::no".into()), ..none() }),
        ("selector", SoftBlock { selector: Some("a:not(:BEFORE)".into()), ..none() }),
        ("sentinel", SoftBlock { sentinel: Some("a".repeat(1025)), ..none() }),
        ("markers", SoftBlock { markers: vec![" ".into()], ..none() }),
        ("min_bytes", SoftBlock { min_bytes: Some(u64::MAX), ..none() }),
        ("redirects", SoftBlock { redirects: vec!["login".into()], ..none() }),
        ("statuses", SoftBlock { statuses: vec![200], ..none() }),
        ("statuses", SoftBlock { statuses: vec![4290], ..none() }),
    ];
    for (key, spec) in bad {
        assert_eq!(Checks::new(&spec).unwrap_err().key(), key);
    }
}

#[test]
fn a_glob_covers_the_whole_path_with_or_without_its_query() {
    let cases = [
        ("/search*", "/search/a?b", true),
        ("/search", "/search?q=1", true),
        ("/search", "/searches", false),
        ("/*.pdf", "/a/b.pdf?v=2", true),
        ("*page=*", "/a?page=2", true),
        ("/ab*ba", "/aba", false),
    ];
    for (pattern, path, expected) in cases {
        assert_eq!(Glob::new(pattern).matches(path), expected, "{pattern} {path}");
    }
}
