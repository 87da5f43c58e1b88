//! A reply's body on its way to the client.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use signal::{ControlSlot, Sample};
use smallvec::SmallVec;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::download_permit::DownloadPermit;
use super::meter::ByteMeter;
use crate::base::activity::ActiveRequest;
use crate::base::kept_request::KeptRequest;
use crate::base::stream::Stream;
use crate::egress::Connection;
use crate::origin::Permit;

#[derive(Default)]
pub struct ReplyBody {
    /// Read for the checks.
    buffered: SmallVec<[Bytes; 2]>,
    /// How many of those have been passed on since.
    passed: usize,
    /// The memory that they take.
    buffered_bytes: usize,
    /// Trailers or an error that came after what is buffered.
    last: Option<Box<BodyItem>>,
    source: Source,
    /// What is left to pass on, where the site said.
    length: Option<u64>,
    has_flushed: bool,
    pub active: Option<ActiveRequest>,
}

type BodyItem = io::Result<Frame<Bytes>>;

#[derive(Default)]
enum Source {
    #[default]
    Nothing,
    Site(Box<Download>),
    Task(mpsc::Receiver<BodyItem>),
}

struct Download {
    incoming: Incoming,
    /// Goes back to the pool when the body ends, unless it switched protocols.
    connection: Option<Box<Connection>>,
    has_ended: bool,
    silent_since: Option<Instant>,
    body_bytes: u64,
    sample: Option<Sample>,
    /// The request, to be kept as a control if the body arrives whole.
    control: Option<Box<(ControlSlot, Arc<KeptRequest>)>>,
    meter: ByteMeter,
    permit: Option<DownloadPermit>,
}

impl ReplyBody {
    pub fn download(incoming: Incoming, connection: Box<Connection>, meter: ByteMeter, is_upgrade: bool) -> Self {
        let (length, is_empty) = (incoming.size_hint().exact(), incoming.is_end_stream());
        let mut download = Box::new(Download {
            incoming,
            connection: Some(connection),
            has_ended: is_upgrade,
            silent_since: None,
            body_bytes: 0,
            sample: None,
            control: None,
            meter,
            permit: None,
        });
        if is_empty && !is_upgrade {
            download.end();
        }
        Self { source: Source::Site(download), length, ..Self::default() }
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    pub fn is_buffered_whole(&self) -> bool {
        self.source_has_ended() && self.last.as_deref().is_none_or(Result::is_ok)
    }

    /// Reads one more chunk and keeps it for the client. `None` at the end, on an error or at the deadline.
    pub async fn read_ahead(&mut self, deadline: Instant) -> Option<Bytes> {
        let Source::Site(download) = &mut self.source else { return None };
        let item = poll_fn(|cx| match download.poll_item(cx) {
            Poll::Pending => download
                .connection
                .as_mut()
                .map_or(Poll::Pending, |connection| connection.alarm.poll_until(cx, deadline))
                .map(|()| None),
            ready => ready,
        });
        let item = item.await?;
        let Some(data) = item.as_ref().ok().and_then(Frame::data_ref).cloned() else {
            self.last = Some(Box::new(item));
            return None;
        };
        self.buffered_bytes += data.len().max(size_of::<Bytes>());
        self.buffered.push(data.clone());
        Some(data)
    }

    pub fn account_as(&mut self, is_waste: bool, sample: Option<Sample>) {
        if let Source::Site(download) = &mut self.source {
            download.meter.is_waste = is_waste;
            download.sample = sample;
        }
    }

    /// Call when the client is given the head. A body that then does not arrive whole counts as incomplete.
    pub fn expect_to_end(&mut self) {
        let is_whole = self.is_buffered_whole();
        if let Source::Site(download) = &mut self.source {
            download.meter.is_incomplete = !is_whole;
        }
    }

    pub fn keep_as_control(&mut self, slot: ControlSlot, request: Arc<KeptRequest>) {
        let is_whole = self.is_buffered_whole();
        if let Source::Site(download) = &mut self.source {
            download.control = Some(Box::new((slot, request)));
            if is_whole {
                download.keep_control();
            }
        }
    }

    /// If the body has ended already, the permit is released at once.
    pub fn keep_permit(&mut self, permit: Permit) {
        if let Source::Site(download) = &mut self.source
            && !download.has_ended
        {
            download.permit = Some(DownloadPermit::Short(permit));
        }
    }

    /// Lets go of the connection's buffers if the whole body is buffered, and returns whether it is.
    pub fn detach_if_buffered(&mut self) -> bool {
        let is_whole = self.is_buffered_whole();
        if is_whole && !matches!(self.source, Source::Nothing) {
            self.source = Source::Nothing;
            self.buffered = self.buffered.iter().map(|data| Bytes::copy_from_slice(data)).collect();
        }
        is_whole
    }

    /// The connection behind a 101.
    pub async fn take_stream(&mut self) -> Option<(Stream, ByteMeter)> {
        let Source::Site(download) = std::mem::take(&mut self.source) else { return None };
        let Download { connection, meter, .. } = *download;
        Some((connection?.into_stream().await?, meter))
    }

    /// Hands the download to a task. HTTP/2 stops polling a body whose client stops reading, so only a task can time
    /// that out.
    pub fn spawn_download(&mut self) {
        let Source::Site(download) = &mut self.source else { return };
        if download.has_ended {
            return;
        }
        download.permit = download.permit.take().map(DownloadPermit::watched);
        let (idle, (sender, receiver)) = (download.meter.idle, mpsc::channel(2));
        let mut rest = Self { source: std::mem::replace(&mut self.source, Source::Task(receiver)), ..Self::default() };
        tokio::spawn(async move {
            // One place stays free, so that a body that is given up on cannot pass for whole.
            let Ok(final_slot) = sender.clone().reserve_owned().await else { return };
            loop {
                let item = tokio::select! { item = rest.frame() => item, () = sender.closed() => None };
                let Some(item) = item else { return };
                if sender.send_timeout(item, idle).await.is_err() {
                    final_slot.send(Err(io::ErrorKind::TimedOut.into()));
                    return;
                }
            }
        });
    }

    /// Reads up to about `limit` bytes. `None` if the body breaks off first.
    pub async fn collect_up_to(mut self, limit: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < limit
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

    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Option<BodyItem>> {
        if let Some(data) = self.buffered.get_mut(self.passed) {
            self.passed += 1;
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(data)))));
        }
        match (self.last.take(), &mut self.source) {
            (Some(last), _) => Poll::Ready(Some(*last)),
            (None, Source::Nothing) => Poll::Ready(None),
            (None, Source::Site(download)) => download.poll_item(cx),
            (None, Source::Task(receiver)) => receiver.poll_recv(cx),
        }
    }
}

