//! curl and urllib send a URL as it was typed, and sites accept characters that hyper's parser does not.

use crate::base::stream::Stream;

/// Holds a request line back until its target has arrived whole.
#[derive(Default)]
pub struct RequestLine {
    is_expected: bool,
    held: Vec<u8>,
}

impl RequestLine {
    pub fn expect(&mut self) {
        self.is_expected = true;
    }

    /// Whether it has taken the bytes of this read. It puts them back into `stream` once they are escaped.
    pub fn take(&mut self, read: &[u8], stream: &mut Stream) -> bool {
        if !self.is_expected || self.held.is_empty() && read.trim_ascii_start().is_empty() {
            return false;
        }
        let line = if self.held.is_empty() { read.trim_ascii_start() } else { read };
        let has_ended = line.iter().any(|&byte| byte < b' ');
        if has_ended && self.held.is_empty() {
            self.is_expected = false;
            return escape_target(read).map(|escaped| stream.put_back(&escaped)).is_some();
        }
        self.held.extend(read);
        if has_ended || self.held.len() > MAX_LINE {
            let held = std::mem::take(self).held;
            stream.put_back(&escape_target(&held).unwrap_or(held));
        }
        true
    }
}

/// Escapes the target of the request line that `bytes` begin with. `None` if it needs none.
pub fn escape_target(bytes: &[u8]) -> Option<Vec<u8>> {
    let line = bytes.trim_ascii_start();
    let method = line.iter().take_while(|byte| byte.is_ascii_uppercase() || **byte == b'-').count();
    let rest = line[method..].strip_prefix(b" ")?;
    let start = &bytes[..bytes.len() - rest.len()];
    let (target, rest) = rest.split_at(rest.iter().position(|&byte| byte <= b' ').unwrap_or(rest.len()));
    Some([start, &escape_url(target)?, rest].concat())
}

/// Percent-encodes the characters that hyper refuses. `None` if there are none.
pub fn escape_url(url: &[u8]) -> Option<Vec<u8>> {
    // Without branches, so that it is vectorised: every URL passes here.
    if !url.iter().fold(false, |found, byte| found | matches!(byte, b'<' | b'>' | b'`' | b'"' | 0x7f..)) {
        return None;
    }
    let query = url.iter().position(|&byte| byte == b'?').unwrap_or(url.len());
    // Parts of a text in another encoding can look like UTF-8, so all of it is encoded or none.
    let is_utf8 = str::from_utf8(url).is_ok();
    let is_refused = |(at, &byte): (usize, &u8)| match byte {
        b'<' | b'>' | 0x7f => true,
        b'`' => at < query,
        b'"' => at > query,
        0x80.. => !is_utf8,
        _ => false,
    };
    if !url.iter().enumerate().any(is_refused) {
        return None;
    }
    let mut escaped = Vec::new();
    for (at, byte) in url.iter().enumerate() {
        match is_refused((at, byte)) {
            true => escaped.extend(format!("%{byte:02X}").bytes()),
            false => escaped.push(*byte),
        }
    }
    Some(escaped)
}

/// No URL is longer, so hyper can be left to refuse it.
const MAX_LINE: usize = 64 << 10;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_text_that_is_not_utf8_is_escaped() {
        assert_eq!(escape_url("/café?q=鞋".as_bytes()), None);
        assert_eq!(escape_url(b"/caf\xe9?q=\xd0\xac\xd7\xd3").unwrap(), b"/caf%E9?q=%D0%AC%D7%D3");
    }

    #[test]
    fn a_line_is_escaped_wherever_it_is_split() {
        let sent = b"\r\nGET /\xc3\xa9?<\xe9 HTTP/1.1\r\nA: <\r\n";
        for cut in 1..sent.len() {
            let (mut line, mut passed) = (RequestLine::default(), Vec::<u8>::new());
            line.expect();
            for read in [&sent[..cut], &sent[cut..]] {
                let mut stream = Stream::new(tokio::io::empty());
                passed.extend(if line.take(read, &mut stream) { stream.unread() } else { read });
            }
            assert_eq!(passed, b"\r\nGET /%C3%A9?%3C%E9 HTTP/1.1\r\nA: <\r\n", "cut at {cut}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_target_is_escaped_exactly_when_it_would_be_refused(target in "/[!\"$-~]{0,12}", rest in "(?s).{0,20}") {
            let escaped = escape_target(format!("GET {target} {rest}").as_bytes());
            prop_assert_eq!(escaped.is_none(), target.parse::<http::Uri>().is_ok());
            if let Some(line) = escaped.map(|line| String::from_utf8(line).unwrap()) {
                let (target, after) = line["GET ".len()..].split_once(' ').unwrap();
                prop_assert!(target.parse::<http::Uri>().is_ok() && after == rest);
            }
        }
    }
}
