//! The certificate authority that HTTPS is intercepted with.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use quick_cache::sync::Cache;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::{ServerConfig, crypto::aws_lc_rs::sign};
use time::{Duration, OffsetDateTime};
use x509_parser::certificate::X509Certificate;

use crate::base::tls;
use configuration::Host;

pub struct Ca {
    pem: String,
    pin: String,
    /// Sent after each leaf, since Chromium looks for the pin only there, and the user's CA may be an intermediate one.
    chain: Vec<CertificateDer<'static>>,
    issuer: Issuer<'static, KeyPair>,
    /// One key serves every leaf, so that a new host costs a signature and no key generation.
    leaf_key: KeyPair,
    leaf_signer: Arc<dyn SigningKey>,
    leaves: Cache<Host, (Arc<CertifiedKey>, OffsetDateTime)>,
    server: ServerConfig,
    warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum CaError {
    #[error("{}: {reason}", .0.display(), reason = .1)]
    File(PathBuf, io::Error),
    #[error("{}: {reason}", .0.display(), reason = .1)]
    Unusable(PathBuf, String),
    #[error("cannot make a certificate: {0}")]
    Signing(#[from] rcgen::Error),
    #[error("cannot get random numbers: {0}")]
    Random(#[from] getrandom::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
}

const CA_LIFE: Duration = Duration::days(3650);
const LEAF_LIFE: Duration = Duration::days(30);
/// For clients whose clocks run behind, and as the margin before a leaf expires.
const SLACK: Duration = Duration::days(1);
const WARN_BEFORE_EXPIRY: Duration = Duration::days(30);
const MAX_LEAVES: usize = 4096;
const REPLACE: &str = "replace it, or remove curtsy's own to have a new one made";
/// X.509's limit on a common name.
const MAX_COMMON_NAME: usize = 64;

impl Ca {
    /// The installation's own CA, made on first use.
    pub fn in_folder(folder: &Path) -> Result<Self, CaError> {
        let (certificate, key) = (Self::path(folder), folder.join("ca.key"));
        // Two commands may start at once on an empty folder, and must end up with one CA.
        let _alone = fs::create_dir_all(folder)
            .and_then(|()| fs::File::open(folder))
            .and_then(|handle| handle.lock().map(|()| handle).or_else(|_| fs::File::open(folder)))
            .map_err(|error| CaError::File(folder.to_owned(), error))?;
        // The certificate is written last, so a crash between the two leaves nothing that anyone trusts yet.
        if !certificate.exists() {
            let pair = new_key()?;
            let pem = root_params()?.self_signed(&pair)?.pem();
            for (path, text, mode) in [(&key, pair.serialize_pem(), 0o600), (&certificate, pem, 0o644)] {
                store::write_atomically(path, text.as_bytes(), mode).map_err(|e| CaError::File(path.clone(), e))?;
            }
        }
        Self::from_files(&certificate, &key)
    }

    /// Of the installation's own certificate.
    pub fn path(folder: &Path) -> PathBuf {
        folder.join("ca.pem")
    }

    /// Fails if the certificate in the file has expired, and otherwise gives [`Self::warnings`]. It needs no key, and
    /// says nothing of a file that it cannot read.
    pub fn check_dates(certificate: &Path) -> Result<Vec<String>, CaError> {
        let chain = read_chain(&fs::read(certificate).unwrap_or_default());
        check_dates(certificate, &chain, OffsetDateTime::now_utc())
    }

    pub fn from_files(certificate: &Path, key: &Path) -> Result<Self, CaError> {
        let read = |path: &Path| fs::read(path).map_err(|error| CaError::File(path.to_owned(), error));
        let unusable = |path: &Path, why: &str| CaError::Unusable(path.to_owned(), why.to_owned());
        let pair = PrivateKeyDer::from_pem_slice(without_bom(&read(key)?))
            .ok()
            .and_then(|der| KeyPair::try_from(&der).ok())
            .ok_or_else(|| {
                unusable(
                    key,
                    "holds no PEM key that can be used; if it has a passphrase, remove that with `openssl pkey`",
                )
            })?;
        let chain = read_chain(&read(certificate)?);
        let first = chain.first().ok_or_else(|| unusable(certificate, "holds no PEM certificate"))?;
        let (_, parsed) = x509_parser::parse_x509_certificate(first)
            .map_err(|_| unusable(certificate, "is not an X.509 certificate"))?;
        check_fit(&parsed, &pair).map_err(|why| unusable(certificate, why))?;
        let warnings = check_dates(certificate, &chain, OffsetDateTime::now_utc())?;
        let pin = STANDARD.encode(digest(&SHA256, parsed.public_key().raw));

        let leaf_key = new_key()?;
        let leaf_signer = sign::any_ecdsa_type(&PrivateKeyDer::Pkcs8(leaf_key.serialize_der().into()))?;
        let no_certificate = rustls::server::ResolvesServerCertUsingSni::new();
        let mut server = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(no_certificate));
        server.alpn_protocols = vec![tls::H2.to_vec(), tls::HTTP1.to_vec(), b"http/1.0".to_vec()];
        Ok(Self {
            // Written anew, so that a key kept in the same file is never served.
            pem: to_pem(&chain),
            pin,
            issuer: Issuer::from_ca_cert_der(first, pair)?,
            chain,
            leaf_key,
            leaf_signer,
            leaves: Cache::new(MAX_LEAVES),
            server,
            warnings,
        })
    }

    /// The dates of its certificates that make clients refuse it, or soon will.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// The SHA-256 of the CA's SubjectPublicKeyInfo, in base64 (RFC 7469).
    pub fn pin(&self) -> &str {
        &self.pin
    }

    /// [`Self::roots`] as PEM.
    pub fn bundle(&self, extra_roots: &[CertificateDer<'static>]) -> String {
        to_pem(&self.roots(extra_roots))
    }

    /// This CA and then the system's roots, for clients whose setting replaces what they trust.
    pub fn roots(&self, extra_roots: &[CertificateDer<'static>]) -> Vec<CertificateDer<'static>> {
        let roots = tls::system_roots();
        let others = roots.iter().chain(extra_roots).filter(|root| !self.chain.contains(root));
        self.chain.iter().chain(others).cloned().collect()
    }

    pub(crate) fn server_for(&self, host: &Host) -> Result<Arc<ServerConfig>, CaError> {
        let mut server = self.server.clone();
        server.cert_resolver = Arc::new(SingleCertAndKey::from(self.leaf(host, OffsetDateTime::now_utc())?));
        Ok(Arc::new(server))
    }

    fn leaf(&self, host: &Host, now: OffsetDateTime) -> Result<Arc<CertifiedKey>, CaError> {
        if let Some((leaf, made)) = self.leaves.get(host)
            && (made - SLACK..made + LEAF_LIFE - SLACK).contains(&now)
        {
            return Ok(leaf);
        }
        let name = host.to_string().replace(['[', ']'], "");
        let mut params = params(name.get(..MAX_COMMON_NAME).unwrap_or(&name), now, LEAF_LIFE)?;
        params.subject_alt_names = CertificateParams::new([name])?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&self.leaf_key, &self.issuer)?.into();
        let chain = std::iter::once(certificate).chain(self.chain.iter().cloned()).collect();
        let leaf = Arc::new(CertifiedKey::new(chain, self.leaf_signer.clone()));
        self.leaves.insert(host.clone(), (leaf.clone(), now));
        Ok(leaf)
    }
}

/// Not rcgen's default of P-384, which adds a millisecond to every handshake.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn root_params() -> Result<CertificateParams, CaError> {
    // Trust stores look a CA up by name, so two installations must not share one.
    let mut params = params(&format!("curtsy CA {:08x}", getrandom::u32()?), OffsetDateTime::now_utc(), CA_LIFE)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn params(common_name: &str, now: OffsetDateTime, life: Duration) -> Result<CertificateParams, CaError> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let mut serial = [0; 16];
    getrandom::fill(&mut serial)?;
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    (params.not_before, params.not_after) = (now - SLACK, now + life);
    Ok(params)
}

/// Each of these would otherwise show only as clients that refuse every site.
fn check_fit(parsed: &X509Certificate<'_>, key: &KeyPair) -> Result<(), &'static str> {
    if !parsed.is_ca() {
        Err("is not a CA's certificate (it lacks basicConstraints CA:TRUE)")
    } else if *parsed.public_key().subject_public_key.data != *key.der_bytes() {
        Err("does not belong to the key beside it")
    } else {
        Ok(())
    }
}

/// Only the expiry of the CA itself is an error. A clock that is behind is often put right soon after a boot, and
/// clients may trust the CA without its issuers.
fn check_dates(path: &Path, chain: &[CertificateDer<'_>], now: OffsetDateTime) -> Result<Vec<String>, CaError> {
    let mut warnings = Vec::new();
    for (position, der) in chain.iter().enumerate() {
        let Ok((_, parsed)) = x509_parser::parse_x509_certificate(der) else { continue };
        let (begins, ends) = (parsed.validity().not_before.to_datetime(), parsed.validity().not_after.to_datetime());
        let (problem, fix) = if ends < now {
            (format!("has expired, on {}", ends.date()), REPLACE)
        } else if now < begins {
            let (date, hour, minute) = (begins.date(), begins.hour(), begins.minute());
            (
                format!("is not valid until {date} {hour:02}:{minute:02} UTC"),
                "check this machine's clock, or replace it",
            )
        } else if ends < now + WARN_BEFORE_EXPIRY {
            (format!("expires on {}", ends.date()), REPLACE)
        } else {
            continue;
        };
        if position == 0 && ends < now {
            return Err(CaError::Unusable(path.to_owned(), format!("{problem}; {fix}")));
        }
        let whose = if position == 0 { "the CA's certificate" } else { "a certificate in the CA's chain" };
        warnings.push(format!("{}: {whose} {problem}; {fix}", path.display()));
    }
    Ok(warnings)
}

fn read_chain(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(without_bom(pem)).flatten().collect()
}

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
}

pub fn to_pem(certificates: &[CertificateDer<'_>]) -> String {
    let format = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    certificates.iter().map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), format)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leaf_is_reused_until_it_nears_expiry() {
        let folder = tempfile::tempdir().unwrap();
        let (ca, now) = (Ca::in_folder(folder.path()).unwrap(), OffsetDateTime::now_utc());
        let host = format!("{}.{}.test", "a".repeat(60), "b".repeat(60)).parse().unwrap();
        let first = ca.leaf(&host, now).unwrap();
        assert!(Arc::ptr_eq(&first, &ca.leaf(&host, now + Duration::days(28)).unwrap()));
        assert!(!Arc::ptr_eq(&first, &ca.leaf(&host, now + Duration::hours(29 * 24 + 1)).unwrap()));
    }

    #[test]
    fn the_last_month_of_a_ca_and_an_issuer_that_has_expired_are_warned_of() {
        let (now, key, path) = (OffsetDateTime::now_utc(), new_key().unwrap(), Path::new("ca.pem"));
        let lasting = |days| params("a", now, Duration::days(days)).unwrap().self_signed(&key).unwrap().into();
        let warnings = |chain: &[_]| check_dates(path, chain, now + Duration::days(10)).unwrap().join("\n");
        assert_eq!(warnings(&[lasting(41)]), "");
        assert!(warnings(&[lasting(39)]).starts_with("ca.pem: the CA's certificate expires on 2"));
        assert!(
            warnings(&[lasting(41), lasting(9)]).starts_with("ca.pem: a certificate in the CA's chain has expired")
        );
    }

    #[test]
    fn the_ca_and_its_leaves_have_p256_keys() {
        let folder = tempfile::tempdir().unwrap();
        let ca = Ca::in_folder(folder.path()).unwrap();
        let leaf = ca.leaf(&"a.test".parse().unwrap(), OffsetDateTime::now_utc()).unwrap();
        let bits = |der: &CertificateDer<'_>| {
            x509_parser::parse_x509_certificate(der).unwrap().1.public_key().parsed().unwrap().key_size()
        };
        assert_eq!(leaf.cert.iter().map(bits).collect::<Vec<_>>(), [256, 256]);
    }

    #[test]
    fn the_pin_is_that_of_the_cas_key_which_follows_each_leaf() {
        let folder = tempfile::tempdir().unwrap();
        let ca = Ca::in_folder(folder.path()).unwrap();
        let key = KeyPair::from_pem(&fs::read_to_string(folder.path().join("ca.key")).unwrap()).unwrap();
        let spki = key.subject_public_key_info();
        assert_eq!(STANDARD.decode(ca.pin()).unwrap(), digest(&SHA256, &spki).as_ref());
        let leaf = ca.leaf(&"a.test".parse().unwrap(), OffsetDateTime::now_utc()).unwrap();
        assert_eq!(x509_parser::parse_x509_certificate(&leaf.cert[1]).unwrap().1.public_key().raw, spki);
    }

    #[test]
    fn a_key_from_another_ca_is_refused_and_one_in_the_same_file_is_not_served() {
        let (a, b) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let ca = Ca::in_folder(a.path()).unwrap();
        Ca::in_folder(b.path()).unwrap();
        let error = Ca::from_files(&a.path().join("ca.pem"), &b.path().join("ca.key")).err().unwrap();
        assert!(error.to_string().contains("does not belong"), "{error}");

        let both = a.path().join("both.pem");
        fs::write(&both, fs::read_to_string(a.path().join("ca.key")).unwrap() + ca.pem()).unwrap();
        assert_eq!(Ca::from_files(&both, &both).unwrap().pem(), ca.pem());
    }
}
