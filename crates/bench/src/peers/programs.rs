//! Other proxies, each as one process with one worker, no cache and no access log.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::rig::{Authority, Process, free_address};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Program {
    Squid,
    TrafficServer,
    Nginx,
    Haproxy,
}

pub struct Peer {
    pub process: Process,
    pub plain: SocketAddr,
    /// Where a reverse proxy takes TLS.
    pub secure: Option<SocketAddr>,
    _folder: TempDir,
}

/// What a configuration is written from. The folder has `leaf.pem` and `ca.pem`.
struct Places<'a> {
    folder: &'a Path,
    site: SocketAddr,
    plain: SocketAddr,
    secure: SocketAddr,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Squid => "Squid",
            Self::TrafficServer => "Traffic Server",
            Self::Nginx => "nginx, reverse",
            Self::Haproxy => "HAProxy, reverse",
        }
    }
}

impl Peer {
    pub async fn start(program: Program, site: SocketAddr, authority: &Authority) -> Result<Self> {
        let (folder, plain, secure) = (tempfile::tempdir()?, free_address()?, free_address()?);
        // Some give up root before they read their files.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755))?;
        fs::write(folder.path().join("leaf.pem"), authority.certificate_and_key(secure.ip())?)?;
        fs::write(folder.path().join("ca.pem"), authority.pem())?;
        let places = Places { folder: folder.path(), site, plain, secure };
        let (mut command, secure) = match program {
            Program::Squid => (squid(&places)?, None),
            Program::TrafficServer => (traffic_server(&places)?, None),
            Program::Nginx => (nginx(&places)?, Some(secure)),
            Program::Haproxy => (haproxy(&places)?, Some(secure)),
        };
        let mut process = Process::spawn(command.current_dir(&folder).stderr(Stdio::inherit()))?;
        let start = Instant::now();
        while TcpStream::connect(plain).await.is_err() {
            let is_starting = process.exit_status()?.is_none() && start.elapsed() < Duration::from_secs(30);
            ensure!(is_starting, "{} did not start", program.name());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(Self { process, plain, secure, _folder: folder })
    }
}

fn squid(Places { folder, plain, .. }: &Places<'_>) -> Result<Command> {
    let config = format!(
        "http_port {plain}
        http_access allow all
        cache deny all
        cache_mem 0
        access_log none
        cache_log /dev/null
        pid_filename none
        pinger_enable off
        max_filedescriptors 16384
        visible_hostname localhost\n"
    );
    fs::write(folder.join("squid.conf"), config)?;
    Ok(command("squid", "-N -n curtsybench -f squid.conf"))
}

fn traffic_server(Places { folder, plain, .. }: &Places<'_>) -> Result<Command> {
    let records = format!(
        "CONFIG proxy.config.http.server_ports STRING {}:ip-in={}
        CONFIG proxy.config.url_remap.remap_required INT 0
        CONFIG proxy.config.reverse_proxy.enabled INT 0
        CONFIG proxy.config.http.cache.http INT 0
        CONFIG proxy.config.log.logging_enabled INT 0
        CONFIG proxy.config.exec_thread.autoconfig INT 0
        CONFIG proxy.config.exec_thread.limit INT 1
        CONFIG proxy.config.accept_threads INT 0
        CONFIG proxy.config.crash_log_helper STRING NULL
        CONFIG proxy.config.admin.user_id STRING #-1\n",
        plain.port(),
        plain.ip()
    );
    fs::write(folder.join("records.config"), records)?;
    fs::write(folder.join("ip_allow.yaml"), "ip_allow: [{apply: in, ip_addrs: 127.0.0.0/8, action: allow}]")?;
    fs::write(folder.join("storage.config"), "")?;
    let folders = ["sysconfdir", "localstatedir", "runtimedir", "logdir", "cachedir"];
    let layout: String = folders.iter().map(|name| format!("{name}: {}\n", folder.display())).collect();
    fs::write(folder.join("runroot.yaml"), format!("prefix: /usr\n{layout}"))?;
    Ok(command("traffic_server", "--run-root=runroot.yaml"))
}

fn nginx(Places { folder, site, plain, secure }: &Places<'_>) -> Result<Command> {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid;
        events {{ worker_connections 16384; }}
        http {{
            {}
            access_log off;
            keepalive_requests 1000000;
            proxy_http_version 1.1;
            proxy_set_header Connection '';
            proxy_max_temp_file_size 0;
            proxy_buffer_size 64k;
            proxy_buffers 4 64k;
            upstream plain {{ server {site}; keepalive 64; keepalive_requests 1000000; }}
            upstream secure {{ server {site}; keepalive 64; keepalive_requests 1000000; }}
            server {{ listen {plain}; location / {{ proxy_pass http://plain; }} }}
            server {{
                listen {secure} ssl;
                ssl_certificate leaf.pem;
                ssl_certificate_key leaf.pem;
                location / {{ proxy_pass https://secure; }}
            }}
        }}",
        temporary.concat()
    );
    fs::write(folder.join("nginx.conf"), config)?;
    Ok(command("nginx", "-p . -e stderr -c nginx.conf"))
}

fn haproxy(Places { folder, site, plain, secure }: &Places<'_>) -> Result<Command> {
    let config = format!(
        "global
            nbthread 1
            maxconn 6000
        defaults
            mode http
            timeout connect 5s
            timeout client 5m
            timeout server 5m
            http-reuse always
        listen plain
            bind {plain}
            server site {site}
        listen secure
            bind {secure} ssl crt leaf.pem
            server site {site} ssl ca-file ca.pem\n"
    );
    fs::write(folder.join("haproxy.cfg"), config)?;
    Ok(command("haproxy", "-db -f haproxy.cfg"))
}

fn command(program: &str, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split(' '));
    command
}
