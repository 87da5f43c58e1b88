//! A reply's body on its way to the client.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use signal::Sample;
use smallvec::SmallVec;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::receipt::Receipt;
use crate::server::Busy;
use crate::site::Permit;
use crate::stream::Stream;
use crate::upstream::Link;

#[derive(Default)]
pub struct ReplyBody {
    /// Read for the checks.
    held: SmallVec<[Bytes; 2]>,
    /// How many of those have been passed on since.
    passed: usize,
    /// The memory that they take.
    held_bytes: usize,
    /// Trailers or an error that came after what is held.
    last: Option<Box<Piece>>,
    source: Source,
    /// What is left to pass on, where the site said.
    length: Option<u64>,
    has_flushed: bool,
    pub busy: Option<Busy>,
}

type Piece = io::Result<Frame<Bytes>>;

#[derive(Default)]
enum Source {
    #[default]
    Nothing,
    Site(Box<Download>),
    Task(mpsc::Receiver<Piece>),
}

struct Download {
    incoming: Incoming,
    /// Goes back to the pool when the body ends, unless it switched protocols.
    link: Option<Box<Link>>,
    has_ended: bool,
    silent_since: Option<Instant>,
    body_bytes: u64,
    sample: Option<Sample>,
    receipt: Receipt,
    permit: Option<Permit>,
}

impl ReplyBody {
    pub fn download(incoming: Incoming, link: Box<Link>, receipt: Receipt, is_upgrade: bool) -> Self {
        let (length, is_empty) = (incoming.size_hint().exact(), incoming.is_end_stream());
        let mut download = Box::new(Download {
            incoming,
            link: Some(link),
            has_ended: is_upgrade,
            silent_since: None,
            body_bytes: 0,
            sample: None,
            receipt,
            permit: None,
        });
        if is_empty && !is_upgrade {
            download.end();
        }
        Self { source: Source::Site(download), length, ..Self::default() }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn is_held_whole(&self) -> bool {
        self.source_has_ended() && self.last.as_deref().is_none_or(Result::is_ok)
    }

    /// Reads one more chunk and keeps it for the client. `None` at the end, on an error or at the deadline.
    pub async fn hold_more(&mut self, deadline: Instant) -> Option<Bytes> {
        let Source::Site(download) = &mut self.source else { return None };
        let piece = poll_fn(|cx| match download.poll_piece(cx) {
            Poll::Pending => {
                download.link.as_mut().map_or(Poll::Pending, |link| link.alarm.poll_until(cx, deadline)).map(|()| None)
            }
            ready => ready,
        });
        let piece = piece.await?;
        let Some(data) = piece.as_ref().ok().and_then(Frame::data_ref).cloned() else {
            self.last = Some(Box::new(piece));
            return None;
        };
        self.held_bytes += data.len().max(size_of::<Bytes>());
        self.held.push(data.clone());
        Some(data)
    }

    pub fn account_as(&mut self, is_waste: bool, sample: Option<Sample>) {
        if let Source::Site(download) = &mut self.source {
            (download.receipt.is_waste, download.sample) = (is_waste, sample);
        }
    }

    pub fn hold_permit(&mut self, permit: Permit) {
        if let Source::Site(download) = &mut self.source {
            download.permit = (!download.has_ended).then_some(permit);
        }
    }

    /// Lets go of the connection's buffers, if the whole body is held.
    pub fn set_apart(&mut self) -> bool {
        let is_whole = self.is_held_whole();
        self.source = Source::Nothing;
        self.held = self.held.iter().map(|data| Bytes::copy_from_slice(data)).collect();
        is_whole
    }

    /// The connection behind a 101.
    pub async fn take_stream(&mut self) -> Option<(Stream, Receipt)> {
        let Source::Site(download) = std::mem::take(&mut self.source) else { return None };
        let Download { link, receipt, .. } = *download;
        Some((link?.into_stream().await?, receipt))
    }

    /// Hands the download to a task. HTTP/2 stops polling a body whose client stops reading, so only a task can time
    /// that out and free the permit.
    pub fn detach(&mut self) {
        let Source::Site(download) = &self.source else { return };
        if download.has_ended {
            return;
        }
        let (idle, (sender, receiver)) = (download.receipt.idle, mpsc::channel(2));
        let mut rest = Self { source: std::mem::replace(&mut self.source, Source::Task(receiver)), ..Self::default() };
        tokio::spawn(async move {
            // One place stays free, so that a body that is given up on cannot pass for whole.
            let Ok(last_word) = sender.clone().reserve_owned().await else { return };
            loop {
                let piece = tokio::select! { piece = rest.frame() => piece, () = sender.closed() => None };
                let Some(piece) = piece else { return };
                if sender.send_timeout(piece, idle).await.is_err() {
                    last_word.send(Err(io::ErrorKind::TimedOut.into()));
                    return;
                }
            }
        });
    }

    /// Reads up to about `most` bytes. `None` if the body breaks off first.
    pub async fn collect_up_to(mut self, most: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < most
            && let Some(frame) = self.frame().await
        {
            bytes.extend_from_slice(frame.ok()?.data_ref().map_or(&[], |data| data));
        }
        Some(bytes)
    }

    fn source_has_ended(&self) -> bool {
        match &self.source {
            Source::Nothing => true,
            Source::Site(download) => download.has_ended,
            Source::Task(_) => false,
        }
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Option<Piece>> {
        if let Some(data) = self.held.get_mut(self.passed) {
            self.passed += 1;
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(data)))));
        }
        match (self.last.take(), &mut self.source) {
            (Some(last), _) => Poll::Ready(Some(*last)),
            (None, Source::Nothing) => Poll::Ready(None),
            (None, Source::Site(download)) => download.poll_piece(cx),
            (None, Source::Task(receiver)) => receiver.poll_recv(cx),
        }
    }
}

