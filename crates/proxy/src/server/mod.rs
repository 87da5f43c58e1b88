//! The proxy's port: clients' connections, and the requests and tunnels on them.

mod client;
mod connect;
mod escape;
mod http1;
mod http2;
mod record;
mod relay;
mod speech;
mod tunnel;
mod watched;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use client::Busy;
use client::{Client, Handover};
pub use escape::escape_target;
pub use record::ACCESS;
pub use speech::{Speech, recognise};

use crate::ca::Ca;
use crate::ending::Ending;
use crate::journal::Hint;
use crate::proxy::Proxy;
use crate::refusal::Refusal;
use crate::stream::Stream;

/// Connections that may be in the middle of being turned away. Past that they are just closed.
const MOST_TURNED_AWAY: usize = 16;
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);

impl Proxy {
    /// Serves until [`Self::shut_down`].
    pub async fn serve(self: Arc<Self>, listener: TcpListener, ca: Arc<Ca>) {
        let room = Arc::new(Semaphore::new(self.most_clients));
        let doorstep = Arc::new(Semaphore::new(MOST_TURNED_AWAY));
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = self.services.until_stopping() => return,
            };
            let (socket, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    // Out of descriptors, the same connection would fail again at once.
                    tracing::debug!("Cannot accept a connection: {error}");
                    tokio::time::sleep(AFTER_FAILED_ACCEPT).await;
                    continue;
                }
            };
            let admitted = self.setup.load().access.admit_client(peer.ip());
            match admitted.and_then(|()| room.clone().try_acquire_owned().map_err(|_| self.too_many_clients())) {
                Ok(place) => {
                    drop(tokio::spawn(serve_client(Client::new(self.clone(), peer, None), socket, ca.clone(), place)))
                }
                Err(refusal) => {
                    self.services.metrics.other.count_request(refusal.ending, Duration::ZERO);
                    if let Ok(place) = doorstep.clone().try_acquire_owned() {
                        tokio::spawn(async move { (http1::turn_away(Stream::new(socket), refusal).await, place) });
                    }
                }
            }
        }
    }

    fn too_many_clients(&self) -> Refusal {
        let sentence = format!(
            "{} clients are connected, the most that the limit on open files allows; use fewer, or raise `ulimit -Hn`.",
            self.most_clients
        );
        self.services.journal.hint(Hint::OutOfFiles, None, || sentence.clone());
        Refusal::new(Ending::QueueFull, sentence)
            .error_type("connection_limit_reached")
            .retry_after(Duration::from_secs(1))
    }
}

/// What is rare is boxed, since this future is all that an idle connection costs.
async fn serve_client(client: Arc<Client>, socket: TcpStream, ca: Arc<Ca>, _place: OwnedSemaphorePermit) {
    let _ = socket.set_nodelay(true);
    let mut next = Some((client, Stream::new(socket)));
    while let Some((client, stream)) = next.take() {
        next = match http1::serve(&client, stream).await {
            Some((stream, Handover::Connect(tunnel))) => Box::pin(connect::open(&client, stream, *tunnel, &ca)).await,
            Some((stream, Handover::Splice(site))) => {
                Box::pin(tunnel::splice(stream, site.0, site.1, None)).await;
                None
            }
            None => None,
        };
    }
}
