//! A real Redis or Valkey, which a test can kill, freeze and empty.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Wire, until};

pub struct Redis {
    pub port: u16,
    child: Child,
    arguments: Vec<String>,
    _folder: tempfile::TempDir,
    /// Keeps another test from taking the port while this server is down.
    _claim: std::net::UdpSocket,
}

impl Redis {
    pub fn start() -> Self {
        Self::with(|_| String::new(), &[])
    }

    /// `configuration` is given the port.
    pub fn with(configuration: impl Fn(u16) -> String, arguments: &[&str]) -> Self {
        let (folder, (port, _claim)) = (tempfile::tempdir().unwrap(), free_port());
        let usual = format!("bind 127.0.0.1\nport {port}\nsave \"\"\ndir {}\n", folder.path().display());
        let file = folder.path().join("redis.conf");
        std::fs::write(&file, usual + &configuration(port)).unwrap();
        let arguments = Vec::from_iter([file.to_str().unwrap()].iter().chain(arguments).map(ToString::to_string));
        Self { port, child: spawn(&arguments, port), arguments, _folder: folder, _claim }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The reply's first line, and its strings.
    pub fn ask(&self, words: &[&str]) -> Vec<String> {
        let mut wire = Wire::to(SocketAddr::from(([127, 0, 0, 1], self.port)));
        let words: String = words
            .iter()
            .fold(format!("*{}\r\n", words.len()), |text, word| text + &format!("${}\r\n{word}\r\n", word.len()));
        wire.send(words + "QUIT\r\n");
        let lines = std::iter::from_fn(|| wire.line()).filter(|line| !line.starts_with(['*', '$']));
        let mut lines: Vec<_> = lines.collect();
        lines.pop();
        lines
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn kill(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }

    /// It comes back empty.
    pub fn start_again(&mut self) {
        self.child = spawn(&self.arguments, self.port);
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(arguments: &[String], port: u16) -> Child {
    let program = std::env::var("REDIS_SERVER").unwrap_or("redis-server".into());
    let child =
        Command::new(program).args(arguments).stdout(Stdio::null()).spawn().expect("redis-server must be installed");
    until("Redis listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    child
}

/// Below the range that outgoing connections take, also with the 10,000 that a cluster adds for its bus.
fn free_port() -> (u16, std::net::UdpSocket) {
    let is_free = |port: u16| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
    let claim =
        |port| std::net::UdpSocket::bind(("127.0.0.1", port)).ok().filter(|_| is_free(port) && is_free(port + 10_000));
    (22_000..22_700).find_map(|port| Some((port, claim(port)?))).unwrap()
}
