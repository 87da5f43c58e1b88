//! Telling where requests begin in TLS that curtsy cannot read, from the lengths of its records.
//!
//! HTTP/1.1 takes turns, so a request is what the client sends after the site has spoken. HTTP/2 does not, so there each
//! record is one, unless it has the length of a control frame or continues an upload. A doubtful record is counted.
//!
//! Lengths are those of the plaintext.

/// Follows one connection from its first byte.
#[derive(Clone, Debug, Default)]
pub struct RequestCounter {
    from_client: Records,
    from_site: Records,
    phase: Phase,
    offers_http2: bool,
    /// What encryption adds to each record.
    overhead: usize,
    exchange: Exchange,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Found {
    Request,
    /// It has the length of the GOAWAY with which curl leaves. See [`RequestCounter::is_alert_next`].
    RequestOrGoaway,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Hello,
    /// After the client's ChangeCipherSpec, which TLS 1.3 may leave out.
    CipherChanged,
    /// In TLS 1.3 the end of the handshake looks like data. One with a client certificate may have this many more records.
    Finishing(u8),
    Data,
}

/// What has passed since the handshake.
#[derive(Clone, Debug, Default)]
struct Exchange {
    /// The length of the first request's first record.
    first_request: Option<usize>,
    is_http2: bool,
    /// Whether the site has spoken since the last request began.
    is_answered: bool,
    /// Whether it has since the client's last record.
    site_spoke_last: bool,
    /// The length of all that the site said in its last turn.
    answer: usize,
    /// What the client has sent since the site last spoke.
    unanswered_bytes: usize,
    last_was_full: bool,
    /// Consecutive turns of the client's that were too short for a request.
    short_turns: u8,
}

/// Finds the headers of records in one direction's bytes, however those are split.
#[derive(Clone, Debug, Default)]
struct Records {
    header: [u8; HEADER],
    header_bytes: usize,
    body_left: usize,
}

impl RequestCounter {
    /// `offers_http2` is whether the ClientHello does. The site's choice is encrypted.
    pub fn new(offers_http2: bool) -> Self {
        Self { offers_http2, overhead: TLS13_OVERHEAD, ..Self::default() }
    }

    /// Reads the client's `bytes` up to the header of a record that begins a request other than the first, and advances
    /// them past that. `None` if they ended first.
    pub fn find_request(&mut self, bytes: &mut &[u8]) -> Option<Found> {
        while let Some((kind, length)) = self.from_client.next(bytes) {
            if self.on_client_record(kind, length) {
                let may_be_goaway = self.exchange.is_http2 && length == CURL_GOAWAY + self.overhead;
                return Some(if may_be_goaway { Found::RequestOrGoaway } else { Found::Request });
            }
        }
        None
    }

    /// Whether the record after the one that was found closes the connection. `None` if `bytes` end before its header.
    pub fn is_alert_next(&self, mut bytes: &[u8]) -> Option<bool> {
        let (kind, sealed) = self.from_client.clone().next(&mut bytes)?;
        Some(kind == ALERT || sealed == ALERT_LENGTH + self.overhead)
    }

    pub fn on_site_bytes(&mut self, mut bytes: &[u8]) {
        while let Some((kind, length)) = self.from_site.next(&mut bytes) {
            if kind == APPLICATION_DATA {
                self.exchange.on_site_record(length.saturating_sub(self.overhead));
            }
        }
    }

