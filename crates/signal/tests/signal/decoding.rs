//! Compressed, damaged and endless bodies.

use curtsy_signal::{Label, MAX_BUFFERED_BYTES, MAX_DECODED_BYTES, decode};
use http::HeaderValue;

use crate::checks::with_sentinel;
use crate::reply::{CODINGS, Reply, encode, listing};

fn named(coding: &'static str) -> HeaderValue {
    HeaderValue::from_static(coding.trim_start_matches("raw-"))
}

#[test]
fn every_coding_decodes_up_to_the_cap() {
    let text = listing().into_bytes();
    for coding in CODINGS {
        let wire = encode(coding, &text);
        assert_eq!(decode(Some(&named(coding)), &wire, 1 << 20), text, "{coding}");
        assert_eq!(decode(Some(&named(coding)), &wire, 5000), &text[..5000], "{coding}");
    }
}

#[test]
fn several_streams_in_a_row_are_one_body() {
    for coding in ["gzip", "zstd"] {
        let wire = [encode(coding, b"ab"), encode(coding, b"cd")].concat();
        assert_eq!(*decode(Some(&named(coding)), &wire, 9), *b"abcd");
    }
}

#[test]
fn a_file_that_is_not_in_its_stated_coding_is_taken_as_it_is() {
    assert_eq!(*decode(Some(&named("gzip")), b"User-agent: *", 99), *b"User-agent: *");
}

#[test]
fn a_bomb_stops_being_inspected_and_is_not_blocked() {
    let text = vec![b' '; MAX_DECODED_BYTES + 8192];
    for coding in ["gzip", "br", "zstd"] {
        assert_eq!(with_sentinel("absent").judge(&Reply::page(&text).encoded(coding)).label, Label::Ok, "{coding}");
    }
}

#[test]
fn an_endless_page_is_released_at_the_cap() {
    let mut origin = with_sentinel("absent");
    let verdict = origin.judge(&Reply::page(vec![b'a'; 2 * MAX_BUFFERED_BYTES]).chunked(1 << 16));
    assert_eq!((verdict.label, origin.held_bytes), (Label::Ok, MAX_BUFFERED_BYTES));
}

#[test]
fn a_page_that_could_not_be_read_to_its_end_is_not_blocked() {
    for coding in CODINGS {
        let page = Reply::page(listing()).encoded(coding);
        let mut unread =
            vec![Reply { stalls_at: 900, ..page.clone() }, Reply { stalls_at: 900, ..page.clone().chunked(300) }];
        if coding != "identity" {
            unread.push(Reply { body: page.body[..900].to_vec(), ..page.clone().chunked(300) });
            unread.push(Reply { body: vec![0xff; 900], ..page.clone().chunked(300) });
            unread.push(page.with("content-encoding: gzip"));
        }
        for reply in unread {
            assert_eq!(with_sentinel("absent").judge(&reply).label, Label::Ok, "{coding}");
        }
    }
    assert_eq!(with_sentinel("absent").judge(&Reply::page("a").with("content-encoding: dcb")).label, Label::Ok);
}

#[test]
fn a_zstd_window_beyond_what_http_allows_is_not_allocated() {
    let frame = |window: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, (window - 10) << 3, 0x09, 0, 0, b'a'];
    assert_eq!(*decode(Some(&named("zstd")), &frame(23), 99), *b"a");
    assert_eq!(*decode(Some(&named("zstd")), &frame(24), 99), frame(24));
}
