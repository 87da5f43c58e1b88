//! TLS towards sites and exits.

use std::sync::{Arc, LazyLock, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use configuration::Host;

pub const H2: &[u8] = b"h2";
pub const HTTP1: &[u8] = b"http/1.1";

/// The roots that sites are verified against. They are read at the first HTTPS request, not at start-up.
pub struct Trust {
    /// Differs after each reload, so that what was made from earlier roots is not used again.
    pub generation: u64,
    extra_roots: Vec<CertificateDer<'static>>,
    verifying: OnceLock<Result<ClientConfig, Error>>,
}

impl Trust {
    pub fn new(extra_roots: Vec<CertificateDer<'static>>, generation: u64) -> Self {
        Self { generation, extra_roots, verifying: OnceLock::new() }
    }

    /// Its session store is new, so that no two exits can be linked by a resumed session.
    pub fn client(&self, verify: bool) -> Result<Arc<ClientConfig>, Error> {
        let mut config = self.verifying.get_or_init(|| self.load()).clone()?;
        config.resumption = rustls::client::Resumption::in_memory_sessions(64);
        if !verify {
            config.dangerous().set_certificate_verifier(Arc::new(AnyCertificate));
        }
        Ok(Arc::new(config))
    }

    fn load(&self) -> Result<ClientConfig, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(system_roots().into_iter().chain(self.extra_roots.iter().cloned()));
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(builder.with_root_certificates(roots).with_no_client_auth())
    }
}

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        // AES-128 first, as browsers have it: it is the cheapest on hardware that has AES instructions.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
        Arc::new(provider)
    });
    PROVIDER.clone()
}

/// After `eval "$(curtsy env)"`, `SSL_CERT_FILE` names our own bundle. curtsy's CAs vouch for no real site.
pub fn system_roots() -> Vec<CertificateDer<'static>> {
    let is_ours = |root: &CertificateDer<'_>| root.windows(10).any(|bytes| bytes == b"curtsy CA ");
    let mut roots = rustls_native_certs::load_native_certs().certs;
    roots.retain(|root| !is_ours(root));
    if roots.is_empty() {
        roots = rustls_native_certs::load_certs_from_paths(None, Some("/etc/ssl/certs".as_ref())).certs;
    }
    roots
}

pub fn server_name(host: &Host) -> Result<ServerName<'static>, Error> {
    match host {
        Host::Address(address) => Ok((*address).into()),
        Host::Name(name) => name.to_string().try_into().map_err(|_| Error::UnsupportedNameType),
    }
}

/// For `verify_tls = false`. A signature by an unverified key proves nothing, and checking it would shut out the
/// X.509 version 1 certificates that self-signed sites often have.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