    fn on_client_record(&mut self, kind: u8, sealed: usize) -> bool {
        let length = sealed.saturating_sub(self.overhead);
        match (self.phase, kind) {
            (Phase::Hello, CHANGE_CIPHER_SPEC) => self.phase = Phase::CipherChanged,
            // A longer one is the second ClientHello of TLS 1.3.
            (Phase::CipherChanged, HANDSHAKE) if sealed <= MAX_SEALED_TLS12_FINISHED => {
                self.overhead = sealed.saturating_sub(TLS12_FINISHED);
                self.phase = Phase::Data;
            }
            (Phase::Hello | Phase::CipherChanged | Phase::Finishing(_), APPLICATION_DATA)
                if TLS13_FINISHED.contains(&length) =>
            {
                self.exchange = Exchange::default();
                self.phase = Phase::Data;
            }
            (Phase::Hello | Phase::CipherChanged, APPLICATION_DATA) => self.phase = Phase::Finishing(2),
            (Phase::Finishing(left), APPLICATION_DATA) => {
                self.phase = if left > 1 { Phase::Finishing(left - 1) } else { Phase::Data };
                return self.exchange.on_client_record(length, self.offers_http2);
            }
            (Phase::Data, APPLICATION_DATA) => return self.exchange.on_client_record(length, self.offers_http2),
            _ => {}
        }
        false
    }
}

impl Exchange {
    /// Whether it begins a request other than the first.
    fn on_client_record(&mut self, length: usize, offers_http2: bool) -> bool {
        let is_preface = self.first_request.is_none() && !self.is_http2 && is_preface(length);
        // Some clients write the preface and their SETTINGS apart.
        let is_settings =
            self.first_request.is_none() && self.is_http2 && length <= MAX_SETTINGS && is_settings(length);
        if offers_http2 && (is_preface || is_settings || CONTROL_FRAMES.contains(&length)) {
            self.is_http2 = true;
            return false;
        }
        if length <= MAX_TLS_MESSAGE {
            return false;
        }
        let continues_upload = self.last_was_full && length >= FULL_RECORD;
        self.last_was_full = length >= FULL_RECORD;
        self.unanswered_bytes = self.unanswered_bytes.saturating_add(length);
        let begins_turn = std::mem::take(&mut self.site_spoke_last);
        let Some(first) = self.first_request else {
            self.first_request = Some(length);
            self.is_answered = false;
            return false;
        };
        if continues_upload || self.short_turns >= SHORT_TURNS_OF_ANOTHER_PROTOCOL {
            return false;
        }
        if !offers_http2 && is_other_protocol(first, self.answer, length) {
            self.short_turns += u8::from(begins_turn);
            return false;
        }
        let is_request = self.is_answered || self.is_http2 && self.unanswered_bytes <= MAX_UNANSWERED_HEADS;
        if is_request {
            self.is_answered = false;
            self.short_turns = 0;
        }
        is_request
    }

