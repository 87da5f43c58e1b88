//! Undoes a content coding, a few KiB at a time, so that the reader can stop when it has seen enough.

use std::borrow::Cow;

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::{Decompress, FlushDecompress, Status};
use http::HeaderValue;
use zstd::stream::raw::{DParameter, Operation};

/// Up to `cap` bytes of a whole body. One that turns out not to be in its stated coding is taken as it is.
pub fn decode<'a>(content_encoding: Option<&HeaderValue>, wire: &'a [u8], cap: usize) -> Cow<'a, [u8]> {
    let coding = content_encoding.map_or(Coding::Identity, |name| Coding::named(name.as_bytes()));
    if coding != Coding::Identity {
        let (mut decoder, mut input, mut text) = (Decoder::new(coding), wire, Vec::new());
        let mut buffer = [0; STEP_BYTES];
        while text.len() < cap
            && let Some(piece) = decoder.next(&mut input, &mut buffer)
        {
            text.extend_from_slice(piece);
        }
        if !text.is_empty() || !decoder.is_broken() {
            text.truncate(cap);
            return Cow::Owned(text);
        }
    }
    Cow::Borrowed(wire.get(..cap).unwrap_or(wire))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Coding {
    #[default]
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
    /// An unknown coding, or several on top of each other.
    Opaque,
}

impl Coding {
    pub fn named(name: &[u8]) -> Self {
        let known = [
            ("gzip", Self::Gzip),
            ("br", Self::Brotli),
            ("zstd", Self::Zstd),
            ("deflate", Self::Deflate),
            ("x-gzip", Self::Gzip),
            ("identity", Self::Identity),
            // Mistakes that clients forgive.
            ("", Self::Identity),
            ("none", Self::Identity),
            ("utf-8", Self::Identity),
        ];
        let found = known.into_iter().find(|(known, _)| name.trim_ascii().eq_ignore_ascii_case(known.as_bytes()));
        found.map_or(Self::Opaque, |(_, coding)| coding)
    }

    pub fn then(self, next: Self) -> Self {
        match (self, next) {
            (Self::Identity, only) | (only, Self::Identity) => only,
            _ => Self::Opaque,
        }
    }
}

pub(crate) struct Decoder {
    coding: Coding,
    state: State,
}

enum State {
    /// Before a stream or after one. Gzip and zstd allow several in a row.
    Between,
    Flate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(zstd::stream::raw::Decoder<'static>),
    Broken,
}

struct Step {
    read: usize,
    written: usize,
    ended: bool,
}

impl Decoder {
    pub fn new(coding: Coding) -> Self {
        Self { coding, state: State::Between }
    }

    /// Decodes the next piece from the front of `input`. None when it needs more input, or is broken.
    pub fn next<'b>(&mut self, input: &mut &[u8], buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        loop {
            if matches!(self.state, State::Between) {
                self.state = self.open(*input.first()?).unwrap_or(State::Broken);
            }
            let Some(step) = self.step(input, buffer) else {
                self.state = State::Broken;
                return None;
            };
            *input = input.get(step.read..)?;
            if step.ended {
                self.state = State::Between;
            }
            if step.written > 0 {
                return buffer.get(..step.written);
            }
            if step.read == 0 {
                return None;
            }
        }
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.state, State::Broken)
    }

    /// Whether everything that was fed has come out again, with no stream left open.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.state, State::Between)
    }

    fn open(&self, first_byte: u8) -> Option<State> {
        Some(match self.coding {
            Coding::Gzip => State::Flate(Decompress::new_gzip(15)),
            // Some servers leave out the zlib header that "deflate" calls for.
            Coding::Deflate => State::Flate(Decompress::new(first_byte & 0x8f == 0x08)),
            // Strict refuses the large-window extension, which leaves 16 MiB at most.
            Coding::Brotli => {
                let heap = StandardAlloc::default;
                State::Brotli(Box::new(BrotliState::new_strict(heap(), heap(), heap())))
            }
            Coding::Zstd => {
                let mut decoder = zstd::stream::raw::Decoder::new().ok()?;
                decoder.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG)).ok()?;
                State::Zstd(decoder)
            }
            Coding::Identity | Coding::Opaque => return None,
        })
    }

    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Option<Step> {
        match &mut self.state {
            State::Flate(flate) => {
                let before = (flate.total_in(), flate.total_out());
                let ended = flate.decompress(input, output, FlushDecompress::None).ok()? == Status::StreamEnd;
                let (read, written) = (flate.total_in() - before.0, flate.total_out() - before.1);
                Some(Step { read: read as usize, written: written as usize, ended })
            }
            State::Brotli(state) => {
                let input = input.get(..BROTLI_SIP_BYTES).unwrap_or(input);
                let (mut unread, mut room, mut read, mut written) = (input.len(), output.len(), 0, 0);
                let result = BrotliDecompressStream(
                    &mut unread,
                    &mut read,
                    input,
                    &mut room,
                    &mut written,
                    output,
                    &mut 0,
                    state,
                );
                let ended = matches!(result, BrotliResult::ResultSuccess);
                (!matches!(result, BrotliResult::ResultFailure)).then_some(Step { read, written, ended })
            }
            State::Zstd(zstd) => {
                let status = zstd.run_on_buffers(input, output).ok()?;
                Some(Step { read: status.bytes_read, written: status.bytes_written, ended: status.remaining == 0 })
            }
            State::Between | State::Broken => None,
        }
    }
}

pub(crate) const STEP_BYTES: usize = 4096;

/// Brotli decodes all the input that it is given into its window, however little output is asked for.
const BROTLI_SIP_BYTES: usize = 256;

/// 8 MiB, the most that HTTP's zstd coding allows.
const ZSTD_WINDOW_LOG: u32 = 23;
