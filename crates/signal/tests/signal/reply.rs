//! Builds replies and feeds them to an inspection as the proxy does.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::time::Duration;

use curtsy_signal::{Checks, Head, Inspection, Memory, Verdict};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use pace::Moment;

#[derive(Clone, Debug)]
pub struct Reply {
    pub method: Method,
    pub host: &'static str,
    pub path: String,
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub chunk: usize,
    /// The body stalls after this many bytes.
    pub stalls_at: usize,
    pub may_look_again: bool,
}

impl Reply {
    pub fn new(status: u16) -> Self {
        Self {
            method: Method::GET,
            host: "shop.test",
            path: "/a".into(),
            status,
            headers: HeaderMap::new(),
            body: Vec::new(),
            chunk: 16_384,
            stalls_at: usize::MAX,
            may_look_again: true,
        }
    }

    pub fn page(html: impl AsRef<[u8]>) -> Self {
        Self::new(200).html(html)
    }

    pub fn html(self, html: impl AsRef<[u8]>) -> Self {
        self.body("text/html; charset=utf-8", html)
    }

    pub fn json(self, json: &str) -> Self {
        self.body("application/json", json)
    }

    pub fn body(mut self, content_type: &str, body: impl AsRef<[u8]>) -> Self {
        self.body = body.as_ref().to_vec();
        self.headers.insert("content-type", content_type.parse().unwrap());
        self.headers.insert("content-length", self.body.len().into());
        self
    }

    /// Takes `Name: value` lines.
    pub fn with(mut self, lines: &str) -> Self {
        for (name, value) in lines.lines().map(|line| line.split_once(':').unwrap()) {
            let value = HeaderValue::from_bytes(value.trim().as_bytes()).unwrap();
            self.headers.append(name.trim().parse::<HeaderName>().unwrap(), value);
        }
        self
    }

    pub fn at(self, path: impl ToString) -> Self {
        Self { path: path.to_string(), ..self }
    }

    pub fn chunked(mut self, chunk: usize) -> Self {
        self.headers.remove("content-length");
        Self { chunk, ..self }
    }

    pub fn encoded(mut self, coding: &str) -> Self {
        self.body = encode(coding, &self.body);
        self.headers.insert("content-length", self.body.len().into());
        self.with(&format!("content-encoding: {}", coding.trim_start_matches("raw-")))
    }

    pub fn head(&self, now: Moment) -> Head<'_> {
        let mut url = DefaultHasher::new();
        self.path.hash(&mut url);
        Head {
            method: &self.method,
            host: self.host,
            path_and_query: &self.path,
            url: url.finish(),
            status: StatusCode::from_u16(self.status).unwrap(),
            headers: &self.headers,
            now,
            may_look_again: self.may_look_again,
        }
    }

    /// On an origin that has no rules and no past.
    pub fn verdict(&self) -> Verdict {
        Origin::default().judge(self)
    }
}

pub struct Origin {
    pub checks: Checks,
    pub memory: Memory,
    pub now: Moment,
    /// Of the last reply.
    pub held_bytes: usize,
}

impl Default for Origin {
    fn default() -> Self {
        Self { checks: Checks::default(), memory: Memory::default(), now: now(), held_bytes: 0 }
    }
}

impl Origin {
    pub fn judge(&mut self, reply: &Reply) -> Verdict {
        let head = reply.head(self.now);
        let mut inspection = Inspection::start(&head, &self.checks, self.memory.usual());
        let mut chunks = reply.body[..reply.stalls_at.min(reply.body.len())].chunks(reply.chunk);
        let mut complete = false;
        self.held_bytes = 0;
        while inspection.wants_more() {
            let Some(chunk) = chunks.next() else {
                complete = reply.stalls_at == usize::MAX;
                break;
            };
            self.held_bytes += chunk.len();
            inspection.feed(chunk);
        }
        let verdict = inspection.finish(&head, complete, &mut self.memory);
        if let Some(sample) = verdict.sample {
            self.memory.saw_size(sample, reply.body.len() as u64);
        }
        verdict
    }

    pub fn wait(&mut self, seconds: f64) {
        self.now = self.now + Duration::from_secs_f64(seconds);
    }
}

/// Wednesday, 18 February 2026, 08:48:00 UTC.
pub fn now() -> Moment {
    Moment::from_unix(Duration::from_secs(1_771_404_480))
}

/// About 45 KiB, which compresses as a real listing does.
pub fn listing() -> String {
    let row =
        |i: u64| format!("<li><a href='/item/{:x}'>Lamp {i}</a>, {} left</li>\n", i * 48_271 % 1_000_003, i * 37 % 991);
    let rows: String = (0..840).map(row).collect();
    format!("<!doctype html><html><title>Lamps</title><ul class=listing data-lamps>\n{rows}</ul></html>")
}

pub const CODINGS: [&str; 6] = ["identity", "gzip", "deflate", "raw-deflate", "br", "zstd"];

pub fn encode(coding: &str, text: &[u8]) -> Vec<u8> {
    use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
    let (mut wire, level) = (Vec::new(), flate2::Compression::default());
    match coding {
        "identity" => wire.write_all(text),
        "gzip" => GzEncoder::new(&mut wire, level).write_all(text),
        "deflate" => ZlibEncoder::new(&mut wire, level).write_all(text),
        "raw-deflate" => DeflateEncoder::new(&mut wire, level).write_all(text),
        "br" => brotli::CompressorWriter::new(&mut wire, 4096, 3, 22).write_all(text),
        "zstd" => zstd::stream::copy_encode(text, &mut wire, 3),
        other => panic!("no encoder for {other}"),
    }
    .unwrap();
    wire
}
