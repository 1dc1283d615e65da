//! Certificates for tests.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SigningKey};
use x509_cert::{
    Certificate, Version,
    der::{Decode, Encode, asn1::BitString},
};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM form.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

pub fn subject(common_name: &str, alternatives: &[&str]) -> CertificateParams {
    let mut subject = CertificateParams::new(Vec::from_iter(alternatives.iter().map(|name| name.to_string()))).unwrap();
    subject.distinguished_name.push(DnType::CommonName, common_name);
    subject
}

fn signer(common_name: &str) -> CertificateParams {
    let mut signer = subject(common_name, &[]);
    signer.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    signer
}

impl Authority {
    pub fn new(name: &str) -> Self {
        Self(CertifiedIssuer::self_signed(signer(name), KeyPair::generate().unwrap()).unwrap())
    }

    pub fn intermediate(&self) -> Self {
        Self(CertifiedIssuer::signed_by(signer("intermediate"), KeyPair::generate().unwrap(), &self.0).unwrap())
    }

    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// What `openssl req -x509` makes: self-signed, marked as a CA, and named only by its Common Name.
    pub fn identity(&self) -> Identity {
        Identity { certificate: self.certificate(), key: self.0.key().serialize_pem() }
    }

    pub fn sign(&self, subject: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity { certificate: subject.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    pub fn issue(&self, common_name: &str, alternatives: &[&str]) -> Identity {
        self.sign(subject(common_name, alternatives))
    }

    /// What `openssl x509 -req` made before OpenSSL 3.2.
    pub fn issue_v1(&self, common_name: &str) -> Identity {
        let identity = self.issue(common_name, &[]);
        let mut old = Certificate::from_der(pem::parse(&identity.certificate).unwrap().contents()).unwrap();
        (old.tbs_certificate.version, old.tbs_certificate.extensions) = (Version::V1, None);
        let signature = self.0.key().sign(&old.tbs_certificate.to_der().unwrap()).unwrap();
        old.signature = BitString::from_bytes(&signature).unwrap();
        Identity { certificate: pem::encode(&pem::Pem::new("CERTIFICATE", old.to_der().unwrap())), ..identity }
    }
}
