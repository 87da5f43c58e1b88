//! An HTTP/2 client and an HTTP/2 site.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Curtsy, Message, PATIENCE, Site, Wire, reply, tls};

/// One intercepted connection.
pub struct Client {
    sender: SendRequest<Bytes>,
    origin: String,
    proxy: SocketAddr,
}

/// A request that has been sent.
pub struct Stream {
    response: ResponseFuture,
    pub upload: SendStream<Bytes>,
    proxy: SocketAddr,
}

/// What a site does with a request.
pub enum Act {
    Answer(u16, &'static str),
    AnswerWithTrailer(&'static str, &'static str),
    Reset(Reason),
    /// Answers 200 with so many bytes.
    Download(usize),
}

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

impl Client {
    pub fn new(curtsy: &Curtsy, site: &Site) -> Self {
        let connector = TlsConnector::from(tls::client(&curtsy.home.path("state/ca.pem"), &["h2"]));
        let tunnel = curtsy.tunnel(&site.origin(), &[]);
        let sender = wait(async {
            let stream = connector.connect(site.address.ip().into(), for_tokio(tunnel)).await.unwrap();
            let (sender, connection) = h2::client::handshake(stream).await.unwrap();
            tokio::spawn(connection);
            sender
        });
        Self { sender, origin: site.origin(), proxy: curtsy.proxy }
    }

    pub fn get(&self, path: &str) -> Stream {
        self.send("GET", path, &[], Some(""))
    }

    /// Without a `body`, the upload stays open. No length is announced.
    pub fn send(&self, method: &str, path: &str, fields: &[(&str, &str)], body: Option<&'static str>) -> Stream {
        let request = Request::builder().method(method).uri(format!("https://{}{path}", self.origin));
        let request = fields.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut sender = wait(self.sender.clone().ready()).unwrap();
        let (response, mut upload) = sender.send_request(request.body(()).unwrap(), body == Some("")).unwrap();
        if let Some(body) = body.filter(|body| !body.is_empty()) {
            upload.send_data(body.into(), true).unwrap();
        }
        Stream { response, upload, proxy: self.proxy }
    }
}

impl Stream {
    /// Waits for the head, and leaves the body unread for as long as the result is kept.
    pub fn unread(self) -> Response<RecvStream> {
        wait(self.response).unwrap()
    }

    /// A stream that is reset before its head has status 0.
    pub fn reply(self) -> Message {
        wait(async {
            let Ok(response) = self.response.await else {
                return Message { is_whole: false, ..Message::new("HTTP/2 0".into(), Vec::new(), self.proxy) };
            };
            let (head, body) = response.into_parts();
            read(Message::new(format!("HTTP/2 {}", head.status), pairs(&head.headers), self.proxy), body).await
        })
    }
}

/// It offers these protocols, and answers HTTP/1.1 with 200.
pub fn site(protocols: &[&str], act: impl Fn(&Message, usize) -> Act + Send + Sync + 'static) -> Site {
    site_with_streams(u32::MAX, protocols, act)
}

/// The same, with a limit on the streams of a connection.
pub fn site_with_streams(
    streams: u32,
    protocols: &[&str],
    act: impl Fn(&Message, usize) -> Act + Send + Sync + 'static,
) -> Site {
    let (acceptor, act) = (TlsAcceptor::from(tls::server(protocols)), Arc::new(act));
    Site::listening("127.0.0.1:0", true, move |site, wire| {
        let peer = wire.socket.peer_addr().unwrap();
        RUNTIME.block_on(async {
            let stream = acceptor.accept(for_tokio(wire)).await.ok()?;
            if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
                return answer_http1(site, stream, peer).await;
            }
            let mut connection =
                h2::server::Builder::new().max_concurrent_streams(streams).handshake(stream).await.ok()?;
            loop {
                let (request, respond) = connection.accept().await?.ok()?;
                let (site, act, (head, body)) = (site.clone(), act.clone(), request.into_parts());
                let request = Message::new(format!("{} {} HTTP/2", head.method, head.uri), pairs(&head.headers), peer);
                tokio::spawn(async move {
                    let request = read(request, body).await;
                    perform(act(&request, site.record(request.clone())), respond)
                });
            }
        });
    })
}

fn perform(act: Act, mut respond: SendResponse<Bytes>) -> Result<(), h2::Error> {
    let head = |status| Response::builder().status(status).body(()).unwrap();
    match act {
        Act::Answer(status, body) => respond.send_response(head(status), false)?.send_data(body.into(), true)?,
        Act::AnswerWithTrailer(name, value) => {
            let mut body = respond.send_response(head(200), false)?;
            body.send_data("hello".into(), false)?;
            body.send_trailers(HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]))?;
        }
        Act::Download(bytes) => respond.send_response(head(200), false)?.send_data(vec![b'x'; bytes].into(), true)?,
        Act::Reset(reason) => respond.send_reset(reason),
    }
    Ok(())
}

async fn answer_http1(site: &Site, stream: tokio_rustls::server::TlsStream<TcpStream>, peer: SocketAddr) -> Option<()> {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    let mut lines = BufReader::new(stream).lines();
    loop {
        site.record(Message::new(lines.next_line().await.ok()??, Vec::new(), peer));
        while !lines.next_line().await.ok()??.is_empty() {}
        lines.get_mut().write_all(reply(200, &[], "hello").as_bytes()).await.ok()?;
    }
}

async fn read(mut message: Message, mut body: RecvStream) -> Message {
    while let Some(Ok(data)) = body.data().await.inspect(|data| message.is_whole = data.is_ok()) {
        message.body.extend_from_slice(&data);
        let _ = body.flow_control().release_capacity(data.len());
    }
    message.trailers = body.trailers().await.ok().flatten().as_ref().map(pairs).unwrap_or_default();
    message
}

fn pairs(fields: &HeaderMap) -> Vec<(String, String)> {
    fields.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned())).collect()
}

fn for_tokio(wire: Wire) -> TcpStream {
    wire.socket.set_nonblocking(true).unwrap();
    TcpStream::from_std(wire.socket).unwrap()
}

fn wait<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await.unwrap() })
}
