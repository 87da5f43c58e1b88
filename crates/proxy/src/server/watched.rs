//! Telling what an HTTP/1.1 connection is doing from the bytes that pass, since hyper does not say.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::client::Client;
use super::escape::escape_target;
use crate::stream::Stream;

pub struct Watched {
    pub stream: Stream,
    pub watch: Arc<Watch>,
}

pub struct Watch {
    client: Arc<Client>,
    /// The requests whose replies are wholly written.
    answered: AtomicU32,
    /// The request whose head has begun to arrive.
    arriving: AtomicU32,
    writes: AtomicU32,
    is_blocked: AtomicBool,
    muted: AtomicBool,
}

/// Each carries a count, so that two phases are equal only if nothing happened in between.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Idle(u32),
    ReadingHead(u32),
    Answering,
    /// The client is not reading.
    Blocked(u32),
}

impl Watch {
    pub fn new(client: Arc<Client>) -> Arc<Self> {
        let (answered, arriving) = (client.requests_begun().into(), client.requests_begun().into());
        Arc::new(Self { client, answered, arriving, writes: 0.into(), is_blocked: false.into(), muted: false.into() })
    }

    pub fn phase(&self) -> Phase {
        let begun = self.client.requests_begun();
        if self.is_blocked.load(Relaxed) {
            Phase::Blocked(self.writes.load(Relaxed))
        } else if self.owes_a_reply() {
            Phase::Answering
        } else if self.arriving.load(Relaxed) == begun.wrapping_add(1) {
            Phase::ReadingHead(begun)
        } else {
            Phase::Idle(begun)
        }
    }

    /// Whether hyper's own bare reply to a malformed request was held back, to make way for one that explains.
    pub fn muted_a_reply(&self) -> bool {
        self.muted.load(Relaxed)
    }

    fn owes_a_reply(&self) -> bool {
        self.answered.load(Relaxed) != self.client.requests_begun()
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        if buffer.filled().len() == before || self.watch.client.is_busy() {
            return Poll::Ready(Ok(()));
        }
        let next = self.watch.client.requests_begun().wrapping_add(1);
        let begins_a_head = self.watch.arriving.swap(next, Relaxed) != next;
        if begins_a_head && let Some(escaped) = escape_target(&buffer.filled()[before..]) {
            buffer.set_filled(before);
            self.stream.put_back(&escaped);
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if !self.watch.owes_a_reply() {
            self.watch.muted.store(true, Relaxed);
            return Poll::Ready(Ok(slices.iter().map(|slice| slice.len()).sum()));
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.watch.is_blocked.store(written.is_pending(), Relaxed);
        self.watch.writes.fetch_add(written.is_ready().into(), Relaxed);
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        self.watch.is_blocked.store(flushed.is_pending(), Relaxed);
        if flushed.is_ready() && !self.watch.client.is_busy() {
            self.watch.answered.store(self.watch.client.requests_begun(), Relaxed);
        }
        flushed
    }

    /// Closing is left to the stream's owner, who may have more to say.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
