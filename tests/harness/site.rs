//! Sites that follow a script and record what they are asked.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use super::{Message, Wire, tls, until};

/// It keeps its port until the tests end, so that no late request can reach anything else.
#[derive(Clone)]
pub struct Site {
    pub address: SocketAddr,
    is_secure: bool,
    seen: Arc<Mutex<Vec<Message>>>,
}

/// A port that refuses connections for as long as this is held.
pub struct DeadPort {
    pub address: SocketAddr,
    _reserved: tokio::net::TcpSocket,
}

impl Site {
    /// Answers every request with 200.
    pub fn healthy() -> Self {
        Self::http(|_, _| reply(200, &[], "hello"))
    }

    /// `answer` gets each request and the number of those before it.
    pub fn http(answer: impl Fn(&Message, usize) -> String + Send + Sync + 'static) -> Self {
        Self::answering("127.0.0.1:0", false, answer)
    }

    pub fn https(answer: impl Fn(&Message, usize) -> String + Send + Sync + 'static) -> Self {
        Self::answering("127.0.0.1:0", true, answer)
    }

    pub fn answering(
        address: &str,
        is_secure: bool,
        answer: impl Fn(&Message, usize) -> String + Send + Sync + 'static,
    ) -> Self {
        Self::listening(address, is_secure, move |site, wire| {
            let mut wire = if is_secure { tls::accept(wire) } else { wire };
            while let Some(request) = wire.message() {
                let answer = answer(&request, site.record(request.clone()));
                if answer.is_empty() || !wire.send(&answer) || answer.contains("\r\nConnection: close\r\n") {
                    return;
                }
            }
        })
    }

    /// `script` gets each connection, and records what it likes.
    pub fn raw(script: impl Fn(&Self, Wire) + Send + Sync + 'static) -> Self {
        Self::listening("127.0.0.1:0", false, script)
    }

    pub fn listening(address: &str, is_secure: bool, script: impl Fn(&Self, Wire) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let site = Self { address: listener.local_addr().unwrap(), is_secure, seen: Arc::default() };
        let shared = Arc::new((site.clone(), script));
        spawn(move || {
            while let Ok((socket, peer)) = listener.accept() {
                let shared = shared.clone();
                spawn(move || (shared.1)(&shared.0, Wire::new(socket, peer)));
            }
        });
        site
    }

    /// Returns how many came before it.
    pub fn record(&self, request: Message) -> usize {
        let mut seen = self.seen.lock().unwrap();
        seen.push(request);
        seen.len() - 1
    }

    pub fn origin(&self) -> String {
        self.address.to_string()
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme(), self.address)
    }

    /// The URL under a name that every test's curtsy resolves to loopback: `site.test`, `a.site.test` or `b.site.test`.
    pub fn url_as(&self, host: &str, path: &str) -> String {
        format!("{}://{host}:{}{path}", self.scheme(), self.address.port())
    }

    pub fn seen(&self) -> Vec<Message> {
        self.seen.lock().unwrap().clone()
    }

    pub fn targets(&self) -> Vec<String> {
        self.seen().iter().map(|request| request.target().to_owned()).collect()
    }

    #[track_caller]
    pub fn until_seen(&self, count: usize) {
        until(&format!("the site has seen {count} requests"), || self.seen.lock().unwrap().len() >= count);
    }

    fn scheme(&self) -> &str {
        if self.is_secure { "https" } else { "http" }
    }
}

impl DeadPort {
    pub fn new() -> Self {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self { address: socket.local_addr().unwrap(), _reserved: socket }
    }
}

/// A reply with its length. A site hangs up after one with `Connection: close`, or instead of an empty one.
pub fn reply(status: u16, fields: &[&str], body: &str) -> String {
    let fields: String = fields.iter().map(|field| format!("{field}\r\n")).collect();
    format!("HTTP/1.1 {status} Scripted\r\n{fields}Content-Length: {}\r\n\r\n{body}", body.len())
}

pub fn page(text: &str) -> String {
    reply(200, &["Content-Type: text/html"], &format!("<!doctype html><html><body>{text}</body></html>"))
}
