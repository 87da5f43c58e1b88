//! A run of replies from one origin. Each starts with a byte that picks its kind, its URL and the time before it.
#![no_main]

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use pace::Moment;
use signal::{Checks, Experiment, Head, Inspection, Memory, Role, Sender, Step};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (checks, mut memory, mut now) = (Checks::default(), Memory::<()>::default(), Moment::EPOCH);
    let (mut role, mut experiment) = (Role::Request, None);
    for (&pick, body) in data.split(|&b| b == 0).filter_map(<[u8]>::split_first) {
        let (status, media, length) = match pick & 7 {
            0 => (StatusCode::OK, "application/json", None),
            1 => (StatusCode::FORBIDDEN, "text/html", None),
            4 => (StatusCode::TOO_MANY_REQUESTS, "text/html", None),
            2 | 3 => (StatusCode::OK, "text/html", Some(45_000)),
            _ => (StatusCode::OK, "text/html", None),
        };
        let mut headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(media))]);
        headers.extend(length.map(|length: u32| (header::CONTENT_LENGTH, length.into())));
        now = now + Duration::from_secs([0, 1, 2, 100][usize::from(pick >> 6)]);
        let head = Head {
            method: &Method::GET,
            host: "shop.test",
            path_and_query: "/",
            url: u64::from(pick >> 3 & 7),
            status,
            headers: &headers,
            now,
            sender: Sender::default(),
            role,
        };
        let mut inspection = Inspection::start(&head, &checks, &mut memory);
        body.chunks(33).for_each(|chunk| inspection.feed(chunk));
        let verdict = inspection.end(&head, true).judge(&head, &mut memory);
        if let Some(slot) = verdict.control {
            memory.keep_control(slot, body.len() as u64, ());
        }
        // The replies that follow stand for the answers to the experiment's steps.
        experiment = experiment.or(verdict.doubt.map(|doubt| (doubt.kind, Experiment::new(doubt, true, now))));
        role = Role::Request;
        if let Some((kind, running)) = &mut experiment {
            match memory.next_step(running, true, now) {
                Step::Control(()) => role = Role::Control(Some(*kind)),
                Step::Repeat(_) => role = Role::Repeat(*kind),
                Step::Wait(_) | Step::Deliver => experiment = None,
            }
        }
        for text in verdict.evidence.iter().chain(&verdict.excerpt).chain(&memory.notes(now)) {
            assert!(text.chars().count() < 400 && !text.contains(char::is_control));
        }
    }
});
