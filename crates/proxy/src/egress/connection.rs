//! One connection to a site, in HTTP/1.1 or HTTP/2.

use std::error::Error;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::{Body, Frame, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::dial::SiteStream;
use super::http2::Http2Handle;
use super::lenient::{LenientStream, MAX_HEAD, NextHead};
use crate::base::alarm::Alarm;
use crate::base::stream::Stream;
use crate::base::target::Target;
use crate::base::tls;
use crate::base::upload::UploadBody;
use crate::egress::Dialer;
use crate::egress::Failure;

pub struct Connection {
    pub key: PoolKey,
    pub is_reused: bool,
    /// The other end is an exit that takes whole URLs, so a reply may be the exit's own.
    pub is_to_exit: bool,
    /// The site's, unless an exit's proxy dialled it.
    pub address: Option<SocketAddr>,
    /// In the handshake. It got none, and in TLS 1.3 a site that minds says so only afterwards.
    pub asked_for_certificate: bool,
    pub alarm: Alarm,
    transport: Transport,
}

/// What two requests must have in common to share a connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PoolKey {
    pub target: Arc<Target>,
    pub exit: u64,
    /// A reload may change what is trusted or reachable, so nothing dialled before it is used after it.
    pub generation: u64,
    pub offers_http2: bool,
    /// Proxies drop `Upgrade`, so such a request passes an exit in a tunnel.
    pub is_upgrade: bool,
    /// The client connection that a login such as NTLM ties it to, or 0.
    pub owner: u64,
}

pub struct SendError {
    pub failure: Failure,
    /// The request, if none of it was written.
    pub unsent: Option<Request<UploadBody>>,
}

enum Transport {
    /// The request's own task drives the connection, which saves two task switches a request. `None` once it ended.
    Http1(http1::SendRequest<UploadBody>, Option<Box<Http1Connection>>, NextHead),
    Switched(Stream),
    Http2(Http2Handle),
}

type Http1Connection = http1::Connection<TokioIo<LenientStream>, UploadBody>;

const MAX_FIELDS: usize = 1000;

