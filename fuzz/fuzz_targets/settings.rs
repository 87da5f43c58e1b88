//! A value for a key of the configuration. Keys that name files are left out.
#![no_main]

use std::sync::LazyLock;

use configuration::Sources;
use tempfile::NamedTempFile;

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

const KEYS: [(&str, &str); 5] = [
    ("", "listen resolve drain access.users access.clients budget.bytes budget.requests fleet.redis fleet.prefix"),
    ("[[exits]]", "url bind cost_per_gb count name identity"),
    ("[[origins]]", "match"),
    ("[defaults]", "rate max_rate margin burst window max_wait probe.every probe.hours probe.url retry_methods"),
    ("[[origins]]\nmatch = 'a.test'", "exits group soft_block.min_bytes soft_block.redirects soft_block.statuses"),
];

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let (choice, value) = input;
    let keys: Vec<_> = KEYS.iter().flat_map(|(table, keys)| keys.split(' ').map(move |key| (table, key))).collect();
    let (table, key) = keys[usize::from(choice) % keys.len()];
    let value: String = value.chars().map(|char| format!("\\U{:08X}", u32::from(char))).collect();
    std::fs::write(FILE.path(), format!("state_dir = 'state'\n{table}\n{key} = \"{value}\"")).unwrap();
    if let Err(error) = configuration::load(&Sources { file: Some(FILE.path().into()), ..Sources::default() }) {
        assert!(error.to_string().starts_with(FILE.path().to_str().unwrap()), "the error has no place: {error}");
    }
});
