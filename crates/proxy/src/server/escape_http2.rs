//! Escaping the `:path` of HTTP/2 requests, which h2 refuses for the same characters as hyper does in HTTP/1.1.
//!
//! Only a path that the client keeps out of HPACK's dynamic table is changed, as curl and browsers do with all of them.
//! A longer entry in that table would put its two copies out of step.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use httlib_huffman::DecoderSpeed;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::escape::escape_url;
use crate::base::stream::Stream;

pub struct EscapedPaths {
    stream: Stream,
    /// How many bytes are still to come of what has been checked.
    checked: usize,
    /// The start of a frame that cannot be checked yet.
    partial: Vec<u8>,
}

struct Frame {
    length: usize,
    escaped: Option<Vec<u8>>,
}

impl EscapedPaths {
    pub fn new(stream: Stream) -> Self {
        Self { stream, checked: PREFACE, partial: Vec::new() }
    }

    /// How many of these bytes can pass as they are.
    fn pass(&mut self, read: &[u8]) -> usize {
        let mut passed = 0;
        while self.partial.is_empty() && passed < read.len() {
            if self.checked == 0 {
                let Some(Frame { length, escaped: None }) = check_frame(&read[passed..]) else { break };
                self.checked = length;
            }
            let count = self.checked.min(read.len() - passed);
            self.checked -= count;
            passed += count;
        }
        passed
    }

    /// Takes the rest, and puts it back once its first frame has been checked.
    fn collect(&mut self, rest: &[u8]) {
        self.partial.extend(rest);
        let Some(frame) = check_frame(&self.partial) else { return };
        let mut bytes = std::mem::take(&mut self.partial);
        self.checked = frame.length;
        if let Some(escaped) = frame.escaped {
            self.checked = escaped.len();
            bytes.splice(..frame.length, escaped);
        }
        self.stream.put_back(&bytes);
    }
}

/// `None` until enough of the first frame is there.
fn check_frame(bytes: &[u8]) -> Option<Frame> {
    let &[high, middle, low, kind, flags, ..] = bytes.first_chunk::<FRAME_HEAD>()?;
    let length = FRAME_HEAD + u32::from_be_bytes([0, high, middle, low]) as usize;
    if kind != HEADERS || length > MAX_FRAME {
        return Some(Frame { length, escaped: None });
    }
    Some(Frame { length, escaped: escape_headers(bytes.get(..length)?, flags) })
}

/// A whole HEADERS frame with its path escaped, if it needs that.
pub fn escape_headers(frame: &[u8], flags: u8) -> Option<Vec<u8>> {
    let block = FRAME_HEAD + usize::from(flags & PADDED != 0) + 5 * usize::from(flags & PRIORITY != 0);
    let (start, text) = find_path(frame, block)?;
    let escaped = if frame[start] & HUFFMAN == 0 {
        escape_url(&frame[text.clone()])?
    } else {
        let mut path = Vec::with_capacity(text.len() * 2);
        httlib_huffman::decode(&frame[text.clone()], &mut path, DecoderSpeed::FiveBits).ok()?;
        escape_url(&path)?
    };
    let mut rewritten = [&frame[..start], &string_length(escaped.len()), &escaped, &frame[text.end..]].concat();
    let payload = (rewritten.len() - FRAME_HEAD) as u32;
    rewritten[..3].copy_from_slice(&payload.to_be_bytes()[1..]);
    (rewritten.len() <= MAX_FRAME).then_some(rewritten)
}

/// Where the path's string starts, and where its text is. RFC 7541, section 6, has the forms of a field.
fn find_path(frame: &[u8], mut at: usize) -> Option<(usize, Range<usize>)> {
    for _ in 0..MAX_LEADING_FIELDS {
        let form = frame.get(at)?.leading_zeros();
        let (prefix_bits, has_value) = match form {
            0 => (7, false),
            1 => (6, true),
            2 => (5, false),
            _ => (4, true),
        };
        let name = read_integer(frame, &mut at, prefix_bits)?;
        if !has_value {
            continue;
        }
        if name == 0 {
            read_string(frame, &mut at)?;
        }
        let (start, text) = (at, read_string(frame, &mut at)?);
        if PATH_NAMES.contains(&name) {
            return (prefix_bits == 4).then_some((start, text));
        }
    }
    None
}

