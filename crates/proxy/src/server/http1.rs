//! HTTP/1.1 towards a client.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::client::{Client, Handover};
use super::hyper_io::{HyperIo, Phase};
use super::relay::respond;
use crate::base::alarm::Alarm;
use crate::base::local_reply::LocalReply;
use crate::base::stream::Stream;
use crate::request::ReplyBody;

pub const MAX_HEAD: usize = 64 << 10;
pub const HEAD_WITHIN: Duration = Duration::from_secs(30);
const MAX_FIELDS: usize = 256;
/// A connection that is quiet for this long gives hyper's buffers back until it speaks again.
const PARK_AFTER: Duration = Duration::from_millis(20);
/// Closing with unread input sends a reset, which can overtake the reply. So that input is read for a moment.
const LINGER: Duration = Duration::from_millis(500);

enum Inactive {
    Quiet(Stream),
    Handover(Stream, Handover),
    Closed,
}

/// Serves requests until the connection ends or turns into something else.
pub async fn serve(client: &Arc<Client>, mut stream: Stream) -> Option<(Stream, Handover)> {
    loop {
        stream = match Box::pin(serve_while_active(client, stream)).await {
            Inactive::Quiet(stream) => stream,
            Inactive::Handover(stream, handover) => return Some((stream, handover)),
            Inactive::Closed => return None,
        };
        let idle = client.server.idle_timeout();
        let wait = if client.activity.requests_begun() == 0 { HEAD_WITHIN.min(idle) } else { idle };
        if stream.unread().is_empty() && !timeout(wait, stream.look_ahead()).await.ok()?.ok()? {
            return None;
        }
    }
}

async fn serve_while_active(client: &Arc<Client>, stream: Stream) -> Inactive {
    let _working = client.server.working.token();
    let io = HyperIo::new(client, stream);
    let service = service_fn(|request| respond_unless_gone(client, &io, request));
    let mut connection = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false)
        .half_close(true)
        .max_headers(MAX_FIELDS)
        .max_header_size(MAX_HEAD)
        .header_read_timeout(None)
        .serve_connection(TokioIo::new(&io), service);

    let (mut alarm, mut phase, mut deadline) = (Alarm::default(), Phase::Answering, Instant::now());
    let ended = poll_fn(|cx| {
        if let Poll::Ready(result) = Pin::new(&mut connection).poll(cx) {
            return Poll::Ready(Some(result));
        }
        let is_new = std::mem::replace(&mut phase, io.phase()) != phase;
        match phase {
            Phase::Answering => return io.poll_hang_up(cx).map(|()| None),
            _ if !is_new => {}
            Phase::Idle(_) => deadline = Instant::now() + PARK_AFTER,
            Phase::ReadingHead(_) => deadline = Instant::now() + HEAD_WITHIN,
            Phase::Blocked(_) => deadline = Instant::now() + client.server.idle_timeout(),
        }
        alarm.poll_until(cx, deadline).map(|()| None)
    })
    .await;

    let unparsed = connection.into_parts().read_buf;
    let (muted_a_reply, is_undici, mut stream) = (io.muted_a_reply(), io.is_undici(), io.into_stream());
    stream.put_back(&unparsed);
    let mut handover = client.handover.lock().take();
    if let Some(Handover::Connect(tunnel)) = &mut handover {
        tunnel.is_from_undici = is_undici;
    }
    let reply = match (ended, handover, phase) {
        (Some(Ok(())), Some(handover), _) => return Inactive::Handover(stream, handover),
        (Some(Ok(())), None, _) => {
            drop(_working);
            close(stream).await;
            return Inactive::Closed;
        }
        (None, _, Phase::Idle(_)) => return Inactive::Quiet(stream),
        (None, _, Phase::ReadingHead(_)) => {
            LocalReply::bad_request("The request's head took over 30 s; send it all at once.")
                .status(StatusCode::REQUEST_TIMEOUT)
        }
        (Some(Err(error)), ..) if muted_a_reply => malformed(&error),
        _ => return Inactive::Closed,
    };
    client.server.services().metrics.other.count_request(reply.outcome, Duration::ZERO);
    reject(stream, reply).await;
    Inactive::Closed
}

/// Looks for a hang-up before each step, so that a request whose client left is never sent.
fn respond_unless_gone<'a>(
    client: &Arc<Client>,
    io: &'a HyperIo<'a>,
    request: Request<Incoming>,
) -> impl Future<Output = std::io::Result<Response<ReplyBody>>> + use<'a> {
    // What goes through a tunnel may be sent at once, and followed by a close of the client's half.
    let watches_hang_up = request.method() != Method::CONNECT;
    // Unlike `Box::pin`, this builds the large future in place.
    let place = Box::new_uninit();
    let mut reply = Box::into_pin(Box::write(place, respond(client.clone(), client.activity.begin_request(), request)));
    poll_fn(move |cx| {
        if watches_hang_up && io.poll_hang_up(cx).is_ready() {
            return Poll::Ready(Err(std::io::ErrorKind::ConnectionAborted.into()));
        }
        let reply = reply.as_mut().poll(cx);
        // Taken either way, so that it is not left for the next request.
        if io.take_beat() && reply.is_pending() {
            io.write_interim(cx);
        }
        reply.map(|Ok(response)| Ok(response))
    })
}

fn malformed(error: &hyper::Error) -> LocalReply {
    if error.is_parse_too_large() {
        LocalReply::bad_request("The request's head is over 64 KiB or 256 fields; send a smaller one.")
            .status(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE)
    } else if error.to_string().contains("URI") {
        LocalReply::bad_request("The URL has characters that no URL may have; percent-encode them.")
    } else {
        LocalReply::bad_request(format!(
            "That is not a valid request ({error}); speak HTTP/1.1 to curtsy, as an http:// proxy."
        ))
    }
}

/// Writes a reply where there is no request to answer, and closes.
pub async fn reject(mut stream: Stream, reply: LocalReply) {
    let (head, body) = reply.into_response().into_parts();
    let mut text = format!("HTTP/1.1 {}\r\nConnection: close\r\nContent-Length: {}\r\n", head.status, body.len());
    for (name, value) in &head.headers {
        text += &format!("{name}: {}\r\n", value.to_str().unwrap_or_default());
    }
    let _ = timeout(LINGER, stream.write_all(&[text.as_bytes(), b"\r\n", &body].concat())).await;
    close(stream).await;
}

async fn close(mut stream: Stream) {
    let linger = async {
        let mut scrap = vec![0; 4096];
        stream.shutdown().await?;
        while stream.read(&mut scrap).await? > 0 {}
        std::io::Result::Ok(())
    };
    let _ = timeout(LINGER, linger).await;
}
