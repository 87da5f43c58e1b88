//! Telling from its first bytes what a client speaks inside a tunnel.

use std::time::Duration;

use rustls::server::Acceptor;
use tokio::time::timeout;

use super::http1::{HEAD_WITHIN, MAX_HEAD};
use crate::base::stream::Stream;
use crate::base::tls;

#[derive(Debug, PartialEq, Eq)]
pub enum TunnelProtocol {
    Https,
    Http,
    Other,
}

/// The best protocol that a ClientHello offers. TLS is taken for HTTPS unless that is `Other`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Offer {
    /// Also for a hello that is too old for us to read.
    Other,
    Nothing,
    Http1,
    Http2,
}

/// A client that is silent for this long may be waiting for a server that speaks first, as in SMTP.
pub const SILENCE: Duration = Duration::from_secs(1);
const TLS_HANDSHAKE: u8 = 0x16;
const MAX_METHOD: usize = 20;

pub async fn read_protocol(stream: &mut Stream) -> Option<TunnelProtocol> {
    loop {
        if let Some(protocol) = detect_protocol(stream.unread()) {
            return Some(protocol);
        }
        // Something that only begins like a request line may be waiting for its answer.
        let is_text = stream.unread().first().is_some_and(|&first| first != TLS_HANDSHAKE);
        match timeout(if is_text { SILENCE } else { HEAD_WITHIN }, stream.look_ahead()).await {
            Ok(Ok(true)) => {}
            Ok(Ok(false)) | Err(_) if is_text => return Some(TunnelProtocol::Other),
            _ => return None,
        }
    }
}

/// `None` until there are enough bytes to tell.
pub fn detect_protocol(bytes: &[u8]) -> Option<TunnelProtocol> {
    if *bytes.first()? == TLS_HANDSHAKE {
        return Some(if read_offer(bytes)? == Offer::Other { TunnelProtocol::Other } else { TunnelProtocol::Https });
    }
    let method = bytes.iter().take_while(|byte| byte.is_ascii_uppercase() || **byte == b'-').count();
    if method == 0 || method > MAX_METHOD || *bytes.get(method)? != b' ' {
        return Some(TunnelProtocol::Other);
    }
    match bytes.iter().position(|&byte| byte == b'\n') {
        Some(end) if bytes[..end].windows(8).any(|word| word == b" HTTP/1.") => Some(TunnelProtocol::Http),
        Some(_) => Some(TunnelProtocol::Other),
        None => (bytes.len() > MAX_HEAD).then_some(TunnelProtocol::Http),
    }
}

/// What the ClientHello at the start of `bytes` offers.
pub fn offer_in(bytes: &[u8]) -> Offer {
    read_offer(bytes).unwrap_or(Offer::Other)
}

/// `None` until the ClientHello is whole.
fn read_offer(mut bytes: &[u8]) -> Option<Offer> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        let hello = acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok());
        let Some(hello) = hello else { return Some(Offer::Other) };
        if let Some(hello) = hello {
            let offer = |protocol: &[u8]| match protocol {
                tls::H2 => Offer::Http2,
                _ if protocol.starts_with(b"http/1.") => Offer::Http1,
                _ => Offer::Other,
            };
            let best = hello.client_hello().alpn().and_then(|protocols| protocols.map(offer).max());
            return Some(best.unwrap_or(Offer::Nothing));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn first_bytes_tell_http_from_what_only_looks_like_it() {
        assert_eq!(detect_protocol(b"GET /ws HTTP/1.1\r\nHo"), Some(TunnelProtocol::Http));
        for undecided in [&b""[..], b"GE", b"GET /w", b"\x16\x03\x01\x02"] {
            assert_eq!(detect_protocol(undecided), None);
        }
        for other in
            [&b"SSH-2.0-OpenSSH\r\n"[..], b"GET key\r\n", b"PRI * HTTP/2.0\r\n", b"*1\r\n", b"\x16nonsense here"]
        {
            assert_eq!(detect_protocol(other), Some(TunnelProtocol::Other), "{other:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn more_bytes_never_change_a_decision(start in "(GET |\x16\x03\x01|)", rest in prop::collection::vec(any::<u8>(), 0..80)) {
            let bytes = [start.as_bytes(), &rest].concat();
            let decisions: Vec<_> = (0..=bytes.len()).filter_map(|length| detect_protocol(&bytes[..length])).collect();
            prop_assert!(decisions.windows(2).all(|pair| pair[0] == pair[1]));
        }
    }
}
