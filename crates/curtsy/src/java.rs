//! What points a Java program at the proxy. Java reads no proxy variable, and no PEM file.

use std::net::SocketAddr;
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};

/// The value of `JAVA_TOOL_OPTIONS`, given the one that it has. Of two values for a property, the later counts.
pub fn options(own: &str, proxy: SocketAddr, no_proxy: &str, trust_store: &Path) -> String {
    let mut properties = Vec::new();
    for scheme in ["http", "https"] {
        properties.push(format!("-D{scheme}.proxyHost={}", proxy.ip()));
        properties.push(format!("-D{scheme}.proxyPort={}", proxy.port()));
    }
    let bypassed = non_proxy_hosts(no_proxy);
    if !bypassed.is_empty() {
        properties.push(format!("-Dhttp.nonProxyHosts={}", quoted(&bypassed)));
    }
    properties.push(format!("-Djavax.net.ssl.trustStore={}", quoted(&trust_store.to_string_lossy())));
    let ours = properties.join(" ");
    let own = own.strip_suffix(&ours).unwrap_or(own).trim();
    if own.is_empty() { ours } else { format!("{own} {ours}") }
}

/// A JKS file of trusted certificates, which every release of Java reads without being given its password.
pub fn trust_store(certificates: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut file = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    for (n, certificate) in certificates.iter().enumerate() {
        let created_at = 0u64;
        file.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        file.extend(text(&format!("root-{n}")));
        file.extend(created_at.to_be_bytes());
        file.extend(text("X.509"));
        file.extend((certificate.as_ref().len() as u32).to_be_bytes());
        file.extend(certificate.as_ref());
    }
    let mut checksum = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    for unit in PASSWORD.encode_utf16() {
        checksum.update(&unit.to_be_bytes());
    }
    checksum.update(SALT);
    checksum.update(&file);
    file.extend(checksum.finish().as_ref());
    file
}

/// A name in `no_proxy` stands for its subdomains too. Java has no form for a network or a port.
fn non_proxy_hosts(no_proxy: &str) -> String {
    let names = no_proxy.split([',', ' ']).filter(|entry| !entry.is_empty() && !entry.contains(['/', ':']));
    let patterns = names.map(|name| match name.trim_start_matches(['*', '.']) {
        "" => "*".to_owned(),
        name => format!("{name}|*.{name}"),
    });
    patterns.collect::<Vec<_>>().join("|")
}

/// The JVM splits the variable at spaces outside quotes, and has no escapes.
fn quoted(value: &str) -> String {
    if value.contains([' ', '\t', '\'', '"']) {
        format!("\"{}\"", value.replace('"', "\"'\"'\""))
    } else {
        value.to_owned()
    }
}

const MAGIC: u32 = 0xFEED_FEED;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;
/// That of Java's own trust store, for programs that give one.
const PASSWORD: &str = "changeit";
/// Fixed by the format.
const SALT: &[u8] = b"Mighty Aphrodite";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_follow_the_users_own_once_and_translate_no_proxy() {
        let with =
            |own: &str| options(own, ([127, 0, 0, 1], 9).into(), ".a.test, 10.0.0.0/8", Path::new("/my state/t"));
        let expected = "-Xmx1g -Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=9 -Dhttps.proxyHost=127.0.0.1 \
                        -Dhttps.proxyPort=9 -Dhttp.nonProxyHosts=a.test|*.a.test -Djavax.net.ssl.trustStore=\"/my state/t\"";
        assert_eq!(with("-Xmx1g"), expected);
        assert_eq!(with(expected), expected);
    }
}
