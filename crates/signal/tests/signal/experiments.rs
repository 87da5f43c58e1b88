//! Refusals found with no configuration, and real replies that look like them left alone.

use std::time::Duration;

use curtsy_signal::{Checks, ImportedVerdict, Inspection, Label, Memory, RetryAdvice, Robots, Verdict};
use pace::{Moment, NotTaken, Outcome, Signal};

use crate::reply::{CODINGS, Origin, Reply, listing, now};

fn full(path: &str) -> Reply {
    let n = number(path);
    Reply::page(format!("{}{}", "<li><a href=/item>Lamp</a>".repeat(400), words(n, 40 + n * 131 % 400)))
}

/// They differ only in a number and in their length.
fn numbered(path: &str) -> Reply {
    let n = number(path);
    Reply::page(format!("<li><a href=/item>Lamp {n}</a>").repeat(300 + n * 37 % 200))
}

fn sorry(path: &str) -> Reply {
    Reply::page(format!("<title>Lamps</title><p>We have nothing for you. Reference #{:x}7</p>", number(path) * 7919))
}

fn nothing_found(_: &str) -> Reply {
    Reply::page("<title>Lamps</title><p>Nothing fits your search.</p>")
}

fn number(path: &str) -> usize {
    path.rsplit('/').next().unwrap().parse().unwrap()
}

/// Words that no other `seed` gives.
fn words(seed: usize, count: usize) -> String {
    let word = |i| format!("{}", seed * 1000 + i).bytes().map(|digit| char::from(digit + 49)).collect::<String>();
    (0..count).map(word).collect::<Vec<_>>().join(" ")
}

fn item(n: usize) -> String {
    format!("/item/{n}")
}

fn after_good_replies(good: impl Fn(&str) -> Reply) -> Origin {
    let mut origin = Origin::default();
    for n in 1000..1012 {
        assert_eq!(origin.fetch(item(n), &mut |path, _| good(path)).label, Label::Ok);
    }
    origin
}

/// Gives `odd` to everything for `seconds`, and returns the verdicts that 12 requests end with.
fn shut_for(
    origin: &mut Origin,
    seconds: f64,
    odd: impl Fn(&str) -> Reply,
    good: impl Fn(&str) -> Reply,
) -> Vec<Verdict> {
    let reopens = origin.now + Duration::from_secs_f64(seconds);
    let mut site = |path: &str, at: Moment| if at < reopens { odd(path) } else { good(path) };
    (0..12).map(|n| origin.fetch(item(n), &mut site)).collect()
}

fn after_a_block(odd: impl Fn(&str) -> Reply) -> Origin {
    let mut origin = after_good_replies(full);
    shut_for(&mut origin, 2.0, odd, full);
    origin
}

fn assert_refusal(verdict: &Verdict, label: Label, signal: Signal) {
    assert_eq!(
        (verdict.label, verdict.retry, verdict.report.outcome),
        (label, RetryAdvice::Yes, Outcome::Pushback(signal))
    );
}

fn assert_blocked(verdict: &Verdict) {
    assert_refusal(verdict, Label::SoftBlock, Signal::BlockPage);
}

fn is_pushback(verdict: &Verdict) -> bool {
    matches!(verdict.report.outcome, Outcome::Pushback(_))
}

type Answer = fn(&str) -> Reply;

/// Replies that say nothing of a limit, with what they are called once they have proved to be refusals.
fn odd_replies() -> [(Answer, Label, Signal); 6] {
    [
        (sorry, Label::SoftBlock, Signal::BlockPage),
        (
            |path| Reply::page(format!("{}<p>Not now: {path}</p>", "<a href=/>Home</a>".repeat(900))),
            Label::SoftBlock,
            Signal::BlockPage,
        ),
        (|path| Reply::new(302).with(&format!("location: /gate?to={path}")), Label::SoftBlock, Signal::BlockPage),
        (|_| Reply::new(403).html("<h1>Forbidden</h1>"), Label::Throttled, Signal::Forbidden),
        (|_| Reply::new(404).html("<h1>Not found</h1>"), Label::Throttled, Signal::BlockPage),
        (|_| Reply::new(500).html("<h1>Error</h1>"), Label::Throttled, Signal::ServerError),
    ]
}

#[test]
fn an_imported_refusal_is_known_at_first_sight_and_a_redirect_is_not_exported() {
    for (odd, label, signal) in odd_replies() {
        let (verdicts, reply) = (after_a_block(odd).memory.export(), odd("/item/77").at("/item/77"));
        assert_eq!(verdicts.len(), usize::from(reply.status != 302));
        let Some(verdict) = verdicts.first() else { continue };
        let (mut there, verdict) = (Origin::default(), ImportedVerdict::new(verdict).unwrap());
        assert_eq!(there.memory.import(&verdict, there.now), Ok(()));
        assert_eq!(there.memory.import(&verdict, there.now), Err(NotTaken::JudgedHere));
        assert_refusal(&there.judge(&reply), label, signal);
        assert_eq!(there.judge(&full("/item/78").at("/item/78")).label, Label::Ok);
    }
}

