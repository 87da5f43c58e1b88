//! TLS for test sites, under a CA that every test's curtsy trusts, and for test clients.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::Wire;

pub static SITES_CA: LazyLock<CertifiedIssuer<'static, KeyPair>> = LazyLock::new(|| authority("Test sites"));

pub fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

pub fn server(protocols: &[&str]) -> Arc<ServerConfig> {
    let names = ["127.0.0.1", "::1", "site.test", "*.site.test"].map(String::from);
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(names).unwrap().signed_by(&key, &SITES_CA).unwrap();
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let builder = ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let mut config = builder.unwrap().with_no_client_auth().with_single_cert(vec![leaf.into()], key).unwrap();
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Arc::new(config)
}

/// Trusts only the certificates in this file.
pub fn client(roots: &Path, protocols: &[&str]) -> Arc<ClientConfig> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_file_iter(roots).unwrap().flatten());
    let builder = ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let mut config = builder.unwrap().with_root_certificates(store).with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Arc::new(config)
}

/// Like many servers, it closes without a close_notify.
pub fn accept(wire: Wire) -> Wire {
    static SERVER: LazyLock<Arc<ServerConfig>> = LazyLock::new(|| server(&[]));
    accept_as(wire, SERVER.clone())
}

pub fn accept_as(wire: Wire, server: Arc<ServerConfig>) -> Wire {
    wire.wrapped(|io| StreamOwned::new(ServerConnection::new(server).unwrap(), io))
}

/// The handshake happens with the first write.
pub fn connect(wire: Wire, host: &str, config: Arc<ClientConfig>) -> Wire {
    let name = host.replace(['[', ']'], "").try_into().unwrap();
    wire.wrapped(|io| StreamOwned::new(ClientConnection::new(config, name).unwrap(), io))
}
