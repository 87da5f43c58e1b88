//! Exit names, which appear in headers, labels, logs and the database.

use std::net::IpAddr;

use crate::{Protocol, Via};
use aws_lc_rs::digest::{SHA256, digest};
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::via;

pub const DIRECT: &str = "direct";

/// A name that the user chose. Letters beyond ASCII are percent-encoded, since a header cannot carry them.
pub fn name(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    if text.contains('@') || text.contains("://") || via::parse(text).is_ok_and(|via| via.credentials.is_some()) {
        return Err("expected a name, not an address with credentials: names are shown in logs and headers");
    }
    if text.is_empty() || text == "*" || text.len() > 300 || text.contains(|c: char| c.is_control() || c == ',') {
        return Err("expected a name of up to 300 characters, without commas, tabs or line breaks");
    }
    Ok(utf8_percent_encode(text, CONTROLS).to_string())
}

/// Depends on this exit alone, so that what was learned and spent stays with it when the list changes.
pub fn generate(via: Option<&Via>, bind: Option<IpAddr>) -> String {
    let Some(via) = via else { return bind.map_or(DIRECT.to_owned(), |address| address.to_string()) };
    let address = format!("{}:{}", via.host, via.port);
    if via.protocol == Protocol::Http && via.credentials.is_none() && bind.is_none() {
        return address;
    }
    let (user, password) = via.credentials.as_ref().map_or(("", ""), |login| (&login.user, &login.password));
    let bind = bind.map(|address| address.to_string()).unwrap_or_default();
    let hash = digest(&SHA256, [via::scheme(via.protocol), &address, user, password, &bind].join("\n").as_bytes());
    let tag: String = hash.as_ref().iter().take(TAG_BYTES).map(|byte| format!("{byte:02x}")).collect();
    format!("{address}-{tag}")
}

/// Among 10,000 exits behind one gateway, two share a tag in one list of five million.
const TAG_BYTES: usize = 6;
