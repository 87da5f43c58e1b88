//! The lock by which commands share a state folder's proxy.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use crate::folder::{create_folder, open_lock};

/// Counts the commands that use a folder's proxy. Each holds this lock in shared mode, and a shared proxy stops once
/// it gets the lock in exclusive mode. The kernel releases the lock of a command that is killed.
#[derive(Debug)]
pub struct ClientLock {
    clients: File,
    mutex: File,
}

/// What [`ClientLock::look`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clients {
    None,
    Some,
    /// The proxy has the lock, and keeps it until it exits.
    ProxyIsStopping,
    /// Another command has the mutex.
    Unknown,
}

/// Earlier releases lock a file of this name in the same way.
const CLIENTS: &str = "visits.lock";
const MUTEX: &str = "start.lock";

impl ClientLock {
    pub fn open(folder: &Path) -> io::Result<Self> {
        create_folder(folder)?;
        Ok(Self { clients: open_lock(&folder.join(CLIENTS))?, mutex: open_lock(&folder.join(MUTEX))? })
    }

    /// False while a shared proxy is stopping.
    pub fn try_join(&self) -> io::Result<bool> {
        was_locked(self.clients.try_lock_shared())
    }

    pub fn leave(&self) -> io::Result<()> {
        self.clients.unlock()
    }

    /// The mutex lets only one of several commands start the proxy.
    pub fn try_lock_mutex(&self) -> io::Result<bool> {
        was_locked(self.mutex.try_lock())
    }

    pub fn unlock_mutex(&self) -> io::Result<()> {
        self.mutex.unlock()
    }

    /// For a command that has left. Looking takes the lock for an instant, so without the mutex two commands that
    /// look at once would take each other for clients.
    pub fn look(&self) -> io::Result<Clients> {
        if !self.try_lock_mutex()? {
            return Ok(Clients::Unknown);
        }
        let clients = if was_locked(self.clients.try_lock())? {
            Clients::None
        } else if was_locked(self.clients.try_lock_shared())? {
            Clients::Some
        } else {
            Clients::ProxyIsStopping
        };
        self.clients.unlock()?;
        self.unlock_mutex()?;
        Ok(clients)
    }

    /// For the proxy. Blocks until no command is left, and then keeps new ones out until `self` is dropped.
    pub fn wait_until_unused(&self) -> io::Result<()> {
        self.clients.lock()
    }
}

fn was_locked(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_leaves_sees_whether_it_was_the_last() {
        let dir = tempfile::tempdir().unwrap();
        let [first, second, proxy] = [(); 3].map(|()| ClientLock::open(dir.path()).unwrap());
        assert!(first.try_join().unwrap() && second.try_join().unwrap());
        first.leave().unwrap();
        assert_eq!(first.look().unwrap(), Clients::Some);
        second.leave().unwrap();
        assert_eq!(second.look().unwrap(), Clients::None);

        proxy.wait_until_unused().unwrap();
        assert_eq!(second.look().unwrap(), Clients::ProxyIsStopping);
        assert!(!first.try_join().unwrap());
        drop(proxy);
        assert!(first.try_join().unwrap());
    }
}
