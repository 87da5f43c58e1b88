//! A running curtsy, with a folder of its own.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use http::Request;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use super::{Connection, Process, Trust};

pub struct Instance {
    pub process: Process,
    pub proxy: SocketAddr,
    pub admin: SocketAddr,
    binary: PathBuf,
    log: Arc<Mutex<Vec<u8>>>,
    folder: TempDir,
}

const PATIENCE: Duration = Duration::from_secs(60);

impl Instance {
    pub async fn start(binary: &Path, config: &str) -> Result<Self> {
        Self::start_in(tempfile::tempdir()?, binary, config).await
    }

    /// Its state goes in `folder`'s subfolder `state`.
    pub async fn start_in(folder: TempDir, binary: &Path, config: &str) -> Result<Self> {
        let (proxy, admin, log) = (free_address()?, free_address()?, Arc::default());
        write_config(folder.path(), proxy, admin, config)?;
        let process = spawn(binary, folder.path(), &log)?;
        let mut instance = Self { process, proxy, admin, binary: binary.to_owned(), log, folder };
        instance.until_ready().await?;
        Ok(instance)
    }

    /// Lets it save what it has.
    pub async fn stop(&mut self) -> Result<()> {
        kill_process(self.process.pid(), Signal::TERM)?;
        let start = Instant::now();
        while self.process.exit_status()?.is_none() {
            ensure!(start.elapsed() < PATIENCE, "curtsy did not stop. Its log:\n{}", self.log());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// Kills it if it still runs, and returns how long the next one took to be ready.
    pub async fn restart(&mut self) -> Result<Duration> {
        self.process.kill();
        let start = Instant::now();
        self.process = spawn(&self.binary, self.folder.path(), &self.log)?;
        self.until_ready().await?;
        Ok(start.elapsed())
    }

    /// Takes effect at the next reload or restart.
    pub fn configure(&self, config: &str) -> Result<()> {
        write_config(self.folder.path(), self.proxy, self.admin, config)
    }

    /// Returns once the configuration is in force.
    pub async fn reload(&self, config: &str) -> Result<()> {
        self.configure(config)?;
        let request = Request::post("/v1/reload").header(CONTENT_TYPE, "application/json");
        let mut connection = Connection::open(self.admin).await?;
        let response = connection.send(request.body(Bytes::new())?).await?;
        ensure!(response.status().is_success(), "the reload was refused. curtsy's log:\n{}", self.log());
        Ok(())
    }

    pub async fn ask(&self, path: &str) -> Result<String> {
        let response = Connection::open(self.admin).await?.get(path).await?;
        let text = String::from_utf8_lossy(response.body()).into_owned();
        ensure!(response.status().is_success(), "{path} answered {}: {text}", response.status());
        Ok(text)
    }

    /// The sum of the series that start with `prefix`.
    pub async fn metric(&self, prefix: &str) -> Result<f64> {
        let metrics = self.ask("/metrics").await?;
        let series = metrics.lines().filter(|line| line.starts_with(prefix));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).fold(0.0, |sum, value| sum + value))
    }

    pub async fn trust(&self) -> Result<Trust> {
        Trust::new(&self.ask("/ca.pem").await?)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.log.lock()).into_owned()
    }

    pub fn check_alive(&mut self) -> Result<()> {
        match self.process.exit_status()? {
            Some(status) => bail!("curtsy ended by itself ({status}). Its log:\n{}", self.log()),
            None => Ok(()),
        }
    }

    async fn until_ready(&mut self) -> Result<()> {
        let start = Instant::now();
        while self.ask("/readyz").await.is_err() {
            self.check_alive()?;
            ensure!(start.elapsed() < PATIENCE, "curtsy did not get ready. Its log:\n{}", self.log());
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }
}

/// On a loopback address that only this process uses, so that the port stays free while its server restarts.
pub fn free_address() -> Result<SocketAddr> {
    static GIVEN: AtomicU16 = AtomicU16::new(0);
    let ip = Ipv4Addr::from_bits(Ipv4Addr::new(127, 128, 0, 0).to_bits() + std::process::id());
    // Below the ephemeral ports, which the system may hand to anyone.
    let ports = std::iter::repeat_with(|| 20_000 + GIVEN.fetch_add(1, Relaxed)).take(100);
    for port in ports {
        if let Ok(listener) = TcpListener::bind((ip, port)) {
            return Ok(listener.local_addr()?);
        }
    }
    bail!("cannot listen on {ip}")
}

fn write_config(folder: &Path, proxy: SocketAddr, admin: SocketAddr, config: &str) -> Result<()> {
    let text = format!("listen = '{proxy}'\nadmin.listen = '{admin}'\nstate_dir = 'state'\n{config}");
    Ok(fs::write(folder.join("curtsy.toml"), text)?)
}

/// The soak fails writes by a limit on file size. So the log goes through a pipe, and that limit's signal is ignored.
fn spawn(binary: &Path, folder: &Path, log: &Arc<Mutex<Vec<u8>>>) -> Result<Process> {
    let (output, input) = std::io::pipe()?;
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; exec "$0" serve --config curtsy.toml"#]).arg(binary);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CURTSY_")) {
        command.env_remove(name);
    }
    let process = Process::spawn(command.current_dir(folder).stderr(input))?;
    let log = log.clone();
    std::thread::spawn(move || keep_log(output, &log));
    Ok(process)
}

fn keep_log(mut output: impl std::io::Read, log: &Mutex<Vec<u8>>) {
    const LONGEST: usize = 64 << 20;
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = output.read(&mut buffer) {
        let mut log = log.lock();
        if log.len() < LONGEST {
            log.extend_from_slice(&buffer[..length]);
        }
    }
}