#[test]
fn a_reply_that_a_control_gets_too_is_a_refusal_whatever_it_looks_like() {
    for (odd, label, signal) in odd_replies() {
        let mut origin = after_a_block(odd);
        assert_refusal(&origin.judge(&odd("/item/77").at("/item/77")), label, signal);
        assert!(origin.memory.take_dirty() && !origin.memory.take_dirty());
        let notes = origin.memory.notes(origin.now).join("\n");
        assert!(notes.contains("a confirmed") && notes.contains("that had been answered well got it too"), "{notes}");
    }
}

#[test]
fn a_reply_that_stays_while_controls_pass_is_real() {
    for (odd, _, _) in odd_replies() {
        let mut origin = after_good_replies(full);
        let mut site = |path: &str, _| if number(path) % 100 >= 75 { odd(path) } else { full(path) };
        assert!((0..300).all(|n| !is_pushback(&origin.fetch(item(n), &mut site))));
        assert!((1..=50).contains(&origin.added), "{}", origin.added);
        let notes = origin.memory.notes(origin.now).join("\n");
        assert!(notes.contains("is real") && notes.contains(", 0 of"), "{notes}");
    }
}

#[test]
fn an_empty_list_is_tested_like_a_page() {
    let records = |path: &str| Reply::new(200).json(&format!(r#"{{"items": ["{}"]}}"#, words(number(path), 9)));
    let empty = |_: &str| Reply::new(200).json(r#"{"items": []}"#);
    let mut origin = after_good_replies(records);
    shut_for(&mut origin, 2.0, empty, records);
    assert_blocked(&origin.judge(&empty("").at("/item/77")));
}

#[test]
fn a_block_page_is_found_in_every_coding_and_framing() {
    for (coding, chunked, plain_block) in CODINGS.iter().flat_map(|c| (0..4).map(move |n| (c, n & 1 == 1, n > 1))) {
        let dress =
            |reply: Reply, coding| if chunked { reply.encoded(coding).chunked(700) } else { reply.encoded(coding) };
        let small = |path: &str| dress(sorry(path), if plain_block { "identity" } else { coding });
        let good = |path: &str| dress(full(path), coding);
        let mut origin = after_good_replies(good);
        shut_for(&mut origin, 2.0, small, good);
        assert_blocked(&origin.judge(&small("/item/77").at("/item/77")));
    }
}

#[test]
fn the_request_that_runs_the_test_ends_with_the_real_page() {
    let verdicts = shut_for(&mut after_good_replies(full), 2.0, sorry, full);
    let passed_on = verdicts.iter().filter(|verdict| verdict.label != Label::Ok).count();
    assert!((1..=2).contains(&passed_on), "{passed_on}");
    assert_eq!(verdicts[0].label, Label::Suspect, "the first is only small");
}

#[test]
fn a_site_that_stays_shut_is_backed_off_from_and_its_page_is_never_called_ok() {
    let mut origin = after_good_replies(full);
    let verdicts = shut_for(&mut origin, 1e6, sorry, full);
    assert!(verdicts.iter().all(|verdict| verdict.label == Label::Suspect));
    assert!(verdicts[3..].iter().all(is_pushback));
    let notes = origin.memory.notes(origin.now).join("\n");
    assert!(notes.contains("usually about 1") && notes.contains("a site that is shut"), "{notes}");
}

#[test]
fn new_cookies_that_end_the_refusals_take_the_pushback_back() {
    let login = |_: &str| Reply::new(302).with("location: /login");
    let mut origin = Origin::default();
    origin.sender.cookies = 1;
    for n in 1000..1012 {
        origin.fetch(item(n), &mut |path, _| full(path));
    }
    let verdicts = shut_for(&mut origin, 1e6, login, full);
    assert!(is_pushback(&verdicts[11]) && verdicts[11].retry == RetryAdvice::No);
    assert!(origin.memory.may_renew_session("shop.test", "/login", 1, false));
    origin.sender.cookies = 2;
    assert!(origin.fetch(item(50), &mut |path, _| full(path)).report.retracts.is_some());
    assert!(!is_pushback(&origin.judge(&login("").at("/item/51"))));
}

#[test]
fn a_control_is_never_sent_for_another_sender() {
    let mut origin = after_good_replies(full);
    origin.sender.credential = 7;
    let mut site = |path: &str, _| {
        assert!(number(path) < 1000, "{path} was answered for another credential");
        Reply::new(403).html("<h1>Forbidden</h1>")
    };
    for n in 0..30 {
        origin.fetch(item(n), &mut site);
    }
    assert!(origin.added > 0);
}

#[test]
fn without_controls_a_repeat_that_changes_after_a_pause_finds_a_block() {
    let mut origin = after_good_replies(full);
    origin.memory.drop_controls();
    origin.uses_controls = false;
    let (mut second, mut spent) = (0, 0);
    let mut site = |path: &str, at: Moment| {
        assert!(number(path) < 1000, "{path} was sent again");
        let this = at.since(now()).as_secs();
        spent = if this == second { spent + 1 } else { 1 };
        second = this;
        if spent > 3 { sorry(path) } else { full(path) }
    };
    assert!((0..40).any(|n| is_pushback(&origin.fetch(item(n), &mut site))));
}

#[test]
fn a_job_that_finishes_is_no_refusal() {
    let mut origin = after_good_replies(full);
    let mut asked = Vec::new();
    let mut site = |path: &str, _| {
        let is_new = !asked.contains(&number(path)) && number(path) < 1000;
        asked.push(number(path));
        if is_new { Reply::new(404).html("<h1>Not there yet</h1>") } else { full(path) }
    };
    assert!((0..60).all(|n| !is_pushback(&origin.fetch(item(n), &mut site))));
}

#[test]
fn an_error_that_keeps_coming_however_far_the_rate_falls_is_acquitted_for_good() {
    let mut origin = after_good_replies(full);
    let mut asked = Vec::new();
    let mut site = |path: &str, _| {
        let is_cold = number(path).is_multiple_of(3) && number(path) < 1000 && !asked.contains(&number(path));
        asked.push(number(path));
        if is_cold { Reply::new(500).html("<h1>Error</h1>") } else { full(path) }
    };
    let (mut pause, mut cuts) = (0.0, 0);
    for n in 0..300 {
        if is_pushback(&origin.fetch(item(n), &mut site)) {
            assert!(n < 50, "cut for URL {n}");
            (pause, cuts) = (2.0 * pause + 1.0, cuts + 1);
        }
        origin.wait(pause);
    }
    assert!((1..=6).contains(&cuts), "{cuts}");
}

#[test]
fn a_real_reply_is_tested_again_when_its_verdict_expires() {
    let mut origin = after_good_replies(full);
    let mut site = |path: &str, _| if number(path).is_multiple_of(10) { nothing_found(path) } else { full(path) };
    let mut added_by = |origin: &mut Origin, urls: std::ops::Range<usize>| {
        let before = origin.added;
        urls.for_each(|n| drop(origin.fetch(item(n), &mut site)));
        origin.added - before
    };
    assert_eq!((added_by(&mut origin, 0..100), added_by(&mut origin, 100..200)), (6, 0));
    origin.wait(61.0);
    assert_eq!(added_by(&mut origin, 200..300), 2);
    assert_eq!(origin.judge(&nothing_found("").at("/item/300")).label, Label::Ok);
}

#[test]
fn a_confirmed_block_is_still_known_after_a_restart_among_small_pages() {
    let mut origin = after_a_block(sorry);
    origin.memory = Memory::restore(origin.memory.save());
    let labels: Vec<Label> = (0..60).map(|n| origin.judge(&Reply::page(words(n, 30)).at(n)).label).collect();
    assert_eq!((labels[0], labels[59]), (Label::Suspect, Label::Ok), "the usual size follows the site");
    assert_blocked(&origin.judge(&sorry("/item/77").at("/item/77")));
}

#[test]
fn a_block_page_and_a_real_one_are_told_apart_within_one_layout() {
    let in_layout = |text: &str| Reply::page(format!("<nav>{}</nav><p>{text}</p>", words(1, 300)));
    let mut origin = after_a_block(|_| in_layout("Come back"));
    assert!(!is_pushback(&origin.judge(&in_layout("No results").at("/item/76"))));
    assert_blocked(&origin.judge(&in_layout("Come back").at("/item/77")));
}

#[test]
fn a_page_that_one_url_always_gets_while_others_are_served_is_acquitted() {
    let mut origin = after_a_block(nothing_found);
    let mut attempt = |n| {
        origin.judge(&full(&item(n)).at(item(n)));
        let verdict = origin.judge(&nothing_found("").at("/item/99"));
        (is_pushback(&verdict), verdict.report.retracts.is_some())
    };
    assert_eq!([20, 21, 22].map(&mut attempt), [(true, false), (true, false), (false, true)]);
}

#[test]
fn a_stub_that_forwards_is_neither_suspect_nor_a_sample() {
    let mut origin = after_good_replies(full);
    for n in 0..40 {
        let stub =
            format!(r#"<meta http-equiv="refresh" content="0; URL='../{n}.html'"><a href="../{n}.html">Moved</a>"#);
        assert_eq!(origin.judge(&Reply::page(stub).at(n)).label, Label::Ok);
    }
    let reloads = |_: &str| Reply::page(r#"<meta http-equiv="refresh" content="5;url=/"><a href="/">Hello</a>"#);
    shut_for(&mut origin, 2.0, reloads, full);
    assert_blocked(&origin.judge(&reloads("").at("/item/77")));
}

#[test]
fn real_look_alikes_do_not_use_up_the_tests_that_a_block_page_needs() {
    let mut origin = after_good_replies(full);
    let mut site = |path: &str, _| match number(path) {
        n if n < 1000 && n % 2 == 0 => Reply::page(words(n / 4, 30)),
        _ => full(path),
    };
    for n in 100..200 {
        origin.fetch(item(n), &mut site);
    }
    shut_for(&mut origin, 2.0, sorry, full);
    assert_blocked(&origin.judge(&sorry("/item/77").at("/item/77")));
}

#[test]
fn pages_with_the_same_words_are_no_refusals_and_still_serve_as_controls() {
    let mut origin = after_good_replies(numbered);
    assert!((100..400).all(|n| !is_pushback(&origin.fetch(item(n), &mut |path, _| numbered(path)))));
    shut_for(&mut origin, 2.0, sorry, numbered);
    assert_blocked(&origin.judge(&sorry("/item/77").at("/item/77")));
}

#[test]
fn a_vendors_page_of_the_usual_size_is_still_known() {
    let page = |top: &str| Reply::page(format!("{top}{}", &listing()[..20_000])).encoded("gzip");
    let mut origin = Origin::default();
    (0..3).for_each(|_| assert_eq!(origin.judge(&page("")).label, Label::Ok));
    assert_eq!(origin.judge(&page(r#"<script id="anubis_challenge">"#)).label, Label::Challenge);
}

#[test]
fn a_firewalls_small_page_keeps_its_name_through_its_test() {
    let denied = |_: &str| Reply::page("<title>Blocked</title><h1>Your IP address has been blocked</h1>");
    let verdicts = shut_for(&mut after_good_replies(full), 1e6, denied, full);
    assert_eq!(verdicts.iter().map(|verdict| verdict.label).collect::<Vec<_>>(), [Label::Denied; 12]);
}

#[test]
fn a_site_that_blocks_after_its_first_page_is_caught() {
    let mut origin = Origin::default();
    origin.fetch(item(1000), &mut |path, _| full(path));
    shut_for(&mut origin, 2.0, sorry, full);
    assert_blocked(&origin.judge(&sorry("/item/77").at("/item/77")));
}

#[test]
fn a_shell_that_every_page_shares_becomes_the_usual_reply() {
    let mut origin = after_good_replies(full);
    let mut site = |path: &str, _| if number(path) >= 1000 { full(path) } else { nothing_found(path) };
    let verdicts: Vec<Verdict> = (0..900).map(|n| origin.fetch(item(n), &mut site)).collect();
    assert!(!verdicts.iter().any(is_pushback));
    assert_eq!(verdicts[899].label, Label::Ok, "{:?}", origin.memory.notes(origin.now));
    assert!(origin.added <= 30, "{}", origin.added);
}

#[test]
fn one_small_url_fetched_often_costs_no_test() {
    let mut origin = after_good_replies(full);
    for _ in 0..10 {
        origin.fetch(item(1), &mut |path, _| nothing_found(path));
    }
    assert_eq!(origin.added, 0);
}

#[test]
fn many_kinds_of_reply_cost_few_requests_and_bounded_memory() {
    let mut origin = after_good_replies(full);
    let mut site = |path: &str, _| match number(path) {
        n if n % 4 < 2 || n < 2000 => {
            Reply::new(200).with(&format!("content-type: text/html\ncontent-length: {}", 45_000 + n))
        }
        n => Reply::page(words(n / 4, 30)),
    };
    for n in 2000..10_000 {
        origin.fetch(item(n), &mut site);
    }
    assert!((1..=280).contains(&origin.added), "{} added to 8,000", origin.added);
    assert!(serde_json::to_string(&origin.memory.save()).unwrap().len() < 32_000);
}

#[test]
fn a_page_of_its_own_length_is_held_back_for_its_first_chunk_only() {
    let mut origin = after_good_replies(full);
    origin.judge(&Reply::page(listing().repeat(2)).at("/item/1"));
    assert_eq!(origin.held_bytes, 16 << 10);
}

#[test]
fn unused_memory_is_one_pointer_and_everything_crosses_threads() {
    fn send<T: Send>() {}
    fn share<T: Send + Sync>() {}
    send::<Inspection>();
    share::<(Checks, Robots, Memory<String>)>();
    assert_eq!(size_of::<Memory<String>>(), size_of::<usize>());
    assert_eq!(Memory::<String>::default().save(), None);
}
