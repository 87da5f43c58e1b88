//! TLS towards sites and exits.

use std::cell::Cell;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::sync::OnceCell;

use super::descriptors;
use super::slow::run_slow;
use super::verifier::Verifier;
use configuration::Host;

pub const H2: &[u8] = b"h2";
pub const HTTP1: &[u8] = b"http/1.1";

/// The roots that sites are verified against. They are read at the first HTTPS request, not at start-up.
pub struct Trust {
    /// Differs after each reload, so that what was made from earlier roots is not used again.
    pub generation: u64,
    extra_roots: Vec<CertificateDer<'static>>,
    verifier: OnceCell<Arc<Verifier>>,
}

/// Has no certificate to give, and notes that one was asked for.
#[derive(Debug)]
struct NoClientCertificate;

tokio::task_local! {
    /// rustls resumes a session only under the same resolver, so no handshake can have one of its own.
    static WAS_ASKED: Cell<bool>;
}

impl Trust {
    pub fn new(extra_roots: Vec<CertificateDer<'static>>, generation: u64) -> Self {
        Self { generation, extra_roots, verifier: OnceCell::new() }
    }

    /// Reads the roots, if that has not been done. Call before a handshake that verifies.
    ///
    /// Fails for lack of descriptors, since the roots that were missed would make sites' certificates look bad.
    pub async fn load(&self) -> io::Result<()> {
        if self.verifier.initialized() {
            return Ok(());
        }
        let read = async || {
            let extra_roots = self.extra_roots.clone();
            run_slow(move || Ok(verifier_for([try_system_roots()?, extra_roots].concat()))).await
        };
        Box::pin(self.verifier.get_or_try_init(read)).await.map(drop)
    }

    /// Its session store is new, so that no two exits can be linked by a resumed session.
    pub fn client(&self, verify: bool) -> Result<Arc<ClientConfig>, Error> {
        let verifier: Arc<dyn ServerCertVerifier> = if verify { self.verifier() } else { Arc::new(AnyCertificate) };
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config = builder
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(NoClientCertificate));
        config.resumption = Resumption::in_memory_sessions(64);
        Ok(Arc::new(config))
    }

    /// The name for a handshake with `host`.
    ///
    /// rustls cannot send some names that DNS allows, such as `a-.example.com`. For those, `config` is changed to
    /// send none, and to check the certificate against the real one.
    pub fn server_name(&self, host: &Host, verify: bool, config: &mut Arc<ClientConfig>) -> ServerName<'static> {
        let name = match host {
            Host::Address(address) => return (*address).into(),
            Host::Name(name) => name,
        };
        name.to_string().try_into().unwrap_or_else(|_| {
            let config = Arc::make_mut(config);
            config.resumption = Resumption::disabled();
            if verify {
                config.dangerous().set_certificate_verifier(Arc::new(self.verifier().for_name(name)));
            }
            Ipv4Addr::UNSPECIFIED.into()
        })
    }

    fn verifier(&self) -> Arc<Verifier> {
        let read_here = || verifier_for([system_roots(), self.extra_roots.clone()].concat());
        self.verifier.get().cloned().unwrap_or_else(read_here)
    }
}

fn verifier_for(roots: Vec<CertificateDer<'static>>) -> Arc<Verifier> {
    Arc::new(Verifier::new(roots, provider().signature_verification_algorithms))
}

/// Runs a handshake, and also says whether the site asked for a client certificate in it.
pub async fn watch_for_certificate_request<T>(handshake: impl Future<Output = T>) -> (T, bool) {
    WAS_ASKED.scope(Cell::new(false), async { (handshake.await, WAS_ASKED.with(Cell::get)) }).await
}

impl ResolvesClientCert for NoClientCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let _ = WAS_ASKED.try_with(|was_asked| was_asked.set(true));
        None
    }

    fn has_certs(&self) -> bool {
        false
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

pub fn system_roots() -> Vec<CertificateDer<'static>> {
    try_system_roots().unwrap_or_default()
}

/// After `eval "$(curtsy env)"`, `SSL_CERT_FILE` names our own bundle. curtsy's CAs vouch for no real site.
fn try_system_roots() -> io::Result<Vec<CertificateDer<'static>>> {
    let is_ours = |root: &CertificateDer<'_>| root.windows(10).any(|bytes| bytes == b"curtsy CA ");
    let mut found = rustls_native_certs::load_native_certs();
    found.certs.retain(|root| !is_ours(root));
    if found.certs.is_empty() {
        let others = rustls_native_certs::load_certs_from_paths(None, Some("/etc/ssl/certs".as_ref()));
        found.certs = others.certs;
        found.errors.extend(others.errors);
    }
    for error in found.errors {
        if let rustls_native_certs::ErrorKind::Io { inner, .. } = error.kind
            && descriptors::note_shortage(&inner)
        {
            return Err(inner);
        }
    }
    Ok(found.certs)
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
