//! Rewriting the head of an HTTP/1 reply that curl or a browser would take, and that hyper's parser would not.

use std::ops::Range;

/// What the first bytes of a reply turn out to be.
#[derive(Debug, PartialEq, Eq)]
pub enum Scan {
    Incomplete,
    NotHttp,
    Head(Head),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Head {
    /// With the empty line.
    pub length: usize,
    /// Another head follows it.
    pub is_interim: bool,
    /// `None` if hyper reads it correctly as it is.
    pub repaired: Option<Vec<u8>>,
}

struct StatusLine<'a> {
    is_http10: bool,
    code: &'a [u8],
    reason: &'a [u8],
}

type Field = (Vec<u8>, Vec<u8>);

pub fn scan(bytes: &[u8]) -> Scan {
    let start = bytes.iter().position(|byte| !byte.is_ascii_whitespace()).unwrap_or(bytes.len());
    if !bytes[start..].iter().zip(b"HTTP/").all(|(byte, wanted)| byte.eq_ignore_ascii_case(wanted)) {
        return Scan::NotHttp;
    }
    let mut lines = lines(bytes, start);
    let Some(first) = lines.next() else { return Scan::Incomplete };
    let Some(status) = StatusLine::parse(&bytes[first.clone()]) else { return Scan::NotHttp };
    let mut is_regular = start == 0 && is_regular_status(without_cr(&bytes[first.clone()]));
    let (mut framing_fields, mut line_end_bytes) = (0, 0);
    for range in lines {
        let line = without_cr(&bytes[range.clone()]);
        line_end_bytes += range.len() + 1 - line.len();
        if line.iter().all(|&byte| byte == b'\r') {
            is_regular &= line.is_empty() && framing_fields <= 1;
            is_regular &= count_controls(&bytes[first.end + 1..=range.end]) == line_end_bytes;
            let repaired = (!is_regular).then(|| repair(&status, &bytes[first.end + 1..range.start]));
            let is_interim = status.code.starts_with(b"1") && status.code != b"101";
            return Scan::Head(Head { length: range.end + 1, is_interim, repaired });
        }
        if let Some(length) = value_of(line, CONTENT_LENGTH) {
            framing_fields += 1;
            is_regular &= (1..=MAX_DIGITS).contains(&length.len()) && length.iter().all(u8::is_ascii_digit);
        } else if let Some(coding) = value_of(line, TRANSFER_ENCODING) {
            framing_fields += 1;
            is_regular &= coding == CHUNKED && !status.is_http10;
        }
    }
    Scan::Incomplete
}

/// The head of a site that hung up in place of the empty line. `None` if the reply may have been cut short instead.
pub fn complete_at_close(bytes: &[u8]) -> Option<Vec<u8>> {
    let announces_body = |line: &[u8]| {
        value_of(line, TRANSFER_ENCODING).is_some() || value_of(line, CONTENT_LENGTH).is_some_and(|value| value != b"0")
    };
    let is_whole = bytes.ends_with(b"\n") && !bytes.split(|&byte| byte == b'\n').any(announces_body);
    is_whole.then(|| [bytes, b"\r\n"].concat())
}

impl<'a> StatusLine<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let (version, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
        let rest = rest.trim_ascii_start();
        let (code, reason) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let is_http10 = version.ends_with(b"/1.0");
        (code.len() == 3).then_some(Self { is_http10, code, reason: reason.trim_ascii() })
    }
}

fn is_regular_status(line: &[u8]) -> bool {
    let is_in_form = matches!(line.strip_prefix(b"HTTP/1."), Some([b'0' | b'1', b' ', b'1'..=b'9', _, _, b' ', ..]));
    is_in_form && count_controls(line) == 0
}

