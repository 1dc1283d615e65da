//! Whether a server's certificate is good enough, by libpq's rules.
//!
//! rustls alone follows the web's rules, which refuse three kinds that PostgreSQL's manual shows how to make: X.509 v1,
//! a self-signed one that is its own root, and one whose name is only in the Common Name.

use anyhow::anyhow;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
    server::ParsedCertificate,
};
use std::{io, net::IpAddr, sync::Arc};
use x509_cert::{
    Certificate, TbsCertificate, Version,
    der::{Decode, Encode, oid::db::rfc4519::COMMON_NAME},
    ext::pkix::{SubjectAltName, name::GeneralName},
};

#[derive(Debug)]
pub struct Verifier {
    /// `None` where any certificate will do.
    trusted: Option<Vec<CertificateDer<'static>>>,
    roots: RootCertStore,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

fn refusal(reason: String) -> Error {
    Error::Other(OtherError(Arc::new(io::Error::other(reason))))
}

/// Puts a failed handshake's error into words.
pub fn explain(error: io::Error) -> anyhow::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::Other(reason)) => anyhow!("{reason}"),
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)) => {
            anyhow!("the server's certificate is not signed by a trusted root; name its CA with sslrootcert=FILE")
        }
        _ => error.into(),
    }
}

fn read(certificate: &CertificateDer) -> Result<TbsCertificate, Error> {
    Ok(Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?.tbs_certificate)
}

fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(read(certificate)?.subject_public_key_info.to_der().map_err(|_| CertificateError::BadEncoding)?.into())
}

/// The names that a certificate is for. The Common Name counts only if no alternative name is of the host's kind.
fn names(certificate: &TbsCertificate, host: &ServerName) -> Result<Vec<String>, Error> {
    let alternatives = certificate.get::<SubjectAltName>().map_err(|_| CertificateError::BadEncoding)?;
    let by_address = matches!(host, ServerName::IpAddress(_));
    let (mut names, mut of_its_kind) = (Vec::new(), false);
    for name in alternatives.into_iter().flat_map(|(_, names)| names.0) {
        match name {
            GeneralName::DnsName(name) => {
                of_its_kind |= !by_address;
                names.push(name.to_string());
            }
            GeneralName::IpAddress(bytes) => {
                of_its_kind |= by_address;
                let v4 = <[u8; 4]>::try_from(bytes.as_bytes()).map(IpAddr::from);
                let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes.as_bytes()).map(IpAddr::from));
                names.extend(address.map(|address| address.to_string()));
            }
            _ => {}
        }
    }
    let mut parts = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let common = parts.find(|part| part.oid == COMMON_NAME).filter(|_| !of_its_kind);
    names.extend(common.map(|part| String::from_utf8_lossy(part.value.value()).into_owned()));
    Ok(names)
}

/// A leading `*` stands for one label.
fn covers(name: &str, host: &str) -> bool {
    let parents = name.strip_prefix("*.").zip(host.split_once('.'));
    name.eq_ignore_ascii_case(host) || parents.is_some_and(|(name, (_, host))| name.eq_ignore_ascii_case(host))
}

impl Verifier {
    pub fn new(
        trusted: Option<Vec<CertificateDer<'static>>>,
        check_name: bool,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().flatten().cloned());
        Self { trusted, roots, check_name, algorithms }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let fields = read(certificate)?;
        let (from, to) = (fields.validity.not_before, fields.validity.not_after);
        if !(from.to_unix_duration().as_secs()..=to.to_unix_duration().as_secs()).contains(&now.as_secs()) {
            return Err(refusal(format!("the server's certificate is valid only from {from} to {to}")));
        }
        let self_signed = fields.issuer == fields.subject;
        let chain = || {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)
        };
        if !(self_signed && trusted.contains(certificate)) {
            chain().map_err(|error| match fields.version {
                _ if self_signed => {
                    refusal("the server's certificate is self-signed; name it with sslrootcert=FILE".into())
                }
                Version::V1 => refusal(
                    "the server's certificate is X.509 v1, whose issuer pgcase cannot verify; issue it again with a \
                     subjectAltName, or use sslmode=require with no root certificate"
                        .into(),
                ),
                _ => error,
            })?;
        }
        if self.check_name {
            let (names, host) = (names(&fields, host)?, host.to_str());
            if !names.iter().any(|name| covers(name, &host)) {
                return Err(refusal(format!("the server's certificate is for {names:?}, and not for {host}")));
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // rustls checks a signature against a bare key only for TLS 1.3.
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let fitting = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = fitting.flat_map(|(_, algorithms)| *algorithms);
        let valid = algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
        valid.then(HandshakeSignatureValid::assertion).ok_or_else(|| refusal("the server's signature is wrong".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_wildcard_stands_for_one_label() {
        assert!(covers("*.Example.org", "db.example.org") && covers("DB.example.org", "db.example.org"));
        assert!(!covers("*.example.org", "a.db.example.org") && !covers("*.example.org", "example.org"));
        assert!(!covers("*", "db") && !covers("d*.example.org", "db.example.org"));
    }
}
