//! One end of a connection. It writes exactly the bytes that it is given, and reads HTTP/1.1.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::{Message, PATIENCE};

pub struct Wire {
    pub io: BufReader<Box<dyn Io>>,
    /// The connection beneath any TLS.
    pub socket: TcpStream,
    peer: SocketAddr,
}

pub trait Io: Read + Write + Send {}

impl<T: Read + Write + Send> Io for T {}

impl Wire {
    pub fn to(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self::new(socket, address)
    }

    pub fn new(socket: TcpStream, peer: SocketAddr) -> Self {
        let _ = socket.set_nodelay(true);
        Self { io: BufReader::new(Box::new(socket.try_clone().unwrap())), socket, peer }
    }

    /// Puts a layer, such as TLS, on the connection.
    pub fn wrapped<T: Io + 'static>(self, layer: impl FnOnce(Box<dyn Io>) -> T) -> Self {
        Self { io: BufReader::new(Box::new(layer(self.io.into_inner()))), ..self }
    }

    /// `false` if the other end has gone.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.io.get_mut().write_all(bytes.as_ref()).and_then(|()| self.io.get_mut().flush()).is_ok()
    }

    #[track_caller]
    pub fn ask(&mut self, request: impl AsRef<[u8]>) -> Message {
        self.send(&request);
        if request.as_ref().starts_with(b"HEAD ") { self.head().expect("no reply") } else { self.reply() }
    }

    /// The final one.
    #[track_caller]
    pub fn reply(&mut self) -> Message {
        std::iter::from_fn(|| self.message()).find(|reply| reply.status() != 100).expect("no reply")
    }

    /// `None` if the connection ends first.
    pub fn message(&mut self) -> Option<Message> {
        let head = self.head()?;
        Some(self.body_of(head))
    }

    pub fn head(&mut self) -> Option<Message> {
        Some(Message::new(self.line()?, self.fields()?, self.peer))
    }

    pub fn body_of(&mut self, mut message: Message) -> Message {
        let is_reply = message.line.starts_with("HTTP/");
        let length = message.field("content-length").map(|length| length.parse().unwrap());
        message.is_whole = match length {
            _ if is_reply && matches!(message.status(), 100..200 | 204 | 304) => true,
            _ if message.field("transfer-encoding").is_some() => self.chunks(&mut message).is_some(),
            Some(length) => self.append(length, &mut message.body),
            None => !is_reply || self.io.read_to_end(&mut message.body).is_ok(),
        };
        message
    }

    pub fn line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        self.io.read_until(b'\n', &mut line).ok().filter(|_| line.ends_with(b"\n"))?;
        Some(String::from_utf8_lossy(&line).trim_end().to_owned())
    }

    pub fn bytes(&mut self, count: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.append(count as u64, &mut bytes).then_some(bytes)
    }

    /// Reads to the end of the connection. `false` if that never comes.
    pub fn ends(&mut self) -> bool {
        let result = std::io::copy(&mut self.io, &mut std::io::sink());
        !result.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    }

    fn fields(&mut self) -> Option<Vec<(String, String)>> {
        let mut fields = Vec::new();
        while let Some((name, value)) = self.line()?.split_once(':') {
            fields.push((name.to_owned(), value.trim().to_owned()));
        }
        Some(fields)
    }

    fn chunks(&mut self, message: &mut Message) -> Option<()> {
        while let size @ 1.. = u64::from_str_radix(&self.line()?, 16).ok()? {
            self.append(size, &mut message.body).then(|| self.line())??;
        }
        message.trailers = self.fields()?;
        Some(())
    }

    fn append(&mut self, count: u64, bytes: &mut Vec<u8>) -> bool {
        (&mut self.io).take(count).read_to_end(bytes).is_ok_and(|read| read as u64 == count)
    }
}
