//! A port for each `curtsy run`, by which its requests are told from everybody else's.
//!
//! A name in the proxy's URL would do the same, but many clients cannot take one. A port stays open after its run, for
//! programs that outlive it, and passes to a later run.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::base::run::Run;

#[derive(Default)]
pub struct RunPorts(Mutex<Vec<Arc<RunPort>>>);

pub struct RunPort {
    address: SocketAddr,
    /// The run that has it, and when that last said so.
    holder: Mutex<Option<(Arc<Run>, Instant)>>,
}

impl RunPorts {
    /// Gives a run a port, or lets it keep the one that it has. `wanted` is the port that it had before a restart.
    /// `open` is called if no open port will do.
    pub fn claim(
        &self,
        id: u64,
        wanted: Option<u16>,
        now: Instant,
        open: impl FnOnce() -> io::Result<Arc<RunPort>>,
    ) -> io::Result<(Arc<Run>, SocketAddr)> {
        let mut ports = self.0.lock();
        let own = ports.iter().find(|port| port.is_held_by(id));
        let suits = |port: &&Arc<RunPort>| wanted.is_none_or(|wanted| wanted == port.address.port());
        let port = match own.or_else(|| ports.iter().filter(suits).find(|port| port.is_free(now))) {
            Some(port) => port.clone(),
            None if ports.len() >= MAX_PORTS => return Err(io::Error::other("too many runs have one")),
            None => {
                let port = open()?;
                ports.push(port.clone());
                port
            }
        };
        let run = port.run().filter(|run| run.id == id).unwrap_or_else(|| Run::new(id));
        *port.holder.lock() = Some((run.clone(), now));
        Ok((run, port.address))
    }

    pub fn find(&self, is_wanted: impl Fn(&Run) -> bool) -> Option<Arc<Run>> {
        self.0.lock().iter().filter_map(|port| port.run()).find(|run| is_wanted(run))
    }

    pub fn release(&self, id: u64) {
        if let Some(port) = self.0.lock().iter().find(|port| port.is_held_by(id)) {
            *port.holder.lock() = None;
        }
    }
}

impl RunPort {
    pub fn new(address: SocketAddr) -> Arc<Self> {
        Arc::new(Self { address, holder: Mutex::default() })
    }

    pub fn run(&self) -> Option<Arc<Run>> {
        self.holder.lock().as_ref().map(|(run, _)| run.clone())
    }

    fn is_held_by(&self, id: u64) -> bool {
        self.run().is_some_and(|run| run.id == id)
    }

    fn is_free(&self, now: Instant) -> bool {
        self.holder.lock().as_ref().is_none_or(|(_, claimed)| now >= *claimed + LEASE)
    }
}

/// A run that has not claimed its port for this long is taken to have been killed.
const LEASE: Duration = Duration::from_secs(600);
const MAX_PORTS: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;

    /// A new port is numbered like its first run, unless that wants another.
    fn claim(ports: &RunPorts, id: u16, wanted: Option<u16>, now: Instant) -> Option<u16> {
        let open = || Ok(RunPort::new(([127, 0, 0, 1], wanted.unwrap_or(id)).into()));
        ports.claim(id.into(), wanted, now, open).ok().map(|(_, address)| address.port())
    }

    #[test]
    fn a_port_passes_on_when_its_run_ends_or_falls_silent() {
        let (ports, start) = (RunPorts::default(), Instant::now());
        assert_eq!([1, 2, 1].map(|id| claim(&ports, id, None, start)), [Some(1), Some(2), Some(1)]);
        ports.release(1);
        assert_eq!(claim(&ports, 3, None, start + LEASE / 2), Some(1));
        assert_eq!([4, 5].map(|id| claim(&ports, id, None, start + LEASE)), [Some(2), Some(5)]);
    }

    #[test]
    fn a_run_gets_the_port_that_its_program_already_uses() {
        let (ports, now) = (RunPorts::default(), Instant::now());
        claim(&ports, 1, None, now);
        ports.release(1);
        assert_eq!(claim(&ports, 2, Some(77), now), Some(77));
    }

    #[test]
    fn ports_are_limited() {
        let (ports, now) = (RunPorts::default(), Instant::now());
        assert_eq!((1..1000).filter_map(|id| claim(&ports, id, None, now)).count(), MAX_PORTS);
    }
}
