//! Certificates for the sites, and the clients' trust in curtsy.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ECDSA_P256_SHA256,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    file: tempfile::NamedTempFile,
}

#[derive(Clone)]
pub struct Trust(ClientConfig);

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Benchmark sites");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)?;
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, issuer.pem())?;
        Ok(Self { issuer, file })
    }

    /// The line of configuration that makes curtsy trust it.
    pub fn setting(&self) -> String {
        format!("tls.extra_roots = ['{}']\n", self.file.path().display())
    }

    pub fn trust(&self) -> Result<Trust> {
        Trust::new(&self.issuer.pem())
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// In PEM, for another program to serve.
    pub fn certificate_and_key(&self, host: IpAddr) -> Result<String> {
        let (leaf, key) = self.issue(host)?;
        Ok(leaf.pem() + &key.serialize_pem())
    }

    fn issue(&self, host: IpAddr) -> Result<(Certificate, KeyPair)> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        Ok((CertificateParams::new([host.to_string()])?.signed_by(&key, &self.issuer)?, key))
    }

    pub fn acceptor(&self, host: IpAddr) -> Result<TlsAcceptor> {
        let (leaf, key) = self.issue(host)?;
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![leaf.into()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

impl Trust {
    pub fn new(pem: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(pem.as_bytes())?)?;
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        let mut config =
            builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self(config))
    }

    pub async fn connect(&self, socket: TcpStream, host: IpAddr, protocol: &str) -> Result<TlsStream<TcpStream>> {
        let mut config = self.0.clone();
        config.alpn_protocols = vec![protocol.into()];
        Ok(TlsConnector::from(Arc::new(config)).connect(host.into(), socket).await?)
    }
}
