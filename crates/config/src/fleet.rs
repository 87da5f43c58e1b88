//! The Redis that several instances share.

use proxy::FleetSettings;
use store::RedisAddress;

use crate::ConfigError;
use crate::table::Table;

pub fn read(top: &Table) -> Result<Option<FleetSettings>, ConfigError> {
    let prefix = top.get("fleet.prefix", prefix)?.unwrap_or_else(|| "curtsy".to_owned());
    Ok(top.get("fleet.redis", str::parse::<RedisAddress>)?.map(|redis| FleetSettings { redis, prefix }))
}

/// Braces would choose a Cluster slot, and `*` would widen a search for keys.
fn prefix(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
    if !is_plain || !(1..=100).contains(&text.len()) {
        return Err("expected up to 100 ASCII letters, digits, dots, colons, - and _");
    }
    Ok(text.to_owned())
}
