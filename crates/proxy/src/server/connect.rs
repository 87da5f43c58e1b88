//! What follows a CONNECT: TLS to intercept, plain HTTP, or something to pass through.

use std::sync::Arc;

use rustls::server::Acceptor;
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;

use super::client::{Client, Tunnel};
use super::detect::{SILENCE, TunnelProtocol, offer_in, read_protocol};
use super::http1::{HEAD_WITHIN, MAX_HEAD};
use super::tunnel_turns::TunnelTurns;
use super::{http2, tunnel};
use crate::base::notices::Hint;
use crate::base::stream::Stream;
use crate::base::target::Target;
use crate::base::tls;
use crate::ca::Ca;
use configuration::Host;

/// Returns the connection if HTTP/1.1 requests follow on it, and otherwise serves it to its end.
pub async fn open(client: &Client, mut stream: Stream, mut tunnel: Tunnel, ca: &Ca) -> Option<(Arc<Client>, Stream)> {
    if stream.unread().is_empty() && !matches!(tunnel.target.port, 80 | 443) {
        let greeting = async {
            sleep(SILENCE).await;
            tunnel::await_greeting(client, &tunnel).await
        };
        tokio::select! {
            spoke = timeout(client.server.idle_timeout(), stream.look_ahead()) => spoke.ok()?.ok()?,
            Some(site) = Box::pin(greeting) => {
                Box::pin(tunnel::carry(&client.server, stream, site, None)).await;
                return None;
            }
        };
    }
    let protocol = timeout(HEAD_WITHIN, read_protocol(&mut stream)).await.ok()??;
    if protocol == TunnelProtocol::Https {
        tunnel.target = Arc::new(Target { tls: true, ..Target::clone(&tunnel.target) });
    }
    let intercepts = client.server.setup().lookup(&tunnel.target).1.policy.intercept;
    let inside = |tunnel| Client::new(client.server.clone(), client.peer, client.run.clone(), Some(tunnel));
    match protocol {
        TunnelProtocol::Http => Some((inside(tunnel), stream)),
        TunnelProtocol::Https if intercepts => {
            let (stream, is_http2) = timeout(HEAD_WITHIN, intercept(client, stream, &mut tunnel, ca)).await.ok()??;
            if !is_http2 {
                return Some((inside(tunnel), stream));
            }
            Box::pin(http2::serve(inside(tunnel), stream)).await;
            None
        }
        TunnelProtocol::Https | TunnelProtocol::Other => {
            let left = async {
                until_hang_up(&mut stream).await;
                // Other protocols may close their own half and then wait for the answer.
                if protocol == TunnelProtocol::Other {
                    sleep(HEAD_WITHIN).await;
                }
            };
            let site = tokio::select! {
                site = Box::pin(tunnel::open(client, &tunnel)) => site?,
                () = left => return None,
            };
            let turns = (protocol == TunnelProtocol::Https)
                .then(|| TunnelTurns::new(client, &tunnel, site.exit.clone(), offer_in(stream.unread())));
            Box::pin(tunnel::carry(&client.server, stream, site, turns)).await;
            None
        }
    }
}

/// Also says whether the client chose HTTP/2.
async fn intercept(client: &Client, stream: Stream, tunnel: &mut Tunnel, ca: &Ca) -> Option<(Stream, bool)> {
    let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await.ok()?;
    let asked_for = start.client_hello().server_name().and_then(|name| name.parse::<Host>().ok());
    Arc::make_mut(&mut tunnel.target).server_name = asked_for.filter(|name| *name != tunnel.target.host);
    let (origin, notices) = (tunnel.target.origin(), &client.server.services().notices);
    let config = ca.server_for(tunnel.target.certified_host()).inspect_err(|error| tracing::warn!(origin, "{error}"));
    if let Some(run) = &client.run {
        run.count_handshake();
    }
    let stream = start.into_stream(config.ok()?).await.inspect_err(|error| {
        notices.hint(Hint::CertificateRejected, Some(origin), || {
            let remedy = match client.run {
                Some(_) => "It may have its own list of CAs: have it trust the file in $SSL_CERT_FILE",
                None => "Start it with `curtsy run -- COMMAND`, or have it trust the CA that `curtsy ca` prints",
            };
            format!("A client broke off its TLS handshake ({error}), so it probably does not trust curtsy's certificate. {remedy}.")
        });
    });
    let stream = stream.ok()?;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::H2);
    Some((Stream::new(stream), is_http2))
}

async fn until_hang_up(stream: &mut Stream) {
    while stream.unread().len() < MAX_HEAD {
        if !matches!(stream.look_ahead().await, Ok(true)) {
            return;
        }
    }
    std::future::pending().await
}
