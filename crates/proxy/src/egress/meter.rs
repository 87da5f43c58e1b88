//! Bytes on the wire, which is what exits are paid by.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use schema::records::Traffic;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// An exit's traffic. It outlives reloads.
#[derive(Debug, Default)]
pub struct Usage {
    /// From before this start.
    carried: Traffic,
    requests: AtomicU64,
    bytes: AtomicU64,
    wasted_bytes: AtomicU64,
    /// The part of `bytes` that the exit's budget has been charged for.
    charged: AtomicU64,
}

impl Usage {
    pub fn carrying(carried: Traffic) -> Self {
        Self { carried, ..Self::default() }
    }

    pub fn count_request(&self) {
        self.requests.fetch_add(1, Relaxed);
    }

    pub fn count_waste(&self, bytes: u64) {
        self.wasted_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn take_uncharged(&self) -> u64 {
        let bytes = self.bytes.load(Relaxed);
        bytes.saturating_sub(self.charged.fetch_max(bytes, Relaxed))
    }

    pub fn since_start(&self) -> Traffic {
        let [requests, bytes, wasted_bytes] =
            [&self.requests, &self.bytes, &self.wasted_bytes].map(|n| n.load(Relaxed));
        Traffic { requests, bytes, wasted_bytes }
    }

    pub fn all_time(&self) -> Traffic {
        let run = self.since_start();
        Traffic {
            requests: self.carried.requests.saturating_add(run.requests),
            bytes: self.carried.bytes.saturating_add(run.bytes),
            wasted_bytes: self.carried.wasted_bytes.saturating_add(run.wasted_bytes),
        }
    }
}

/// A socket whose bytes count, in both directions, as an exit's.
pub struct Metered {
    pub socket: TcpStream,
    pub usage: Arc<Usage>,
}

impl Metered {
    fn count(&self, bytes: usize) -> usize {
        self.usage.bytes.fetch_add(bytes as u64, Relaxed);
        bytes
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        self.count(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes).map_ok(|written| self.count(written))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices).map_ok(|written| self.count(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
