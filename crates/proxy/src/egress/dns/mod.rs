//! Finding a name's addresses as the system would, without a thread for each lookup.
//!
//! The hosts file comes first, then DNS with the search domains. The C library is asked last, and never about a public
//! name whose servers failed to answer, since such a lookup would hold one of its few threads for many seconds.

mod config;
mod error;
mod order;
mod system;
#[cfg(test)]
mod tests;
mod transport;
mod udp;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use hickory_resolver::proto::rr::{Name, RecordType};
use tokio::time::{Instant, timeout, timeout_at};

use config::{Config, Files};
use error::LookupError;
pub use order::Family;

pub struct Resolver {
    files: Files,
    ask_system: system::Lookup,
}

type Addresses = Result<Vec<IpAddr>, LookupError>;

impl Resolver {
    /// With `nameservers`, neither resolv.conf nor the C library is used. Nothing is read before the first lookup.
    pub fn new(nameservers: Vec<SocketAddr>) -> Self {
        Self { files: Files::new("/etc".into(), nameservers), ask_system: system::getaddrinfo }
    }

    /// At least one address, in the order in which to dial them. A slow answer is waited for if it is for the `needed`
    /// family. The error is `NotFound` if the name has no address, and any other may pass.
    pub async fn lookup(&self, name: &str, needed: Option<Family>, deadline: Instant) -> io::Result<Vec<IpAddr>> {
        timeout_at(deadline, self.find(name, needed)).await.map_err(|_| LookupError::Unanswered)?
    }

    async fn find(&self, name: &str, needed: Option<Family>) -> io::Result<Vec<IpAddr>> {
        let config = self.files.current().await?;
        let addresses = match config.hosts.get(name) {
            Some(addresses) => addresses.clone(),
            // RFC 6761, section 6.3.
            None if last_label(name) == "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            None => self.ask_dns_then_system(&config, name, needed).await?,
        };
        Ok(order::for_dialling(addresses))
    }

    async fn ask_dns_then_system(&self, config: &Config, name: &str, needed: Option<Family>) -> Addresses {
        let mut dns = pin!(search(config, name, needed));
        if !config.may_ask_system {
            return dns.await;
        }
        let system = pin!(system::lookup(self.ask_system, name));
        // mDNS and LLMNR serve these, and some name servers drop or fail a query for one.
        let is_link_local = !name.contains('.') || last_label(name) == "local";
        let answer = if is_link_local { timeout(SYSTEM_AFTER, &mut dns).await.ok() } else { Some((&mut dns).await) };
        let error = match answer {
            Some(Ok(addresses)) => return Ok(addresses),
            Some(Err(error)) => error,
            None => {
                return match select(dns, system).await {
                    Either::Left((Ok(addresses), _)) | Either::Right((Ok(addresses), _)) => Ok(addresses),
                    Either::Left((Err(error), system)) => system.await.or(Err(error)),
                    Either::Right((Err(_), dns)) => dns.await,
                };
            }
        };
        let may_know_more = match error {
            LookupError::NoAddress => config.has_other_sources || !is_public(name),
            LookupError::Unreachable(_) => true,
            LookupError::Failed(_) | LookupError::Unanswered => is_link_local,
        };
        if may_know_more { system.await.or(Err(error)) } else { Err(error) }
    }
}

/// A name is said to have no address only if each of its candidates has none.
async fn search(config: &Config, name: &str, needed: Option<Family>) -> Addresses {
    let mut error = LookupError::NoAddress;
    for candidate in config.candidates(name) {
        match both_families(config, candidate, needed).await {
            Ok(addresses) => return Ok(addresses),
            Err(next) => error = error.or_else_temporary(next),
        }
    }
    Err(error)
}

async fn both_families(config: &Config, name: Name, needed: Option<Family>) -> Addresses {
    if !config.asks_for_ipv6 {
        return query(config, name, RecordType::A).await;
    }
    let (v4, v6) = (pin!(query(config, name.clone(), RecordType::A)), pin!(query(config, name, RecordType::AAAA)));
    let (first, mut other) = select(v4, v6).await.factor_first();
    let second = match (timeout(RESOLUTION_DELAY, &mut other).await, &first) {
        (Ok(second), _) => second,
        (Err(_), Ok(addresses)) if order::can_dial(addresses, needed) => return first,
        (Err(_), _) => other.await,
    };
    match (first, second) {
        (Ok(first), Ok(second)) => Ok([first, second].concat()),
        (Ok(addresses), Err(_)) | (Err(_), Ok(addresses)) => Ok(addresses),
        (Err(first), Err(second)) => Err(first.or_else_temporary(second)),
    }
}

async fn query(config: &Config, name: Name, record_type: RecordType) -> Addresses {
    let lookup = config.dns.lookup(name, record_type).await?;
    let addresses: Vec<_> = lookup.answers().iter().filter_map(|record| record.data.ip_addr()).collect();
    if addresses.is_empty() { Err(LookupError::NoAddress) } else { Ok(addresses) }
}

/// hickory never asks DNS for an `.onion` name, though Tor's resolver answers for one.
fn is_public(name: &str) -> bool {
    last_label(name) != "onion" && psl::suffix(name.as_bytes()).is_some_and(|suffix| suffix.is_known())
}

fn last_label(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// RFC 8305's wait for the second family's answer.
const RESOLUTION_DELAY: Duration = Duration::from_millis(50);
const SYSTEM_AFTER: Duration = Duration::from_secs(1);
