//! A stream from a site or an exit on which reply heads are repaired before hyper reads them.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::reply_head::{Head, Scan, complete_at_close, scan};
use crate::base::batch::BatchGate;
use crate::base::stream::Stream;

/// Also the most that one read takes from a download.
pub const MAX_HEAD: usize = 256 << 10;
const SHORT_HEAD: usize = 1 << 10;

pub struct LenientStream {
    stream: Stream,
    next_head: NextHead,
    /// The start of a head whose end has not arrived.
    partial: Vec<u8>,
    /// How many bytes at the front of `stream` have been checked already.
    checked: usize,
    gate: BatchGate,
}

/// Tells the stream, which hyper owns, that a request is being sent.
#[derive(Clone, Default)]
pub struct NextHead(Arc<AtomicBool>);

impl NextHead {
    pub fn expect(&self) {
        self.0.store(true, Relaxed);
    }
}

impl LenientStream {
    pub fn new(stream: Stream) -> (Self, NextHead) {
        let next_head = NextHead::default();
        (
            Self { stream, next_head: next_head.clone(), partial: Vec::new(), checked: 0, gate: BatchGate::default() },
            next_head,
        )
    }

    pub fn into_inner(self) -> Stream {
        self.stream
    }

    /// Takes the bytes of one read, and puts them back for hyper once their head is whole.
    fn collect(&mut self, read: &[u8]) {
        let known = self.partial.len();
        self.partial.extend(read);
        // A long head that trickles in is not scanned again for each byte.
        if known > SHORT_HEAD
            && !read.is_empty()
            && self.partial.len() <= MAX_HEAD
            && !may_end_after(&self.partial, known)
        {
            return;
        }
        if read.is_empty()
            && let Some(completed) = complete_at_close(&self.partial)
        {
            self.partial = completed;
        }
        let head = match scan(&self.partial) {
            Scan::Head(head) => head,
            Scan::Incomplete if !read.is_empty() && self.partial.len() <= MAX_HEAD => return,
            // hyper says what is wrong with it.
            Scan::Incomplete | Scan::NotHttp => Head { length: self.partial.len(), is_interim: false, repaired: None },
        };
        let bytes = std::mem::take(&mut self.partial);
        let (original, rest) = bytes.split_at(head.length);
        let checked = head.repaired.as_deref().unwrap_or(original);
        self.stream.put_back(rest);
        self.stream.put_back(checked);
        self.checked = checked.len();
        self.next_head.0.store(head.is_interim, Relaxed);
    }
}

/// Whether a line that is empty, but for carriage returns, ends after the first `known` bytes.
fn may_end_after(bytes: &[u8], known: usize) -> bool {
    memchr::memchr_iter(b'\n', &bytes[known..])
        .any(|at| bytes[..known + at].iter().rfind(|&&byte| byte != b'\r') == Some(&b'\n'))
}

impl AsyncRead for LenientStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        while self.checked == 0 && self.next_head.0.load(Relaxed) {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
            let read = &buffer.filled()[before..];
            if self.partial.is_empty()
                && (read.is_empty() || matches!(scan(read), Scan::Head(Head { is_interim: false, repaired: None, .. })))
            {
                self.next_head.0.store(false, Relaxed);
                return Poll::Ready(Ok(()));
            }
            self.collect(read);
            buffer.set_filled(before);
        }
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let count = buffer.filled().len() - before;
        if count > self.checked && self.next_head.0.load(Relaxed) {
            // What follows an interim head is another head.
            let end = before + self.checked;
            self.stream.put_back(&buffer.filled()[end..]);
            buffer.set_filled(end);
        }
        self.checked = self.checked.saturating_sub(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for LenientStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.gate.poll_pass(cx));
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

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[test]
    fn only_a_new_empty_line_is_worth_another_scan() {
        let ends = |known: &str, new: &str| may_end_after(format!("{known}{new}").as_bytes(), known.len());
        assert!(ends("A: b\r\n\r", "\n") && ends("A: b", "\n\nbody"));
        assert!(!ends("A: b\r", "\nC: d\r\n") && !ends("\n\nA: ", "b"));
    }

    #[tokio::test]
    async fn heads_are_repaired_and_the_body_is_not_however_the_bytes_are_split() {
        let sent = "HTTP/1.1 100 Continue\r\n\r\nhttp/1.1 103\n\nHTTP/1.1 200OK\r\n\r\nHTTP/1.1 200OK\r\n\r\n";
        let expected =
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 \r\n\r\nHTTP/1.1 200 OK\r\n\r\nHTTP/1.1 200OK\r\n\r\n";
        for piece in 1..=sent.len() {
            let (near, mut far) = duplex(piece);
            tokio::spawn(async move { far.write_all(sent.as_bytes()).await });
            let ((mut stream, next_head), mut read) = (LenientStream::new(Stream::new(near)), String::new());
            next_head.expect();
            stream.read_to_string(&mut read).await.unwrap();
            assert_eq!(read, expected, "in pieces of {piece}");
        }
    }
}
