//! A child process, and what /proc says that it uses.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;

/// Killed when dropped.
pub struct Process(Child);

/// The unit of times in /proc/PID/stat, which Linux keeps fixed.
const TICK: Duration = Duration::from_millis(10);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        Ok(Self(child.with_context(|| format!("cannot run {}", command.get_program().display()))?))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// In MiB, by its name in /proc/PID/status: `VmRSS`, its peak `VmHWM`, or `RssAnon`, which leaves out the code.
    pub fn memory(&self, name: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        Ok(field(&status, name)? as f64 / 1024.0)
    }

    /// User and system time of all threads, ended ones included.
    pub fn cpu(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let after_the_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        Ok(TICK * after_the_name.skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }

    /// Far finer than [`Self::cpu`].
    pub fn main_thread_cpu(&self) -> Result<Duration> {
        let times = fs::read_to_string(format!("/proc/{}/schedstat", self.0.id()))?;
        Ok(Duration::from_nanos(times.split(' ').next().unwrap_or_default().parse()?))
    }

    /// How often each thread has gone to sleep.
    pub fn switches(&self) -> Result<HashMap<OsString, u64>> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.id()))?.flatten();
        let living =
            threads.filter_map(|it| Some((it.file_name(), fs::read_to_string(it.path().join("status")).ok()?)));
        living.map(|(thread, status)| Ok((thread, field(&status, "voluntary_ctxt_switches")?))).collect()
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0.id()))?.count())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn field(status: &str, name: &str) -> Result<u64> {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next());
    Ok(value.with_context(|| format!("/proc has no {name}; has the process ended?"))?.parse()?)
}
