//! HTTP/2 towards a client, inside a tunnel. Each stream is a request like any other.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::client::Client;
use super::escape_http2::EscapedPaths;
use super::http1::MAX_HEAD;
use super::ping::Pinging;
use super::relay::respond;
use crate::base::stream::Stream;

const MAX_STREAMS: u32 = 256;
/// Large uploads wait unread in their streams' windows, so the connection's must hold many of those.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 16 << 20;
/// How long a client gets to acknowledge a GOAWAY once nothing is left to answer.
const GOAWAY_GRACE: Duration = Duration::from_secs(1);

pub async fn serve(client: Arc<Client>, stream: Stream) {
    let _working = client.server.working.token();
    let service = service_fn(|request| respond(client.clone(), client.activity.begin_request(), request));
    let mut connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .auto_date_header(false)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .serve_connection(
                TokioIo::new(Pinging::new(Stream::new(EscapedPaths::new(stream)), client.activity.clone())),
                service
            )
    );
    tokio::select! {
        _ = &mut connection => return,
        () = until_quiet(&client, client.server.idle_timeout()) => {}
        () = client.server.services().shutdown.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = until_quiet(&client, GOAWAY_GRACE) => {}
    }
}

async fn until_quiet(client: &Client, span: Duration) {
    loop {
        let (begun, was_busy) = (client.activity.requests_begun(), client.activity.is_busy());
        tokio::time::sleep(span).await;
        if !was_busy && client.activity.requests_begun() == begun {
            return;
        }
    }
}
