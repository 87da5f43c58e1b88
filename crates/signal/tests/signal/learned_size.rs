//! Block pages found with no configuration, and small real pages left alone.

use std::time::Duration;

use curtsy_signal::{Checks, Inspection, Label, Memory, RetryAdvice, Robots, Verdict};
use pace::{Outcome, Signal};

use crate::reply::{CODINGS, Origin, Reply, listing};

fn sorry(n: usize) -> Reply {
    Reply::page(format!("<title>Lamps</title><p>We are busy. Please return later. Reference #{:x}7</p>", n * 7919))
        .at(n)
}

fn nothing_found(n: usize) -> Reply {
    Reply::page("<title>Lamps</title><p>Nothing fits your search.</p>").at(n)
}

fn full(n: usize) -> Reply {
    Reply::page(listing()).at(n)
}

fn after_full_pages() -> Origin {
    let mut origin = Origin::default();
    (1000..1003).for_each(|n| assert_eq!(origin.judge(&full(n)).label, Label::Ok));
    origin
}

/// Shows `small` at two URLs, waits out the hold, and answers the second look with `then`.
fn look(origin: &mut Origin, small: impl Fn(usize) -> Reply, then: impl Fn(usize) -> Reply) -> Verdict {
    let first = origin.judge(&small(1));
    assert_eq!((first.label, first.retry, first.report.outcome), (Label::Suspect, RetryAdvice::No, Outcome::Clean));
    let second = origin.judge(&small(2));
    assert_eq!((second.retry, second.report.outcome), (RetryAdvice::SecondLook, Outcome::Unrelated(Signal::BlockPage)));
    origin.wait(1.0);
    origin.judge(&then(2))
}

fn assert_blocked(verdict: &Verdict) {
    let expected = (Label::SoftBlock, RetryAdvice::Yes, Outcome::Pushback(Signal::BlockPage));
    assert_eq!((verdict.label, verdict.retry, verdict.report.outcome), expected);
}

#[test]
fn a_full_page_at_the_second_look_confirms_a_block() {
    let mut origin = after_full_pages();
    assert_eq!(look(&mut origin, sorry, full).label, Label::Ok);
    assert!(origin.memory.take_dirty() && !origin.memory.take_dirty());
    let verdict = origin.judge(&sorry(3));
    assert_blocked(&verdict);
    assert!(verdict.excerpt.unwrap().starts_with("Lamps We are busy."));
    let notes = origin.memory.notes(origin.now).join("\n");
    assert!(notes.contains("usually about 44 KiB") && notes.contains("confirmed block page"), "{notes}");
}

#[test]
fn sizes_are_learned_in_every_coding_and_framing() {
    for (coding, chunked, plain_block) in CODINGS.iter().flat_map(|c| (0..4).map(move |n| (c, n & 1 == 1, n > 1))) {
        let dress =
            |reply: Reply, coding| if chunked { reply.encoded(coding).chunked(700) } else { reply.encoded(coding) };
        let small = |n| dress(sorry(n), if plain_block { "identity" } else { coding });
        let mut origin = Origin::default();
        (10..13).for_each(|n| assert_eq!(origin.judge(&dress(full(n), coding)).label, Label::Ok));
        look(&mut origin, small, |n| dress(full(n), coding));
        assert_blocked(&origin.judge(&small(3)));
    }
}

#[test]
fn pages_in_flight_wait_for_the_same_second_look() {
    let mut origin = after_full_pages();
    let retries: Vec<RetryAdvice> = (0..8).map(|n| origin.judge(&sorry(n)).retry).collect();
    assert_eq!(retries, [[RetryAdvice::No].as_slice(), &[RetryAdvice::SecondLook; 7]].concat());
    origin.wait(1.0);
    let late = origin.judge(&sorry(8));
    assert_eq!(
        (late.retry, late.report.outcome),
        (RetryAdvice::SecondLook, Outcome::Unknown),
        "it causes no second hold"
    );
    origin.judge(&full(5));
    assert_blocked(&origin.judge(&sorry(1)));
}

#[test]
fn the_same_page_at_the_second_look_is_real_until_that_expires() {
    let mut origin = after_full_pages();
    assert_eq!(look(&mut origin, nothing_found, nothing_found).retry, RetryAdvice::No);
    origin.judge(&full(3));
    let real = origin.judge(&nothing_found(4));
    assert_eq!((real.label, real.retry), (Label::Ok, RetryAdvice::No));
    origin.wait(61.0);
    assert_eq!(origin.judge(&nothing_found(5)).retry, RetryAdvice::SecondLook);
}