    fn on_site_record(&mut self, length: usize) {
        // An upload is acknowledged with a WINDOW_UPDATE for its stream and one for the connection.
        if self.is_http2 && (CONTROL_FRAMES.contains(&length) || length == 2 * WINDOW_UPDATE) {
            return;
        }
        self.answer = if self.site_spoke_last { self.answer.saturating_add(length) } else { length };
        self.is_answered = true;
        self.site_spoke_last = true;
        self.unanswered_bytes = 0;
    }
}

impl Records {
    /// The type and length of the next record whose header ends in `bytes`, which are advanced to there.
    fn next(&mut self, bytes: &mut &[u8]) -> Option<(u8, usize)> {
        let skipped = self.body_left.min(bytes.len());
        self.body_left -= skipped;
        *bytes = &bytes[skipped..];
        while self.header_bytes < HEADER {
            self.header[self.header_bytes] = *bytes.split_off_first()?;
            self.header_bytes += 1;
        }
        let [kind, _, _, high, low] = self.header;
        self.header_bytes = 0;
        self.body_left = u16::from_be_bytes([high, low]).into();
        Some((kind, self.body_left))
    }
}

/// HTTP/2's first 24 bytes, alone or with the frames that follow them.
fn is_preface(length: usize) -> bool {
    length.checked_sub(PREFACE).is_some_and(|rest| rest == 0 || rest <= MAX_PREFACE_FRAMES && is_settings(rest))
}

/// A SETTINGS frame, alone or with a WINDOW_UPDATE.
fn is_settings(length: usize) -> bool {
    [FRAME_HEADER, FRAME_HEADER + WINDOW_UPDATE]
        .into_iter()
        .any(|fixed| length.checked_sub(fixed).is_some_and(|settings| settings.is_multiple_of(SETTING)))
}

/// Whether the client's `record` and the `answer` before it are too short for HTTP/1.1. Both may be a little longer if the
/// `first` request could have opened a WebSocket.
fn is_other_protocol(first: usize, answer: usize, record: usize) -> bool {
    record < SHORTEST_REQUEST || first >= SHORTEST_UPGRADE && record.max(answer) < SHORTEST_UPGRADE
}

pub const HEADER: usize = 5;
const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
/// The inner type and the tag.
const TLS13_OVERHEAD: usize = 17;
/// With SHA-256 and with SHA-384.
const TLS13_FINISHED: [usize; 2] = [36, 52];
const TLS12_FINISHED: usize = 16;
/// With CBC and SHA-384.
const MAX_SEALED_TLS12_FINISHED: usize = 96;
const ALERT_LENGTH: usize = 2;
/// An alert or a KeyUpdate, which TLS 1.3 sends as data.
const MAX_TLS_MESSAGE: usize = 5;
/// A little under the 16,384 that a record can hold, since the overhead of CBC varies.
const FULL_RECORD: usize = 16_000;

const PREFACE: usize = 24;
const FRAME_HEADER: usize = 9;
const SETTING: usize = 6;
const WINDOW_UPDATE: usize = 13;
const MAX_SETTINGS: usize = FRAME_HEADER + 4 * SETTING;
const MAX_PREFACE_FRAMES: usize = FRAME_HEADER + 8 * SETTING + WINDOW_UPDATE;
/// A SETTINGS acknowledgement or an empty DATA; WINDOW_UPDATE or RST_STREAM; PRIORITY; PING or GOAWAY.
const CONTROL_FRAMES: [usize; 4] = [FRAME_HEADER, WINDOW_UPDATE, 14, 17];
const CURL_GOAWAY: usize = 26;
/// About a hundred compressed heads, which is as many streams as sites allow. More without an answer is an upload.
const MAX_UNANSWERED_HEADS: usize = 4096;

/// A request line and a `Host` field.
const SHORTEST_REQUEST: usize = 30;
/// With the four fields that ask for a WebSocket.
const SHORTEST_UPGRADE: usize = 140;
/// A body that waits for `100 Continue` is one short turn, but a request's head comes before the next.
const SHORT_TURNS_OF_ANOTHER_PROTOCOL: u8 = 3;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TLS13: &str = ">22:512 <22:187 <20:1 <25 <411 <79 <52 >20:1 >52 <265 <265";
    const TLS12: &str = ">22:512 <22:112 >22:102 >20:1 >22:40 <20:1 <22:40";

    fn record(kind: u8, sealed: usize) -> Vec<u8> {
        [&[kind, 3, 3][..], &(sealed as u16).to_be_bytes(), &vec![APPLICATION_DATA; sealed]].concat()
    }

    /// A trace has `>` for the client and `<` for the site, then the length of some data, or a type and a sealed length.
    fn count(offers_http2: bool, handshake: &str, first: &str, repeated: &str, times: usize) -> usize {
        let (mut counter, mut requests) = (RequestCounter::new(offers_http2), 1);
        let overhead = if handshake == TLS12 { 24 } else { TLS13_OVERHEAD };
        for word in format!("{handshake} {first} {}", format!("{repeated} ").repeat(times)).split_whitespace() {
            let bytes = match word[1..].split_once(':') {
                Some((kind, sealed)) => record(kind.parse().unwrap(), sealed.parse().unwrap()),
                None => record(APPLICATION_DATA, word[1..].parse::<usize>().unwrap() + overhead),
            };
            if word.starts_with('<') {
                counter.on_site_bytes(&bytes);
            } else {
                let mut rest = &bytes[..];
                requests += std::iter::from_fn(|| counter.find_request(&mut rest)).count();
            }
        }
        requests
    }

