//! Small proxies to use as exits. They take every name to mean loopback.

use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Message, Site, Wire, basic, reply, tls};

pub struct Exit {
    /// Records each CONNECT, whole URL and SOCKS request, the last as `SOCKS host:port`.
    pub server: Site,
    scheme: &'static str,
    mood: Arc<Mutex<Mood>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mood {
    Works,
    HangsUp,
    /// So many times, and then it works.
    Answers502(usize),
    StaysSilent,
    /// With this status, and nothing that shows the reply to be its own.
    AnswersUnmarked(u16),
    /// It agrees to a CONNECT or a SOCKS request, and hangs up.
    GrantsFalsely,
    /// It answers CONNECT with this status, and forwards plain requests.
    RefusesTunnels(u16),
    /// As a proxy does that has no room for another client.
    IgnoresOptions,
    /// With this SOCKS reply code.
    Replies(u8),
}

const LOGIN: &str = "account-77:s3cr3t@/:x";
const LOGIN_IN_A_URL: &str = "account-77:s3cr3t%40%2F%3Ax";

impl Exit {
    pub fn new(scheme: &'static str) -> Self {
        let mood = Arc::new(Mutex::new(Mood::Works));
        let shared = mood.clone();
        let server = Site::raw(move |server, wire| {
            let _ = match scheme {
                "http" => serve_http(server, wire, &shared),
                "https" => serve_http(server, tls::accept(wire), &shared),
                _ => serve_socks(server, wire, &shared),
            };
        });
        Self { server, scheme, mood }
    }

    /// Its `[[exits]]` entry.
    pub fn listed_as(&self, name: &str) -> String {
        format!("[[exits]]\nname = '{name}'\nurl = '{}://{LOGIN_IN_A_URL}@{}'\n", self.scheme, self.server.address)
    }

    /// A SOCKS exit can only grant falsely, or reply with a code.
    pub fn turns(&self, mood: Mood) {
        *self.mood.lock().unwrap() = mood;
    }
}

/// The `[[exits]]` entries of direct exits with these names, each with these further lines.
pub fn direct_exits(names: &str, lines: &str) -> String {
    names.split(' ').map(|name| format!("[[exits]]\nname = '{name}'\n{lines}\n")).collect()
}

fn serve_http(server: &Site, mut client: Wire, mood: &Mutex<Mood>) -> Option<()> {
    let request = client.message()?;
    server.record(request.clone());
    let now = *mood.lock().unwrap();
    if now == Mood::StaysSilent || now == Mood::IgnoresOptions && request.method() == "OPTIONS" {
        return client.ends().then_some(());
    }
    let mut refuse = |status, field| client.send(reply(status, &[field, "Connection: close"], "")).then_some(());
    match &mut *mood.lock().unwrap() {
        Mood::HangsUp => return None,
        Mood::Answers502(left @ 1..) => {
            *left -= 1;
            return refuse(502, "X-Squid-Error: ERR_READ_ERROR");
        }
        Mood::AnswersUnmarked(status) => return refuse(*status, "Content-Type: text/html"),
        Mood::RefusesTunnels(status) if request.method() == "CONNECT" => return refuse(*status, "Server: test"),
        Mood::GrantsFalsely if request.method() == "CONNECT" => return refuse(200, "Proxy-Agent: test"),
        Mood::GrantsFalsely => return None,
        _ => {}
    }
    if request.field("proxy-authorization") != Some(&basic(LOGIN)) {
        return refuse(407, "Proxy-Authenticate: Basic");
    }
    let target = request.target().trim_start_matches("http://");
    let (authority, path) = target.split_at(target.find('/').unwrap_or(target.len()));
    let Some(mut site) = dial(authority.rsplit_once(':')?.1.parse().ok()?) else {
        return refuse(503, "X-Squid-Error: ERR_CONNECT_FAIL");
    };
    if request.method() == "CONNECT" {
        client.send("HTTP/1.0 200 Connection established\r\n\r\n");
        return splice(client, site);
    }
    site.send(format!("{} {path} HTTP/1.1\r\n{}\r\n{}", request.method(), end_to_end(&request), request.text()));
    let answer = site.message()?;
    let head = format!("{}\r\n{}Connection: close\r\n\r\n", answer.line, end_to_end(&answer));
    client.send(head + &answer.text()).then_some(())
}

fn end_to_end(message: &Message) -> String {
    let stays = |name: &str| ["connection", "upgrade", "proxy-authorization"].contains(&&*name.to_lowercase());
    message.fields.iter().filter(|(name, _)| !stays(name)).map(|(name, value)| format!("{name}: {value}\r\n")).collect()
}

/// RFC 1928, with the password of RFC 1929.
fn serve_socks(server: &Site, mut client: Wire, mood: &Mutex<Mood>) -> Option<()> {
    let counted = |client: &mut Wire| {
        let length = client.bytes(1)?[0];
        String::from_utf8(client.bytes(length.into())?).ok()
    };
    let _version_and_methods = (client.bytes(1)?, counted(&mut client)?);
    client.send([5, 2]);
    client.bytes(1)?;
    let is_known = format!("{}:{}", counted(&mut client)?, counted(&mut client)?) == LOGIN;
    client.send([1, u8::from(!is_known)]);
    let host = match client.bytes(4)?[3] {
        1 => Ipv4Addr::from(<[u8; 4]>::try_from(client.bytes(4)?).ok()?).to_string(),
        _ => counted(&mut client)?,
    };
    let port = u16::from_be_bytes(client.bytes(2)?.try_into().ok()?);
    server.record(Message::new(format!("SOCKS {host}:{port}"), Vec::new(), client.socket.peer_addr().ok()?));
    let mood = *mood.lock().unwrap();
    let (code, site) = match mood {
        Mood::Replies(code) => (code, None),
        Mood::GrantsFalsely => (0, None),
        _ => dial(port).map_or((5, None), |site| (0, Some(site))),
    };
    client.send([5, code, 0, 1, 0, 0, 0, 0, 0, 0]);
    splice(client, site?)
}

fn dial(port: u16) -> Option<Wire> {
    let address = (Ipv4Addr::LOCALHOST, port).into();
    Some(Wire::new(TcpStream::connect(address).ok()?, address))
}

/// The two ends take turns, since a TLS stream cannot be split between threads.
fn splice(mut a: Wire, mut b: Wire) -> Option<()> {
    let mut buffer = vec![0; 256 << 10];
    loop {
        a.socket.set_read_timeout(Some(Duration::from_millis(2))).ok()?;
        match a.io.read(&mut buffer) {
            Ok(count @ 1..) => b.send(&buffer[..count]).then_some(())?,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => return None,
        }
        std::mem::swap(&mut a, &mut b);
    }
}
