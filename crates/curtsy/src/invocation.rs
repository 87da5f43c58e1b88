//! How to type a command so that it reaches this daemon, for the hints in the log and on the status page.

use std::path::Path;
use std::{env, fs};

use configuration::{Config, ExitSettings, Sources};
use serde::Serialize;

#[derive(Serialize)]
pub struct Invocation {
    /// What goes before the subcommand, quoted for a POSIX shell.
    pub prefix: String,
    /// Variables that the shell must also have. Their values are secret, so they are only named.
    pub needs: Vec<&'static str>,
}

impl Invocation {
    /// Loads the configuration as a command in a fresh shell would, and adds what that lacks.
    pub fn of(daemon: &Config) -> Self {
        let load = |file| configuration::load(&Sources { file, ..Sources::default() }).ok();
        let file = daemon.file.as_ref().and_then(|file| std::path::absolute(file).ok());
        let with_file = file.filter(|file| can_be_read_again(file)).and_then(|file| load(Some(file)));
        // `run` refuses a file whose exits a variable has replaced.
        let has_other_exits = |config: &Config| {
            config.proxy.exits != daemon.proxy.exits && config.proxy.exits != [ExitSettings::direct("direct")]
        };
        let fresh = with_file.filter(|config| !has_other_exits(config)).or_else(|| load(None));
        let fresh = fresh.as_ref();

        let mut prefix = String::new();
        if fresh.is_none_or(|fresh| fresh.state_dir != daemon.state_dir) {
            prefix += &format!("CURTSY_STATE_DIR={} ", quoted(&daemon.state_dir));
        }
        prefix += &program();
        if let Some(file) = fresh.and_then(|fresh| fresh.file.as_ref()) {
            prefix += &format!(" --config {}", quoted(file));
        }

        let mut needs = Vec::new();
        if fresh.and_then(|fresh| fresh.admin_token.as_ref()) != daemon.admin_token.as_ref() {
            needs.push("CURTSY_ADMIN__TOKEN");
        }
        if fresh.and_then(|fresh| fresh.proxy.access.users.first()) != daemon.proxy.access.users.first() {
            needs.push("CURTSY_ACCESS__USERS");
        }
        Self { prefix, needs }
    }
}

/// A pipe is empty by now, and a descriptor's path means another file in another process.
fn can_be_read_again(file: &Path) -> bool {
    file.is_file() && !["/dev/stdin", "/dev/fd", "/proc"].iter().any(|place| file.starts_with(place))
}

/// `curtsy` if that finds this executable, and otherwise its path.
fn program() -> String {
    let Ok(own) = env::current_exe().and_then(fs::canonicalize) else { return "curtsy".to_owned() };
    let folders = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&folders).find_map(|folder| fs::canonicalize(folder.join("curtsy")).ok());
    if found.as_ref() == Some(&own) { "curtsy".to_owned() } else { quoted(&own) }
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
