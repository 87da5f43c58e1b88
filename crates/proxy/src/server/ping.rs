//! PING frames, which restart the read timeout of a waiting HTTP/2 client.
//!
//! An interim response cannot be sent slowly in HTTP/2, and Go, Java and OkHttp fail on repeated ones. Every client
//! takes a PING. hyper has no call that sends one on demand, so it is written beneath hyper. That relies on two habits
//! of h2's: it flushes only between frames, and it ignores the answer to a PING that it did not send.
//! `tests/interim.rs` fails if an update changes one.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use crate::base::activity::Activity;
use crate::base::stream::Stream;

/// A connection that sends a PING when one of its requests asks for a beat.
pub struct Pinging {
    stream: Stream,
    activity: Arc<Activity>,
    unwritten: &'static [u8],
    last_ping: Instant,
}

impl Pinging {
    pub fn new(stream: Stream, activity: Arc<Activity>) -> Self {
        Self { stream, activity, unwritten: &[], last_ping: Instant::now() }
    }

    fn poll_finish_ping(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_write_rest(cx, &mut self.unwritten)
    }
}

impl AsyncRead for Pinging {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Pinging {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_finish_ping(cx))?;
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.activity.wake_for_beat(cx.waker());
        if self.activity.take_beat() && self.unwritten.is_empty() && self.last_ping.elapsed() >= LEAST_GAP {
            self.unwritten = PING;
            self.last_ping = Instant::now();
        }
        ready!(self.poll_finish_ping(cx))?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_finish_ping(cx))?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// Length 8, type 6, no flags, stream 0, and the payload (RFC 9113, section 6.7).
const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0waiting.";
/// Each waiting stream asks for its own beats, and clients take many PINGs for a flood.
const LEAST_GAP: Duration = Duration::from_millis(250);
