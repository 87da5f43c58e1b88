//! HTTP/2 towards a client, inside a tunnel. Each stream is a request like any other.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::client::Client;
use super::http1::LARGEST_HEAD;
use super::relay::respond;
use crate::stream::Stream;

const MOST_STREAMS: u32 = 256;
/// Large uploads wait unread in their streams' windows, so the connection's must hold many of those.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 16 << 20;
/// How long a client gets to acknowledge a GOAWAY once nothing is left to answer.
const FAREWELL: Duration = Duration::from_secs(1);

pub async fn serve(client: Arc<Client>, stream: Stream) {
    let proxy = &client.proxy;
    let _working = proxy.working.clone();
    let service = service_fn(|request| respond(client.begin_request(), request));
    let mut connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .auto_date_header(false)
            .max_concurrent_streams(MOST_STREAMS)
            .max_header_list_size(LARGEST_HEAD as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        _ = &mut connection => return,
        () = until_quiet(&client, proxy.setup.load().defaults.policy.timeouts.idle) => {}
        () = proxy.services.until_stopping() => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = until_quiet(&client, FAREWELL) => {}
    }
}

async fn until_quiet(client: &Client, span: Duration) {
    loop {
        let (begun, was_busy) = (client.requests_begun(), client.is_busy());
        tokio::time::sleep(span).await;
        if !was_busy && client.requests_begun() == begun {
            return;
        }
    }
}
