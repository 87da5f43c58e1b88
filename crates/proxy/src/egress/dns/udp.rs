//! Queries to one name server over UDP.
//!
//! Queries that overlap share a socket, so that thousands of unanswered ones take few descriptors. A socket carries only
//! a few, so that its port stays as hard to guess as RFC 5452 asks.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::serialize::binary::{BinDecodable, BinDecoder};
use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::Family;

pub struct UdpClient {
    pub address: SocketAddr,
    current: Mutex<Weak<Port>>,
}

/// Closes when its last query ends.
struct Port {
    shared: Arc<Shared>,
    _reader: AbortOnDropHandle<()>,
}

struct Shared {
    socket: UdpSocket,
    waiting: Mutex<Waiting>,
}

struct Waiting {
    queries: Vec<(Key, oneshot::Sender<Reply>)>,
    /// How many more the socket takes.
    room: usize,
}

/// The id and the question, which a reply must repeat.
type Key = (u16, Query);
type Reply = io::Result<Vec<u8>>;

impl UdpClient {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, current: Mutex::default() }
    }

    /// Waits for as long as it is polled.
    pub async fn exchange(&self, query: &[u8]) -> Reply {
        let (sender, mut reply) = oneshot::channel();
        let port = self.register(key_of(query).ok_or(io::ErrorKind::InvalidInput)?, sender)?;
        port.shared.socket.send(query).await?;
        if let Ok(reply) = timeout(RESEND_AFTER, &mut reply).await {
            return reply.map_err(io::Error::other)?;
        }
        port.shared.socket.send(query).await?;
        reply.await.map_err(io::Error::other)?
    }

    fn register(&self, key: Key, sender: oneshot::Sender<Reply>) -> io::Result<Arc<Port>> {
        let mut current = self.current.lock();
        let port = match current.upgrade() {
            Some(port) if port.shared.waiting.lock().room > 0 => port,
            _ => Arc::new(Port::open(self.address)?),
        };
        *current = Arc::downgrade(&port);
        let mut waiting = port.shared.waiting.lock();
        waiting.room -= 1;
        waiting.queries.push((key, sender));
        drop(waiting);
        Ok(port)
    }
}

impl Port {
    /// A connected socket hears only the server, and learns at once if nothing listens there.
    fn open(server: SocketAddr) -> io::Result<Self> {
        let socket = std::net::UdpSocket::bind((Family::of(server.ip()).unspecified(), 0))?;
        socket.connect(server)?;
        socket.set_nonblocking(true)?;
        let waiting = Mutex::new(Waiting { queries: Vec::new(), room: QUERIES_PER_SOCKET });
        let shared = Arc::new(Shared { socket: UdpSocket::from_std(socket)?, waiting });
        Ok(Self { _reader: AbortOnDropHandle::new(tokio::spawn(shared.clone().read_replies())), shared })
    }
}

impl Shared {
    async fn read_replies(self: Arc<Self>) {
        let mut buffer = vec![0; MAX_REPLY];
        loop {
            match self.socket.recv(&mut buffer).await {
                Ok(length) => self.deliver(&buffer[..length]),
                Err(error) => self.fail_all(&error),
            }
        }
    }

    fn deliver(&self, reply: &[u8]) {
        let Some(key) = key_of(reply) else { return };
        for (_, sender) in self.waiting.lock().queries.extract_if(.., |(asked, _)| *asked == key) {
            let _ = sender.send(Ok(reply.to_vec()));
        }
    }

    fn fail_all(&self, error: &io::Error) {
        for (_, sender) in self.waiting.lock().queries.drain(..) {
            let _ = sender.send(Err(error.kind().into()));
        }
    }
}

fn key_of(message: &[u8]) -> Option<Key> {
    let mut decoder = BinDecoder::new(message);
    decoder.read_slice(HEADER_BYTES).ok()?;
    Some((u16::from_be_bytes(*message.first_chunk()?), Query::read(&mut decoder).ok()?))
}

const HEADER_BYTES: usize = 12;
const MAX_REPLY: usize = 4096;
const QUERIES_PER_SOCKET: usize = 64;
/// So that a lost packet does not cost the whole timeout.
const RESEND_AFTER: Duration = Duration::from_secs(1);
