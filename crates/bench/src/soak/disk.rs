//! The disk under curtsy's state, two ways to run out of it, and one to stall it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use rusqlite::{Connection, OpenFlags};

use crate::rig::Process;

pub struct Disk {
    state: PathBuf,
    /// It is a small tmpfs, which only root may mount.
    pub can_be_filled: bool,
}

impl Disk {
    pub fn under(folder: &Path) -> Result<Self> {
        let state = folder.join("state");
        fs::create_dir(&state)?;
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", "size=16m,mode=700", "tmpfs"]).arg(&state).stderr(Stdio::null());
        Ok(Self { can_be_filled: mount.status().is_ok_and(|status| status.success()), state })
    }

    pub fn fill(&self) -> Result<()> {
        ensure!(self.can_be_filled, "only a disk of the soak's own may be filled");
        match io::copy(&mut io::repeat(0), &mut File::create(self.state.join("ballast"))?) {
            Err(error) if error.kind() != ErrorKind::StorageFull => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// curtsy's writes wait until the connection is dropped.
    pub fn stall(&self) -> Result<Connection> {
        let connection = Connection::open_with_flags(self.state.join("curtsy.db"), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.execute_batch("BEGIN IMMEDIATE")?;
        Ok(connection)
    }

    pub fn empty(&self) -> Result<()> {
        Ok(fs::remove_file(self.state.join("ballast"))?)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if self.can_be_filled {
            let _ = Command::new("umount").arg("--lazy").arg(&self.state).status();
        }
    }
}

/// Unlike a full disk, this also fails writes into room that a file already has.
pub fn allow_writes(process: &Process, allowed: bool) -> Result<()> {
    let limit = if allowed { "--fsize=unlimited:" } else { "--fsize=0:" };
    let status = Command::new("prlimit").args([limit, "--pid", &process.pid().as_raw_pid().to_string()]).status()?;
    ensure!(status.success(), "prlimit failed");
    Ok(())
}
