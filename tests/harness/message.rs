//! A request or a reply, as it arrived.

use std::net::SocketAddr;
use std::time::Instant;

use super::assert_has;

#[derive(Clone, Debug)]
pub struct Message {
    /// The request line or the status line.
    pub line: String,
    /// In their order and their case.
    pub fields: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub trailers: Vec<(String, String)>,
    /// Whether the body ended as its framing promised.
    pub is_whole: bool,
    /// When the head arrived.
    pub at: Instant,
    /// The other end of the connection, which tells connections apart.
    pub peer: SocketAddr,
}

impl Message {
    pub fn new(line: String, fields: Vec<(String, String)>, peer: SocketAddr) -> Self {
        Self { line, fields, body: Vec::new(), trailers: Vec::new(), is_whole: true, at: Instant::now(), peer }
    }

    pub fn method(&self) -> &str {
        self.word(0)
    }

    pub fn target(&self) -> &str {
        self.word(1)
    }

    pub fn status(&self) -> u16 {
        self.word(1).parse().unwrap()
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }

    pub fn names(&self) -> Vec<&str> {
        self.fields.iter().map(|(name, _)| &**name).collect()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {} {}", self.line, self.text()))
    }

    pub fn exit(&self) -> &str {
        self.field("curtsy-exit").unwrap()
    }

    pub fn attempts(&self) -> u32 {
        self.field("curtsy-attempts").unwrap().parse().unwrap()
    }

    /// In seconds.
    pub fn retry_after(&self) -> i64 {
        self.field("retry-after").unwrap().parse().unwrap()
    }

    /// Fails unless the reply has this status and this `Curtsy-Outcome`.
    #[track_caller]
    pub fn is(self, status: u16, outcome: &str) -> Self {
        let start: String = self.text().chars().take(400).collect();
        assert_eq!((self.status(), self.field("curtsy-outcome")), (status, Some(outcome)), "{start}");
        self
    }

    #[track_caller]
    #[expect(clippy::wrong_self_convention, reason = "an assertion in a chain, like `is`")]
    pub fn is_ok(self) -> Self {
        assert!(self.is_whole, "the body was cut short");
        self.is(200, "ok")
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert_has(&self.text(), part);
        self
    }

    fn word(&self, n: usize) -> &str {
        self.line.split(' ').nth(n).unwrap_or_default()
    }
}
