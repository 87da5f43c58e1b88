//! A folder with a configuration and the state of one curtsy, and the commands that run in it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::name_server::{NXDOMAIN, NameServer};
use super::{Curtsy, assert_has, tls};

pub struct Home {
    folder: tempfile::TempDir,
    /// Given to every command.
    pub variables: Vec<(&'static str, String)>,
    /// The one under test, unless a test puts another release here.
    pub binary: String,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Each applies unless the test's configuration has the word in front of it.
const USUAL: [(&str, &str, &str); 6] = [
    ("listen", "CURTSY_LISTEN", "127.0.0.1:0"),
    ("admin.listen", "CURTSY_ADMIN__LISTEN", "127.0.0.1:0"),
    ("state_dir", "CURTSY_STATE_DIR", "state"),
    ("extra_roots", "CURTSY_TLS__EXTRA_ROOTS", "sites.pem"),
    ("resolve", "CURTSY_RESOLVE", "site.test=127.0.0.1,a.site.test=127.0.0.1,b.site.test=127.0.0.1"),
    ("robots", "CURTSY_DEFAULTS__ROBOTS", "false"),
];

/// Keeps every lookup away from the machine's resolver.
static NO_NAMES: LazyLock<NameServer> = LazyLock::new(|| NameServer::start(|_| NXDOMAIN));

impl Home {
    /// Free ports, a state folder of its own, trust in the test sites, and no robots.txt unless `config` names it.
    pub fn new(config: &str) -> Self {
        let usual = USUAL.into_iter().filter(|(word, ..)| !config.contains(word));
        let mut variables: Vec<_> = usual.map(|(_, name, value)| (name, value.to_owned())).collect();
        if !config.contains("nameservers") {
            variables.push(("CURTSY_NAMESERVERS", NO_NAMES.address.to_string()));
        }
        let home =
            Self { folder: tempfile::tempdir().unwrap(), variables, binary: env!("CARGO_BIN_EXE_curtsy").into() };
        home.write("sites.pem", tls::SITES_CA.pem());
        home.write("system.pem", tls::authority("System").pem());
        home.write("curtsy.toml", config);
        home
    }

    /// The same, with `defaults.rate = "unlimited"`.
    pub fn unpaced(config: &str) -> Self {
        Self::new(config).with("CURTSY_DEFAULTS__RATE", "unlimited")
    }

    pub fn with(mut self, variable: &'static str, value: impl ToString) -> Self {
        self.variables.push((variable, value.to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&self.binary);
        command.args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Run { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    pub fn serve(self) -> Curtsy {
        let command = self.command(&["serve"]);
        Curtsy::spawn(self, command)
    }

    /// Serves under a limit such as `-n 100`, as the shell's `ulimit` takes it.
    pub fn serve_limited(self, limit: &str) -> Curtsy {
        let mut shell = self.program("sh");
        shell.args(["-c", &format!("ulimit {limit} && exec \"$0\" serve"), &self.binary]);
        Curtsy::spawn(self, shell)
    }

    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.folder.path());
        // The system's roots play no part, and take long to read in a debug build.
        command.env("SSL_CERT_FILE", self.path("system.pem")).env("CURTSY_CONFIG", "curtsy.toml");
        command.envs(self.variables.iter().cloned()).current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }
}

impl Run {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, complaint: &str) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert_has(&self.stderr, complaint);
        self
    }
}