#[test]
fn a_look_that_did_not_wait_for_the_hold_proves_nothing() {
    let mut origin = after_full_pages();
    for n in [1, 2, 2] {
        origin.judge(&sorry(n));
    }
    assert!(!origin.memory.take_dirty());
}

#[test]
fn a_block_that_outlasts_the_hold_is_never_ok_and_is_caught_by_a_longer_one() {
    let mut origin = after_full_pages();
    assert_eq!(look(&mut origin, sorry, sorry).label, Label::Suspect);
    let mut verdicts =
        (3..100).map(|n| (n, origin.judge(&sorry(n)))).inspect(|(_, v)| assert_eq!(v.label, Label::Suspect));
    let (n, asked) = verdicts.find(|(_, verdict)| verdict.retry == RetryAdvice::SecondLook).unwrap();
    assert_eq!(asked.report.retry_after, Some(Duration::from_secs(3)));
    origin.wait(3.0);
    origin.judge(&full(n));
    assert_blocked(&origin.judge(&sorry(200)));
}

#[test]
fn block_pages_do_not_drag_the_usual_size_down() {
    let mut origin = after_full_pages();
    for n in 0..500 {
        assert_eq!(origin.judge(&Reply { may_look_again: false, ..sorry(n) }).label, Label::Suspect);
    }
    assert!(origin.memory.notes(origin.now)[0].contains("44 KiB"));
}

#[test]
fn a_confirmed_block_is_still_known_after_a_restart_among_small_pages() {
    let mut origin = after_full_pages();
    look(&mut origin, sorry, full);
    origin.memory = Memory::restore(origin.memory.save());
    let labels: Vec<Label> = (0..40).map(|n| origin.judge(&unique(n)).label).collect();
    assert_eq!((labels[0], labels[39]), (Label::Suspect, Label::Ok), "the usual size follows the site");
    assert_blocked(&origin.judge(&sorry(77)));
}

fn unique(n: usize) -> Reply {
    let word =
        |i: usize| format!("{} ", n * 100 + i).bytes().map(|b| if b == b' ' { b } else { b + 49 }).collect::<Vec<_>>();
    Reply::page((0..30).flat_map(word).collect::<Vec<u8>>()).at(n + 5000)
}

#[test]
fn a_block_page_and_a_real_one_are_told_apart_within_one_layout() {
    let layout: String = (0..10).map(|n| String::from_utf8(unique(n).body).unwrap()).collect();
    let busy = |n| Reply::page(format!("<nav>{layout}</nav><p>Too busy</p>")).at(n);
    let empty = |n| Reply::page(format!("<nav>{layout}</nav><p>No results</p>")).at(n);

    let mut origin = after_full_pages();
    look(&mut origin, busy, full);
    assert_eq!(origin.judge(&empty(3)).label, Label::Suspect);

    let mut origin = after_full_pages();
    look(&mut origin, empty, empty);
    look(&mut origin, busy, full);
    assert_blocked(&origin.judge(&busy(3)));
}

#[test]
fn a_page_that_one_url_always_gets_while_others_are_served_is_acquitted() {
    let mut origin = after_full_pages();
    look(&mut origin, nothing_found, full);
    let mut attempt = |n| {
        origin.judge(&full(n));
        origin.judge(&nothing_found(9)).label
    };
    assert_eq!([20, 21, 22].map(&mut attempt), [Label::SoftBlock, Label::SoftBlock, Label::Ok]);
}