    #[test]
    fn each_request_of_real_clients_counts_once() {
        let clients = [
            ("requests", false, ">152 <9529", ">152 <9529"),
            ("requests, POST", false, ">209 >309 <148", ">209 >309 <148"),
            ("curl, HTTP/1.1", true, ">85 <9529", ">85 <9529"),
            ("curl", true, "<40 >64 >46 <127 <9307 >9", ">22 <9435"),
            ("curl, in parallel", true, "<40 >64 <9 >46 <9425 >9", ">21"),
            ("httpx", true, ">82 >66 <168 <9307 >9", ">35 <9425"),
            ("curl_cffi", true, ">552 <168 <9307 >9", ">38 <9425"),
            ("Chromium", true, "<40 >70 >452 >9 <9 <9426", ">42 >14 >14 <190 >13"),
            ("the preface by itself", true, ">24 >27 >13 >46 <9425 >9", ">21 <9425"),
        ];
        for (name, offers_http2, first, next) in clients {
            for handshake in [TLS13, TLS12] {
                assert_eq!(count(offers_http2, handshake, first, next, 49), 50, "{name}, {handshake}");
            }
        }
    }

    #[test]
    fn no_form_of_the_handshake_counts() {
        let retried = ">22:512 <22:88 >20:1 >22:512 <22:187 <411 >36";
        let without_cipher_change = ">22:512 <22:187 <411 >52";
        let with_certificate = ">22:512 <22:187 <411 >20:1 >900 >264 >52 <265";
        let with_certificate_in_one = ">22:512 <22:187 <411 >20:1 >1216 <265";
        for handshake in [retried, without_cipher_change, with_certificate, with_certificate_in_one] {
            assert_eq!(count(false, handshake, "", ">85 <900", 10), 10, "{handshake}");
        }
    }

    #[test]
    fn an_upload_takes_a_few_turns_however_long_it_is() {
        assert_eq!(count(false, TLS13, ">200", ">1007", 5000), 1);
        assert_eq!(count(true, TLS13, ">64 <40 >79", ">16384 >9 <26", 5000), 1);
        assert_eq!(count(true, TLS13, ">82 <40 >82", ">1009 <13", 5000), 4);
        assert_eq!(count(true, TLS13, ">64 <40 >79", ">16384 >9 <9000", 5000), 1, "beside a download");
    }

    #[test]
    fn requests_after_an_upload_count_again() {
        assert_eq!(count(false, TLS13, ">200 >16384 >16384 <150", ">200 <150", 9), 10);
        assert_eq!(count(true, TLS13, ">64 >79 >16384 >9 <68", ">30", 9), 10);
    }

    #[test]
    fn a_websocket_is_left_alone_but_short_bodies_do_not_pass_for_one() {
        assert_eq!(count(false, TLS13, ">200 <180", ">106 <102", 100), 2);
        assert_eq!(count(false, TLS13, ">400 <180", ">85 <9000", 99), 100, "short requests after a long one");
        assert_eq!(count(false, TLS13, ">280 <200 >12 <8 >12 <8 >12 <8", ">900 <900", 100), 1);
        assert_eq!(count(false, TLS13, "", ">200 <25 >10 >10 >10 <150", 20), 20);
    }

    #[test]
    fn a_goaway_is_known_by_the_alert_after_it() {
        let mut counter = RequestCounter::new(true);
        let bytes = [52, 64, 46, 26].map(|length| record(APPLICATION_DATA, length + TLS13_OVERHEAD)).concat();
        let mut rest = &bytes[..];
        assert_eq!(counter.find_request(&mut rest), Some(Found::RequestOrGoaway));
        let then = |length| counter.is_alert_next(&[rest, &record(APPLICATION_DATA, length + TLS13_OVERHEAD)].concat());
        assert_eq!([counter.is_alert_next(rest), then(2), then(26)], [None, Some(true), Some(false)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn requests_are_found_in_the_same_places_however_the_bytes_are_split(
            records in prop::collection::vec((prop_oneof![Just(23u8), 20..24u8], 0..120usize), 0..60),
            chunk in 1..50usize,
        ) {
            let bytes: Vec<_> = records.into_iter().flat_map(|(kind, sealed)| record(kind, sealed)).collect();
            let places = |chunk: usize| {
                let (mut counter, mut places, mut end) = (RequestCounter::new(true), Vec::new(), 0);
                for mut part in bytes.chunks(chunk) {
                    end += part.len();
                    while counter.find_request(&mut part).is_some() {
                        places.push(end - part.len());
                    }
                }
                places
            };
            prop_assert_eq!(places(chunk), places(usize::MAX));
        }
    }
}
