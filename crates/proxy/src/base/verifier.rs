//! Checking a site's certificate as curl does: by a chain to a root, or because it is itself listed among the roots.

use std::net::IpAddr;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::prelude::{GeneralName, X509Certificate, parse_x509_certificate};

#[derive(Clone, Debug)]
pub struct Verifier {
    roots: Arc<RootCertStore>,
    /// The roots' digests.
    listed: Arc<[Vec<u8>]>,
    algorithms: WebPkiSupportedAlgorithms,
    /// A name that rustls cannot carry, to check in place of the handshake's.
    name: Option<Box<str>>,
}

impl Verifier {
    pub fn new(certificates: Vec<CertificateDer<'static>>, algorithms: WebPkiSupportedAlgorithms) -> Self {
        let listed = certificates.iter().map(|root| digest(&SHA256, root).as_ref().to_vec()).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.into_iter().filter(may_issue));
        Self { roots: Arc::new(roots), listed, algorithms, name: None }
    }

    pub fn for_name(&self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self.clone() }
    }

    fn is_listed(&self, certificate: &CertificateDer<'_>) -> bool {
        let wanted = digest(&SHA256, certificate);
        self.listed.iter().any(|root| root == wanted.as_ref())
    }

    /// rustls takes the key only from a certificate of version 3, and a self-signed one may be of version 1.
    fn verify_by_key(
        &self,
        message: &[u8],
        key: &SubjectPublicKeyInfoDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = webpki::RawPublicKeyEntity::try_from(key).map_err(|_| CertificateError::BadEncoding)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|&algorithm| key.verify_signature(algorithm, message, signed.signature()).is_ok()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let name = self.name.as_deref().map_or_else(|| server_name.to_str(), Into::into);
        let is_for_name = if self.is_listed(leaf) {
            let certificate = parse(leaf)?;
            check_listed(&certificate, now)?;
            has_alternative_name(&certificate, &name) || has_only_common_name(&certificate, &name)
        } else {
            let parsed = ParsedCertificate::try_from(leaf)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
            if self.name.is_none() {
                return verify_server_name(&parsed, server_name).map(|()| ServerCertVerified::assertion());
            }
            has_alternative_name(&parse(leaf)?, &name)
        };
        if is_for_name { Ok(ServerCertVerified::assertion()) } else { Err(CertificateError::NotValidForName.into()) }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_listed(leaf) {
            return self.verify_by_key(message, &parse(leaf)?.public_key().raw.into(), signed);
        }
        crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_listed(leaf) {
            let key = parse(leaf)?.tbs_certificate.subject_pki.raw.into();
            return crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms);
        }
        crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, CertificateError> {
    parse_x509_certificate(certificate).map(|(_, parsed)| parsed).map_err(|_| CertificateError::BadEncoding)
}

/// webpki does not ask whether a root is a CA. One without basic constraints may be an old one of version 1.
fn may_issue(certificate: &CertificateDer<'_>) -> bool {
    let Ok(parsed) = parse(certificate) else { return true };
    !matches!(parsed.basic_constraints(), Ok(Some(constraints)) if !constraints.value.ca)
}

/// A listed certificate needs no issuer, and may call itself a CA, as those of `openssl req -x509` do.
fn check_listed(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let (validity, now) = (certificate.validity(), i64::try_from(now.as_secs()).unwrap_or(i64::MAX));
    let usage = certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    if now < validity.not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > validity.not_after.timestamp() {
        Err(CertificateError::Expired)
    } else if usage.is_some_and(|usage| !usage.value.server_auth && !usage.value.any) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

fn has_alternative_name(certificate: &X509Certificate<'_>, host: &str) -> bool {
    let Ok(Some(names)) = certificate.subject_alternative_name() else { return false };
    names.value.general_names.iter().any(|name| match (name, host.parse()) {
        (GeneralName::IPAddress(octets), Ok(IpAddr::V4(address))) => *octets == address.octets(),
        (GeneralName::IPAddress(octets), Ok(IpAddr::V6(address))) => *octets == address.octets(),
        (GeneralName::DNSName(pattern), Err(_)) => covers(pattern, host),
        _ => false,
    })
}

/// The common name counts only where there are no alternative names.
fn has_only_common_name(certificate: &X509Certificate<'_>, host: &str) -> bool {
    let common_name = certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    matches!(certificate.subject_alternative_name(), Ok(None)) && common_name.is_some_and(|name| covers(name, host))
}

/// A wildcard stands for one whole label, in front of at least two others.
fn covers(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(parent), Some((_, rest))) => {
            parent.contains('.') && parent.eq_ignore_ascii_case(rest) && host.parse::<IpAddr>().is_err()
        }
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    use super::*;

    fn self_signed(common_name: &str, names: &[&str]) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(Vec::from_iter(names.iter().map(|name| name.to_string()))).unwrap();
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) = (rcgen::date_time_ymd(2020, 1, 1), rcgen::date_time_ymd(2030, 1, 1));
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    fn check(listed: &CertificateDer<'static>, shown: &CertificateDer<'_>, host: &str, year: u64) -> Result<(), Error> {
        let algorithms = crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        let now = UnixTime::since_unix_epoch(Duration::from_hours((year - 1970) * 365 * 24));
        let verifier = Verifier::new(vec![listed.clone()], algorithms);
        verifier.verify_server_cert(shown, &[], &host.try_into().unwrap(), &[], now).map(drop)
    }

    #[test]
    fn a_listed_certificate_is_good_for_its_own_names_only() {
        let (named, bare) = (self_signed("cn.test", &["*.a.test", "*.test", "127.0.0.1"]), self_signed("cn.test", &[]));
        for (certificate, host) in [(&named, "x.a.test"), (&named, "127.0.0.1"), (&bare, "cn.test")] {
            assert_eq!(check(certificate, certificate, host, 2025), Ok(()), "{host}");
        }
        let wrong = [(&named, "cn.test"), (&named, "a.test"), (&named, "x.y.a.test"), (&bare, "127.0.0.1")];
        for (certificate, host) in wrong {
            assert_eq!(check(certificate, certificate, host, 2025), Err(CertificateError::NotValidForName.into()));
        }
    }

    #[test]
    fn a_listed_certificate_signs_for_other_hosts_only_if_it_may_be_a_ca() {
        for (is_ca, is_accepted) in [(IsCa::Ca(BasicConstraints::Unconstrained), true), (IsCa::ExplicitNoCa, false)] {
            let mut own = CertificateParams::new(["a.test".into()]).unwrap();
            own.is_ca = is_ca;
            let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();
            let other = CertificateParams::new(["bank.test".into()]).unwrap();
            let shown = other.signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap();
            assert_eq!(check(issuer.der(), shown.der(), "bank.test", 2025).is_ok(), is_accepted);
        }
    }

    #[test]
    fn a_listed_certificate_has_its_dates_and_vouches_for_no_lookalike() {
        let [listed, lookalike] = [(); 2].map(|()| self_signed("a.test", &["a.test"]));
        assert_eq!(check(&listed, &listed, "a.test", 2019), Err(CertificateError::NotValidYet.into()));
        assert_eq!(check(&listed, &listed, "a.test", 2031), Err(CertificateError::Expired.into()));
        assert!(check(&listed, &lookalike, "a.test", 2025).is_err());
    }
}
