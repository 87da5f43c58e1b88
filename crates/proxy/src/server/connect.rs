//! What follows a CONNECT: TLS to intercept, plain HTTP, or something to pass through.

use std::sync::Arc;

use rustls::server::Acceptor;
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;

use super::client::{Client, Tunnel};
use super::http1::{HEAD_WITHIN, LARGEST_HEAD};
use super::speech::{SILENCE, Speech, listen};
use super::{http2, tunnel};
use crate::ca::Ca;
use crate::host::Host;
use crate::journal::Hint;
use crate::stream::Stream;
use crate::target::Target;
use crate::tls;

/// Returns the connection if HTTP/1.1 requests follow on it, and otherwise serves it to its end.
pub async fn open(client: &Client, mut stream: Stream, mut tunnel: Tunnel, ca: &Ca) -> Option<(Arc<Client>, Stream)> {
    let proxy = &client.proxy;
    if stream.unread().is_empty() && !matches!(tunnel.target.port, 80 | 443) {
        let greeting = async {
            sleep(SILENCE).await;
            tunnel::await_greeting(client, &tunnel).await
        };
        tokio::select! {
            spoke = timeout(proxy.setup.load().defaults.policy.timeouts.idle, stream.look_ahead()) => spoke.ok()?.ok()?,
            Some(passage) = Box::pin(greeting) => return passage.carry(stream).await,
        };
    }
    let speech = timeout(HEAD_WITHIN, listen(&mut stream)).await.ok()??;
    if speech == Speech::Https {
        tunnel.target = Arc::new(Target { tls: true, ..Target::clone(&tunnel.target) });
    }
    let intercepts = proxy.setup.load().place_of(&tunnel.target).1.policy.intercept;
    let inside = |tunnel| Client::new(proxy.clone(), client.peer, Some(tunnel));
    match speech {
        Speech::Http => Some((inside(tunnel), stream)),
        Speech::Https if intercepts => {
            let (stream, is_http2) = timeout(HEAD_WITHIN, intercept(client, stream, &mut tunnel, ca)).await.ok()??;
            if !is_http2 {
                return Some((inside(tunnel), stream));
            }
            Box::pin(http2::serve(inside(tunnel), stream)).await;
            None
        }
        Speech::Https | Speech::Other => {
            let left = async {
                until_hang_up(&mut stream).await;
                // Other protocols may close their own half and then wait for the answer.
                if speech == Speech::Other {
                    sleep(HEAD_WITHIN).await;
                }
            };
            let passage = tokio::select! {
                passage = Box::pin(tunnel::dig(client, &tunnel)) => passage?,
                () = left => return None,
            };
            passage.carry(stream).await
        }
    }
}

/// Also says whether the client chose HTTP/2.
async fn intercept(client: &Client, stream: Stream, tunnel: &mut Tunnel, ca: &Ca) -> Option<(Stream, bool)> {
    let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await.ok()?;
    let asked_for = start.client_hello().server_name().and_then(|name| name.parse::<Host>().ok());
    Arc::make_mut(&mut tunnel.target).server_name = asked_for.filter(|name| *name != tunnel.target.host);
    let (origin, journal) = (tunnel.target.origin(), &client.proxy.services.journal);
    let config = ca.server_for(tunnel.target.certified_host()).inspect_err(|error| tracing::warn!(origin, "{error}"));
    let stream = start.into_stream(config.ok()?).await.inspect_err(|error| {
        journal.hint(Hint::CertificateRejected, Some(origin), || {
            format!(
                "A client broke off its TLS handshake ({error}), so it probably does not trust curtsy's certificate. Start \
                 it with `curtsy run -- COMMAND`, or have it trust the CA that `curtsy ca` prints."
            )
        });
    });
    let stream = stream.ok()?;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::H2);
    Some((Stream::new(stream), is_http2))
}

async fn until_hang_up(stream: &mut Stream) {
    while stream.unread().len() < LARGEST_HEAD {
        if !matches!(stream.look_ahead().await, Ok(true)) {
            return;
        }
    }
    std::future::pending().await
}