#[test]
fn a_stub_that_forwards_is_neither_suspect_nor_a_sample() {
    let mut origin = after_full_pages();
    for n in 0..40 {
        let stub =
            format!(r#"<meta http-equiv="refresh" content="0; URL='../{n}.html'"><a href="../{n}.html">Moved</a>"#);
        assert_eq!(origin.judge(&Reply::page(stub).at(n)).label, Label::Ok);
    }
    let reloads = |n| Reply::page(r#"<meta http-equiv="refresh" content="5;url=/"><a href="/">Busy</a>"#).at(n);
    look(&mut origin, reloads, full);
    assert_blocked(&origin.judge(&reloads(3)));
}

#[test]
fn real_look_alikes_do_not_use_up_the_look_that_a_block_page_needs() {
    let mut origin = after_full_pages();
    for n in 100..140 {
        let Reply { mut body, .. } = unique(n / 2);
        body.extend(if n % 2 == 0 { b"red" } else { b"tan" });
        if origin.judge(&Reply::page(&body).at(n)).retry == RetryAdvice::SecondLook {
            origin.wait(1.0);
            origin.judge(&Reply::page(&body).at(n));
        }
        origin.judge(&full(n + 100));
    }
    look(&mut origin, sorry, full);
    assert_blocked(&origin.judge(&sorry(3)));
}

#[test]
fn a_block_page_that_names_the_url_is_learned_too() {
    let naming = |n: usize| {
        let name = ["hats", "caps", "socks", "belts"][n];
        Reply::page(format!("<p>We cannot show {name} to you right now, so please return a little later.")).at(n)
    };
    let mut origin = after_full_pages();
    look(&mut origin, naming, full);
    assert_blocked(&origin.judge(&naming(3)));
}

#[test]
fn a_vendors_page_of_the_usual_size_is_still_known() {
    let page = |top: &str| Reply::page(format!("{top}{}", &listing()[..20_000])).encoded("gzip");
    let mut origin = Origin::default();
    (0..3).for_each(|_| assert_eq!(origin.judge(&page("")).label, Label::Ok));
    assert_eq!(origin.judge(&page("<div id=px-captcha>")).label, Label::Challenge);
}

#[test]
fn a_site_that_blocks_after_its_first_page_is_caught() {
    let mut origin = Origin::default();
    origin.judge(&full(0));
    assert_eq!([1, 2].map(|n| origin.judge(&sorry(n)).retry), [RetryAdvice::No, RetryAdvice::SecondLook]);
    origin.wait(1.0);
    origin.judge(&full(2));
    assert_blocked(&origin.judge(&sorry(3)));
}

/// Crawls `pages` of one shell, and returns the number of second looks and the last label.
fn crawl_a_shell(origin: &mut Origin, pages: usize) -> (usize, Label) {
    let (mut looks, mut label) = (0, Label::Ok);
    for n in 1..pages {
        let verdict = origin.judge(&nothing_found(n + 2000));
        if verdict.retry == RetryAdvice::SecondLook {
            looks += 1;
            origin.wait(verdict.report.retry_after.map_or(1.0, |hold| hold.as_secs_f64()));
            origin.judge(&nothing_found(n + 2000));
        }
        label = verdict.label;
    }
    (looks, label)
}

#[test]
fn a_large_home_page_before_small_ones_costs_one_look() {
    let mut origin = Origin::default();
    origin.judge(&full(0));
    assert_eq!(crawl_a_shell(&mut origin, 600), (1, Label::Ok));
}

#[test]
fn a_shell_that_outlasts_every_hold_becomes_the_usual_page() {
    assert_eq!(crawl_a_shell(&mut after_full_pages(), 4200), (4, Label::Ok));
}

#[test]
fn one_small_url_fetched_often_costs_no_look() {
    let mut origin = after_full_pages();
    (0..10).for_each(|_| assert_eq!(origin.judge(&nothing_found(1)).retry, RetryAdvice::No));
}

#[test]
fn a_page_cut_off_by_time_is_not_small_and_confirms_nothing() {
    let mut origin = after_full_pages();
    let stalled = |n| Reply { stalls_at: 500, ..full(n).chunked(500) };
    assert_eq!(look(&mut origin, sorry, stalled).label, Label::Ok);
    assert_ne!(origin.judge(&sorry(3)).label, Label::SoftBlock);
}

#[test]
fn many_kinds_of_small_page_cost_little_time_and_bounded_memory() {
    let (mut origin, mut looks) = (after_full_pages(), 0);
    for n in 0..12_000 {
        let reply = if n % 4 < 2 {
            Reply::new(200).with("content-type: text/html\ncontent-length: 45000")
        } else {
            unique(n / 4)
        };
        let reply = reply.at(n);
        if origin.judge(&reply).retry == RetryAdvice::SecondLook {
            looks += 1;
            origin.wait(1.1);
            assert_eq!(origin.judge(&reply).retry, RetryAdvice::No);
        }
        origin.wait(0.05);
    }
    assert!((1..=16).contains(&looks), "{looks} looks in ten minutes");
    assert!(serde_json::to_string(&origin.memory.save()).unwrap().len() < 16_000);
}

#[test]
fn a_full_size_page_is_not_held_back() {
    let mut origin = after_full_pages();
    origin.judge(&full(1));
    assert_eq!(origin.held_bytes, 0);
    origin.judge(&full(2).chunked(1024));
    assert!(origin.held_bytes <= 12 << 10, "{}", origin.held_bytes);
}

#[test]
fn unused_memory_is_one_pointer_and_everything_crosses_threads() {
    fn send<T: Send>() {}
    fn share<T: Send + Sync>() {}
    send::<Inspection>();
    share::<(Checks, Robots, Memory)>();
    assert_eq!(size_of::<Memory>(), size_of::<usize>());
    assert_eq!(Memory::default().save(), None);
}
