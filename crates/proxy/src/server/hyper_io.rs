//! Telling what an HTTP/1.1 connection is doing from the bytes that pass, since hyper does not say.
//!
//! This relies on four habits of hyper's, and an end-to-end test fails if an update changes one:
//!
//! - It writes outside a request only to refuse a malformed one (`malformed_requests_are_told_what_is_wrong`).
//! - It flushes when a reply ends (`a_malformed_request_after_a_good_one_is_told_too`).
//! - It reads a head as it arrives (`a_head_that_trickles_is_cut_off_after_thirty_seconds`).
//! - It waits for a write that yielded (`a_busy_proxy_writes_each_reply_before_it_closes_or_opens_a_tunnel`).

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::client::Client;
use super::escape::RequestLine;
use super::interim::{Form, InterimWriter, UndiciDetector};
use crate::base::batch::BatchGate;
use crate::base::stream::Stream;

/// hyper reads and writes through a reference to it. The lock is never contended: one task does both.
pub struct HyperIo<'a> {
    client: &'a Client,
    state: Mutex<State>,
}

struct State {
    stream: Stream,
    /// The requests whose replies are wholly written.
    answered: u32,
    /// The request whose head has begun to arrive.
    arriving: u32,
    line: RequestLine,
    writes: u32,
    gate: BatchGate,
    is_blocked: bool,
    muted: bool,
    interim: InterimWriter,
    detector: UndiciDetector,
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

impl<'a> HyperIo<'a> {
    pub fn new(client: &'a Client, stream: Stream) -> Self {
        let begun = client.activity.requests_begun();
        let state = State {
            stream,
            answered: begun,
            arriving: begun,
            line: RequestLine::default(),
            writes: 0,
            gate: BatchGate::default(),
            is_blocked: false,
            muted: false,
            interim: InterimWriter::default(),
            detector: UndiciDetector::default(),
        };
        Self { client, state: Mutex::new(state) }
    }

    pub fn phase(&self) -> Phase {
        let (state, begun) = (self.state.lock(), self.client.activity.requests_begun());
        if state.is_blocked {
            Phase::Blocked(state.writes)
        } else if state.answered != begun {
            Phase::Answering
        } else if state.arriving == begun.wrapping_add(1) {
            Phase::ReadingHead(begun)
        } else {
            Phase::Idle(begun)
        }
    }

    /// Ready once the client has closed its side. hyper can watch for that too, but takes a second buffer for it,
    /// which is a fifth of what a waiting request costs.
    pub fn poll_hang_up(&self, cx: &mut Context<'_>) -> Poll<()> {
        let stream = &mut self.state.lock().stream;
        if !stream.unread().is_empty() {
            return Poll::Pending;
        }
        if !matches!(ready!(stream.poll_look_ahead(cx)), Ok(true)) {
            return Poll::Ready(());
        }
        // hyper may have been waiting for those bytes.
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    pub fn take_beat(&self) -> bool {
        self.client.activity.take_beat()
    }

    /// Call only while a request waits for its reply's head. hyper's next flush sends it on.
    pub fn write_interim(&self, cx: &mut Context<'_>) {
        let state = &mut *self.state.lock();
        let form = match (state.detector.is_undici(), &self.client.tunnel) {
            (false, _) => Form::SlowContinue,
            // Another library may have been given the same fields, and no form is safe for both.
            (true, Some(tunnel)) if !tunnel.is_from_undici => return,
            (true, _) => Form::RepeatedProcessing,
        };
        // hyper may still have the end of an earlier reply, for a client that sends its requests ahead.
        if !state.is_blocked {
            state.interim.beat(form);
            // A broken connection shows as a hang-up, and what is left goes before the reply.
            let _ = state.interim.poll_write(cx, &mut state.stream);
        }
    }

    pub fn is_undici(&self) -> bool {
        self.state.lock().detector.is_undici()
    }

    /// Whether hyper's own bare reply to a malformed request was held back, to make way for one that explains.
    pub fn muted_a_reply(&self) -> bool {
        self.state.lock().muted
    }

    pub fn into_stream(self) -> Stream {
        self.state.into_inner().stream
    }
}

impl State {
    fn poll_write(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>], may_yield: bool) -> Poll<io::Result<usize>> {
        if may_yield {
            ready!(self.gate.poll_pass(cx));
        }
        ready!(self.interim.poll_finish(cx, &mut self.stream))?;
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }
}

impl AsyncRead for &HyperIo<'_> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (state, before) = (&mut *self.state.lock(), buffer.filled().len());
        loop {
            ready!(Pin::new(&mut state.stream).poll_read(cx, buffer))?;
            if buffer.filled().len() == before || self.client.activity.is_busy() {
                break;
            }
            let next = self.client.activity.requests_begun().wrapping_add(1);
            if std::mem::replace(&mut state.arriving, next) != next {
                state.line.expect();
            }
            if !state.line.take(&buffer.filled()[before..], &mut state.stream) {
                break;
            }
            buffer.set_filled(before);
        }
        state.detector.read(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for &HyperIo<'_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state.lock();
        if state.answered == self.client.activity.requests_begun() {
            state.muted = true;
            return Poll::Ready(Ok(slices.iter().map(|slice| slice.len()).sum()));
        }
        // Only a reply's last write yields: if its body failed meanwhile, hyper would drop what it had not written.
        let written = state.poll_write(cx, slices, !self.client.activity.is_busy());
        state.is_blocked = written.is_pending();
        state.writes = state.writes.wrapping_add(written.is_ready().into());
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.state.lock();
        let flushed = Pin::new(&mut state.stream).poll_flush(cx);
        state.is_blocked = flushed.is_pending();
        if flushed.is_ready() && !self.client.activity.is_busy() {
            state.answered = self.client.activity.requests_begun();
        }
        flushed
    }

    /// Closing is left to the stream's owner, who may have more to say.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
