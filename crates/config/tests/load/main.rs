//! The configuration as users write it, through `load`.

// The lint's allowance for tests does not reach the functions that they share.
#![allow(clippy::unwrap_used, clippy::panic)]

mod examples;
mod exits;
mod layers;
mod mistakes;
mod properties;
mod traffic;
mod values;

use std::fs;

use curtsy_config::{Config, Sources};
use tempfile::TempDir;

/// A folder with `curtsy.toml` in it.
struct Setup {
    folder: TempDir,
    sources: Sources,
}

impl Setup {
    fn new(toml: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        let sources = Sources { file: Some(folder.path().join("curtsy.toml")), ..Sources::default() };
        Self { folder, sources }.file("curtsy.toml", toml).variable("HOME", "/home/ada")
    }

    fn with_list(list: impl AsRef<[u8]>) -> Self {
        Self::new("exits_file = 'proxies.txt'").file("proxies.txt", list)
    }

    fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.folder.path().join(name), content).unwrap();
        self
    }

    fn variable(mut self, name: &str, value: &str) -> Self {
        self.sources.env.retain(|(known, _)| known != name);
        self.sources.env.push((name.into(), value.into()));
        self
    }

    fn try_load(&self) -> Result<Config, String> {
        let folder = format!("{}/", self.folder.path().display());
        curtsy_config::load(&self.sources).map_err(|error| error.to_string().replace(&folder, ""))
    }

    #[track_caller]
    fn load(&self) -> Config {
        self.try_load().unwrap()
    }

    #[track_caller]
    fn refused(&self, start: &str, advice: &str) {
        let Err(error) = self.try_load() else { panic!("accepted, instead of {start} {advice}") };
        assert!(error.starts_with(start) && error.contains(advice), "{error}\ninstead of {start} {advice}");
        assert!(!error.contains(SECRET), "{error}");
    }
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Stands for every password and token.
const SECRET: &str = "hunter2";
