//! Where paths start from, and where state goes by default.

use std::path::{Path, PathBuf};

use crate::table::Table;
use crate::{ConfigError, Sources};

pub struct Folders {
    file: Option<PathBuf>,
    home: Option<PathBuf>,
    state: Option<PathBuf>,
}

impl Folders {
    pub fn new(sources: &Sources) -> Self {
        let variable =
            |name: &str| sources.env.iter().find(|(key, _)| key == name).map(|(_, path)| PathBuf::from(path));
        let absolute = |path: Option<PathBuf>| path.filter(|path| path.is_absolute());
        let home = absolute(variable("HOME").or_else(std::env::home_dir));
        let usual = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/state" };
        let state = absolute(variable("XDG_STATE_HOME")).or_else(|| Some(home.as_ref()?.join(usual)));
        Self { file: sources.file.clone(), home, state }
    }

    pub fn state_dir(&self, top: &Table) -> Result<PathBuf, ConfigError> {
        let chosen = top.get("state_dir", self.path(top, "state_dir"))?;
        chosen.or_else(|| Some(self.state.as_ref()?.join("curtsy"))).ok_or_else(|| {
            top.error("state_dir", "there is no home folder to keep state in; set state_dir or CURTSY_STATE_DIR")
        })
    }

    /// Makes the value of `key` absolute: from the file's folder if the file set it, or else from the working one.
    pub fn path(&self, table: &Table, key: &str) -> impl Fn(&str) -> Result<PathBuf, String> {
        let place = table.place(key).rsplit_once(':').map(|(file, _line)| file);
        let file = self.file.as_ref().filter(|file| place == Some(&file.display().to_string()));
        let base = file.and_then(|file| file.parent()).unwrap_or(Path::new(""));
        move |text| {
            let text = text.trim();
            if text.is_empty() || text.contains("://") || text.contains(['\n', '\0']) || text.contains("-----BEGIN") {
                return Err("expected a path on this machine".into());
            }
            let path = match Path::new(text).strip_prefix("~") {
                Ok(rest) => self.home.as_ref().ok_or("there is no home folder for ~ to stand for")?.join(rest),
                Err(_) => base.join(text),
            };
            std::path::absolute(path).map_err(|error| format!("cannot find the working folder: {error}"))
        }
    }
}
