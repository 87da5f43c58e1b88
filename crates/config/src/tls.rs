//! The certificates that the configuration names.

use std::path::{Path, PathBuf};

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::folders::Folders;
use crate::table::Table;
use crate::{ConfigError, text_file};

pub fn extra_roots(top: &Table, folders: &Folders) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let path = folders.path(top, "tls.extra_roots");
    let files = top.list("tls.extra_roots", |text| certificates(&path(text)?))?;
    Ok(files.into_iter().flatten().flatten().collect())
}

/// Both files are read once here, so that `curtsy check` finds a wrong path.
pub fn own_ca(top: &Table, folders: &Folders) -> Result<Option<(PathBuf, PathBuf)>, ConfigError> {
    let cert = top.get("tls.ca_cert", folders.path(top, "tls.ca_cert"))?;
    let key = top.get("tls.ca_key", folders.path(top, "tls.ca_key"))?;
    match (cert, key) {
        (None, None) => Ok(None),
        (Some(_), None) => Err(top.error("tls.ca_cert", "needs tls.ca_key as well")),
        (None, Some(_)) => Err(top.error("tls.ca_key", "needs tls.ca_cert as well")),
        (Some(cert), Some(key)) => {
            certificates(&cert).map_err(|cause| top.error("tls.ca_cert", cause))?;
            private_key(&key).map_err(|cause| top.error("tls.ca_key", cause))?;
            Ok(Some((cert, key)))
        }
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let convert = "a binary (DER) one converts with `openssl x509 -inform der`";
    let text =
        text_file::read(path).map_err(|cause| if path.is_file() { format!("{cause}; {convert}") } else { cause })?;
    let damaged = || format!("{} has a damaged certificate", path.display());
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(|_| damaged())?;
    if found.is_empty() {
        return Err(format!("{} has no PEM certificate; {convert}", path.display()));
    }
    let (_, unusable) = RootCertStore::empty().add_parsable_certificates(found.iter().cloned());
    if unusable > 0 { Err(damaged()) } else { Ok(found) }
}

fn private_key(path: &Path) -> Result<(), String> {
    let key = PrivateKeyDer::from_pem_slice(text_file::read(path)?.as_bytes());
    key.map(drop).map_err(|_| format!("{} has no unencrypted PEM private key", path.display()))
}
