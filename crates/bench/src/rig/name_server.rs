//! A DNS server for any number of names, each of which says by its first word how it is answered.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

/// `live-…` has the address 127.0.0.1, `broken-…` gets SERVFAIL, `mute-…` gets no answer, and the rest do not exist.
pub struct NameServer {
    address: SocketAddr,
    _answering: JoinSet<()>,
}

impl NameServer {
    pub async fn start() -> Result<Self> {
        let (socket, mut answering) = (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?, JoinSet::new());
        // Room for the queries of a burst, so that the only ones without an answer are those that should get none.
        socket2::SockRef::from(&socket).set_recv_buffer_size(16 << 20)?;
        let address = socket.local_addr()?;
        answering.spawn(async move {
            let mut query = [0; 512];
            while let Ok((length, peer)) = socket.recv_from(&mut query).await {
                if let Some(reply) = reply_to(&query[..length]) {
                    let _ = socket.send_to(&reply, peer).await;
                }
            }
        });
        Ok(Self { address, _answering: answering })
    }

    /// The line of configuration that makes curtsy ask it, and nothing else.
    pub fn setting(&self) -> String {
        format!("nameservers = ['{}']\n", self.address)
    }
}

fn reply_to(query: &[u8]) -> Option<Vec<u8>> {
    let (header, rest) = query.split_at_checked(12)?;
    let name_length = rest.iter().position(|&byte| byte == 0)? + 1;
    let question = rest.get(..name_length + 4)?;
    let (code, record): (u8, &[u8]) = match question[1..].split(|&byte| byte == b'-').next()? {
        b"live" if question[name_length..].starts_with(&TYPE_A) => (0, &LOOPBACK_RECORD),
        b"live" => (0, &[]),
        b"broken" => (SERVFAIL, &[]),
        b"mute" => return None,
        _ => (NXDOMAIN, &[]),
    };
    let flags_and_counts = [0x81, 0x80 | code, 0, 1, 0, u8::from(!record.is_empty()), 0, 0, 0, 0];
    Some([&header[..2], &flags_and_counts, question, record].concat())
}

const TYPE_A: [u8; 2] = [0, 1];
const SERVFAIL: u8 = 2;
const NXDOMAIN: u8 = 3;
/// A pointer to the question's name, type A, class IN, a TTL of 60 s, and the address with its length.
const LOOPBACK_RECORD: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1];
