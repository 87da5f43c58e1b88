//! A DNS server on loopback that follows a script and records what it is asked.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::Duration;

#[derive(Clone)]
pub struct NameServer {
    pub address: SocketAddr,
    asked: Arc<Mutex<Vec<Question>>>,
    script: Arc<dyn Fn(&Question) -> Answer + Send + Sync>,
}

#[derive(Clone, Debug)]
pub struct Question {
    pub name: String,
    pub is_for_ipv6: bool,
    /// `None` over TCP.
    pub udp_port: Option<u16>,
}

#[allow(dead_code, reason = "the resolver's unit tests include this file, and use the rest")]
pub enum Answer {
    /// Separated by spaces, with their TTL. Those of the other family are left out.
    Addresses(&'static str, u32),
    /// The same after so many milliseconds.
    Late(&'static str, u64),
    Code(u8),
    Truncated,
    Silence,
}

pub const SERVFAIL: Answer = Answer::Code(2);
pub const NXDOMAIN: Answer = Answer::Code(3);
pub const REFUSED: Answer = Answer::Code(5);

impl NameServer {
    pub fn start(script: impl Fn(&Question) -> Answer + Send + Sync + 'static) -> Self {
        let bind = |_| {
            let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
            Some((UdpSocket::bind(tcp.local_addr().unwrap()).ok()?, tcp))
        };
        let (udp, tcp) = (0..100).find_map(bind).unwrap();
        let server = Self { address: udp.local_addr().unwrap(), asked: Arc::default(), script: Arc::new(script) };
        let (over_udp, over_tcp) = (server.clone(), server.clone());
        spawn(move || over_udp.serve_udp(&udp));
        spawn(move || over_tcp.serve_tcp(&tcp));
        server
    }

    pub fn asked(&self) -> Vec<Question> {
        self.asked.lock().unwrap().clone()
    }

    /// Of the questions for IPv4, in order, and with each run of one name counted once.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.asked().into_iter().filter(|it| !it.is_for_ipv6).map(|it| it.name).collect();
        names.dedup();
        names
    }

    fn serve_udp(&self, socket: &UdpSocket) {
        let mut query = [0; 512];
        while let Ok((_, peer)) = socket.recv_from(&mut query) {
            let Some((reply, delay)) = self.reply(&query, Some(peer.port())) else { continue };
            let socket = socket.try_clone().unwrap();
            spawn(move || {
                sleep(delay);
                socket.send_to(&reply, peer)
            });
        }
    }

    fn serve_tcp(&self, listener: &TcpListener) {
        for mut stream in listener.incoming().flatten() {
            let (mut length, mut query) = ([0; 2], [0; 512]);
            let _ = stream.read_exact(&mut length);
            if stream.read_exact(&mut query[..u16::from_be_bytes(length).into()]).is_ok()
                && let Some((reply, _)) = self.reply(&query, None)
            {
                let _ = stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat());
            }
        }
    }

    fn reply(&self, query: &[u8], udp_port: Option<u16>) -> Option<(Vec<u8>, Duration)> {
        let (mut at, mut labels) = (12, Vec::new());
        while let length @ 1.. = usize::from(query[at]) {
            labels.push(String::from_utf8_lossy(&query[at + 1..][..length]));
            at += length + 1;
        }
        let question = Question { name: labels.join("."), is_for_ipv6: query[at + 2] == 28, udp_port };
        self.asked.lock().unwrap().push(question.clone());
        let (flags, addresses, ttl, delay) = match (self.script)(&question) {
            Answer::Addresses(addresses, ttl) => ([0x81, 0x80], addresses, ttl, 0),
            Answer::Late(addresses, delay) => ([0x81, 0x80], addresses, 0, delay),
            Answer::Code(code) => ([0x81, 0x80 | code], "", 0, 0),
            Answer::Truncated => ([0x83, 0x80], "", 0, 0),
            Answer::Silence => return None,
        };
        let mut reply = [&query[..2], &flags, &[0, 1, 0, 0, 0, 0, 0, 0], &query[12..at + 5]].concat();
        for address in addresses.split_whitespace() {
            let octets = match address.parse().unwrap() {
                IpAddr::V4(ip) if !question.is_for_ipv6 => ip.octets().to_vec(),
                IpAddr::V6(ip) if question.is_for_ipv6 => ip.octets().to_vec(),
                _ => continue,
            };
            let (name, type_and_class, length) = ([0xc0, 12], &query[at + 1..at + 5], [0, octets.len() as u8]);
            reply.extend([&name, type_and_class, &ttl.to_be_bytes(), &length, &octets].concat());
            reply[7] += 1;
        }
        Some((reply, Duration::from_millis(delay)))
    }
}
