//! HTTP/2 frame by frame, for what no well-behaved library would send.

use super::{Curtsy, Site, Wire, tls};

pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const GOAWAY: u8 = 7;
pub const CONTINUATION: u8 = 9;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// `GET https://a/` in HPACK.
pub const GET: &[u8] = b"\x82\x87\x84\x01\x01a";

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

pub fn bare_http2(curtsy: &Curtsy, site: &Site) -> Wire {
    let trust = tls::client(&curtsy.home.path("state/ca.pem"), &["h2"]);
    let mut wire = tls::connect(curtsy.tunnel(&site.origin(), &[]), "site.test", trust);
    assert!(wire.send([PREFACE, &frame(SETTINGS, 0, 0, &[])].concat()));
    wire
}

/// Skips frames up to the end of the next one of this kind.
pub fn skip_to(kind: u8, wire: &mut Wire) -> Option<()> {
    loop {
        let head = wire.bytes(9)?;
        wire.bytes(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize)?;
        if head[3] == kind {
            return Some(());
        }
    }
}