fn read_string(frame: &[u8], at: &mut usize) -> Option<Range<usize>> {
    let length = read_integer(frame, at, 7)?;
    let text = *at..*at + length;
    *at = text.end;
    (text.end <= frame.len()).then_some(text)
}

/// RFC 7541, section 5.1.
fn read_integer(frame: &[u8], at: &mut usize, prefix_bits: u32) -> Option<usize> {
    let mut next = || {
        *at += 1;
        frame.get(*at - 1).copied().map(usize::from)
    };
    let full = (1 << prefix_bits) - 1;
    let mut value = next()? & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7, 14] {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn string_length(length: usize) -> Vec<u8> {
    let Some(mut rest) = length.checked_sub(0x7f) else { return vec![length as u8] };
    let mut bytes = vec![0x7f];
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

impl AsyncRead for EscapedPaths {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        loop {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
            let read = &buffer.filled()[before..];
            let passed = self.pass(read);
            if passed == read.len() {
                return Poll::Ready(Ok(()));
            }
            self.collect(&read[passed..]);
            buffer.set_filled(before + passed);
            if passed > 0 {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl AsyncWrite for EscapedPaths {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

const PREFACE: usize = 24;
const FRAME_HEAD: usize = 9;
/// The largest that a client may send, since we announce no other size.
const MAX_FRAME: usize = FRAME_HEAD + (16 << 10);
const HEADERS: u8 = 1;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
const HUFFMAN: u8 = 0x80;
/// The entries of the static table whose name is `:path`.
const PATH_NAMES: [usize; 2] = [4, 5];
/// Two changes of the table's size and five pseudo-fields may come before the ordinary fields.
const MAX_LEADING_FIELDS: usize = 7;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 0x04, 0, 0, 0, 1], payload].concat()
    }

    /// A GET with an authority, this path, and one more field.
    fn block(form: u8, length: &[u8], path: &[u8]) -> Vec<u8> {
        [b"\x82\x41\x01a", &[form][..], length, path, b"\x87"].concat()
    }

    #[tokio::test]
    async fn paths_are_escaped_and_data_is_not_however_the_bytes_are_split() {
        let mut coded = Vec::new();
        httlib_huffman::encode(b"/?q=\"\xe9\"", &mut coded).unwrap();
        let odd = block(0x04, &[HUFFMAN | coded.len() as u8], &coded);
        let rest = [frame(0, &frame(HEADERS, &odd)), frame(HEADERS, &block(0x44, &[2], b"/<"))].concat();
        let long = frame(HEADERS, &block(0x14, &[100], &[b'<'; 100]));
        let sent = [&[0; PREFACE][..], &frame(HEADERS, &odd), &rest, &long].concat();
        let short = frame(HEADERS, &block(0x04, &[13], b"/?q=%22%E9%22"));
        let long = frame(HEADERS, &block(0x14, &[0x7f, 0xad, 0x01], "%3C".repeat(100).as_bytes()));
        let expected = [&[0; PREFACE][..], &short, &rest, &long].concat();
        for piece in 1..=sent.len() {
            let ((near, mut far), sent, mut read) = (duplex(piece), sent.clone(), Vec::new());
            tokio::spawn(async move { far.write_all(&sent).await });
            EscapedPaths::new(Stream::new(near)).read_to_end(&mut read).await.unwrap();
            assert_eq!(read, expected, "in pieces of {piece}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_path_gives_a_frame_that_needs_no_more_escaping(path in prop::collection::vec(any::<u8>(), 0..12), flag in 0..2u8) {
            let sent = frame(HEADERS, &block(0x04, &[(flag * HUFFMAN) | path.len() as u8], &path));
            if let Some(escaped) = check_frame(&sent).unwrap().escaped {
                let again = check_frame(&escaped).unwrap();
                prop_assert!(again.length == escaped.len() && again.escaped.is_none());
            }
        }
    }
}