fn repair(status: &StatusLine<'_>, lines: &[u8]) -> Vec<u8> {
    let mut fields = unfolded_fields(lines);
    let mut is_http10 = status.is_http10;
    if !status.code.starts_with(b"1") {
        let has_changed = repair_framing(&mut fields);
        let is_coded = fields.iter().any(|(name, _)| name.eq_ignore_ascii_case(TRANSFER_ENCODING));
        // If the body's end was misjudged, what is left of it must not be taken for the next request's reply.
        if has_changed || is_http10 && is_coded {
            fields.push((b"Connection".into(), b"close".into()));
            is_http10 = false;
        }
    }
    let version: &[u8] = if is_http10 { b"HTTP/1.0 " } else { b"HTTP/1.1 " };
    let mut head = [version, status.code, b" ", &without_controls(status.reason), b"\r\n"].concat();
    for (name, value) in fields {
        head.extend([&name[..], b": ", &value, b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    head
}

/// Leaves out lines that are not fields.
fn unfolded_fields(lines: &[u8]) -> Vec<Field> {
    let mut unfolded: Vec<Vec<u8>> = Vec::new();
    for line in lines.split(|&byte| byte == b'\n') {
        match (line.first(), unfolded.last_mut()) {
            (Some(b' ' | b'\t'), Some(last)) => last.extend([b" ", line.trim_ascii()].concat()),
            _ => unfolded.push(line.trim_ascii().to_vec()),
        }
    }
    let field = |line: &Vec<u8>| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        let name = name.trim_ascii();
        http::HeaderName::from_bytes(name).ok()?;
        Some((name.to_vec(), without_controls(value[1..].trim_ascii())))
    };
    unfolded.iter().filter_map(field).collect()
}

/// Leaves at most one field that says where the body ends. Returns whether that changed any.
fn repair_framing(fields: &mut Vec<Field>) -> bool {
    let is_coding = |(name, _): &&Field| name.eq_ignore_ascii_case(TRANSFER_ENCODING);
    let is_length = |(name, _): &&Field| name.eq_ignore_ascii_case(CONTENT_LENGTH);
    let is_framing = |field: &Field| is_coding(&field) || is_length(&field);
    let Some(position) = fields.iter().position(is_framing) else { return false };

    let listed = fields.iter().filter(is_coding).flat_map(|(_, value)| value.split(|&byte| byte == b','));
    let listed: Vec<_> = listed.map(|coding| first_word(coding).to_ascii_lowercase()).collect();
    let mut codings: Vec<_> = listed.iter().map(Vec::as_slice).filter(|coding| COMPRESSIONS.contains(coding)).collect();
    if listed.iter().any(|coding| coding == CHUNKED) {
        codings.push(CHUNKED);
    }
    let framing = match fields.iter().find(is_coding) {
        Some((name, _)) if !codings.is_empty() => Some((name.clone(), codings.join(&b", "[..]))),
        // As in curl, the last length counts. Without a usable one, the body ends with the connection.
        _ => fields.iter().rfind(is_length).and_then(|(name, value)| Some((name.clone(), length_in(value)?))),
    };
    if fields.iter().filter(|field| is_framing(field)).eq(&framing) {
        return false;
    }
    fields.retain(|field| !is_framing(field));
    fields.splice(position..position, framing);
    true
}

fn length_in(value: &[u8]) -> Option<Vec<u8>> {
    let digits = first_word(value.strip_prefix(b"+").unwrap_or(value));
    let length: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
    Some(length.to_string().into_bytes()).filter(|digits| digits.len() <= MAX_DIGITS)
}

fn first_word(text: &[u8]) -> &[u8] {
    let mut words = text.trim_ascii().split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'-');
    words.next().unwrap_or_default()
}

/// RFC 9110 has CR and NUL replaced by a space. The others are percent-encoded, which keeps the meaning of a URL.
fn without_controls(text: &[u8]) -> Vec<u8> {
    let mut clean = Vec::with_capacity(text.len());
    for &byte in text {
        match byte {
            b'\r' | 0 => clean.push(b' '),
            _ if is_control(byte) => clean.extend(format!("%{byte:02X}").bytes()),
            _ => clean.push(byte),
        }
    }
    clean
}

/// The whole lines from `start` on, without their line feeds.
fn lines(bytes: &[u8], start: usize) -> impl Iterator<Item = Range<usize>> {
    let mut next = start;
    memchr::memchr_iter(b'\n', &bytes[start..]).map(move |offset| {
        let line = next..start + offset;
        next = line.end + 1;
        line
    })
}

fn without_cr(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

fn value_of<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (_, rest) = line.split_at_checked(name.len()).filter(|(start, _)| start.eq_ignore_ascii_case(name))?;
    Some(rest.trim_ascii_start().strip_prefix(b":")?.trim_ascii())
}

/// Sums in bytes, so that it is vectorised: every reply's head passes here.
fn count_controls(text: &[u8]) -> usize {
    let count = |part: &[u8]| part.iter().map(|&byte| u8::from(is_control(byte))).sum::<u8>();
    text.chunks(128).map(count).map(usize::from).sum()
}

fn is_control(byte: u8) -> bool {
    byte.is_ascii_control() & (byte != b'\t')
}

const CONTENT_LENGTH: &[u8] = b"content-length";
const TRANSFER_ENCODING: &[u8] = b"transfer-encoding";
const CHUNKED: &[u8] = b"chunked";
/// Any other word, such as `identity`, `none` or `8bit`, says nothing about the body.
const COMPRESSIONS: [&[u8]; 7] = [b"gzip", b"x-gzip", b"deflate", b"compress", b"x-compress", b"br", b"zstd"];
/// A longer number is a negative one that overflowed.
const MAX_DIGITS: usize = 18;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `|` stands for CRLF.
    fn repaired(head: &str) -> Option<String> {
        let bytes = format!("{head}||body").replace('|', "\r\n");
        let Scan::Head(found) = scan(bytes.as_bytes()) else { panic!("{head:?} is no head") };
        assert_eq!(&bytes[found.length..], "body");
        Some(String::from_utf8(found.repaired?).unwrap().replace("\r\n", "|").trim_end_matches('|').to_owned())
    }

    #[test]
    fn an_ordinary_head_is_not_rewritten() {
        for head in ["HTTP/1.1 200 OK|Content-Length: 4|A:\tb", "HTTP/1.1 404 |transfer-encoding: chunked"] {
            assert_eq!(repaired(head), None);
        }
    }

    #[test]
    fn a_status_line_needs_only_a_version_and_a_code() {
        for line in ["HTTP/1.1  429  No", "http/1.1 429\tNo", "HTTP/2 429No", "|HTTP/1.1 429 No\r"] {
            assert_eq!(repaired(line).unwrap(), "HTTP/1.1 429 No", "{line:?}");
        }
        for other in ["220 mail", "HTTP/1.1 OK\r\n", "HTTP/1.1 2000\r\n", "<html>"] {
            assert_eq!(scan(other.as_bytes()), Scan::NotHttp, "{other:?}");
        }
    }

    #[test]
    fn a_control_character_neither_costs_a_field_nor_adds_one() {
        let head = "HTTP/1.0 302 Found|Location: /a\x0bb|A: b\rSet-Cookie: c\r|no colon| d|E: f| g";
        assert_eq!(repaired(head).unwrap(), "HTTP/1.0 302 Found|Location: /a%0Bb|A: b Set-Cookie: c|E: f g");
    }

    #[test]
    fn repaired_framing_is_unambiguous_and_ends_the_connection() {
        for (sent, kept) in [
            ("Content-Length: +4 bytes", "Content-Length: 4|"),
            ("Content-Length: 9|A: b|Content-Length: 4", "Content-Length: 4|A: b|"),
            ("Content-Length: -1", ""),
            ("Content-Length: 0x4", ""),
            ("Content-Length: 18446744073709551615", ""),
            ("Transfer-Encoding: none|Content-Length: 4", "Content-Length: 4|"),
            ("Content-Length: 4|Transfer-Encoding: Chunked, identity", "Transfer-Encoding: chunked|"),
            ("Transfer-Encoding: chunked|Transfer-Encoding: gzip, chunked", "Transfer-Encoding: gzip, chunked|"),
        ] {
            let expected = format!("HTTP/1.1 200 OK|{kept}Connection: close");
            assert_eq!(repaired(&format!("HTTP/1.1 200 OK|{sent}")), Some(expected));
        }
        let old = repaired("HTTP/1.0 200 OK|Transfer-Encoding: chunked");
        assert_eq!(old.unwrap(), "HTTP/1.1 200 OK|Transfer-Encoding: chunked|Connection: close");
    }

    #[test]
    fn a_close_ends_only_a_head_that_announces_no_body() {
        assert!(complete_at_close(b"HTTP/1.1 302 Found\r\nLocation: /\r\nContent-Length: 0\r\n").is_some());
        for cut in ["HTTP/1.1 200 OK\r\nContent-Ty", "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n", ""] {
            assert_eq!(complete_at_close(cut.as_bytes()), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_repaired_head_is_one_head_that_a_second_repair_adds_nothing_to(
            text in "HTTP/1.[01] +[12]00(\r?\n|\r| |:|,|\0|5|x|chunked|\nContent-Length:|\nTransfer-Encoding:){0,24}\n\n",
        ) {
            if let Scan::Head(Head { repaired: Some(once), .. }) = scan(text.as_bytes()) {
                let Scan::Head(again) = scan(&once) else { panic!("{once:?}") };
                prop_assert_eq!(again.length, once.len());
                prop_assert!(again.repaired.is_none_or(|twice| twice.len() <= once.len()));
            }
        }
    }
}
