//! robots.txt as sites write it. The clock stands at 08:48 UTC.

use curtsy_signal::{ROBOTS_MAX_BYTES, Robots};

use crate::reply::now;

/// Seconds between requests.
fn delay(file: impl AsRef<[u8]>, user_agent: &str) -> Option<f64> {
    Robots::parse(file.as_ref()).limit(user_agent, now()).map(|rate| (1e3 / rate.get()).round() / 1e3)
}

fn delay_for(line: &str) -> Option<f64> {
    delay(format!("User-agent: *\n{line}\n"), "bot")
}

#[test]
fn reads_crawl_delay_as_it_is_written() {
    let ten = [
        "10",
        "10.0",
        "[10]",
        "\"10\"",
        "10s",
        "10 seconds",
        "10 # please",
        "10;",
        "5-10",
        "10,0",
        "10000ms",
        "10 please",
    ];
    let others = [(".5", 0.5), ("0,5", 0.5), ("0,500", 0.5), ("86400", 86_400.0), ("1,000", 1000.0), ("2 min", 120.0)];
    for (value, seconds) in ten.map(|value| (value, 10.0)).into_iter().chain(others) {
        assert_eq!(delay_for(&format!("Crawl-delay: {value}")), Some(seconds), "{value}");
    }
    for line in ["CRAWL-DELAY:10", "  Crawl delay : 10", "crawl_delay\t10", "Crawl-delay:\u{a0}10"] {
        assert_eq!(delay_for(line), Some(10.0), "{line}");
    }
    for value in ["0", "-3", "", "soon", "NaN"] {
        assert_eq!(delay_for(&format!("Crawl-delay: {value}")), None, "{value}");
    }
    assert!(delay_for("Crawl-delay: 99999999999999999999").unwrap() > 3e7);
}

#[test]
fn reads_request_rate_as_it_is_written() {
    for value in [
        "1/10",
        "1/10s",
        "6/1m",
        "6/min",
        "360/1h",
        "1 / 10 s",
        "1/10 # gently",
        "1/10s 0800-0900",
        "1/10 22:00 - 09:00",
    ] {
        assert_eq!(delay_for(&format!("Request-rate: {value}")), Some(10.0), "{value}");
    }
    for value in ["1/10s 0900-1700", "1/10 2200-0800", "0/1", "1/0", "10", "/"] {
        assert_eq!(delay_for(&format!("Request-rate: {value}")), None, "{value}");
    }
}

#[test]
fn the_strictest_limit_counts() {
    assert_eq!(delay_for("Crawl-delay: 2\nRequest-rate: 1/5\nCrawl-delay: 1"), Some(5.0));
    assert_eq!(delay_for("Crawl-delay: 7\nRequest-rate: 1/5\nRequest-rate: 1/60 1200-1300"), Some(7.0));
}

#[test]
fn the_group_is_chosen_by_product_token() {
    let file = "User-agent: *\nCrawl-delay: 30\n\nUser-agent: Mozilla\nCrawl-delay: 9\n\nUser-agent: other\n\nSitemap: /s\n\
                User-agent: ShopBot/1.0\nCrawl-delay: 0.5\nUser-agent: free\nDisallow:\nUser-agent: bot\nCrawl-delay: 1";
    for agent in ["shopbot/2.1", "SHOPBOT", "Mozilla/5.0 (compatible; ShopBot/2.1; +https://a.test/bot)", "other"] {
        assert_eq!(delay(file, agent), Some(0.5), "{agent}");
    }
    for agent in ["", "shop", "shopbot-news/1", "curl/8 (bot@a.test)"] {
        assert_eq!(delay(file, agent), Some(30.0), "{agent}");
    }
    assert_eq!(delay(file, "Mozilla/5.0 (X11)"), Some(9.0));
    assert_eq!(delay(file, "free/1"), None);
}

#[test]
fn groups_for_one_token_are_merged() {
    let file = "User-agent: a\nDisallow: /x\nCrawl-delay: 1\nUser-agent: b\nDisallow: /\nUser-agent: A\nAllow: /x/y\nCrawl-delay: 4";
    let robots = Robots::parse(file.as_bytes());
    assert_eq!(["/x/1", "/x/y", "/z"].map(|path| robots.allows("a", path)), [false, true, true]);
    assert_eq!(delay(file, "a"), Some(4.0));
}

#[test]
fn any_line_ending_and_byte_order_mark_will_do() {
    let file = "\u{feff}User-agent: bot\r\nCrawl-delay: 3\r\n";
    assert_eq!(delay(file, "bot"), Some(3.0));
    assert_eq!(delay(file, "another"), None);
    assert_eq!(delay(file.replace('\n', ""), "bot"), Some(3.0));
    assert_eq!(delay(file.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), "bot"), Some(3.0));
    assert_eq!(delay(b"# caf\xe9\nCrawl-delay: 3", "bot"), Some(3.0));
}

#[test]
fn an_html_page_has_no_rules() {
    assert_eq!(
        Robots::parse(b"\n<!doctype html><pre>\nUser-agent: *\nDisallow: /\nCrawl-delay: 9\n"),
        Robots::default()
    );
}

#[test]
fn an_html_comment_at_the_top_does_not_make_a_file_a_page() {
    assert!(!Robots::parse(b"<!-- v1 -->\n<!-- v2 -->\nUser-agent: *\nDisallow: /a\n").allows("bot", "/a"));
    assert_eq!(Robots::parse(b"<!-- v1 -->\n<html>\nUser-agent: *\nDisallow: /a\n"), Robots::default());
}

#[test]
fn the_cap_never_cuts_a_delay_short() {
    let (top, cut) = ("User-agent: *\nCrawl-delay: 2\n#", "\nCrawl-delay: 6");
    let file = format!("{top}{}{cut}00\n", " ".repeat(ROBOTS_MAX_BYTES - top.len() - cut.len()));
    assert_eq!(delay(file, "bot"), Some(2.0));
}

#[test]
fn the_longest_rule_wins_and_allow_wins_a_tie() {
    let rules = "Disallow: /cart\nAllow: /cart/help$\nDisallow: /*.pdf$\nDisallow: /*?sort=\nDisallow: /tie\nAllow: /tie\n\
                 Disallow: /größe\nDisallow: /%7Euser\nDisallow: /a%2fb\nDisallow: /star%2A\nDisallow: /robots";
    let robots = Robots::parse(format!("Disallow: /\nUser-agent: *\n{rules}").as_bytes());
    for path in ["/", "/cart/help", "/Cart", "/a.pdf?x", "/tie", "/a/b", "/stars", "/robots.txt"] {
        assert!(robots.allows("bot", path), "{path}");
    }
    for path in
        ["/cart", "/cart/help/2", "/a/b.pdf", "/a?sort=1", "/gr%c3%b6%C3%9Fe", "/~user", "/%63art", "/a%2Fb", "/star*"]
    {
        assert!(!robots.allows("bot", path), "{path}");
    }
}

#[test]
fn a_pattern_of_many_stars_does_not_backtrack() {
    let robots = Robots::parse(format!("User-agent: *\nDisallow: /{}b", "*a".repeat(1000)).as_bytes());
    assert!(robots.allows("bot", &format!("/{}", "a".repeat(8000))));
}