impl From<Bytes> for ReplyBody {
    fn from(text: Bytes) -> Self {
        Self { length: Some(text.len() as u64), held: SmallVec::from_iter([text]), ..Self::default() }
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Piece>> {
        let piece = ready!(self.poll_piece(cx));
        match piece {
            // hyper drops what it has not written when a body fails, so it gets one turn to write it first.
            Some(Err(error)) if !std::mem::replace(&mut self.has_flushed, true) => {
                self.last = Some(Box::new(Err(error)));
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            Some(Ok(ref frame)) => {
                let passed = frame.data_ref().map_or(0, |data| data.len() as u64);
                self.length = self.length.map(|length| length.saturating_sub(passed));
            }
            _ => {}
        }
        Poll::Ready(piece)
    }

    fn is_end_stream(&self) -> bool {
        self.passed == self.held.len() && self.last.is_none() && self.source_has_ended()
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl Download {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Option<Piece>> {
        let Some(link) = self.link.as_mut().filter(|_| !self.has_ended) else { return Poll::Ready(None) };
        let piece = match link.poll_frame(cx, &mut self.incoming) {
            Poll::Ready(frame) => frame.map(|frame| frame.map_err(io::Error::other)),
            Poll::Pending => {
                let deadline = *self.silent_since.get_or_insert_with(Instant::now) + self.receipt.idle;
                ready!(link.alarm.poll_until(cx, deadline));
                Some(Err(io::ErrorKind::TimedOut.into()))
            }
        };
        self.silent_since = None;
        match piece.as_ref().map(|piece| piece.as_ref().map(Frame::data_ref)) {
            Some(Ok(Some(data))) => {
                self.body_bytes += data.len() as u64;
                self.receipt.add(data.len() as u64);
                if self.incoming.is_end_stream() {
                    self.end();
                }
            }
            Some(Ok(None)) | None => self.end(),
            Some(Err(_)) => (self.has_ended, self.link, self.sample, self.permit) = (true, None, None, None),
        }
        Poll::Ready(piece)
    }

    /// The connection is freed before the permit, so that the next in line finds it.
    fn end(&mut self) {
        self.has_ended = true;
        let proxy = &self.receipt.proxy;
        self.link.take().into_iter().for_each(|link| proxy.pool.put_back(link, proxy.services.clock.now()));
        self.receipt.settle();
        self.permit = None;
        if let Some(sample) = self.sample.take() {
            self.receipt.site.lock().memory.saw_size(sample, self.body_bytes);
        }
    }
}
