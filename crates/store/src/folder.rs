//! The state folder, and the lock that gives it one owner.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Ownership of a state folder. The kernel ends it with the process, so a crash leaves nothing to clean up.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    lock: File,
}

/// How to reach the daemon that owns a folder.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub pid: u32,
    pub proxy: SocketAddr,
    pub admin: SocketAddr,
    /// Random for each start, so that a file left by an earlier daemon is not taken for this one's.
    #[serde(default)]
    pub id: Option<u64>,
    /// Whether `run` or `probe` started it, so that it stops when its last client ends.
    #[serde(default)]
    pub is_shared: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("the state folder {} {}", .0.display(), in_use_by(.1))]
    Owned(PathBuf, Option<Owner>),
    #[error("cannot write to the state folder {}: {reason}; set `state_dir` to one that you can", .0.display(), reason = .1)]
    Unwritable(PathBuf, io::Error),
}

const LOCK: &str = "daemon.lock";
/// Asking who owns a folder takes the lock for an instant, so one failure to get it proves nothing.
const CLAIM_ATTEMPTS: u32 = 10;
const CLAIM_INTERVAL: Duration = Duration::from_millis(30);

impl Folder {
    pub fn claim(path: &Path) -> Result<Self, FolderError> {
        let unwritable = |error| FolderError::Unwritable(path.to_owned(), error);
        create_folder(path).map_err(unwritable)?;
        let lock = open_lock(&path.join(LOCK)).map_err(unwritable)?;
        for _ in 0..CLAIM_ATTEMPTS {
            match lock.try_lock() {
                Ok(()) => {
                    lock.set_len(0).map_err(unwritable)?;
                    return Ok(Self { path: path.to_owned(), lock });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(CLAIM_INTERVAL),
                Err(TryLockError::Error(error)) => return Err(unwritable(error)),
            }
        }
        Err(FolderError::Owned(path.to_owned(), Self::owner(path)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn announce(&self, owner: Owner) -> io::Result<()> {
        self.lock.write_all_at(&serde_json::to_vec(&owner)?, 0)
    }

    /// The running daemon, once it listens.
    pub fn owner(path: &Path) -> Option<Owner> {
        let lock = File::open(path.join(LOCK)).ok()?;
        lock.try_lock_shared().err()?;
        serde_json::from_reader(io::BufReader::new(lock)).ok()
    }
}

/// Readers see the old file or the new one, never a part.
pub fn write_atomically(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

pub(crate) fn open_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path)
}

fn in_use_by(owner: &Option<Owner>) -> String {
    match owner {
        Some(Owner { pid, is_shared: true, .. }) => format!(
            "belongs to the proxy that `curtsy run` or `curtsy probe` started (process id {pid}), which stops when \
             the last of them ends. Wait for them or stop them, then start `curtsy serve` again, and later runs will \
             use it; or set another `state_dir`"
        ),
        Some(Owner { pid, proxy, .. }) => format!(
            "belongs to the curtsy with process id {pid}, listening on {proxy}; stop that one, or set another `state_dir`"
        ),
        None => "belongs to another curtsy; stop that one, or set another `state_dir`".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_claim_names_the_owner_until_it_leaves() {
        let dir = tempfile::tempdir().unwrap();
        let address = "127.0.0.1:4290".parse().unwrap();
        let folder = Folder::claim(dir.path()).unwrap();
        folder.announce(Owner { pid: 77, proxy: address, admin: address, id: None, is_shared: false }).unwrap();
        let refusal = Folder::claim(dir.path()).unwrap_err().to_string();
        assert!(refusal.contains("process id 77, listening on 127.0.0.1:4290"), "{refusal}");

        drop(folder);
        assert_eq!(Folder::owner(dir.path()), None);
        let _next = Folder::claim(dir.path()).unwrap();
        assert_eq!(Folder::owner(dir.path()), None, "the last owner's address must not pass for the new one's");
    }
}