impl From<Bytes> for ReplyBody {
    fn from(text: Bytes) -> Self {
        Self { length: Some(text.len() as u64), buffered: SmallVec::from_iter([text]), ..Self::default() }
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<BodyItem>> {
        let item = ready!(self.poll_item(cx));
        match item {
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
        Poll::Ready(item)
    }

    fn is_end_stream(&self) -> bool {
        self.passed == self.buffered.len() && self.last.is_none() && self.source_has_ended()
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl Download {
    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Option<BodyItem>> {
        let Some(connection) = self.connection.as_mut().filter(|_| !self.has_ended) else { return Poll::Ready(None) };
        let item = match connection.poll_frame(cx, &mut self.incoming) {
            Poll::Ready(frame) => frame.map(|frame| frame.map_err(io::Error::other)),
            Poll::Pending => {
                self.permit = self.permit.take().map(|permit| permit.on_read(self.body_bytes, false));
                let deadline = *self.silent_since.get_or_insert_with(Instant::now) + self.meter.idle;
                ready!(connection.alarm.poll_until(cx, deadline));
                Some(Err(io::ErrorKind::TimedOut.into()))
            }
        };
        self.silent_since = None;
        match item.as_ref().map(|item| item.as_ref().map(Frame::data_ref)) {
            Some(Ok(Some(data))) => {
                self.body_bytes += data.len() as u64;
                self.meter.add(data.len() as u64);
                if self.incoming.is_end_stream() {
                    self.end();
                }
                self.permit = self.permit.take().map(|permit| permit.on_read(self.body_bytes, true));
            }
            Some(Ok(None)) | None => self.end(),
            Some(Err(_)) => {
                // Neither the connection nor the page's size is of use after an error.
                self.connection = None;
                self.sample = None;
                self.control = None;
                self.end();
            }
        }
        Poll::Ready(item)
    }

    /// The connection is freed before the permit, so that the next in line finds it.
    fn end(&mut self) {
        self.has_ended = true;
        // An error has taken the connection away.
        self.meter.is_incomplete &= self.connection.is_none();
        let forwarder = &self.meter.forwarder;
        if let Some(connection) = self.connection.take() {
            forwarder.connections.put_back(connection, forwarder.services.clock.now());
        }
        self.meter.settle();
        self.permit = None;
        if let Some(sample) = self.sample.take() {
            self.meter.origin.note_page_size(sample, self.body_bytes);
        }
        self.keep_control();
    }

    fn keep_control(&mut self) {
        if let Some(control) = self.control.take() {
            let (slot, request) = *control;
            self.meter.forwarder.controls.keep(&self.meter.origin, slot, self.body_bytes, request);
        }
    }
}
