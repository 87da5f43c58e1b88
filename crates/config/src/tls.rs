//! The certificates that the configuration names.

use std::path::{Path, PathBuf};

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::ConfigError;
use crate::folders::Folders;
use crate::table::Table;
use crate::text_file::Files;

pub fn extra_roots(top: &Table, folders: &Folders, files: &Files) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let path = folders.path(top, "tls.extra_roots");
    let lists = top.list("tls.extra_roots", |text| certificates(files, &path(text)?))?;
    Ok(lists.into_iter().flatten().flatten().collect())
}

/// Both files are read once here, so that `curtsy check` finds a wrong path.
pub fn own_ca(top: &Table, folders: &Folders, files: &Files) -> Result<Option<(PathBuf, PathBuf)>, ConfigError> {
    let cert = top.get("tls.ca_cert", folders.path(top, "tls.ca_cert"))?;
    let key = top.get("tls.ca_key", folders.path(top, "tls.ca_key"))?;
    match (cert, key) {
        (None, None) => Ok(None),
        (Some(_), None) => Err(top.error("tls.ca_cert", "needs tls.ca_key as well")),
        (None, Some(_)) => Err(top.error("tls.ca_key", "needs tls.ca_cert as well")),
        (Some(cert), Some(key)) => {
            certificates(files, &cert).map_err(|cause| top.error("tls.ca_cert", cause))?;
            private_key(files, &key).map_err(|cause| top.error("tls.ca_key", cause))?;
            Ok(Some((cert, key)))
        }
    }
}

/// The chain and the key may be in one file or in several.
pub fn client_certificate(top: &Table, folders: &Folders, files: &Files) -> Result<Option<CertifiedKey>, ConfigError> {
    const KEY: &str = "fleet.client_cert";
    let path = folders.path(top, KEY);
    let texts = top.list(KEY, |text| files.read(&path(text)?))?.unwrap_or_default();
    if texts.is_empty() {
        return Ok(None);
    }
    let pem = texts.join("\n");
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let chain = chain.map_err(|_| top.error(KEY, "has a damaged certificate or key"))?;
    if chain.is_empty() {
        return Err(top.error(KEY, "has no PEM certificate"));
    }
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| {
        top.error(KEY, "has no unencrypted PEM private key; list its file too, as in [\"redis.crt\", \"redis.key\"]")
    })?;
    let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key)
        .map_err(|_| top.error(KEY, "has a private key that is not RSA of 2048 bits or more, ECDSA or Ed25519"))?;
    let certified = CertifiedKey::new(chain, key);
    // Any other error means a certificate that rustls cannot parse, such as X.509 version 1, which Redis accepts.
    if certified.keys_match() == Err(rustls::InconsistentKeys::KeyMismatch.into()) {
        return Err(top.error(KEY, "has a private key that does not belong to its first certificate"));
    }
    Ok(Some(certified))
}

pub fn certificates(files: &Files, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let convert = "a binary (DER) one converts with `openssl x509 -inform der`";
    let text = files.read(path).map_err(|cause| if path.is_file() { format!("{cause}; {convert}") } else { cause })?;
    let damaged = || format!("{} has a damaged certificate", path.display());
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(|_| damaged())?;
    if found.is_empty() {
        return Err(format!("{} has no PEM certificate; {convert}", path.display()));
    }
    let (_, unusable) = RootCertStore::empty().add_parsable_certificates(found.iter().cloned());
    if unusable > 0 { Err(damaged()) } else { Ok(found) }
}

fn private_key(files: &Files, path: &Path) -> Result<(), String> {
    let key = PrivateKeyDer::from_pem_slice(files.read(path)?.as_bytes());
    key.map(drop).map_err(|_| format!("{} has no unencrypted PEM private key", path.display()))
}
