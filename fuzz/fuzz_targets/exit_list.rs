//! An `exits_file`.
#![no_main]

use std::sync::LazyLock;

use configuration::Sources;
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("curtsy.toml"), "state_dir = 'state'\nexits_file = 'proxies.txt'").unwrap();
    folder
});

libfuzzer_sys::fuzz_target!(|list: &[u8]| {
    std::fs::write(FOLDER.path().join("proxies.txt"), list).unwrap();
    match configuration::load(&Sources { file: Some(FOLDER.path().join("curtsy.toml")), ..Sources::default() }) {
        Ok(config) => assert!(!config.proxy.exits.is_empty()),
        Err(error) => assert!(error.to_string().contains("proxies.txt"), "the error has no place: {error}"),
    }
});
