//! An HTTP/2 connection to a site, which requests share without waiting for each other.
//!
//! A download that its client does not read keeps its stream and a full stream window. So a connection takes no more
//! requests than the site allows at once, and its own window is larger than all of theirs together.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::client::conn::http2::{Builder, Connection, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;

use super::lenient::MAX_HEAD;
use crate::base::stream::Stream;
use crate::base::upload::UploadBody;

/// The pool keeps one, and so does each request until its reply has ended.
#[derive(Clone)]
pub struct Http2Handle {
    pub sender: SendRequest<UploadBody>,
    /// Polled by a task, and shared since only it knows the site's limit on streams.
    connection: Arc<Mutex<Connection<TokioIo<Stream>, UploadBody, TokioExecutor>>>,
}

impl Http2Handle {
    pub async fn open(stream: Stream) -> hyper::Result<Self> {
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            // Until the site's SETTINGS have come.
            .initial_max_send_streams(1)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEAD as u32)
            .handshake(TokioIo::new(stream))
            .await?;
        let connection = Arc::new(Mutex::new(connection));
        let polled = connection.clone();
        tokio::spawn(poll_fn(move |cx| Pin::new(&mut *polled.lock()).poll(cx)));
        Ok(Self { sender, connection })
    }

    pub fn is_full(&self) -> bool {
        // The task and the pool hold the two that are not requests.
        let requests = Arc::strong_count(&self.connection).saturating_sub(2);
        requests > 0 && requests >= self.connection.lock().current_max_send_streams().min(MAX_STREAMS as usize)
    }
}

/// Enough for 80 Mbit/s over 100 ms, and a bound on what a slow client makes us hold.
const STREAM_WINDOW: u32 = 1 << 20;
/// The least that RFC 9113 recommends to a server.
const MAX_STREAMS: u32 = 100;
/// Twice what the streams can fill, since a window is given back only in large steps.
const CONNECTION_WINDOW: u32 = 2 * MAX_STREAMS * STREAM_WINDOW;
const PING_AFTER: Duration = Duration::from_secs(30);
