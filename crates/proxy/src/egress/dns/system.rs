//! The C library's resolver, for names that DNS does not have: those of mDNS, NSS modules and split DNS.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};

use tokio::sync::{Semaphore, oneshot};

pub type Lookup = fn(&str) -> io::Result<Vec<IpAddr>>;

pub fn getaddrinfo(name: &str) -> io::Result<Vec<IpAddr>> {
    Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
}

/// A lookup cannot be cancelled, so it keeps its place until it ends.
pub async fn lookup(ask: Lookup, name: &str) -> io::Result<Vec<IpAddr>> {
    static THREADS: Semaphore = Semaphore::const_new(MAX_THREADS);
    let (place, name) = (THREADS.acquire().await.map_err(io::Error::other)?, name.to_owned());
    let addresses = on_own_thread(move || {
        let _place = place;
        ask(&name)
    });
    let addresses = addresses.await?;
    if addresses.is_empty() { Err(io::ErrorKind::NotFound.into()) } else { Ok(addresses) }
}

/// Not in the runtime's blocking pool, where other work would wait behind it.
pub async fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let (sender, result) = oneshot::channel();
    std::thread::Builder::new().name("resolver".into()).spawn(move || drop(sender.send(work())))?;
    result.await.map_err(io::Error::other)?
}

const MAX_THREADS: usize = 128;