impl Connection {
    /// Speaks what the client speaks if the site allows, since only HTTP/1.1 keeps the case of fields.
    pub async fn open(dialer: Dialer<'_>, key: PoolKey, verify: bool) -> Result<Box<Self>, Failure> {
        let via = super::takes_whole_urls(&dialer).filter(|_| !key.is_upgrade);
        let SiteStream { stream, is_http2, asked_for_certificate } = match via {
            Some(via) => SiteStream::plain(dialer.exit_itself(via).await?),
            None if !key.target.tls => SiteStream::plain(dialer.tunnel().await?),
            None if key.offers_http2 => dialer.tls(verify, &[tls::H2, tls::HTTP1]).await?,
            None => match dialer.tls(verify, &[tls::HTTP1]).await {
                Err(failure) if failure.wants_another_protocol() => dialer.tls(verify, &[tls::H2]).await?,
                result => result?,
            },
        };
        let transport = if is_http2 {
            Http2Handle::open(stream).await.map(Transport::Http2)
        } else {
            Transport::http1(stream).await
        };
        let transport = transport.map_err(|error| {
            if asked_for_certificate { Failure::NoClientCertificate } else { Failure::Broken(error) }
        })?;
        let address = if dialer.exit.settings.via.is_none() { dialer.dialled.get().copied() } else { None };
        Ok(Box::new(Self {
            key,
            is_reused: false,
            is_to_exit: via.is_some(),
            address,
            asked_for_certificate,
            alarm: Alarm::default(),
            transport,
        }))
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.transport, Transport::Http2(_))
    }

    /// Another handle on a connection that carries many requests at once.
    pub fn share(&self) -> Option<Box<Self>> {
        let Transport::Http2(handle) = &self.transport else { return None };
        let (key, transport) = (self.key.clone(), Transport::Http2(handle.clone()));
        Some(Box::new(Self {
            key,
            is_reused: true,
            is_to_exit: false,
            address: self.address,
            asked_for_certificate: self.asked_for_certificate,
            alarm: Alarm::default(),
            transport,
        }))
    }

    /// For the pool's own handle: whether one more request would have to wait for another to end.
    pub fn is_full(&self) -> bool {
        matches!(&self.transport, Transport::Http2(handle) if handle.is_full())
    }

    /// Whether it can take a request now. This also notices a close that came while it was idle.
    pub fn is_ready(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        match &self.transport {
            Transport::Http1(sender, connection, _) => connection.is_some() && sender.is_ready(),
            Transport::Http2(handle) => !handle.sender.is_closed(),
            Transport::Switched(_) => false,
        }
    }

    /// `poll_give_up` is lent the connection's timer, and is ready when the answer should no longer be waited for.
    pub async fn send(
        &mut self,
        request: Request<UploadBody>,
        mut poll_give_up: impl FnMut(&mut Context<'_>, &mut Alarm) -> Poll<()>,
    ) -> Result<Response<Incoming>, Box<SendError>> {
        use futures_util::future::Either;
        let mut response = pin!(match &mut self.transport {
            Transport::Http1(sender, _, next_head) => {
                next_head.expect();
                Either::Left(sender.try_send_request(request))
            }
            Transport::Http2(handle) => Either::Right(Box::pin(handle.sender.try_send_request(request))),
            Transport::Switched(_) =>
                return Err(Box::new(SendError { failure: Failure::Timeout, unsent: Some(request) })),
        });
        poll_fn(|cx| match self.poll_driven(cx, |cx| response.as_mut().poll(cx)) {
            Poll::Ready(result) => Poll::Ready(result.map_err(|mut error| {
                Box::new(SendError { unsent: error.take_message(), failure: Failure::Broken(error.into_error()) })
            })),
            Poll::Pending => {
                let late = || Err(Box::new(SendError { failure: Failure::Timeout, unsent: None }));
                poll_give_up(cx, &mut self.alarm).map(|()| late())
            }
        })
        .await
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Incoming,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.poll_driven(cx, |cx| Pin::new(&mut *body).poll_frame(cx))
    }

    /// The bare stream, after a 101.
    pub async fn into_stream(mut self) -> Option<Stream> {
        poll_fn(|cx| {
            self.drive(cx);
            if matches!(self.transport, Transport::Http1(_, Some(_), _)) { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        if let Transport::Switched(stream) = self.transport { Some(stream) } else { None }
    }

    /// Polls something that only this connection can complete, so it needs no waker of its own.
    fn poll_driven<T>(&mut self, cx: &mut Context<'_>, mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
        if self.is_http2() {
            return poll(cx);
        }
        let mut quiet = Context::from_waker(Waker::noop());
        if let Poll::Ready(value) = poll(&mut quiet) {
            return Poll::Ready(value);
        }
        self.drive(cx);
        poll(&mut quiet)
    }

    fn drive(&mut self, cx: &mut Context<'_>) {
        let Transport::Http1(_, slot, _) = &mut self.transport else { return };
        let Some(Poll::Ready(result)) = slot.as_mut().map(|connection| connection.poll_without_shutdown(cx)) else {
            return;
        };
        // Taking the connection apart is what tells an unanswered request or an unfinished body that it has ended.
        if let (Some(connection), Ok(())) = (slot.take(), result) {
            let parts = connection.into_parts();
            let mut stream = parts.io.into_inner().into_inner();
            stream.put_back(&parts.read_buf);
            self.transport = Transport::Switched(stream);
        }
    }
}

impl Transport {
    async fn http1(stream: Stream) -> hyper::Result<Self> {
        let (stream, next_head) = LenientStream::new(stream);
        let (sender, connection) = http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_headers(MAX_FIELDS)
            .max_buf_size(MAX_HEAD)
            .handshake(TokioIo::new(stream))
            .await?;
        Ok(Self::Http1(sender, Some(Box::new(connection)), next_head))
    }
}

/// HTTP/2's promise that a request was not acted on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unprocessed {
    MayBeSentAgain,
    NeedsHttp1,
}

pub fn unprocessed(error: &hyper::Error) -> Option<Unprocessed> {
    let error: &h2::Error = error.source()?.downcast_ref()?;
    match error.reason()? {
        h2::Reason::HTTP_1_1_REQUIRED => Some(Unprocessed::NeedsHttp1),
        h2::Reason::REFUSED_STREAM => Some(Unprocessed::MayBeSentAgain),
        h2::Reason::NO_ERROR if error.is_go_away() && error.is_remote() => Some(Unprocessed::MayBeSentAgain),
        _ => None,
    }
}

/// Whether the connection ended in an alert or another error of TLS, and not in a reset or a close.
pub fn is_tls_error(error: &hyper::Error) -> bool {
    let Some(source) = error.source() else { return false };
    let cause = source.downcast_ref().or_else(|| source.downcast_ref::<h2::Error>()?.get_io());
    cause.is_some_and(|cause: &std::io::Error| cause.kind() == std::io::ErrorKind::InvalidData)
}
