//! The variables that send a program's traffic through the proxy and have it trust the CA.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use configuration::{Config, Fingerprint};
use store::Owner;

use crate::client::escaped;
use crate::daemon;

/// Everything but the proxy's address, which a command may learn only later.
pub struct Environment {
    login: String,
    bundle: PathBuf,
    wgetrc: PathBuf,
}

/// curl and wget read only the lower-case ones, and some others only the upper-case.
const PROXY_VARIABLES: [&str; 6] = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
const BUNDLE_VARIABLES: [&str; 6] =
    ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE"];

const ADMIN_VARIABLE: &str = "CURTSY_API_URL";

impl Environment {
    /// Writes the files that the variables name. All of a proxy's clients use one bundle, so it also gets the
    /// certificates of the `running` proxy.
    pub fn prepare(config: &Config, running: Option<&Fingerprint>) -> Result<Self> {
        let mut roots: Vec<_> = running.into_iter().flat_map(Fingerprint::certificates).collect();
        for root in &config.proxy.extra_roots {
            if !roots.contains(root) {
                roots.push(root.clone());
            }
        }
        let (bundle, wgetrc) = (config.state_dir.join("bundle.pem"), config.state_dir.join("wgetrc"));
        write_if_changed(&bundle, &daemon::authority(config)?.bundle(&roots), 0o644)?;
        // wget has no variable for a CA, and naming a file of ours would hide the user's own settings.
        let named = std::env::var_os("WGETRC").map(PathBuf::from).filter(|path| *path != wgetrc);
        let own = named
            .or_else(|| Some(std::env::home_dir()?.join(".wgetrc")))
            .and_then(|path| Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned()));
        write_if_changed(
            &wgetrc,
            &format!("{}\nca_certificate = {}\n", own.unwrap_or_default(), bundle.display()),
            0o600,
        )?;
        let user = config.proxy.access.users.first();
        let login =
            user.map(|user| format!("{}:{}@", escaped(&user.user), escaped(&user.password))).unwrap_or_default();
        Ok(Self { login, bundle, wgetrc })
    }

    pub fn variables(&self, proxy: SocketAddr, admin: SocketAddr) -> Vec<(&'static str, String)> {
        let url = format!("http://{}{proxy}", self.login);
        let proxies = PROXY_VARIABLES.map(|name| (name, url.clone()));
        let bundles = BUNDLE_VARIABLES.map(|name| (name, self.bundle.display().to_string()));
        let others = [
            ("WGETRC", self.wgetrc.display().to_string()),
            ("NODE_USE_ENV_PROXY", "1".to_owned()),
            (ADMIN_VARIABLE, format!("http://{admin}")),
        ];
        [&proxies[..], &bundles, &others].concat()
    }
}

/// The variable that names some other proxy, which ours is about to replace.
pub fn displaced_proxy(ours: Owner) -> Option<&'static str> {
    let is_other = |url: String| !url.is_empty() && !leads_to(&url, ours);
    PROXY_VARIABLES.into_iter().find(|name| std::env::var(name).is_ok_and(is_other))
}

/// Whether this process is already set up to use `proxy`, as it is inside another `curtsy run`.
pub fn already_uses(proxy: Owner) -> bool {
    std::env::var("http_proxy").is_ok_and(|url| leads_to(&url, proxy))
}

/// An enclosing run has a port of its own, so its proxy is known by the admin address that it set.
fn leads_to(url: &str, owner: Owner) -> bool {
    let address = url.trim_end_matches('/').rsplit(['/', '@']).next().and_then(|text| text.parse::<SocketAddr>().ok());
    let has_admin = std::env::var(ADMIN_VARIABLE).is_ok_and(|url| url == format!("http://{}", owner.admin));
    address.is_some_and(|address| address == owner.proxy || has_admin && address.ip() == owner.proxy.ip())
}

fn write_if_changed(path: &Path, text: &str, mode: u32) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    let cannot_write = || format!("cannot write {}", path.display());
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).with_context(cannot_write)?;
    }
    store::write_atomically(path, text.as_bytes(), mode).with_context(cannot_write)
}
