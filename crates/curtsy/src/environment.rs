//! The variables that send a program's traffic through the proxy and have it trust the CA.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use configuration::{Config, Fingerprint};
use store::Owner;

use crate::client::escaped;
use crate::{daemon, java};

/// Everything but the proxy's address, which a command may learn only later.
pub struct Environment {
    login: String,
    bundle: PathBuf,
    wgetrc: PathBuf,
    trust_store: PathBuf,
    php_folder: PathBuf,
}

/// curl and wget read only the lower-case ones, and some others only the upper-case.
const PROXY_VARIABLES: [&str; 6] = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
const BUNDLE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "PERL_LWP_SSL_CA_FILE",
];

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
        let (trust_store, php_folder) = (config.state_dir.join("bundle.jks"), config.state_dir.join("php"));
        let roots = daemon::authority(config)?.roots(&roots);
        write_if_changed(&bundle, proxy::to_pem(&roots), 0o644)?;
        write_if_changed(&trust_store, java::trust_store(&roots), 0o644)?;
        // PHP reads each `.ini` file in a folder that it is told to scan.
        let php_ini = format!("curl.cainfo = \"{0}\"\nopenssl.cafile = \"{0}\"\n", bundle.display());
        write_if_changed(&php_folder.join("curtsy.ini"), php_ini, 0o644)?;
        // wget has no variable for a CA, and naming a file of ours would hide the user's own settings.
        let named = std::env::var_os("WGETRC").map(PathBuf::from).filter(|path| *path != wgetrc);
        let own = named
            .or_else(|| Some(std::env::home_dir()?.join(".wgetrc")))
            .and_then(|path| Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned()));
        write_if_changed(
            &wgetrc,
            format!("{}\nca_certificate = {}\n", own.unwrap_or_default(), bundle.display()),
            0o600,
        )?;
        let user = config.proxy.access.users.first();
        let login =
            user.map(|user| format!("{}:{}@", escaped(&user.user), escaped(&user.password))).unwrap_or_default();
        Ok(Self { login, bundle, wgetrc, trust_store, php_folder })
    }

    pub fn variables(&self, proxy: SocketAddr, admin: SocketAddr) -> Vec<(&'static str, String)> {
        let url = format!("http://{}{proxy}", self.login);
        let proxies = PROXY_VARIABLES.map(|name| (name, url.clone()));
        let bundles = BUNDLE_VARIABLES.map(|name| (name, self.bundle.display().to_string()));
        let own = |name| std::env::var(name).unwrap_or_default();
        let no_proxy = std::env::var("no_proxy").unwrap_or_else(|_| own("NO_PROXY"));
        let others = [
            ("JAVA_TOOL_OPTIONS", java::options(&own("JAVA_TOOL_OPTIONS"), proxy, &no_proxy, &self.trust_store)),
            ("PHP_INI_SCAN_DIR", php_scan_folders(std::env::var("PHP_INI_SCAN_DIR").ok(), &self.php_folder)),
            ("PERL_LWP_ENV_PROXY", "1".to_owned()),
            ("WGETRC", self.wgetrc.display().to_string()),
            ("NODE_USE_ENV_PROXY", "1".to_owned()),
            (ADMIN_VARIABLE, format!("http://{admin}")),
        ];
        [&proxies[..], &bundles, &others].concat()
    }
}

/// An empty entry stands for PHP's own folder, and an empty variable for none.
fn php_scan_folders(own: Option<String>, ours: &Path) -> String {
    let ours = ours.display().to_string();
    match own {
        None => format!(":{ours}"),
        Some(own) if own.is_empty() => ours,
        Some(own) if own.split(':').any(|folder| folder == ours) => own,
        Some(own) => format!("{own}:{ours}"),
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

fn write_if_changed(path: &Path, contents: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents.as_ref()) {
        return Ok(());
    }
    let cannot_write = || format!("cannot write {}", path.display());
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).with_context(cannot_write)?;
    }
    store::write_atomically(path, contents.as_ref(), mode).with_context(cannot_write)
}
