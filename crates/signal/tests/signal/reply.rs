//! Builds replies and feeds them to an inspection as the proxy does.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::time::Duration;

use curtsy_signal::{Checks, Experiment, Head, Inspection, Memory, Role, Sender, Step, Verdict};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use pace::{Moment, Outcome};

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
    pub sender: Sender,
    pub role: Role,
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
            sender: Sender::default(),
            role: Role::Request,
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
            sender: self.sender,
            role: self.role,
        }
    }

    /// On an origin that has no rules and no past.
    pub fn verdict(&self) -> Verdict {
        Origin::default().judge(self)
    }
}

pub struct Origin {
    pub checks: Checks,
    /// A control is kept as its path.
    pub memory: Memory<String>,
    pub now: Moment,
    /// Who `fetch` sends as.
    pub sender: Sender,
    pub uses_controls: bool,
    /// The requests that `fetch` has added to the client's own.
    pub added: usize,
    /// Of the last reply.
    pub held_bytes: usize,
}

impl Default for Origin {
    fn default() -> Self {
        let (checks, memory, sender) = Default::default();
        Self { checks, memory, now: now(), sender, uses_controls: true, added: 0, held_bytes: 0 }
    }
}

impl Origin {
    pub fn judge(&mut self, reply: &Reply) -> Verdict {
        let head = reply.head(self.now);
        let mut inspection = Inspection::start(&head, &self.checks, &mut self.memory);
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
        let verdict = inspection.end(&head, complete).judge(&head, &mut self.memory);
        if let Some(sample) = verdict.sample {
            self.memory.saw_size(sample, reply.body.len() as u64);
        }
        if let Some(slot) = verdict.control.filter(|_| self.uses_controls) {
            self.memory.keep_control(slot, reply.body.len() as u64, reply.path.clone());
        }
        verdict
    }

    /// Runs one client's request with the experiment that it leads to, and returns the verdict on its last reply.
    ///
    /// Each request takes 50 ms, and pushback a second more.
    pub fn fetch(&mut self, path: impl ToString, site: &mut impl FnMut(&str, Moment) -> Reply) -> Verdict {
        let path = path.to_string();
        let mut verdict = self.send(&path, Role::Request, site);
        let Some(doubt) = verdict.doubt else { return verdict };
        let mut experiment = Experiment::new(doubt, self.uses_controls, self.now);
        loop {
            let may_repeat = verdict.doubt.is_some_and(|latest| latest.kind == doubt.kind);
            match self.memory.next_step(&mut experiment, may_repeat, self.now) {
                Step::Control(control) => drop(self.send(&control, Role::Control(Some(doubt.kind)), site)),
                Step::Repeat(pause) => {
                    self.now = self.now + pause;
                    verdict = self.send(&path, Role::Repeat(doubt.kind), site);
                }
                Step::Wait(_) => panic!("a lone client has no other test to wait for"),
                Step::Deliver => return verdict,
            }
            self.added += 1;
        }
    }

    fn send(&mut self, path: &str, role: Role, site: &mut impl FnMut(&str, Moment) -> Reply) -> Verdict {
        let verdict = self.judge(&Reply { role, sender: self.sender, ..site(path, self.now).at(path) });
        self.wait(if matches!(verdict.report.outcome, Outcome::Pushback(_)) { 1.05 } else { 0.05 });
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
