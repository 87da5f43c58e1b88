//! What follows a CONNECT: TLS to intercept, plain HTTP, or something to pass through.

use std::sync::Arc;
use std::time::Duration;

use rustls::server::Acceptor;
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;

use super::client::{Client, Tunnel};
use super::http1::{HEAD_WITHIN, LARGEST_HEAD};
use super::{http2, tunnel};
use crate::ca::Ca;
use crate::host::Host;
use crate::journal::Hint;
use crate::stream::Stream;
use crate::target::Target;
use crate::tls;

#[derive(Debug, PartialEq, Eq)]
enum Speech {
    Https,
    Http,
    Other,
}

/// A client that is silent for this long may be waiting for a server that speaks first, as in SMTP.
const SILENCE: Duration = Duration::from_secs(1);
const TLS_HANDSHAKE: u8 = 0x16;
const LONGEST_METHOD: usize = 20;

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

async fn listen(stream: &mut Stream) -> Option<Speech> {
    loop {
        if let Some(speech) = recognise(stream.unread()) {
            return Some(speech);
        }
        // Something that only begins like a request line may be waiting for its answer.
        let is_text = stream.unread().first().is_some_and(|&first| first != TLS_HANDSHAKE);
        match timeout(if is_text { SILENCE } else { HEAD_WITHIN }, stream.look_ahead()).await {
            Ok(Ok(true)) => {}
            Ok(Ok(false)) | Err(_) if is_text => return Some(Speech::Other),
            _ => return None,
        }
    }
}

/// `None` until there are enough bytes to tell.
fn recognise(bytes: &[u8]) -> Option<Speech> {
    if *bytes.first()? == TLS_HANDSHAKE {
        return recognise_tls(bytes);
    }
    let method = bytes.iter().take_while(|byte| byte.is_ascii_uppercase() || **byte == b'-').count();
    if method == 0 || method > LONGEST_METHOD || *bytes.get(method)? != b' ' {
        return Some(Speech::Other);
    }
    match bytes.iter().position(|&byte| byte == b'\n') {
        Some(end) if bytes[..end].windows(8).any(|word| word == b" HTTP/1.") => Some(Speech::Http),
        Some(_) => Some(Speech::Other),
        None => (bytes.len() > LARGEST_HEAD).then_some(Speech::Http),
    }
}

/// TLS is taken for HTTPS unless it offers only other protocols, or is too old for us to speak.
fn recognise_tls(mut bytes: &[u8]) -> Option<Speech> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        let hello = acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok());
        let Some(hello) = hello else { return Some(Speech::Other) };
        if let Some(hello) = hello {
            let is_http = |protocol: &[u8]| protocol == tls::H2 || protocol.starts_with(b"http/1.");
            let offers_http = hello.client_hello().alpn().is_none_or(|mut protocols| protocols.any(is_http));
            return Some(if offers_http { Speech::Https } else { Speech::Other });
        }
    }
    None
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn first_bytes_tell_http_from_what_only_looks_like_it() {
        assert_eq!(recognise(b"GET /ws HTTP/1.1\r\nHo"), Some(Speech::Http));
        for undecided in [&b""[..], b"GE", b"GET /w", b"\x16\x03\x01\x02"] {
            assert_eq!(recognise(undecided), None);
        }
        for other in
            [&b"SSH-2.0-OpenSSH\r\n"[..], b"GET key\r\n", b"PRI * HTTP/2.0\r\n", b"*1\r\n", b"\x16nonsense here"]
        {
            assert_eq!(recognise(other), Some(Speech::Other), "{other:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn more_bytes_never_change_a_decision(start in "(GET |\x16\x03\x01|)", rest in prop::collection::vec(any::<u8>(), 0..80)) {
            let bytes = [start.as_bytes(), &rest].concat();
            let decisions: Vec<_> = (0..=bytes.len()).filter_map(|length| recognise(&bytes[..length])).collect();
            prop_assert!(decisions.windows(2).all(|pair| pair[0] == pair[1]));
        }
    }
}
