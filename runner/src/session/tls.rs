//! TLS to a server, with libpq's levels of verification.

use super::endpoint::Stream;
use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use std::{path::PathBuf, sync::Arc};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

/// Whose signature a server's certificate must carry.
pub enum Roots {
    Any,
    System,
    File(PathBuf),
}

pub struct Policy {
    pub roots: Roots,
    pub check_name: bool,
    /// The client's certificate and key files.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Starts the handshake at once, without an SSLRequest.
    pub direct: bool,
}

#[derive(Clone)]
pub struct Tls {
    connector: MakeRustlsConnect,
    host: String,
    direct: bool,
}

fn certificates(path: &PathBuf) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(found)
}

impl Tls {
    pub fn new(host: &str, policy: &Policy) -> Result<Self> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let trusted = match &policy.roots {
            Roots::Any => None,
            Roots::System => Some(rustls_native_certs::load_native_certs().certs),
            Roots::File(path) => Some(certificates(path)?),
        };
        let roots = trusted.map(|trusted| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(trusted);
            store
        });
        let verifier =
            Verifier { roots, check_name: policy.check_name, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &policy.identity {
            Some((certificate, key)) => {
                let key =
                    PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read {}", key.display()))?;
                builder.with_client_auth_cert(certificates(certificate)?, key)?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self { connector: MakeRustlsConnect::new(config), host: host.into(), direct: policy.direct })
    }

    pub(super) async fn handshake(&self, mut stream: TcpStream) -> Result<(Stream, ChannelBinding)> {
        if !self.direct {
            let mut request = BytesMut::new();
            postgres_protocol::message::frontend::ssl_request(&mut request);
            stream.write_all(&request).await?;
            ensure!(stream.read_u8().await? == b'S', "the server does not offer TLS");
        }
        let connect = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut self.connector.clone(), &self.host)?;
        let encrypted = connect.connect(stream).await.context("the TLS handshake failed")?;
        let binding = encrypted.channel_binding();
        Ok((Box::new(encrypted), binding))
    }
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)?;
            if self.check_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
