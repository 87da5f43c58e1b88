//! A running `curtsy serve`, and the ways to talk to it.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Home, Message, Site, Wire, tls, until};

pub struct Curtsy {
    process: Process,
    pub home: Home,
    pub proxy: SocketAddr,
    pub admin: SocketAddr,
}

/// Killed when dropped. A test that fails shows its log.
struct Process {
    child: Child,
    log: Arc<Mutex<String>>,
}

impl Curtsy {
    /// See [`Home::new`] for what is added to `config`.
    pub fn start(config: &str) -> Self {
        Home::new(config).serve()
    }

    pub fn unpaced(config: &str) -> Self {
        Home::unpaced(config).serve()
    }

    pub(super) fn spawn(home: Home, mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut process = Process { child, log: Arc::default() };
        let log = process.log.clone();
        std::thread::spawn(move || lines.for_each(|line| *log.lock().unwrap() += &(line + "\n")));
        let mut addresses = Vec::new();
        until("the daemon says where it listens", || {
            let log = process.log.lock().unwrap().clone();
            let line = log.lines().find(|line| line.contains("and trust http://")).unwrap_or_default();
            addresses = line.split([' ', '/', ',']).filter_map(|word| word.parse().ok()).collect();
            assert!(process.child.try_wait().unwrap().is_none(), "the daemon ended");
            addresses.len() == 2
        });
        Self { process, home, proxy: addresses[0], admin: addresses[1] }
    }

    /// A GET on a connection of its own. An `https` URL goes through CONNECT.
    #[track_caller]
    pub fn get(&self, url: &str) -> Message {
        self.get_with(url, &[])
    }

    #[track_caller]
    pub fn get_with(&self, url: &str, fields: &[&str]) -> Message {
        self.begin("GET", url, fields, "").reply()
    }

    /// Sends a request, and leaves its reply to be read.
    pub fn begin(&self, method: &str, url: &str, fields: &[&str], body: &str) -> Wire {
        let (scheme, rest) = url.split_once("://").unwrap();
        let (host, path) = rest.split_at(rest.find('/').unwrap());
        let (mut wire, target) = if scheme == "https" { (self.intercepted(host), path) } else { (self.connect(), url) };
        wire.send(request(method, target, host, fields, body));
        wire
    }

    pub fn connect(&self) -> Wire {
        Wire::to(self.proxy)
    }

    /// A connection whose CONNECT has been accepted.
    #[track_caller]
    pub fn tunnel(&self, authority: &str, fields: &[&str]) -> Wire {
        let mut wire = self.connect();
        wire.send(request("CONNECT", authority, authority, fields, ""));
        assert_eq!(wire.head().unwrap().status(), 200);
        wire
    }

    /// TLS inside a tunnel, trusting only curtsy's CA.
    pub fn intercepted(&self, authority: &str) -> Wire {
        let config = tls::client(&self.home.path("state/ca.pem"), &["http/1.1"]);
        tls::connect(self.tunnel(authority, &[]), authority.rsplit_once(':').unwrap().0, config)
    }

    pub fn admin_get(&self, path: &str) -> Message {
        Wire::to(self.admin).ask(request("GET", path, "localhost", &[], ""))
    }

    pub fn admin_post(&self, path: &str, json: &str) -> Message {
        Wire::to(self.admin).ask(request("POST", path, "localhost", &["Content-Type: application/json"], json))
    }

    /// The origin's first bucket, or null.
    pub fn bucket(&self, origin: &str) -> Value {
        self.admin_get(&format!("/v1/buckets?origin={origin}")).json()["buckets"][0].clone()
    }

    pub fn explain(&self, site: &Site) -> Value {
        self.admin_get(&format!("/v1/origins/{}", site.origin())).json()
    }

    /// `pause`, `resume` or `forget`.
    pub fn order(&self, site: &Site, order: &str) {
        assert_eq!(self.admin_post(&format!("/v1/origins/{}/{order}", site.origin()), "").status(), 200);
    }

    /// Reports that the site asked for this wait.
    pub fn hold(&self, site: &Site, seconds: u32) {
        let feedback = json!({ "origin": site.origin(), "outcome": "throttled", "retry_after": seconds });
        assert_eq!(self.admin_post("/v1/feedback", &feedback.to_string()).status(), 200);
    }

    #[track_caller]
    pub fn until_queued(&self, count: usize) {
        until(&format!("{count} requests are queued"), || self.admin_get("/v1/status").json()["queued"] == count);
    }

    /// The sum of the series of this name whose labels contain `label`.
    pub fn metric(&self, name: &str, label: &str) -> f64 {
        let text = self.admin_get("/metrics").text();
        let series = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name) && line.contains(label));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub fn reload(&self, config: &str) -> Message {
        self.home.write("curtsy.toml", config);
        self.admin_post("/v1/reload", "{}")
    }

    pub fn log(&self) -> String {
        self.process.log.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn until_logged(&self, part: &str) {
        until(&format!("the log says {part:?}"), || self.log().contains(part));
    }

    /// Only Linux tells a process's peak.
    #[track_caller]
    pub fn assert_memory_stayed_under(&self, mebibytes: u64) {
        if cfg!(target_os = "linux") {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.child.id())).unwrap();
            let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
            assert!(peak.parse::<u64>().unwrap() < mebibytes << 10, "the daemon took {peak} KiB");
        }
    }

    /// Sets the soft limit on open files to the lowest descriptor that the daemon has free, plus `more`.
    #[cfg(target_os = "linux")]
    pub fn limit_descriptors(&self, more: u64) {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
        let open = std::fs::read_dir(format!("/proc/{}/fd", self.process.child.id())).unwrap();
        let open: Vec<u64> = open.map(|entry| entry.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect();
        let free = (0..).find(|number| !open.contains(number)).unwrap();
        let limit = Rlimit { current: Some(free + more), ..getrlimit(Resource::Nofile) };
        prlimit(Some(Pid::from_child(&self.process.child)), Resource::Nofile, limit).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
    }

    /// SIGTERM, and a clean end.
    pub fn stop(self) -> Home {
        self.signal(Signal::TERM);
        self.until_ended()
    }

    pub fn until_ended(mut self) -> Home {
        until("the daemon ends", || self.process.child.try_wait().unwrap().is_some());
        assert!(self.process.child.wait().unwrap().success());
        self.home
    }

    /// SIGKILL.
    pub fn kill(self) -> Home {
        self.home
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        let log = self.log.lock().unwrap().clone();
        if std::thread::panicking() {
            eprintln!("The daemon's log:\n{log}");
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

pub fn request(method: &str, target: &str, host: &str, fields: &[&str], body: &str) -> String {
    let length = if body.is_empty() { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
    let fields: String = fields.iter().map(|field| format!("{field}\r\n")).collect();
    format!("{method} {target} HTTP/1.1\r\nHost: {host}\r\n{fields}{length}\r\n{body}")
}
