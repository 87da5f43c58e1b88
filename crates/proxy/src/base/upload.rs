//! A request's body. It is read before the request queues, which allows a replay and lets a hang-up be noticed.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::base::activity::ActiveRequest;
use crate::base::local_reply::LocalReply;

#[derive(Default)]
pub struct Upload {
    read: Bytes,
    /// What only a few requests have.
    more: Option<Box<More>>,
}

struct More {
    trailers: Option<HeaderMap>,
    /// The part that was not read ahead. It can be sent once.
    rest: Option<Rest>,
    progress: Option<Arc<Progress>>,
    _share: Share,
}

struct Rest {
    body: Incoming,
    progress: Arc<Progress>,
    _active: ActiveRequest,
}

pub struct Progress {
    bytes: AtomicU64,
    /// Whether the site would take more, and the client has none.
    is_starved: AtomicBool,
    /// When it last moved, and whether that was its end.
    last: Mutex<(Instant, bool)>,
}

/// An upload on its way to the site.
pub struct UploadBody {
    read: Bytes,
    trailers: Option<Box<HeaderMap>>,
    rest: Option<Box<Rest>>,
}

/// The bytes that all requests hold for a replay.
#[derive(Default)]
pub struct ReplayMemory(Arc<AtomicUsize>);

struct Share {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

const MAX_KEPT: usize = 1 << 20;
const MAX_KEPT_IN_ALL: usize = 256 << 20;
/// A body that takes longer may be a stream that waits for the answer before it goes on.
const READ_AHEAD_FOR: Duration = Duration::from_secs(2);

impl Upload {
    pub async fn read_ahead(
        mut body: Incoming,
        memory: &ReplayMemory,
        active: &ActiveRequest,
    ) -> Result<Self, LocalReply> {
        let mut share = Share { total: memory.0.clone(), bytes: 0 };
        let (mut read, mut trailers, mut has_ended) = (Vec::new(), None, false);
        let mut has_room = body.size_hint().lower() <= MAX_KEPT as u64 && share.grow(0);
        let deadline = Instant::now() + READ_AHEAD_FOR;
        while has_room && !has_ended {
            let Ok(frame) = tokio::time::timeout_at(deadline, body.frame()).await else { break };
            let frame = frame.transpose().map_err(|error| {
                LocalReply::bad_request(format!("The request's body could not be read ({error}); send it again."))
            })?;
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => {
                    read.extend_from_slice(&data);
                    has_room = share.grow(data.len());
                    has_ended = body.is_end_stream();
                }
                last => (trailers, has_ended) = (last.and_then(|frame| frame.err()?.into_trailers().ok()), true),
            }
        }
        read.shrink_to_fit();
        let progress = (!has_ended).then(|| {
            Arc::new(Progress { bytes: 0.into(), is_starved: false.into(), last: (Instant::now(), false).into() })
        });
        let rest = progress.clone().map(|progress| Rest { body, progress, _active: active.clone() });
        Ok(Self { read: read.into(), more: Some(Box::new(More { trailers, rest, progress, _share: share })) })
    }

    /// Whether all of it is in memory.
    pub fn is_whole(&self) -> bool {
        self.progress().is_none()
    }

    /// Whether it can be sent from its start.
    pub fn is_available(&self) -> bool {
        self.is_whole() || self.more.as_ref().is_some_and(|more| more.rest.is_some())
    }

    /// Known only when it is whole and has no trailers.
    pub fn length(&self) -> Option<u64> {
        let has_trailers = self.more.as_ref().is_some_and(|more| more.trailers.is_some());
        (self.is_whole() && !has_trailers).then_some(self.read.len() as u64)
    }

    pub fn is_starved(&self) -> bool {
        self.progress().is_some_and(|progress| progress.is_starved.load(Relaxed))
    }

    pub fn bytes_sent(&self) -> u64 {
        self.read.len() as u64 + self.progress().map_or(0, |progress| progress.bytes.load(Relaxed))
    }

    /// When a request that began to be written at `start` last moved, and whether that was its end.
    pub fn last_moved(&self, start: Instant) -> (Instant, bool) {
        let (moved, has_ended) = self.progress().map_or((start, true), |progress| *progress.last.lock());
        (moved.max(start), has_ended)
    }

    pub fn body(&mut self) -> UploadBody {
        let (trailers, rest) =
            self.more.as_mut().map_or((None, None), |more| (more.trailers.clone(), more.rest.take()));
        UploadBody { read: self.read.clone(), trailers: trailers.map(Box::new), rest: rest.map(Box::new) }
    }

    /// Takes back a body of which nothing was sent.
    pub fn take_back(&mut self, body: UploadBody) {
        if let Some(more) = &mut self.more {
            more.rest = body.rest.map(|rest| *rest);
        }
    }

    /// `None` if all of it is in memory.
    pub fn progress(&self) -> Option<&Arc<Progress>> {
        self.more.as_ref()?.progress.as_ref()
    }
}

impl Progress {
    pub fn has_ended(&self) -> bool {
        self.last.lock().1
    }
}

impl Body for UploadBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if !self.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.read)))));
        }
        let Some(rest) = &mut self.rest else {
            return Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(*trailers))));
        };
        let frame = Pin::new(&mut rest.body).poll_frame(cx);
        rest.progress.is_starved.store(frame.is_pending(), Relaxed);
        let frame = ready!(frame);
        let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
        rest.progress.bytes.fetch_add(data.map_or(0, |data| data.len() as u64), Relaxed);
        *rest.progress.last.lock() = (Instant::now(), data.is_none() || rest.body.is_end_stream());
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty()
            && self.trailers.is_none()
            && self.rest.as_ref().is_none_or(|rest| rest.body.is_end_stream())
    }

    /// The client's own framing fields go to the site, so they, and no hint, say how long it is.
    fn size_hint(&self) -> SizeHint {
        SizeHint::default()
    }
}

impl Share {
    /// `false` once no more should be read ahead.
    fn grow(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        self.total.fetch_add(bytes, Relaxed) + bytes < MAX_KEPT_IN_ALL && self.bytes <= MAX_KEPT
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_ahead_stops_at_the_total_and_resumes_when_a_request_ends() {
        let memory = ReplayMemory::default();
        let share = || Share { total: memory.0.clone(), bytes: 0 };
        let mut shares: Vec<_> = std::iter::repeat_with(share).take(256).collect();
        assert_eq!(shares.iter_mut().position(|share| !share.grow(MAX_KEPT)), Some(255));
        assert!(!share().grow(0));
        shares.pop();
        assert!(share().grow(1));
    }
}
