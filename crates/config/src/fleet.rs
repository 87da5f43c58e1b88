//! The Redis that several instances share.

use crate::FleetSettings;
use store::RedisAddress;

use crate::folders::Folders;
use crate::table::Table;
use crate::text_file::Files;
use crate::{ConfigError, tls};

pub fn read(top: &Table, folders: &Folders, files: &Files) -> Result<Option<FleetSettings>, ConfigError> {
    let prefix = top.get("fleet.prefix", prefix)?.unwrap_or_else(|| "curtsy".to_owned());
    let Some(mut redis) = top.get("fleet.redis", str::parse::<RedisAddress>)? else { return Ok(None) };
    if let Some(certificate) = tls::client_certificate(top, folders, files)? {
        if !redis.uses_tls() {
            return Err(
                top.error("fleet.client_cert", "needs TLS; start fleet.redis with rediss:// or rediss+sentinel://")
            );
        }
        redis = redis.with_client_certificate(certificate);
    }
    Ok(Some(FleetSettings { redis, prefix }))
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
