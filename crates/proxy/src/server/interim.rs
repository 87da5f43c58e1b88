//! Interim responses, which restart the read timeout of a waiting HTTP/1.1 client.
//!
//! Many clients take only one (OkHttp, PHP's streams, LWP, Tornado) or a few (Go, Java), and some know no status but
//! 100 (Python's http.client, HttpURLConnection). So a client gets a single `100 Continue`, a byte at a time. undici,
//! which is also Node's `fetch`, rejects a 100 and times whole heads, so it gets a `102 Processing` for each beat.

use std::io;
use std::task::{Context, Poll, ready};

use http::Version;
use http::header::EXPECT;
use http::request::Parts;

use crate::base::headers;
use crate::base::stream::Stream;
use crate::base::upload::Upload;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    SlowContinue,
    RepeatedProcessing,
}

/// Writes interim responses, and sees that they are whole before the final one begins.
#[derive(Default)]
pub struct InterimWriter {
    unwritten: &'static [u8],
    /// A `100 Continue` has begun, and its end is not in `unwritten`.
    is_open: bool,
}

/// Knows undici by the first head on a connection: its first two fields are `host` and `connection`, in lower case.
/// No option changes that, while scrapers do change the User-Agent.
#[derive(Default)]
pub struct UndiciDetector {
    /// How much of `UNDICI` the head has matched.
    matched: u8,
    differs: bool,
}

/// Whether the client is sure to be waiting for a reply, and to read it as it reads any other.
pub fn suits(head: &Parts, upload: &Upload) -> bool {
    // To a client that sent `Expect`, a 100 means something. WebSocket libraries have parsers that know only 101.
    head.version >= Version::HTTP_11
        && upload.is_whole()
        && !head.headers.contains_key(EXPECT)
        && !headers::asks_for_upgrade(&head.headers)
}

impl InterimWriter {
    /// A beat is skipped if the client has not taken the last.
    pub fn beat(&mut self, form: Form) {
        if !self.unwritten.is_empty() {
            return;
        }
        self.unwritten = match form {
            Form::RepeatedProcessing => b"HTTP/1.1 102 Processing\r\n\r\n",
            // The reason phrase grows, since a field would be one more thing for a parser to trip on.
            Form::SlowContinue if self.is_open => b".",
            Form::SlowContinue => b"HTTP/1.1 100 Continue",
        };
        self.is_open = form == Form::SlowContinue;
    }

    pub fn poll_write(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> Poll<io::Result<()>> {
        stream.poll_write_rest(cx, &mut self.unwritten)
    }

    /// Call before anything else is written.
    pub fn poll_finish(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> Poll<io::Result<()>> {
        ready!(self.poll_write(cx, stream))?;
        if std::mem::take(&mut self.is_open) {
            self.unwritten = b"\r\n\r\n";
        }
        self.poll_write(cx, stream)
    }
}

impl UndiciDetector {
    /// Takes the connection's bytes in order, however they are split.
    pub fn read(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let (Some(&expected), false) = (UNDICI.get(usize::from(self.matched)), self.differs) else { return };
            if byte == expected {
                self.matched += 1;
            } else if expected != b'\n' {
                self.differs = true;
            }
        }
    }

    pub fn is_undici(&self) -> bool {
        usize::from(self.matched) == UNDICI.len()
    }
}

/// Each line feed stands for the rest of a line.
const UNDICI: &[u8] = b"\nhost: \nconnection: ";

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Waker;

    use tokio::io::AsyncReadExt;

    use super::*;

    fn is_undici(fields: &str) -> bool {
        let head = format!("GET /host: HTTP/1.1\r\n{fields}\r\n\r\nhost: a\r\nconnection: close");
        let [whole, split] = [head.len(), 1].map(|size| {
            let mut detector = UndiciDetector::default();
            head.as_bytes().chunks(size).for_each(|bytes| detector.read(bytes));
            detector.is_undici()
        });
        assert_eq!(whole, split);
        whole
    }

    #[test]
    fn undici_is_known_by_its_first_fields_and_not_by_its_name() {
        assert!(is_undici("host: a\r\nconnection: keep-alive\r\nUser-Agent: Mozilla/5.0"));
        assert!(is_undici("host: a\r\nconnection: close"));
        assert!(!is_undici("Host: a\r\nConnection: keep-alive\r\nuser-agent: undici"));
        assert!(!is_undici("host: a\r\naccept: */*\r\nconnection: close"));
        assert!(!is_undici("accept: */*\r\nhost: a\r\nconnection: close"));
    }

    #[tokio::test]
    async fn a_response_is_finished_whole_for_a_client_that_was_not_reading() {
        let (ours, mut theirs) = tokio::io::duplex(4);
        let (mut ours, mut writer) = (Stream::new(ours), InterimWriter::default());
        for _ in 0..3 {
            writer.beat(Form::SlowContinue);
            assert!(writer.poll_write(&mut Context::from_waker(Waker::noop()), &mut ours).is_pending());
        }
        let mut text = String::new();
        let finish = async move { poll_fn(|cx| writer.poll_finish(cx, &mut ours)).await };
        tokio::try_join!(finish, theirs.read_to_string(&mut text)).unwrap();
        assert_eq!(text, "HTTP/1.1 100 Continue\r\n\r\n");
    }
}
